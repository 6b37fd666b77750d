"""Given the scales θ, the posterior is Gaussian. Over θ, it is a mixture of those Gaussians.

A `Conditional` gives the evidence and the Gaussian at any θ. An `Integrator` gives weighted values
of θ, the nodes. `GaussianMixture` needs nothing but these two.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.problem import Problem

from ..marginals import Marginal, PointMass
from .mixture import Mixture
from .quadrature import log_sum_exp


class Moments(NamedTuple):
    """Some combinations of the coefficients, given each θ.

    Attributes:
        mean, variance: (θ, combination).
        tail: for each combination, the order from which its moments over θ do not exist.
    """

    mean: Array
    variance: Array
    tail: Array

    def plus_noise(self, noise: Array, sigma: Array, sigma_tail: float) -> "Moments":
        """With N(0, σ²·noise) added to each."""
        if not noise.any():
            return self
        tail = np.where(noise > 0, np.minimum(self.tail, sigma_tail), self.tail)
        return Moments(self.mean, self.variance + np.outer(sigma**2, noise), tail)


class RowDiagnostics(NamedTuple):
    """Some fitted rows, as (row, θ).

    Attributes:
        slack: 1 − h, where h is the leverage.
        residual: √w (y − the posterior mean of the line).
        rss_share: the share of least squares' RSS that goes with each row. It is inf for a row that
            alone determines a coefficient with a flat prior.
        alone: which rows least squares is known to fit exactly, so that a small slack is accurate.
    """

    slack: Array
    residual: Array
    rss_share: Array
    alone: np.ndarray | bool = False


class Conditional(ABC):
    """The Gaussian posterior of β given θ. Each scale in `theta` is an array, of one length."""

    problem: Problem

    @property
    def sparse_cells(self) -> int:
        """See `Solution.sparse_cells`."""
        return 0

    @abstractmethod
    def log_evidence(self, theta: Scales) -> Array:
        """log p(y | θ)."""

    @abstractmethod
    def moments(self, theta: Scales, C: Array) -> Moments:
        """Of cᵀβ, for each row c of C."""

    @abstractmethod
    def coefficient_moments(self, theta: Scales, which: slice) -> Moments:
        """Of some coefficients themselves, without a p × p matrix."""

    @abstractmethod
    def covariance(self, theta: Scales, weights: Array, variance_weights: Array) -> Array:
        """Cov E[β | θ] under `weights`, plus the sum of Cov[β | θ] under `variance_weights`."""

    @abstractmethod
    def row_diagnostics(self, theta: Scales, rows: Rows) -> RowDiagnostics:
        """What leave-one-out needs."""

    @abstractmethod
    def draw(self, theta: Scales, rng: np.random.Generator) -> Array:
        """One draw of β for each θ."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """Values of θ with their log weights.

    Scaling σ and κ together leaves the conditional mean as it is, and scales the sd. So one node
    can stand for many values of θ.

    Attributes:
        stretch: (node, k) factors on each node's σ and κ. `log_weights` then has that shape too.
        df: if finite, the factor is √(df/χ²_df), which makes each Gaussian a Student t.
    """

    log_weights: Array
    theta: Scales
    stretch: Array | None = None
    df: float = math.inf

    @property
    def sigma(self) -> Array:
        return self.theta[SIGMA]

    @cached_property
    def weights(self) -> Array:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def totals(self) -> Array:
        """The weight of each node, over all its stretches."""
        return self.weights if self.stretch is None else self.weights.sum(axis=1)

    @property
    def log_totals(self) -> Array:
        return self.log_weights if self.stretch is None else log_sum_exp(self.log_weights)

    def mix(self, given: Moments) -> Mixture:
        """The marginal posteriors of combinations with these moments at the nodes."""
        sd = np.sqrt(given.variance)
        return Mixture(self.weights, given.mean.T, sd.T, self.df, self.stretch, given.tail)


class Integrator(ABC):
    """The posterior of θ, with the coefficients integrated out.

    Attributes:
        closed_form: whether one node is exact.
    """

    closed_form: bool

    @property
    @abstractmethod
    def nodes(self) -> Nodes: ...

    @property
    def prediction_nodes(self) -> Nodes:
        """Nodes that give the same mixtures, and may be fewer."""
        return self.nodes

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """log p(y)."""

    @abstractmethod
    def marginal(self, scale: str) -> Marginal: ...

    @abstractmethod
    def draw(self, size: int, rng: np.random.Generator) -> Scales:
        """Independent draws of θ."""


class FixedScales(Integrator):
    """One node: every scale is known, or the fit is exact and σ is 0.

    An exact fit has no evidence, and says nothing of an unknown τ, which is then NaN.
    """

    closed_form = True

    def __init__(self, conditional: Conditional) -> None:
        self._conditional, problem = conditional, conditional.problem
        self._values = {
            n: x.typical if x.known else math.nan for n, x in problem.scale_priors.items()
        }
        if problem.noise_free:
            self._values[SIGMA] = 0.0

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes(np.zeros(1), {name: np.array([x]) for name, x in self._values.items()})

    @property
    def log_evidence(self) -> float:
        if self._conditional.problem.noise_free:
            return math.nan
        return float(self._conditional.log_evidence(self.nodes.theta)[0])

    def marginal(self, scale: str) -> Marginal:
        return PointMass(self._values[scale])

    def draw(self, size: int, rng: np.random.Generator) -> Scales:
        return {name: np.full(size, value) for name, value in self._values.items()}

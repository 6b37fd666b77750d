"""What an integrator gives: weighted points that stand for a density."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from twinreg.common.types import Array

from ..marginals import Marginal, PointMass
from .interpolation import interpolate
from .laplace_approximation import LogDensity, Peak

# The error allowed in an interpolated log density.
_TOLERANCE = np.array([1e-3])

# From points as (point, coordinate) to one number for each.
type Function = Callable[[Array], Array]


class Integral(ABC):
    """∫ f(x) p(x) dx ≈ exp(log_total) · Σ weights · f(x).

    Attributes:
        v: the nodes, in the coordinates of `peak`.
        effective_size: how many independent draws they are worth. It is inf for quadrature.
    """

    method: str
    v: Array
    weights: Array
    log_total: float
    effective_size = math.inf

    def __init__(self, log_density: LogDensity, peak: Peak) -> None:
        self.log_density, self.peak = log_density, peak

    @cached_property
    def x(self) -> Array:
        return self.peak.x(self.v)

    @property
    def log_total_se(self) -> float:
        return math.sqrt(max(0.0, 1 / self.effective_size - 1 / len(self.v)))

    @abstractmethod
    def marginal(self, function: Function, direction: Array, tail: float) -> Marginal:
        """The distribution of a function of x, whose moments exist below the order `tail`.

        For quadrature, it must be an increasing function of xᵀ·direction.
        """

    @abstractmethod
    def propose(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent points v from a proposal, and its log density there, up to a constant."""

    def draw(self, count: int, rng: np.random.Generator, costly: bool = False) -> Array:
        """Draws of x, by systematic resampling of proposals with an ESS of about 4·count or more.

        A `costly` density is interpolated between a few of its values, where that is accurate.
        """
        points_per_draw = max(1.0, len(self.v) / self.effective_size)
        v, log_proposal = self.propose(int(points_per_draw * max(4 * count, 1000)), rng)
        exact = partial(self.peak.log_density, self.log_density)
        log_target = _mostly_interpolated(exact, v, self.peak.root) if costly else exact(v)
        weights = special.softmax(log_target - log_proposal)
        chosen = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count)
        return self.peak.x(v[rng.permutation(chosen.clip(0, len(v) - 1))])


def _mostly_interpolated(log_density: LogDensity, v: Array, root: Array) -> Array:
    """The log density at points v, which are roughly N(0, root·rootᵀ).

    It is interpolated within a central box, and evaluated exactly at the few points outside it.
    """
    z, found = np.linalg.solve(root, v.T).T, np.empty(len(v))
    low, high = np.quantile(z, [0.002, 0.998], axis=0)
    low, high = np.minimum(low, -1.0), np.maximum(high, 1.0)
    polynomial = interpolate(
        lambda z: log_density(z @ root.T)[:, None], low, high, _TOLERANCE, len(v) // 16
    )
    if polynomial is None:
        return log_density(v)
    inside = ((low <= z) & (z <= high)).all(axis=1)
    blocks = np.array_split(z[inside], 1 + len(z) // 256)
    found[inside] = np.concatenate([*map(polynomial, blocks)])[:, 0]
    found[~inside] = log_density(v[~inside])
    return found


class SinglePoint(Integral):
    """The integral over no dimensions, where every hyperparameter is known."""

    method = "closed form"

    def __init__(self, log_density: LogDensity) -> None:
        super().__init__(log_density, Peak(np.zeros(0), np.zeros((0, 0))))
        self.v, self.weights = np.zeros((1, 0)), np.ones(1)
        self.log_total = float(log_density(self.v)[0])

    def marginal(self, function: Function, direction: Array, tail: float) -> Marginal:
        return PointMass(float(function(self.v)[0]))

    def propose(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return np.zeros((count, 0)), np.zeros(count)

    def draw(self, count: int, rng: np.random.Generator, costly: bool = False) -> Array:
        return self.propose(count, rng)[0]


@dataclass(frozen=True, eq=False, repr=False)
class Weighted(Marginal):
    """Moments from weighted values, and quantiles from a table of the CDF."""

    values: Array
    weights: Array
    points: Array
    cdf: Array
    tail: float

    def quantile(self, level: Any) -> Any:
        return np.interp(level, self.cdf, self.points)

    def _mean(self) -> float:
        return float(self.weights @ self.values)

    def _std(self) -> float:
        return math.sqrt(self.weights @ (self.values - self._mean()) ** 2)

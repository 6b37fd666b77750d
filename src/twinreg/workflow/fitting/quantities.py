"""Functions of the parameters, with their posterior: exact if it can be, and otherwise sampled."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from twinreg.analytic.exact.mixture import Mixture
from twinreg.analytic.gibbs.effective_size import effective_size
from twinreg.analytic.gibbs.solution import Empirical
from twinreg.analytic.solution import Distributions, Draws
from twinreg.common.types import Array
from twinreg.workflow.fitting.response_scale import Logarithm, ResponseScale
from twinreg.workflow.fitting.solved import SolvedModel

_BLOCK = 64


class Quantities(ABC):
    """Some functions of β and σ. Unless a subclass knows better, draws give their posterior."""

    fit: SolvedModel

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def values(self, draws: Draws, which: slice | np.ndarray) -> Array:
        """Some of the quantities at each draw, as (chain, draw, quantity)."""

    @property
    @abstractmethod
    def prior_only(self) -> np.ndarray:
        """Which depend on a direction of β that the data do not identify."""

    @property
    def exact(self) -> bool:
        return False

    def quantiles(self, levels: Sequence[float]) -> Array:
        """(levels, quantities)."""
        return self._empirical.quantiles(levels)

    def above(self, threshold: float) -> Array:
        return self._empirical.above(np.full(len(self), threshold))

    @property
    def mcse(self) -> Array:
        """Of the median: half the gap between the quantiles at ½ ± 1/(2√ESS)."""
        errors = np.zeros(len(self))
        for start in range(0, 0 if self.exact else len(self), _BLOCK):
            values = self.values(self.fit.reference_draws, slice(start, start + _BLOCK))
            for j, size in enumerate(effective_size(values, by_rank=True)):
                ends = np.quantile(values[..., j], 0.5 + np.array([-0.5, 0.5]) / np.sqrt(size))
                errors[start + j] = np.ptp(ends) / 2
        return errors

    def differences(self, first: np.ndarray, second: np.ndarray) -> "Quantities":
        """Quantity `second` less quantity `first`, for each pair."""
        return Differences(self.fit, self, first, second)

    @property
    def _empirical(self) -> Empirical:
        draws, zeros = self.fit.reference_draws, np.zeros(len(self))

        def of(some: slice) -> Array:
            return self.values(draws, some).reshape(draws.sigma.size, -1).T.copy()

        return Empirical(zeros, zeros + 1, zeros, of, draws.sigma.size)


@dataclass(frozen=True, eq=False)
class Linear(Quantities):
    """constant + Cβ."""

    fit: SolvedModel
    C: Array
    constant: Array

    def __len__(self) -> int:
        return len(self.C)

    def values(self, draws: Draws, which: slice | np.ndarray) -> Array:
        return self.constant[which] + draws.beta @ self.C[which].T

    @cached_property
    def prior_only(self) -> np.ndarray:
        """c is outside the design's row space if the row x̄ + c has infinite leverage."""
        stats, intercept = self.fit.problem.stats, self.fit.problem.has_intercept
        if self.fit.problem.system.full_rank:
            return np.zeros(len(self), bool)
        ones, centre = self.C[:, : int(intercept)].sum(axis=1), intercept * stats.x_mean
        centred = self.C[:, intercept:] - np.outer(ones, centre)
        length = np.hypot(ones, np.linalg.norm(centred / stats.units(intercept), axis=1))
        rows = centre + centred / np.where(length > 0, length, 1.0)[:, None]
        return np.isinf(self.fit.model.leverage_limit.leverage(rows))

    @property
    def exact(self) -> bool:
        return self.fit.solution.chains is None

    @cached_property
    def combinations(self) -> Distributions:
        """The marginals of Cβ."""
        return self.fit.solution.combinations(self.C)

    def quantiles(self, levels: Sequence[float]) -> Array:
        return self.constant + self.combinations.quantiles(levels)

    def above(self, threshold: float) -> Array:
        return self.combinations.above(threshold - self.constant)

    @property
    def mcse(self) -> Array:
        """Of the mean."""
        return self.fit.solution.combinations_mcse(self.C)

    def differences(self, first: np.ndarray, second: np.ndarray) -> "Linear":
        C, constant = (part[second] - part[first] for part in (self.C, self.constant))
        return Linear(self.fit, C, constant)


@dataclass(frozen=True, eq=False)
class BackTransformed(Quantities):
    """E y, where the transformed response is N(μ, σ²·noise) and μ is `line`.

    Without noise or shift, a logarithm's is exp(kμ): a ratio, if μ is a difference of two lines.
    """

    fit: SolvedModel
    line: Linear
    scale: ResponseScale
    noise: Array
    sampled: bool = False

    def __len__(self) -> int:
        return len(self.line)

    def values(self, draws: Draws, which: slice | np.ndarray) -> Array:
        variance = draws.sigma[..., None] ** 2 * self.noise[which]
        return self.scale.expected(self.line.values(draws, which), variance)

    @property
    def prior_only(self) -> np.ndarray:
        return self.line.prior_only

    @property
    def exact(self) -> bool:
        return self.line.exact and not self.sampled

    @cached_property
    def _known_variance(self) -> Array | None:
        """σ²·noise, if the quantities are functions of μ alone."""
        problem = self.fit.problem
        if problem.sigma.known or problem.noise_free or not self.noise.any():
            return self.fit.solution.sigma.median() ** 2 * self.noise
        return None

    @cached_property
    def _given_sigma(self) -> tuple[Mixture, Array]:
        """μ as a mixture of Gaussians that each have one σ, and σ²·noise as (quantity, node)."""
        weights, locs, scales, sigmas = [], [], [], []
        for weight, sigma, solution in self.fit.given_sigma:
            given = solution.combinations(self.line.C)
            assert isinstance(given, Mixture)
            weights.append(weight * given.weights)
            locs.append(self.line.constant[:, None] + given.loc)
            scales.append(given.scale)
            sigmas.append(np.full(len(given.weights), sigma))
        mixture = Mixture(np.hstack(weights), np.hstack(locs), np.hstack(scales))
        return mixture, np.outer(self.noise, np.hstack(sigmas) ** 2)

    def quantiles(self, levels: Sequence[float]) -> Array:
        if not self.exact:
            return super().quantiles(levels)
        if not isinstance(self.scale, Logarithm):
            return self._by_inversion(levels)
        if self._known_variance is not None:
            return self.scale.expected(self.line.quantiles(levels), self._known_variance)
        mu, variance = self._given_sigma
        shifted = replace(mu, loc=mu.loc + self.scale.k * variance / 2)
        return self.scale.inverse(shifted.quantiles(levels))

    def above(self, threshold: float) -> Array:
        if not self.exact:
            return super().above(threshold)
        return np.clip(1 - self._cdf(np.full(len(self), threshold), np.arange(len(self))), 0, 1)

    def _cdf(self, at: Array, which: np.ndarray) -> Array:
        if self._known_variance is not None:
            low, high = self.scale.lines_below(at, self._known_variance[which])
            mu, constant = self.fit.solution.combinations(self.line.C[which]), self.line.constant
            return mu.above(low - constant[which]) - mu.above(high - constant[which])
        mu, variance = self._given_sigma
        loc, sd = mu.loc[which], np.maximum(mu.scale[which], 1e-300)
        low, high = self.scale.lines_below(at[:, None], variance[which])
        with np.errstate(over="ignore"):
            return (special.ndtr((high - loc) / sd) - special.ndtr((low - loc) / sd)) @ mu.weights

    def _by_inversion(self, levels: Sequence[float]) -> Array:
        """The quantiles of μ and σ at a third of the tail bracket the root, by Bonferroni."""
        tail = min(*levels, 1 - max(levels)) / 3
        mu = self.line.quantiles([tail, 1 - tail])
        sigma = self.fit.solution.sigma.quantile(np.array([tail, 1 - tail]))
        extremes = np.array([np.clip(0, *mu), np.abs(mu).max(axis=0)])
        low, high = self.scale.expected(extremes, np.outer(sigma**2, self.noise))

        def excess(at: Array, which: Array, level: Array) -> Array:
            return self._cdf(at.ravel(), which.ravel().astype(int)).reshape(at.shape) - level

        arguments = np.arange(len(self)), np.array(levels)[:, None]
        found = elementwise.find_root(
            excess, (low, high), args=arguments, tolerances={"fatol": 1e-10}
        )
        return np.where(np.isnan(found.x), low, found.x)  # A constant has no bracket.


@dataclass(frozen=True, eq=False)
class Differences(Quantities):
    """Of quantities that are not linear in β."""

    fit: SolvedModel
    of: Quantities
    first: np.ndarray
    second: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def values(self, draws: Draws, which: slice | np.ndarray) -> Array:
        return self.of.values(draws, self.second[which]) - self.of.values(draws, self.first[which])

    @property
    def prior_only(self) -> np.ndarray:
        return self.of.prior_only[self.first] | self.of.prior_only[self.second]

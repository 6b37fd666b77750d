"""The expected response on its own scale, where a log or square root of it was fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from twinreg.analytic.exact.mixture import Mixture
from twinreg.analytic.solution import Draws
from twinreg.common.types import Array
from twinreg.workflow.fitting.quantities import Linear, Quantities
from twinreg.workflow.fitting.response_scale import Logarithm, ResponseScale
from twinreg.workflow.fitting.solved import SolvedModel


@dataclass(frozen=True, eq=False)
class BackTransformed(Quantities):
    """E y, where the transformed response is N(μ, σ²·noise) and μ is `line`.

    For a logarithm with no noise or shift this is exp(kμ): a ratio, if μ is a difference of lines.

    Attributes:
        sampled: whether to use draws even though μ has an exact posterior.
        nodes: the result of `_given_sigma`, if the caller already has it.
    """

    fit: SolvedModel
    line: Linear
    scale: ResponseScale
    noise: Array
    sampled: bool = False
    nodes: tuple[Mixture, Array] | None = None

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
        if self.nodes or (problem.noise and self.noise.any()):
            return None
        if problem.sigma.known or problem.noise_free or not self.noise.any():
            return self.fit.solution.sigma.median() ** 2 * self.noise
        return None

    @cached_property
    def _given_sigma(self) -> tuple[Mixture, Array]:
        """μ as a mixture of Gaussians that each have one σ, and σ²·noise as (quantity, node)."""
        if self.nodes:
            return self.nodes
        mixture, sigmas = self.line.given_sigma
        return mixture, np.outer(self.noise, sigmas**2)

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
        """Quantiles as roots of the CDF.

        They are bracketed by E y at the extremes of σ, and at quantiles of μ whose tail
        probability is a third of the smallest asked for.
        """
        tail, known = min(*levels, 1 - max(levels)) / 3, self._known_variance
        line, variances = self._given_sigma if known is None else (self.line, known[:, None])
        mu = line.quantiles([tail, 1 - tail])
        extremes = np.array([np.clip(0, *mu), np.abs(mu).max(axis=0)])
        low, high = self.scale.expected(extremes, np.array([variances.min(1), variances.max(1)]))

        def excess(at: Array, which: Array, level: Array) -> Array:
            return self._cdf(at.ravel(), which.ravel().astype(int)).reshape(at.shape) - level

        arguments = np.arange(len(self)), np.array(levels)[:, None]
        found = elementwise.find_root(
            excess, (low, high), args=arguments, tolerances={"fatol": 1e-10}
        )
        return np.where(np.isnan(found.x), low, found.x)  # A constant has no bracket.

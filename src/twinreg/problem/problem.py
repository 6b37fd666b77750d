"""The Problem: one fully stated model, which is all that either twin is given."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.applied import AppliedPrior
from twinreg.problem.priors.coefficients import Flat, Normal
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.problem.stats.system import LeastSquaresSystem

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class TailIndices:
    """The order from which moments of the posterior stop existing; `inf` if they all do.

    Attributes:
        sigma: for σ, and so for a coefficient with a flat prior and for a new observation.
        scale: for τ.
        seen: for a direction that has a proper prior and that the data see.
        unseen: for a direction that the data do not see.
    """

    sigma: float
    scale: float
    seen: float
    unseen: float


@dataclass(frozen=True, eq=False)
class Problem:
    """y = β₀ + Hβ + noise, noise ~ N(0, σ²/w), with the data as a SufficientStats.

    Attributes:
        names: the columns of H.
        prior: on the slopes β.
        intercept: the prior on β₀. A Normal has a float mean and sd, and is multiplied by σ if
            `prior.relative`, but never by τ.
        sigma: a number or a prior.
    """

    stats: SufficientStats
    names: tuple[str, ...]
    prior: AppliedPrior
    intercept: Flat | Normal | None
    sigma: float | ScalePrior

    @property
    def has_intercept(self) -> bool:
        return self.intercept is not None

    @property
    def coef_names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.has_intercept + self.names

    @property
    def system(self) -> LeastSquaresSystem:
        """The least-squares problem for the slopes: centred if there is an intercept."""
        return self.stats.system(self.has_intercept)

    def with_scale(self, scale: float | ScalePrior) -> "Problem":
        return replace(self, prior=replace(self.prior, scale=scale))

    @cached_property
    def flat_part(self) -> LeastSquaresSystem:
        """The problem in the flat slopes, with every other slope at its prior mean."""
        flat = self.prior.flat
        if flat.all():
            return self.system
        return self.system.restrict(flat, self.prior.mean[~flat])

    @property
    def marginal_df(self) -> int:
        """m: the rows, less one for each coefficient with a flat prior."""
        return self.stats.n - int(self.prior.flat.sum()) - isinstance(self.intercept, Flat)

    @property
    def residual_df(self) -> int:
        """The residual degrees of freedom: n − rank H."""
        return self.stats.n - self.system.rank - self.has_intercept

    @property
    def identified_rank(self) -> int:
        """k: how many directions with a proper prior the data see."""
        return self.marginal_df - self.residual_df

    @cached_property
    def prior_mean_fits(self) -> bool:
        """Whether the prior mean fits every row, so that only σ's prior keeps σ from 0."""
        if not (self.system.exact and self.flat_part.exact):
            return False
        if not isinstance(self.intercept, Normal):
            return True
        slopes = self.prior.mean.copy()
        slopes[self.prior.flat] = self.flat_part.solution
        gap = self.intercept_for(slopes) - self.intercept.mean
        return bool(abs(gap) * self.stats.total_weight**0.5 <= self.flat_part.rounding[-1])

    @cached_property
    def noise_free(self) -> bool:
        """Whether the posterior has unbounded mass at σ = 0, which needs y in the span of H."""
        sigma, scale = self.sigma, self.prior.scale
        if not isinstance(sigma, ScalePrior) or not self.system.exact:
            return False
        learned = isinstance(scale, ScalePrior)
        room = sigma.lower_index
        if self.prior_mean_fits:
            if self.prior.relative and room <= self.marginal_df:
                return True
            if learned and room + scale.lower_index <= self.marginal_df:  # type: ignore[union-attr]
                return True
        if self.prior.relative:
            room += scale.upper_index if isinstance(scale, ScalePrior) else math.inf
        return room <= self.residual_df

    @cached_property
    def tails(self) -> TailIndices:
        """From the powers of σ and τ in the marginal likelihood, σ⁻ᵐ and κ⁻ᵏ at infinity."""
        sigma, scale, k = self.sigma, self.prior.scale, self.identified_rank
        unknown = isinstance(sigma, ScalePrior) and not self.noise_free
        of_sigma = sigma.upper_index + self.marginal_df if unknown else math.inf  # type: ignore[union-attr]
        a = scale.upper_index if isinstance(scale, ScalePrior) else math.inf
        if not self.prior.relative:
            of_scale = a + min(k, of_sigma)
            return TailIndices(of_sigma, of_scale, a + of_sigma, of_scale)
        of_scale = a + k
        if isinstance(sigma, ScalePrior) and self.system.exact and not self.prior_mean_fits:
            # σ can fall as τ grows, which leaves the likelihood as it was.
            of_scale = min(of_scale, a + sigma.lower_index - self.residual_df)
        return TailIndices(of_sigma, of_scale, of_sigma, min(of_sigma, a + k))

    def intercept_for(self, slopes: Array) -> Array:
        """ȳ − x̄ᵀβ: the intercept that least squares pairs with these slopes."""
        return np.asarray(self.stats.y_mean - slopes @ self.stats.x_mean)

"""The Problem: one fully stated model, which is all that either twin is given."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from twinreg.common.indicators import behind_ones
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.decay import Decay, SharedDecay, Span, TailIndices
from twinreg.problem.noise.model import NoiseBlock
from twinreg.problem.noise.sigma_by import LevelSigmas
from twinreg.problem.penalty import penalty_of
from twinreg.problem.priors.blocks import SCALE, SIGMA, Block, Family, Scales, join_blocks
from twinreg.problem.priors.gaussian import FLAT, flat_block
from twinreg.problem.priors.groups import GroupBlock
from twinreg.problem.priors.scales import Known, ScalePrior
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.problem.stats.system import LeastSquaresSystem

INTERCEPT = "Intercept"
_ONE = Known(1.0)


@dataclass(frozen=True, eq=False)
class Problem:
    """y = Xβ + noise, noise ~ N(0, σ²/w), where X is [1, H], or H if there is no intercept.

    Attributes:
        names: the columns of H.
        blocks: the prior of β. Each coefficient is in one block, and the intercept is in the first.
        scale_priors: of σ and of each scale that a block names.
        origin: x₀, if the intercept's block is the prior of α = β₀ + x₀ᵀβ and not of β₀. Solvers
            are then given `at_origin`.
        groups: the prior of each grouping factor's effects b, which add Zb to the line. All else
            here describes the population's part, Xβ.
        noise: what correlates or widens the noise, if it is not independent with one σ.
    """

    stats: SufficientStats
    names: tuple[str, ...]
    has_intercept: bool
    blocks: tuple[Block, ...]
    scale_priors: Mapping[str, ScalePrior]
    origin: Array | None = None
    groups: tuple[GroupBlock, ...] = ()
    noise: NoiseBlock | None = None

    # The data

    @property
    def coef_names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.has_intercept + self.names

    @property
    def system(self) -> LeastSquaresSystem:
        """The least-squares problem for the slopes: centred if there is an intercept."""
        return self.stats.system(self.has_intercept)

    def with_ones(self, H: Array) -> Array:
        """X, from rows of H."""
        return behind_ones(H) if self.has_intercept else H

    def compressed_rows(self) -> tuple[Array, Array]:
        """A few rows (X, y) with RSS(β) = ‖y − Xβ‖² + `system.rss`. The first holds the means."""
        system, stats = self.system, self.stats
        if not self.has_intercept:
            return system.R, system.z
        length = math.sqrt(stats.total_weight)
        X = linalg.block_diag(length, system.R)
        X[0, 1:] = length * stats.x_mean
        return X, np.append(length * stats.y_mean, system.z)

    def intercept_for(self, slopes: Array) -> Array:
        """ȳ − x̄ᵀβ: the intercept that least squares pairs with these slopes."""
        return np.asarray(self.stats.y_mean - slopes @ self.stats.x_mean)

    @cached_property
    def at_origin(self) -> "Problem":
        """The same model in the columns H − x₀, whose intercept is α.

        Its statistics have no refinement, and nothing for group effects or a noise model.
        """
        if self.origin is None:
            return self
        shift = self.stats.shift - np.append(self.origin, 0.0)
        stats = replace(self.stats, shift=shift, refinement=None, groups=None, noise=None)
        return replace(self, stats=stats, origin=None)

    def rows_at_origin(self, rows: Rows) -> Rows:
        return rows if self.origin is None else replace(rows, H=rows.H - self.origin)

    def to_origin(self, beta: Any, sign: float = 1.0) -> Any:
        """Coefficients along the last axis, with α for β₀. It takes PyTensor's symbols too."""
        if self.origin is None:
            return beta
        change = beta[..., 1:] @ (sign * self.origin)
        return beta + change[..., None] * np.eye(1, len(self.flat))[0]

    def from_origin(self, beta: Any) -> Any:
        """The inverse of `to_origin`."""
        return self.to_origin(beta, -1.0)

    # The scales

    @property
    def sigma(self) -> ScalePrior:
        return self.scale_priors[SIGMA]

    @property
    def scale(self) -> ScalePrior:
        """The prior of τ, which is 1 if no block names it."""
        return self.scale_priors.get(SCALE, _ONE)

    @property
    def unknown_scales(self) -> tuple[str, ...]:
        return tuple(name for name, prior in self.scale_priors.items() if not prior.known)

    @property
    def hyperparameter_names(self) -> list[str]:
        """The noise's, the other scales, and the sds and correlations of the group effects."""
        of_noise = [SIGMA, *(self.noise.names if self.noise else ())]
        others = [name for name in self.scale_priors if name != SIGMA]
        for grouping in (block.grouping for block in self.groups):
            others += grouping.sd_names + grouping.cor_names
        return of_noise[isinstance(self.noise, LevelSigmas) :] + others

    @property
    def effect_count(self) -> int:
        """How many group effects there are, over all the factors."""
        return sum(levels * columns for levels, columns in (x.dimensions for x in self.groups))

    @property
    def multilevel(self) -> bool:
        """Whether it has hyperparameters beyond σ and τ, so goes to `groups.py` in each twin."""
        return bool(self.groups or self.noise or self.scale_priors.keys() - {SIGMA, SCALE})

    def given(self, **values: float) -> "Problem":
        """The same model, with some of its scales known."""
        return replace(
            self, scale_priors={**self.scale_priors, **{n: Known(x) for n, x in values.items()}}
        )

    # The blocks

    @property
    def slopes(self) -> Block:
        """The first block of slopes. Any others are flat or Gaussian."""
        return self.blocks[self.has_intercept]

    @property
    def slope_names(self) -> list[str]:
        """Those of `slopes`."""
        names = self.coef_names
        return [names[j] for j in self.slopes.columns]

    @property
    def family(self) -> Family:
        """The family whose module, in each twin, takes this problem."""
        return self.slopes.family

    @property
    def proper_blocks(self) -> list[Block]:
        return [block for block in self.blocks if block.family.proper]

    def require_families(self, *families: Family) -> None:
        """For a solver to call, so that it never takes another family for one of these."""
        for block in self.proper_blocks:
            if block.family not in families:
                raise NotImplementedError(f"This solver does not take a {block.family.name} prior.")

    def block_of(self, coefficient: int) -> Block:
        return next(block for block in self.blocks if coefficient in block.columns)

    def in_family(self, family: Family) -> NDArray[np.bool_]:
        """Which coefficients have a prior of this family."""
        found = np.zeros(len(self.coef_names), bool)
        for block in self.blocks:
            found[block.columns] = block.family == family
        return found

    def with_proper_blocks(self, change: Callable[[Block], Block]) -> "Problem":
        """The same model, with each proper block changed."""
        blocks = tuple(change(block) if block.family.proper else block for block in self.blocks)
        named = {SIGMA}.union(*(block.scale_names for block in blocks))
        return replace(
            self,
            blocks=blocks,
            scale_priors={n: x for n, x in self.scale_priors.items() if n in named},
        )

    @cached_property
    def flat(self) -> NDArray[np.bool_]:
        """Which coefficients have a flat prior."""
        return self.in_family(FLAT)

    @property
    def flat_slopes(self) -> NDArray[np.bool_]:
        return self.flat[self.has_intercept :]

    @property
    def flat_intercept(self) -> bool:
        return self.has_intercept and bool(self.flat[0])

    @cached_property
    def prior_mean(self) -> Array:
        """Of every coefficient, with 0 for a flat prior."""
        mean = np.zeros(len(self.coef_names))
        for block in self.blocks:
            mean[block.columns] = block.mean
        return mean

    @cached_property
    def shares_multiplier(self) -> bool:
        """Whether all the proper blocks have one κ, once a known τ is taken into their shapes."""
        ignored = {SCALE} if self.scale.known else set()
        return len({frozenset(block.scale_names) - ignored for block in self.proper_blocks}) <= 1

    @property
    def scale_multiplies_all(self) -> bool:
        """Whether the proper blocks would share one κ at every value of τ."""
        return len({frozenset(block.scale_names) for block in self.proper_blocks}) <= 1

    @cached_property
    def unscaled(self) -> "Problem":
        """The same design and shapes, with σ and every κ at 1."""
        return self.with_proper_blocks(lambda b: replace(b, scale_names=())).given(sigma=1.0)

    @cached_property
    def merged_prior(self) -> Block:
        """The proper blocks as one, of the slopes' family, for solvers that take a single κ."""
        if not self.shares_multiplier:
            raise NotImplementedError("These blocks do not share one multiplier.")
        blocks = self.proper_blocks or [flat_block(np.arange(0))]
        names = max((block.scale_names for block in blocks), key=len)
        # The multipliers differ at most by a known τ. A block without it gets τ·(L/τ).
        blocks = [
            b
            if b.scale_names == names
            else replace(b, shape=b.shape.scaled(1 / self.scale.typical))
            for b in blocks
        ]
        return replace(join_blocks(blocks), family=self.family, scale_names=names)

    def penalty(self, scales: Scales) -> Any:
        """The penalty whose minimiser is the mode given these scales. An exact fit has none."""
        if self.noise_free:
            return self.family.penalty(*np.zeros((2, len(self.names))))
        intercept = self.blocks[0] if self.has_intercept else None
        return penalty_of(self.blocks[self.has_intercept :], intercept, scales)

    # Degrees of freedom, and the posterior's behaviour at σ = 0 and at infinity

    @cached_property
    def flat_system(self) -> LeastSquaresSystem:
        """The least-squares problem in the flat slopes, with the others at their prior means."""
        flat = self.flat_slopes
        if flat.all():
            return self.system
        return self.system.restrict(flat, self.prior_mean[self.has_intercept :][~flat])

    @cached_property
    def marginal_df(self) -> int:
        """m: the rows, less one for each coefficient with a flat prior."""
        return self.stats.n - int(self.flat.sum())

    @property
    def residual_df(self) -> int:
        """n − rank X."""
        return self.stats.n - self.system.rank - self.has_intercept

    @cached_property
    def prior_mean_fits(self) -> bool:
        """Whether the prior mean fits every row, so that only σ's prior keeps σ from 0."""
        if not (self.system.exact and self.flat_system.exact):
            return False
        if self.flat_intercept or not self.has_intercept:
            return True
        slopes = self.prior_mean[1:].copy()
        slopes[self.flat_slopes] = self.flat_system.solution
        gap = self.at_origin.intercept_for(slopes) - self.prior_mean[0]
        return bool(abs(gap) * self.stats.total_weight**0.5 <= self.flat_system.rounding[-1])

    def span(self, chosen: NDArray[np.bool_]) -> Span:
        """The span of these columns of X."""
        if chosen.all():
            return Span(self.stats.n - self.residual_df, self.system.exact)
        stats, first = self.at_origin.stats, int(self.has_intercept)
        centred, slopes = bool(first and chosen[0]), chosen[first:]
        if first and not centred:
            shift = stats.shift - np.append(np.zeros(stats.p), self.prior_mean[0])
            stats = replace(stats, shift=shift, refinement=None)
        part = stats.system(centred).restrict(slopes, self.prior_mean[first:][~slopes])
        return Span(part.rank + centred, self.system.exact and part.exact)

    @cached_property
    def decay(self) -> Decay:
        return Decay(self.stats.n, self.blocks, self.scale_priors, self.span)

    @cached_property
    def _cheapest_decay(self) -> Decay | SharedDecay:
        if not self.shares_multiplier or self.slopes.slab:
            return self.decay
        return SharedDecay(
            self.sigma,
            self.scale,
            self.merged_prior.relative,
            self.marginal_df,
            self.residual_df,
            self.system.exact,
            self.prior_mean_fits,
        )

    @cached_property
    def noise_free(self) -> bool:
        """Whether the posterior has unbounded mass at σ = 0, which needs y in the span of X."""
        if self.sigma.known or not self.system.exact:
            return False
        return self._cheapest_decay.unbounded_at_zero_noise

    @cached_property
    def tails(self) -> TailIndices:
        """With scales beyond σ and τ, these are lower bounds."""
        if self.scale_priors.keys() - {SIGMA, SCALE}:
            of_sigma = self.sigma.upper_index + self.marginal_df
            least = min(x.upper_index for name, x in self.scale_priors.items() if name != SIGMA)
            return TailIndices(of_sigma, least, of_sigma, min(least, of_sigma))
        return self._cheapest_decay.tails

"""How fast the posterior of the scales falls towards 0 and ∞, and so which of its moments exist.

Along a ray, each scale is rᵉ for its own exponent e, and r → ∞. The covariance of y is
σ²I + Σ κ²(XL)(XL)ᵀ over the blocks, so each direction of y has the sd of the widest block whose
columns span it, or else σ. The density of the log scales then falls like a power of r. That power
is linear in the exponents until two of σ, the κ and 1 change order, so with two scales the rays
whose exponents are −1, 0 or 1 decide everything.

A slab caps a block's width. A block with polynomial tails can also reach its slab however small κ
is, at the cost of a power of κ for each direction that does so.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinreg.problem.priors.blocks import SCALE, SIGMA, Block
from twinreg.problem.priors.scales import ScalePrior

type Ray = Mapping[str, int]


class Span(NamedTuple):
    """The rank of some columns, and whether they fit y with the others at their prior means."""

    rank: int
    exact: bool


class TailIndices(NamedTuple):
    """The order from which moments of the posterior stop existing; `inf` if they all do.

    Where the blocks differ in multiplier, the last two are the least over the blocks.

    Attributes:
        sigma: for σ, and so for a coefficient with a flat prior and for a new observation.
        scale: for τ.
        identified: for a direction that has a proper prior and that the data identify.
        unidentified: for a direction in the null space of the design.
    """

    sigma: float
    scale: float
    identified: float
    unidentified: float


class Decay:
    """The power with which the posterior falls along each ray; `inf` if faster than any."""

    def __init__(
        self,
        n: int,
        blocks: Sequence[Block],
        priors: Mapping[str, ScalePrior],
        span: Callable[[NDArray[np.bool_]], Span],
    ) -> None:
        heavy = [block for block in blocks if block.slab and block.family.tail_index < math.inf]

        def power(ray: Ray, at_slabs: bool) -> float:
            """The priors' part, plus the exponent of the sd of each of the n directions of y."""
            total = sum(
                e * (priors[name].upper_index if e > 0 else -priors[name].lower_index)
                for name, e in ray.items()
                if e
            )
            exponents = np.empty(sum(map(len, blocks)))  # Of each coefficient's prior width.
            for block in blocks:
                widths = [_exponent(ray, names) for names in block.bounds]
                exponents[block.columns] = min(widths) if block.family.proper else np.inf
            for block in heavy if at_slabs else ():
                kappa, slab = (_exponent(ray, names) for names in block.bounds)
                without = span(exponents >= slab).rank
                exponents[block.columns] = slab
                directions = span(exponents >= slab).rank - without
                total += block.family.tail_index * (slab - kappa) * directions
            if total == math.inf or (ray[SIGMA] < 0 and not span(exponents >= 0).exact):
                return math.inf
            counted = int(np.isinf(exponents).sum())
            for level in sorted({e for e in exponents if ray[SIGMA] < e < np.inf}, reverse=True):
                rank = span(exponents >= level).rank
                total, counted = total + level * (rank - counted), rank
            return float(total + ray[SIGMA] * (n - counted))

        exponents = filter(any, itertools.product((-1, 0, 1), repeat=len(priors)))
        rays = [dict(zip(priors, each, strict=True)) for each in exponents]
        self._powers = [(ray, power(ray, x)) for ray in rays for x in {False, bool(heavy)}]
        self._bounds = [block.bounds for block in blocks if block.family.proper]

    @property
    def unbounded_at_zero_noise(self) -> bool:
        return any(power <= 0 for ray, power in self._powers if ray[SIGMA] < 0)

    def tail(self, *products: Sequence[str]) -> float:
        """The order from which the least of these products of scales has no moments."""
        growths = [(min(_exponent(ray, x) for x in products), power) for ray, power in self._powers]
        return min((power / growth for growth, power in growths if growth > 0), default=math.inf)

    @property
    def tails(self) -> TailIndices:
        identified = min(self.tail(*bounds, [SIGMA]) for bounds in self._bounds)
        unidentified = min(self.tail(*bounds) for bounds in self._bounds)
        return TailIndices(self.tail([SIGMA]), self.tail([SCALE]), identified, unidentified)


class SharedDecay(NamedTuple):
    """`Decay` in closed form, for one multiplier and no slab. It needs no further ranks.

    Attributes:
        exact: whether y lies in the span of X. The others are as in `Problem`.
    """

    sigma: ScalePrior
    scale: ScalePrior
    relative: bool
    marginal_df: int
    residual_df: int
    exact: bool
    prior_mean_fits: bool

    @property
    def unbounded_at_zero_noise(self) -> bool:
        """The priors vanish like σ^index, against the likelihood's σ^(−degrees of freedom)."""
        index, scale = self.sigma.lower_index, self.scale
        as_kappa_vanishes = index + (0 if self.relative else scale.lower_index)
        as_kappa_stays = index + (scale.upper_index if self.relative else 0)
        return (self.prior_mean_fits and as_kappa_vanishes <= self.marginal_df) or (
            self.exact and as_kappa_stays <= self.residual_df
        )

    @property
    def tails(self) -> TailIndices:
        """From the powers σ⁻ᵐ and κ⁻ᵏ of the marginal likelihood, with k identified directions."""
        k, a = self.marginal_df - self.residual_df, self.scale.upper_index
        of_sigma = self.sigma.upper_index + self.marginal_df
        if self.unbounded_at_zero_noise:
            of_sigma = math.inf
        if not self.relative:
            of_scale = a + min(k, of_sigma)
            return TailIndices(of_sigma, of_scale, a + of_sigma, of_scale)
        of_scale = a + k
        if self.exact and not self.prior_mean_fits:
            # σ can fall as τ grows, which leaves the likelihood as it was.
            of_scale = min(of_scale, a + self.sigma.lower_index - self.residual_df)
        return TailIndices(of_sigma, of_scale, of_sigma, min(of_sigma, a + k))


def _exponent(ray: Ray, names: Sequence[str]) -> int:
    return sum(ray.get(name, 0) for name in names)

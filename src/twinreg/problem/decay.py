"""How fast the posterior of the scales falls towards 0 and ∞, where blocks differ in multiplier.

Along a ray, each scale is rᵉ for its own exponent e, and r → ∞. The covariance of y is
σ²I + Σ κ²(XL)(XL)ᵀ over the blocks, so each direction of y has the sd of the widest block that
reaches it, or else σ. The density of the log scales then falls like a power of r. That power is
linear in the exponents until two of σ, the κ and 1 change order, so with two scales the rays whose
exponents are −1, 0 or 1 decide everything.

A slab caps a block's width. A block with polynomial tails can also reach its slab however small κ
is, at the cost of a power of κ for each direction that does so.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinreg.problem.priors.blocks import SIGMA, Block
from twinreg.problem.priors.scales import ScalePrior

type Ray = Mapping[str, int]


class Span(NamedTuple):
    """The rank of some columns, and whether they fit y with the others at their prior means."""

    rank: int
    exact: bool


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

        def power(ray: Ray, in_tails: bool) -> float:
            total = sum(
                e * (priors[name].upper_index if e > 0 else -priors[name].lower_index)
                for name, e in ray.items()
                if e
            )
            exponents = np.empty(sum(map(len, blocks)))
            for block in blocks:
                widths = [_exponent(ray, names) for names in block.bounds]
                exponents[block.columns] = min(widths) if block.family.proper else np.inf
            for block in heavy if in_tails else ():
                kappa, slab = (_exponent(ray, names) for names in block.bounds)
                without = span(exponents >= slab).rank
                exponents[block.columns] = slab
                directions = span(exponents >= slab).rank - without
                total += block.family.tail_index * (slab - kappa) * directions
            if total == math.inf or (ray[SIGMA] < 0 and not span(exponents >= 0).exact):
                return math.inf
            reached = int(np.isinf(exponents).sum())
            for level in sorted({e for e in exponents if ray[SIGMA] < e < np.inf}, reverse=True):
                rank = span(exponents >= level).rank
                total, reached = total + level * (rank - reached), rank
            return float(total + ray[SIGMA] * (n - reached))

        exponents = filter(any, itertools.product((-1, 0, 1), repeat=len(priors)))
        rays = [dict(zip(priors, each, strict=True)) for each in exponents]
        self._powers = [(ray, power(ray, x)) for ray in rays for x in {False, bool(heavy)}]

    @property
    def unbounded_at_zero_noise(self) -> bool:
        return any(power <= 0 for ray, power in self._powers if ray[SIGMA] < 0)

    def tail(self, *products: Sequence[str]) -> float:
        """The order from which the least of these products of scales has no moments."""
        growths = [(min(_exponent(ray, x) for x in products), power) for ray, power in self._powers]
        return min((power / growth for growth, power in growths if growth > 0), default=math.inf)


def _exponent(ray: Ray, names: Sequence[str]) -> int:
    return sum(ray.get(name, 0) for name in names)

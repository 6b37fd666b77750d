"""Independent noise with its own σ in each level of a category."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinreg.common.errors import InputError, column_name, listing
from twinreg.common.limits import MAX_NOISE_LEVELS
from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array
from twinreg.problem.noise.model import Noise, NoiseBlock, NoiseColumns
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.stats.components import Component, NoiseStats
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.problem.stats.system import LeastSquaresSystem


@dataclass(frozen=True)
class SigmaBy(Noise):
    """A row in level k of the column `by` has the noise N(0, σ_k²/w).

    Each σ_k has the prior `sigma`. Where one σ is needed, it is their geometric mean.
    """

    by: str

    def __post_init__(self) -> None:
        column_name("SigmaBy's by", self.by)

    @property
    def columns(self) -> tuple[None, str]:
        return None, self.by

    def statistics(
        self,
        chunks: Iterable[Rows],
        shift: Array,
        labels: Callable[[np.ndarray], Iterable[object]] = list,
        earlier: NoiseStats | None = None,
    ) -> NoiseStats:
        """A component for each level."""
        stats = earlier or NoiseStats({})
        for rows in chunks:
            assert rows.noise is not None
            if rows.noise.levels > MAX_NOISE_LEVELS:
                raise InputError(
                    f"SigmaBy takes at most {MAX_NOISE_LEVELS} levels, and {self.by!r} has "
                    f"{rows.noise.levels:,}. Group them."
                )
            codes = rows.noise.codes
            each = {
                (float(k), 0.0): Component.of(rows[codes == k], shift) for k in np.unique(codes)
            }
            stats += NoiseStats(each)
        return stats

    def apply(
        self, stats: SufficientStats, intercept: bool, sigma: ScalePrior, columns: NoiseColumns
    ) -> "LevelSigmas":
        assert stats.noise is not None
        if sigma.known:
            raise InputError(
                "SigmaBy learns each level's σ, so sigma cannot be a number. For known errors, "
                "pass weights=1/se**2 and sigma=1."
            )
        if len(columns.levels) == 1:
            raise InputError(f"{self.by!r} has one level in the rows used. Remove SigmaBy.")
        parts = [stats.noise.components[k, 0] for k in range(len(columns.levels))]
        vanishing = [_can_vanish(part, stats, intercept, sigma) for part in parts]
        if any(vanishing):
            levels = [x for x, fails in zip(columns.levels, vanishing, strict=True) if fails]
            raise InputError(
                f"Where {self.by!r} is {listing(levels)}, there are too few rows for a σ of their "
                "own: the columns fit them exactly. Merge such a level with another, or give "
                "sigma a prior that keeps it from 0, such as SqrtInverseGamma(a, b)."
            )
        shares = np.array([part.count for part in parts]) / stats.n
        return LevelSigmas(self, [f"{SIGMA}[{level}]" for level in columns.levels], shares)

    def __str__(self) -> str:
        return f"a σ for each level of {self.by}"


def _can_vanish(
    part: Component, stats: SufficientStats, intercept: bool, sigma: ScalePrior
) -> bool:
    """Whether the posterior of this level's σ has unbounded mass at 0."""
    rounding = np.append(1e-14 * stats.total_weight**0.5, stats.rounding(intercept))
    root = part.root if intercept else part.root[:, 1:] + np.outer(part.root[:, 0], part.shift)
    system = LeastSquaresSystem.reduce(root, rounding[1 - intercept :])
    return system.exact and sigma.lower_index <= part.count - system.rank


@dataclass(frozen=True, eq=False)
class LevelSigmas(NoiseBlock):
    """R is diagonal, with (σ_k/σ)² in level k. `shares` is each level's share of the rows."""

    stated: SigmaBy
    names: Sequence[str]
    shares: Array

    def _ratios(self, scales: Scales, xp: Any = np) -> Array:
        return xp.stack([(scales[name] / scales[SIGMA]) ** 2 for name in self.names], axis=-1)

    def coefficients(self, scales: Scales, stats: NoiseStats, xp: Any = np) -> tuple[Array, Array]:
        ratios = self._ratios(scales, xp)[..., [int(level) for level, _ in stats.components]]
        return 1 / ratios, xp.log(ratios) @ stats.counts / 2

    def variance(self, scales: Scales, rows: GroupRows | None = None) -> Array:
        ratios = self._ratios(scales)
        return ratios @ self.shares[:, None] if rows is None else ratios[..., rows.codes]

    def spread(self, scales: Scales) -> Array:
        ratios = self._ratios(scales)
        return ratios.max(axis=-1) / ratios.min(axis=-1)

"""The statistics of a stream, with the few rows that may have the largest leverage.

Leverage depends on all the rows, and a second pass would double the time of a fit. So each part
keeps its rows that lie furthest from its own mean, and a merge chooses again among those.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.rows import Rows
from twinreg.common.threads import all_cores, in_parallel
from twinreg.common.types import Array
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats

_KEPT_CELLS = 1 << 15
_CACHED_CELLS = 1 << 15


@dataclass(frozen=True, eq=False)
class StatsAndExtremes:
    stats: SufficientStats
    extremes: Rows
    intercept: bool

    @staticmethod
    def of(rows: Rows, intercept: bool, stats: SufficientStats | None = None) -> "StatsAndExtremes":
        """From some rows; or from candidates among the rows whose `stats` are given."""
        stats = stats or compute_stats(rows)
        count, kept = max(64, stats.p + 1, _KEPT_CELLS // (stats.p + 1)), np.arange(len(rows))
        if len(rows) > count:
            kept = np.argpartition(_distances(rows, stats, intercept), -count)[-count:]
        # Indexing copies the rows, so the source may refill its buffer.
        return StatsAndExtremes(stats, replace(rows, groups=(), noise=None)[kept], intercept)

    def __add__(self, other: "StatsAndExtremes") -> "StatsAndExtremes":
        candidates = Rows.join([self.extremes, other.extremes])
        return StatsAndExtremes.of(candidates, self.intercept, self.stats + other.stats)


def _distances(rows: Rows, stats: SufficientStats, intercept: bool) -> Array:
    """Squared Mahalanobis distances. A slight ridge covers columns that a part leaves constant."""
    units = stats.units(intercept) * math.sqrt(stats.n)
    root = np.vstack([stats.root(intercept)[:, :-1] / units, 1e-8 * np.eye(stats.p)])
    with all_cores():  # BLAS's own threads would cost more than so small a factorisation.
        whiten = triangular_inverse(np.linalg.qr(root, mode="r")) / units[:, None]
    centre, size = intercept * stats.x_mean, max(stats.p, _CACHED_CELLS // (stats.p + 1))

    def of_block(start: int) -> Array:
        whitened = np.dot(whiten.T, (rows.H[start : start + size] - centre).T)
        return np.einsum("ji,ji->i", whitened, whitened)

    return np.concatenate(in_parallel(of_block, range(0, len(rows), size)))

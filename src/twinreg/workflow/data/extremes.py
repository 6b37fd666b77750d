"""The statistics of a stream, with the few rows that may have the largest leverage.

Leverage depends on all the rows, and a second pass would double the time of a fit. So each part
keeps its rows that lie furthest from its own mean, and a merge chooses again among those.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from twinreg.common.indicators import CentredProduct, Indicators, dense, is_sparse
from twinreg.common.linear_algebra import subtract_row, triangular_inverse
from twinreg.common.rows import Rows
from twinreg.common.threads import all_cores, in_parallel
from twinreg.common.types import Array
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.level_scatter import LevelScatter
from twinreg.problem.stats.sufficient import SufficientStats

_KEPT_CELLS = 1 << 15
_CACHED_CELLS = 1 << 15
_KEPT_BY_LEVEL = 4


@dataclass(frozen=True, eq=False)
class StatsAndExtremes:
    stats: SufficientStats
    extremes: Rows
    intercept: bool

    @staticmethod
    def of(
        rows: Rows,
        intercept: bool,
        stats: SufficientStats | None = None,
        category: Indicators | None = None,
    ) -> "StatsAndExtremes":
        """From some rows; or from candidates among the rows whose `stats` are given."""
        stats = stats or compute_stats(rows, category)
        count, kept = max(64, stats.p + 1, _KEPT_CELLS // (stats.p + 1)), np.arange(len(rows))
        if stats.absorbed:
            kept = _furthest_in_levels(rows, stats, stats.absorbed)
        elif len(rows) > count:
            kept = np.argpartition(_distances(rows, stats, intercept), -count)[-count:]
        # Indexing copies the rows, so the source may refill its buffer.
        return StatsAndExtremes(stats, replace(rows, groups=(), noise=None)[kept], intercept)

    def __add__(self, other: "StatsAndExtremes") -> "StatsAndExtremes":
        candidates = Rows.join([self.extremes, other.extremes])
        return StatsAndExtremes.of(candidates, self.intercept, self.stats + other.stats)


def _distances(rows: Rows, stats: SufficientStats, intercept: bool) -> Array:
    """Squared Mahalanobis distances."""
    units = stats.units(intercept)
    whiten = _whitening(stats.root(intercept), units * math.sqrt(stats.n))
    centre, size = intercept * stats.x_mean, max(stats.p, _CACHED_CELLS // (stats.p + 1))
    product = CentredProduct(centre, units, whiten) if is_sparse(rows.H) else None

    def of_block(start: int) -> Array:
        H = rows.H[start : start + size]
        whitened = product(H).T if product else np.dot(whiten.T, subtract_row(H, centre).T)
        return np.einsum("ji,ji->i", whitened, whitened)

    return np.concatenate(in_parallel(of_block, range(0, len(rows), size)))


def _furthest_in_levels(rows: Rows, stats: SufficientStats, scatter: LevelScatter) -> np.ndarray:
    """The rows furthest from their own level's mean, and the furthest few of every level."""
    others, codes, parts = scatter.others[:-1], scatter.category.codes(rows.H), []
    whiten = _whitening(scatter.within, stats.units(True)[others] * math.sqrt(stats.n))
    size = 1 + (1 << 21) // (len(others) + 1)
    for at in (slice(start, start + size) for start in range(0, len(rows), size)):
        gaps = dense(rows.H[at][:, others]) - scatter.origin[:-1] - scatter.means[codes[at], :-1]
        parts.append(np.sum((gaps @ whiten) ** 2, axis=1))
    order = np.argsort(-np.concatenate(parts))
    places = pd.Series(order).groupby(codes[order]).cumcount().to_numpy()
    return order[(places < _KEPT_BY_LEVEL) | (np.arange(len(order)) < _KEPT_CELLS)]


def _whitening(root: Array, lengths: Array) -> Array:
    """From a root of the scatter of [H, y]. A slight ridge covers columns constant so far."""
    ridged = np.vstack([root[:, :-1] / lengths, 1e-8 * np.eye(len(lengths))])
    with all_cores():  # BLAS's own threads would cost more than so small a factorisation.
        return triangular_inverse(np.linalg.qr(ridged, mode="r")) / lengths[:, None]

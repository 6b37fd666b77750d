"""The errors on held-out rows at each λ, for each way of holding rows out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from twinreg.common.linear_algebra import centre
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats

from .cv_folds import Fold, Partition
from .fold_assignment import stats_by_group
from .procedure import Procedure
from .ridge import RidgePath

type Chunks = Callable[[], Iterable[Rows]]

# 1 − h is computed by subtraction, so below this it is inaccurate.
_MIN_ONE_MINUS_H = 1e-6
_BLOCK_CELLS = 1 << 16


@dataclass(frozen=True, eq=False)
class FoldErrors:
    """The mean squared errors of some folds, at each λ.

    Attributes:
        folds: how many there are. Where rows are scored one by one, each is a fold.
        weight: the total weight of their rows.
        mean: the weighted mean of the folds' errors.
        sd: their weighted standard deviation.
    """

    folds: int
    weight: float
    mean: Array
    sd: Array

    @staticmethod
    def of(errors: Array, weights: Array) -> "FoldErrors":
        """From an array of (fold, λ), which is overwritten."""
        fractions = weights / weights.sum()
        mean = fractions @ errors
        errors -= mean
        errors /= np.where(mean > 0, mean, 1.0)  # A fourth power of y could overflow.
        sd = mean * np.sqrt(fractions @ np.square(errors, out=errors))
        return FoldErrors(len(weights), float(weights.sum()), mean, sd)

    def __add__(self, other: "FoldErrors") -> "FoldErrors":
        weight = self.weight + other.weight
        a, b = self.weight / weight, other.weight / weight
        within = np.hypot(np.sqrt(a) * self.sd, np.sqrt(b) * other.sd)
        sd = np.hypot(within, np.sqrt(a * b) * (self.mean - other.mean))
        return FoldErrors(self.folds + other.folds, weight, a * self.mean + b * other.mean, sd)

    @property
    def standard_error(self) -> Array:
        return self.sd / np.sqrt(self.folds - 1 or np.nan)


def fold_errors(
    procedure: Procedure, batches: Iterable[list[Fold]], lams: Array
) -> Iterator[FoldErrors]:
    """Fit each training set, and score it on the sufficient statistics of its test set."""

    def score(fold: Fold) -> Array:
        train = fold.train()
        slopes = procedure.path(train).at(lams)
        return procedure.squared_errors(train, slopes, fold.test) / fold.test.total_weight

    for folds in batches:
        weights = np.array([fold.test.total_weight for fold in folds])
        yield FoldErrors.of(np.array(in_parallel(score, folds)), weights)


def holdout_errors(
    procedure: Procedure, train: SufficientStats, test: Iterable[Rows], lams: Array
) -> Iterator[FoldErrors]:
    """Score a single split row by row, so that the rows give its standard error."""
    slopes, origin = procedure.path(train).at(lams), procedure.origin(train)
    for chunk in test:
        for block in chunk.blocks(_block_rows(train, lams)):
            residuals = (block.y - origin[-1])[:, None] - (block.H - origin[:-1]) @ slopes.T
            yield FoldErrors.of(residuals**2, block.w)


def refitted_loo_errors(procedure: Procedure, chunks: Chunks, lams: Array) -> Iterator[FoldErrors]:
    """Leave-one-out by refitting for each row, with one block of rows in memory at a time."""

    def blocks() -> Iterator[Rows]:
        return (block for chunk in chunks() for block in chunk.blocks(1 << 13))

    parts = [compute_stats(block) for block in blocks()]
    outer = (fold for batch in Partition(parts).folds() for fold in batch)
    for block, fold in zip(blocks(), outer, strict=True):
        rows = [compute_stats(row) for row in block.blocks(1)]
        partition = Partition([*rows, fold.train()] if len(parts) > 1 else rows)
        yield from fold_errors(procedure, partition.folds(len(rows)), lams)


def ridge_loo_errors(
    procedure: Procedure, total: SufficientStats, chunks: Chunks, lams: Array
) -> Iterator[FoldErrors]:
    """Leaving out row i turns its residual r_i into r_i/(1 − h_i), where h_i is its leverage.

    The few rows whose leverage is too near 1 for that formula are refitted.
    """
    system = total.system(procedure.intercept)
    if system.rank == total.n - procedure.intercept:
        yield _saturated_loo(Rows.join(list(chunks())), procedure.intercept, lams)
        return
    path = RidgePath(system.R, system.z, np.ones(total.p))
    score = partial(
        _block_loo,
        origin=procedure.origin(total),
        V=path.Vt.T,
        slopes=path.rotated(lams).T,
        precisions=1 / (path.d[:, None] ** 2 + lams),
        intercept_leverage=procedure.intercept / total.total_weight,
    )
    size = _block_rows(total, lams)
    high_leverage: list[int] = []
    for chunk in chunks():
        for batch in chunk.blocks(64 * size):
            for errors, positions in in_parallel(score, batch.blocks(size)):
                high_leverage.extend(positions)
                yield from errors
    if high_leverage:
        yield from _refitted_rows(procedure, chunks(), np.array(high_leverage), lams)


def _block_loo(
    block: Rows,
    origin: Array,
    V: Array,
    slopes: Array,
    precisions: Array,
    intercept_leverage: float,
) -> tuple[list[FoldErrors], Sequence[int]]:
    """The errors (r_i/(1 − h_i))², and the positions of the rows that must be refitted."""
    rotated = (block.H - origin[:-1]) @ V
    residuals = rotated @ slopes
    residuals -= (block.y - origin[-1])[:, None]
    one_minus_h = np.square(rotated, out=rotated) @ precisions
    if block.weights is not None:
        one_minus_h *= block.weights[:, None]
    np.subtract((1 - intercept_leverage * block.w)[:, None], one_minus_h, out=one_minus_h)
    accurate = one_minus_h[:, -1] >= _MIN_ONE_MINUS_H
    if not accurate.all():
        residuals, one_minus_h = residuals[accurate], one_minus_h[accurate]
    residuals /= one_minus_h
    errors = (
        [FoldErrors.of(np.square(residuals, out=residuals), block.w[accurate])]
        if accurate.any()
        else []
    )
    return errors, block.source_positions[~accurate].tolist()


def _saturated_loo(rows: Rows, intercept: bool, lams: Array) -> FoldErrors:
    """Where least squares interpolates, I − hat = U diag(λ/(d² + λ)) Uᵀ, and the λ cancels."""
    roots = np.sqrt(rows.w)
    basis, table = np.diag(roots), np.column_stack([rows.H, rows.y])
    if intercept:
        basis, table = centre(np.eye(len(rows)), rows.w)[1], centre(table - table[0], rows.w)[1]
    else:
        table *= roots[:, None]
    path = RidgePath(table[:, :-1], table[:, -1], np.ones(rows.H.shape[1]))
    U = (basis / roots).T @ path.U
    precisions = 1 / (path.d[:, None] ** 2 + lams)
    residuals = (U * path.Utz) @ precisions / (U**2 @ precisions) / roots[:, None]
    return FoldErrors.of(residuals**2, rows.w)


def _refitted_rows(
    procedure: Procedure, chunks: Iterable[Rows], positions: Array, lams: Array
) -> Iterator[FoldErrors]:
    """Leave out each of the rows at `positions` in turn, and refit."""

    def select(chunk: Rows) -> list[np.ndarray]:
        found = chunk.source_positions
        alone = [np.flatnonzero(found == position) for position in positions]
        return [*alone, np.flatnonzero(~np.isin(found, positions))]

    parts = list(stats_by_group(chunks, select).values())
    return fold_errors(procedure, Partition(parts).folds(len(positions)), lams)


def _block_rows(stats: SufficientStats, lams: Array) -> int:
    return max(_BLOCK_CELLS // max(stats.p, len(lams)), min(stats.p, 256), 1)

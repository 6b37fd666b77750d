"""The errors on held-out rows at each λ, for each way of holding rows out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats, centre

from .cv_folds import Fold, Pool
from .fold_assignment import stats_by_group
from .procedure import Procedure
from .ridge import RidgePath

type Chunks = Callable[[], Iterable[Rows]]

# 1 − h is computed by subtraction, so below this it has lost too many digits.
_MIN_ROOM = 1e-6
_BLOCK_CELLS = 1 << 16


@dataclass(frozen=True, eq=False)
class Errors:
    """The mean squared errors of some folds, at each λ.

    Attributes:
        folds: how many there are. Where rows are scored one by one, each is a fold.
        weight: the total weight of their rows.
        mean: the weighted mean of the folds' errors.
        spread: their weighted standard deviation.
    """

    folds: int
    weight: float
    mean: Array
    spread: Array

    @staticmethod
    def of(errors: Array, weights: Array) -> "Errors":
        """From (fold, λ), which is overwritten."""
        shares = weights / weights.sum()
        mean = shares @ errors
        errors -= mean
        errors /= np.where(mean > 0, mean, 1.0)  # A fourth power of y could overflow.
        spread = mean * np.sqrt(shares @ np.square(errors, out=errors))
        return Errors(len(weights), float(weights.sum()), mean, spread)

    def __add__(self, other: "Errors") -> "Errors":
        weight = self.weight + other.weight
        a, b = self.weight / weight, other.weight / weight
        within = np.hypot(np.sqrt(a) * self.spread, np.sqrt(b) * other.spread)
        spread = np.hypot(within, np.sqrt(a * b) * (self.mean - other.mean))
        return Errors(self.folds + other.folds, weight, a * self.mean + b * other.mean, spread)

    @property
    def standard_error(self) -> Array:
        return self.spread / np.sqrt(self.folds - 1 or np.nan)


def fold_errors(
    procedure: Procedure, batches: Iterable[list[Fold]], lams: Array
) -> Iterator[Errors]:
    """Fit each training set, and score it on the SufficientStats of its test set."""

    def score(fold: Fold) -> Array:
        train = fold.train()
        slopes = procedure.path(train).at(lams)
        return procedure.squared_errors(train, slopes, fold.test) / fold.test.total_weight

    for folds in batches:
        weights = np.array([fold.test.total_weight for fold in folds])
        yield Errors.of(np.array(in_parallel(score, folds)), weights)


def held_out_errors(
    procedure: Procedure, train: SufficientStats, test: Iterable[Rows], lams: Array
) -> Iterator[Errors]:
    """One split has no spread between folds, so its test rows are scored one by one."""
    slopes, origin = procedure.path(train).at(lams), procedure.origin(train)
    for chunk in test:
        for block in chunk.blocks(_block_rows(train, lams)):
            residuals = (block.y - origin[-1])[:, None] - (block.H - origin[:-1]) @ slopes.T
            yield Errors.of(residuals**2, block.w)


def refitted_loo_errors(procedure: Procedure, chunks: Chunks, lams: Array) -> Iterator[Errors]:
    """Leave-one-out by a fit for each row, with only one block's rows in hand at a time."""

    def blocks() -> Iterator[Rows]:
        return (block for chunk in chunks() for block in chunk.blocks(1 << 13))

    parts = [compute_stats(block) for block in blocks()]
    outer = (fold for batch in Pool(parts).folds() for fold in batch)
    for block, fold in zip(blocks(), outer, strict=True):
        rows = [compute_stats(row) for row in block.blocks(1)]
        pool = Pool([*rows, fold.train()] if len(parts) > 1 else rows)
        yield from fold_errors(procedure, pool.folds(len(rows)), lams)


def ridge_loo_errors(
    procedure: Procedure, total: SufficientStats, chunks: Chunks, lams: Array
) -> Iterator[Errors]:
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
        of_intercept=procedure.intercept / total.total_weight,
    )
    size = _block_rows(total, lams)
    awkward: list[int] = []
    for chunk in chunks():
        for stretch in chunk.blocks(64 * size):
            for errors, positions in in_parallel(score, stretch.blocks(size)):
                awkward.extend(positions)
                yield from errors
    if awkward:
        yield from _refitted_rows(procedure, chunks(), np.array(awkward), lams)


def _block_loo(
    block: Rows, origin: Array, V: Array, slopes: Array, precisions: Array, of_intercept: float
) -> tuple[list[Errors], Sequence[int]]:
    rotated = (block.H - origin[:-1]) @ V
    residuals = rotated @ slopes
    residuals -= (block.y - origin[-1])[:, None]
    room = np.square(rotated, out=rotated) @ precisions
    if block.weights is not None:
        room *= block.weights[:, None]
    np.subtract((1 - of_intercept * block.w)[:, None], room, out=room)
    sound = room[:, -1] >= _MIN_ROOM
    if not sound.all():
        residuals, room = residuals[sound], room[sound]
    residuals /= room
    errors = [Errors.of(np.square(residuals, out=residuals), block.w[sound])] if sound.any() else []
    return errors, block.source_positions[~sound].tolist()


def _saturated_loo(rows: Rows, intercept: bool, lams: Array) -> Errors:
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
    residuals = (U * path.along) @ precisions / (U**2 @ precisions) / roots[:, None]
    return Errors.of(residuals**2, rows.w)


def _refitted_rows(
    procedure: Procedure, chunks: Iterable[Rows], positions: Array, lams: Array
) -> Iterator[Errors]:
    def select(chunk: Rows) -> list[np.ndarray]:
        found = chunk.source_positions
        alone = [np.flatnonzero(found == position) for position in positions]
        return [*alone, np.flatnonzero(~np.isin(found, positions))]

    parts = list(stats_by_group(chunks, select).values())
    return fold_errors(procedure, Pool(parts).folds(len(positions)), lams)


def _block_rows(stats: SufficientStats, lams: Array) -> int:
    return max(_BLOCK_CELLS // max(stats.p, len(lams)), min(stats.p, 256), 1)

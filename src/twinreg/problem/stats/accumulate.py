"""The sufficient statistics of some rows, in one pass over blocks of them."""

from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from twinreg.common.errors import InputError, NotFiniteError
from twinreg.common.indicators import Indicators, dense, is_sparse
from twinreg.common.limits import MAX_ORDERS
from twinreg.common.linear_algebra import centre, compress, subtract_row
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.stats.by_level import GroupStats
from twinreg.problem.stats.gram import gram_factor
from twinreg.problem.stats.level_scatter import (
    ONE_LEVEL,
    LevelScatter,
    dense_block_rows,
    from_sparse_gram,
)
from twinreg.problem.stats.sufficient import SufficientStats

LARGEST_VALUE = 1e120
_BLOCK_CELLS = 1 << 16
_TASK_CELLS = 1 << 21


def compute_stats(rows: Rows, category: Indicators | None = None) -> SufficientStats:
    """The sufficient statistics of one or more rows, with no copy of a tall H.

    They come from the Gram matrix if it is well conditioned, and from Householder QR otherwise.
    If H is sparse, any `category` among its columns is absorbed.
    """
    if rows.groups:
        stats = compute_stats(replace(rows, groups=()))
        by_task = in_parallel(partial(GroupStats.of, shift=stats.shift), _tasks(rows))
        return replace(stats, groups=reduce(add, by_task))
    n, width = len(rows), rows.H.shape[1] + 1
    with np.errstate(all="ignore"):
        if is_sparse(rows.H):
            stats = _of_sparse(rows, category)
        else:
            shift = _approximate_mean(rows)
            large = n > 2 * width and n * width > _BLOCK_CELLS
            stats = (large and _by_gram(rows, shift)) or _by_qr(rows, shift)
        sizes = np.sqrt(stats.sums_of_squares(centred=False))
    if not (sizes < LARGEST_VALUE).all():
        _require_finite(rows)
        raise InputError(f"Values near {LARGEST_VALUE:g} or beyond are too large: change units.")
    return stats


def require_workable_sizes(stats: SufficientStats) -> None:
    """Refuse columns whose squares would underflow. A part of the rows may be tiny; all may not.

    A slope has the size of y over its column, and a mean that of a column over the ones. Both get
    squared, so each must keep to the range that the values do.
    """
    sizes, total_weight = np.sqrt(stats.sums_of_squares(centred=False)), stats.total_weight
    tiny = sizes < 1 / LARGEST_VALUE
    varies = tiny.any() and stats.factor[:, tiny].any()
    if varies or stats.shift[tiny].any() or stats.offset[tiny].any():
        raise InputError(f"Values below {1 / LARGEST_VALUE:g} are too small: change units.")
    orders = np.log10(np.where(sizes > 0, sizes, np.nan))
    if (np.abs(orders - np.log10(total_weight) / 2) > MAX_ORDERS).any():
        raise InputError(
            f"Values beyond 1e±{MAX_ORDERS} are too large or too small, whatever their weights: "
            "change units."
        )
    if (np.abs(orders - orders[-1]) > MAX_ORDERS).any():
        raise InputError(
            f"The response and a predictor differ in size by more than {MAX_ORDERS} orders of "
            "magnitude: change units."
        )


def _require_finite(rows: Rows) -> None:
    for block in rows.blocks(_block_rows(rows)):
        values = block.H.data if is_sparse(block.H) else block.H
        if not (np.isfinite(values).all() and np.isfinite(block.y).all()):
            raise NotFiniteError("The data hold a missing or infinite value.")


def _approximate_mean(rows: Rows) -> Array:
    """The weighted mean of evenly spaced rows. It is exact for a constant column."""
    sample = rows[:: max(1, len(rows) // 64)]
    if rows.weights is not None:  # One row may outweigh all the others.
        heaviest = int(rows.weights.argmax())
        sample = Rows.join([rows[heaviest : heaviest + 1], sample])
    first = np.append(sample.H[0], sample.y[0])
    return first + sample.w @ _shifted(sample, first) / sample.w.sum()


def _shifted(rows: Rows, shift: Array, out: Array | None = None) -> Array:
    out = np.empty((len(rows), len(shift))) if out is None else out
    subtract_row(rows.H, shift[:-1], out=out[:, :-1])
    np.subtract(rows.y, shift[-1], out=out[:, -1])
    return out


def _block_rows(rows: Rows) -> int:
    width = rows.H.shape[1] + 2
    return max(_BLOCK_CELLS // width, 2 * width)


def _tasks(rows: Rows) -> list[Rows]:
    """Pieces for the threads. They do not depend on the core count, so nor does the rounding."""
    width = rows.H.shape[1] + 2
    count = min(len(rows) * width // _TASK_CELLS, len(rows) // (8 * width))
    return list(rows.blocks(-(-len(rows) // max(1, count + count % 2))))


def _totals(rows: Rows) -> tuple[int, float, float]:
    """n, Σ log w and Σ w."""
    if rows.weights is None:
        return len(rows), 0.0, float(len(rows))
    return len(rows), float(np.log(rows.weights).sum()), float(rows.weights.sum())


def _of_sparse(rows: Rows, category: Indicators | None) -> SufficientStats:
    if category:
        by_level = LevelScatter.of(rows, category)
        return SufficientStats(*_totals(rows), *by_level.shift_and_offset(), by_level)
    if found := from_sparse_gram(ONE_LEVEL, rows.H, rows.y, rows.w, np.zeros(len(rows), np.intp)):
        return SufficientStats(*_totals(rows), *found.shift_and_offset(), found.within)
    blocks = rows.blocks(dense_block_rows(rows.H.shape[1]))
    return reduce(add, (compute_stats(replace(block, H=dense(block.H))) for block in blocks))


def _by_gram(rows: Rows, shift: Array) -> SufficientStats | None:
    """From the Gram matrix of √w·[1, H − shift, y − shift], or None if it is ill conditioned."""
    width, size = len(shift) + 1, _block_rows(rows)
    by_column = rows.H.strides[0] < rows.H.strides[1]

    @np.errstate(all="ignore")
    def gram_of(task: Rows) -> Array:
        gram = np.zeros((width, width))
        buffer = np.ones((min(size, len(task)), width), order="F" if by_column else "C")
        for block in task.blocks(size):
            A = buffer[: len(block)]
            _shifted(block, shift, out=A[:, 1:])
            if block.weights is not None:
                A[:, 0] = 1.0
                A *= np.sqrt(block.weights)[:, None]
            gram += np.dot(A.T, A)  # Unlike @, this releases the GIL for a small result.
        return gram

    gram = np.sum(in_parallel(gram_of, _tasks(rows)), axis=0)
    if not np.isfinite(gram).all():
        _require_finite(rows)
        return None
    if (R := gram_factor(gram)) is None:
        return None
    return SufficientStats(*_totals(rows), shift, R[0, 1:] / R[0, 0], R[1:, 1:])


def _by_qr(rows: Rows, shift: Array) -> SufficientStats:
    def of_block(block: Rows) -> SufficientStats:
        offset, scatter = centre(_shifted(block, shift), block.w)
        return SufficientStats(*_totals(block), shift, offset, compress(scatter))

    @np.errstate(all="ignore")
    def of_task(task: Rows) -> SufficientStats:
        return SufficientStats.merge(map(of_block, task.blocks(4 * _block_rows(task))))

    return SufficientStats.merge(in_parallel(of_task, _tasks(rows)))

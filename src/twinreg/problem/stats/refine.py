"""Iterative refinement of an ill-conditioned least-squares fit, from rows in memory."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.stats.gram import variance_inflation
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.problem.stats.system import Refinement


def refined(
    stats: SufficientStats, rows: Callable[[], Rows], intercept: bool, always: bool
) -> SufficientStats:
    """The statistics, refined from the rows if they need it.

    The target is 12 correct digits for least squares (`always`), and 8 under a proper prior.
    """
    if stats.absorbed:  # It would take the dense factor.
        return stats
    if not _largest_inflation(stats, intercept) > (1e4 if always else 1e8):
        return stats
    # Refining makes RSS exact at least squares, at the cost of an error ε|R||β̂| elsewhere. If β̂
    # has huge entries that cancel, that error would spoil a posterior centred far from β̂.
    system = stats.system(intercept)
    cancels = np.linalg.norm(system.rounding[:-1] * system.solution) > 100 * system.rounding[-1]
    return stats if cancels and not always else refine(stats, rows(), intercept)


def _largest_inflation(stats: SufficientStats, intercept: bool) -> float:
    """The largest variance inflation among the columns of [H, y], relative to uncentred norms."""
    system = stats.system(intercept)
    if not system.full_rank or system.rank == 0:
        return 0.0
    squares = stats.sums_of_squares(centred=False)
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        of_columns = (
            variance_inflation(system.R) * squares[:-1] / stats.sums_of_squares(intercept)[:-1]
        )
        return float(np.fmax(of_columns.max(), squares[-1] / np.float64(system.rss)))


def refine(stats: SufficientStats, rows: Rows, intercept: bool) -> SufficientStats:
    """Newton steps on RSS, whose gradient is computed from the rows in twice the precision."""
    system = stats.system(intercept)
    coef = np.append(0.0, system.solution)
    coef[0] = intercept * (stats.y_mean - stats.x_mean @ coef[1:])
    total = stats.total_weight
    for _ in range(4):
        sums = _gradient(rows, coef)
        intercept_step = intercept * sums[0] / total
        gradient = sums[1:-1] - stats.x_mean * (intercept_step * total)
        whitened = linalg.solve_triangular(system.R, gradient, trans="T")
        step = np.append(intercept_step, linalg.solve_triangular(system.R, whitened))
        step[0] -= intercept * (stats.x_mean @ step[1:])
        coef = coef + step
        rss = max(0.0, sums[-1] - whitened @ whitened - total * intercept_step**2)
        if (np.abs(step) <= 1e-9 * np.abs(coef)).all():
            break
    if stats.n == system.rank + intercept:
        rss = 0.0
    return replace(stats, refinement=Refinement(intercept, coef[1 - intercept :], float(rss)))


def _gradient(rows: Rows, coef: Array) -> Array:
    from twinreg.problem.stats.compensated import add_gradient

    high, low = np.zeros((2, len(coef) + 1))
    for block in rows.blocks(1 + (1 << 18) // len(coef)):
        H, y, w = (np.array(part, float, order="C") for part in (block.H, block.y, block.w))
        add_gradient(H, y, w, coef, high, low)
    return high + low

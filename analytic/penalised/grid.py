"""The values of λ that cross-validation tries, chosen from the data and in its units."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.stats.sufficient import SufficientStats

from .lasso import LassoPath, column_lengths
from .procedure import Procedure
from .ridge import RidgePath

GRID_SIZE = 100
# Eight decades past the grid, in widening steps. That far out, no fit differs from its limit.
_BEYOND = np.geomspace(1, 9, 41)[1:] - 1
# Errors this close differ only by rounding.
_TIE = 1e-12


def default_grid(
    procedure: Procedure, total: SufficientStats, path: RidgePath | LassoPath
) -> Array:
    """Falling values, from about the null model to about least squares."""
    if isinstance(path, LassoPath):
        top, bottom = _lasso_range(procedure, total, path.largest)
    else:
        top, bottom = _ridge_range(procedure, total, path)
    return np.geomspace(top, bottom, GRID_SIZE)


def _ridge_range(
    procedure: Procedure, total: SufficientStats, path: RidgePath
) -> tuple[float, float]:
    if not len(path.d):
        return 1.0, 1e-3  # No column varies, so every λ gives the same fit.
    # Ridge shrinks a direction by d²/(d² + λ).
    top, bottom = 1e3 * path.d[0] ** 2, 1e-3 * path.d[-1] ** 2
    system = total.system(procedure.intercept)
    spare = total.n - system.rank - procedure.intercept
    if spare > 0 and not system.exact and path.along.any():
        # A direction with coefficient b is best served by λ = σ²/b².
        sigma, steepest = np.sqrt(system.rss / spare), np.abs(path.along / path.d).max()
        bottom = min(bottom, (0.1 * sigma / steepest) ** 2)
    return top, bottom


def _lasso_range(procedure: Procedure, total: SufficientStats, top: float) -> tuple[float, float]:
    R, z = procedure.rows_for_lasso(total)
    weights = procedure.spreads(total)
    lengths = column_lengths(R)
    varying = lengths > 0
    if top == 0:
        top = float(2 * np.linalg.norm(z) * np.max(lengths / weights, initial=0.0)) or 1.0
        return top, 1e-2 * top
    # Where the column in the smallest units would enter, were it the best correlated with y.
    pull = 2 * np.max(np.abs(z @ R)[varying] / lengths[varying])
    bottom = pull * np.min(lengths[varying] / weights[varying])
    if total.n <= total.p + procedure.intercept:
        return top, 1e-2 * bottom
    bottom *= 1e-3
    system = total.system(procedure.intercept)
    if system.full_rank and not system.exact:
        # Near least squares, the fit moves by ½λR⁻ᵀ(w·signs). Go down to a tenth of its error.
        drift = linalg.solve_triangular(R, weights * np.sign(system.solution), trans="T") / 2
        error = np.sqrt(system.rss * total.p / (total.n - total.p - procedure.intercept))
        bottom = min(bottom, 0.1 * error / linalg.norm(drift))
    return top, bottom


def best_index(mse: Array) -> int:
    """Of falling λ, the first whose error is the least."""
    return int(np.argmax(mse <= mse.min() * (1 + _TIE)))


def extend(table: Array, score: Callable[[Array], Array]) -> Array:
    """Add to the rows of λ, error and standard error if the error still falls at an edge."""
    lams, mse = table[:2]
    if mse[-1] == mse.min() < mse[-2] * (1 - _TIE):
        return np.hstack([table, _until_flat(score(lams[-1] / 10**_BEYOND))])
    if mse[0] == mse.min() < mse[1] * (1 - _TIE):
        outwards = score(lams[0] * 10 ** _BEYOND[::-1])[:, ::-1]
        return np.hstack([_until_flat(outwards)[:, ::-1], table])
    return table


def _until_flat(table: Array) -> Array:
    """The columns up to the first whose error is that of the limit."""
    changing = np.flatnonzero(np.abs(table[1] - table[1, -1]) > _TIE * table[1, -1])
    return table[:, : changing.max(initial=-1) + 2]

"""The values of λ that cross-validation tries, chosen from the data and in its units."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from twinreg.analytic.lasso import LassoPath, column_lengths
from twinreg.analytic.penalised import Procedure
from twinreg.analytic.ridge import RidgePath
from twinreg.problem.rows import Array
from twinreg.problem.summary import Summary

GRID_SIZE = 100
# An extension adds two decades. Eight decades past the grid, no fit differs from its limit.
_EXTENSION = 10.0 ** (np.arange(1, 21) / 10)
_MOST_EXTENSIONS = 4


def default_grid(procedure: Procedure, total: Summary, path: RidgePath | LassoPath) -> Array:
    """Falling values, from about the null model to about least squares."""
    if isinstance(path, LassoPath):
        top, bottom = _lasso_range(procedure, total, path.largest)
    else:
        top, bottom = _ridge_range(procedure, total, path)
    return np.geomspace(top, bottom, GRID_SIZE)


def _ridge_range(procedure: Procedure, total: Summary, path: RidgePath) -> tuple[float, float]:
    if not len(path.d):
        return 1.0, 1e-3  # No column varies, so every λ gives the same fit.
    # Ridge shrinks a direction by d²/(d² + λ).
    top, bottom = 1e3 * path.d[0] ** 2, 1e-3 * path.d[-1] ** 2
    system = total.system(procedure.intercept)
    spare = total.n - system.rank - procedure.intercept
    if spare > 0 and not system.exact and path.along.any():
        # A direction with coefficient b is best served by λ = σ²/b².
        bottom = min(bottom, 1e-2 * system.rss / spare / np.max((path.along / path.d) ** 2))
    return top, bottom


def _lasso_range(procedure: Procedure, total: Summary, top: float) -> tuple[float, float]:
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
    """Of falling λ, the first whose error is the least up to rounding."""
    return int(np.argmax(mse <= mse.min() * (1 + 1e-12)))


def extend(table: Array, score: Callable[[Array], Array]) -> Array:
    """Add to the rows of λ, error and standard error while the error still falls at an edge."""
    for _ in range(_MOST_EXTENSIONS):
        lams, mse = table[:2]
        if _falls(mse[-2], mse[-1], mse.min()):
            table = np.hstack([table, score(lams[-1] / _EXTENSION)])
        elif _falls(mse[1], mse[0], mse.min()):
            table = np.hstack([score(lams[0] * _EXTENSION[::-1]), table])
        else:
            break
    return table


def _falls(inner: float, edge: float, least: float) -> bool:
    return edge == least and edge < inner * (1 - 1e-12)

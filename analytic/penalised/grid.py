"""The values of λ that cross-validation tries, chosen from the data and in its units."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.stats.sufficient import SufficientStats

from .lasso import column_norms
from .procedure import Path, Procedure
from .ridge import RidgePath

GRID_SIZE = 100
# Up to eight decades past the grid, in widening steps. By then every fit has reached its limit.
_EXTRA_DECADES = np.geomspace(1, 9, 41)[1:] - 1
# Errors this close differ only by rounding.
_TIE = 1e-12


def default_grid(procedure: Procedure, total: SufficientStats, path: Path) -> Array:
    """Decreasing values of λ, from about the null model to about least squares."""
    if isinstance(path, RidgePath):
        top, bottom = _ridge_range(procedure, total, path)
    else:
        a, b = procedure.shares or (1.0, 0.0)
        top, bottom = (end / a for end in _lasso_range(procedure, total, a * path.lam_max))
        if b:  # By then the ridge term too should be a small part of each column's sum of squares.
            bottom = min(bottom, 1e-2 * procedure.column_squares(total).min(initial=np.inf) / b)
    return np.geomspace(top, bottom, GRID_SIZE)


def _ridge_range(
    procedure: Procedure, total: SufficientStats, path: RidgePath
) -> tuple[float, float]:
    if not len(path.d):
        return 1.0, 1e-3  # No column varies, so every λ gives the same fit.
    # Ridge shrinks a direction by d²/(d² + λ).
    top, bottom = 1e3 * path.d[0] ** 2, 1e-3 * path.d[-1] ** 2
    system = total.system(procedure.intercept)
    residual_df = total.n - system.rank - procedure.intercept
    if residual_df > 0 and not system.exact and path.Utz.any():
        # For a direction with coefficient b, λ = σ²/b² minimises the mean squared error.
        sigma, largest_coef = np.sqrt(system.rss / residual_df), np.abs(path.Utz / path.d).max()
        bottom = min(bottom, (0.1 * sigma / largest_coef) ** 2)
    return top, bottom


def _lasso_range(procedure: Procedure, total: SufficientStats, top: float) -> tuple[float, float]:
    R, z = procedure.lasso_system(total)
    weights = procedure.spreads(total)
    norms = column_norms(R)
    varying = norms > 0
    if top == 0:
        top = float(2 * np.linalg.norm(z) * np.max(norms / weights, initial=0.0)) or 1.0
        return top, 1e-2 * top
    # The λ at which the column in the smallest units would enter, were it best correlated with y.
    correlation = 2 * np.max(np.abs(z @ R)[varying] / norms[varying])
    bottom = correlation * np.min(norms[varying] / weights[varying])
    if total.n <= total.p + procedure.intercept:
        return top, 1e-2 * bottom
    bottom *= 1e-3
    system = total.system(procedure.intercept)
    if system.full_rank and not system.exact:
        # Near least squares, the fit moves by ½λR⁻ᵀ(w·signs). Stop at a tenth of its error.
        derivative = linalg.solve_triangular(R, weights * np.sign(system.solution), trans="T") / 2
        error = np.sqrt(system.rss * total.p / (total.n - total.p - procedure.intercept))
        bottom = min(bottom, 0.1 * error / linalg.norm(derivative))
    return top, bottom


def best_index(mse: Array) -> int:
    """The first minimum of `mse`, which for decreasing λ is the largest λ among ties."""
    return int(np.argmax(mse <= mse.min() * (1 + _TIE)))


def extend(table: Array, score: Callable[[Array], Array]) -> Array:
    """Extend the grid if the error still falls at an end. The table's rows are λ, mse and se."""
    lams, mse = table[:2]
    if mse[-1] == mse.min() < mse[-2] * (1 - _TIE):
        return np.hstack([table, _until_converged(score(lams[-1] / 10**_EXTRA_DECADES))])
    if mse[0] == mse.min() < mse[1] * (1 - _TIE):
        outwards = score(lams[0] * 10 ** _EXTRA_DECADES[::-1])[:, ::-1]
        return np.hstack([_until_converged(outwards)[:, ::-1], table])
    return table


def _until_converged(table: Array) -> Array:
    """The columns up to the first whose error has converged to that of the last."""
    changing = np.flatnonzero(np.abs(table[1] - table[1, -1]) > _TIE * table[1, -1])
    return table[:, : changing.max(initial=-1) + 2]

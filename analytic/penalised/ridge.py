"""Ridge regression: the minimiser of ‖z − Rβ‖² + βᵀΛβ."""

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.threads import all_cores
from twinreg.common.types import Array
from twinreg.problem.stats.system import LeastSquaresSystem

from ..linear_algebra import accurate_svd, project_out


class RidgePath:
    """The minimisers of ‖z − Rβ‖² + λ Σ w_jβ_j², for R of full row rank and positive w.

    With R/√w = U diag(d) Vᵀ, they are √w·β = V diag(d/(d² + λ)) Uᵀz. At λ = 0 that is the
    minimum-norm least-squares solution.
    """

    def __init__(self, R: Array, z: Array, weights: Array) -> None:
        self._root_weights = np.sqrt(weights)
        self.U, self.d, self.Vt = accurate_svd(R / self._root_weights)
        self.Utz = z @ self.U

    def at(self, lams: Array) -> Array:
        """The minimisers, as (λ, column)."""
        return self.rotated(lams) @ self.Vt / self._root_weights

    def rotated(self, lams: Array) -> Array:
        """The coordinates of √w·β along V: (λ, direction)."""
        return self.Utz / (self.d + lams[:, None] / self.d)

    def constrained(self, budget: float) -> tuple[float, Array]:
        """The smallest λ at which Σ w_jβ_j² ≤ budget, and its β."""
        lam = 0.0 if budget > 0 or not self.Utz.any() else np.inf
        # 1/‖β‖ is concave in λ, so Newton's method rises to the root and never passes it.
        while (length := np.linalg.norm(beta := self.rotated(np.array([lam]))[0])) > budget**0.5:
            step = (length / budget**0.5 - 1) / np.sum((beta / length) ** 2 / (self.d**2 + lam))
            if not lam + step > lam:
                break
            lam += float(step)
        return lam, self.at(np.array([lam]))[0]


def minimum_norm_solution(system: LeastSquaresSystem) -> Array:
    """The least-squares solution of minimum norm."""
    if system.full_rank:
        return system.solution
    return RidgePath(system.R, system.z, np.ones(system.R.shape[1])).at(np.zeros(1))[0]


def solve_ridge(system: LeastSquaresSystem, lam: Array) -> tuple[Array, bool]:
    """The minimiser for Λ = diag(lam), or Λ = lam if a matrix, and whether it is unique."""
    if lam.ndim == 2:
        basis, eigenvalues = _diagonalise(lam)
        rounding = np.append(system.rounding[:-1] @ np.abs(basis), system.rounding[-1])
        coef, unique = solve_ridge(
            LeastSquaresSystem(system.R @ basis, system.z, 0.0, rounding), eigenvalues
        )
        return basis @ coef, unique
    free = lam == 0
    if free.all():
        return minimum_norm_solution(system), system.full_rank
    if not free.any():
        return RidgePath(system.R, system.z, lam).at(np.ones(1))[0], True
    # Frisch–Waugh–Lovell: project out the unpenalised columns, solve for the rest, and substitute.
    coef = np.zeros(len(lam))
    unpenalised = system.restrict(free, coef[~free])
    basis = system.R[:, free][:, unpenalised.independent()]
    with all_cores():  # One BLAS thread, or NumPy's and SciPy's thread pools compete.
        residuals = project_out(basis, np.column_stack([system.R[:, ~free], system.z])).residuals
    path = RidgePath(residuals[:, :-1], residuals[:, -1], lam[~free])
    coef[~free] = path.at(np.ones(1))[0]
    coef[free] = minimum_norm_solution(system.restrict(free, coef[~free]))
    return coef, unpenalised.full_rank


def _diagonalise(matrix: Array) -> tuple[Array, Array]:
    """B and e with BᵀΛB = diag(e). Λ is scaled to a unit diagonal first, so units do not matter."""
    sizes = np.sqrt(np.diag(matrix))
    sizes = np.where(sizes > 0, sizes, 1.0)
    eigenvalues, vectors = np.linalg.eigh(matrix / np.outer(sizes, sizes))
    if eigenvalues[0] < -1e-8 * eigenvalues[-1]:
        raise InputError("A matrix lam must be positive semidefinite.")
    eigenvalues[eigenvalues <= len(sizes) * np.finfo(float).eps * eigenvalues[-1]] = 0.0
    return vectors / sizes[:, None], eigenvalues

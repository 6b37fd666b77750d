"""Factorisations that keep their digits when columns differ in units."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from twinreg.common.types import Array


def accurate_svd(A: Array) -> tuple[Array, Array, Array]:
    """U, d, Vᵀ with A = U diag(d) Vᵀ and d descending, for A of full row rank.

    The usual SVD errs by ε·max(d), which swamps a column in small units. One-sided Jacobi does
    not, and is kept for that case, since it is slow.
    """
    if len(A) == 0:
        return np.zeros((0, 0)), np.zeros(0), A
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        if (easy := _from_gram(A)) is not None:
            return easy
    if differ_in_size(A):
        U, d, Vt = jacobi_svd(A)
        return _polished(A, U, d, Vt.T)
    V, d, Ut = linalg.svd(A.T, full_matrices=False, check_finite=False)
    return _polished(A, Ut.T, d, V)


def differ_in_size(A: Array) -> bool:
    """Whether the nonzero columns differ so much that the usual SVD would lose the small ones."""
    sizes = np.abs(A).max(axis=0)
    return bool(sizes.any() and sizes.max() >= 1e4 * sizes[sizes > 0].min())


def jacobi_svd(A: Array, full: bool = False) -> tuple[Array, Array, Array]:
    """U, d and Vᵀ by one-sided Jacobi, at any rank. Both U and V are square if `full`."""
    wide = A.shape[0] <= A.shape[1]
    # joba=2 allows scaling on both sides, and jobr=0 keeps the smallest singular values.
    d, U, V, scaling, _, failed = linalg.lapack.dgejsv(
        A.T if wide else A, joba=2, jobu=int(full), jobr=0, jobt=0, jobp=0
    )
    if failed:
        raise linalg.LinAlgError("The Jacobi SVD did not converge.")
    d = d * (scaling[0] / scaling[1])
    return (V, d, U.T) if wide else (U, d, V.T)


def _polished(A: Array, U: Array, d: Array, V: Array) -> tuple[Array, Array, Array]:
    """Refine AV = U diag(d). An error of ε in V is not small once it is divided by a small d."""
    for _ in range(2 * int(d[-1] < 1e-4 * d[0])):
        with np.errstate(all="ignore"):
            change = U.T @ (U * d - A @ V) / d[:, None]
        # A larger change is the residual's own rounding, and would spoil V's orthogonality.
        V = V + V @ np.where(np.abs(change) < 1e-14, change, 0.0)
    return U, d, V.T


def _from_gram(A: Array) -> tuple[Array, Array, Array] | None:
    """Through AAᵀ, if A is well conditioned. Orthogonal rows are the answer as they stand."""
    gram = A @ A.T
    d = np.sqrt(np.diag(gram))
    if not (d.min() > max(1e-140, 1e-2 * d.max()) and d.max() < 1e140):
        return None
    if np.abs(gram / np.outer(d, d) - np.eye(len(d))).max() < 1e-13:
        order = np.argsort(-d, kind="stable")
        return np.eye(len(d))[:, order], d[order], A[order] / d[order, None]
    squares, U = np.linalg.eigh(gram)
    if squares[0] < 1e-4 * squares[-1]:
        return None
    d, U = np.sqrt(squares[::-1]), np.ascontiguousarray(U[:, ::-1])
    return U, d, (U / d).T @ A


class Projection(NamedTuple):
    """Least squares of the columns B on the columns F = QT.

    Attributes:
        triangle: T, so that FᵀF = TᵀT.
        coefficients: (FᵀF)⁻¹FᵀB.
        residuals: B − F·coefficients, in an orthonormal basis of the complement of F's span.
    """

    triangle: Array
    coefficients: Array
    residuals: Array


def project_out(F: Array, B: Array) -> Projection:
    """Remove the span of F from B. F must have full column rank, and may have no columns."""
    if not (f := F.shape[1]):
        return Projection(F[:0], B[:0], B)
    if np.tril(F, -1).any():
        Q, F = np.linalg.qr(F, mode="complete")
        B = Q.T @ B
    # Multiplying by the inverse, in place of solving, would cost the fitted values their digits.
    coefficients = linalg.solve_triangular(F[:f], B[:f], check_finite=False)
    return Projection(F[:f], coefficients, B[f:])

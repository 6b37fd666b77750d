"""When the Gram matrix AᵀA can replace a QR factorisation of A.

It is several times faster, but loses about log₁₀ Σ VIF_j digits, where VIF_j is the variance
inflation factor of column j. Unlike the condition number, that does not depend on units.
"""

import numpy as np
from scipy import linalg

from twinreg.common.linear_algebra import cholesky_in_place, triangular_inverse
from twinreg.common.types import Array

# Leaves ten of the sixteen digits.
MAX_INFLATION = 1e6


def variance_inflation(R: Array) -> Array:
    """VIF_j = ‖A_j‖²·((AᵀA)⁻¹)_jj, for upper triangular R with RᵀR = AᵀA. Infinite if singular."""
    if not np.diag(R).all():
        return np.full(len(R), np.inf)
    inverse = triangular_inverse(R)
    return np.einsum("ij,ij->i", inverse, inverse) * np.einsum("ij,ij->j", R, R)


def well_conditioned(R: Array, limit: float = MAX_INFLATION) -> bool:
    """Whether Σ VIF_j ≤ limit, for upper triangular R with RᵀR = AᵀA."""
    return bool(variance_inflation(R).sum() <= limit)


def gram_factor(gram: Array, squares: Array | None = None) -> Array | None:
    """Upper triangular R with RᵀR = gram, or None unless `gram` is well conditioned.

    A column of zeros is left out of the test, and is a zero row and column of R.

    Args:
        squares: if `gram` is a difference of Gram matrices, the diagonal before the subtraction,
            which sets the size of the rounding errors.
    """
    nonzero = (np.diag(gram) if squares is None else squares) > 0
    block = np.ix_(nonzero, nonzero)
    part = gram if nonzero.all() else gram[block]
    R = _factor(part) if squares is None else _factor_of_difference(part, squares[nonzero])
    if R is None or nonzero.all():
        return R
    padded = np.zeros_like(gram)
    padded[block] = R
    return padded


def _factor(gram: Array) -> Array | None:
    # SciPy's LAPACK, as in the test: alternating with NumPy's makes their thread pools compete.
    R, failed = linalg.lapack.dpotrf(gram)
    return R if not failed and well_conditioned(R) else None


def _factor_of_difference(gram: Array, squares: Array) -> Array | None:
    """The same test, with `squares` in place of ‖A_j‖², tuned for many folds on threads.

    An O(p²) estimate of ‖(RᵀR)⁻¹‖₁ decides clear cases.
    """
    if not cholesky_in_place(R := gram.copy()):
        return None
    scaled = R / np.sqrt(squares)
    if len(R) == 0:
        return R
    if linalg.lapack.dpocon(scaled.T, 1.0, "L")[0] * MAX_INFLATION > 10 * np.sqrt(len(R)):
        return R
    return R if np.sum(triangular_inverse(scaled) ** 2) <= MAX_INFLATION else None

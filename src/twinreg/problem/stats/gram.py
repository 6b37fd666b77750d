"""When the Gram matrix AᵀA can replace a QR factorisation of A.

It is several times faster, but loses about log₁₀ Σ VIF_j digits, where VIF_j is the variance
inflation factor of column j. Unlike the condition number, that does not depend on units.
"""

import numpy as np
from scipy import linalg

from twinreg.common.linear_algebra import triangular_inverse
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
    try:
        R = np.linalg.cholesky(gram if nonzero.all() else gram[block]).T
    except np.linalg.LinAlgError:
        return None
    if not (well_conditioned(R) if squares is None else _downdate_is_accurate(R, squares[nonzero])):
        return None
    if nonzero.all():
        return R
    padded = np.zeros_like(gram)
    padded[block] = R
    return padded


def _downdate_is_accurate(R: Array, squares: Array) -> bool:
    """The test of `well_conditioned`, with `squares` in place of ‖A_j‖².

    It runs once for each fold, so LAPACK's O(p²) estimate of ‖(RᵀR)⁻¹‖₁ decides the clear cases.
    """
    scaled = R / np.sqrt(squares)
    if len(R) == 0 or linalg.lapack.dpocon(scaled, 1.0)[0] * MAX_INFLATION > 10 * np.sqrt(len(R)):
        return True
    return bool(np.sum(triangular_inverse(scaled) ** 2) <= MAX_INFLATION)

"""Linear algebra that several layers share."""

import numpy as np
from scipy import linalg

from twinreg.common.compiled import fortran_routine
from twinreg.common.types import Array

dpotrf = fortran_routine("lapack", "dpotrf", 5)


def triangular_inverse(R: Array) -> Array:
    """R⁻¹ for an upper triangular R, which may be 0 × 0. Raises LinAlgError if R is singular."""
    if len(R) == 0:  # LAPACK rejects an empty matrix.
        return np.zeros((0, 0))
    inverse, singular = linalg.lapack.dtrtri(R)
    if singular:
        raise linalg.LinAlgError("The triangular matrix has a zero on its diagonal.")
    return inverse


def centre(rows: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean of n rows, and n − 1 rows with their weighted scatter about it.

    A Householder reflection maps √w onto the first axis, whose row is then dropped.
    `rows` is overwritten.
    """
    total = weights.sum()
    mean = weights @ rows / total
    rows -= mean
    rows[1:] -= rows[0] * (np.sqrt(weights[0]) / (np.sqrt(total) + np.sqrt(weights[0])))
    rows[1:] *= np.sqrt(weights[1:, None])
    return mean, rows[1:]


def compress(rows: Array) -> Array:
    """A matrix with the Gram matrix of `rows` and no more rows than columns."""
    return np.linalg.qr(rows, mode="r") if rows.shape[0] > rows.shape[1] else rows


def subtract_row(A: Array, row: Array, out: Array | None = None) -> Array:
    """A − row. NumPy would first copy A's runs into its buffer, at up to four times the cost."""
    with np.errstate():  # It restores the buffer's size.
        np.setbufsize(256)
        return np.subtract(A, row, out=out)


def cholesky_in_place(A: Array) -> bool:
    """Overwrite a symmetric, C-ordered A with upper triangular R, where RᵀR = A. False if none is.

    It makes no copy, unlike NumPy's, and releases the GIL, unlike SciPy's.
    """
    size, failed = np.array(len(A), np.int32), np.array(0, np.int32)
    if len(A):  # Fortran reads A transposed, so its lower triangle is the upper one here.
        dpotrf(b"L", size.ctypes, A.ctypes, size.ctypes, failed.ctypes)
    A[np.tri(len(A), k=-1, dtype=bool)] = 0.0
    return not failed

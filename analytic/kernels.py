"""Linear algebra for Numba functions: in place, cacheable, and without exceptions."""

import numpy as np

from twinreg.common.compiled import fortran_routine, kernel
from twinreg.common.linear_algebra import dpotrf
from twinreg.common.types import Array

_dsyrk = fortran_routine("blas", "dsyrk", 10)
_dtrsm = fortran_routine("blas", "dtrsm", 11)
# Fortran reads a C array transposed, so its lower triangle is the upper one here.
_LOWER, _NO_TRANSPOSE = np.array([ord("L")], np.uint8), np.array([ord("N")], np.uint8)
_ONE, _ZERO = np.ones(1), np.zeros(1)

# Lets the compiler reorder sums, which SIMD instructions need.
vectorised = kernel(fastmath={"reassoc", "contract"})


@kernel
def gram(rows: Array, out: Array) -> None:
    """Put rowsᵀ·rows in the upper triangle of `out`."""
    sizes = np.empty(2, np.int32)
    sizes[0], sizes[1] = rows.shape[1], rows.shape[0]
    k, q = sizes.ctypes, sizes[1:].ctypes
    _dsyrk(
        _LOWER.ctypes,
        _NO_TRANSPOSE.ctypes,
        k,
        q,
        _ONE.ctypes,
        rows.ctypes,
        k,
        _ZERO.ctypes,
        out.ctypes,
        k,
    )


@kernel
def cholesky(matrix: Array, size: int) -> bool:
    """Overwrite the leading block's upper triangle with U, where UᵀU = block. False if none is."""
    if size == 0:  # LAPACK rejects an empty matrix.
        return True
    integers = np.empty(3, np.int32)
    integers[0], integers[2] = size, len(matrix)
    dpotrf(_LOWER.ctypes, integers.ctypes, matrix.ctypes, integers[2:].ctypes, integers[1:].ctypes)
    # OpenBLAS does not report a NaN, but any NaN reaches the last pivot.
    return integers[1] == 0 and matrix[size - 1, size - 1] > 0


@vectorised
def solve_upper_transposed(U: Array, b: Array) -> None:
    """b ← U⁻ᵀb by forward substitution, with the leading block of U that matches b."""
    for i in range(len(b)):
        solved = b[i] / U[i, i]
        b[i] = solved
        for j in range(np.uint64(i + 1), np.uint64(len(b))):
            b[j] -= solved * U[i, j]


@kernel
def solve_rows_upper_transposed(U: Array, rows: Array, size: int) -> None:
    """The same for the first `size` entries of each row, which is faster than one by one."""
    if size and len(rows):
        n = np.array([size, len(rows), U.shape[1], rows.shape[1]], np.int32)
        # The same letter means "left" and "lower", and "not transposed" and "not unit".
        left, no = _LOWER.ctypes, _NO_TRANSPOSE.ctypes
        _dtrsm(
            left,
            left,
            no,
            no,
            n.ctypes,
            n[1:].ctypes,
            _ONE.ctypes,
            U.ctypes,
            n[2:].ctypes,
            rows.ctypes,
            n[3:].ctypes,
        )


@vectorised
def solve_upper(U: Array, b: Array) -> None:
    """b ← U⁻¹b by back substitution, with the leading block of U that matches b."""
    for i in range(len(b) - 1, -1, -1):
        total = b[i]
        for j in range(np.uint64(i + 1), np.uint64(len(b))):
            total -= U[i, j] * b[j]
        b[i] = total / U[i, i]

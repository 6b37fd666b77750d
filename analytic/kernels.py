"""Linear algebra for cached kernels, in place and without exceptions."""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from twinreg.common.compiled import kernel
from twinreg.common.types import Array


def _routine(library: str, name: str, arguments: int) -> Any:
    # Bound by name, because a kernel that holds an address cannot be cached.
    symbol = f"twinreg_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(symbol, types.void(*[types.voidptr] * arguments))


_dsyrk = _routine("blas", "dsyrk", 10)
_dpotrf = _routine("lapack", "dpotrf", 5)
_LOWER, _PLAIN = np.array([ord("L")], np.uint8), np.array([ord("N")], np.uint8)
_ONE, _ZERO = np.ones(1), np.zeros(1)
# Up to this size, a plain loop is quicker than LAPACK, whose overheads then dominate.
_SMALL = 128

vectorised = kernel(fastmath={"reassoc", "contract"})


@kernel
def gram(rows: Array, out: Array) -> None:
    """Put rowsᵀ·rows in the upper triangle of `out`."""
    sizes = np.empty(2, np.int32)
    sizes[0], sizes[1] = rows.shape[1], rows.shape[0]
    k, q = sizes.ctypes, sizes[1:].ctypes
    _dsyrk(
        _LOWER.ctypes, _PLAIN.ctypes, k, q, _ONE.ctypes, rows.ctypes, k, _ZERO.ctypes, out.ctypes, k
    )


@kernel
def cholesky(matrix: Array) -> bool:
    """Overwrite the upper triangle with U, where UᵀU = matrix. False if there is no such U."""
    if len(matrix) <= _SMALL:
        return _small_cholesky(matrix)
    numbers = np.empty(2, np.int32)
    numbers[0] = len(matrix)
    _dpotrf(_LOWER.ctypes, numbers.ctypes, matrix.ctypes, numbers.ctypes, numbers[1:].ctypes)
    return numbers[1] == 0


@vectorised
def _small_cholesky(U: Array) -> bool:
    """Row by row. Finished rows are taken out four at a time, from two rows at a time."""
    size = len(U)
    for i in range(size):
        fours = i - i % 4
        columns = range(np.uint64(fours), np.uint64(size))  # Unsigned indices vectorise.
        if i % 2 == 0:
            below, share = (i + 1, 1.0) if i + 1 < size else (i, 0.0)
            for m in range(0, fours, 4):
                a, b, c, d = U[m, i], U[m + 1, i], U[m + 2, i], U[m + 3, i]
                e, f, g, h = U[m, below], U[m + 1, below], U[m + 2, below], U[m + 3, below]
                for j in columns:
                    p, q, r, s = U[m, j], U[m + 1, j], U[m + 2, j], U[m + 3, j]
                    U[i, j] -= a * p + b * q + c * r + d * s
                    U[below, j] -= share * (e * p + f * q + g * r + h * s)
        for m in range(fours, i):
            a = U[m, i]
            for j in columns:
                U[i, j] -= a * U[m, j]
        if not U[i, i] > 0:
            return False
        scale = 1 / np.sqrt(U[i, i])
        for j in columns:
            U[i, j] *= scale
    return True


@vectorised
def solve_upper_transposed(U: Array, b: Array) -> None:
    """b ← U⁻ᵀb by forward substitution, with the leading block of U that matches b."""
    for i in range(len(b)):
        solved = b[i] / U[i, i]
        b[i] = solved
        for j in range(np.uint64(i + 1), np.uint64(len(b))):
            b[j] -= solved * U[i, j]


@vectorised
def solve_upper(U: Array, b: Array) -> None:
    """b ← U⁻¹b by back substitution, with the leading block of U that matches b."""
    for i in range(len(b) - 1, -1, -1):
        total = b[i]
        for j in range(np.uint64(i + 1), np.uint64(len(b))):
            total -= U[i, j] * b[j]
        b[i] = total / U[i, i]

"""Linear algebra for cached kernels, in place and without exceptions."""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from twinreg.problem.compiled import kernel
from twinreg.problem.rows import Array


def _routine(library: str, name: str, arguments: int) -> Any:
    # Bound by name, because a kernel that holds an address cannot be cached.
    symbol = f"twinreg_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return types.ExternalFunction(symbol, types.void(*[types.voidptr] * arguments))


_dsyrk = _routine("blas", "dsyrk", 10)
_dpotrf = _routine("lapack", "dpotrf", 5)
_LOWER, _PLAIN = np.array([ord("L")], np.uint8), np.array([ord("N")], np.uint8)
_ONE, _ZERO = np.ones(1), np.zeros(1)
# Up to this size, a call to LAPACK costs more than the arithmetic.
_SMALL = 16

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


@kernel
def _small_cholesky(U: Array) -> bool:
    for i in range(len(U)):
        scale = 1.0
        for j in range(i, len(U)):
            total = U[i, j]
            for m in range(i):
                total -= U[m, i] * U[m, j]
            if j == i:
                if not total > 0:
                    return False
                scale = 1 / np.sqrt(total)
            U[i, j] = total * scale
    return True


@vectorised
def forward(U: Array, b: Array) -> None:
    """b ← U⁻ᵀb."""
    for i in range(len(b)):
        solved = b[i] / U[i, i]
        b[i] = solved
        for j in range(np.uint64(i + 1), np.uint64(len(b))):  # Unsigned indices vectorise.
            b[j] -= solved * U[i, j]


@vectorised
def backward(U: Array, b: Array) -> None:
    """b ← U⁻¹b."""
    for i in range(len(b) - 1, -1, -1):
        total = b[i]
        for j in range(np.uint64(i + 1), np.uint64(len(b))):
            total -= U[i, j] * b[j]
        b[i] = total / U[i, i]

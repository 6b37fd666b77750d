"""SciPy's BLAS and LAPACK, callable from cached kernels without a copy or an exception."""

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
    numbers = np.empty(2, np.int32)
    numbers[0] = len(matrix)
    _dpotrf(_LOWER.ctypes, numbers.ctypes, matrix.ctypes, numbers.ctypes, numbers[1:].ctypes)
    return numbers[1] == 0

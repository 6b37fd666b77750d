"""A lower Cholesky factor and its triangular solves, for kernels to call in their loops."""

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.linear_algebra import dpotrf
from twinreg.common.types import Array

from ..kernels import vectorised

# Up to this size, LAPACK's calls cost more than they save.
SMALL = 24
# Fortran reads a C array transposed, so its upper triangle is the lower one here.
UPPER = np.array([ord("U")], np.uint8)


@kernel(forceinline=True)
def factor_small(A: Array) -> None:
    """The lower Cholesky factor in place, from the lower triangle. NaN if there is none."""
    for i in range(len(A)):
        for j in range(i + 1):
            total = A[i, j]
            for k in range(j):
                total -= A[i, k] * A[j, k]
            A[i, j] = np.sqrt(total) if i == j else total / A[j, j]
        for j in range(i + 1, len(A)):
            A[i, j] = 0.0


@vectorised
def factor_in_place(A: Array) -> None:
    """`factor_small`, at any size."""
    if len(A) <= SMALL:
        factor_small(A)
        return
    size, failed = np.full(1, len(A), np.int32), np.zeros(1, np.int32)
    dpotrf(UPPER.ctypes, size.ctypes, A.ctypes, size.ctypes, failed.ctypes)
    for i in range(len(A)):
        A[i, i + 1 :] = 0.0
    if failed[0]:
        A[:] = np.nan


@kernel(forceinline=True)
def forward(L: Array, b: Array, x: Array) -> None:
    """x = L⁻¹b."""
    for i in range(len(L)):
        total = b[i]
        for k in range(i):
            total -= L[i, k] * x[k]
        x[i] = total / L[i, i]


@kernel(forceinline=True)
def backward(L: Array, b: Array, x: Array) -> None:
    """x = L⁻ᵀb."""
    for i in range(len(L)):
        x[i] = b[i]
    for i in range(len(L) - 1, -1, -1):
        x[i] = value = x[i] / L[i, i]
        for k in range(i):
            x[k] -= L[i, k] * value

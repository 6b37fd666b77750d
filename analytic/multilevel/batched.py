"""Cholesky factors and triangular solves for a stack of matrices: by a kernel, or by LAPACK."""

import numpy as np
from scipy.linalg import lapack

from twinreg.common.compiled import fortran_routine, kernel
from twinreg.common.types import Array

from ..kernels import vectorised
from .triangular import SMALL, UPPER, backward, factor_in_place, forward

# Up to this size, calling LAPACK from Python costs more than it saves.
_SMALL_FROM_PYTHON = 128
_dtrsm = fortran_routine("blas", "dtrsm", 11)
_RIGHT, _NO = (np.array([ord(letter)], np.uint8) for letter in "RN")
_ONE = np.ones(1)


def cholesky(A: Array) -> Array:
    """Lower factors, from the lower triangles of A, which is overwritten. NaN if it fails."""
    A = np.ascontiguousarray(A)
    _factor_each(A)
    return A


def solve(L: Array, rows: Array, transposed: bool = False) -> Array:
    """L⁻¹b, or L⁻ᵀb, for each row b. `rows` is (matrix, row, column), or the same for all."""
    found = np.array(np.broadcast_to(rows, (len(L), *rows.shape[-2:])), order="C")
    if L.shape[1] <= _SMALL_FROM_PYTHON or rows.shape[-2] == 1:
        _solve_each(np.ascontiguousarray(L), found, transposed)
    else:
        for factor, part in zip(L, found, strict=True):
            lapack.dtrtrs(factor.T, part.T, trans=int(not transposed), overwrite_b=True)
    return found


def inverse_gram(L: Array) -> Array:
    """(LLᵀ)⁻¹."""
    if L.shape[1] <= _SMALL_FROM_PYTHON:
        half = solve(L, np.eye(L.shape[1]))
        return half @ half.mT
    upper = np.array([lapack.dpotri(factor.T)[0] for factor in L])
    return upper + np.triu(upper, 1).mT


def log_det(L: Array) -> Array:
    """log det L, which is ½ log det LLᵀ."""
    return np.log(np.diagonal(L, axis1=1, axis2=2)).sum(axis=1)


@kernel
def _factor_each(A: Array) -> None:
    for t in range(len(A)):
        factor_in_place(A[t])


@vectorised
def _solve_each(L: Array, B: Array, transposed: bool) -> None:
    """Replace each row b of B by L⁻¹b, or by L⁻ᵀb."""
    for t in range(len(L)):
        for i in range(B.shape[1]):
            if transposed:
                backward(L[t], B[t, i], B[t, i])
            else:
                forward(L[t], B[t, i], B[t, i])


@vectorised
def squared_lengths(L: Array, columns: Array) -> Array:
    """‖L⁻¹c‖² for each column c, with all of them solved side by side."""
    size, count = columns.shape
    found, solved = np.zeros((len(L), count)), np.empty((size, count))
    rows, width = np.full(1, size, np.int32), np.full(1, count, np.int32)
    for t in range(len(L)):
        for i in range(size):
            for j in range(count):
                solved[i, j] = columns[i, j]
        if size > SMALL and count:
            flags, m, n = (
                (_RIGHT.ctypes, UPPER.ctypes, _NO.ctypes, _NO.ctypes),
                width.ctypes,
                rows.ctypes,
            )
            _dtrsm(*flags, m, n, _ONE.ctypes, L[t].ctypes, n, solved.ctypes, m)
        else:
            for i in range(size):
                for k in range(i):
                    factor = L[t, i, k]
                    for j in range(count):
                        solved[i, j] -= factor * solved[k, j]
                for j in range(count):
                    solved[i, j] /= L[t, i, i]
        for i in range(size):
            for j in range(count):
                found[t, j] += solved[i, j] * solved[i, j]
    return found

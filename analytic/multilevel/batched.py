"""Cholesky factors and triangular solves for a stack of matrices: by a kernel, or by LAPACK."""

import numpy as np
from scipy.linalg import lapack

from twinreg.common.types import Array

from .kernels import factor_each, solve_each

# Up to this size, LAPACK's calls and threads cost more than they save.
_SMALL = 128


def cholesky(A: Array) -> Array:
    """Lower factors, from the lower triangles of A, which is overwritten. NaN if it fails."""
    A = np.ascontiguousarray(A)
    factor_each(A)
    return A


def solve(L: Array, rows: Array, transposed: bool = False) -> Array:
    """L⁻¹b, or L⁻ᵀb, for each row b. `rows` is (matrix, row, column), or the same for all."""
    found = np.array(np.broadcast_to(rows, (len(L), *rows.shape[-2:])), order="C")
    if L.shape[1] <= _SMALL or rows.shape[-2] == 1:
        solve_each(np.ascontiguousarray(L), found, transposed)
    else:
        for factor, part in zip(L, found, strict=True):
            lapack.dtrtrs(factor.T, part.T, trans=int(not transposed), overwrite_b=True)
    return found


def inverse_gram(L: Array) -> Array:
    """(LLᵀ)⁻¹."""
    if L.shape[1] <= _SMALL:
        half = solve(L, np.eye(L.shape[1]))
        return half @ half.mT
    upper = np.array([lapack.dpotri(factor.T)[0] for factor in L])
    return upper + np.triu(upper, 1).mT


def log_det(L: Array) -> Array:
    return np.log(np.diagonal(L, axis1=1, axis2=2)).sum(axis=1)

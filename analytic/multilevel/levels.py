"""The loops over the levels of the largest grouping factor. The first axis of an argument is θ.

Level l has K_l = Z_lᵀWZ_l + σ²Σ⁻¹, and B_l, its cross-products with all the other columns. Given
their coefficients r, its effects are N(−K_l⁻¹B_l r, σ²K_l⁻¹).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..kernels import vectorised
from .triangular import backward, factor_small, forward


class Levels(NamedTuple):
    """B_l is zero outside columns[starts[l] : starts[l + 1]], which are in increasing order.

    Attributes:
        own: Z_lᵀWZ_l, as (θ, level, q, q). Without a noise model, one θ serves for all.
        values: those columns of B_l, as (θ, column, q).
    """

    own: Array
    starts: NDArray[np.int64]
    columns: NDArray[np.int64]
    values: Array


@kernel(forceinline=True)
def factor_level(own: Array, precision: Array, t: int, level: int, L: Array) -> None:
    """The Cholesky factor of K_l. It takes indices, since a view costs more than a small factor."""
    at = t if len(own) > 1 else 0
    for i in range(len(L)):
        for j in range(i + 1):
            L[i, j] = own[at, level, i, j] + precision[t, i, j]
    factor_small(L)


@vectorised
def eliminate(levels: Levels, repeats: Array, precision: Array, S: Array) -> Array:
    """Subtract Σ B_lᵀK_l⁻¹B_l from the lower triangle of S. Gives Σ repeats_l · ½ log det K_l."""
    own, starts, columns, values = levels
    q, one = own.shape[2], np.uint64(1)  # Unsigned indices need no check for a negative value.
    L, U, log_det = np.empty((q, q)), np.empty((q, S.shape[1])), np.zeros(len(S))
    for t in range(len(S)):
        at, into = t % len(own), S[t]
        for level in range(own.shape[1]):
            factor_level(own, precision, t, level, L)
            first, count = np.uint64(starts[level]), np.uint64(starts[level + 1] - starts[level])
            determinant = 1.0
            for a in range(q):
                determinant *= L[a, a]
                inverse = 1 / L[a, a]
                for i in range(count):
                    total = values[at, first + np.uint64(i), a]
                    for b in range(a):
                        total -= L[a, b] * U[b, i]
                    U[a, i] = factor = total * inverse
                    row = np.uint64(columns[first + np.uint64(i)])
                    if row == i and i > 7:  # The columns so far are consecutive, which vectorises.
                        for j in range(row + one):
                            into[row, j] -= factor * U[a, j]
                    else:
                        for j in range(np.uint64(i) + one):
                            into[row, np.uint64(columns[first + np.uint64(j)])] -= factor * U[a, j]
            log_det[t] += repeats[level] * np.log(determinant)
    return log_det


@kernel
def draw_levels(levels: Levels, precision: Array, r: Array, noise: Array) -> None:
    """Replace `noise`, which is N(0, σ²) as (θ, level, q), by draws of the effects given r."""
    own, starts, columns, values = levels
    q = own.shape[2]
    L, pull = np.empty((q, q)), np.empty(q)
    for t in range(len(r)):
        at = t % len(own)
        for level in range(own.shape[1]):
            factor_level(own, precision, t, level, L)
            for a in range(q):
                pull[a] = 0.0
                for k in range(starts[level], starts[level + 1]):
                    pull[a] -= values[at, k, a] * r[t, columns[k]]
            forward(L, pull, pull)
            for a in range(q):
                pull[a] += noise[t, level, a]
            backward(L, pull, pull)
            for a in range(q):
                noise[t, level, a] = pull[a]

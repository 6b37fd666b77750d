"""The loops over levels, and over many small matrices. The first axis of an argument is θ.

For the largest grouping factor, level l has K_l = Z_lᵀWZ_l + σ²Σ⁻¹, and B_l, its cross-products
with all the other columns. Given their coefficients r, its effects are N(−K_l⁻¹B_l r, σ²K_l⁻¹).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

# Sums may be reordered, so that they vectorise. NaN keeps its meaning.
_ANY_ORDER = {"reassoc", "contract"}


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
def _factor(A: Array) -> None:
    """The lower Cholesky factor in place, from the lower triangle. NaN if there is none."""
    for i in range(len(A)):
        for j in range(i + 1):
            total = A[i, j]
            for k in range(j):
                total -= A[i, k] * A[j, k]
            A[i, j] = np.sqrt(total) if i == j else total / A[j, j]
        for j in range(i + 1, len(A)):
            A[i, j] = 0.0


@kernel(forceinline=True)
def _factor_sum(first: Array, second: Array, L: Array) -> None:
    for i in range(len(L)):
        for j in range(i + 1):
            L[i, j] = first[i, j] + second[i, j]
    _factor(L)


@kernel(forceinline=True)
def _forward(L: Array, b: Array, x: Array) -> None:
    """x = L⁻¹b."""
    for i in range(len(L)):
        total = b[i]
        for k in range(i):
            total -= L[i, k] * x[k]
        x[i] = total / L[i, i]


@kernel(forceinline=True)
def _backward(L: Array, b: Array, x: Array) -> None:
    """x = L⁻ᵀb."""
    for i in range(len(L)):
        x[i] = b[i]
    for i in range(len(L) - 1, -1, -1):
        x[i] = value = x[i] / L[i, i]
        for k in range(i):
            x[k] -= L[i, k] * value


@kernel(fastmath=_ANY_ORDER)
def factor_each(A: Array) -> None:
    for t in range(len(A)):
        _factor(A[t])


@kernel(fastmath=_ANY_ORDER)
def solve_each(L: Array, B: Array, transposed: bool) -> None:
    """Replace each row b of B by L⁻¹b, or by L⁻ᵀb."""
    for t in range(len(L)):
        for i in range(B.shape[1]):
            if transposed:
                _backward(L[t], B[t, i], B[t, i])
            else:
                _forward(L[t], B[t, i], B[t, i])


@kernel(fastmath=_ANY_ORDER)
def squared_lengths(L: Array, columns: Array) -> Array:
    """‖L⁻¹c‖² for each column c, with all of them solved side by side."""
    size, count = columns.shape
    found, solved = np.zeros((len(L), count)), np.empty((size, count))
    for t in range(len(L)):
        for i in range(size):
            for j in range(count):
                solved[i, j] = columns[i, j]
            for k in range(i):
                factor = L[t, i, k]
                for j in range(count):
                    solved[i, j] -= factor * solved[k, j]
            for j in range(count):
                solved[i, j] /= L[t, i, i]
                found[t, j] += solved[i, j] * solved[i, j]
    return found


@kernel
def eliminate(levels: Levels, repeats: Array, precision: Array, S: Array) -> Array:
    """Subtract Σ B_lᵀK_l⁻¹B_l from the lower triangle of S. Gives Σ repeats_l · ½ log det K_l."""
    own, starts, columns, values = levels
    q = own.shape[2]
    L, U, log_det = np.empty((q, q)), np.empty((S.shape[1], q)), np.zeros(len(S))
    for t in range(len(S)):
        at = t % len(own)
        for level in range(own.shape[1]):
            _factor_sum(own[at, level], precision[t], L)
            first, count = starts[level], starts[level + 1] - starts[level]
            for i in range(count):
                _forward(L, values[at, first + i], U[i])
            determinant = 1.0
            for a in range(q):
                determinant *= L[a, a]
                for i in range(count):
                    row, factor = np.uint64(columns[first + i]), U[i, a]
                    for j in range(i + 1):
                        S[t, row, np.uint64(columns[first + j])] -= factor * U[j, a]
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
            _factor_sum(own[at, level], precision[t], L)
            for a in range(q):
                pull[a] = 0.0
                for k in range(starts[level], starts[level + 1]):
                    pull[a] -= values[at, k, a] * r[t, columns[k]]
            _forward(L, pull, pull)
            for a in range(q):
                pull[a] += noise[t, level, a]
            _backward(L, pull, noise[t, level])


class Loadings(NamedTuple):
    """Sets of linear combinations. Each array starts with the axes (set, combination, term).

    Attributes:
        levels, on_levels: a term's level of the largest factor, and the weights on its q effects.
        columns, on_columns: a term's position in r, and its weight.
    """

    levels: NDArray[np.int64]
    on_levels: Array
    columns: NDArray[np.int64]
    on_columns: Array


@kernel
def combine(
    levels: Levels, precision: Array, r_mean: Array, r_cov: Array, loadings: Loadings
) -> tuple[Array, Array]:
    """Each set's means and covariance, where covariances are in units of σ²."""
    own, starts, columns, values = levels
    which, on_levels, direct, on_direct = loadings
    sets, size, terms, q = on_levels.shape
    width = r_mean.shape[1]
    mean, cov = np.zeros((len(r_mean), sets, size)), np.zeros((len(r_mean), sets, size, size))
    L, pull, U = np.empty((q, q)), np.empty(q), np.empty((size, terms, q))
    D, spread = np.empty((size, width)), np.empty(width)
    slot, used = np.full(width, -1), np.empty(width, np.int64)
    for s in range(sets):
        count = 0  # D has the weights on r, for only the columns that this set reaches.
        for i in range(size):
            for term in range(terms + 1):
                level = which[s, i, min(term, terms - 1)]
                reached = (
                    direct[s, i] if term == terms else columns[starts[level] : starts[level + 1]]
                )
                for column in reached:
                    if slot[column] < 0:
                        slot[column], used[count] = count, column
                        count += 1
        for t in range(len(r_mean)):
            at = t % len(own)
            for i in range(size):
                for k in range(count):
                    D[i, k] = 0.0
                for k in range(direct.shape[2]):
                    D[i, slot[direct[s, i, k]]] += on_direct[s, i, k]
                for term in range(terms):
                    level = which[s, i, term]
                    _factor_sum(own[at, level], precision[t], L)
                    _forward(L, on_levels[s, i, term], U[i, term])
                    _backward(L, U[i, term], pull)
                    for k in range(starts[level], starts[level + 1]):
                        for a in range(q):
                            D[i, slot[columns[k]]] -= pull[a] * values[at, k, a]
                for k in range(count):
                    mean[t, s, i] += D[i, k] * r_mean[t, used[k]]
                    total = 0.0
                    for j in range(count):
                        total += r_cov[t, used[k], used[j]] * D[i, j]
                    spread[k] = total
                for other in range(i + 1):
                    total = 0.0
                    for k in range(count):
                        total += spread[k] * D[other, k]
                    for term in range(terms):
                        for theirs in range(terms):
                            if which[s, i, term] == which[s, other, theirs]:
                                for a in range(q):
                                    total += U[i, term, a] * U[other, theirs, a]
                    cov[t, s, i, other] = cov[t, s, other, i] = total
        for k in range(count):
            slot[used[k]] = -1
    return mean, cov

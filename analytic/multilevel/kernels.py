"""The loops over levels, and over many small matrices. The first axis of an argument is θ.

For the largest grouping factor, level l has K_l = Z_lᵀWZ_l + σ²Σ⁻¹, and B_l, its cross-products
with all the other columns. Given their coefficients r, its effects are N(−K_l⁻¹B_l r, σ²K_l⁻¹).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinreg.common.compiled import fortran_routine, kernel
from twinreg.common.linear_algebra import dpotrf
from twinreg.common.types import Array

# Sums may be reordered, so that they vectorise. NaN keeps its meaning.
_ANY_ORDER = {"reassoc", "contract"}
# Up to this size, LAPACK's calls cost more than they save.
_SMALL = 24
_dtrsm = fortran_routine("blas", "dtrsm", 11)
# Fortran reads a C array transposed, so its upper triangle is the lower one here.
_UPPER, _RIGHT, _NO = (np.array([ord(letter)], np.uint8) for letter in "URN")
_ONE = np.ones(1)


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
def _factor_any(A: Array) -> None:
    """`_factor`, at any size."""
    if len(A) <= _SMALL:
        _factor(A)
        return
    size, failed = np.full(1, len(A), np.int32), np.zeros(1, np.int32)
    dpotrf(_UPPER.ctypes, size.ctypes, A.ctypes, size.ctypes, failed.ctypes)
    for i in range(len(A)):
        A[i, i + 1 :] = 0.0
    if failed[0]:
        A[:] = np.nan


@kernel
def factor_each(A: Array) -> None:
    for t in range(len(A)):
        _factor_any(A[t])


@kernel
def unpacked(packed: Array, size: int) -> Array:
    """Lower triangles, from rows with the log of the diagonal and each column over its diagonal."""
    found, diagonal = np.zeros((len(packed), size, size)), np.empty(size)
    for t in range(len(packed)):
        for i in range(size):
            row = packed[t, i * (i + 1) // 2 :]
            for j in range(i):
                found[t, i, j] = row[j] * diagonal[j]
            found[t, i, i] = diagonal[i] = np.exp(row[i])
    return found


@kernel(fastmath=_ANY_ORDER)
def ridge_posteriors(
    factors: Array, design: Array, residual_length: float, ridge: Array, offset: Array
) -> tuple[Array, Array, Array]:
    """Minimise ‖z − Av‖² + ‖ridge·(offset + v)‖², where [A, z] = Fᵀ·diag(design, residual_length).

    Gives v, the Cholesky factor of AᵀA + ridge², and the minimum. One factor F may serve every θ.
    """
    count, size = ridge.shape
    v, L, squares = np.empty((count, size)), np.empty((count, size, size)), np.zeros(count)
    A, gram = np.zeros((factors.shape[1], size)), np.empty((size, size))
    z, pull = np.empty(len(A)), np.empty(size)
    for t in range(count):
        if t < len(factors):
            np.dot(factors[t, :-1].T, design, A)
            np.dot(A.T, A, gram)
            pull[:] = 0.0
            for i in range(len(A)):
                z[i] = residual_length * factors[t, -1, i]
                for j in range(size):
                    pull[j] += z[i] * A[i, j]
        own, mean = L[t], v[t]
        for i in range(size):
            for j in range(i + 1):
                own[i, j] = gram[i, j]
            own[i, i] += ridge[t, i] ** 2
            mean[i] = pull[i] - ridge[t, i] ** 2 * offset[i]
        _factor_any(own)
        _forward(own, mean, mean)
        _backward(own, mean, mean)
        for i in range(len(A)):
            line = 0.0
            for j in range(size):
                line += A[i, j] * mean[j]
            squares[t] += (z[i] - line) ** 2
        for j in range(size):
            squares[t] += (ridge[t, j] * (offset[j] + mean[j])) ** 2
    return v, L, squares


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
    rows, width = np.full(1, size, np.int32), np.full(1, count, np.int32)
    for t in range(len(L)):
        for i in range(size):
            for j in range(count):
                solved[i, j] = columns[i, j]
        if size > _SMALL and count:
            flags, m, n = (
                (_RIGHT.ctypes, _UPPER.ctypes, _NO.ctypes, _NO.ctypes),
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


@kernel(forceinline=True)
def _factor_level(own: Array, precision: Array, t: int, level: int, L: Array) -> None:
    """The Cholesky factor of K_l. It takes indices, since a view costs more than a small factor."""
    at = t if len(own) > 1 else 0
    for i in range(len(L)):
        for j in range(i + 1):
            L[i, j] = own[at, level, i, j] + precision[t, i, j]
    _factor(L)


@kernel(fastmath=_ANY_ORDER)
def eliminate(levels: Levels, repeats: Array, precision: Array, S: Array) -> Array:
    """Subtract Σ B_lᵀK_l⁻¹B_l from the lower triangle of S. Gives Σ repeats_l · ½ log det K_l."""
    own, starts, columns, values = levels
    q, one = own.shape[2], np.uint64(1)  # Unsigned indices need no check for a negative value.
    L, U, log_det = np.empty((q, q)), np.empty((q, S.shape[1])), np.zeros(len(S))
    for t in range(len(S)):
        at, into = t % len(own), S[t]
        for level in range(own.shape[1]):
            _factor_level(own, precision, t, level, L)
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
            _factor_level(own, precision, t, level, L)
            for a in range(q):
                pull[a] = 0.0
                for k in range(starts[level], starts[level + 1]):
                    pull[a] -= values[at, k, a] * r[t, columns[k]]
            _forward(L, pull, pull)
            for a in range(q):
                pull[a] += noise[t, level, a]
            _backward(L, pull, pull)
            for a in range(q):
                noise[t, level, a] = pull[a]


class Loadings(NamedTuple):
    """Sets of linear combinations. Each array starts with the axes (set, combination, term).

    Attributes:
        on_v: the weights on the population's v.
        levels, on_levels: a term's level of the largest factor, and the weights on its q effects.
        columns, on_columns: the position of an effect of another factor, and its weight.
    """

    on_v: Array
    levels: NDArray[np.int64]
    on_levels: Array
    columns: NDArray[np.int64]
    on_columns: Array


class Coefficients(NamedTuple):
    """The posterior of all but the largest factor's effects, by θ and in units of σ².

    Attributes:
        dense: M, where v and then the coefficients of [Q, e] are M·[1, σξ], with ξ ~ N(0, I).
        slopes, cov: given those of [Q, e], the other factors' effects are N(slopes·them, cov).
    """

    dense: Array
    slopes: Array
    cov: Array


@kernel(fastmath=_ANY_ORDER)
def combine(
    levels: Levels, precision: Array, given: Coefficients, loadings: Loadings
) -> tuple[Array, Array]:
    """Each set's means and covariance, where covariances are in units of σ².

    Weights on a level pass to the columns that its mean depends on, and weights on the other
    factors' effects pass to [Q, e]. Each stage adds its own, independent covariance.
    """
    own, starts, columns, values = levels
    on_v, which, on_levels, direct, on_direct = loadings
    sets, size, terms, q = on_levels.shape
    nodes, crossed, p = len(given.cov), given.cov.shape[1], on_v.shape[2]
    mean, cov = np.empty((nodes, sets, size)), np.zeros((nodes, sets, size, size))
    grouped = terms + direct.shape[2] > 0
    width = given.dense.shape[1] if grouped else p
    on_dense, on_normals = np.zeros((sets * size, width)), np.empty((sets * size, p + 1))
    for s in range(sets):
        for i in range(size):
            for j in range(p):
                on_dense[s * size + i, j] = on_v[s, i, j]
    L, pull, U = np.empty((q, q)), np.empty(q), np.empty((size, terms, q))
    # The weights on the other factors' effects, of which a set reaches those in `used`.
    on_crossed, spread = np.zeros((size, crossed)), np.empty(crossed)
    seen, used = np.zeros(crossed, np.bool_), np.empty(crossed, np.uint64)
    for t in range(nodes):
        at, factored = t % len(own), -1
        for s in range(sets if grouped else 0):
            count = 0
            for i in range(size):
                row = s * size + i
                for j in range(p, width):
                    on_dense[row, j] = 0.0
                for k in range(direct.shape[2]):
                    on_crossed[i, direct[s, i, k]] += on_direct[s, i, k]
                    count = _include(direct[s, i, k], seen, used, count)
                for term in range(terms):
                    level = which[s, i, term]
                    if level != factored:
                        _factor_level(own, precision, t, level, L)
                        factored = level
                    _forward(L, on_levels[s, i, term], U[i, term])
                    _backward(L, U[i, term], pull)
                    for k in range(starts[level], starts[level + 1]):
                        weight = 0.0
                        for a in range(q):
                            weight -= pull[a] * values[at, k, a]
                        if columns[k] < crossed:
                            on_crossed[i, columns[k]] += weight
                            count = _include(columns[k], seen, used, count)
                        else:
                            on_dense[row, p + columns[k] - crossed] += weight
                for k in range(count):
                    for j in range(width - p):
                        on_dense[row, p + j] += on_crossed[i, used[k]] * given.slopes[t, used[k], j]
                    total = 0.0
                    for j in range(count):
                        total += given.cov[t, used[k], used[j]] * on_crossed[i, used[j]]
                    spread[k] = total
                for other in range(i + 1):
                    total = 0.0
                    for k in range(count):
                        total += spread[k] * on_crossed[other, used[k]]
                    for term in range(terms):
                        for theirs in range(terms):
                            if which[s, i, term] == which[s, other, theirs]:
                                for a in range(q):
                                    total += U[i, term, a] * U[other, theirs, a]
                    cov[t, s, i, other] = total
            for k in range(count):
                seen[used[k]] = False
                for i in range(size):
                    on_crossed[i, used[k]] = 0.0
        np.dot(on_dense, given.dense[t, :width], on_normals)
        for s in range(sets):
            for i in range(size):
                mean[t, s, i] = on_normals[s * size + i, 0]
                for other in range(i + 1):
                    total = cov[t, s, i, other]
                    for j in range(1, p + 1):
                        total += on_normals[s * size + i, j] * on_normals[s * size + other, j]
                    cov[t, s, i, other] = cov[t, s, other, i] = total
    return mean, cov


@kernel(forceinline=True)
def _include(column: int, seen: NDArray[np.bool_], used: NDArray[np.uint64], count: int) -> int:
    """Append the column to the first `count` of `used`, unless it is there. Gives the new count."""
    if not seen[column]:
        seen[column], used[count] = True, column
        count += 1
    return count


@kernel(fastmath=_ANY_ORDER)
def set_densities(
    P: Array, unit: Array, neighbours: NDArray[np.int64], errors: Array, cov: Array
) -> tuple[Array, Array, Array]:
    """For `leave_out.py`: log densities when held out and fitted, less constants; and 1 − h.

    Args:
        P, unit, errors: R⁻¹, √w/σ and e at each member's `neighbours`, as (θ, set, member, slot).
        cov: the line's covariance between all those rows.
    """
    nodes, sets, size, slots = P.shape
    held_out, fitted, slack = (
        np.empty((nodes, sets)),
        np.empty((nodes, sets)),
        np.empty((nodes, sets)),
    )
    within, narrower, wider = np.empty((size, size)), np.empty((size, size)), np.empty((size, size))
    scaled, pull, score = np.empty((size, slots)), np.empty(size), np.empty(size)
    for t in range(nodes):
        for s in range(sets):
            for i in range(size):
                pull[i] = 0.0
                for a in range(slots):
                    scaled[i, a] = P[t, s, i, a] * unit[t, s, i, a]
                    pull[i] += scaled[i, a] * errors[t, s, i, a]
                for j in range(i + 1):
                    precision = hat = 0.0
                    for a in range(slots):
                        if neighbours[s, i, a] == neighbours[s, j, 0]:
                            precision += P[t, s, i, a]
                        for b in range(slots):
                            between = cov[t, s, i * slots + a, j * slots + b]
                            hat += scaled[i, a] * between * scaled[j, b]
                    within[i, j] = precision
                    narrower[i, j], wider[i, j] = precision - hat, precision + hat
            _factor_any(within)
            _factor_any(narrower)
            _factor_any(wider)
            held_out[t, s] = fitted[t, s] = 0.0
            _forward(narrower, pull, score)
            _forward(wider, pull, pull)
            for i in range(size):
                held_out[t, s] += np.log(narrower[i, i]) - score[i] ** 2 / 2
                fitted[t, s] += np.log(within[i, i] ** 2 / wider[i, i]) - pull[i] ** 2 / 2
            slack[t, s] = narrower[-1, -1] ** 2 / P[t, s, -1, 0]
    return held_out, fitted, slack

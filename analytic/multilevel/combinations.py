"""The means and covariances of linear combinations of v and the group effects, given θ.

v is defined in `population`, and [Q, e] in `cross_products`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..kernels import vectorised
from .levels import Levels, factor_level
from .triangular import backward, forward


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


@vectorised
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
                        factor_level(own, precision, t, level, L)
                        factored = level
                    forward(L, on_levels[s, i, term], U[i, term])
                    backward(L, U[i, term], pull)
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

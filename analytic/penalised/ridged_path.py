"""The active-set method along a path on which the ridge term changes too, compiled.

A new ridge r would need a new Cholesky factor, in O(k³) for k nonzero coefficients. Instead the
factor keeps an earlier, larger ridge r̃, and (r̃ − r)β is added to Aᵀz. Repeating that, in O(k²)
each time, converges to the minimiser for r. The factor is renewed once that would be cheaper.
"""

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..kernels import cholesky, solve_upper_transposed
from .active_set import ActiveSet, add_violators, minimise

# The repetition stops when it changes no correlation by more than this fraction of the largest β_j.
_TOLERANCE = 1e-12
# A factorisation costs about as much as one repetition for each this many coefficients.
_COLUMNS_PER_REPEAT = 16
# About this many repetitions are needed even with a recent factor.
_USUAL_REPEATS = 5
# With a smaller squared pivot, a Gram matrix leaves fewer than eight digits.
_MIN_PIVOT = 1e-7
# An optimality condition holds if it is off by at most this fraction of the terms in it.
_ROUNDING = 1e-10


@kernel
def follow(s: ActiveSet, target: Array, mus: Array, ridge: Array, path: Array, fresh: bool) -> int:
    """Fill `path` with the minimiser at each μ, with r = μ·ridge, from the Gram form `s`.

    Returns the number of rows filled, which stops short where the Gram matrix is too inaccurate.

    Args:
        target: Aᵀz.
        fresh: whether `s` has only its β, and no factor yet.
    """
    for position in range(len(mus)):
        mu, settled, stale, repeats = mus[position], False, True, 0
        for attempt in range(100 + 50 * len(s.u)):  # Only rounding can make the method cycle.
            spent = (s.iterations[0] + 2) * _COLUMNS_PER_REPEAT > s.size[0]
            renew = stale and (fresh or spent)
            if renew and not _refactor(s, mu, ridge):
                return position
            fresh, stale = False, stale and not renew
            change = _shift_target(s, target, mu, ridge)
            solve_upper_transposed(s.T, s.u[: s.size[0]])
            if change > _TOLERANCE or attempt == 0 or renew:
                repeats += 1
                s.iterations[0] += repeats > _USUAL_REPEATS
                minimise(s, mu)
                # Most of the new columns enter now, so that the repetitions are done only once.
                if attempt == 0 and stale:
                    for screened in (True, True, False):
                        add_violators(s, mu, s.beta, screened)
            elif not (add_violators(s, mu, s.beta, True) or add_violators(s, mu, s.beta, False)):
                settled = True
                break
        for i in range(s.size[0]):
            settled &= s.T[i, i] ** 2 > _MIN_PIVOT
        if not settled:
            return position
        for j in range(len(s.beta)):
            path[position, j] = s.beta[j]
    return len(mus)


@kernel
def _shift_target(s: ActiveSet, target: Array, mu: float, ridge: Array) -> float:
    """Add (r̃ − r)β to Aᵀz, and copy that to u. Returns the change over the largest |β_j|."""
    change, largest = 0.0, 1e-300
    for j in range(len(target)):
        shifted = target[j] + (s.ridge[j] - mu * ridge[j]) * s.beta[j]
        change, largest = max(change, abs(shifted - s.target[j])), max(largest, abs(s.beta[j]))
        s.target[j] = shifted
    for i in range(s.size[0]):
        s.u[i] = s.target[s.active[i]]
    return change / largest


@kernel
def _refactor(s: ActiveSet, mu: float, ridge: Array) -> bool:
    """Factor afresh for the nonzero β_j, with r̃ = r. False if that fails."""
    k = 0
    for j in range(len(s.beta)):
        s.ridge[j], s.is_active[j] = mu * ridge[j], s.beta[j] != 0
        if s.is_active[j]:
            s.active[k], s.signs[k] = j, np.sign(s.beta[j])
            s.v[k] = s.weights[j] * s.signs[k]
            k += 1
    s.size[0], s.iterations[0] = k, 0
    for i in range(k):
        for other in range(i, k):
            s.T[i, other] = s.columns[s.active[i], s.active[other]]
        s.T[i, i] += s.ridge[s.active[i]]
    if not cholesky(s.T, k):
        return False
    solve_upper_transposed(s.T, s.v[:k])
    return True


@kernel
def find_violations(
    correlations: Array, path: Array, mus: Array, weights: Array, ridge: Array, size: float
) -> tuple[int, np.ndarray, Array]:
    """Check the optimality conditions along a path, given Aᵀ(z − Aβ) at each row and ‖z‖.

    Returns the first row that fails, which columns fail there, and from there on each column's
    largest |correlation| over its bound.
    """
    count, failing, nearness = len(mus), np.zeros(len(weights), np.bool_), np.zeros(len(weights))
    for row in range(len(mus)):
        terms = size
        for j in range(len(weights)):
            terms += abs(path[row, j])
        for j in range(len(weights)):
            beta, bound, correlation = path[row, j], mus[row] * weights[j], correlations[row, j]
            if count < row:
                nearness[j] = max(nearness[j], abs(correlation) / (bound + 1e-30 * terms))
            elif beta != 0:
                slope = mus[row] * ridge[j] * beta + bound * np.sign(beta)
                failing[j] = not abs(correlation - slope) <= _ROUNDING * terms
            else:
                nearness[j] = abs(correlation) / (bound + 1e-30 * terms)
                failing[j] = abs(correlation) - bound > _ROUNDING * (bound + 1e-4 * terms)
        if count > row and failing.any():
            count = row
    return count, failing, nearness

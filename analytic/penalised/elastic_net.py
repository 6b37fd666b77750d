"""The elastic net: the minimiser of ‖z − Rβ‖² + Σ λ₁ⱼ|β_j| + Σ λ₂ⱼβ_j².

That is the lasso with one more row √λ₂ⱼ·β_j ≈ 0 for each column, so the lasso's solver takes it.
It is given a working set of columns, which grows until no other violates |2R_jᵀr| ≤ λ₁ⱼ.
"""

import numpy as np

from twinreg.common.threads import stop_if_abandoned
from twinreg.common.types import Array

from .lasso import LassoPath, LassoSolution, checked_gap, column_norms, lam_max, solve_lasso

# Values of λ that are solved between checks of all the columns.
_BLOCK = 10
_MIN_GROWTH = 64
# Columns whose correlation reaches this fraction of its bound join the violators.
_SCREEN = 0.8
# An optimality condition holds if it is off by at most this fraction of the terms in it.
_ROUNDING = 1e-10


def solve_elastic_net(
    R: Array, z: Array, lam1: Array, lam2: Array, gram: Array | None = None
) -> LassoSolution:
    """For R of any shape and rank. Any λ may be 0. `gram` is RᵀR, if that is well conditioned."""
    if not lam2.any():
        return solve_lasso(R, z, lam1, gram)
    path = ElasticNetPath(R, z, lam1, lam2, gram)
    # Halve λ₁ in steps: after one long jump, most columns would enter only to leave again.
    steps = path.lam_max * 0.5 ** np.arange(1, 16)
    multipliers = np.append(steps[steps > 1], 1.0)
    coef = path.at(multipliers)[-1]
    return LassoSolution(coef, checked_gap(R, z, lam1, coef, lam2))


class ElasticNetPath:
    """The minimisers of ‖z − Rβ‖² + λ(Σ a_j|β_j| + Σ b_jβ_j²). Each λ is warm-started."""

    def __init__(self, R: Array, z: Array, a: Array, b: Array, gram: Array | None = None) -> None:
        norms = column_norms(R)
        self._norms = np.where(norms > 0, norms, 1.0)
        self._R, self._z, self._gram, self._target = R, z, gram, z @ R / self._norms
        self._weights, self._ridge = a / self._norms, b / self._norms**2
        self._beta, self._chosen = np.zeros(len(a)), np.zeros(len(a), bool)
        self.lam_max = lam_max(R, z, a)
        self._choose(np.arange(0))

    def at(self, lams: Array) -> Array:
        """The minimisers, as (λ, column), for decreasing values of λ."""
        path, position = np.zeros((len(lams), len(self._beta))), 0
        while position < len(lams):
            stop_if_abandoned()
            block = lams[position : position + _BLOCK]
            solved = self._from_gram(block)
            excess, nearness = self._violations(block[: len(solved)], solved)
            if not len(solved) or (excess[0, self._chosen] > 0).any():
                solved = self._from_rows(block[0])
                excess, nearness = self._violations(block[:1], solved)
                excess[:, self._chosen] = 0.0  # The caller checks the duality gap.
            count = int(np.argmax(np.append((excess > 0).any(axis=1), True)))
            path[position : position + count] = solved[:count]
            position, self._beta = position + count, solved[min(count, len(solved) - 1)]
            if count < len(solved):
                nearest = np.where(self._chosen, 0.0, nearness[count:].max(axis=0))
                nearest += nearest.max() * ((excess[count] > 0) & ~self._chosen)
                order = np.argsort(-nearest, kind="stable")[: np.sum(nearest > _SCREEN)]
                self._choose(order[: max(_MIN_GROWTH, self._chosen.sum())])
        return path / self._norms

    def _choose(self, more: np.ndarray) -> None:
        """Add these columns to the working set."""
        from .active_set import initial_state  # Numba is slow to import.

        self._chosen[more] = True
        chosen = self._chosen
        self._columns = self._R[:, chosen] / self._norms[chosen]
        if self._gram is None:
            gram = self._columns.T @ self._columns
        else:
            gram = self._gram[chosen][:, chosen] / self._norms[chosen] / self._norms[chosen, None]
        gram = np.ascontiguousarray(gram)
        self._state = initial_state(gram, self._target[chosen], self._weights[chosen], gram=True)

    def _from_gram(self, lams: Array) -> Array:
        """The minimisers on the working set, for as many of these λ as its Gram matrix allows."""
        from .coordinate_descent import follow

        chosen, state = self._chosen, self._state
        state.beta[:], part = self._beta[chosen], np.empty((len(lams), len(state.beta)))
        count = follow(state, lams / 2, np.outer(lams, self._ridge[chosen]), part)
        solved = np.zeros((count, len(chosen)))
        solved[:, chosen] = part[:count]
        return solved

    def _from_rows(self, lam: float) -> Array:
        """The minimiser on the working set from the added rows, however ill-conditioned."""
        chosen, solved = self._chosen, np.zeros((1, len(self._chosen)))
        rows = np.vstack([self._columns, np.diag(np.sqrt(lam * self._ridge[chosen]))])
        z = np.pad(self._z, (0, chosen.sum()))
        solved[:, chosen] = LassoPath(rows, z, self._weights[chosen]).at(np.array([lam]))
        return solved

    def _violations(self, lams: Array, solved: Array) -> tuple[Array, Array]:
        """By how much each optimality condition fails, and each |correlation| over its bound."""
        residuals = self._z - solved[:, self._chosen] @ self._columns.T
        correlations = residuals @ self._R / self._norms - np.outer(lams, self._ridge) * solved
        bounds, sizes = np.outer(lams / 2, self._weights), np.abs(correlations)
        excess = np.where(solved, np.abs(correlations - bounds * np.sign(solved)), sizes - bounds)
        terms = np.linalg.norm(self._z) + np.abs(solved).sum(axis=1, keepdims=True)
        excess -= _ROUNDING * np.where(self._chosen, terms, bounds + 1e-5 * terms)
        return excess, sizes / np.maximum(bounds, 1e-30 * terms + 1e-300)

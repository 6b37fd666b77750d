"""The elastic net: the minimiser of ‖z − Rβ‖² + Σ λ₁ⱼ|β_j| + Σ λ₂ⱼβ_j².

That is the lasso with one more row √λ₂ⱼ·β_j ≈ 0 for each column, so the lasso's solver takes it.
It is given a working set of columns, which grows until no other violates |2R_jᵀr| ≤ λ₁ⱼ.
"""

from functools import cached_property

import numpy as np

from twinreg.common.threads import stop_if_abandoned
from twinreg.common.types import Array

from .active_set import initial_state
from .lasso import LassoPath, LassoSolution, checked_gap, column_norms, lam_max, solve_lasso
from .ridged_path import find_violations, follow

# Values of λ that are solved between checks of all the columns.
_BLOCK = 10
_MIN_GROWTH = 64
# Columns whose correlation reaches this fraction of its bound join the violators.
_SCREEN = 0.8
# This fraction of a typical λ stands for 0. The optimality conditions cannot resolve much less.
_NEAR_ZERO = 1e-9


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
    """The minimisers of ‖z − Rβ‖² + λ(Σ a_j|β_j| + Σ b_jβ_j²). Each λ is warm-started.

    Args:
        gram: RᵀR, if it is well conditioned. The working set is then every column.
    """

    def __init__(self, R: Array, z: Array, a: Array, b: Array, gram: Array | None = None) -> None:
        norms = column_norms(R)
        self._norms = np.where(norms > 0, norms, 1.0)
        self._R, self._z, self._target = R, z, z @ R / self._norms
        self._weights, self._ridge = a / self._norms, 2 * b / self._norms**2
        self.lam_max, self._beta = lam_max(R, z, a), np.zeros(len(a))
        self._well_conditioned = gram is not None
        if gram is None:
            self._start(np.arange(0), np.empty((0, 0)))
        else:
            gram = np.divide(gram, self._norms, order="C")
            gram /= self._norms[:, None]
            self._start(np.arange(len(a)), gram)

    def at(self, lams: Array) -> Array:
        """The minimisers, as (λ, column), for decreasing values of λ.

        Where least squares is not unique, λ = 0 is the limit from above, as for the lasso.
        """
        if not lams.all() and np.linalg.matrix_rank(self._R / self._norms) < len(self._beta):
            least = np.min(lams[lams > 0], initial=min(self.lam_max, 1 / self._ridge.max()))
            lams = np.where(lams > 0, lams, _NEAR_ZERO * least)
        path, position = np.zeros((len(lams), len(self._beta))), 0
        while position < len(lams) and self._target.any():
            stop_if_abandoned()
            mus = lams[position : position + _BLOCK] / 2
            solved = self._from_gram(mus)
            count, failing, nearness = self._violations(mus, solved)
            if count == 0 and (not len(solved) or failing[self._chosen].any()):
                solved = self._from_rows(mus[0])
                _, failing, nearness = self._violations(mus, solved)
                failing[self._chosen] = False  # The caller checks the duality gap.
                count = int(not failing.any())
            path[position : position + count] = solved[:count]
            position, self._beta = position + count, solved[min(count, len(solved) - 1)]
            if count < len(solved):
                self._grow(np.where(failing, nearness + nearness.max() + 1, nearness))
        path /= self._norms
        return path

    def _grow(self, nearness: Array) -> None:
        """Add the columns nearest to their bounds to the working set, and at most double it."""
        nearness[self._chosen] = 0.0
        near = np.flatnonzero(nearness > _SCREEN)
        near = near[np.argsort(-nearness[near], kind="stable")]
        chosen = np.append(self._chosen, near[: max(_MIN_GROWTH, len(self._chosen))])
        columns = self._R[:, chosen] / self._norms[chosen]
        self._start(chosen, columns.T @ columns)
        self._columns = columns

    def _start(self, chosen: np.ndarray, gram: Array) -> None:
        self._state = initial_state(gram, self._target[chosen], self._weights[chosen], gram=True)
        self._chosen, self._fresh = chosen, True

    @cached_property
    def _columns(self) -> Array:
        """Those of the working set, at unit length."""
        return self._R[:, self._chosen] / self._norms[self._chosen]

    def _from_gram(self, mus: Array) -> Array:
        """The minimisers on the working set, for as many λ/2 as its Gram matrix allows."""
        chosen, state = self._chosen, self._state
        part = np.empty((len(mus), len(chosen)))
        if self._fresh:
            state.beta[:] = self._beta[chosen]
        count = follow(state, self._target[chosen], mus, self._ridge[chosen], part, self._fresh)
        solved, self._fresh = np.zeros((count, len(self._beta))), count < len(mus)
        solved[:, chosen] = part[:count]
        return solved

    def _from_rows(self, mu: float) -> Array:
        """The minimiser on the working set from the added rows, however ill-conditioned."""
        chosen, solved, self._fresh = self._chosen, np.zeros((1, len(self._beta))), True
        rows = np.vstack([self._columns, np.diag(np.sqrt(mu * self._ridge[chosen]))])
        z = np.pad(self._z, (0, len(chosen)))
        solved[:, chosen] = LassoPath(rows, z, self._weights[chosen]).at(np.array([2 * mu]))
        return solved

    def _violations(self, mus: Array, solved: Array) -> tuple[int, np.ndarray, Array]:
        """See `find_violations`."""
        if self._well_conditioned:
            return len(solved), np.zeros(len(self._beta), bool), np.zeros(len(self._beta))
        correlations = (self._z - solved[:, self._chosen] @ self._columns.T) @ self._R
        correlations /= self._norms
        size = float(np.linalg.norm(self._z))
        mus = mus[: len(solved)]
        return find_violations(correlations, solved, mus, self._weights, self._ridge, size)

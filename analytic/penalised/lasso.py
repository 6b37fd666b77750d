"""The lasso: the minimiser of ‖z − Rβ‖² + Σ λ_j|β_j|, exactly."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from twinreg.common.errors import warn
from twinreg.common.threads import stop_if_abandoned
from twinreg.common.types import Array

from .active_set import advance, initial_state

# The method is exact, so a relative duality gap above this is due to rounding error.
MAX_GAP = 1e-9
# λ = 0 is solved as the limit from above, which has the smallest ‖β‖₁ of the least-squares fits.
_NEAR_ZERO = 1e-100


@dataclass(frozen=True, eq=False)
class LassoSolution:
    """Coefficients, and their duality gap as a fraction of the objective at β = 0."""

    coef: Array
    gap: float


def solve_lasso(
    R: Array, z: Array, lam: Array, gram: Array | None = None, norm_weights: Array | None = None
) -> LassoSolution:
    """Minimise ‖z − Rβ‖² + Σ λ_j|β_j|, for R of any shape and rank. Any λ_j may be 0.

    Args:
        gram: RᵀR, if it is well conditioned.
        norm_weights: if every λ_j is 0, the result is the least-squares solution that minimises
            Σ w_j|β_j| with these weights, which are 1 by default.
    """
    if lam.any():
        weights, multiplier = lam, 1.0
    else:
        weights, multiplier = np.ones(len(lam)) if norm_weights is None else norm_weights, 0.0
    coef = LassoPath(R, z, weights, gram).at(np.array([multiplier]))[0]
    return LassoSolution(coef, checked_gap(R, z, lam, coef))


def checked_gap(R: Array, z: Array, lam: Array, coef: Array, lam2: Array | float = 0.0) -> float:
    """The duality gap, with a warning if it is not negligible."""
    gap = duality_gap(R, z, lam, coef, lam2)
    if not gap <= MAX_GAP:
        warn(f"The lasso stopped at a relative duality gap of {gap:.2g}, short of its minimum.")
    return gap


def duality_gap(R: Array, z: Array, lam: Array, coef: Array, lam2: Array | float = 0.0) -> float:
    """A bound on how far the objective is above its minimum, as a fraction of ‖z‖².

    The dual point is the residual r, shrunk by t until every |2t·R_jᵀr| ≤ λ_j up to rounding.
    The gap is then (1 − t)²‖r‖² + Σ (λ_j|β_j| − 2t·β_j R_jᵀr).
    The elastic net's Σ λ₂ⱼβ_j² counts as further rows of R.
    """
    if not z.any():
        return 0.0
    residual, norms = z - R @ coef, np.hypot(column_norms(R), np.sqrt(lam2))
    correlations, squares = (
        2 * (residual @ R - lam2 * coef),
        residual @ residual + (lam2 * coef) @ coef,
    )
    size = np.linalg.norm(z) + norms @ np.abs(coef)
    rounding = 16 * np.finfo(float).eps * np.sqrt(len(z)) * size * norms
    lower = np.abs(correlations) - rounding
    t = np.min(lam[lower > lam] / lower[lower > lam], initial=1.0)
    slack = lam * np.abs(coef) - t * coef * correlations - rounding * np.abs(coef)
    return float(((1 - t) ** 2 * squares + np.maximum(slack, 0).sum()) / (z @ z))


def column_norms(R: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", R, R))


class LassoPath:
    """The minimisers of ‖z − Rβ‖² + λ Σ w_j|β_j|. Each λ is warm-started from the last.

    Args:
        gram: RᵀR, if it is well conditioned. The solver is faster with it.
    """

    def __init__(self, R: Array, z: Array, weights: Array, gram: Array | None = None) -> None:
        norms = column_norms(R)
        self._norms = np.where(norms > 0, norms, 1.0)
        self._weights = weights
        self.lam_max = lam_max(R, z, weights)
        self._previous = self.lam_max
        if gram is None:
            columns, target = np.divide(R.T, self._norms[:, None], order="C"), np.array(z, float)
        else:
            columns, target = np.divide(gram, self._norms, order="C"), z @ R / self._norms
            columns /= self._norms[:, None]
        self._state = initial_state(columns, target, weights / self._norms, gram is not None)

    def at(self, lams: Array) -> Array:
        """The minimisers, as (λ, column), for decreasing values of λ."""
        if not self._state.target.any():
            return np.zeros((len(lams), len(self._norms)))
        lams = np.where(lams > 0, lams, _NEAR_ZERO * min(lams[lams > 0], default=self.lam_max))
        # Halve λ in steps: after one long jump, most columns would enter only to leave again.
        warm_starts = self._previous * 0.5 ** np.arange(1, 16)
        mus = np.append(warm_starts[warm_starts > lams[0]], lams) / 2
        path, position = np.empty((len(mus), len(self._norms))), 0
        while position < len(mus):
            stop_if_abandoned()
            position = advance(self._state, mus, path, position)
        self._previous = lams[-1]
        path /= self._norms
        return path[-len(lams) :]

    def constrained(self, budget: float) -> tuple[float, Array]:
        """The smallest λ at which Σ w_j|β_j| ≤ budget, and its β."""
        from scipy import optimize

        def solution(lam: float) -> Array:
            return self.at(np.array([lam]))[0] if lam < self.lam_max else 0.0 * self._weights

        @cache  # Rounding depends on the warm start, and must not flip a sign in the bracket.
        def excess(lam: float) -> float:
            return float(self._weights @ np.abs(solution(lam))) - budget

        upper = lam = self.lam_max
        if budget > 0:
            while lam > 0 and excess(lam) <= 0:
                upper, lam = lam, lam / 8 if lam > _NEAR_ZERO * self.lam_max else 0.0
            if lam > 0:
                lam = optimize.brentq(excess, lam, upper, xtol=1e-16 * lam, rtol=1e-15, disp=False)
        return lam, solution(lam)


def lam_max(R: Array, z: Array, weights: Array) -> float:
    """max 2|R_jᵀz|/w_j: the smallest λ at which β = 0, if every column is penalised."""
    penalised = weights > 0
    return float(np.max(2 * np.abs(z @ R)[penalised] / weights[penalised], initial=0.0))

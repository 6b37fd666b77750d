"""The lasso: the minimiser of ‖z − Rβ‖² + Σ λ_j|β_j|, exactly."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from twinreg.common.errors import warn
from twinreg.common.threads import stop_if_abandoned
from twinreg.common.types import Array

# The method is exact, so a relative duality gap above this means that rounding defeated it.
MAX_GAP = 1e-9
# λ = 0 is solved as the limit from above, which has the least ‖β‖₁ of the least-squares fits.
_VANISHING = 1e-100


@dataclass(frozen=True, eq=False)
class LassoSolution:
    """Coefficients, and their duality gap as a share of the objective at β = 0."""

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


def checked_gap(R: Array, z: Array, lam: Array, coef: Array) -> float:
    """The duality gap, with a warning if it is not negligible."""
    gap = duality_gap(R, z, lam, coef)
    if not gap <= MAX_GAP:
        warn(f"The lasso stopped at a relative duality gap of {gap:.2g}, short of its minimum.")
    return gap


def duality_gap(R: Array, z: Array, lam: Array, coef: Array) -> float:
    """A bound on how far the objective is above its minimum, as a share of ‖z‖².

    The dual point is the residual r, shrunk by t until every |2t·R_jᵀr| ≤ λ_j up to rounding.
    The gap is then (1 − t)²‖r‖² + Σ (λ_j|β_j| − 2t·β_j R_jᵀr).
    """
    if not z.any():
        return 0.0
    residual, lengths = z - R @ coef, column_lengths(R)
    slopes = 2 * residual @ R
    size = np.linalg.norm(z) + lengths @ np.abs(coef)
    rounding = 16 * np.finfo(float).eps * np.sqrt(len(z)) * size * lengths
    least = np.abs(slopes) - rounding
    t = np.min(lam[least > lam] / least[least > lam], initial=1.0)
    slack = lam * np.abs(coef) - t * coef * slopes - rounding * np.abs(coef)
    return float(((1 - t) ** 2 * (residual @ residual) + np.maximum(slack, 0).sum()) / (z @ z))


def column_lengths(R: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", R, R))


class LassoPath:
    """The minimisers of ‖z − Rβ‖² + λ Σ w_j|β_j|. Each λ starts from the one before.

    Args:
        gram: RᵀR, which is faster to work on, if it is known to be well conditioned.
    """

    def __init__(self, R: Array, z: Array, weights: Array, gram: Array | None = None) -> None:
        from .active_set import empty_set

        lengths = column_lengths(R)
        self._lengths = np.where(lengths > 0, lengths, 1.0)
        self._weights = weights
        self.largest = null_lam(R, z, weights)
        self._previous = self.largest
        if gram is None:
            columns, target = np.divide(R.T, self._lengths[:, None], order="C"), np.array(z, float)
        else:
            columns, target = np.divide(gram, self._lengths, order="C"), z @ R / self._lengths
            columns /= self._lengths[:, None]
        self._set = empty_set(columns, target, weights / self._lengths, gram is not None)

    def at(self, lams: Array) -> Array:
        """(λ, column), for values of λ in falling order."""
        from .active_set import advance

        if not self._set.target.any():
            return np.zeros((len(lams), len(self._lengths)))
        lams = np.where(lams > 0, lams, _VANISHING * min(lams[lams > 0], default=self.largest))
        # From far above, most columns would enter only to leave again.
        approach = self._previous * 0.5 ** np.arange(1, 16)
        mus = np.append(approach[approach > lams[0]], lams) / 2
        path, position = np.empty((len(mus), len(self._lengths))), 0
        while position < len(mus):
            stop_if_abandoned()
            position = advance(self._set, mus, path, position)
        self._previous = lams[-1]
        path /= self._lengths
        return path[-len(lams) :]

    def within(self, budget: float) -> tuple[float, Array]:
        """The least λ at which Σ w_j|β_j| ≤ budget, and its β. The sum is piecewise linear in λ."""
        from scipy import optimize

        def solution(lam: float) -> Array:
            return self.at(np.array([lam]))[0] if lam < self.largest else 0.0 * self._weights

        @cache  # Rounding depends on where a solve starts, and must not flip a bracket's sign.
        def excess(lam: float) -> float:
            return float(self._weights @ np.abs(solution(lam))) - budget

        upper = lam = self.largest
        if budget > 0:
            while lam > 0 and excess(lam) <= 0:
                upper, lam = lam, lam / 8 if lam > _VANISHING * self.largest else 0.0
            if lam > 0:
                lam = optimize.brentq(excess, lam, upper, xtol=1e-16 * lam, rtol=1e-15, disp=False)
        return lam, solution(lam)


def null_lam(R: Array, z: Array, weights: Array) -> float:
    """max 2|R_jᵀz|/w_j: the least λ at which β = 0, if every column is penalised."""
    penalised = weights > 0
    return float(np.max(2 * np.abs(z @ R)[penalised] / weights[penalised], initial=0.0))

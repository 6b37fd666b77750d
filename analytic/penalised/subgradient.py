"""The lasso by subgradient descent: slow, and short enough to teach from."""

from dataclasses import dataclass

import numpy as np

from twinreg.common.types import Array

from .lasso import column_norms, duality_gap

_GAP = 1e-12
_STEPS_PER_CHECK = 20


@dataclass(frozen=True, eq=False)
class Descent:
    """The last point, and the objective at the start and after every step."""

    coef: Array
    objectives: Array


def descend(R: Array, z: Array, lam: Array, max_steps: int) -> Descent:
    """Minimise ‖z − Rβ‖² + Σ λ_j|β_j| from β = 0, until the duality gap closes.

    At β_j = 0 the penalty has every slope in [−λ_j, λ_j]. The subgradient of least norm gives
    the steepest descent. A step ends at a kink instead of crossing it, since the slope
    changes there. So a fixed step of 1/curvature converges, in any units.
    """
    norms = column_norms(R)
    norms[norms == 0] = 1.0
    curvature = 2 * np.linalg.norm(R / norms, 2) ** 2 * norms**2 if R.size else norms
    beta, residual, objectives = np.zeros(len(lam)), z, [z @ z]
    for step in range(max_steps):
        if step % _STEPS_PER_CHECK == 0 and duality_gap(R, z, lam, beta) <= _GAP:
            break
        gradient = -2 * residual @ R
        subgradient = gradient + np.where(beta, lam * np.sign(beta), np.clip(-gradient, -lam, lam))
        moved = beta - subgradient / curvature
        beta = np.where(np.sign(moved) * np.sign(beta) < 0, 0.0, moved)
        residual = z - R @ beta
        objectives.append(residual @ residual + lam @ np.abs(beta))
    return Descent(beta, np.array(objectives))

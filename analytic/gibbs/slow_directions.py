"""Slice sampling along the directions in which the Gibbs sweep mixes slowly.

For coefficients many prior scales from zero, p(x | v) is far narrower than the posterior. If their
columns are correlated, one-at-a-time updates are slow as well.
"""

import math
from typing import NamedTuple

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..bayesian_lasso.reduced import Reduced
from .scale_moves import MAX_SHRINKS

_FAR_SCALES = 3.0
_MAX_AXES = 1000


class SlowDirections(NamedTuple):
    """Directions in x[members] whose effects on the fitted values are orthogonal.

    Attributes:
        directions: by row. None changes a member by more than its mean absolute value.
        effects: A times each direction.
    """

    members: np.ndarray
    directions: Array
    effects: Array


def find_slow_directions(reduced: Reduced, x: Array, kappa: Array) -> SlowDirections:
    """Principal axes of the x_j with mean |x_j| > 3κ, from draws by row. No draws give none."""
    sizes = np.abs(x).sum(axis=0)
    sizes[: reduced.n_gaussian] = 0.0
    largest = np.argsort(-sizes, kind="stable")[:_MAX_AXES]
    members = largest[sizes[largest] > _FAR_SCALES * kappa.sum()]
    units, columns = sizes[members] / max(1, len(x)), reduced.A[:, members]
    directions = np.ascontiguousarray(np.linalg.svd(columns * units)[2] * units)
    return SlowDirections(members, directions, directions @ columns.T)


@kernel(fastmath={"reassoc", "contract"})
def move_along(
    slow: SlowDirections, x: Array, point: Array, residual: Array, rng: np.random.Generator
) -> None:
    """One slice update along each direction, with v integrated out. Updates z − Ax too."""
    members, directions, effects = slow
    precision, rate = math.exp(-2 * point[0]), math.exp(-point[1])
    for axis in range(len(members)):
        slope, curvature = 0.0, 0.0
        for i in range(len(residual)):
            slope += precision * effects[axis, i] * residual[i]
            curvature += precision * effects[axis, i] ** 2
        bracket, level = 8 / math.sqrt(1 + curvature), -rng.standard_exponential()
        low = -bracket * rng.random()
        high = low + bracket
        for _ in range(MAX_SHRINKS):
            step, growth = low + (high - low) * rng.random(), 0.0
            for j in range(len(members)):
                outward = step * directions[axis, j] * math.copysign(1.0, x[members[j]])
                growth += max(outward, -outward - 2 * abs(x[members[j]]))
            if step * (slope - curvature * step / 2) - rate * growth >= level:
                for j in range(len(members)):
                    x[members[j]] += step * directions[axis, j]
                for i in range(len(residual)):
                    residual[i] -= step * effects[axis, i]
                break
            low, high = (step, high) if step < 0 else (low, step)

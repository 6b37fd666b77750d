"""Slice sampling along the directions in which the Gibbs sweep mixes slowly.

Under a log-concave prior, for coefficients many prior scales from zero, p(x | v) is far narrower
than the posterior. If their columns are correlated, one-at-a-time updates are slow as well.
"""

import numpy as np

from twinreg.common.types import Array

from ..kernels import vectorised
from .mixing import Mixing
from .reduced import Reduced
from .scale_moves import MAX_SHRINKS
from .target import SlowDirections, State, Widths, mixture_scales

_FAR_SCALES = 3.0
_MAX_AXES = 1000


def find_slow_directions(reduced: Reduced, x: Array, points: Array) -> SlowDirections:
    """Principal axes of the x_j with mean |x_j| > 3κ, from draws by row. No draws give none."""
    sizes, kappa = np.abs(x).sum(axis=0), np.exp(points @ reduced.powers[-1])
    sizes[: reduced.n_gaussian] = 0.0
    largest = np.argsort(-sizes, kind="stable")[:_MAX_AXES]
    members = largest[sizes[largest] > _FAR_SCALES * kappa.sum()]
    units, columns = sizes[members] / max(1, len(x)), reduced.A[:, members]
    directions = np.ascontiguousarray(np.linalg.svd(columns * units)[2] * units)
    return SlowDirections(members, directions, directions @ columns.T)


@vectorised
def move_along(
    slow: SlowDirections,
    mixing: Mixing,
    widths: Widths,
    state: State,
    residual: Array,
    rng: np.random.Generator,
) -> None:
    """One slice update along each direction. Updates z − Ax too."""
    (members, directions, effects), (x, v, point) = slow, state
    multiplier, g = mixture_scales(widths, point[0], point[1])
    precision, rate = np.exp(-2 * point[0]), 1 / multiplier
    for axis in range(len(members)):
        slope, curvature = 0.0, 0.0
        for i in range(len(residual)):
            slope += precision * effects[axis, i] * residual[i]
            curvature += precision * effects[axis, i] ** 2
        bracket, level = 8 / np.sqrt(1 + curvature), -rng.standard_exponential()
        low = -bracket * rng.random()
        high = low + bracket
        for _ in range(MAX_SHRINKS):
            step, change = low + (high - low) * rng.random(), 0.0
            for place in range(len(members)):
                j = members[place]
                moved = x[j] + step * directions[axis, place]
                rho = (g * widths.inverse_slabs[j]) ** 2
                change += mixing.log_kernel(rate * moved, v[j], rho)
                change -= mixing.log_kernel(rate * x[j], v[j], rho)
            if step * (slope - curvature * step / 2) + change >= level:
                for j in range(len(members)):
                    x[members[j]] += step * directions[axis, j]
                for i in range(len(residual)):
                    residual[i] -= step * effects[axis, i]
                break
            low, high = (step, high) if step < 0 else (low, step)

"""Moves along the long axes of the coefficients that lie many prior scales from zero.

For those, v pins x far more tightly than the posterior does, and if their columns are correlated
they cannot move one at a time either.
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


class Ridges(NamedTuple):
    """Directions in x[members] whose effects on the fit are orthogonal.

    Attributes:
        effects: A times each direction. No direction changes a member by more than its own size.
    """

    members: np.ndarray
    directions: Array
    effects: Array


def find_ridges(reduced: Reduced, x: Array, kappa: Array) -> Ridges:
    """From some draws of x, by row, and of κ. With no draws there are no ridges."""
    sizes = np.abs(x).sum(axis=0)
    sizes[: reduced.gaussians] = 0.0
    largest = np.argsort(-sizes, kind="stable")[:_MAX_AXES]
    members = largest[sizes[largest] > _FAR_SCALES * kappa.sum()]
    units, columns = sizes[members] / max(1, len(x)), reduced.A[:, members]
    directions = np.ascontiguousarray(np.linalg.svd(columns * units)[2] * units)
    return Ridges(members, directions, directions @ columns.T)


@kernel(fastmath={"reassoc", "contract"})
def move_along(
    ridges: Ridges, x: Array, point: Array, residual: Array, rng: np.random.Generator
) -> None:
    """One slice move along each direction, with v integrated out, keeping z − Ax up to date."""
    members, directions, effects = ridges
    precision, rate = math.exp(-2 * point[0]), math.exp(-point[1])
    for axis in range(len(members)):
        slope, bend = 0.0, 0.0
        for i in range(len(residual)):
            slope += precision * effects[axis, i] * residual[i]
            bend += precision * effects[axis, i] ** 2
        bracket, level = 8 / math.sqrt(1 + bend), -rng.standard_exponential()
        low = -bracket * rng.random()
        high = low + bracket
        for _ in range(MAX_SHRINKS):
            step, growth = low + (high - low) * rng.random(), 0.0
            for j in range(len(members)):
                outward = step * directions[axis, j] * math.copysign(1.0, x[members[j]])
                growth += max(outward, -outward - 2 * abs(x[members[j]]))
            if step * (slope - bend * step / 2) - rate * growth >= level:
                for j in range(len(members)):
                    x[members[j]] += step * directions[axis, j]
                for i in range(len(residual)):
                    residual[i] -= step * effects[axis, i]
                break
            low, high = (step, high) if step < 0 else (low, step)

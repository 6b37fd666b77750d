"""The Laplace prior in PyMC: β_j = root_j·δ_j, with p(δ_j) = exp(−|δ_j|/κ)/2κ.

A rotation does change this prior, so the fast form turns back to the columns to evaluate it, and a
gradient costs O(p·rank). Its coordinates come from a Gaussian prior that pulls about as hard.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.models.coordinates import Coordinates, Rotation
from twinreg.models.flat import Split
from twinreg.models.typical import frame_at, typical_scales
from twinreg.models.whitened import Data, likelihood_data, observe
from twinreg.problem.priors import Normal
from twinreg.problem.problem import Problem
from twinreg.problem.rows import Array

_MOST_ROUNDS = 30


def slopes(mean: Array, root: Array, kappa: Any, dim: str) -> Any:
    """The textbook's prior, on the columns named by `dim`."""
    return pm.Laplace("slopes", mu=mean, b=kappa * root, dims=dim)


def coordinates(problem: Problem) -> Coordinates:
    """Those of the prior δ_j ~ N(0, (κω_j)²), where ω_j⁴ = 2 + E(δ_j/κ)² under its posterior.

    Where the data are silent, that is the Laplace prior's own variance. Where they hold δ_j far
    from zero, it pulls with the Laplace prior's constant force, 1/κ.
    """
    split = Split.of(problem)
    laplace = _is_laplace(problem, split)
    better, scales = np.where(laplace, np.sqrt(2), 1.0), None
    for _ in range(_MOST_ROUNDS):
        widths = better
        rotation = Rotation.of(split.design * widths, split.target)
        scales = typical_scales(problem, rotation, near=scales)
        frame = frame_at(problem, rotation, *scales)
        kept = frame.d**2 / (1 + frame.d**2)
        mean, variance = rotation.V @ (kept * frame.c / frame.d), 1 - rotation.V**2 @ kept
        better = np.where(laplace, (2 + widths**2 * (mean**2 + variance.clip(0))) ** 0.25, 1.0)
        if np.allclose(better, widths, rtol=0.01):
            break
    return Coordinates(split, widths, rotation.V, frame, *scales)  # type: ignore[misc]


def fast_data(problem: Problem, coordinates: Coordinates) -> Data:
    laplace = _is_laplace(problem, coordinates.split)
    q, k = coordinates.V.shape
    prior = {"rates": laplace * coordinates.widths, "normal": 1.0 - laplace}
    rotation = {"V": coordinates.V, "unseen": np.array(float(k < q))}
    return likelihood_data(problem, coordinates) | prior | rotation


def fast_model(data: Data, size: int) -> pm.Model:
    with pm.Model() as model:
        V, unseen, rates, normal = (pm.Data(x, data[x]) for x in ("V", "unseen", "rates", "normal"))
        u = pm.Flat("u", shape=size)
        end = 2 + V.shape[0]
        a = u[2:end] @ V
        seen = observe(data, u, a, rest=u[end:])
        standard = V @ (seen - unseen * a) + unseen * u[2:end]
        pm.Potential("slopes", -pt.sum(rates * pt.abs(standard) + normal * standard**2 / 2))
    return model


def unrotate(coordinates: Coordinates, u: Array) -> Array:
    """The fast model's draws already lie along the columns."""
    return u


def _is_laplace(problem: Problem, split: Split) -> np.ndarray:
    """Which of the δ_j have a Laplace prior: all but a Normal intercept."""
    return np.arange(len(split.mean)) >= isinstance(problem.intercept, Normal)

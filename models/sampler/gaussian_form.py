"""The fast form of the Gaussian prior, β = mean + Lδ, with δ ~ N(0, κ²I).

A rotation leaves N(0, κ²I) as it is. So the fast form samples along the axes of the design's SVD,
where prior and likelihood both factorise, and a gradient costs O(p).
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from .coordinates import N_SCALE, Coordinates, Rotation
from .flat_directions import FlatDirections
from .likelihood import Inputs, likelihood_data, observe
from .scale_modes import find_modes, fit_scale_map


def coordinates(problem: Problem) -> Coordinates:
    directions = FlatDirections.of(problem)
    rotation = Rotation.of(directions.design, directions.target)
    modes = find_modes(problem, rotation)
    scale_map = fit_scale_map(problem, rotation, modes)
    return Coordinates(
        directions, np.ones(len(directions.prior)), rotation.V, scale_map, *modes[0].scales
    )


def fast_data(problem: Problem, coordinates: Coordinates) -> Inputs:
    return likelihood_data(problem, coordinates) | {"k": np.array(coordinates.V.shape[1])}


def fast_model(data: Inputs, size: int) -> pm.Model:
    with pm.Model() as model:
        u = pm.Flat("u", shape=size)
        end = N_SCALE + pm.Data("k", data["k"])
        identified = observe(data, u, a=u[N_SCALE:end], rest=u[end:])
        pm.Potential("slopes", -pt.sum(identified**2) / 2)
    return model


def unrotate(coordinates: Coordinates, u: Array) -> Array:
    """From the fast model's draws, along the SVD's axes, to `coordinates`, along the columns.

    Householder reflections complete V to a rotation without forming a p × p matrix.
    """
    q, k = coordinates.V.shape
    if k == 0:
        return u
    (reflections, tau), triangle = linalg.qr(coordinates.V, mode="raw")
    block = u[:, N_SCALE : N_SCALE + q].T.copy()
    block[:k] *= np.sign(np.diag(triangle))[:, None]
    rotated = linalg.lapack.dormqr("L", "N", reflections, tau, block, lwork=64 * len(u) + 4160)[0]
    return np.hstack([u[:, :N_SCALE], rotated.T, u[:, N_SCALE + q :]])

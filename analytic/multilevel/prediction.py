"""The moments of a new row given θ, with the forecast of autocorrelated noise."""

import numpy as np

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.noise.ar1 import Autocorrelation
from twinreg.problem.problem import Problem

from ..solution import Combinations
from .effects import Effects


def predictive_moments(
    problem: Problem, effects: Effects, rows: Rows
) -> tuple[Array, Array, Array]:
    """The mean and variance of E y, and the variance of y about it, as (θ, row).

    After the end of its series, E y is the line plus φ√(w_last/w) times the last residual.
    """
    noise, scales = problem.noise, effects.theta.scales
    unit = effects.theta.sigma[:, None] ** 2 / rows.w
    if not (isinstance(noise, Autocorrelation) and rows.noise):
        mean, cov = effects.moments(Combinations.at_rows(problem.with_ones(rows.H), rows.groups))
        return (
            mean[..., 0],
            cov[..., 0, 0],
            unit * (noise.variance(scales, rows.noise) if noise else 1),
        )
    last, gaps = noise.after_ends(problem.stats, rows.noise)
    pairs = Rows.join([Rows(x.H, x.y, groups=x.groups) for x in (rows, last)])
    pairs = pairs[np.arange(len(pairs)).reshape(2, -1).T.ravel()]
    mean, cov = effects.moments(Combinations.at_rows(problem.with_ones(pairs.H), pairs.groups), 2)
    phi, innovation = noise.given_last(scales, gaps)
    share = phi * np.sqrt(last.w / rows.w)
    variance = cov[..., 0, 0] - 2 * share * cov[..., 0, 1] + share**2 * cov[..., 1, 1]
    return mean[..., 0] + share * (last.y - mean[..., 1]), variance, unit * innovation

"""Compiled slice sampling of σ and τ. A point is (log σ, log κ)."""

import math
from typing import NamedTuple

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

# The initial width of a slice's bracket, on the log scale. There is no stepping out.
BRACKET = 4.0
MAX_SHRINKS = 100


class ScalePriors(NamedTuple):
    """The `LogDensityForm` of the priors of σ and τ, with `bounds` on log σ and log τ."""

    forms: Array
    bounds: Array
    relative: bool


@kernel(inline="always")
def log_prior(priors: ScalePriors, log_sigma: float, log_kappa: float) -> float:
    """log p(log σ, log τ) up to a constant, and −∞ outside the bounds."""
    forms, total = priors.forms, 0.0
    for i in range(2):
        t = log_sigma if i == 0 else log_kappa - priors.relative * log_sigma
        if not priors.bounds[i, 0] <= t <= priors.bounds[i, 1]:
            return -math.inf
        u = t - forms[i, 0]
        total += forms[i, 1] * u
        if forms[i, 2]:
            total -= forms[i, 2] * math.exp(forms[i, 3] * u)
        if forms[i, 4]:
            total -= forms[i, 4] * (2 * max(u, 0.0) + math.log(1 + math.exp(-2 * abs(u))))
    return total


@kernel
def slice_scales(
    priors: ScalePriors,
    point: Array,
    direction: tuple[float, float, float],
    power: float,
    squares: tuple[float, float, float],
    penalty: float,
    rng: np.random.Generator,
) -> float:
    """Slice sample (log σ, log κ, log c) along `direction`, where c multiplies x. Returns c.

    Args:
        power: the derivative along the direction of the log of all powers of σ, κ and c.
        squares: the coefficients of RSS/σ², at the current σ, as a polynomial in c − 1.
        penalty: the current ‖x‖₁/κ.
    """
    of_sigma, of_kappa, of_x = direction
    level = log_prior(priors, point[0], point[1]) - rng.standard_exponential()
    low = -BRACKET * rng.random()
    high = low + BRACKET
    for _ in range(MAX_SHRINKS):
        step = low + (high - low) * rng.random()
        factor = math.exp(step)
        stretch = factor - 1 if of_x else 0.0
        change = squares[0] + stretch * (squares[1] + stretch * squares[2])
        change = (squares[0] - (change / factor**2 if of_sigma else change)) / 2 + power * step
        if of_kappa != of_x:
            change += penalty * (1 - 1 / factor)
        log_sigma, log_kappa = point[0] + of_sigma * step, point[1] + of_kappa * step
        if change + log_prior(priors, log_sigma, log_kappa) >= level:
            point[0], point[1] = log_sigma, log_kappa
            return 1 + stretch
        low, high = (step, high) if step < 0 else (low, step)
    return 1.0

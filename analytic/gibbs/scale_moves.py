"""Steps for σ and τ given x. A point is (log σ, log κ)."""

import math
from typing import NamedTuple

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from .mixing import Mixing
from .overrelaxation import propose
from .target import State, Target, Widths, log_multiplier, log_normalisers, mixture_scales

# The initial width of a slice's bracket, on the log scale. There is no stepping out.
BRACKET = 4.0
MAX_SHRINKS = 100
# log σ has an sd of about 1/√(2·df). Most brackets span this many sds, and so shrink less often.
_SIGMA_BRACKET = 8.0
_WIDE_SHARE = 0.2


class ScalePriors(NamedTuple):
    """The `LogDensityForm` of the priors of σ and τ, with `bounds` on log σ and log τ."""

    forms: Array
    bounds: Array
    relative: bool


@kernel(forceinline=True)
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
            total -= forms[i, 2] * np.exp(forms[i, 3] * u)
        if forms[i, 4]:
            total -= forms[i, 4] * (2 * max(u, 0.0) + np.log(1 + np.exp(-2 * abs(u))))
    return total


@kernel
def overrelax_scales(
    target: Target,
    mixing: Mixing,
    widths: Widths,
    priors: ScalePriors,
    state: State,
    rss: float,
    rng: np.random.Generator,
) -> None:
    """One Metropolis step for both, with v integrated out, on log(σ/√RSS) and log(κ/‖x‖₁)."""
    (x, v, point), first, size = state, widths.n_gaussian, 0.0
    for j in range(first, len(x)):
        size, v[j] = size + abs(x[j]), math.nan
    references, alpha = target.references, target.relaxation
    of_sigma, sigma_gain, of_kappa, kappa_gain = 0.0, 0.0, 0.0, 0.0
    if target.learn_sigma:
        of_sigma, sigma_gain = propose(point[0] - np.log(rss) / 2, references, 0, alpha, rng)
    if target.learn_scale:
        of_kappa, kappa_gain = propose(point[1] - np.log(size), references, 1, alpha, rng)
    elif priors.relative:
        of_kappa = of_sigma
    gain = sigma_gain + kappa_gain
    for moved in range(2):
        log_sigma, log_kappa = point[0] + moved * of_sigma, point[1] + moved * of_kappa
        multiplier, g = mixture_scales(widths, log_sigma, log_kappa)
        total = log_prior(priors, log_sigma, log_kappa) - log_normalisers(mixing, widths, g)
        total -= target.df * log_sigma + rss * np.exp(-2 * log_sigma) / 2
        total -= (len(x) - first) * log_multiplier(widths, -1, log_sigma, log_kappa)
        for j in range(first):
            log = log_multiplier(widths, j, log_sigma, log_kappa)
            total -= log + (x[j] * np.exp(-log)) ** 2 / 2
        for j in range(first, len(x)):
            total += mixing.log_kernel(x[j] / multiplier, v[j], (g * widths.inverse_slabs[j]) ** 2)
        gain += total if moved else -total
    if gain > -rng.standard_exponential():
        point[0], point[1] = point[0] + of_sigma, point[1] + of_kappa


@kernel  # Its loops are often too short to gain from SIMD.
def slice_scales(
    mixing: Mixing,
    widths: Widths,
    priors: ScalePriors,
    state: State,
    direction: tuple[int, int],
    stretched: np.ndarray,
    df: float,
    squares: tuple[float, float, float],
    rng: np.random.Generator,
) -> None:
    """Slice sample the log of a factor c on σ, κ or both, as `direction` says, and on some x_j.

    Each v_j moves as ξ_j² does. An empty x stands for one that is integrated out.

    Args:
        stretched: 1 for each x_j that c multiplies, as it must their multiplier, and otherwise 0.
        squares: the coefficients of RSS/σ², at the current σ, as a polynomial in c − 1.
    """
    (of_sigma, of_kappa), (x, v, point), inverse_slabs = direction, state, widths.inverse_slabs
    first = min(widths.n_gaussian, len(x))
    of_multiplier = widths.powers[-1, 0] * of_sigma + widths.powers[-1, 1] * of_kappa
    of_slab = of_multiplier - widths.slab_power * of_sigma
    held_count = 0
    for j in range(first, len(x)):
        held_count += 1 - stretched[j]
    xi_moves = of_multiplier != 0 and held_count > 0
    slab_moves = of_slab != 0 and len(x) > 0 and inverse_slabs[-1] > 0
    multiplier, g = 1.0, 1.0
    if xi_moves or slab_moves:
        multiplier, g = mixture_scales(widths, point[0], point[1])
    rate, bracket = 1 / multiplier, BRACKET
    if of_sigma and rng.random() > _WIDE_SHARE:
        bracket = min(BRACKET, _SIGMA_BRACKET / np.sqrt(1 + 2 * df))
    level, low, high, step, factor = 0.0, 0.0, 0.0, 0.0, 1.0
    for attempt in range(MAX_SHRINKS):  # The first evaluates the current point.
        log_sigma, log_kappa = point[0] + of_sigma * step, point[1] + of_kappa * step
        inverse, stretch = 1 / factor, factor - 1
        rss = squares[0] + stretch * (squares[1] + stretch * squares[2])
        total = (squares[0] - (rss * inverse**2 if of_sigma else rss)) / 2 - df * of_sigma * step
        total += log_prior(priors, log_sigma, log_kappa)
        for j in range(first):
            log = stretched[j] * step - log_multiplier(widths, j, log_sigma, log_kappa)
            total += log - (x[j] * np.exp(log)) ** 2 / 2
        moved_g = g * (factor if of_slab > 0 else inverse if of_slab < 0 else 1.0)
        if slab_moves:
            total -= log_normalisers(mixing, widths, moved_g)
        held, kernels = inverse if of_multiplier else 1.0, 0.0
        for j in range(first, len(x) if xi_moves or slab_moves else 0):
            growth, rho = 1.0 if stretched[j] else held, (moved_g * inverse_slabs[j]) ** 2
            kernels += mixing.log_kernel(x[j] * rate * growth, v[j] * growth**2, rho)
        total += kernels - held_count * of_multiplier * step
        if attempt == 0:
            level, low = total - rng.standard_exponential(), -bracket * rng.random()
            high = low + bracket
        elif total >= level:
            point[0], point[1] = log_sigma, log_kappa
            for j in range(len(x)):
                x[j] *= factor if stretched[j] else 1.0
                v[j] *= 1.0 if stretched[j] or j < first else held**2
            return
        else:
            low, high = (step, high) if step < 0 else (low, step)
        step = low + (high - low) * rng.random()
        factor = np.exp(step)

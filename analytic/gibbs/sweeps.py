"""The compiled Gibbs sweep, for x_j | v_j ~ N(0, κ²/(1/v_j + ρ_j))."""

import math

import numpy as np

from twinreg.common.types import Array

from ..kernels import vectorised
from .gaussian_step import Buffers, draw_by_precision, draw_by_rows, move_variances
from .mixing import Mixing
from .reduced import FLAT_WIDTH
from .rivals import swap_rivals
from .scale_moves import ScalePriors, overrelax_scales, slice_scales
from .slow_directions import move_along
from .target import State, Target, Widths, fill_sds, mixture_scales


@vectorised(patience=8.0)
def run(
    target: Target,
    mixing: Mixing,
    widths: Widths,
    priors: ScalePriors,
    state: State,
    buffers: Buffers | None,
    rng: np.random.Generator,
    draws: Array,
    means: Array,
    points: Array,
    variances: Array,
) -> None:
    """Advance `state` in place, and fill the last four arrays, one row per sweep.

    Without `buffers`, Numba leaves out the steps that need them, and compiles sooner.
    It returns nothing, since Numba crashes if Ctrl-C arrives while it builds a named tuple.
    """
    q, k = target.columns.shape
    errors = np.zeros(q)
    for j in range(q):
        for i in range(k):
            errors[j] += target.columns[j, i] ** 2
        errors[j] = 1 / np.sqrt(errors[j])  # The standard error given the others, over σ.
    sds, mean, residual, U = np.empty(q), np.empty(q), np.empty(k), np.empty(target.gram.shape)
    scratch, (x, v, point) = (np.empty(q, np.intp), np.empty(k)), state
    for sweep in range(len(draws)):
        rate = 1 / mixture_scales(widths, point[0], point[1])[0]
        for j in range(len(x)):
            v[j], mean[j] = mixing.draw_variance(x[j] * rate, v[j], target.relaxation, rng), x[j]
        if buffers is not None and target.collapsed_variances:
            move_variances(target, mixing, widths, state, buffers, rng)
        if len(target.gram) and not len(target.collapsed_moves):
            fill_sds(widths, v, point[0], point[1], sds)
            draw_by_precision(target, sds, x, mean, np.exp(point[0]), U, residual, rng)
        elif buffers is not None:
            draw_by_rows(target, mixing, widths, priors, state, mean, buffers, rng)
        for j in range(len(x)):
            draws[sweep, j], means[sweep, j] = x[j], mean[j]
        for j in range(variances.shape[1]):
            variances[sweep, j] = v[j]
        points[sweep, 0], points[sweep, 1] = point[0], point[1]

        passing = target.pass_chance == 1 or rng.random() < target.pass_chance
        if not passing and len(target.references) == 2:
            rss = target.rss + _fill_residual(target.columns, target.z, x, residual)
            overrelax_scales(target, mixing, widths, priors, state, rss, rng)
        for _ in range(target.passes * passing):
            _fill_residual(target.columns, target.z, x, residual)
            _move_each(target, mixing, widths, errors, state, residual, rng)
            if len(target.slow_directions.members):
                move_along(target.slow_directions, mixing, widths, state, residual, rng)
            if len(target.rivals):
                swap_rivals(target.rivals, target.columns, mixing, widths, state, residual, rng)
            _move_scales(target, mixing, widths, priors, errors, state, residual, scratch, rng)


@vectorised
def _fill_residual(columns: Array, z: Array, x: Array, residual: Array) -> float:
    """With z − Ax. Returns its squared length."""
    for i in range(len(z)):
        residual[i] = z[i]
    for j in range(len(x)):
        coefficient = x[j]
        for i in range(len(z)):
            residual[i] -= coefficient * columns[j, i]
    total = 0.0
    for i in range(len(z)):
        total += residual[i] ** 2
    return total


@vectorised
def _move_each(
    target: Target,
    mixing: Mixing,
    widths: Widths,
    errors: Array,
    state: State,
    residual: Array,
    rng: np.random.Generator,
) -> None:
    """Update each x_j and v_j together, given the others. Updates z − Ax too.

    Where p(x | v) is very narrow, only this step moves x.
    """
    (x, v, point), columns = state, target.columns
    sigma, (q, k) = np.exp(point[0]), columns.shape
    multiplier, g = mixture_scales(widths, point[0], point[1])
    rate = 1 / multiplier
    for j in range(widths.n_gaussian, q):
        centre, width = 0.0, FLAT_WIDTH
        if errors[j] < math.inf:
            total = 0.0
            for i in range(k):
                total += columns[j, i] * residual[i]
            centre = (x[j] + total * errors[j] ** 2) * rate
            width = sigma * errors[j] * rate
        rho = (g * widths.inverse_slabs[j]) ** 2
        xi, v[j] = mixing.draw_coefficient(centre, width, v[j], rho, rng)
        step, x[j] = xi * multiplier - x[j], xi * multiplier
        for i in range(k):
            residual[i] -= step * columns[j, i]


@vectorised
def _move_scales(
    target: Target,
    mixing: Mixing,
    widths: Widths,
    priors: ScalePriors,
    errors: Array,
    state: State,
    residual: Array,
    scratch: tuple[np.ndarray, Array],
    rng: np.random.Generator,
) -> None:
    """Update σ and τ given x; then κ and x together, to avoid the funnel. `residual` goes stale.

    Under a heavy-tailed prior, clear effects would pin κ there. So each x_j takes part with the
    probability exp(−z²/2), for z its size in standard errors, and the move is given that choice.
    """
    (x, _, point), columns, (stretched, fit) = state, target.columns, scratch
    tied, rss = 1 if priors.relative and not target.learn_scale else 0, target.rss
    for i in range(len(residual)):
        rss, fit[i] = rss + residual[i] ** 2, target.z[i] - residual[i]
    for j in range(len(x)):
        stretched[j] = 0
    for direction in ((1, tied), (0, 1)):
        if target.learn_sigma if direction[0] else target.learn_scale and mixing.log_concave:
            terms = (rss * np.exp(-2 * point[0]), 0.0, 0.0)
            slice_scales(mixing, widths, priors, state, direction, stretched, target.df, terms, rng)
    if not (target.learn_sigma if tied else target.learn_scale):
        return
    precision, choosing, chosen = np.exp(-2 * point[0]), not (tied or mixing.log_concave), 0.0
    for j in range(len(x)):
        stretched[j] = widths.powers[j, 1]
        if stretched[j] and choosing:
            square = (x[j] / errors[j]) ** 2
            stretched[j] = square * precision < 2 * rng.standard_exponential()
            chosen += stretched[j] * square
        for i in range(0 if stretched[j] else len(fit)):
            fit[i] -= x[j] * columns[j, i]
    cross, fitted = -chosen, chosen
    for i in range(len(fit)):
        cross, fitted = cross + fit[i] * residual[i], fitted + fit[i] ** 2
    terms = (rss * precision, -2 * cross * precision, fitted * precision)
    slice_scales(mixing, widths, priors, state, (tied, 1), stretched, target.df, terms, rng)

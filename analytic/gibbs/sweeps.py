"""The compiled Gibbs sweep, for x_j | v_j ~ N(0, κ²v_j) with v_j exponential of mean 2."""

import math

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..bayesian_lasso import two_piece
from ..kernels import vectorised
from .gaussian_step import draw_by_precision, draw_by_rows
from .scale_moves import ScalePriors, slice_scales
from .slow_directions import move_along
from .target import Target

_latent_variance = kernel(two_piece.latent_variance)


@kernel
def run(
    target: Target,
    priors: ScalePriors,
    start: tuple[Array, Array],
    rng: np.random.Generator,
    draws: Array,
    means: Array,
    points: Array,
) -> tuple[Array, Array]:
    """Fill `draws`, `means` and `points`, one row per sweep. Returns the last state."""
    x, point = start[0].copy(), start[1].copy()
    q, k = target.columns.shape
    B, K, U = np.empty((q, k)), np.zeros((k, k)), np.zeros((k, k))
    widths, mean, squares, residual = np.empty(q), np.empty(q), np.zeros(q), np.empty(k)
    for j in range(q):
        for i in range(k):
            squares[j] += target.columns[j, i] ** 2

    for sweep in range(len(draws)):
        sigma, kappa = math.exp(point[0]), math.exp(point[1])
        for j in range(q):
            v = _latent_variance(abs(x[j]) / kappa, rng.standard_normal(), rng.random())
            widths[j], mean[j] = 1.0 if j < target.n_gaussian else kappa * math.sqrt(v), x[j]
        if len(target.gram) and not target.ratio_slice_width:
            draw_by_precision(target, widths, x, mean, sigma, U, residual, rng)
        else:
            draw_by_rows(target, priors, widths, x, mean, point, (B, K, U), rng)
        for j in range(q):
            draws[sweep, j], means[sweep, j] = x[j], mean[j]
        points[sweep, 0], points[sweep, 1] = point[0], point[1]

        _move_each(target, squares, x, point, residual, rng)
        if len(target.slow_directions.members):
            move_along(target.slow_directions, x, point, residual, rng)
        _move_scales(target, priors, x, point, residual, rng)
    return x, point


@vectorised
def _move_each(
    target: Target,
    squares: Array,
    x: Array,
    point: Array,
    residual: Array,
    rng: np.random.Generator,
) -> None:
    """Draw each x_j given the others, with v integrated out (Hans). Sets `residual` to z − Ax.

    Where prior and data conflict, p(x | v) is very narrow, and only this step moves x.
    """
    columns, sigma, kappa = target.columns, math.exp(point[0]), math.exp(point[1])
    q, k = columns.shape
    for i in range(k):
        residual[i] = target.z[i]
    for j in range(q):
        old = x[j]
        for i in range(k):
            residual[i] -= old * columns[j, i]
    for j in range(target.n_gaussian, q):
        if squares[j] > 0:
            total = 0.0
            for i in range(k):
                total += columns[j, i] * residual[i]
            width = sigma / math.sqrt(squares[j])
            new = width * draw_two_piece((x[j] + total / squares[j]) / width, width / kappa, rng)
            step, x[j] = new - x[j], new
            for i in range(k):
                residual[i] -= step * columns[j, i]


@kernel(inline="always")
def draw_two_piece(centre: float, rate: float, rng: np.random.Generator) -> float:
    """A draw from p(t) ∝ exp(−(t − centre)²/2 − rate·|t|), by rejection. Over 1/3 are accepted."""
    sign, c = math.copysign(1.0, centre), abs(centre) - rate
    while c > 0:  # The heavier side's Gaussian lies above the other side.
        t = c + rng.standard_normal()
        if t > 0 or rng.standard_exponential() > -2 * rate * t:
            return sign * t
    peak = 2 / (math.sqrt(c * c + 4) - c)
    while True:  # Robert's exponential bound on the heavier side, mirrored.
        t, flip = peak * rng.standard_exponential(), rng.random() < 0.5
        if rng.standard_exponential() > (t - peak) ** 2 / 2 + flip * 2 * abs(centre) * t:
            return -sign * t if flip else sign * t


@kernel
def _move_scales(
    target: Target,
    priors: ScalePriors,
    x: Array,
    point: Array,
    residual: Array,
    rng: np.random.Generator,
) -> None:
    """Update σ and τ given x, with v integrated out; then κ and x together, to avoid the funnel."""
    count, l1_norm = len(x) - target.n_gaussian, 0.0
    for j in range(target.n_gaussian, len(x)):
        l1_norm += abs(x[j])
    rss, cross, fitted = target.rss, 0.0, 0.0
    for i in range(len(residual)):
        fit = target.z[i] - residual[i]
        rss, cross, fitted = rss + residual[i] ** 2, cross + fit * residual[i], fitted + fit**2
    tied = 1.0 if priors.relative and not target.learn_scale else 0.0
    for direction in ((1.0, tied, 0.0), (0.0, 1.0, 0.0), (tied, 1.0, 1.0)):
        of_sigma, of_kappa, of_x = direction
        if target.learn_sigma if of_sigma else target.learn_scale:
            power = count * (of_x - of_kappa) - target.df * of_sigma
            precision = math.exp(-2 * point[0])
            squares = (rss * precision, -2 * cross * precision, fitted * precision)
            stretch = slice_scales(
                priors, point, direction, power, squares, l1_norm / math.exp(point[1]), rng
            )
            for j in range(len(x)):
                x[j] *= stretch

"""The compiled Gibbs sweep, for x_j | v_j ~ N(0, κ²v_j) with v_j exponential of mean 2.

Everything is in the k × k form. With B = A·diag(√v)·κ/σ, z/σ is N(0, I + BBᵀ) once x is
integrated out, so a sweep costs O(k²q) and makes no q × q matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from twinreg.analytic.bayesian_lasso import two_piece
from twinreg.analytic.bayesian_lasso.lapack import cholesky, gram
from twinreg.analytic.bayesian_lasso.ridges import Ridges, move_along
from twinreg.analytic.bayesian_lasso.scale_moves import MOST_SHRINKS, ScalePriors, log_prior, slide
from twinreg.problem.compiled import kernel
from twinreg.problem.rows import Array

_vectorised = kernel(fastmath={"reassoc", "contract"})
_latent_variance = kernel(two_piece.latent_variance)


class Target(NamedTuple):
    """A Reduced problem, with A by columns.

    Attributes:
        bracket: the width of the slice on log κ/σ with x integrated out, or 0 to leave it out.
    """

    columns: Array
    z: Array
    rss: float
    rows: float
    gaussians: int
    learn_sigma: bool
    learn_scale: bool
    bracket: float
    ridges: Ridges


@kernel
def run(
    target: Target,
    priors: ScalePriors,
    x: Array,
    point: Array,
    rng: np.random.Generator,
    draws: Array,
    means: Array,
    points: Array,
) -> None:
    """Advance x and (log σ, log κ) in place, noting each x, its conditional mean and its point."""
    columns, relative = target.columns, priors.relative
    q, k = columns.shape
    B, K, U = np.empty((q, k)), np.zeros((k, k)), np.zeros((k, k))
    widths, unit, squares = np.empty(q), np.empty(q), np.zeros(q)
    data, work, residual = np.empty(k), np.empty(k), np.empty(k)
    for j in range(q):
        for i in range(k):
            squares[j] += columns[j, i] ** 2

    for sweep in range(len(draws)):
        sigma, kappa = math.exp(point[0]), math.exp(point[1])
        for j in range(q):
            v = _latent_variance(abs(x[j]) / kappa, rng.standard_normal(), rng.random())
            widths[j] = 1.0 if j < target.gaussians else kappa * math.sqrt(v)
            factor = widths[j] / sigma
            for i in range(k):
                B[j, i] = columns[j, i] * factor
        gram(B, K)
        log_det, misfit = _factor(target, K, 1.0, sigma, U, work)

        # Rounding can deny the factor. Given v, to stand still is then a valid move.
        if math.isfinite(log_det + misfit):
            ratio = 1.0
            if target.bracket:
                ratio, misfit = _move_ratio(target, priors, point, K, U, work, log_det, misfit, rng)
            if target.learn_sigma and (target.learn_scale or relative):
                slide(priors, point, (1.0, 1.0, 0.0), -target.rows, (misfit, 0.0, 0.0), 0.0, rng)
            sigma, growth = math.exp(point[0]), math.exp(point[1]) / kappa
            for noise in (0.0, 1.0):  # The conditional mean, then a draw.
                for j in range(q):
                    unit[j] = rng.standard_normal() if noise else 0.0
                for i in range(k):
                    data[i] = target.z[i] / sigma + (rng.standard_normal() if noise else 0.0)
                _condition(B, ratio, U, data, unit, work)
                for j in range(q):
                    means[sweep, j], x[j] = x[j], unit[j] * widths[j] * growth
        else:
            for j in range(q):
                means[sweep, j] = x[j]
        for j in range(q):
            draws[sweep, j] = x[j]
        points[sweep, 0], points[sweep, 1] = point[0], point[1]

        _move_each(target, squares, x, point, residual, rng)
        if len(target.ridges.members):
            move_along(target.ridges, x, point, residual, rng)
        _move_scales(target, priors, x, point, residual, rng)


@_vectorised
def _factor(
    target: Target, K: Array, ratio: float, sigma: float, U: Array, work: Array
) -> tuple[float, float]:
    """Factor M = I + ratio²K into U. Returns ½ log det M and (zᵀM⁻¹z + rss)/σ²."""
    k = len(K)
    for i in range(k):
        for j in range(k):
            U[i, j] = ratio * ratio * K[i, j]
        U[i, i] += 1.0
        work[i] = target.z[i] / sigma
    if not cholesky(U):
        return math.inf, math.inf
    _forward(U, work)
    log_det, misfit = 0.0, target.rss / sigma**2
    for i in range(k):
        log_det += math.log(U[i, i])
        misfit += work[i] ** 2
    return log_det, misfit


@_vectorised
def _forward(U: Array, b: Array) -> None:
    for i in range(len(b)):
        solved = b[i] / U[i, i]
        b[i] = solved
        for j in range(np.uint64(i + 1), np.uint64(len(b))):  # Unsigned indices vectorise.
            b[j] -= solved * U[i, j]


@_vectorised
def _condition(B: Array, ratio: float, U: Array, data: Array, unit: Array, work: Array) -> None:
    """unit += Cᵀ(I + CCᵀ)⁻¹(data − C·unit) for C = ratio·B. `data` is overwritten.

    From a prior draw and perturbed data, that is a posterior draw (Bhattacharya, Chakraborty and
    Mallick). It cancels where the data are far sharper than the prior, so it is then refined.
    """
    q, k = B.shape
    sharpest = 1.0
    for i in range(k):
        sharpest = max(sharpest, U[i, i])
    for _ in range(1 + int(math.log10(sharpest) / 5)):
        for i in range(k):
            work[i] = data[i]
        for j in range(q):
            weight = ratio * unit[j]
            if weight != 0:
                for i in range(k):
                    work[i] -= weight * B[j, i]
        _forward(U, work)
        for i in range(k - 1, -1, -1):
            total = work[i]
            for m in range(np.uint64(i + 1), np.uint64(k)):
                total -= U[i, m] * work[m]
            work[i] = total / U[i, i]
            data[i] -= work[i]
        for j in range(q):
            total = 0.0
            for i in range(k):
                total += B[j, i] * work[i]
            unit[j] += ratio * total


@kernel
def _move_ratio(
    target: Target,
    priors: ScalePriors,
    point: Array,
    K: Array,
    U: Array,
    work: Array,
    log_det: float,
    misfit: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Slice on κ/σ, given v alone. Returns the factor by which it grew, and the new misfit.

    Where both are unknown, σ mostly follows so as to hold the misfit, which is the ridge that wide
    data leave. Now and then σ or κ is held instead, which suits a sharp prior on either.
    """
    sigma, choice = math.exp(point[0]), rng.random()
    hold_sigma = not target.learn_sigma or (target.learn_scale and choice < 0.1)
    hold_kappa = not target.learn_scale or choice > 0.9
    level = log_prior(priors, point[0], point[1]) - log_det - misfit / 2
    level -= rng.standard_exponential()
    low = -target.bracket * rng.random()
    high = low + target.bracket
    for _ in range(MOST_SHRINKS):
        step = low + (high - low) * rng.random()
        new_log_det, new_misfit = _factor(target, K, math.exp(step), sigma, U, work)
        shift = 0.0 if hold_sigma else -step if hold_kappa else math.log(new_misfit / misfit) / 2
        new_misfit *= math.exp(-2 * shift)
        log_sigma, log_kappa = point[0] + shift, point[1] + (shift + step)
        height = log_prior(priors, log_sigma, log_kappa) - new_log_det - new_misfit / 2
        if height - target.rows * shift >= level:
            point[0], point[1] = log_sigma, log_kappa
            return math.exp(step), new_misfit
        low, high = (step, high) if step < 0 else (low, step)
    return 1.0, _factor(target, K, 1.0, sigma, U, work)[1]


@_vectorised
def _move_each(
    target: Target,
    squares: Array,
    x: Array,
    point: Array,
    residual: Array,
    rng: np.random.Generator,
) -> None:
    """Draw each x_j given the others, with v integrated out (Hans), and leave z − Ax.

    Where prior and data pull hard against each other, v pins x, and only this step moves it.
    """
    columns, sigma, kappa = target.columns, math.exp(point[0]), math.exp(point[1])
    q, k = columns.shape
    for i in range(k):
        residual[i] = target.z[i]
    for j in range(q):
        old = x[j]
        for i in range(k):
            residual[i] -= old * columns[j, i]
    for j in range(target.gaussians, q):
        if squares[j] > 0:
            total = 0.0
            for i in range(k):
                total += columns[j, i] * residual[i]
            width = sigma / math.sqrt(squares[j])
            new = width * _two_piece((x[j] + total / squares[j]) / width, width / kappa, rng)
            step, x[j] = new - x[j], new
            for i in range(k):
                residual[i] -= step * columns[j, i]


@kernel
def _two_piece(centre: float, rate: float, rng: np.random.Generator) -> float:
    """A draw from the density ∝ exp(−(t − centre)²/2 − rate·|t|)."""
    sign, c = math.copysign(1.0, centre), abs(centre) - rate
    if c < 9:  # Beyond that, the far side's share is below rounding.
        near, far = _half_line_mass(c), _half_line_mass(-abs(centre) - rate)
        if rng.random() * (near + far) < far:
            sign, c = -sign, -abs(centre) - rate
    if c > 0:
        t = -1.0
        while t < 0:
            t = c + rng.standard_normal()
        return sign * t
    peak = 2 / (math.sqrt(c * c + 4) - c)  # Robert's exponential proposal.
    t = peak * rng.standard_exponential()
    while 2 * rng.standard_exponential() < (t - peak) ** 2:
        t = peak * rng.standard_exponential()
    return sign * t


@kernel(inline="always")
def _half_line_mass(c: float) -> float:
    """∫₀^∞ exp(ct − t²/2) dt."""
    if c > -30:
        return math.sqrt(math.pi / 2) * math.exp(c * c / 2) * math.erfc(-c / math.sqrt(2))
    return -1 / (c + 1 / (c + 2 / (c + 3 / (c + 4 / (c + 5 / c)))))


@kernel
def _move_scales(
    target: Target,
    priors: ScalePriors,
    x: Array,
    point: Array,
    residual: Array,
    rng: np.random.Generator,
) -> None:
    """Move σ and τ given x, with v integrated out; then κ and x together, which has no funnel."""
    count, size = len(x) - target.gaussians, 0.0
    for j in range(target.gaussians, len(x)):
        size += abs(x[j])
    left, cross, fitted = target.rss, 0.0, 0.0
    for i in range(len(residual)):
        fit = target.z[i] - residual[i]
        left, cross, fitted = left + residual[i] ** 2, cross + fit * residual[i], fitted + fit**2
    tied = 1.0 if priors.relative and not target.learn_scale else 0.0
    for direction in ((1.0, tied, 0.0), (0.0, 1.0, 0.0), (tied, 1.0, 1.0)):
        of_sigma, of_kappa, of_x = direction
        if target.learn_sigma if of_sigma else target.learn_scale:
            power = count * (of_x - of_kappa) - target.rows * of_sigma
            precision = math.exp(-2 * point[0])
            squares = (left * precision, -2 * cross * precision, fitted * precision)
            stretch = slide(
                priors, point, direction, power, squares, size / math.exp(point[1]), rng
            )
            for j in range(len(x)):
                x[j] *= stretch

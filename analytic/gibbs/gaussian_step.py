"""The conjugate step: x given its prior widths κ√v, which makes it Gaussian.

Either form notes the conditional mean and overwrites x with a draw. If rounding denies the
Cholesky factor it leaves both alone, which given v is a valid move too.
"""

import math

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..kernels import cholesky, gram, solve_upper, solve_upper_transposed, vectorised
from .scale_moves import MAX_SHRINKS, ScalePriors, log_prior, slide
from .target import Target


@vectorised
def draw_by_precision(
    target: Target,
    widths: Array,
    x: Array,
    mean: Array,
    sigma: float,
    U: Array,
    work: Array,
    rng: np.random.Generator,
) -> None:
    """From σ² times the precision, AᵀA + diag(σ/widths)², as a Newton step from today's x."""
    gram, q = target.gram, len(x)
    for i in range(q):
        total, prior = 0.0, (sigma / widths[i]) ** 2
        for j in range(q):
            U[i, j] = gram[i, j]
            total += gram[i, j] * (target.least_squares[j] - x[j])
        U[i, i] += prior
        work[i] = total - prior * x[i]
    if cholesky(U):
        solve_upper_transposed(U, work)
        for i in range(q):
            mean[i] = work[i]
            work[i] += sigma * rng.standard_normal()
        solve_upper(U, mean)
        solve_upper(U, work)
        for i in range(q):
            mean[i] += x[i]
            x[i] += work[i]


@kernel
def draw_by_rows(
    target: Target,
    priors: ScalePriors,
    widths: Array,
    x: Array,
    mean: Array,
    point: Array,
    space: tuple[Array, Array, Array],
    rng: np.random.Generator,
) -> None:
    """In O(k²q), after moving σ and κ with x integrated out.

    With B = A·diag(widths)/σ, z/σ is N(0, I + BBᵀ), so no q × q matrix is needed.
    """
    (B, K, U), (q, k) = space, target.columns.shape
    unit, data, work = np.empty(q), np.empty(k), np.empty(k)
    sigma, log_kappa = math.exp(point[0]), point[1]
    for j in range(q):
        factor = widths[j] / sigma
        for i in range(k):
            B[j, i] = target.columns[j, i] * factor
    gram(B, K)
    log_det, misfit = _factor(target, K, 1.0, sigma, U, work)
    if not math.isfinite(log_det + misfit):
        return
    ratio = 1.0
    if target.bracket:
        ratio, misfit = _move_ratio(target, priors, point, K, U, work, log_det, misfit, rng)
    if target.learn_sigma and (target.learn_scale or priors.relative):
        slide(priors, point, (1.0, 1.0, 0.0), -target.rows, (misfit, 0.0, 0.0), 0.0, rng)
    sigma, growth = math.exp(point[0]), math.exp(point[1] - log_kappa)
    for noisy in range(2):  # The conditional mean, then a draw.
        for j in range(q):
            unit[j] = rng.standard_normal() if noisy else 0.0
        for i in range(k):
            data[i] = target.z[i] / sigma + (rng.standard_normal() if noisy else 0.0)
        _condition(B, ratio, U, data, unit, work)
        for j in range(q):
            mean[j], x[j] = x[j], unit[j] * widths[j] * growth


@vectorised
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
    solve_upper_transposed(U, work)
    log_det, misfit = 0.0, target.rss / sigma**2
    for i in range(k):
        log_det += math.log(U[i, i])
        misfit += work[i] ** 2
    return log_det, misfit


@vectorised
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
        solve_upper_transposed(U, work)
        solve_upper(U, work)
        for i in range(k):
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
    for _ in range(MAX_SHRINKS):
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

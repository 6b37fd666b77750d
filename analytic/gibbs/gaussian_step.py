"""The Gibbs step for the coefficients x, which are Gaussian given their latent variances v.

Both forms write the conditional mean to `mean` and a draw to x. If the Cholesky factorisation
fails, they leave both unchanged, which is also a valid move given v. Both can over-relax.
"""

import math

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..kernels import cholesky, gram, solve_upper, solve_upper_transposed, vectorised
from .mixing import Mixing
from .overrelaxation import propose, relax
from .scale_moves import MAX_SHRINKS, ScalePriors, log_prior, slice_scales
from .target import State, Target, Widths, fill_sds, log_normalisers, mixture_scales

# Where a prior variance exceeds the likelihood's by more, a rank-one update loses too many digits.
_MAX_VARIANCE_RATIO = 1e6

# Room for Bᵀ, K = BBᵀ and the Cholesky factor U of `draw_by_rows`.
type Buffers = tuple[Array, Array, Array]


@vectorised
def draw_by_precision(
    target: Target,
    sds: Array,
    x: Array,
    mean: Array,
    sigma: float,
    U: Array,
    work: Array,
    rng: np.random.Generator,
) -> None:
    """Draw x ~ N(P⁻¹Aᵀz, σ²P⁻¹) in O(q³), where P = AᵀA + diag(σ/sds)².

    The mean is computed as a Newton step from the current x, which limits rounding error.
    """
    gram, q = target.gram, len(x)
    for i in range(q):
        total, prior = 0.0, (sigma / sds[i]) ** 2
        for j in range(q):
            U[i, j] = gram[i, j]
            total += gram[i, j] * (target.least_squares[j] - x[j])
        U[i, i] += prior
        work[i] = total - prior * x[i]
    if cholesky(U, q):
        solve_upper_transposed(U, work)
        for i in range(q):
            mean[i] = work[i]
            work[i] += sigma * relax(-work[i] / sigma, target.relaxation, rng)
        solve_upper(U, mean)
        solve_upper(U, work)
        for i in range(q):
            mean[i] += x[i]
            x[i] += work[i]


@kernel
def draw_by_rows(
    target: Target,
    mixing: Mixing,
    widths: Widths,
    priors: ScalePriors,
    state: State,
    mean: Array,
    buffers: Buffers,
    rng: np.random.Generator,
) -> None:
    """Draw x in O(k²q) for A of shape (k, q), after updating σ and κ with x integrated out.

    With B = A·diag(sds)/σ, z/σ = Bξ − e for standard normal ξ and e. So it is N(0, I + BBᵀ), and
    no q × q matrix is needed.
    """
    (x, v, point), (B, K, U), (q, k) = state, buffers, target.columns.shape
    sds, xi, noise, data = np.empty(q), np.zeros(q), np.zeros(k), np.empty(k)
    log_det, quadratic = _factor_at(target, widths, v, point[0], point[1], sds, buffers, data)
    if not math.isfinite(log_det + quadratic):
        return
    ratio, log_kappa = 1.0, point[1]
    if target.relaxation:
        _uncondition(target, state, sds, B, U, xi, noise, rng)
    if target.proportional:
        if len(target.collapsed_moves):
            ratio, quadratic = _sample_ratio(
                target, priors, point, K, U, data, log_det, quadratic, rng
            )
        if target.learn_sigma and (target.learn_scale or priors.relative):
            collapsed, none = State(x[:0], v[:0], point), np.zeros(0, np.intp)
            squares = quadratic, 0.0, 0.0
            slice_scales(mixing, widths, priors, collapsed, (1, 1), none, target.df, squares, rng)
    elif len(target.collapsed_moves):
        log_likelihood = -log_det - quadratic / 2
        _sample_scales(target, mixing, widths, priors, state, sds, buffers, log_likelihood, rng)
        log_kappa = point[1]
    sigma, growth = np.exp(point[0]), np.exp(point[1] - log_kappa)
    for j in range(q):
        xi[j], mean[j] = relax(xi[j], target.relaxation, rng), 0.0
    for i in range(k):
        noise[i], data[i] = relax(noise[i], target.relaxation, rng), target.z[i] / sigma
    _condition(B, ratio, U, data, xi, np.dot(xi, B), noise)
    _condition(B, ratio, U, data, mean, np.zeros(k), np.zeros(k))
    for j in range(q):
        x[j], mean[j] = xi[j] * sds[j] * growth, mean[j] * sds[j] * growth


@vectorised
def move_variances(
    target: Target,
    mixing: Mixing,
    widths: Widths,
    state: State,
    buffers: Buffers,
    rng: np.random.Generator,
) -> None:
    """Update each v_j with all of x integrated out, in O(k²q). x must then be drawn afresh.

    For M = I + BBᵀ and a = A_j/σ, let s = aᵀM⁻¹a and t = aᵀM⁻¹z/σ. With d its prior variance, x_j
    has the likelihood N(t/s, 1/s − d). M⁻¹ is updated in a basis where it starts as I.
    """
    (_, v, point), U, (q, k) = state, buffers[2], target.columns.shape
    sds, z, a, w, inverse = np.empty(q), np.empty(k), np.empty(k), np.empty(k), np.eye(k)
    log_det, quadratic = _factor_at(target, widths, v, point[0], point[1], sds, buffers, z)
    if not math.isfinite(log_det + quadratic):
        return
    multiplier, g = mixture_scales(widths, point[0], point[1])
    unit = multiplier * np.exp(-point[0])  # So that a is the column of ξ_j.
    for j in range(widths.n_gaussian, q):
        for i in range(k):
            a[i] = target.columns[j, i] * unit
        solve_upper_transposed(U, a)
        s, t = 0.0, 0.0
        for i in range(k):
            total = 0.0
            for other in range(k):
                total += inverse[i, other] * a[other]
            w[i], s, t = total, s + total * a[i], t + total * z[i]
        rho = (g * widths.inverse_slabs[j]) ** 2
        old = v[j] / (1 + rho * v[j])
        noise = 1 / s - old
        # Moves both into and out of the inaccurate region are refused, which keeps reversibility.
        if not old < _MAX_VARIANCE_RATIO * noise < math.inf:
            continue
        moved = mixing.draw_coefficient(t / s, np.sqrt(noise), v[j], rho, rng)[1]
        new = moved / (1 + rho * moved)
        if moved != v[j] and new < _MAX_VARIANCE_RATIO * noise:
            v[j], weight = moved, (new - old) / (s * (noise + new))
            for i in range(k):
                factor = weight * w[i]
                for other in range(k):
                    inverse[i, other] -= factor * w[other]


@kernel
def _factor_at(
    target: Target,
    widths: Widths,
    v: Array,
    log_sigma: float,
    log_kappa: float,
    sds: Array,
    buffers: Buffers,
    work: Array,
) -> tuple[float, float]:
    """Fill `sds`, B and K = BBᵀ for these scales, and then `_factor`."""
    (B, K, U), (q, k), sigma = buffers, target.columns.shape, np.exp(log_sigma)
    fill_sds(widths, v, log_sigma, log_kappa, sds)
    for j in range(q):
        factor = sds[j] / sigma
        for i in range(k):
            B[j, i] = target.columns[j, i] * factor
    gram(B, K)
    return _factor(target, K, 1.0, sigma, U, work)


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
    if not cholesky(U, k):
        return math.inf, math.inf
    solve_upper_transposed(U, work)
    log_det, quadratic = 0.0, target.rss / sigma**2
    for i in range(k):
        log_det += np.log(U[i, i])
        quadratic += work[i] ** 2
    return log_det, quadratic


@vectorised
def _condition(
    B: Array, ratio: float, U: Array, data: Array, xi: Array, fit: Array, noise: Array
) -> None:
    """Project ξ and e, which is `noise`, onto the plane Cξ − e = data, where C = ratio·B.

    From a prior draw, that is a posterior draw (Bhattacharya, Chakraborty and Mallick). It loses
    accuracy where the data dominate the prior, so it is refined iteratively. `fit` is Bξ,
    and is overwritten.
    """
    (q, k), largest_pivot = B.shape, 1.0
    for i in range(k):
        largest_pivot = max(largest_pivot, U[i, i])
    for refinement in range(1 + int(math.log10(largest_pivot) / 5)):
        gap = np.dot(xi, B) if refinement else fit
        for i in range(k):
            gap[i] = data[i] + noise[i] - ratio * gap[i]
        solve_upper_transposed(U, gap)
        solve_upper(U, gap)
        step = np.dot(B, gap)
        for i in range(k):
            noise[i] -= gap[i]
        for j in range(q):
            xi[j] += ratio * step[j]


@vectorised
def _uncondition(
    target: Target,
    state: State,
    sds: Array,
    B: Array,
    U: Array,
    xi: Array,
    noise: Array,
    rng: np.random.Generator,
) -> None:
    """Fill ξ and e with a prior draw that `_condition` would take to x.

    It is x conditioned on data drawn afresh. So it is independent of the scales, and can be kept
    while they move.
    """
    for j in range(len(xi)):
        xi[j] = state.x[j] / sds[j]
    fit, data, sigma = np.dot(xi, B), np.zeros(len(U)), np.exp(state.point[0])
    for i in range(len(U)):
        noise[i], normal = fit[i] - target.z[i] / sigma, rng.standard_normal()
        for j in range(np.uint64(i), np.uint64(len(U))):
            data[j] += normal * U[i, j]
    _condition(B, 1.0, U, data, xi, fit, noise)


@kernel
def _sample_ratio(
    target: Target,
    priors: ScalePriors,
    point: Array,
    K: Array,
    U: Array,
    work: Array,
    log_det: float,
    quadratic: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Sample κ/σ given v alone. Returns the factor by which it grew, and the new quadratic.

    If both are unknown, σ usually moves too, keeping (zᵀM⁻¹z + rss)/σ² constant, since wide data
    leave the posterior nearly flat in that direction. One slice step in ten fixes σ instead, and
    one fixes κ, which suits a concentrated prior on either.
    """
    sigma, choice, proposed, gain = np.exp(point[0]), 0.5, 0.0, 0.0
    slicing = not len(target.references) or rng.random() < target.pass_chance
    if slicing:
        choice = rng.random()
    else:
        proposed, gain = propose(point[1] - point[0], target.references, 0, target.relaxation, rng)
    fix_sigma = not target.learn_sigma or (target.learn_scale and choice < 0.1)
    fix_kappa = not target.learn_scale or choice > 0.9
    level = log_prior(priors, point[0], point[1]) - log_det - quadratic / 2
    level -= rng.standard_exponential() + gain
    low = -target.collapsed_moves[0, 2] * rng.random()
    high = low + target.collapsed_moves[0, 2]
    for _ in range(MAX_SHRINKS if slicing else 1):
        step = low + (high - low) * rng.random() if slicing else proposed
        new_log_det, new_quadratic = _factor(target, K, np.exp(step), sigma, U, work)
        shift = 0.0 if fix_sigma else -step if fix_kappa else np.log(new_quadratic / quadratic) / 2
        new_quadratic *= np.exp(-2 * shift)
        log_sigma, log_kappa = point[0] + shift, point[1] + (shift + step)
        log_density = log_prior(priors, log_sigma, log_kappa) - new_log_det - new_quadratic / 2
        if log_density - target.df * shift >= level:
            point[0], point[1] = log_sigma, log_kappa
            return np.exp(step), new_quadratic
        low, high = (step, high) if step < 0 else (low, step)
    return 1.0, _factor(target, K, 1.0, sigma, U, work)[1]


@kernel
def _sample_scales(
    target: Target,
    mixing: Mixing,
    widths: Widths,
    priors: ScalePriors,
    state: State,
    sds: Array,
    buffers: Buffers,
    log_likelihood: float,
    rng: np.random.Generator,
) -> None:
    """Slice-sample σ or κ given v alone (Johndrow, Orenstein and Bhattacharya), for any widths.

    Each value tried costs a new BBᵀ. `sds` and the buffers are left as at the new point.
    """
    (_, v, point), moves, work = state, target.collapsed_moves, np.empty(len(target.z))
    move = moves[int(rng.random() * len(moves))]
    level = log_prior(priors, point[0], point[1]) + log_likelihood - rng.standard_exponential()
    level += _log_prior_of_v(mixing, widths, v, point[0], point[1])
    low = -move[2] * rng.random()
    high = low + move[2]
    for _ in range(MAX_SHRINKS):
        step = low + (high - low) * rng.random()
        log_sigma, log_kappa = point[0] + move[0] * step, point[1] + move[1] * step
        log_det, quadratic = _factor_at(target, widths, v, log_sigma, log_kappa, sds, buffers, work)
        log_density = log_prior(priors, log_sigma, log_kappa) - log_det - quadratic / 2
        log_density += _log_prior_of_v(mixing, widths, v, log_sigma, log_kappa)
        if log_density - target.df * move[0] * step >= level:
            point[0], point[1] = log_sigma, log_kappa
            return
        low, high = (step, high) if step < 0 else (low, step)
    _factor_at(target, widths, v, point[0], point[1], sds, buffers, work)


@kernel
def _log_prior_of_v(
    mixing: Mixing, widths: Widths, v: Array, log_sigma: float, log_kappa: float
) -> float:
    """The terms that depend on the scales, which they do through a slab."""
    g = mixture_scales(widths, log_sigma, log_kappa)[1]
    total = -log_normalisers(mixing, widths, g)
    for j in range(widths.n_gaussian, len(v)):
        total += mixing.log_tilt(v[j], (g * widths.inverse_slabs[j]) ** 2)
    return total

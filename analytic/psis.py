"""Leave-one-out from draws, by Pareto-smoothed importance sampling, for many rows at once.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry, and matches ArviZ's results.
"""

# ArviZ's psislw loops over the rows in Python, which is many times as slow.

import math

import numpy as np
from scipy import special

from twinreg.common.rows import Rows
from twinreg.common.types import Array

from .exact.quadrature import log_sum_exp
from .kernels import vectorised
from .order_statistics import places_of_ranks

# So many ratios stay in the cache.
_CACHED_CELLS = 1 << 16
_MAX_LOG = 700.0
# A row is settled by a quarter of the draws if its log ratios have less than this variance.
_THINNING, _SETTLED_VARIANCE, _SETTLED_K = 4, 0.01, 0.5


def scaled_draws(beta: Array, sigma: Array) -> Array:
    """Columns (1, −β)/σ, from β as (draw, intercept and slopes)."""
    return np.ascontiguousarray(np.vstack([np.ones(len(sigma)), -beta.T]) / sigma)


def reweigh_in_two_stages(draws: Array, rows: Rows, calibration: bool) -> Array:
    """`reweigh`, with all the draws only for the rows that need them. In tall data, few do."""
    found = reweigh(np.ascontiguousarray(draws[:, ::_THINNING]), rows, calibration)
    log_density, fitted, *_, k = found
    # For normal log ratios, this difference is their variance.
    unsettled = ~((fitted - log_density < _SETTLED_VARIANCE) & (k < _SETTLED_K))
    if unsettled.any():
        found[:, unsettled] = reweigh(draws, rows[unsettled], calibration)
    return found


@np.errstate(all="ignore")
def reweigh(draws: Array, rows: Rows, calibration: bool) -> Array:
    """The fields of `LeftOut`, then Pareto's k. Without `calibration`, the mean and PIT are NaN.

    `draws` are `scaled_draws`. A draw's importance ratio is 1/p(y_i | that draw).
    """
    count, sigma, roots = draws.shape[1], 1 / draws[0], np.sqrt(rows.w)
    table = np.column_stack([rows.y, np.ones(len(rows)), rows.H]) * roots[:, None]
    blocks, log_sigma = np.array_split(table, -(-len(rows) * count // _CACHED_CELLS)), np.log(sigma)
    parts = [_raw_ratios(block @ draws, log_sigma) for block in blocks]
    log_fitted, largest, total, tail, log_tail = map(np.concatenate, zip(*parts, strict=True))
    ordered = np.exp(log_tail)
    smoothed, k = _smooth_tail(ordered)
    total += np.sum(smoothed - ordered[:, 1:], axis=1)

    # Below the tail, weight times likelihood is the same for every draw.
    log_adjustments = np.where(np.isfinite(k)[:, None], np.log(smoothed) - log_tail[:, 1:], 0.0)
    log_numerator = np.logaddexp(math.log(count - smoothed.shape[1]), log_sum_exp(log_adjustments))
    log_constant = np.log(roots / math.sqrt(math.tau))
    log_density = log_constant - largest + log_numerator - np.log(total)
    mean, pit = np.full((2, len(rows)), np.nan)
    if calibration:
        z = table @ draws
        weights = np.exp(z * z / 2 + log_sigma - largest[:, None])
        np.put_along_axis(weights, tail[:, 1:], smoothed, axis=1)
        total = weights.sum(axis=1)
        mean = rows.y - (weights * z) @ sigma / total / roots
        pit = np.vecdot(weights, special.ndtr(z)) / total
    return np.array([log_density, log_constant + log_fitted - math.log(count), mean, pit, k])


def _raw_ratios(z: Array, log_sigma: Array) -> tuple[Array, ...]:
    """Summarise the ratios r = σ·exp(z²/2), for standardised residuals z, which are overwritten.

    Returns:
        For each row: log Σ 1/r; log max r; Σ r/max r; the draws of the largest ratios, in rising
        order; and log(r/max r) at those.
    """
    logs, count = z, z.shape[1]
    _to_log_ratios(logs, log_sigma)
    largest = logs.max(axis=1)
    logs -= largest[:, None]
    tail = places_of_ranks(logs, np.arange(count - int(3 * math.sqrt(count)) - 1, count))
    sums = np.empty((2, len(z)))
    _sums_and_inverse_sums(np.exp(logs), sums)
    log_fitted = np.log(sums[1])
    if (overflow := np.isinf(log_fitted)).any():
        log_fitted[overflow] = log_sum_exp(-logs[overflow])
    return log_fitted - largest, largest, sums[0], tail, logs[np.arange(len(z))[:, None], tail]


@vectorised
def _to_log_ratios(z: Array, log_sigma: Array) -> None:
    for row in range(len(z)):
        for draw in range(len(log_sigma)):
            z[row, draw] = z[row, draw] * z[row, draw] / 2 + log_sigma[draw]


@vectorised
def _sums_and_inverse_sums(ratios: Array, sums: Array) -> None:
    for row in range(len(ratios)):
        total, inverse = 0.0, 0.0
        for draw in range(ratios.shape[1]):
            total, inverse = total + ratios[row, draw], inverse + 1 / ratios[row, draw]
        sums[0, row], sums[1, row] = total, inverse


def _smooth_tail(ordered: Array) -> tuple[Array, Array]:
    """Fit a generalised Pareto to each row's excess over its first: the quantiles, and k.

    The fit is Zhang and Stephens': the posterior mean of θ = −k/scale over a grid. Then k is
    shrunk towards 0.5 by a prior with the weight of ten draws.
    """
    threshold, excess = ordered[:, :1], ordered[:, 1:] - ordered[:, :1]
    count = excess.shape[1]
    quartile, size = excess[:, [int(count / 4 + 0.5) - 1]], 30 + math.isqrt(count)
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)
    shapes = _shapes(grid, excess)
    posterior = special.softmax(count * (np.log(-grid / shapes) - shapes), axis=1)
    theta = np.vecdot(posterior, grid)[:, None]
    shape = np.log1p(-theta * excess).mean(axis=1, keepdims=True)
    k = (count * shape + 5) / (count + 10)
    log_survival = np.log1p(-(np.arange(count) + 0.5) / count)
    quantiles = np.minimum(threshold - shape / theta / k * np.expm1(-k * log_survival), 1.0)

    # Equal ratios have no tail at all; ratios that underflow have one too heavy to fit.
    finite = np.isfinite(quantiles).all(axis=1)
    k = np.where(finite, k[:, 0], np.where(threshold[:, 0] > 0.5, -np.inf, np.inf))
    return np.where(finite[:, None], quantiles, ordered[:, 1:]), k


def _shapes(grid: Array, excess: Array) -> Array:
    """The mean of log(1 − θ·excess) at each θ, as the log of a product unless that overflows."""
    products = np.empty(grid.shape)
    _multiply_out(grid, excess, products)
    sums = np.log(products)
    row, point = np.nonzero(~(np.abs(sums) < _MAX_LOG))
    sums[row, point] = np.log1p(-grid[row, point, None] * excess[row]).sum(axis=1)
    return sums / excess.shape[1]


@vectorised
def _multiply_out(grid: Array, excess: Array, products: Array) -> None:
    for row in range(len(grid)):
        for point in range(grid.shape[1]):
            product, theta = 1.0, grid[row, point]
            for i in range(excess.shape[1]):
                product *= 1 - theta * excess[row, i]
            products[row, point] = product

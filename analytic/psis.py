"""Leave-one-out from draws, by Pareto-smoothed importance sampling, for many rows at once.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry, and matches ArviZ's results.
"""

# ArviZ's psislw loops over the rows in Python, which makes loo() three to four times as slow.

import math

import numpy as np
from scipy import special

from twinreg.common.rows import Rows
from twinreg.common.types import Array

from .exact.quadrature import log_sum_exp


@np.errstate(all="ignore")
def reweigh(beta: Array, sigma: Array, rows: Rows, calibration: bool) -> Array:
    """The fields of `LeftOut`, then Pareto's k. Without `calibration`, the PIT is left as NaN.

    `beta` is (intercept and slopes, draw). A draw's importance ratio is 1/p(y_i | that draw).
    """
    mu = np.dot(rows.H, beta[1:]) + beta[0]
    z = (rows.y[:, None] - mu) * np.outer(np.sqrt(rows.w), 1 / sigma)
    log_ratios = 0.5 * z**2 + np.log(sigma)
    log_constant = 0.5 * np.log(rows.w / (2 * math.pi))
    fitted = log_constant + log_sum_exp(-log_ratios) - math.log(len(sigma))

    largest = log_ratios.max(axis=1)
    log_ratios -= largest[:, None]
    weights, count = np.exp(log_ratios), int(3 * math.sqrt(len(sigma)))
    row = np.arange(len(rows))[:, None]
    tail = np.argpartition(log_ratios, -count - 1, axis=1)[:, -count - 1 :]
    tail = tail[row, np.argsort(log_ratios[row, tail], axis=1)]
    smoothed, k = _smooth_tail(weights[row, tail])
    weights[row, tail[:, 1:]] = smoothed
    total = weights.sum(axis=1)

    # Below the tail, weight times likelihood is the same for every draw.
    log_adjustments = np.where(
        np.isfinite(k)[:, None], np.log(smoothed) - log_ratios[row, tail[:, 1:]], 0.0
    )
    log_numerator = np.logaddexp(math.log(len(sigma) - count), log_sum_exp(log_adjustments))
    below = np.vecdot(weights, special.ndtr(z)) if calibration else np.full(len(rows), np.nan)
    log_density = log_constant - largest + log_numerator - np.log(total)
    return np.array([log_density, fitted, np.vecdot(weights, mu) / total, below / total, k])


def _smooth_tail(ordered: Array) -> tuple[Array, Array]:
    """Fit a generalised Pareto to each row's excess over its first: the quantiles, and k.

    The fit is Zhang and Stephens': the posterior mean of θ = −k/scale over a grid. Then k is
    shrunk towards 0.5 by a prior with the weight of ten draws.
    """
    threshold, excess = ordered[:, :1], ordered[:, 1:] - ordered[:, :1]
    count = excess.shape[1]
    quartile, size = excess[:, [int(count / 4 + 0.5) - 1]], 30 + math.isqrt(count)
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, :, None] * excess[:, None]).mean(axis=2)
    posterior = special.softmax(count * (np.log(-grid / shapes) - shapes), axis=1)
    theta = np.vecdot(posterior, grid)[:, None]
    shape = np.log1p(-theta * excess).mean(axis=1, keepdims=True)
    k = (count * shape + 5) / (count + 10)
    survival = 1 - (np.arange(count) + 0.5) / count
    quantiles = np.minimum(threshold - shape / theta * (survival**-k - 1) / k, 1.0)

    # Equal ratios have no tail at all; ratios that underflow have one too heavy to fit.
    finite = np.isfinite(quantiles).all(axis=1)
    k = np.where(finite, k[:, 0], np.where(threshold[:, 0] > 0.5, -np.inf, np.inf))
    return np.where(finite[:, None], quantiles, ordered[:, 1:]), k

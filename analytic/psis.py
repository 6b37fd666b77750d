"""Leave-one-out from draws, by Pareto-smoothed importance sampling, for many rows at once.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry, and gives ArviZ's numbers.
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
    line = np.dot(rows.H, beta[1:]) + beta[0]
    z = (rows.y[:, None] - line) * np.outer(np.sqrt(rows.w), 1 / sigma)
    log_ratios = 0.5 * z**2 + np.log(sigma)
    unit = 0.5 * np.log(rows.w / (2 * math.pi))
    fitted = unit + log_sum_exp(-log_ratios) - math.log(len(sigma))

    top = log_ratios.max(axis=1)
    log_ratios -= top[:, None]
    weights, count = np.exp(log_ratios), int(3 * math.sqrt(len(sigma)))
    each = np.arange(len(rows))[:, None]
    tail = np.argpartition(log_ratios, -count - 1, axis=1)[:, -count - 1 :]
    tail = tail[each, np.argsort(log_ratios[each, tail], axis=1)]
    smoothed, k = _smooth(weights[each, tail])
    weights[each, tail[:, 1:]] = smoothed
    total = weights.sum(axis=1)

    # Below the tail, weight times likelihood is the same for every draw.
    gains = np.where(np.isfinite(k)[:, None], np.log(smoothed) - log_ratios[each, tail[:, 1:]], 0.0)
    products = np.logaddexp(math.log(len(sigma) - count), log_sum_exp(gains))
    below = np.vecdot(weights, special.ndtr(z)) if calibration else np.full(len(rows), np.nan)
    log_density = unit - top + products - np.log(total)
    return np.array([log_density, fitted, np.vecdot(weights, line) / total, below / total, k])


def _smooth(ordered: Array) -> tuple[Array, Array]:
    """All but the first of each row, as the quantiles of a generalised Pareto fit, and its k.

    The fit is Zhang and Stephens': the posterior mean of θ = −k/scale over a grid. It is then
    drawn towards k = 0.5 by the worth of ten draws.
    """
    floor, excess = ordered[:, :1], ordered[:, 1:] - ordered[:, :1]
    count = excess.shape[1]
    quartile, size = excess[:, [int(count / 4 + 0.5) - 1]], 30 + math.isqrt(count)
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, :, None] * excess[:, None]).mean(axis=2)
    shares = special.softmax(count * (np.log(-grid / shapes) - shapes), axis=1)
    theta = np.vecdot(shares, grid)[:, None]
    shape = np.log1p(-theta * excess).mean(axis=1, keepdims=True)
    k = (count * shape + 5) / (count + 10)
    survival = 1 - (np.arange(count) + 0.5) / count
    quantiles = np.minimum(floor - shape / theta * (survival**-k - 1) / k, 1.0)

    # Equal ratios have no tail at all; ratios that underflow have one too heavy to fit.
    fits = np.isfinite(quantiles).all(axis=1)
    k = np.where(fits, k[:, 0], np.where(floor[:, 0] > 0.5, -np.inf, np.inf))
    return np.where(fits[:, None], quantiles, ordered[:, 1:]), k

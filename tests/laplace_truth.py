"""The Laplace posterior of one or two shrunk columns, by brute force on the raw rows."""

from types import SimpleNamespace

import numpy as np
from scipy import special

from twinreg.common.rows import Rows
from twinreg.problem.formulate import formulate
from twinreg.problem.priors.gaussian import Normal
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.stated import StatedPriors
from twinreg.problem.stats.accumulate import compute_stats


def problem_of(X, y, prior, sigma=None, intercept=True, weights=None):
    summary = compute_stats(Rows(np.reshape(X, (len(y), -1)).astype(float), np.array(y), weights))
    names = [f"x{j}" for j in range(summary.p)]
    return formulate(StatedPriors.of(prior, intercept, sigma), summary, names)


def correlated(n, p, correlation=0.7, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X + 0.5, 1 + 0.8 * X[:, 0] + rng.standard_normal(n)


def gauss_rule(edges, order):
    nodes, weights = np.polynomial.legendre.leggauss(order)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()


def _log_grid(prior, low, high, count):
    if not isinstance(prior, ScalePrior):
        return np.array([prior]), np.zeros(1)
    logs, step = np.linspace(low, high, count, retstep=True)
    return np.exp(logs), prior.log_density_of_log(logs) + np.log(step)


def brute_force(X, y, prior, sigma=None, intercept=True, weights=None, order=6, reach=8.0):
    """Shrunk slopes on a grid, σ and τ on grids, and Gaussian coefficients by normal equations."""
    stated, (n, p) = StatedPriors.of(prior, intercept, sigma), X.shape
    w = np.ones(n) if weights is None else weights
    widths, scale = (prior.scale, 1.0) if np.ndim(prior.scale) else (np.ones(p), prior.scale)
    widths = np.array(widths)
    if prior.standardize:
        centred = X - (w @ X / w.sum() if stated.intercept else 0)
        widths = widths / np.sqrt(w @ centred**2 / n)
    if stated.intercept is not None:
        X, widths = np.column_stack([np.ones(n), X]), np.r_[np.inf, widths]
    shrunk = np.isfinite(widths)
    F = X[:, ~shrunk]

    side = np.r_[np.geomspace(1e-4, 0.15, 6), np.linspace(0.3, 2, 7), np.geomspace(2.5, reach, 6)]
    nodes, cells = gauss_rule(np.r_[-side[::-1], 0, side], order)
    index = np.indices([len(nodes)] * shrunk.sum()).reshape(shrunk.sum(), -1).T
    slopes, cells = nodes[index], cells[index].prod(axis=1)
    left, size = y - slopes @ X[:, shrunk].T, np.abs(slopes) @ (1 / widths[shrunk])
    sizes, by_size = np.unique(size, return_inverse=True)
    sigmas, of_sigma = _log_grid(stated.sigma, -4, 3, 71)
    scales, of_scale = _log_grid(scale, -10, 6, 41)

    masses, beta, total = [], np.empty((len(slopes), X.shape[1])), 0.0
    first, second, parts = 0.0, 0.0, []
    for s, log_weight in zip(sigmas, of_sigma, strict=True):
        precision, linear = F.T * w @ F / s**2, left * w @ F / s**2
        log = np.sum(np.log(w / (2 * np.pi * s**2))) / 2 - left**2 @ w / s**2 / 2 + log_weight
        if isinstance(stated.intercept, Normal):
            mean, sd = stated.intercept.mean, stated.intercept.sd * (s if prior.relative else 1)
            precision[0, 0] += sd**-2
            linear[:, 0] += mean / sd**2
            log -= (mean / sd) ** 2 / 2 + np.log(2 * np.pi * sd**2) / 2
        cov = np.linalg.inv(precision)
        beta[:, shrunk], beta[:, ~shrunk] = slopes, linear @ cov
        log += np.sum(linear * beta[:, ~shrunk], 1) / 2 + np.linalg.slogdet(2 * np.pi * cov)[1] / 2
        kappas = scales * (s if prior.relative else 1)
        constants = of_scale - np.log(2 * np.outer(kappas, widths[shrunk])).sum(axis=1)
        laplace, likelihood = np.exp(constants - np.outer(sizes, 1 / kappas)), np.exp(log) * cells
        masses.append(np.bincount(by_size, likelihood) @ laplace)
        mass = likelihood * laplace.sum(axis=1)[by_size]
        moment = beta.T * mass @ beta
        moment[np.ix_(~shrunk, ~shrunk)] += mass.sum() * cov
        total, first, second = total + mass.sum(), first + mass @ beta, second + moment
        parts = mass

    def cdf(row, value, noise=0.0):
        """Of rowᵀβ plus Gaussian noise, for known σ. The grid does not resolve a bare step."""
        sd = np.sqrt(row[~shrunk] @ cov @ row[~shrunk] + noise**2)
        return parts @ special.ndtr((value - beta @ row) / sd) / total

    masses, mean = np.array(masses) / total, first / total
    return SimpleNamespace(
        mean=mean,
        cov=second / total - np.outer(mean, mean),
        log_evidence=np.log(total),
        log_scales=[masses.sum(axis=1) @ np.log(sigmas), masses.sum(axis=0) @ np.log(scales)],
        above_zero=parts @ (slopes > 0) / total,
        cdf=cdf,
    )


def z_scores(draws, expected):
    """How far each mean of (chain, draw, …) is from `expected`, by the spread of batch means."""
    batches = np.array([part.mean(axis=0) for chain in draws for part in np.array_split(chain, 25)])
    return (draws.mean(axis=(0, 1)) - expected) / batches.std(axis=0, ddof=1) * len(batches) ** 0.5


def assert_agrees(solution, mean, cov, log_evidence=None, truth_error=0.0):
    """Rao-Blackwellised moments, raw draws and the evidence, each within 4.5 standard errors."""
    sd, beta = np.sqrt(np.diag(cov)), solution.chains.beta
    error = np.hypot(solution.mcse, max(truth_error, 1e-6) * sd)
    assert (np.abs(solution.coefficients.mean - mean) < 4.5 * error).all()
    assert np.abs(z_scores(beta, mean)).max() < 4.5
    products = (beta - mean)[..., None] * (beta - mean)[..., None, :]
    assert np.abs(z_scores(products, cov)).max() < 4.5
    assert np.abs(z_scores(products - products.mean((0, 1)) + solution.cov, cov)).max() < 4.5
    np.testing.assert_allclose(np.diag(solution.cov), solution.coefficients.sd**2, rtol=1e-8)
    if log_evidence is not None:
        error = np.hypot(solution.log_evidence_se, max(truth_error, 1e-5))
        assert abs(solution.log_evidence - log_evidence) < 4.5 * error < 0.5

"""Plain `pm.sample` on `to_pymc()` finds the mean and covariance that the textbook writes down."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special

import twinreg as tr

rng = np.random.default_rng(3)
n, p, sigma = 30, 3, 0.8
H = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1)) + 0.3
y = H @ [1.0, 0.0, -0.6] + sigma * rng.normal(size=n)
LIMIT = 4.5  # standard errors


def flat():
    """β | y ~ N((HᵀH)⁻¹Hᵀy, σ²(HᵀH)⁻¹)."""
    cov = sigma**2 * np.linalg.inv(H.T @ H)
    return (
        tr.Regression(H, y, prior=tr.Flat(), sigma=sigma, intercept=None),
        cov @ H.T @ y / sigma**2,
        cov,
    )


def gaussian():
    """C = (Σ⁻¹ + HᵀH/σ²)⁻¹ and m = C(Σ⁻¹μ + Hᵀy/σ²)."""
    mu, Sigma = np.array([0.5, -0.5, 0.2]), 0.03 * (np.eye(p) + 0.4)
    cov = np.linalg.inv(np.linalg.inv(Sigma) + H.T @ H / sigma**2)
    mean = cov @ (np.linalg.inv(Sigma) @ mu + H.T @ y / sigma**2)
    return (
        tr.Regression(H, y, prior=tr.Normal(mu, cov=Sigma), sigma=sigma, intercept=None),
        mean,
        cov,
    )


def default():
    """The same, with a flat intercept and Σ = (S_yy + nσ²)(HᵀH)⁻¹ for the centred columns."""
    X, centred = np.column_stack([np.ones(n), H]), H - H.mean(axis=0)
    precision = np.pad(centred.T @ centred / (n * y.var() + n * sigma**2), (1, 0))
    cov = np.linalg.inv(precision + X.T @ X / sigma**2)
    return tr.Regression(H, y, sigma=sigma), cov @ X.T @ y / sigma**2, cov


def unknown_sigma():
    """Under Jeffreys' prior, Student t with ν = n − p: the covariance is RSS/(ν − 2)·(HᵀH)⁻¹."""
    mean, (rss,), *_ = np.linalg.lstsq(H, y)
    cov = rss / (n - p - 2) * np.linalg.inv(H.T @ H)
    return tr.Regression(H, y, prior=tr.Flat(), intercept=None), mean, cov


def laplace():
    """p(β | y) ∝ exp(−‖y − Hβ‖²/2σ² − ‖β‖₁/b), summed on a grid over two coefficients."""
    b, axis = 0.1, np.linspace(-2, 2, 2001)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    two = H[:, :2]
    rss = np.sum(grid @ (two.T @ two) * grid, axis=1) - 2 * grid @ (two.T @ y)
    weights = special.softmax(-rss / (2 * sigma**2) - np.abs(grid).sum(axis=1) / b)
    reg = tr.Regression(two, y, prior=tr.Laplace(b), sigma=sigma, intercept=None)
    return reg, weights @ grid, np.cov(grid.T, aweights=weights, ddof=0)


def errors(beta, mean, cov):
    """Of the draws' mean and covariance, each in its Monte Carlo standard errors."""
    away = beta - mean
    products = away[..., :, None] * away[..., None, :] - cov
    terms = np.concatenate([away, products.reshape(*beta.shape[:2], -1)], axis=-1)
    mcse = az.mcse(az.from_dict({"posterior": {"terms": terms}}))["terms"].to_numpy()
    return np.abs(terms.mean(axis=(0, 1))) / mcse


@pytest.mark.parametrize("case", [flat, gaussian, default, unknown_sigma, laplace])
def test_mcmc_matches_the_closed_form(case):
    reg, mean, cov = case()
    post, sd = reg.solve(), np.sqrt(np.diag(cov))
    np.testing.assert_allclose(post.mean, mean, atol=1e-4 * sd.min())
    np.testing.assert_allclose(post.cov, cov, atol=1e-4 * sd.min() ** 2)

    with reg.to_pymc():
        tree = pm.sample(2000, chains=4, cores=1, random_seed=0, progressbar=False)
    beta = tree.posterior["beta"].to_numpy()
    assert errors(beta, mean, cov).max() < LIMIT

    # The same draws tell a wrong answer from the right one.
    assert errors(beta, mean + 0.2 * sd, cov).max() > LIMIT
    assert errors(beta, mean, 1.3 * cov).max() > LIMIT

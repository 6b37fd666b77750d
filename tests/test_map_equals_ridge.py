"""Under β ~ N(0, αI), the most probable coefficients are ridge's at λ = σ²/α."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import twinreg as tr

rng = np.random.default_rng(4)
n, p = 25, 4
H = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1)) + 0.3
y = 2 + H @ [1.0, 0.0, -0.6, 0.3] + rng.normal(size=n)


def ridge(lam, intercept):
    """(XᵀX + λI)⁻¹Xᵀy, with no penalty on an intercept."""
    X = np.column_stack([np.ones(n), H]) if intercept else H
    penalty = np.diag([0.0] * intercept + [lam] * p)
    return np.linalg.solve(X.T @ X + penalty, X.T @ y)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("sigma", "alpha"), [(0.5, 2.0), (3.0, 0.4)])
def test_the_map_is_ridge(sigma, alpha, intercept):
    lam = sigma**2 / alpha
    expected = ridge(lam, intercept)
    reg = tr.Regression(H, y, prior=tr.Normal(var=alpha), sigma=sigma, intercept=intercept)

    assert_allclose(reg.find_map(), expected, rtol=1e-10)
    assert_allclose(reg.solve().mode, expected, rtol=1e-10)
    assert_allclose(tr.ridge(H, y, lam, intercept=intercept).coef, expected, rtol=1e-10)
    assert reg.solve().penalty.lam == pytest.approx(lam, rel=1e-12)


def test_pymcs_own_optimiser_finds_ridge_and_no_other_lambda():
    sigma, alpha = 3.0, 0.4
    with tr.Regression(H, y, prior=tr.Normal(var=alpha), sigma=sigma).to_pymc():
        found = pm.find_MAP(method="BFGS", tol=1e-9, progressbar=False)["beta"]
    assert_allclose(found, ridge(sigma**2 / alpha, True), atol=1e-6)
    for wrong in (sigma / alpha, sigma**2 / alpha**2, 2 * sigma**2 / alpha):
        assert np.abs(found - ridge(wrong, True)).max() > 1e-2

"""PyMC's MAP, the analytic mode, the penalised fits and scikit-learn are one point."""

import numpy as np
import pytest
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from twins.variants import COV, WEIGHTS, X, Y, regression, simulated

import twinreg as tr

UNSCALED = X * [1e-3, 1.0, 1e4] + [0.0, 2000.0, 0.0]


def coefficients(fit):
    return np.append(fit.intercept_, fit.coef_)


def assert_same(*vectors, rtol=1e-8):
    for vector in vectors[1:]:
        np.testing.assert_allclose(vector, vectors[0], rtol=rtol, atol=0)


@pytest.mark.parametrize("H", [X, UNSCALED, simulated(40, 60)[0]], ids=["tall", "unscaled", "wide"])
def test_the_gaussian_mode_is_ridge(H):
    sigma, alpha = 0.7, 0.05
    reg = tr.Regression(H, Y, prior=tr.Normal(var=alpha), sigma=sigma)
    peer = Ridge(alpha=sigma**2 / alpha, solver="svd").fit(H, Y)
    ridge = tr.ridge(H, Y, lam=sigma**2 / alpha)
    assert_same(coefficients(peer), reg.find_map(), reg.solve().mode, ridge.coef)


def test_a_normal_intercept_is_a_bias_penalised_like_any_weight():
    reg = tr.Regression(X, Y, prior=tr.Normal(sd=0.5), intercept=tr.Normal(0, 0.5), sigma=1.0)
    peer = Ridge(alpha=4.0, fit_intercept=False).fit(np.column_stack([np.ones(len(Y)), X]), Y)
    assert_same(peer.coef_, reg.find_map(), reg.solve().mode)


@pytest.mark.parametrize("prior", [tr.Flat(), tr.Normal(var=1e20), tr.Laplace(1e14)])
def test_the_widest_priors_give_least_squares(prior):
    reg = tr.Regression(X, Y, prior=prior, sigma=1.0, weights=WEIGHTS)
    assert_same(coefficients(LinearRegression().fit(X, Y, sample_weight=WEIGHTS)), reg.find_map())


@pytest.mark.parametrize(
    ("H", "y"),
    [simulated(40, 10), (UNSCALED, Y), simulated(20, 50)],
    ids=["tall", "unscaled", "wide"],
)
def test_the_laplace_mode_is_the_lasso_with_the_same_zeros(H, y):
    sigma, b = 0.8, 0.1
    lam = 2 * sigma**2 / b
    reg = tr.Regression(H, y, prior=tr.Laplace(b), sigma=sigma)
    expected = coefficients(Lasso(lam / (2 * len(y)), tol=1e-14, max_iter=10**6).fit(H, y))
    assert 0 < (expected == 0).sum() < H.shape[1]
    post = reg.solve()
    assert_same(expected, reg.find_map(), post.mode, tr.lasso(H, y, lam=lam).coef, rtol=1e-7)
    assert (post.mean != 0).all()


@pytest.mark.parametrize(("scale", "slope"), [(0.5, 1.862857), (0.02, 0.0)])
def test_the_optimiser_does_not_stall_at_the_kink(scale, slope):
    x, y = np.arange(6.0)[:, None], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9]
    reg = tr.Regression(x, y, prior=tr.Laplace(scale), sigma=1)
    assert_same([6 - 2.5 * slope, slope], reg.find_map(), reg.solve().mode, rtol=1e-6)


@pytest.mark.parametrize(("x_unit", "y_unit", "origin"), [(1e-12, 1e12, 0), (1e12, 1e-12, 1e6)])
def test_the_laplace_mode_does_not_depend_on_units(x_unit, y_unit, origin):
    H, y = simulated(40, 10)
    plain = tr.Regression(H, y, prior=tr.Laplace(0.1), sigma=0.8).find_map()
    unit = y_unit / x_unit
    moved = (H + origin) * x_unit, (y + origin) * y_unit
    found = tr.Regression(*moved, prior=tr.Laplace(0.1 * unit), sigma=0.8 * y_unit).find_map()
    assert_same(plain[1:], found[1:] / unit, rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": tr.Normal([1, 0, -1], cov=COV), "intercept": None},
        {"prior": tr.Normal([1, 0, -1], [0.2, np.inf, 0.5], relative=True), "weights": WEIGHTS},
        {"prior": tr.Laplace([0.2, 0.02, np.inf], standardize=True), "weights": WEIGHTS},
        {"prior": tr.Laplace(0.05), "intercept": tr.Normal(1, 0.2)},
        {"prior": tr.Laplace(0.05, relative=True), "intercept": None},
    ],
)
def test_every_form_of_prior_has_the_analytic_mode(options):
    reg = tr.Regression(X, Y, sigma=0.8, **options)
    assert_same(reg.solve().mode, reg.find_map())


@pytest.mark.parametrize(
    ("name", "unknown"), [("weak", "sigma"), ("normal, learned, known sigma", "scale")]
)
def test_sigma_and_the_scale_must_be_numbers(name, unknown):
    with pytest.raises(tr.InputError, match=unknown):
        regression(name).find_map()

"""The formulas that open each analytic module are right, and the fast path gives the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from twins.variants import COV, WEIGHTS, WIDE, X, Y

import twinreg as tr
from twinreg.analytic import flat, gaussian, laplace

SIGMA = 0.7
WITH_ONES = np.column_stack([np.ones(len(X)), X])
# A line through six points, centred so that the intercept drops out.
LINE_X, LINE_Y = np.arange(6.0) - 2.5, np.array([1.1, 2.9, 5.2, 6.8, 9.1, 10.9])


def assert_same(post, expected):
    assert_allclose(post.mean, expected[0], rtol=1e-9)
    assert_allclose(post.cov, expected[1], rtol=1e-9)


def test_known_values():
    H = LINE_X[:, None]
    assert np.ravel(flat.posterior(H, LINE_Y, 1)[0]) == pytest.approx(1.977143, abs=5e-7)
    assert np.sqrt(flat.posterior(H, LINE_Y, 1)[1]) == pytest.approx(0.239046, abs=5e-7)
    mean, cov = gaussian.posterior(H, LINE_Y, 1, np.zeros(1), np.eye(1))
    assert (mean[0], cov[0, 0] ** 0.5) == pytest.approx((1.870270, 0.232495), abs=5e-7)
    mean, variance = laplace.posterior(LINE_X, LINE_Y, 1, 0.02)
    assert (mean, variance**0.5) == pytest.approx((0.046451, 0.056657), abs=5e-7)
    assert laplace.mode(LINE_X, LINE_Y, 1, 0.02) == 0
    assert laplace.mode(LINE_X, LINE_Y, 1, 0.5) == pytest.approx(1.862857, abs=5e-7)


def test_flat():
    post = tr.Regression(X, Y, prior=tr.Flat(), sigma=SIGMA, weights=WEIGHTS).solve()
    root = np.sqrt(WEIGHTS)
    assert_same(post, flat.posterior(WITH_ONES * root[:, None], Y * root, SIGMA))


def test_gaussian_with_a_dense_prior_and_a_normal_intercept():
    priors = {"prior": tr.Normal([1, 0, -1], cov=COV), "intercept": tr.Normal(2, 3)}
    cov = np.pad(COV, (1, 0))
    cov[0, 0] = 9
    expected = gaussian.posterior(WITH_ONES, Y, SIGMA, np.array([2, 1, 0, -1]), cov)
    assert_same(tr.Regression(X, Y, sigma=SIGMA, **priors).solve(), expected)


def test_gaussian_on_wide_data():
    post = tr.Regression(*WIDE, prior=tr.Normal(0.5, 2), sigma=SIGMA, intercept=None).solve()
    assert_same(post, gaussian.posterior(*WIDE, SIGMA, np.full(11, 0.5), 4 * np.eye(11)))


def test_the_default_prior():
    cov = (Y @ Y + len(Y) * SIGMA**2) * np.linalg.inv(X.T @ X)
    post = tr.Regression(X, Y, sigma=SIGMA, intercept=None).solve()
    assert_same(post, gaussian.posterior(X, Y, SIGMA, np.zeros(3), cov))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("b", [0.02, 0.05, 0.5, 20.0])
def test_laplace(b, sign):
    y = sign * LINE_Y
    post = tr.Regression(LINE_X, y, prior=tr.Laplace(b), sigma=1, intercept=None).solve()
    assert_same(post, laplace.posterior(LINE_X, y, 1, b))
    assert post.mode.item() == pytest.approx(laplace.mode(LINE_X, y, 1, b), rel=1e-12)

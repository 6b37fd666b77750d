"""Every flat and Gaussian variant against brute force."""

import numpy as np
import pytest
from dense import dense_for, sample_data, with_ones
from numpy.testing import assert_allclose
from scipy import stats

import twinreg as tr

COV = [[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]]
FLAT, JEFFREYS = tr.Flat(), tr.Jeffreys()
CLOSED, QUADRATURE = "closed form", "quadrature"
VARIANTS = {
    "flat": (FLAT, JEFFREYS, FLAT, CLOSED),
    "flat, known": (FLAT, 0.8, None, CLOSED),
    "flat, flat sigma": (FLAT, FLAT, FLAT, CLOSED),
    "flat, half Cauchy": (FLAT, tr.HalfCauchy(2.5), FLAT, QUADRATURE),
    "flat, Normal intercept": (FLAT, JEFFREYS, tr.Normal(1, 0.3), QUADRATURE),
    "weak": (tr.Normal.weak(), JEFFREYS, FLAT, QUADRATURE),
    "weak, known": (tr.Normal.weak(), 0.8, FLAT, CLOSED),
    "weak, no intercept": (tr.Normal.weak(), tr.HalfNormal(2), None, QUADRATURE),
    "weak, Normal intercept": (tr.Normal.weak(), JEFFREYS, tr.Normal(1, 0.3), QUADRATURE),
    "sd": (tr.Normal(0.3, 0.5), 0.8, tr.Normal(1, 0.3), CLOSED),
    "var": (tr.Normal(var=0.1), tr.Exponential(2), FLAT, QUADRATURE),
    "per column": (tr.Normal([1, 0, -1], [0.3, np.inf, 2]), FLAT, FLAT, QUADRATURE),
    "cov": (tr.Normal([1, 0, -1], cov=COV), tr.HalfStudentT(3, 1), FLAT, QUADRATURE),
    "cov, standardised": (tr.Normal(cov=COV, standardize=True), 0.8, None, CLOSED),
    "normal-inverse-gamma": (
        tr.Normal(0.3, cov=COV, relative=True),
        tr.SqrtInverseGamma(2, 3),
        tr.Normal(1, 2, relative=True),
        CLOSED,
    ),
    "relative, half Normal": (tr.Normal(sd=0.5, relative=True), tr.HalfNormal(1), FLAT, QUADRATURE),
    "learned": (tr.Normal.learned(), JEFFREYS, FLAT, QUADRATURE),
    "learned, known": (tr.Normal(sd=tr.Exponential(1)), 0.8, FLAT, QUADRATURE),
    "learned, absolute": (tr.Normal(0.2, tr.HalfCauchy(1)), JEFFREYS, None, QUADRATURE),
    "learned, half Normal": (tr.Normal.learned(), tr.HalfNormal(1), FLAT, QUADRATURE),
}


@pytest.fixture(scope="module", params=VARIANTS)
def pair(request):
    prior, sigma, intercept, method = VARIANTS[request.param]
    X, y, w = sample_data()
    post = tr.Regression(X, y, weights=w, prior=prior, sigma=sigma, intercept=intercept).solve()
    assert post.method == method
    return post, dense_for(X, y, w, prior, sigma, intercept)


def test_moments_and_evidence(pair):
    post, dense = pair
    assert_allclose(post.mean, dense.mean, rtol=1e-8)
    assert_allclose(post.cov, dense.cov, rtol=1e-8, atol=1e-11)
    assert_allclose(post.sd, np.sqrt(np.diag(dense.cov)), rtol=1e-8)
    assert post.log_evidence == pytest.approx(dense.log_evidence, abs=1e-8)
    assert not post.mcse.any()


def test_summary_holds_the_quantiles(pair):
    post, dense = pair
    for row, found in zip(np.eye(len(dense.mean)), post.summary(0.9).itertuples(), strict=True):
        levels = [dense.cdf(row, value) for value in (found.lower, found.median, found.upper, 0)]
        assert_allclose(levels, [0.05, 0.5, 0.95, 1 - found.p_positive], atol=1e-9)


def test_prediction_has_both_bands(pair):
    post, dense = pair
    new, weights = np.array([[0.5, -1, 2], [30, 4, -8]]), [4, 0.25]
    rows = with_ones(new) if post.problem.has_intercept else new
    table = post.predict(new, weights=weights)
    for row, w, found in zip(rows, weights, table.itertuples(), strict=True):
        line = row @ dense.cov @ row
        expected = row @ dense.mean, line**0.5, (line + dense.weights @ dense.sigma**2 / w) ** 0.5
        assert_allclose([found.mean, found.mean_sd, found.sd], expected, rtol=1e-8)
        levels = [dense.cdf(row, value) for value in (found.mean_lower, found.mean_upper)]
        levels += [dense.cdf(row, value, 1 / w) for value in (found.lower, found.upper)]
        assert_allclose(levels, [0.025, 0.975] * 2, atol=1e-9)


def test_sigma_and_scale(pair):
    post, dense = pair
    for name in ("sigma", "scale"):
        values, marginal = getattr(dense, name), getattr(post, name)
        if marginal is None:
            assert (values == 1).all()
            continue
        if np.ptp(values) == 0:
            assert marginal.std() == 0
            continue
        mean = dense.weights @ values
        assert marginal.mean() == pytest.approx(mean, rel=1e-8)
        assert marginal.std() == pytest.approx(
            (dense.weights @ (values - mean) ** 2) ** 0.5, rel=1e-7
        )
        expected = [dense.quantile_of(name, level) for level in (0.1, 0.9, 0.5)]
        assert_allclose([*marginal.interval(0.8), marginal.median()], expected, rtol=1e-7)


def test_mode_is_conditional_on_the_medians(pair):
    post, _ = pair
    prior, intercept = post.model.stated.prior, post.model.stated.intercept
    if not post.problem.scale.known:
        flags = {"relative": prior.relative, "standardize": prior.standardize}
        prior = tr.Normal(prior.mean, post.scale.median(), **flags)
    sigma = post.sigma.median()
    if prior == tr.Normal.weak() and post.sigma.std() > 0:
        X, y, w = sample_data()
        table = np.column_stack([X, y])
        table -= np.average(table, axis=0, weights=w) * (intercept is not None)
        squares = (table.T * w) @ table
        prior = tr.Normal(cov=squares[-1, -1] * np.linalg.inv(squares[:-1, :-1]))
    assert_allclose(post.mode, dense_for(*sample_data(), prior, sigma, intercept).mean, rtol=1e-9)


def test_draws_follow_the_posterior(pair):
    post, dense = pair
    size = 20_000
    draws = post.solution.draw(1, size, seed=1)
    away = draws.beta[0] - dense.mean
    terms = np.column_stack(
        [away, (away[:, :, None] * away[:, None] - dense.cov).reshape(size, -1)]
    )
    for name in ("sigma", "scale"):
        if np.ptp(getattr(dense, name)) > 0:
            logs = np.log(draws.scales[name][0]) - dense.weights @ np.log(getattr(dense, name))
            variance = (
                dense.weights
                @ (np.log(getattr(dense, name)) - np.log(draws.scales[name][0, 0]) + logs[0]) ** 2
            )
            terms = np.column_stack([terms, logs, logs**2 - variance])
    assert np.abs(terms.mean(axis=0) / stats.sem(terms)).max() < 4.5


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("trouble", ["none", "outlier", "leverage"])
def test_leave_one_out_equals_refitting(name, trouble):
    prior, sigma, intercept, _ = VARIANTS[name]
    X, y, w = sample_data()
    y[0] += 400 * (trouble == "outlier")
    X[0, 0] += 2e4 * (trouble == "leverage")
    post = tr.Regression(X, y, weights=w, prior=prior, sigma=sigma, intercept=intercept).solve()
    found = post.loo().elpd_i.values

    def evidence(rows):
        grids = {
            "sigmas": (-2, 8, 0.025 if trouble == "outlier" else 0.08),
            "scales": (-24, 16, 0.25),
        }
        args = X[rows], y[rows], w[rows], prior, sigma, intercept
        return dense_for(*args, held=(X, y, w), **grids).log_evidence

    whole = evidence(np.arange(len(y)))
    expected = [whole - evidence(np.arange(len(y)) != i) for i in (0, 1)]
    assert_allclose(found[:2], expected, rtol=1e-7, atol=1e-6)


WIDE = {
    "learned": (tr.Normal.learned(), tr.SqrtInverseGamma(3, 2)),
    "relative": (tr.Normal(0.1, 0.5, relative=True), JEFFREYS),
    "absolute": (tr.Normal(sd=0.3), tr.SqrtInverseGamma(3, 2)),
    "some flat": (tr.Normal(sd=[np.inf] * 2 + [0.5] * 14), 0.7),
}


@pytest.mark.parametrize("name", WIDE)
def test_more_columns_than_rows(name):
    prior, sigma = WIDE[name]
    X, y, w = sample_data(n=11, p=16)
    grids = {"sigmas": (-3, 4, 0.1), "scales": (-24, 5, 0.2)}
    post = tr.Regression(X, y, weights=w, prior=prior, sigma=sigma).solve()
    dense = dense_for(X, y, w, prior, sigma, FLAT, **grids)
    assert_allclose(post.mean, dense.mean, rtol=1e-7)
    assert_allclose(post.cov, dense.cov, rtol=1e-6, atol=1e-10)
    assert post.log_evidence == pytest.approx(dense.log_evidence, abs=1e-7)
    without = dense_for(X[1:], y[1:], w[1:], prior, sigma, FLAT, held=(X, y, w), **grids)
    assert post.loo().elpd_i[0] == pytest.approx(
        dense.log_evidence - without.log_evidence, abs=1e-7
    )


def test_a_prior_against_the_data_gives_two_modes():
    x = np.linspace(-1, 1, 12)[:, None]
    y = 20 * x[:, 0] + np.random.default_rng(0).normal(size=12)
    prior, w = tr.Normal(sd=2.7), np.ones(12)
    dense = dense_for(x, y, w, prior, JEFFREYS, FLAT, sigmas=(-3, 9, 0.02))
    peaks = (np.diff(np.sign(np.diff(dense.weights))) < 0) & (dense.weights[1:-1] > 1e-4)
    assert peaks.sum() == 2
    post = tr.Regression(x, y, prior=prior).solve()
    assert_allclose(post.cov, dense.cov, rtol=1e-8, atol=1e-10)
    found = post.summary().loc["x0", ["lower", "median", "upper"]]
    assert_allclose([dense.cdf(np.eye(2)[1], q) for q in found], [0.025, 0.5, 0.975], atol=1e-9)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("sigma", [0.8, JEFFREYS, tr.HalfNormal(1)])
def test_evidence_scale_is_the_maximiser(relative, sigma):
    X, y, w = sample_data()
    prior = tr.Normal(sd="evidence", relative=relative)
    post = tr.Regression(X, y, weights=w, prior=prior, sigma=sigma).solve()
    left, middle, right = (
        dense_for(
            X, y, w, tr.Normal(sd=post.scale.mean() * np.exp(step), relative=relative), sigma, FLAT
        ).log_evidence
        for step in (-1e-4, 0, 1e-4)
    )
    assert post.log_evidence == pytest.approx(middle, abs=1e-8)
    assert abs(right - left) < 1e-3 * (2 * middle - left - right)


@pytest.mark.parametrize("name", ["weak", "learned", "flat, half Cauchy", "learned, absolute"])
def test_many_rows_are_predicted_from_few_nodes(name):
    prior, sigma, intercept, _ = VARIANTS[name]
    X, y, w = sample_data(n=1500)
    post = tr.Regression(X, y, weights=w, prior=prior, sigma=sigma, intercept=intercept).solve()
    dense = dense_for(
        X, y, w, prior, sigma, intercept, sigmas=(-0.2, 0.6, 0.01), scales=(-5, 8, 0.15)
    )
    new = 5 * sample_data(n=5000, seed=1)[0]
    table = post.predict(new, weights=np.ones(len(new)))
    for row, found in zip(
        (new if intercept is None else with_ones(new))[::500],
        table[::500].itertuples(),
        strict=True,
    ):
        levels = dense.cdf(row, found.mean_lower), dense.cdf(row, found.upper, 1.0)
        assert_allclose(levels, [0.025, 0.975], atol=1e-9)
        assert found.mean_sd == pytest.approx((row @ dense.cov @ row) ** 0.5, rel=1e-8)

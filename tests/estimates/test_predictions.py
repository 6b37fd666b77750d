"""Predictions at the fitted rows, as joint draws, and on the response's own scale."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from statsmodels.formula.api import ols, wls

import twinreg as tr


def flat(formula, table, **options):
    return tr.Regression(formula, table, prior=tr.Flat(), **options).solve()


def test_the_fitted_rows_keep_their_labels_and_weights(trial):
    table = trial.assign(x=trial.x.mask(trial.index == 104))
    with pytest.warns(tr.TwinregWarning):
        post = flat("y ~ g + x", table, weights="w")
    fit = wls("y ~ g + x", table, weights=table.w).fit()
    expected = fit.get_prediction().summary_frame()
    found = post.predict()
    assert found.index.equals(fit.resid.index)
    assert_allclose(found[["mean", "lower"]], expected[["mean", "obs_ci_lower"]])
    pd.testing.assert_series_equal(post.residuals, fit.resid, check_names=False)
    assert_allclose(post.design_matrix(), fit.model.exog)
    X = post.design_matrix(table.head(3))
    assert list(X) == fit.model.exog_names
    assert X.isna().all(axis=1).tolist() == [False, False, True]


@pytest.mark.parametrize("noise", [False, True])
def test_draws_have_the_classical_covariance(noise, trial):
    fit, new = wls("y ~ x", trial, weights=trial.w).fit(), trial.head(3)
    draws = flat("y ~ x", trial, weights="w").predict_draws(new, 40_000, noise, seed=2)
    assert draws.dims == ("draw", "obs")
    assert draws.obs.to_numpy().tolist() == [100, 102, 104]
    X = fit.model.exog[:3]
    cov = X @ fit.cov_params().to_numpy() @ X.T + noise * fit.scale * np.diag(1 / new.w)
    centred = draws.to_numpy() - X @ fit.params.to_numpy()
    products = centred[:, :, None] * centred[:, None]
    assert (abs(centred.mean(axis=0)) < 4 * stats.sem(centred)).all()
    assert (abs(products.mean(axis=0) - cov * 88 / 86) < 4 * stats.sem(products)).all()


def test_noise_needs_a_weight(trial):
    post = flat("log(y) ~ x", trial, weights="w")
    with pytest.warns(tr.TwinregWarning, match="needs its weight"):
        assert post.predict_draws({"x": [1.0]}, 5).isnull().all()
    with pytest.warns(tr.TwinregWarning, match="needs its weight"):
        assert post.predict({"x": [1.0]}, back_transform=True)["mean"].isna().all()
    assert post.predict_draws({"x": [1.0]}, 5, noise=False).notnull().all()


def test_r2_is_that_of_classical_draws(trial):
    fit, rng = ols("y ~ treat + x", trial).fit(), np.random.default_rng(0)
    variance = fit.ssr / rng.chisquare(fit.df_resid, 40_000)
    errors = rng.multivariate_normal(np.zeros(3), fit.normalized_cov_params, 40_000)
    line = (fit.params.to_numpy() + errors * variance[:, None] ** 0.5) @ fit.model.exog.T
    expected = 1 / (1 + variance / line.var(axis=1, ddof=1))
    for options in ({}, {"weights": np.full(90, 7.0)}):
        r2 = flat("y ~ treat + x", trial, **options).r2
        assert abs(r2.mean() - expected.mean()) < 4 * np.hypot(r2.mcse, stats.sem(expected))
        assert r2.interval()[0] < r2.median() < r2.interval()[1]


# Each with its inverse, and the μ at which E y is t, given the variance v.
SCALES = {
    "log(y)": (np.exp, lambda t, v: np.log(t) - v / 2),
    "log1p(y)": (np.expm1, lambda t, v: np.log1p(t) - v / 2),
    "log10(y + 2)": (lambda z: 10**z - 2, lambda t, v: np.log10(t + 2) - np.log(10) * v / 2),
    "sqrt(y)": (np.square, lambda t, v: np.sqrt(max(t - v, 0))),
}


@pytest.mark.parametrize("rows", [12, 90])
@pytest.mark.parametrize("response", SCALES)
def test_the_expected_response_is_integrated_over_sigma(response, rows, trial):
    table, (inverse, line_at) = trial.head(rows), SCALES[response]
    fit, new = wls(f"np.{response} ~ x", table, weights=table.w).fit(), table.head(2)
    found = flat(f"{response} ~ x", table, weights="w").predict(new, 0.9, back_transform=True)
    classical = fit.get_prediction().summary_frame(0.1).head(2)
    ends = classical[["mean", "obs_ci_lower", "obs_ci_upper"]]
    assert_allclose(found[["median", "lower", "upper"]], inverse(ends))
    variance = stats.invgamma(fit.df_resid / 2, scale=fit.ssr / 2)
    mu, se, w = classical["mean"].iloc[1], classical.mean_se.iloc[1], new.w.iloc[1]

    def cdf(t):
        def given(v):
            z = (line_at(t, v / w) - mu) / (se * np.sqrt(v / fit.scale))
            return variance.pdf(v) * stats.norm.cdf(z)

        return integrate.quad(given, *variance.ppf([1e-10, 1 - 1e-10]), points=[fit.scale])[0]

    levels = [cdf(t) for t in found[["mean", "mean_lower", "mean_upper"]].iloc[1]]
    assert_allclose(levels, [0.5, 0.05, 0.95], atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{}, {"prior": tr.Normal.learned()}, {"prior": tr.Laplace(0.1)}, {"sigma": 0.4},
     {"prior": tr.Laplace(0.1), "sigma": 0.4}, {"intercept": tr.Normal(2, 0.1, at_means=True)}],
)  # fmt: skip
@pytest.mark.parametrize("response", ["log", "sqrt"])
def test_back_transformed_means_under_any_prior(response, options, trial):
    post = tr.Regression(f"{response}(y) ~ treat + x", trial, **options).solve()
    sample = post.to_datatree(5000, seed=7, groups=["posterior"]).posterior
    beta = sample["beta"].to_numpy().reshape(-1, 3)
    sigma = options.get("sigma") or sample["sigma"].to_numpy().reshape(-1, 1)
    mu = beta @ np.array([[1, k, trial.x.mean()] for k in (0, 1)]).T
    draws = np.exp(mu + sigma**2 / 2) if response == "log" else mu**2 + sigma**2
    means = post.means("treat", back_transform=True)
    for found, values in ((means, draws), (means.differences(), np.diff(draws))):
        table, sampled = found.summary(0.8), found.mcse.iloc[0] > 0
        assert table["mean"].equals(table["median"].rename("mean"))
        error = np.sqrt(1 / 20_000 if not sampled else 1 / 10_000 + 1 / 4000)
        for level, end in ((0.1, "lower"), (0.5, "median"), (0.9, "upper")):
            share = (values < table[end].to_numpy()).mean(axis=0)
            assert (abs(share - level) < 4 * error * np.sqrt(level * (1 - level))).all()
        assert_allclose(found.probability(below=table.upper.iloc[0]).iloc[0], 0.9, atol=1e-4)
    new = pd.DataFrame({"treat": [0, 1], "x": trial.x.mean()})
    gap = post.predict(new, back_transform=True)["mean"].to_numpy() - means.summary()["mean"]
    # Under the Laplace prior, a prediction is a median of 40,000 draws or of the same chains.
    error = np.sqrt(np.pi / 2 / 40_000) * isinstance(options.get("prior"), tr.Laplace)
    assert (abs(gap) < (4 * error + 1e-8) * draws.std(axis=0)).all()


def test_an_exact_fit_transforms_back_exactly():
    table = pd.DataFrame({"x": np.arange(1.0, 7), "y": np.arange(1.0, 7) ** 2})
    with pytest.warns(tr.TwinregWarning):
        posts = [flat(formula, table) for formula in ("sqrt(y) ~ x", "log(y) ~ log(x)")]
    for post in posts:
        assert_allclose(post.predict({"x": [3.0]}, back_transform=True).iloc[0, :6].tolist(), 9)

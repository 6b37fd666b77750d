"""Under other priors, the answers are the same sums of the PyMC twin's draws, or integrals."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import twinreg as tr

AT_MEANS = tr.Normal(7, 0.5, at_means=True)
MODELS = {
    "weak": ({}, "quadrature"),
    "learned": ({"prior": tr.Normal.learned(), "sigma": tr.HalfNormal(1)}, "quadrature"),
    "laplace": ({"prior": tr.Laplace(0.3), "intercept": AT_MEANS}, "conjugate Gibbs"),
}


@pytest.mark.parametrize("name", MODELS)
def test_against_the_pymc_twin(name, trial):
    options, method = MODELS[name]
    reg = tr.Regression("y ~ treat * x + h", trial, **options)
    post, beta = reg.solve(), reg.sample(draws=2000).posterior["beta"]
    b = {coef: beta.sel(coef=coef).to_numpy() for coef in beta.coef.to_numpy()}
    effects = [b["treat"] + b["treat:x"] * rows.x.mean() for _, rows in trial.groupby("h")]
    found = post.effect("treat", by="h")
    assert found.method == method
    assert (found.mcse > 0).all() == (method == "conjugate Gibbs")
    for estimates, sums in ((found, effects), (found.differences(), [effects[1] - effects[0]])):
        # The Gibbs sampler stops at 4,000 effective draws or more.
        own = (method == "conjugate Gibbs") / 4000
        for (_, row), draws, mcse in zip(
            estimates.summary(0.8).iterrows(), sums, estimates.mcse, strict=True
        ):
            assert abs(row["mean"] - draws.mean()) < 4 * np.hypot(az.mcse(draws), mcse)
            sd_error = np.hypot(az.mcse(draws, method="sd"), row.sd * own**0.5)
            assert abs(row.sd - draws.std()) < 4 * sd_error
            for level, end in ((0.1, row.lower), (0.5, row["median"]), (0.9, row.upper)):
                below = (draws < end).astype(float)
                error = np.hypot(az.mcse(below), (level * (1 - level) * own) ** 0.5)
                assert abs(below.mean() - level) < 4 * error


@pytest.mark.parametrize("correlation", [0.0, 0.8])
@pytest.mark.parametrize("c", [(1.0, -2.0), (0.0, -3.0)])
def test_exact_laplace_sums_equal_their_integrals(correlation, c):
    X = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]) @ [[1, correlation], [0, 1]]
    y = np.array([1.3, 0.2, -0.1, -0.9])
    post = tr.Regression(X, y, prior=tr.Laplace(0.4), sigma=1.0, intercept=None).solve()
    found = post.combine(dict(zip(["x0", "x1"], c, strict=True)))
    nodes, weights = np.polynomial.legendre.leggauss(60)

    def mass_above(threshold):
        def given(first):
            top = np.clip((threshold - c[0] * first) / c[1], -8, 8)
            total = 0.0
            for low, high in ((-8, min(top, 0)), (0, max(top, 0))):
                beta = np.stack([np.full(60, first), low + (high - low) * (1 + nodes) / 2])
                log = -((y[:, None] - X @ beta) ** 2).sum(axis=0) / 2 - abs(beta).sum(axis=0) / 0.4
                total += (high - low) / 2 * weights @ np.exp(log)
            return total

        return integrate.quad(given, -8, 8, points=[0, threshold], epsabs=1e-13, limit=200)[0]

    row, whole = found.summary(0.9).iloc[0], mass_above(-99)
    ends = (row.lower, row["median"], row.upper, 0.0, 0.3)
    expected = [0.95, 0.5, 0.05, row.p_positive, found.probability(above=0.3).iloc[0]]
    assert_allclose([mass_above(end) / whole for end in ends], expected, atol=1e-8)
    assert found.mcse.iloc[0] == 0


def test_the_monte_carlo_error_is_the_spread_over_seeds(trial):
    reg = tr.Regression("y ~ treat * x + z", trial, prior=tr.Laplace(0.2))
    found = [reg.solve(seed).effect("treat") for seed in range(20)]
    means = np.array([one.summary()["mean"].iloc[0] for one in found])
    chi_squared = 19 * means.var(ddof=1) / np.mean([one.mcse.iloc[0] ** 2 for one in found])
    assert stats.chi2.ppf(1e-4, 19) < chi_squared < stats.chi2.isf(1e-4, 19)
    assert "mcse" in repr(found[0])


@pytest.mark.parametrize("options", [{}, {"prior": tr.Laplace(0.3), "sigma": 2.0}])
def test_draws_are_joint_and_repeatable(options, trial):
    post = tr.Regression("y ~ g", trial, **options).solve()
    means = post.means("g")
    draws, cov = means.draws(20_000, seed=1), means.cov.to_numpy()
    assert list(draws) == ["a", "b", "c"]
    assert (abs(draws.mean() - means.summary()["mean"]) < 4 * draws.sem()).all()
    centred = (draws - draws.mean()).to_numpy()
    products = centred[:, :, None] * centred[:, None]
    assert (abs(products.mean(axis=0) - cov) < 4 * stats.sem(products)).all()
    assert_allclose(post.effect("g").draws(20_000, seed=1)["c - a"], draws.c - draws.a, atol=1e-12)


def test_moments_that_do_not_exist():
    table = pd.DataFrame({"g": list("aab"), "y": [1.0, 2.0, 4.0]})
    found = tr.Regression("y ~ g", table, prior=tr.Flat()).solve().means("g")
    assert found.summary()["mean"].isna().all()
    assert_allclose(found.cov, [[np.inf, np.nan], [np.nan, np.inf]])
    assert_allclose(found.summary()["median"], [1.5, 4])


@pytest.mark.parametrize("prior", [None, tr.Laplace(0.3), tr.Laplace.learned()])
def test_a_sum_of_nothing_is_zero(prior, trial):
    found = tr.Regression("y ~ x + z", trial, prior=prior, sigma=2.0).solve().combine({"x": 0})
    assert_allclose(found.summary(), 0)
    assert found.probability(above=-1).iloc[0] == 1
    assert found.cov.iloc[0, 0] == found.mcse.iloc[0] == 0

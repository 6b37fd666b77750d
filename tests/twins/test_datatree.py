"""The groups of either twin's DataTree, and ArviZ's functions on them."""

import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from twins.variants import COV, VARIANTS, WEIGHTS, X, Y, regression, simulated

import twinreg as tr

PER_ROW = {"observed_data", "log_likelihood", "posterior_predictive", "prior_predictive"}


def draws_of(reg, twin, **options):
    return reg.sample(**options) if twin == "pymc" else reg.solve().to_datatree(**options)


def layout(tree):
    return {
        (group, name): variable.sizes
        for group, node in tree.children.items()
        for name, variable in node.variables.items()
        if group != "sample_stats"
    }


@pytest.mark.parametrize("name", VARIANTS)
def test_both_twins_give_the_same_groups_with_finite_values(name):
    reg = regression(name)
    solved, sampled = (draws_of(reg, twin, draws=20, chains=2) for twin in ("analytic", "pymc"))
    assert layout(solved) == layout(sampled)
    for group, variable in layout(solved):
        if variable not in ("coef", "shrunk"):
            assert np.isfinite(solved[group][variable]).all()


def saves(tree, folder):
    tree.to_netcdf(folder / "draws.nc")
    xr.testing.assert_equal(xr.load_datatree(folder / "draws.nc"), tree)


def has_r2(tree, folder):
    assert 0 < az.bayesian_r2(tree, "mu", "sigma").mean < 1


def has_summary(tree, folder):
    assert (az.summary(tree)["ess_bulk"] > 50).all()


def has_loo(tree, folder):
    assert np.isfinite(az.loo(tree).elpd)


def compares(tree, folder):
    table = az.compare({"a": tree, "b": tree.copy()}, round_to="none")
    np.testing.assert_allclose(table["elpd"], az.loo(tree).elpd, equal_nan=False)
    assert (table["elpd_diff"] == 0).all()


def has_sensitivities(tree, folder):
    table = az.psense_summary(tree)
    assert len(table) and np.isfinite(table[["prior", "likelihood"]]).all(axis=None)


STATISTICS = {
    "summary": has_summary,
    "loo": has_loo,
    "compare": compares,
    "psense_summary": has_sensitivities,
    "netcdf": saves,
    "bayesian_r2": has_r2,
}
PLOTS = ["forest", "dist", "pair", "trace", "ppc_dist", "loo_pit", "prior_posterior"]
# One for each way in which the groups can be laid out.
LAYOUTS = [
    ("pymc", "weak"),
    ("analytic", "flat"),
    ("analytic", "normal, inverse gamma"),
    ("pymc", "laplace, known sigma"),
    ("analytic", "normal, learned"),
]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("call", STATISTICS)
@pytest.mark.parametrize(("twin", "name"), LAYOUTS)
def test_arviz_statistics(call, twin, name, tmp_path):
    groups = "mu" if call == "bayesian_r2" else None
    STATISTICS[call](draws_of(regression(name), twin, draws=200, chains=2, groups=groups), tmp_path)


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize(("twin", "name"), LAYOUTS)
def test_arviz_plots(plot, twin, name):
    tree = draws_of(regression(name), twin, draws=200, chains=2)
    if plot == "prior_posterior" and name == "flat":
        assert "prior" not in tree.children
        return
    figure = getattr(az, f"plot_{plot}")(tree).viz["figure"].item()
    assert any(axes.has_data() for axes in figure.axes)
    plt.close(figure)


@pytest.fixture(scope="module")
def proper():
    options = {"sigma": tr.HalfNormal(2), "intercept": tr.Normal(1, 3), "weights": WEIGHTS}
    reg = tr.Regression(X, Y, prior=tr.Normal([1, 0, -1], cov=COV), **options)
    return reg.solve().to_datatree(groups="all")


def test_densities_are_scipys(proper):
    beta, sigma = proper.posterior["beta"].values, proper.posterior["sigma"].values
    mu = beta[..., :1] + beta[..., 1:] @ X.T
    noise = stats.norm(mu, sigma[..., None] / np.sqrt(WEIGHTS))
    slopes = stats.multivariate_normal([1, 0, -1], COV).logpdf(beta[..., 1:])
    np.testing.assert_allclose(proper.posterior["mu"], mu, atol=1e-12)
    np.testing.assert_allclose(proper.log_likelihood["y"], noise.logpdf(Y), atol=1e-12)
    np.testing.assert_allclose(proper.log_prior["sigma"], stats.halfnorm(0, 2).logpdf(sigma))
    np.testing.assert_allclose(
        proper.log_prior["beta"], slopes + stats.norm(1, 3).logpdf(beta[..., 0])
    )


def assert_distributed(values, distribution):
    assert stats.kstest(np.ravel(values), distribution.cdf).pvalue > 1e-4


@pytest.mark.parametrize("group", ["prior", "posterior"])
def test_predictions_are_the_line_plus_weighted_noise(proper, group):
    beta, sigma = proper[group]["beta"].values, proper[group]["sigma"].values
    noise = proper[f"{group}_predictive"]["y"].values - beta[..., :1] - beta[..., 1:] @ X.T
    assert_distributed(noise * np.sqrt(WEIGHTS) / sigma[..., None], stats.norm)


def test_prior_draws_follow_a_proper_prior(proper):
    beta = proper.prior["beta"].values
    gaps = beta[..., 1:] - [1, 0, -1]
    assert_distributed(np.sum(gaps @ np.linalg.inv(COV) * gaps, axis=-1), stats.chi2(3))
    assert_distributed(beta[..., 0], stats.norm(1, 3))
    assert_distributed(proper.prior["sigma"], stats.halfnorm(0, 2))
    assert proper.prior.attrs["held_fixed"].startswith("Nothing")


def test_an_improper_prior_gives_its_proper_part_and_says_what_is_held():
    reg = tr.Regression(X, Y, prior=tr.Laplace([0.2, np.inf, 0.5], relative=True))
    tree = reg.solve().to_datatree()
    sigma, beta = tree.posterior["sigma"].values, tree.posterior["beta"].values
    assert list(tree.prior.data_vars) == ["beta"]
    assert list(tree.prior["coef"].values) == ["x0", "x2"]
    assert_distributed(tree.prior["beta"] / [0.2, 0.5] / np.median(sigma), stats.laplace)
    expected = stats.laplace(0, sigma[..., None] * [0.2, 0.5]).logpdf(beta[..., [1, 3]]).sum(-1)
    np.testing.assert_allclose(tree.log_prior["beta"], expected)
    for part in ("intercept", "'x1'", "sigma"):
        assert part in tree.prior_predictive.attrs["held_fixed"]


def test_known_values_are_constant_data():
    tree = regression("normal, known sigma").solve().to_datatree()
    assert list(tree.posterior.data_vars) == ["beta"]
    assert (tree.constant_data["sigma"], tree.constant_data["scale"]) == (0.7, 0.2)


@pytest.mark.parametrize("twin", ["analytic", "pymc"])
def test_many_rows_get_per_row_groups_only_when_asked(twin):
    reg = tr.Regression(*simulated(6000))
    assert not PER_ROW & {*draws_of(reg, twin).children}
    asked = draws_of(reg, twin, groups=["log_likelihood"])
    assert asked.log_likelihood["y"].shape == (4, 1000, 6000)
    with pytest.raises(tr.InputError, match="fewer draws"):
        draws_of(reg, twin, draws=10**6, groups=["log_likelihood"])
    with pytest.raises(tr.InputError, match="Did you mean 'log_likelihood'"):
        draws_of(reg, twin, groups=["loglikelihood"])


def test_a_loaded_fit_has_per_row_groups_only_with_its_data(tmp_path):
    regression("weak").solve().save(tmp_path / "fit.nc")
    loaded = tr.load(tmp_path / "fit.nc")
    assert not PER_ROW & {*loaded.to_datatree().children}
    assert {*loaded.to_datatree(data=(X, Y)).children} >= PER_ROW
    for options in ({"groups": "log_likelihood"}, {"data": (X, Y + 1)}):
        with pytest.raises(tr.InputError, match="data="):
            loaded.to_datatree(**options)


def test_groups_read_later_are_those_that_would_be_read_at_once():
    H, y = X.copy(), Y.copy()
    post = tr.Regression(H, y).solve()
    at_once, later = post.to_datatree().load(), post.to_datatree()
    pickled = pickle.loads(pickle.dumps(later))
    changed = later.copy(deep=True)
    changed.log_likelihood["y"].values[...] = 0
    H += 1
    later.posterior["beta"].values[...] = 0
    picked = {"obs": [5, 2], "draw": slice(None, None, -7)}
    xr.testing.assert_equal(
        later.posterior_predictive["y"][picked], at_once.posterior_predictive["y"][picked]
    )
    xr.testing.assert_equal(later.log_likelihood["y"], at_once.log_likelihood["y"])
    xr.testing.assert_equal(pickled, at_once)


@pytest.mark.parametrize(
    ("index", "labels"),
    [
        (list("abcdef"), list("abcdef")),
        ([9, 8, 7, 6, 5, 4], [9, 8, 7, 6, 5, 4]),
        (list("aabbcc"), range(6)),
        (pd.MultiIndex.from_product([[1, 2], list("abc")]), range(6)),
        (pd.date_range("2020", periods=6, tz="UTC"), range(6)),
    ],
)
def test_row_labels_and_odd_names_survive_netcdf(index, labels, tmp_path):
    table = pd.DataFrame({"km/h": X[:6, 0], "y": Y[:6]}, index=index)
    post = tr.Regression(table[["km/h"]], table["y"]).solve()
    tree = post.to_datatree(draws=5)
    saves(tree, tmp_path)
    assert list(tree.observed_data["obs"].values) == list(labels)
    assert list(post.loo().elpd_i["obs"].values) == list(labels)

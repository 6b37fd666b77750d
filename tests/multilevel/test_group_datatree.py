"""Hyperparameters and group effects in a DataTree."""

import pickle

import arviz as az
import numpy as np
import pytest
import xarray as xr
from multilevel_truth import indicators, panel
from scipy import stats

import twinreg as tr
from twinreg.analytic.multilevel.posterior import Multilevel
from twinreg.workflow.draws import datatree

PANEL = panel()
SDS = tr.GroupPrior(sd=[tr.HalfNormal(2), tr.HalfNormal(1)], lkj=2)


@pytest.fixture(scope="module")
def reg():
    return tr.Regression("y ~ x + (x | g)", PANEL, group_prior={"g": SDS}, weights="w")


@pytest.fixture(scope="module", params=["analytic", "sampled"])
def tree(request, reg):
    options = {"draws": 200, "chains": 2, "groups": "all"}
    return (
        reg.sample(**options) if request.param == "sampled" else reg.solve().to_datatree(**options)
    )


def test_both_twins_name_the_hyperparameters_and_label_the_effects(tree):
    names = {"sigma", "sd(Intercept | g)", "sd(x | g)", "cor(Intercept, x | g)"}
    assert {*tree.posterior} == names | {"beta", "effects_g", "mu"}
    assert {*tree.log_prior} == names | {"beta", "effects_g"}
    assert {*tree.prior} == {*tree.log_prior} - {"sigma"}
    assert tree.posterior["effects_g"].dims == ("chain", "draw", "level_g", "column_g")
    assert list(tree.posterior["level_g"]) == list("0123456")
    assert list(tree.posterior["column_g"]) == ["Intercept", "x"]


def test_the_densities_are_scipys(tree):
    draw = tree.isel(chain=1, draw=7)
    at = {name: values.to_numpy() for name, values in draw.posterior.data_vars.items()}
    line = at["beta"][0] + at["beta"][1] * PANEL.x
    line += indicators(PANEL.g, PANEL.x) @ at["effects_g"].ravel()
    np.testing.assert_allclose(at["mu"], line)
    expected = stats.norm(line, at["sigma"] / np.sqrt(PANEL.w)).logpdf(PANEL.y)
    np.testing.assert_allclose(draw.log_likelihood["y"], expected)

    sds, r = np.array([at["sd(Intercept | g)"], at["sd(x | g)"]]), at["cor(Intercept, x | g)"]
    effects = stats.multivariate_normal(cov=np.outer(sds, sds) * [[1, r], [r, 1]])
    for name, density in {
        "effects_g": effects.logpdf(at["effects_g"]).sum(),
        "sd(x | g)": stats.halfnorm.logpdf(sds[1]),
        "cor(Intercept, x | g)": stats.beta(2, 2, -1, 2).logpdf(r),
    }.items():
        assert draw.log_prior[name].item() == pytest.approx(density)


def test_the_prior_draws_are_the_priors(reg):
    prior = reg.solve().to_datatree().prior.dataset.stack(sample=["chain", "draw"])
    r = prior["cor(Intercept, x | g)"]
    first, second = (
        prior["effects_g"].sel(column_g=column, level_g="3") / prior[f"sd({column} | g)"]
        for column in ("Intercept", "x")
    )
    for values, distribution in [
        (prior["sd(Intercept | g)"], stats.halfnorm(scale=2)),
        (r, stats.beta(2, 2, -1, 2)),
        (first, stats.norm),
        ((second - r * first) / np.sqrt(1 - r**2), stats.norm),
    ]:
        assert stats.kstest(values.to_numpy(), distribution.cdf).pvalue > 1e-4


def test_a_known_covariance_is_in_constant_data_as_stated():
    known = {"g": tr.GroupPrior(cov=[[4, 0.3], [0.3, 0.25]])}
    reg = tr.Regression("y ~ x + (x | g)", PANEL, group_prior=known)
    constants = reg.solve().to_datatree(draws=10).constant_data
    stated = {"sd(Intercept | g)": 2, "sd(x | g)": 0.5, "cor(Intercept, x | g)": 0.3}
    assert {name: constants[name].item() for name in stated} == pytest.approx(stated)


def test_rho_has_its_prior():
    tree = tr.Regression("y ~ x", PANEL, noise=tr.AR1("t", by="g")).solve().to_datatree()
    angle = np.arcsin(1 - 1 / (10 * PANEL.groupby("g").t.agg(np.ptp).max()))
    angles = np.arcsin(tree.prior["rho"].to_numpy().ravel())
    assert stats.kstest(angles, stats.uniform(-angle, 2 * angle).cdf).pvalue > 1e-4
    expected = stats.arcsine(-1, 2).logpdf(tree.posterior["rho"]) - np.log(2 * angle / np.pi)
    np.testing.assert_allclose(tree.log_prior["rho"], expected)


def test_effects_are_drawn_once_and_only_when_read(reg, monkeypatch):
    calls, original = [], Multilevel.with_effects

    def counted(*arguments, **options):
        calls.append(1)
        return original(*arguments, **options)

    monkeypatch.setattr(Multilevel, "with_effects", counted)
    tree = reg.solve().to_datatree(draws=50)
    tree.posterior["sd(x | g)"].load(), tree.prior_predictive.load()
    assert not calls
    tree.load()
    assert len(calls) == 1


@pytest.mark.parametrize("sampled", [False, True])
def test_a_tree_can_be_pickled_before_it_is_read(reg, sampled):
    options = {"draws": 10, "chains": 1}
    tree = reg.sample(**options) if sampled else reg.solve().to_datatree(**options)
    assert pickle.loads(pickle.dumps(tree)).equals(tree)


def test_too_many_effects_are_left_out_with_a_warning(reg, monkeypatch):
    monkeypatch.setattr(datatree, "MAX_DRAWN_CELLS", 1000)
    with pytest.warns(tr.TwinregWarning, match="14 group effects"):
        tree = reg.solve().to_datatree(draws=25, groups=["prior"])
    assert "sd(x | g)" in tree.posterior
    assert "effects_g" not in {*tree.posterior, *tree.prior}


def test_any_column_names_pass_netcdf_arviz_and_pymc(tmp_path):
    table = PANEL.rename(columns={"g": "site/plot::a", "x": "km/h"})
    table["k"] = np.where(table.k, "a/b", "a%2Fb" + "é" * 200)
    reg = tr.Regression("y ~ `km/h` + (`km/h` | `site/plot::a`)", table, noise=tr.SigmaBy("k"))
    post = reg.solve()
    tree = post.to_datatree(draws=500, chains=2)
    assert {variable.name for variable in reg.to_pymc().free_RVs} <= {*tree.posterior}
    assert "sigma[a%2Fb]" in tree.posterior
    assert max(len(name.encode()) for name in tree.posterior) <= 256
    tree.to_netcdf(tmp_path / "draws.nc")
    loaded = xr.load_datatree(tmp_path / "draws.nc")
    assert loaded.posterior.equals(tree.posterior)
    assert {*post.hyperparameters().index} <= {*tr.agree(post, loaded).table["of"]}
    assert np.isfinite(az.summary(tree, round_to="none")).all(axis=None)

"""The PyMC twin of multilevel models, against dense matrices and against the analytic twin."""

import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from multilevel_truth import ar1_cov, indicators, panel
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import linalg, stats

import twinreg as tr
from twinreg import models
from twinreg.common import progress
from twinreg.models.collapsed.coordinates import CollapsedCoordinates
from twinreg.models.collapsed.twin import Sampled
from twinreg.models.log_density import INTERPRETED, in_coordinates
from twinreg.models.sampler import nuts

PANEL = panel()
# Two and three groups are in k and c, and g has a level with one row.
LARGER = panel((1, 2, 4, 6, 8, 9, 12, 14, 16, 18), seed=1).assign(c=lambda table: table.t % 3)
KNOWN = tr.GroupPrior(cov=[[2.0, 0.3], [0.3, 0.5]])


def sds(*widths, **more):
    return tr.GroupPrior(sd=[tr.HalfNormal(width) for width in widths], **more)


def one_way(levels, rows, tau):
    rng, g = np.random.default_rng(0), np.arange(levels).repeat(rows)
    x, noise = rng.normal(size=(2, len(g)))
    return pd.DataFrame({"g": g, "x": x, "y": x + tau * rng.normal(size=levels)[g] + noise})


def log_density(model, values):
    """At the variables as they are, with no transforms."""
    return remove_value_transforms(model).compile_logp(mode=INTERPRETED)(values)


# The textbook model


@pytest.mark.parametrize("noise", [None, tr.AR1("t", by="g"), tr.SigmaBy("k")], ids=str)
def test_the_log_density_is_the_dense_models(noise):
    reg = tr.Regression(
        "y ~ x + offset(t) + (x | g) + (1 | h)",
        PANEL,
        prior=tr.Normal(0, 2),
        intercept=tr.Normal(5, 3, at_means=True),
        sigma=tr.HalfNormal(3),
        group_prior={"g": sds(2, 1, lkj=2), "h": tr.GroupPrior(sd=0.8)},
        noise=noise,
        weights="w",
    )
    x, t, w = (PANEL[name].to_numpy() for name in "xtw")
    rng, model = np.random.default_rng(0), reg.to_pymc()
    b, c = rng.normal(size=(7, 2)), rng.normal(size=(4, 1))
    values = {"beta": np.array([4.0, 0.5]), "effects_g": b, "effects_h": c}
    values |= {"sd(Intercept | g)": 1.5, "sd(x | g)": 0.4, "cor(Intercept, x | g)": -0.5}
    expected = (
        stats.norm(0, 2).logpdf(0.5)
        + stats.norm(5, 3).logpdf(4 + 0.5 * np.average(x, weights=w))
        + stats.halfnorm(scale=[2, 1]).logpdf([1.5, 0.4]).sum()
        + stats.beta(2, 2, -1, 2).logpdf(-0.5)
        + stats.multivariate_normal(cov=[[2.25, -0.3], [-0.3, 0.16]]).logpdf(b).sum()
        + stats.norm(0, 0.8).logpdf(c).sum()
    )
    sigmas, cov = {"sigma": 1.2}, 1.44 * np.eye(len(x))
    if isinstance(noise, tr.SigmaBy):
        sigmas, cov = {"sigma[0]": 1.2, "sigma[1]": 0.7}, np.diag(np.where(PANEL.k, 0.49, 1.44))
    elif noise:
        values["rho"], cov = -0.6, 1.44 * ar1_cov(t, PANEL.g, -0.6)
        cut = 1 - 1 / (10 * PANEL.groupby("g").t.agg(np.ptp).max())
        expected -= np.log(0.8 * 2 * np.arcsin(cut))
    expected += stats.halfnorm(scale=3).logpdf([*sigmas.values()]).sum()
    assert model.coords["level_g"] == tuple("0123456")
    line = 4 + 0.5 * x + t + indicators(PANEL.g, x) @ b.ravel() + indicators(PANEL.h) @ c.ravel()
    expected += stats.multivariate_normal(line, cov / np.sqrt(np.outer(w, w))).logpdf(PANEL.y)
    assert log_density(model, values | sigmas) == pytest.approx(expected, rel=1e-10)

    without = reg.to_pymc(likelihood=False)
    assert not without.observed_RVs
    at = {without[name]: values[name] for name in ("beta", "effects_g", "effects_h")}
    np.testing.assert_allclose(without["mu"].eval(at, mode=INTERPRETED), line)


def test_a_printed_model_reads_like_its_formula():
    reg = tr.Regression(
        "y ~ x + (x | g) + (1 | h)",
        PANEL,
        group_prior={"g": sds(2, 1, lkj=2), "h": sds(3)},
        noise=tr.AR1("t", by="g"),
    )
    lines = [line.strip() for line in reg.to_pymc().str_repr().splitlines()]
    assert {"sd(x | g) ~ HalfNormal(0, 1)", "cor(Intercept, x | g) ~ LKJ(2)"} <= {*lines}
    for start in ("effects_g ~ MvNormal(", "effects_h ~ Normal(0, ", "rho ~ Arcsine(", "y ~ AR1("):
        assert any(line.startswith(start) for line in lines), start


def test_partial_correlations_give_the_lkj_prior():
    """Under LKJ(η) for q columns, every correlation is Beta(η − 1 + q/2) on (−1, 1)."""
    reg = tr.Regression("y ~ x + (x + t | g)", PANEL, group_prior={"g": sds(1, 1, 1, lkj=1.5)})
    model, names = reg.to_pymc(), reg.problem.groups[0].grouping.cor_names
    drawn = pm.draw([model[name] for name in names], 2000, random_seed=0, mode=INTERPRETED)
    for correlation in drawn:
        assert stats.kstest(correlation, stats.beta(2, 2, -1, 2).cdf).pvalue > 1e-4


def test_the_posterior_predictive_uses_our_draws_and_the_noises_correlation():
    reg = tr.Regression(
        "y ~ x + (x | g) + (1 | h)", PANEL, noise=tr.AR1("t", by="g", rho=0.8), weights="w"
    )
    tree, model = reg.solve().to_datatree(draws=400, chains=1, groups=["mu"]), reg.to_pymc()
    assert {variable.name for variable in model.free_RVs} <= {*tree.posterior}
    y = pm.sample_posterior_predictive(
        tree, model, random_seed=0, progressbar=False, compile_kwargs={"mode": INTERPRETED}
    ).posterior_predictive["y"]
    noise = ((y - tree.posterior["mu"]) / tree.posterior["sigma"]).to_numpy()[0]
    root = np.linalg.cholesky(ar1_cov(PANEL.t, PANEL.g, 0.8))
    white = np.linalg.solve(root, (noise * np.sqrt(PANEL.w.to_numpy())).T)
    assert abs(np.mean(white**2) - 1) < 4 * np.sqrt(2 / white.size)


PLAIN = {
    "correlated slopes, nested in two groups, AR1": lambda: tr.Regression(
        "y ~ x + offset(t / 50) + (x | k:g) + (1 | k)",
        LARGER.assign(k=LARGER.g % 2, x=LARGER.x - 3),
        group_prior={"k": sds(1)},
        noise=tr.AR1("t", by="g"),
        weights="w",
    ),
    "uncorrelated slopes, crossed with three groups, a smooth, SigmaBy": lambda: tr.Regression(
        "y ~ s(t, k=6) + x + (x || g) + (1 | c)",
        LARGER.assign(y=LARGER.y + 4 * np.sin(LARGER.t / 3), x=LARGER.x - 3),
        intercept=tr.Normal(7, 2, at_means=True),
        group_prior={"c": sds(1)},
        noise=tr.SigmaBy("k"),
    ),
}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_pm_sample_matches_the_analytic_posterior(name):
    reg = PLAIN[name]()
    # Nearly all the time is compiling, which is quicker when the data and shapes are constants.
    with freeze_dims_and_data(reg.to_pymc()):
        draws = pm.sample(2000, chains=2, target_accept=0.95, random_seed=0, progressbar=False)
    result = tr.agree(reg.solve(), draws)
    assert result.ok, result
    assert {*reg.problem.hyperparameter_names} <= {*result.table["of"]}


# The fast form

STRUCTURES = PLAIN | {
    "three correlated columns, beside crossed slopes": lambda: tr.Regression(
        "y ~ x + (x + t | g) + (x | h)", PANEL.assign(x=PANEL.x + 2000)
    ),
    "series that cross levels, uneven times, no intercept": lambda: tr.Regression(
        "y ~ 0 + x + (1 | h)", PANEL.assign(t=PANEL.t**1.1), noise=tr.AR1("t", by="g")
    ),
    "two learned scales, one relative": lambda: tr.Regression(
        "y ~ x + C(g) + C(h)",
        PANEL,
        prior={
            "C(g)": tr.Normal(1, sd=tr.Exponential(2)),
            "C(h)": tr.Normal(sd=tr.HalfCauchy(1), relative=True),
        },
    ),
    "all known, no slopes": lambda: tr.Regression(
        "y ~ 1 + (x | g)", PANEL, sigma=1, group_prior={"g": KNOWN}
    ),
}


def run_at_random_points(problem):
    coordinates = CollapsedCoordinates(problem)
    u = np.random.default_rng(0).normal(size=(20, max(len(coordinates.unknown), 1)))
    sampled = Sampled(coordinates, u, 0)
    return nuts.Run(
        sampled.points(np.arange(20)), {"lp": coordinates.log_density(u)}, sampled.points
    )


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_fast_forms_density_is_the_textbooks_on_the_rows(name):
    reg = STRUCTURES[name]()
    run = run_at_random_points(reg.problem)
    gap, allowed = models.density_gap(reg.problem, run, reg.data.rows.blocks(25))
    assert gap <= allowed < 1e-5


def test_rows_in_the_wrong_levels_fail_the_density_check():
    reg = tr.Regression("y ~ x + (1 | g)", PANEL)
    rows = reg.data.rows
    moved = replace(rows, groups=(rows.groups[0][np.r_[1, 0, 2 : len(rows)]],))
    gap, allowed = models.density_gap(reg.problem, run_at_random_points(reg.problem), [moved])
    assert gap > 1000 * allowed


@pytest.mark.parametrize(
    ("levels", "rows", "tau"), [(300, 2, 0.1), (3, 5000, 30)], ids=["few rows", "many rows"]
)
def test_the_fast_form_has_no_divergences(levels, rows, tau):
    result = tr.Regression("y ~ x + (1 | g)", one_way(levels, rows, tau)).check(chains=2)
    assert result.ok, result
    assert result.divergences == 0
    assert result.density_gap is not None
    # Two coefficients and two sds, with the effects of at most twelve levels.
    assert result.table["of"].nunique() == 4 + min(levels, 12)


@pytest.fixture
def bars(monkeypatch):
    """For each label, an event that is set when its progress bar appears, with no delay."""
    shown = defaultdict(threading.Event)

    @contextmanager
    def bar(label, total):
        yield lambda done: shown[label].set()

    monkeypatch.setattr(progress, "_bar", bar)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0.0)
    return shown


def test_every_stage_of_a_check_shows_progress(bars):
    tr.Regression("y ~ x + (1 | g)", PANEL).check(draws=50, tune=50, chains=1)
    stages = {"Finding the mode", "Drawing given the hyperparameters", "Checking the density"}
    assert stages <= bars.keys()


def test_compiling_shows_progress(bars, monkeypatch):
    compiling = bars["Compiling"]
    monkeypatch.setattr(nuts.nutpie, "compile_pymc_model", lambda _: compiling.wait(30))
    monkeypatch.setattr(nuts, "_run", lambda compiled, *_: (compiled, {}))
    assert nuts.draw_from_model(None, None, None)[0]


def test_the_textbook_form_has_the_fast_forms_gradient():
    """So it samples as well. It would take a minute to compile."""
    reg = tr.Regression("y ~ x + (x | g) + (1 | h)", PANEL, noise=tr.AR1("t", by="g"))
    coordinates = CollapsedCoordinates(reg.problem)
    model = in_coordinates(remove_value_transforms(reg.to_pymc()), coordinates)
    u = np.random.default_rng(0).normal(size=coordinates.size)
    above, below = (coordinates.log_density(u + h * np.eye(len(u))) for h in (1e-5, -1e-5))
    gradient = model.compile_dlogp(mode=INTERPRETED)({"u": u})
    np.testing.assert_allclose(gradient, (above - below) / 2e-5, atol=1e-6)


def test_the_map_is_the_mode_and_ridge():
    priors = {"g": tr.GroupPrior(sd=1.5), "h": tr.GroupPrior(sd=0.5)}
    reg = tr.Regression(
        "y ~ x + (1 | g) + (1 | h)", PANEL, prior=tr.Flat(), sigma=1.2, group_prior=priors
    )
    A = np.column_stack([np.ones(len(PANEL)), PANEL.x, indicators(PANEL.g), indicators(PANEL.h)])
    lam = np.repeat([0, 1.2**2 / 1.5**2, 1.2**2 / 0.5**2], [2, 7, 4])
    ridge = linalg.solve(A.T @ A + np.diag(lam), A.T @ PANEL.y)
    np.testing.assert_allclose(reg.find_map(), ridge[:2], rtol=1e-10)
    np.testing.assert_allclose(reg.solve().mode, ridge[:2], rtol=1e-10)


def test_what_the_twin_cannot_do_is_refused_by_name():
    def slopes(prior):
        return tr.Regression("y ~ x + (x | g)", PANEL, sigma=1, group_prior={"g": prior})

    with pytest.raises(tr.InputError, match="every hyperparameter as a number"):
        slopes(tr.GroupPrior(sd=[1, 2])).find_map()
    singular = slopes(tr.GroupPrior(cov=[[1, 1], [1, 1]]))
    for call in (singular.to_pymc, singular.check):
        with pytest.raises(tr.InputError, match="cov of 'g' is singular"):
            call()
    crossed = one_way(600, 3, 1).assign(h=np.arange(1800) % 599)
    with pytest.raises(tr.InputError, match="integrate out 1,201 effects"):
        tr.Regression("y ~ x + (1 | g) + (1 | h)", crossed).sample()


# The check can fail


@pytest.fixture(scope="module")
def post():
    return tr.Regression("y ~ x + (x | g)", LARGER, noise=tr.AR1("t", by="g")).solve()


@pytest.mark.parametrize(
    ("variable", "named"),
    [
        ("sd(x | g)", "'sd(x | g)'"),
        ("cor(Intercept, x | g)", "'cor(Intercept, x | g)'"),
        ("rho", "'rho'"),
        ("effects_g", " | g["),
    ],
)
def test_draws_that_are_a_third_of_an_sd_off_are_named(post, variable, named):
    tree = post.to_datatree(groups=())
    assert tr.agree(post, tree).ok
    values = tree.posterior[variable]
    tree.posterior[variable] = values + values.std(["chain", "draw"]) / 3
    result = tr.agree(post, tree)
    assert not result.ok
    assert named in result.verdict


def test_effects_are_matched_by_label(post):
    posterior = post.to_datatree(groups=()).posterior.to_dataset()
    assert tr.agree(post, posterior.isel(level_g=slice(None, None, -1))).ok
    assert not tr.agree(post, posterior.roll(level_g=1)).ok
    with pytest.raises(tr.InputError, match="labelled with the fit's levels"):
        tr.agree(post, posterior.isel(level_g=[0, 1]))


def test_the_importance_samplers_own_error_is_counted(post):
    """A share of ½ among n independent draws has the variance 1/4n."""
    assert post.method == "importance sampling"
    table = tr.agree(post, post.to_datatree(groups=())).table
    errors = table.loc[table["statistic"] == "share below the 50% quantile", "mcse"]
    expected = np.sqrt(1 / 4000 + 1 / post.solution.effective_size) / 2
    # Each variance comes from 160 batches, so each error has a relative sd under 1/√(2·159).
    assert abs(errors.mean() / expected - 1) < 3 / np.sqrt(2 * 159)


def test_few_groups_count_as_heavy_tails():
    post = tr.Regression("y ~ x + (1 | g)", one_way(3, 20, 1)).solve()
    result = tr.agree(post, post.to_datatree(groups=()))
    assert result.ok
    assert "sd" not in {*result.table["statistic"]}

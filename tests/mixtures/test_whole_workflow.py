"""The scale mixtures beside other priors, and through everything that a fit can do."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from laplace_truth import correlated, z_scores
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import twinreg as tr
from twinreg.cli import main
from twinreg.models.log_density import INTERPRETED

X, Y = correlated(40, 3)
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(treat=np.arange(40) % 2)
TABLE["y"] = Y + 0.5 * TABLE["treat"]
TEXTS = {
    "elastic_net": "ElasticNet(0.3, sd=1, standardize=True)",
    "horseshoe": "Horseshoe.learned(nonzero=1)",
}
PRIORS = {
    "elastic_net": tr.ElasticNet(0.3, sd=1, standardize=True),
    "horseshoe": tr.Horseshoe.learned(nonzero=1),
}


def regression(name, data=TABLE):
    return tr.Regression("y ~ .", data, prior={"treat": tr.Normal(0, 10), ".": PRIORS[name]})


@pytest.fixture(scope="module", params=PRIORS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def post(name):
    return regression(name).solve()


def assert_alike(one, other):
    assert (abs(one.mean - other.mean) <= 4.5 * np.hypot(one.mcse, other.mcse)).all()


@pytest.mark.parametrize("learned", ["laplace", "normal"])
def test_a_learned_scale_beside_a_fixed_one_has_the_integrated_mean_and_evidence(learned):
    (H, y), grid = correlated(8, 2), np.linspace(-4, 4, 401)
    sigma, scale = np.exp(np.arange(-2, 2.5, 0.08)), np.exp(np.arange(-3.9, 3, 0.1))
    hyper = stats.invgamma.pdf(scale**2, 2, scale=0.3) * 2 * scale**2 * 0.1
    first, second = stats.laplace.pdf(grid, 0, 0.4), stats.norm.pdf(grid, 0, 0.4)
    priors = {"x0": tr.Laplace(0.4), "x1": tr.Normal(sd=0.4)}
    if learned == "laplace":
        first = stats.laplace.pdf(grid[:, None], 0, scale) @ hyper
        priors["x0"] = tr.Laplace(tr.SqrtInverseGamma(2, 0.3))
    else:
        second = stats.norm.pdf(grid[:, None], 0, scale) @ hyper
        priors["x1"] = tr.Normal(sd=tr.SqrtInverseGamma(2, 0.3))
    beta = np.stack(np.meshgrid(grid, grid, indexing="ij"), axis=-1)
    rss = np.sum((y - beta @ H.T) ** 2, axis=-1)[..., None]
    log = special.logsumexp(-rss / 2 / sigma**2 - 8 * np.log(sigma * np.sqrt(2 * np.pi)), axis=-1)
    log += np.log(np.outer(first, second) * 0.08 * 0.02**2)
    post = tr.Regression(H, y, prior=priors, intercept=None).solve()
    assert (abs(post.mean - np.tensordot(special.softmax(log), beta)) < 4.5 * post.mcse).all()
    assert abs(post.log_evidence - special.logsumexp(log)) < 4.5 * post.log_evidence_se


@pytest.mark.parametrize("prior", [tr.Horseshoe(1e-6, 1e-5), tr.ElasticNet(1e-6, 1)])
def test_a_flat_treatment_is_not_shrunk_with_its_controls(prior):
    post = tr.Regression("y ~ .", TABLE, prior={"treat": tr.Flat(), ".": prior}).solve()
    difference = np.diff(TABLE.groupby("treat")["y"].mean())
    assert_allclose(post.effect("treat").summary()["mean"], difference, rtol=1e-4)


def test_streams_and_updates_give_the_same_fit(name, post):
    assert_alike(regression(name, iter([TABLE[:15], TABLE[15:]])).solve(1), post)
    assert_alike(regression(name, TABLE[:25]).solve(2).update(TABLE[25:]), post)


def test_a_saved_fit_is_the_same_fit(name, post, tmp_path):
    post.save(tmp_path / "fit.nc")
    assert_frame_equal(tr.load(tmp_path / "fit.nc").predict(TABLE), post.predict(TABLE))
    old = tr.load(Path(__file__).parents[1] / "workflow" / "saved" / f"format_2_{name}.nc")
    assert old.model.stated == post.model.stated
    assert_alike(old, post)


# The last row's Pareto k is 0.56 ± 0.11 over seeds. Only the first row is compared.
@pytest.mark.filterwarnings("ignore:Leave-one-out is unreliable at rows 39,")
def test_leaving_out_a_row_matches_a_refit(name, post):
    draws = regression(name, TABLE[1:]).solve().solution.chains
    line = draws.beta @ np.append(1, TABLE.iloc[0, :4])
    density = stats.norm.pdf(TABLE["y"][0], line, draws.sigma)[..., None]
    # Each side has at least 4,000 effective draws, and so about the same error.
    assert abs(z_scores(density, np.exp(float(post.loo().elpd_i[0])))) < 4.5 * np.sqrt(5)


def test_the_command_line_takes_the_prior(name, post, tmp_path, capsys):
    TABLE.to_csv(path := tmp_path / "table.csv", index=False)
    prior = f'{{treat: Normal(0, 10), ".": {TEXTS[name]}}}'
    assert main(["fit", str(path), "y ~ .", "--prior", prior, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    table = pd.DataFrame(found["coefficients"]).T
    assert_alike(SimpleNamespace(mean=table["mean"].values, mcse=table["mcse"].values), post)
    assert (found["log_evidence"] is None) == (name == "horseshoe")


def test_the_report_names_the_prior(name, post, tmp_path):
    post.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert TEXTS[name].split("(")[0].removesuffix(".learned") + "(" in page
    assert ("infinite at 0" in page) == (name == "horseshoe")


def test_pymc_predicts_from_our_draws_and_not_from_the_prior(name, post):
    tree, model = post.to_datatree(20, 1), regression(name).to_pymc()
    with model:
        pm.Deterministic("twice", 2 * model["beta"])
        options = {"progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}
        found = pm.sample_posterior_predictive(tree, var_names=["twice"], **options)
    assert_allclose(found["posterior_predictive"]["twice"], 2 * tree.posterior["beta"])


@pytest.mark.parametrize("prior", [tr.Horseshoe(0.3, 2), tr.ElasticNet(1, 0.7)])
def test_both_twins_draw_from_one_prior(prior):
    reg = tr.Regression(X, Y, prior=prior, sigma=1, intercept=tr.Normal(0, 1))
    ours = reg.solve().to_datatree(500, 1, groups="prior")["prior"]["beta"][..., 1:]
    theirs = pm.draw(reg.to_pymc()["beta"], 500, random_seed=0, mode=INTERPRETED)[:, 1:]
    assert stats.ks_2samp(np.ravel(ours), theirs.ravel()).pvalue > 1e-3


@pytest.mark.parametrize(
    "prior", [tr.Laplace.learned(), tr.Laplace("evidence"), tr.Laplace(0.2, relative=True)]
)
def test_a_wide_normal_intercept_of_another_multiplier_is_a_flat_one(prior):
    wide, flat = (
        tr.Regression(X, Y, prior=prior, intercept=x).solve()
        for x in (tr.Normal(0, 1e4), tr.Flat())
    )
    error = flat.sd * np.sqrt(2 / 4000)  # Each has at least 4,000 effective draws.
    assert (np.abs(wide.mean - flat.mean) < 4.5 * error).all()

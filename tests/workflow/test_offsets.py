"""offset(z), against statsmodels' fit to y − z with z added back by hand."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import twinreg as tr
from twinreg.report import findings
from twinreg.report.comparisons import Lines
from twinreg.workflow.diagnosis import residuals

FORMULA = "y ~ x + offset(3 * log(n)) + g"


@pytest.fixture(scope="module")
def table():
    rng, size = np.random.default_rng(0), 60
    x, g = rng.uniform(1, 4, size), rng.choice([*"abc"], size, p=[0.5, 0.3, 0.2])
    n, w = rng.uniform(1, 9, size) * x, rng.uniform(0.5, 2, size)
    y = (x + (g == "b") + 3 * np.log(n) + rng.normal(size=size) / np.sqrt(w)).round(1)
    return pd.DataFrame({"y": y, "x": x, "g": g, "n": n, "w": w, "o": 3 * np.log(n)})


@pytest.fixture(scope="module")
def peer(table):
    return smf.ols("I(y - o) ~ x + g", table).fit()


@pytest.fixture(scope="module")
def reg(table):
    return tr.Regression(FORMULA, table, prior=tr.Flat())


@pytest.fixture(scope="module")
def post(reg):
    return reg.solve()


def line(peer, rows):
    return peer.predict(rows) + 3 * np.log(rows.n)


def test_coefficients_bands_and_residuals(post, peer, table):
    assert_allclose(post.mean.sel(coef=[*peer.params.index]), peer.params)
    expected = peer.get_prediction().summary_frame().drop(columns="mean_se").add(table.o, axis=0)
    for found in post.predict(), post.predict(table[["x", "g", "n"]]):
        assert_allclose(found[["mean", "mean_lower", "mean_upper", "lower", "upper"]], expected)
    assert_allclose(post.residuals, peer.resid)


def test_a_penalised_fit_predicts_with_it_and_needs_its_column(peer, table):
    fit, new = tr.least_squares(FORMULA, table), table[:3].assign(n=[2, np.nan, 50])
    assert_allclose(fit.predict(new), line(peer, new))
    with pytest.raises(tr.InputError, match="'n'"):
        fit.predict(table[["x", "g"]])


def test_several_offsets_and_nothing_else(table, tmp_path):
    post = tr.Regression("y ~ offset(o) + offset(center(x))", table).solve()
    offset = table.o + table.x - table.x.mean()
    expected = offset + (table.y - offset).mean()
    assert_allclose(post.predict(table[:5])["mean"], expected[:5])
    assert_allclose(post.means(at={"o": 0}).summary()["mean"], (table.y - table.o).mean())
    post.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "mean of y less its offset" in page and "clearest of" not in page


def test_draws_and_r2(post, peer, table):
    plain = tr.Regression("I(y - o) ~ x + g", table, prior=tr.Flat()).solve()
    assert_allclose(post.predict_draws(table, 20) - plain.predict_draws(table, 20), [table.o] * 20)
    assert post.r2.mean() == pytest.approx(plain.r2.mean())
    assert abs(post.r2.median() - peer.rsquared) < post.r2.std()


def test_a_rate_is_back_transformed_to_counts(table):
    counts = table.assign(y=np.exp(table.y / 3))
    post = tr.Regression("log(y) ~ x + offset(log(n))", counts, prior=tr.Flat(), sigma=0.4).solve()
    median = np.exp(smf.ols("np.log(y / n) ~ x", counts).fit().fittedvalues) * counts.n
    found = post.predict(back_transform=True)
    assert_allclose(found["median"], median)
    assert_allclose(found["mean"], median * np.exp(0.4**2 / 2))


def test_means_and_effects(post, peer, table):
    def mean(estimates):
        return estimates.summary()["mean"]

    assert_allclose(mean(post.means("g")), [line(peer, table.assign(g=g)).mean() for g in "abc"])
    assert_allclose(mean(post.means(by="g")), line(peer, table).groupby(table.g).mean())
    cells = pd.DataFrame({"g": [*"abc"], "x": table.x.mean(), "n": table.n.mean()})
    assert_allclose(mean(post.means("g", balanced=True)), line(peer, cells))
    at = [line(peer, table.assign(n=n)).mean() for n in (2, 7)]
    assert_allclose(mean(post.means(at={"n": [2, 7]})), at)
    assert_allclose(mean(post.effect("x")), peer.params["x"])
    known = post.effect("n").summary().iloc[0]
    assert_allclose(known[["mean", "lower", "upper"]], (3 / table.n).mean())
    assert (known["sd"], known["p_positive"]) == (0, 1)


def test_a_column_in_both_a_term_and_an_offset_has_its_whole_effect(table):
    post = tr.Regression("y ~ x + offset(100 * x)", table, prior=tr.Flat()).solve()
    peer = smf.ols("y ~ x", table).fit()
    assert_allclose(post.effect("x").summary()[["lower", "upper"]], peer.conf_int()[1:])
    (sentence,) = findings.about(Lines.of(post, post.dataset()), "x")
    assert f"higher by {peer.params['x']:.2f}" in sentence


def test_leave_one_out_and_comparison(post, peer, table):
    rows = peer.get_influence()
    scale = np.sqrt(rows.sigma2_not_obsi / (1 - rows.hat_matrix_diag))
    expected = stats.t.logpdf(rows.resid_press, peer.df_resid - 1, scale=scale)
    assert_allclose(post.loo().elpd_i, expected, rtol=1e-6)
    without = tr.Regression("y ~ x + g", table, prior=tr.Flat()).solve()
    found = tr.compare({"with": post, "without": without})
    assert found.elpd["with"] == pytest.approx(expected.sum())
    ratio = peer.ssr / smf.ols("y ~ x + g", table).fit().ssr
    odds = found.probability["without"] / found.probability["with"]
    assert np.log(odds) == pytest.approx(peer.df_resid / 2 * np.log(ratio))


def test_streams_updates_and_saved_fits(table, tmp_path):
    peer = smf.wls("I(y - o) ~ x + g", table, weights=table.w).fit()
    first = tr.Regression(FORMULA, [table[:20], table[20:40]], prior=tr.Flat(), weights="w").solve()
    assert_allclose(first.update(table[40:]).predict()["mean"], line(peer, table))
    first.save(tmp_path / "fit.nc")
    loaded = tr.load(tmp_path / "fit.nc").update(table[40:])
    assert_allclose(loaded.predict(table)["mean"], line(peer, table))
    assert_allclose(loaded.effect("x").summary()["mean"], peer.params["x"])


def test_a_saved_fit_has_no_mean_of_its_offset(post, peer, table, tmp_path):
    post.save(tmp_path / "fit.nc")
    loaded = tr.load(tmp_path / "fit.nc")
    with pytest.raises(tr.InputError, match="data="):
        loaded.means("g")
    expected = [line(peer, table.assign(g=g, n=5)).mean() for g in "abc"]
    assert_allclose(loaded.means("g", at={"n": 5}).summary()["mean"], expected)


def test_the_datatree_is_on_the_scale_of_the_response(post, table):
    tree = post.to_datatree(groups="all")
    assert_array_equal(tree.observed_data["y"], table.y)
    assert_allclose(tree.constant_data["offset"], table.o)
    X = np.column_stack([np.ones(60), table.x, table.g == "b", table.g == "c"])
    mu = tree.posterior["beta"].to_numpy() @ X.T + table.o.to_numpy()
    sigma = tree.posterior["sigma"].to_numpy()[..., None]
    assert_allclose(tree.posterior["mu"], mu)
    assert_allclose(tree.log_likelihood["y"], stats.norm.logpdf(table.y, mu, sigma))
    noise = (tree.posterior_predictive["y"].to_numpy() - mu) / sigma
    assert np.abs(noise.mean(axis=(0, 1))).max() < 4.5 / np.sqrt(4000)


@pytest.mark.parametrize("prior", [tr.Flat(), tr.Normal(sd=2), tr.Laplace(scale=2)])
def test_the_pymc_model_observes_the_response(prior, table):
    reg = tr.Regression("y ~ x + offset(o)", table, prior=prior, sigma=2)
    model, beta = reg.to_pymc(), np.array([0.5, 1.5])
    mu = 0.5 + 1.5 * table.x + table.o
    assert_array_equal(model["response"].get_value(), table.y)
    found = pm.logp(model["y"], table.y.to_numpy()).eval({model["beta"]: beta}, mode="FAST_COMPILE")
    assert_allclose(found, stats.norm.logpdf(table.y, mu, 2))
    bare = reg.to_pymc(likelihood=False)
    assert_allclose(bare["mu"].eval({bare["beta"]: beta}, mode="FAST_COMPILE"), mu)


@pytest.mark.parametrize("form", ["summary", "textbook"])
def test_the_twins_agree(form, reg):
    assert reg.check(form=form).ok


def test_the_plot_holds_the_offset_like_any_predictor(post, peer, table):
    ax = tr.plots.fit(post, "x", at={"n": 5, "g": "a"}, curves=2, ax=Figure().add_subplot())
    x, y = ax.lines[-1].get_xydata().T
    assert_allclose(y, line(peer, pd.DataFrame({"x": x, "g": "a", "n": 5})))
    band = ax.collections[0].get_paths()[0].vertices
    assert band[band[:, 0] == x[0], 1].min() < y[0] < band[band[:, 0] == x[0], 1].max()
    moved = (line(peer, table.assign(n=5)) + peer.resid)[table.g == "a"]
    assert_allclose(ax.collections[-1].get_offsets()[:, 1], moved)


@pytest.mark.parametrize("most_rows", [5000, 50])
def test_the_report_checks_the_response(most_rows, post, peer, table, monkeypatch, tmp_path):
    monkeypatch.setattr(residuals, "MAX_ROWS", most_rows)
    found = residuals.diagnose(post, post.dataset())
    at = found.sample.rows.source_positions
    assert_allclose(found.sample.fitted, line(peer, table)[at])
    assert_allclose(found.sample.predicted, (table.y - peer.get_influence().resid_press)[at])
    assert found.outliers == 0
    post.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "offset(3 * log(n)): added" in page and "resemble the real data" in page


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * offset(o)",
        "y ~ g:offset(o)",
        "y ~ . - offset(o)",
        "y ~ log(offset(o))",
        "offset(y) ~ x",
    ],
)
def test_an_offset_stands_alone(formula, table):
    with pytest.raises(tr.InputError, match="a term of its own"):
        tr.Regression(formula, table)

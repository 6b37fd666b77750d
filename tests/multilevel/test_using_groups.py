"""A fit with group effects through the workflow, and what is refused."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from multilevel_truth import Mixed, gaussian, indicators, panel, scale_axis, sigma_axis
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import twinreg as tr
from twinreg.analytic.multilevel import posterior
from twinreg.cli import main

D = panel()
PRIORS = {
    "prior": tr.Flat(),
    "weights": "w",
    "group_prior": {"g": tr.GroupPrior(sd=tr.HalfNormal(3))},
}
FORMULA = "y ~ x + (1 | g)"
AXES = sigma_axis(1.6, 31, 1.3), scale_axis(stats.halfnorm(scale=3).logpdf, 2.0, 55, 3.0)


def brute_force(table):
    """With one more level than the table has, for a new one."""
    X = np.column_stack([np.ones(len(table)), table.x])
    Z, y, noise = indicators(table.g, levels=np.arange(8)), table.y.to_numpy(), np.diag(1 / table.w)
    return Mixed.on_grid(lambda s, t: gaussian(X, Z, y, t**2 * np.eye(8), s**2 * noise), *AXES)


@pytest.fixture(scope="module")
def post():
    return tr.Regression(FORMULA, D, **PRIORS).solve()


@pytest.fixture(scope="module")
def truth():
    return brute_force(D)


def test_predictions_for_known_and_new_levels(post, truth):
    new = pd.DataFrame({"x": [1.0, 2, 2, 4], "g": [0, 6, 99, None], "w": 0.5})
    found = post.predict(new)
    assert found["new_group"].tolist() == [False, False, True, False]
    assert found["mean"].isna().tolist() == [False, False, False, True]
    rows = np.column_stack([np.ones(3), new.x[:3], np.eye(8)[[0, 6, 7]]])
    assert_allclose(found["mean_sd"][:3] ** 2, np.vecdot(rows @ truth.cov, rows), rtol=1e-4)
    for row, upper in zip(rows, found["upper"], strict=False):
        assert truth.below(row, upper, 2 * truth.theta[:, 0] ** 2) == pytest.approx(0.975, abs=5e-5)
    line = post.predict(new[["x", "w"]], population=True)
    assert "new_group" not in line
    assert_allclose(line["mean"], truth.mean[0] + truth.mean[1] * new.x, rtol=1e-5)
    assert post.effect("x").summary()["sd"].item() == pytest.approx(
        truth.cov[1, 1] ** 0.5, rel=1e-5
    )
    with pytest.raises(tr.InputError, match=r"'g'.*population=True"):
        post.predict(new[["x"]])


def test_rows_of_one_new_level_share_its_effects(post):
    draws = post.predict_draws(
        {"x": [1, 1, 1], "g": ["new", "new", "other"]}, noise=False
    ).to_numpy()
    assert (draws[:, 0] == draws[:, 1]).all()
    tau = post.hyperparameters().iloc[1]
    squares = (draws[:, 0] - draws[:, 2]) ** 2 / 2
    assert squares.mean() == pytest.approx(
        tau["mean"] ** 2 + tau["sd"] ** 2, abs=4 * stats.sem(squares)
    )


def test_residuals_and_r2_count_the_group_effects(post, truth):
    rows = np.column_stack([np.ones(len(D)), D.x, indicators(D.g, levels=np.arange(8))])
    assert_allclose(post.residuals, D.y - rows @ truth.mean, atol=1e-4)
    rng = np.random.default_rng(0)
    node = rng.choice(len(truth.weights), 100_000, p=truth.weights)
    slope = rng.normal(truth.means[node, 1], np.sqrt(truth.covs[node, 1, 1]))
    spread = D.w @ (D.x - np.average(D.x, weights=D.w)) ** 2 / (len(D) - 1)
    explained = slope**2 * spread + truth.theta[node, 1] ** 2 * D.w.mean()
    expected = np.mean(explained / (explained + truth.theta[node, 0] ** 2))
    assert post.r2.mean() == pytest.approx(expected, abs=4.5 * post.r2.mcse)


def test_leaving_out_integrates_the_hyperparameters_again(monkeypatch):
    table = D.assign(y=D.y + 12 * (np.arange(len(D)) == 3))
    post, whole = tr.Regression(FORMULA, table, **PRIORS).solve(), brute_force(table).log_evidence
    by_row, by_level = [post.loo().elpd_i], [post.loo(by="g").elpd_i]
    monkeypatch.setattr(posterior, "_WORTH_THINNING", 0)  # As for a large table
    by_row.append(post.loo().elpd_i)
    by_level.append(post.loo(by="g").elpd_i)
    for i in (0, 3, int(np.argmax(table.g == 0))):  # Ordinary, outlying, and alone in its level
        expected = whole - brute_force(table.drop(table.index[i])).log_evidence
        assert_allclose([x[i] for x in by_row], expected, rtol=0, atol=1e-3)
    for level in (0, 4, table.g.iloc[3]):
        expected = whole - brute_force(table[table.g != level]).log_evidence
        assert_allclose([x.sel(g=str(level)) for x in by_level], expected, rtol=0, atol=1e-3)


def test_leaving_out_a_level_of_the_smaller_factor():
    known = {"g": tr.GroupPrior(sd=2.0), "h": tr.GroupPrior(sd=0.7)}
    post = tr.Regression(
        "y ~ x + (1 | g) + (1 | h)", D, **PRIORS | {"group_prior": known}, sigma=1.5
    ).solve()
    X, Z = np.column_stack([np.ones(len(D)), D.x]), np.hstack([indicators(D.g), indicators(D.h)])
    G, y, R = np.diag([4.0] * 7 + [0.49] * 4), D.y.to_numpy(), np.diag(2.25 / D.w)
    kept = [(D.h != level).to_numpy() for level in range(4)]
    without = [gaussian(X[k], Z[k], y[k], G, R[k][:, k]).log_evidence for k in kept]
    assert_allclose(
        post.loo(by="h").elpd_i, gaussian(X, Z, y, G, R).log_evidence - np.array(without)
    )


def test_the_expected_response_of_a_log_fit_includes_the_level():
    table = D.assign(y=np.exp(D.y / 10))
    post = tr.Regression("log(y) ~ x + (1 | g)", table, sigma=0.3).solve()
    new = {"x": [1, 1], "g": [3, 99]}
    on_log, found = post.predict(new), post.predict(new, back_transform=True)
    assert_allclose(found["mean_upper"], np.exp(on_log["mean_upper"] + 0.045), rtol=1e-6)
    assert_allclose(found["lower"], np.exp(on_log["lower"]), rtol=1e-6)


CROSSED = "y ~ x + (x || g) + (1 | h)"


def crossed(source):
    known = {"g": tr.GroupPrior(sd=[1.5, 0.4])}
    return tr.Regression(CROSSED, source, weights="w", group_prior=known).solve()


def assert_same_fit(post, expected):
    assert_frame_equal(post.hyperparameters(), expected.hyperparameters(), rtol=1e-6)
    columns = ["mean", "sd"]
    assert_frame_equal(post.predict(D)[columns], expected.predict(D)[columns], rtol=1e-4)


def test_every_source_gives_one_fit(tmp_path):
    import dask.dataframe as dd

    ordered = D.sort_values("g")
    ordered.assign(g=[f"{'Ss'[i % 2]}ite {g}" for i, g in enumerate(ordered.g)]).to_csv(
        tmp_path / "d.csv"
    )
    ordered.to_parquet(tmp_path / "d.parquet", row_group_size=7)
    parts = [ordered[:5], ordered[5:22], ordered[22:]]
    for source in (parts, tmp_path / "d.parquet", dd.from_pandas(ordered, npartitions=3)):
        assert_same_fit(crossed(source), crossed(D))
    with pytest.warns(tr.TwinregWarning, match="differ only in case"):
        typed = crossed(tmp_path / "d.csv")
    assert_allclose(typed.mean, crossed(D).mean, rtol=1e-6)


def test_saving_and_updating_with_new_levels(tmp_path):
    early = ((D.g > 2) & (D.h > 0)).to_numpy()
    first = crossed(D[early])
    first.save(tmp_path / "fit.nc")
    assert_frame_equal(tr.load(tmp_path / "fit.nc").summary(), first.summary())
    for old in (first, tr.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(first))):
        assert_same_fit(old.update(D[~early]), crossed(D))
    assert first.update(D[~early]).loo().elpd == pytest.approx(crossed(D).loo().elpd, abs=1e-4)
    with pytest.raises(tr.InputError, match="values differ"):
        tr.load(tmp_path / "fit.nc").loo(D[early].assign(g=D.g[early].to_numpy()[::-1]))


def test_a_table_with_no_complete_row_is_predicted_as_missing():
    post = tr.Regression("y ~ x + (x | g)", D).solve()
    assert post.predict(D[:0]).empty
    assert post.predict({"x": [np.nan], "g": [1]})["mean"].isna().all()


def test_an_iterator_is_refused_by_its_grouping_column():
    with pytest.raises(tr.InputError, match=r"Grouping by 'g' must .* a new iterator\.$"):
        tr.Regression(FORMULA, iter([D[:9], D[9:]]))


def test_labels_with_colons_stay_apart():
    table = D.assign(a=np.where(D.k, "p:q", "p"), b=np.where(D.k, "r", "q:r"))
    assert len(tr.Regression("y ~ (1 | a:b)", table).solve().group_effects()) == 2


def test_a_dot_leaves_out_the_grouping_column():
    post = tr.Regression("y ~ . + (1 | g)", D[["y", "x", "g"]]).solve()
    assert list(post.summary().index) == ["Intercept", "x"]


def test_the_command_line(tmp_path, capsys, post):
    D.to_csv(path := str(tmp_path / "d.csv"), index=False)
    options = [
        "--prior",
        "flat",
        "--weights",
        "w",
        "--group-prior",
        "{g: GroupPrior(sd=HalfNormal(3))}",
    ]
    assert not main(["fit", path, FORMULA, *options, "--json", "--save", f"{path}.nc"])
    found = json.loads(capsys.readouterr().out)["hyperparameters"]
    assert_allclose(pd.DataFrame(found).T, post.hyperparameters(), rtol=1e-8)
    assert not main(["predict", f"{path}.nc", path])
    assert "new_group" in capsys.readouterr().out


def test_models_are_compared_by_evidence_only_under_one_prior():
    fits = {f: tr.Regression(f, D).solve() for f in ("y ~ x", FORMULA, "y ~ (1 | g)")}
    table = tr.compare(dict(list(fits.items())[:2]))
    wide = tr.Normal(sd=np.sqrt(len(D) * D.y.var() / D.x.var()))  # n·S_yy/S_xx is the variance.
    stated = tr.compare({f: tr.Regression(f, D, prior=wide).solve() for f in ("y ~ x", FORMULA)})
    assert_allclose(table["probability"], stated["probability"], rtol=1e-5)
    with pytest.warns(tr.TwinregWarning, match="narrower"):
        tr.compare(
            {"a": tr.Regression("y ~ x", D, prior=tr.Normal.weak()).solve(), "b": fits[FORMULA]}
        )
    with pytest.warns(tr.TwinregWarning, match="group effects"):
        assert tr.compare(fits)["probability"].isna().all()


MANY = pd.DataFrame(
    {"y": np.sin(np.arange(12_000)), "a": np.arange(12_000) // 2, "b": np.arange(12_000) % 6000}
)
PAIRS = panel([2] * 9)


@pytest.mark.parametrize(
    ("formula", "table", "options", "message"),
    [
        ("y ~ x + (1 | one)", D.assign(one="a"), {}, "'one' is 'a' in every row"),
        ("y ~ x + (1 | id)", D.assign(id=range(40)), {}, "'id' has a level for each row"),
        ("y ~ x + (x | g)", PAIRS, {}, "'g' has as many effects as rows"),
        ("y ~ C(g) + (1 | g)", D, {}, r"'C\(g\)' is also an ordinary term"),
        ("y ~ x:g + (0 + x | g)", D.astype({"g": str}), {}, "'x:g' is also an ordinary term"),
        ("y ~ (1 | g) + (x | g)", D, {}, "'Intercept' varies by 'g' in two terms"),
        ("y ~ (x + I(2 * x) | g)", D, {}, "collinear"),
        ("y ~ (C(t) | g)", D, {}, r"write \(1 \| g:h\)"),
        ("y ~ x + 1 | g", D, {}, "in brackets"),
        ("y ~ (1 | log(x + 9))", D, {}, "Group by a column"),
        ("y ~ (0 | g)", D, {}, "names the effects that vary"),
        ("y ~ (1 | G)", D, {}, "Did you mean 'g'"),
        ("y ~ (offset(x) | g)", D, {}, "a term of its own"),
        ("y ~ (1 | a) + (1 | b)", MANY, {}, "5,000 group effects"),
        (FORMULA, D, {"group_prior": {"G": tr.GroupPrior(1)}}, "Did you mean 'g'"),
        (FORMULA, D, {"group_prior": {"g": tr.GroupPrior([1, 2])}}, "one entry for each"),
        (FORMULA, D, {"group_prior": tr.GroupPrior(1)}, "a dict by grouping factor"),
        (
            "y ~ (x || g)",
            D,
            {"group_prior": {"g": tr.GroupPrior(cov=[[2, 1], [1, 2]])}},
            "uncorrelated",
        ),
        (FORMULA, D, {"prior": tr.Laplace(1)}, "Laplace prior cannot be used with group effects"),
        (FORMULA, D, {"prior": tr.Normal(sd="evidence")}, "'evidence' cannot be used"),
        (FORMULA, D.assign(y=2 * D.x), {}, "exactly"),
        (
            FORMULA,
            D.assign(y=D.g**2 + D.x),
            {},
            "effects of 'g' can fit the response almost exactly",
        ),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(formula, table, options, message):
    with pytest.raises(tr.InputError, match=message):
        tr.Regression(formula, table, **options).solve().summary()


@pytest.mark.parametrize(
    "options",
    [{"sd": -1}, {"sd": tr.Jeffreys()}, {"lkj": 0}, {"cov": [[1, 2], [2, 1]]}, {"sd": 1, "cov": 1}],
)
def test_a_bad_group_prior_is_refused(options):
    with pytest.raises(tr.InputError, match=next(iter(options))):
        tr.GroupPrior(**options)


def test_other_calls_name_what_they_cannot_do(post):
    with pytest.raises(tr.InputError, match="no group effects"):
        tr.ridge(FORMULA, D, lam=1)
    with pytest.raises(tr.InputError, match="'h' is no grouping factor"):
        post.loo(by="h")
    with pytest.raises(tr.InputError, match="no group effects"):
        tr.Regression("y ~ x", D).solve().group_effects("g")


@pytest.mark.parametrize("prior", [None, tr.Normal.learned(), tr.Laplace.learned()])
def test_every_fit_has_hyperparameters(prior):
    post = tr.Regression("y ~ x + t + w", D, prior=prior).solve()
    table = post.hyperparameters(prob=0.5)
    assert list(table.index) == ["sigma", "scale"][: 1 + (prior is not None)]
    assert tuple(table.loc["sigma", ["lower", "upper"]]) == pytest.approx(post.sigma.interval(0.5))
    assert (table["mcse"] > 0).all() == (post.method == "conjugate Gibbs")

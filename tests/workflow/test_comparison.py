import arviz as az
import numpy as np
import pandas as pd
import pytest
from dense import sample_data
from numpy.testing import assert_allclose
from scipy import special, stats

import twinreg as tr

D = pd.DataFrame({"x": np.arange(6.0), "y": [1.1, 2.9, 5.2, 6.8, 9.1, 10.9]})


def fit(formula, table=D, **arguments):
    return tr.Regression(formula, table, **arguments).solve()


def test_the_table_matches_arviz():
    X, y, _ = sample_data(n=80)
    fits = {f"first {p}": fit(X[:, :p], y, prior=tr.Normal.weak()) for p in (1, 3, 2)}
    table = tr.compare(fits)
    peer = az.compare({name: post.loo() for name, post in fits.items()}, round_to="none")
    columns = ["elpd", "elpd_diff", "dse"]
    assert list(table) == ["log_evidence", "probability", *columns]
    assert_allclose(table[columns], peer.loc[list(fits), columns].astype(float), atol=1e-9)
    assert_allclose(table["probability"], special.softmax([p.log_evidence for p in fits.values()]))


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({"prior": tr.Flat()}, {}, "flat prior on 'x'"),
        ({"sigma": tr.HalfNormal(1)}, {}, r"Jeffreys\(\) on σ"),
        ({"intercept": tr.Normal(0, 9)}, {}, "flat intercept"),
    ],
)
def test_different_improper_priors_have_no_probability(first, second, reason):
    with pytest.warns(tr.TwinregWarning, match=reason):
        table = tr.compare({"slope": fit("y ~ x", **first), "level": fit("y ~ 1", **second)})
    assert table["probability"].isna().all()
    assert table["elpd"].notna().all()
    assert "no probability" in table.attrs["reason"]


def test_a_transformed_response_gets_its_jacobian():
    plain, logged = fit("y ~ x"), fit("log(y) ~ x")
    with pytest.warns(tr.TwinregWarning, match="transforms of the response"):
        table = tr.compare({"y": plain, "log": logged})
    assert logged.loo().elpd - table.loc["log", "elpd"] == pytest.approx(9.322639, abs=1e-6)
    assert table.loc["y", "elpd"] == pytest.approx(plain.loo().elpd)
    assert table["probability"].isna().all()


def test_with_proper_priors_a_change_of_units_is_the_same_model():
    def proper(unit):
        return {"prior": tr.Normal(sd=unit), "intercept": tr.Normal(0, unit), "sigma": unit}

    table = tr.compare({"a": fit("y ~ x", **proper(1)), "b": fit("I(10 * y) ~ x", **proper(10))})
    assert_allclose(table["probability"], 0.5, rtol=1e-7)


@pytest.mark.parametrize("other", [D[:5], D[::-1], D.assign(y=D.y + 1)])
def test_different_rows_are_refused(other):
    with pytest.raises(tr.InputError, match="different rows"):
        tr.compare({"a": fit("y ~ x"), "b": fit("y ~ x", other)})


def test_evidence_finds_the_degree_of_a_polynomial():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 150)
    table = pd.DataFrame({"x": x, "y": 1 - x + 0.5 * x**3 + rng.normal(0, 0.3, 150)})
    fits = {d: fit(f"y ~ polynomial(x, degree={d})", table) for d in range(1, 9)}
    assert tr.compare(fits)["probability"].idxmax() == 3


def test_a_basis_as_large_as_the_data_interpolates_it():
    fitted = tr.least_squares("y ~ polynomial(x, degree=5)", D).predict(D)
    assert_allclose(np.asarray(fitted), D.y, rtol=1e-10)


def test_leave_one_out_for_laplace_matches_exact_refits():
    X, y, _ = sample_data(n=30, p=2)
    model = {"prior": tr.Laplace(0.3), "sigma": 1}
    post = fit(X, y, **model)
    found = post.loo()
    exact = [
        post.log_evidence - fit(np.delete(X, i, 0), np.delete(y, i), **model).log_evidence
        for i in range(30)
    ]
    draws = post.solution.draw(1, 4000, 5).beta[0]
    ratios = 1 / stats.norm.pdf(y, draws[:, :1] + draws[:, 1:] @ X.T)
    errors = stats.sem(ratios) / ratios.mean(axis=0)
    assert np.abs((found.elpd_i - exact) / errors).max() < 4.5
    assert found.pareto_k.max() < found.good_k


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_importance_sampling_gives_arvizs_numbers_and_names_a_rough_row():
    X, y, w = sample_data(n=40, p=4)
    y[7] += 30
    post = fit(X, y, weights=w, prior=tr.Laplace.learned())
    with pytest.warns(tr.TwinregWarning, match="unreliable at rows 7,"):
        found = post.loo()
    peer = az.loo(post.to_datatree(), pointwise=True, reff=1.0)
    assert_allclose(found.elpd_i, peer.elpd_i, rtol=1e-9)
    assert_allclose(found.pareto_k, peer.pareto_k, atol=1e-9)
    assert (found.se, found.p) == pytest.approx((peer.se, peer.p))


def test_a_row_that_no_draw_affects_needs_no_smoothing():
    X, y, _ = sample_data(n=30)
    X[0] = 0
    found = fit(X, y, prior=tr.Laplace(1), sigma=3, intercept=None).loo()
    assert found.elpd_i[0] == pytest.approx(stats.norm.logpdf(y[0], scale=3))


def test_a_huge_outlier_is_left_out_exactly():
    X, y, _ = sample_data()
    y[3] = 1e9
    others = np.arange(len(y)) != 3
    band = fit(X[others], y[others], prior=tr.Flat()).predict(X[3:4]).iloc[0]
    df = len(y) - 5
    expected = stats.t.logpdf(y[3], df, band["mean"], band["sd"] * np.sqrt((df - 2) / df))
    assert fit(X, y, prior=tr.Flat()).loo().elpd_i[3] == pytest.approx(expected, rel=1e-9)

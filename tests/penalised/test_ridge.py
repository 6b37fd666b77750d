import json

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import twinreg as tr

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]


@pytest.mark.parametrize("name", NIST)
def test_least_squares_has_nists_certified_digits(reference, name):
    case = json.loads((reference / "nist/certified.json").read_text())[name]
    table = pd.read_csv(reference / f"nist/{name}.csv")
    X = table.drop(columns="y").to_numpy(float)
    if case["degree"]:
        X = X ** np.arange(1, case["degree"] + 1)
    fit = tr.least_squares(X, table.y, intercept=case["intercept"])
    expected = np.array(case["estimates"], float)
    assert_allclose(fit.coef, expected, rtol=1e-7 if name == "Filip" else 1e-12)


def test_the_books_prostate_columns(reference, prostate):
    table = json.loads((reference / "papers/papers.json").read_text())["esl"]["published"]
    X, y, X_test, y_test = prostate
    fit, column = tr.least_squares(X, y), table["table_3_3"]["ls"]
    assert_allclose(fit.coef, column["coef"], atol=5e-4)
    assert np.mean((y_test - fit.predict(X_test)) ** 2) == pytest.approx(0.521, abs=5e-4)
    # The book centres y, but not the training rows of X.
    fit = tr.ridge(X, y - y.mean(), lam=24.15, intercept=False)
    assert_allclose([y.mean(), *fit.coef], table["table_3_3"]["ridge"]["coef"], atol=5e-4)
    errors = y_test - y.mean() - fit.predict(X_test)
    assert np.mean(errors**2) == pytest.approx(0.492, abs=5e-4)


def test_fitted_values_are_the_projection(simulate):
    X, y, _ = simulate(30, 4)
    Q = np.linalg.qr(np.column_stack([np.ones(30), X]))[0]
    fit = tr.least_squares(X, y)
    assert_allclose(fit.predict(X), Q @ (Q.T @ y))
    assert fit.rss == pytest.approx(np.sum((y - Q @ (Q.T @ y)) ** 2))
    assert_allclose(tr.ridge(X, y, lam=1e-10).coef, fit.coef, rtol=1e-9)


def test_many_solutions_give_the_shortest_with_a_warning(simulate, line):
    X, y, _ = simulate(8, 20)
    with pytest.warns(tr.TwinregWarning, match="20 coefficients and 8 rows.*minimum norm"):
        assert_allclose(tr.least_squares(X, y, intercept=False).coef, np.linalg.pinv(X) @ y)
    with pytest.warns(tr.TwinregWarning, match="'x' and 'z'"):
        fit = tr.least_squares("y ~ x + z", line.assign(z=2 * line.x))
    assert_allclose(fit.coef[1:], np.array([1, 2]) * 1.977143 / 5, rtol=1e-6)


def test_the_intercept_is_not_penalised(line):
    fit = tr.ridge("y ~ x", line.assign(y=line.y + 100), lam=1)
    assert fit.coef.to_series().to_dict() == pytest.approx({"Intercept": 101.324324, "x": 1.870270})


@pytest.mark.parametrize("shape", [(40, 6), (7, 7), (10, 30)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_ridge_matches_sklearn(simulate, shape, intercept, standardize):
    X, y, w = simulate(*shape)
    centred = X - intercept * (w @ X) / w.sum()
    s = np.sqrt(w @ centred**2 / len(y)) if standardize else 1
    theirs = Ridge(alpha=3, fit_intercept=intercept).fit(X / s, y, sample_weight=w)
    fit = tr.ridge(X, y, lam=3, weights=w, intercept=intercept, standardize=standardize)
    assert_allclose(fit.coef[intercept:], theirs.coef_ / s, rtol=1e-8)
    assert_allclose(fit.predict(X), theirs.predict(X / s), rtol=1e-8)


@pytest.mark.parametrize("shape", [(20, 6), (5, 8)])
def test_columns_in_wildly_different_units(simulate, shape):
    X, y, _ = simulate(*shape)
    X = X * 10.0 ** np.resize([-12, 12, 0, 6, -6], shape[1])
    with mpmath.workdps(80):
        A = mpmath.matrix(X.tolist())
        exact = mpmath.lu_solve(A.T * A + 2 * mpmath.eye(shape[1]), A.T * mpmath.matrix(y))
    assert_allclose(tr.ridge(X, y, lam=2, intercept=False).coef, list(map(float, exact)), rtol=1e-9)


@pytest.mark.parametrize("n", [30, 5])
@pytest.mark.parametrize("form", ["vector", "differences"])
def test_general_penalties_solve_their_normal_equations(simulate, n, form):
    X, y, _ = simulate(n, 7)
    steps, center = np.diff(np.eye(7), axis=0), np.linspace(-1, 1, 7)
    lam = np.array([0, 1, 2, 0, 30, 0.1, 5]) if form == "vector" else 4 * steps.T @ steps
    matrix = np.diag(lam) if form == "vector" else lam
    expected = np.linalg.solve(X.T @ X + matrix, X.T @ y + matrix @ center)
    assert_allclose(tr.ridge(X, y, lam=tr.L2(lam, center), intercept=False).coef, expected)


@pytest.mark.parametrize("n", [30, 5, 2])
@pytest.mark.parametrize("mix", [[[1, 2, 0], [0, 0, 1]], [[0, 1, 1], [0, 1, -1]], np.zeros((2, 3))])
def test_collinear_unpenalised_columns_get_the_minimum_norm_solution(simulate, n, mix):
    X, y, _ = simulate(n, 6)
    X[:, 1:4] = X[:, 1:3] @ mix
    lam = np.array([2.0, 0, 0, 0, 1, 3])
    expected = np.linalg.lstsq(np.vstack([X, np.diag(np.sqrt(lam))]), np.append(y, 0 * lam))[0]
    with pytest.warns(tr.TwinregWarning, match="many solutions"):
        assert_allclose(tr.ridge(X, y, lam=lam, intercept=False).coef, expected, atol=1e-12)


@pytest.mark.parametrize(("intercept", "word"), [(True, "constant"), (False, "zero")])
def test_a_column_that_does_not_vary_is_named(line, intercept, word):
    with pytest.warns(tr.TwinregWarning, match=f"Column 'c' is {word}, so there are many"):
        tr.least_squares(line[["x"]].assign(c=float(intercept)), line.y, intercept=intercept)


@pytest.mark.parametrize("shape", [(40, 6), (10, 30)])
@pytest.mark.parametrize("lam", [1e-3, 5.0, 1e8])
def test_a_budget_finds_the_matching_lam(simulate, shape, lam):
    X, y, _ = simulate(*shape)
    penalised = tr.ridge(X, y, lam=lam)
    constrained = tr.ridge(X, y, budget=float(np.sum(penalised.coef[1:] ** 2)))
    assert constrained.lam == pytest.approx(lam, rel=1e-8)
    assert_allclose(constrained.coef, penalised.coef, rtol=1e-10)


@pytest.mark.parametrize("fit", [tr.ridge, tr.lasso])
def test_budgets_at_the_extremes(line, fit):
    slack = fit("y ~ x", line, budget=100)
    assert slack.lam == 0
    assert float(slack.coef[1]) == pytest.approx(1.977143)
    assert_allclose(fit("y ~ x", line, budget=0).coef, [6, 0])
    assert_allclose(fit("y ~ x", line, budget=1e-40).coef, [6, 0], atol=1e-14)


@pytest.mark.parametrize("fit", [tr.ridge, tr.lasso])
def test_degenerate_tables(line, fit):
    assert_allclose(fit("y ~ 1", line, lam=1).coef, [6])
    assert_allclose(fit("y ~ x", line[:1], lam=1).coef, [1.1, 0])
    assert_allclose(fit("y ~ x", line.assign(y=0.1), lam=1).coef, [0.1, 0], atol=1e-16)
    assert fit("y ~ x + c", line.assign(c=0.1), lam=1e-30).coef.sel(coef="c") == 0


def test_predict_keeps_the_index_and_incomplete_rows(line):
    new = pd.DataFrame({"x": [1, np.nan, 3]}, index=["a", "b", "c"])
    predicted = tr.least_squares("y ~ x", line).predict(new)
    assert list(predicted.index) == ["a", "b", "c"]
    assert_allclose(predicted, [3.034286, np.nan, 6.988571], rtol=1e-6)


def test_fits_print_their_penalty_and_keep_names_as_text(line):
    fit = tr.lasso(line[["x"]].rename(columns={"x": "<b>"}), line.y, lam=4)
    assert all(text in repr(fit) for text in ["Lasso", "4·‖β‖₁", "1 of 1", "1.86286"])
    assert "&lt;b&gt;" in fit._repr_html_()


@pytest.mark.parametrize("fit", [tr.ridge, tr.lasso])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"lam": 1, "budget": 1}, "exactly one"),
        ({"budget": -1}, "budget"),
        ({"budget": np.nan}, "budget"),
        ({"lam": -1}, "0 or more"),
        ({"lam": [1, 2, 3]}, "3 values"),
        ({"lam": {"xx": 1}}, "Did you mean 'x'"),
        ({"lam": 1, "standardize": True}, "constant.*'c'"),
        ({"lam": 1, "intercept": tr.Normal(0, 1)}, "column of ones"),
    ],
)
def test_refusals(line, fit, options, message):
    with pytest.raises(tr.InputError, match=message):
        fit("y ~ x + c", line.assign(c=1.0), **options)

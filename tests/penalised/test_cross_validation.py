from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

import twinreg as tr
from twinreg.analytic.penalised.fold_assignment import random_folds, random_split
from twinreg.common.rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore:The best λ")

LAMS = np.array([30.0, 3.0, 300.0])


def refitted(X, y, w, splits, penalty, lams=LAMS, intercept=True, standardize=False):
    """scikit-learn's weighted mean squared error, as (split, λ), and each split's weight."""
    errors = []
    for train, test in splits:
        centred = X[train] - intercept * np.average(X[train], axis=0, weights=w[train])
        s = np.sqrt(w[train] @ centred**2 / len(train)) if standardize else np.ones(X.shape[1])
        s[s < 1e-12] = 1
        for lam in lams:
            model = Ridge(lam, solver="svd")
            if penalty == "lasso":
                model = Lasso(lam / (2 * w[train].sum()), tol=1e-13, max_iter=10**6)
            model.set_params(fit_intercept=intercept).fit(X[train] / s, y[train], w[train])
            errors.append(np.average((y[test] - model.predict(X[test] / s)) ** 2, weights=w[test]))
    return np.reshape(errors, (-1, len(lams))), np.array([w[test].sum() for _, test in splits])


def assert_curve(result, errors, weights, rtol=1e-7):
    mse = np.average(errors, axis=0, weights=weights)
    variance = np.average((errors - mse) ** 2, axis=0, weights=weights)
    assert_allclose(result.mse, mse, rtol=rtol)
    assert_allclose(result.se, np.sqrt(variance / (len(errors) - 1)), rtol=10 * rtol)


def groups(select, n):
    return select(Rows(np.zeros((n, 0)), np.zeros(n)))


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("shape", [(43, 5), (203, 70), (18, 40)])
@pytest.mark.parametrize(("intercept", "standardize"), [(True, False), (True, True), (False, True)])
def test_k_folds_equal_refitting(simulate, penalty, shape, intercept, standardize):
    X, y, w = simulate(*shape)
    splits = [(np.delete(np.arange(len(y)), f), f) for f in groups(random_folds(4, 7), len(y))]
    options = {"intercept": intercept, "standardize": standardize}
    result = tr.cross_validate(X, y, penalty, cv=4, lams=LAMS, seed=7, weights=w, **options)
    assert_array_equal(result.lams, LAMS)
    assert_curve(result, *refitted(X, y, w, splits, penalty, **options))
    for lam in LAMS:
        fit = getattr(tr, penalty)(X, y, lam=lam, weights=w, **options)
        assert_allclose(result.path.sel(lam=lam), fit.coef, rtol=1e-8)
    assert_allclose(result.fit.coef, result.path.sel(lam=result.best), rtol=1e-12)
    assert result.fit.lam == result.best == LAMS[result.mse.argmin()]


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("others", [1, 0])
def test_a_fold_that_dwarfs_the_rest_does_not_spoil_them(simulate, penalty, others):
    X, y, w = simulate(200, 70)
    X[0, 0] = 1e7
    X[1:, 0] *= others
    splits = list(KFold(4).split(X))
    result = tr.cross_validate(X, y, penalty, cv=splits, lams=LAMS, weights=w)
    assert_curve(result, *refitted(X, y, w, splits, penalty))


@pytest.mark.parametrize("case", ["outlier", "leverage", "lone level", "wide", "repeat", "square"])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_leave_one_out_equals_refitting(simulate, case, intercept):
    X, y, w = simulate(16, {"wide": 40, "repeat": 40, "square": 15}.get(case, 4))
    if case == "outlier":
        y[3] += 1e6
    elif case == "leverage":
        X[3] *= 1e7
    elif case == "lone level":
        X[:, 3] = np.arange(16) == 5
    elif case == "repeat":
        X[3] = X[4]
    lams, splits = np.array([1e3, 1, 1e-6]), list(LeaveOneOut().split(X))
    result = tr.cross_validate(X, y, cv="loo", lams=lams, weights=w, intercept=intercept)
    assert_curve(result, *refitted(X, y, w, splits, "ridge", lams, intercept), rtol=1e-6)


@pytest.mark.parametrize(
    ("penalty", "standardize"), [("ridge", True), ("lasso", False), ("lasso", True)]
)
@pytest.mark.parametrize("shape", [(70, 4), (12, 20)])
def test_other_leave_one_out_equals_refitting(simulate, penalty, standardize, shape):
    X, y, w = simulate(*shape)
    X[:, 3] = np.arange(len(y)) == 5
    options = {"lams": LAMS, "standardize": standardize}
    result = tr.cross_validate(X, y, penalty, cv="loo", weights=w, **options)
    assert_curve(result, *refitted(X, y, w, list(LeaveOneOut().split(X)), penalty, **options))


@pytest.mark.parametrize(
    "splitter", [TimeSeriesSplit(4), ShuffleSplit(35, random_state=0), KFold(5)]
)
def test_given_splits_count_positions_before_rows_are_dropped(simulate, splitter):
    X, y, w = simulate(40, 4)
    y[[2, 33]], w[17] = np.nan, 0
    kept = np.flatnonzero(np.isfinite(y) & (w > 0))
    splits = [(np.intersect1d(a, kept), np.intersect1d(b, kept)) for a, b in splitter.split(X)]
    with pytest.warns(tr.TwinregWarning, match="(?i)dropped"):
        result = tr.cross_validate(X, y, cv=splitter.split(X), lams=LAMS, weights=w)
    assert_curve(result, *refitted(X, y, w, splits, "ridge"))


def test_one_split_takes_its_standard_error_from_its_rows(simulate):
    X, y, w = simulate(50, 4)
    train, test = groups(random_split(0.2, 0), 50)
    assert len(test) == 10
    expected = refitted(X, y, w, [(train, [row]) for row in test], "lasso")
    mask = np.isin(np.arange(50), test)
    for cv in (0.2, [(train, test)], [(~mask, mask)]):
        assert_curve(tr.cross_validate(X, y, "lasso", cv=cv, lams=LAMS, weights=w), *expected)


def test_random_groups_have_the_sizes_asked_for():
    folds = groups(random_folds(7, 0), 40_003)
    assert_array_equal(np.sort(np.concatenate(folds)), np.arange(40_003))
    assert {len(fold) for fold in folds} == {5714, 5715}
    assert not np.array_equal(folds[0], groups(random_folds(7, 1), 40_003)[0])
    for fraction in (0.01, 0.3, 0.5, 0.85):
        assert len(groups(random_split(fraction, 0), 40_000)[1]) == round(40_000 * fraction)


@pytest.mark.parametrize(
    ("penalty", "cv"),
    [
        ("ridge", 5),
        ("lasso", 5),
        ("ridge", "loo"),
        ("lasso", "loo"),
        ("lasso", 0.25),
        ("ridge", None),
    ],
)
def test_streams_equal_the_table_in_memory(simulate, tmp_path, penalty, cv):
    X, y, w = simulate(90, 2)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "g": list("p" * 50 + "q" * 35 + "r" * 5)})
    table = table.assign(y=y, w=w)
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=20)
    options = {"penalty": penalty, "cv": cv or list(TimeSeriesSplit(3).split(X)), "weights": "w"}
    whole = tr.cross_validate("y ~ a + b + g", table, **options)
    for source in ([table[:1], table[1:38], table[38:]], tmp_path / "rows.parquet"):
        streamed = tr.cross_validate("y ~ a + b + g", source, lams=whole.lams, **options)
        assert_allclose(streamed.mse, whole.mse, rtol=1e-9)
        assert_allclose(streamed.fit.coef, whole.fit.coef, rtol=1e-8)


@pytest.mark.parametrize(("selector", "size"), [(random_folds, 7), (random_split, 0.3)])
def test_random_groups_do_not_depend_on_the_chunks(selector, size):
    select, edges = selector(size, 0), [0, 1, 16_000, 17_000, 55_555, 60_000]
    pieces = [start + groups(select, stop - start)[1] for start, stop in pairwise(edges)]
    assert_array_equal(np.concatenate(pieces), groups(selector(size, 0), 60_000)[1])


@pytest.mark.parametrize("shape", [(100, 64), (64, 64), (30, 70)])
def test_many_folds_equal_refitting(simulate, shape):
    X, y, w = simulate(*shape)
    splits = list(KFold(min(len(y), 40)).split(X))
    result = tr.cross_validate(X, y, cv=splits, lams=LAMS, weights=w)
    assert_curve(result, *refitted(X, y, w, splits, "ridge"))


def test_k_folds_read_the_rows_once(line):
    once = tr.cross_validate("y ~ x", iter([line[:4], line[4:]]), cv=3)
    assert_allclose(once.mse, tr.cross_validate("y ~ x", line, cv=3).mse)
    with pytest.raises(tr.InputError, match="only once"):
        tr.cross_validate("y ~ x", iter([line]), cv="loo")


def test_the_grid_follows_the_units(line):
    result = tr.cross_validate("y ~ x", line.assign(x=line.x / 1000), cv="loo")
    assert 1960 < result.fit.coef.sel(coef="x") < 1980


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("units", [1e-12, 1e12])
def test_the_choice_does_not_depend_on_units(simulate, penalty, units):
    X, y, _ = simulate(60, 12)
    plain, scaled = (tr.cross_validate(X * c, y / c, penalty) for c in (1, units))
    assert len(plain.lams) == 100
    assert plain.lams[0] > plain.best_1se > plain.best > plain.lams[-1]
    assert (
        plain.best_1se == plain.lams[plain.mse <= (plain.mse + plain.se)[plain.mse.argmin()]].max()
    )
    assert_allclose(scaled.mse * units**2, plain.mse, rtol=1e-9)
    assert_allclose(scaled.fit.coef[1:] * units**2, plain.fit.coef[1:], rtol=1e-8)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_the_grid_reaches_a_column_in_small_units(penalty):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = X.sum(axis=1) + 0.1 * rng.normal(size=200)
    fit = tr.cross_validate(X * [1e6, 1e-6], y, penalty).fit
    assert_allclose(fit.coef[1:], [1e-6, 1e6], rtol=0.05)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_the_grid_extends_to_least_squares_and_to_the_null_model(line, penalty):
    exact = tr.cross_validate("y ~ x", line.assign(y=2 * line.x), penalty, cv="loo")
    assert len(exact.lams) > 100
    assert float(exact.fit.coef[1]) == pytest.approx(2, rel=1e-9)
    noise = line.assign(y=[1.0, -1, 0, 0, -1, 1.1])
    null = tr.cross_validate("y ~ x", noise, penalty, cv="loo")
    assert abs(null.fit.coef[1]) < 1e-10
    assert null.mse.min() == pytest.approx(np.var(noise.y) * (6 / 5) ** 2, rel=1e-9)
    assert (np.diff(null.lams) < 0).all()


@pytest.mark.parametrize(("lams", "edge"), [([1e3, 1e4], "smallest"), ([1e-6, 1e-5], "largest")])
def test_the_edge_of_a_given_grid_warns(simulate, lams, edge):
    X, y, _ = simulate(30, 20)
    with pytest.warns(tr.TwinregWarning, match=f"edge.*{edge}"):
        tr.cross_validate(X, y, lams=lams)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("cv", [10, "loo"])
def test_the_gasoline_spectra(reference, penalty, cv):
    table = pd.read_csv(reference / "everyday/gasoline_nir.csv")
    result = tr.cross_validate("octane ~ .", table, penalty, cv=cv)
    assert result.lams[-1] < result.best < result.lams[0]
    assert result.mse.min() < 0.03 * table.octane.var()
    assert "best_1se" in repr(result)
    assert "best_1se" in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 10}, "10 folds need 10 rows"),
        ({"cv": 10**12}, "there are 6"),
        *(({"cv": cv}, "cv must be") for cv in (1, True, 1e-12, 1.0, 2.5, "lo", None, KFold(2))),
        ({"cv": 1e-5}, "none on one side"),
        ({"cv": []}, "no splits"),
        ({"cv": [1, 2]}, "must be a pair"),
        ({"cv": [([0, 1], [6])]}, "from 0 to 5"),
        ({"cv": [([0, 1], [-1])]}, "from 0 to 5"),
        ({"cv": [([0, 1], [])]}, "at least one row"),
        ({"cv": [([0, 1], [1, 2])]}, "row 1 in both"),
        ({"penalty": "elastic"}, "penalty must be"),
        ({"lams": []}, "lams"),
        ({"lams": [1, -1]}, "lams"),
        ({"seed": -1}, "seed"),
    ],
)
def test_refusals(line, options, message):
    with pytest.raises(tr.InputError, match=message):
        tr.cross_validate("y ~ x", line, **options)

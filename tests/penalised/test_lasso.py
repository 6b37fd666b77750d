import itertools
import json

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import Lasso

import twinreg as tr
from twinreg.analytic.penalised.lasso import checked_gap, duality_gap, solve_lasso


def objective(R, z, lam, coef):
    return np.sum((z - R @ coef) ** 2) + lam @ np.abs(coef)


def by_enumeration(R, z, lam):
    """The one sign pattern that meets the optimality conditions, in 80 digits."""
    with mpmath.workdps(80):
        A, b = mpmath.matrix(R.tolist()), mpmath.matrix(z.tolist())
        gram, pull, columns = A.T * A, A.T * b, range(len(lam))
        for signs in itertools.product([0, 1, -1], repeat=len(lam)):
            active, coef = np.flatnonzero(signs).tolist(), mpmath.zeros(len(lam), 1)
            if active:
                block = mpmath.matrix([[gram[i, j] for j in active] for i in active])
                target = mpmath.matrix([pull[j] - lam[j] * signs[j] / 2 for j in active])
                for j, value in zip(active, block**-1 * target, strict=True):
                    coef[j] = value
            slope = 2 * (pull - gram * coef)
            if all(
                coef[j] * signs[j] > 0 if signs[j] else abs(slope[j]) <= lam[j] for j in columns
            ):
                return np.array(list(map(float, coef)))


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(1, 25),
    p=st.integers(1, 25),
    kind=st.sampled_from(["plain", "near duplicates", "ties", "low rank"]),
    decades=st.sampled_from([0, 3, 12]),
    share=st.sampled_from([2, 1, 0.5, 0.1, 1e-2, 1e-4, 1e-8]),
    free=st.booleans(),
)
def test_the_optimality_conditions_hold(seed, n, p, kind, decades, share, free):
    rng = np.random.default_rng(seed)
    R, z = rng.normal(size=(n, p)), rng.normal(size=n)
    if kind == "near duplicates":
        R = R[:, rng.integers(0, p // 2 + 1, p)] + 10.0 ** rng.integers(-17, -2) * R[::-1]
    elif kind == "ties":
        R, z = np.sign(R.round()), z.round()
    elif kind == "low rank":
        R = rng.normal(size=(n, 3)) @ rng.normal(size=(3, p))
    R = R * 10.0 ** rng.uniform(-decades, decades, p)
    lam = np.full(p, share * 2 * np.abs(z @ R).max())
    lam[0] *= not free
    coef = solve_lasso(R, z, lam).coef
    slope, lengths = 2 * (z - R @ coef) @ R, np.linalg.norm(R, axis=0)
    excess = np.where(coef != 0, np.abs(slope - lam * np.sign(coef)), np.abs(slope) - lam)
    assert (excess <= 1e-11 * lengths * (np.linalg.norm(z) + lengths @ np.abs(coef))).all()
    assert objective(R, z, lam, coef) <= z @ z * (1 + 1e-12)


@pytest.mark.parametrize("apart", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("lam", [3.0, 1e-4, 1e-11])
def test_nearly_duplicate_columns_against_exact_arithmetic(apart, lam):
    rng = np.random.default_rng(1)
    R = rng.normal(size=(12, 2))[:, [0, 0, 1, 1]] + apart * rng.normal(size=(12, 4))
    z, lams = R @ [1, 1, -2, 0] + rng.normal(size=12), np.full(4, lam)
    assert_allclose(solve_lasso(R, z, lams).coef, by_enumeration(R, z, lams), rtol=1e-13 / apart)


def test_wildly_different_units_against_exact_arithmetic(simulate):
    X, y, _ = simulate(15, 4)
    X, lams = X * [1e12, 1.0, 1e-12, 1e5], np.full(4, 2.0)
    assert_allclose(solve_lasso(X, y, lams).coef, by_enumeration(X, y, lams), rtol=1e-11)


def test_the_gap_bounds_the_excess_of_a_wrong_answer(simulate):
    X, y, _ = simulate(30, 5)
    lam = np.full(5, 20.0)
    best = solve_lasso(X, y, lam).coef
    for wrong in (np.zeros(5), 1.001 * best, best + 1e-3):
        excess = objective(X, y, lam, wrong) - objective(X, y, lam, best)
        assert 0 < excess / (y @ y) <= duality_gap(X, y, lam, wrong)
        with pytest.warns(tr.TwinregWarning, match="duality gap"):
            checked_gap(X, y, lam, wrong)


@pytest.mark.parametrize("shape", [(50, 8), (300, 80), (20, 60)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_lasso_matches_sklearn_with_the_same_zeros(simulate, shape, intercept, standardize):
    X, y, w = simulate(*shape)
    centred = X - intercept * (w @ X) / w.sum()
    s = np.sqrt(w @ centred**2 / len(y)) if standardize else 1
    theirs = Lasso(alpha=40 / (2 * w.sum()), fit_intercept=intercept, tol=1e-14, max_iter=10**6)
    theirs.fit(X / s, y, sample_weight=w)
    fit = tr.lasso(X, y, lam=40, weights=w, intercept=intercept, standardize=standardize)
    assert_allclose(fit.coef[intercept:], theirs.coef_ / s, rtol=1e-6)
    assert_allclose(fit.predict(X), theirs.predict(X / s), rtol=1e-6)
    assert fit.gap < 1e-12


def test_no_factor_of_two_is_lost(line):
    penalty = tr.Laplace(scale=0.5).penalty(sigma=1)
    assert (penalty.lam, penalty.to_tool("sklearn", n=6)) == pytest.approx((4, 1 / 3))
    assert float(tr.lasso("y ~ x", line, lam=4).coef[1]) == pytest.approx(1.862857)
    assert tr.lasso("y ~ x", line, lam=tr.Laplace(scale=0.02).penalty(1)).coef[1] == 0


def test_the_order_in_which_the_diabetes_variables_enter(reference, diabetes):
    paper = json.loads((reference / "papers/papers.json").read_text())["lars_2004"]
    path = tr.cross_validate(*diabetes, "lasso", lams=[*np.geomspace(2000, 1, 2000), 0]).path
    changes = np.diff((path.values[:, 1:] != 0).astype(int), axis=0)
    actions = [(j + 1) * changes[i, j] for i, j in np.argwhere(changes)]
    assert actions == paper["secondary"]["lasso_actions"]
    active = np.flatnonzero(tr.lasso(*diabetes, budget=1000).coef[1:])
    assert set(active) == {j - 1 for j in paper["published"]["active_at_l1_norm_1000"]}


def test_the_books_prostate_column(reference, prostate):
    table = json.loads((reference / "papers/papers.json").read_text())["esl"]["published"]
    X, y, X_test, y_test = prostate
    # The book standardises with divisor n − 1.
    fit = tr.lasso(X, y, lam=2 * 67 * 0.2076 * np.sqrt(67 / 66), standardize=True)
    expected = np.array(table["table_3_3"]["lasso"]["coef"])
    assert_allclose(fit.coef, expected, atol=5e-4)
    assert_array_equal(fit.coef == 0, expected == 0)
    assert np.mean((y_test - fit.predict(X_test)) ** 2) == pytest.approx(0.479, abs=5e-4)


@pytest.mark.parametrize("shape", [(40, 6), (10, 30)])
@pytest.mark.parametrize("units", [1e-9, 1e9])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_budget_finds_the_matching_lam(simulate, shape, units, standardize):
    X, y, _ = simulate(*shape)
    penalised = tr.lasso(X, y * units, lam=5 * units, standardize=standardize)
    budget = np.sum(np.abs(penalised.coef.values[1:]) * (X.std(axis=0) if standardize else 1))
    constrained = tr.lasso(X, y * units, budget=budget, standardize=standardize)
    assert constrained.lam / units == pytest.approx(5, rel=1e-9)
    assert_allclose(constrained.coef, penalised.coef, rtol=1e-9)


def test_no_penalty_on_wide_data_is_the_interpolant_of_least_l1_norm(simulate):
    X, y, _ = simulate(10, 30)
    least = linprog(np.ones(60), A_eq=np.hstack([X, -X]), b_eq=y).x
    for form in ({"lam": 0}, {"budget": 1e6}):
        with pytest.warns(tr.TwinregWarning, match="many solutions"):
            fit = tr.lasso(X, y, intercept=False, **form)
        assert_allclose(fit.coef, least[:30] - least[30:], rtol=1e-8)


def test_a_penalty_whose_square_underflows_still_finds_the_least_l1_norm():
    X, y = (part[::25].astype(float) for part in load_breast_cancer(return_X_y=True))
    least = linprog(np.ones(60), A_eq=np.hstack([X, -X]), b_eq=y).fun
    assert np.abs(solve_lasso(X, y, np.full(30, 1e-170)).coef).sum() == pytest.approx(least)


@pytest.mark.parametrize("shape", [(40, 6), (15, 25)])
def test_subgradient_descent_reaches_the_same_point(simulate, shape):
    X, y, _ = simulate(*shape)
    X = X * np.resize([1, 1e3, 1e-3], shape[1]) if shape[0] > shape[1] else X
    exact, taught = tr.lasso(X, y, lam=10), tr.lasso(X, y, lam=10, method="subgradient")
    assert_allclose(taught.coef, exact.coef, rtol=1e-6)
    assert taught.history[0] == pytest.approx(np.sum((y - y.mean()) ** 2))
    assert taught.history[-1] == pytest.approx(exact.rss + 10 * np.abs(exact.coef.values[1:]).sum())
    assert (np.diff(taught.history) <= 1e-12 * taught.history[0]).all()


def test_subgradient_descent_says_when_it_has_not_arrived(simulate):
    X, y, _ = simulate(40, 6)
    with pytest.warns(tr.TwinregWarning, match="after 3 steps"):
        assert len(tr.lasso(X, y, lam=10, method="subgradient", steps=3).history) == 4
    with pytest.raises(tr.InputError, match="method"):
        tr.lasso(X, y, lam=10, method="lars")

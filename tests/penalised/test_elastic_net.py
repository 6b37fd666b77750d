"""The elastic net, its path and its cross-validation, and the estimators for scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from laplace_truth import correlated
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn import linear_model
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import twinreg as tr
from twinreg.cli import main
from twinreg.sklearn import ElasticNetRegressor, LassoRegressor, RidgeRegressor

TIGHT = {"tol": 1e-14, "max_iter": 10**6}


def peer(X, y, alpha, ratio, **fitting):
    fit = linear_model.ElasticNet(alpha, l1_ratio=ratio, **TIGHT).fit(X, y, **fitting)
    return np.append(fit.intercept_, fit.coef_)


@pytest.mark.parametrize("ratio", [0.02, 0.5, 0.99])
@pytest.mark.parametrize(("n", "p"), [(60, 8), (400, 150), (40, 200)])
def test_the_path_and_its_errors_are_scikit_learns(n, p, ratio):
    (X, y), splits = correlated(n, p, 0.5), list(KFold(4).split(np.arange(n)))
    alphas, rows = np.geomspace(2, 2e-3, 30) / ratio**0.5, len(splits[0][0])
    cv = tr.cross_validate(X, y, "elastic_net", cv=splits, lams=2 * rows * alphas, l1_ratio=ratio)
    theirs = linear_model.ElasticNetCV(l1_ratio=ratio, alphas=alphas, cv=splits, **TIGHT).fit(X, y)
    assert_allclose(cv.mse, theirs.mse_path_.mean(axis=1), rtol=1e-8)
    assert_allclose(cv.path[-1], peer(X, y, alphas[-1] * rows / n, ratio), atol=1e-8)
    assert_allclose([cv.fit.lam, cv.fit.penalty.l1_ratio], [cv.best, ratio])


@pytest.mark.parametrize("lam2", [1e-12, 1e-6, 1.0, 1e9])
@pytest.mark.parametrize("p", [6, 80])
def test_duplicate_columns_in_odd_units_meet_the_optimality_conditions(p, lam2):
    X, y = correlated(30, p, 0.95)
    X = np.column_stack([X, X[:, 0], np.ones(30)]) * np.r_[1, np.geomspace(1e-3, 1e3, p - 1), 1, 1]
    beta = tr.elastic_net(X, y, 0.5, lam2).coef.to_numpy()
    slope = 2 * (y - beta[0] - X @ beta[1:]) @ X - 2 * lam2 * beta[1:]
    allowed = 0.5 * np.where(beta[1:], np.sign(beta[1:]), np.clip(slope / 0.5, -1, 1))
    assert (abs(slope - allowed) <= 1e-9 * np.linalg.norm(X, axis=0) * np.linalg.norm(y)).all()
    if lam2 >= 1e-6:  # The ridge term shares an effect equally.
        assert beta[1] == pytest.approx(beta[-2], rel=1e-5)


def test_weights_and_standardising_are_those_of_scaled_columns():
    (X, y), w = correlated(40, 6), np.linspace(0.5, 1.5, 40)
    X *= np.geomspace(1e-4, 1e4, 6)
    spreads = np.sqrt(np.average((X - np.average(X, 0, w)) ** 2, 0, w))
    penalty = tr.L1L2.from_tool("sklearn", 0.1, 0.7, n=40)
    found = tr.elastic_net(X, y, penalty, weights=w, standardize=True).coef
    expected = peer(X / spreads, y, 0.1, 0.7, sample_weight=w) / np.append(1, spreads)
    assert_allclose(found, expected, rtol=1e-8)
    assert_allclose(penalty.to_tool("sklearn", n=40), [0.1, 0.7])


def test_it_gives_what_glmnet_does():
    """glmnet 4.1-6, with alpha=0.3, lambda=0.9, standardize=FALSE and thresh=1e-20."""
    X = np.array([range(6), [1, 0, 2, 1, 4, 2], [3, 1, 0, 2, 2, 1]]).T
    y = np.array([1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
    penalty = tr.L1L2.from_tool("glmnet", 0.9, 0.3, n=6, y_sd=y.std())
    expected = [1.5117215264, 1.7279084448, 0.1011044169, 0]
    assert_allclose(tr.elastic_net(X, y, penalty).coef, expected, rtol=1e-8)
    assert_allclose(penalty.to_tool("glmnet", n=6, y_sd=y.std()), [0.9, 0.3])


def test_its_ends_are_the_lasso_and_ridge():
    X, y = correlated(20, 30)
    ridge = linear_model.Ridge(3.0).fit(X, y).coef_
    assert_allclose(tr.elastic_net(X, y, 0, 3).coef[1:], ridge)
    assert_allclose(tr.elastic_net(X, y, 3, 0).coef, peer(X, y, 3 / 40, 1), atol=1e-9)
    assert_allclose(tr.cross_validate(X, y, "elastic_net", lams=6, l1_ratio=0).fit.coef[1:], ridge)
    lasso = tr.cross_validate(X, y, "elastic_net", lams=3, l1_ratio=1).fit
    assert_allclose(lasso.coef, peer(X, y, 3 / 40, 1), atol=1e-9)


@pytest.mark.parametrize("p", [12, 150])
def test_no_penalty_on_wide_data_gives_the_exact_fit_of_least_penalty(p):
    """The minimiser of ‖β‖₁ + ‖β‖₂²/2 among exact fits is Xᵀu, soft-thresholded, for a dual u."""
    X, y = correlated(8, p)

    def slopes(u):
        return u @ X - np.clip(u @ X, -1, 1)

    def dual(u):
        return slopes(u) @ slopes(u) / 2 - u @ y, X @ slopes(u) - y

    u = optimize.minimize(dual, np.zeros(8), jac=True, tol=1e-12).x
    cv = tr.cross_validate(X, y, "elastic_net", cv=2, lams=0, l1_ratio=0.5, intercept=False)
    assert_allclose(cv.fit.coef, slopes(u), atol=1e-6)


def test_the_estimator_has_one_default_mix_whether_or_not_it_chooses_lam():
    X, y = correlated(40, 6)
    unit = y.std() / np.sqrt(np.median(X.var(axis=0)))
    chosen = ElasticNetRegressor(cv=3).fit(X, y)
    expected = peer(X, y, chosen.lam_ / 80, unit / (1 + unit))[1:]
    for fit in (chosen, ElasticNetRegressor(chosen.lam_).fit(X, y)):
        assert_allclose(fit.coef_, expected, rtol=1e-8)


@pytest.mark.parametrize("cv", [5, "loo", 0.3])
def test_the_default_mix_and_grid_do_not_depend_on_units(cv):
    X, y = correlated(25, 6)
    plain = tr.cross_validate(X, y, "elastic_net", cv=cv)
    moved = tr.cross_validate(X * 1e-9, y * 1e12, "elastic_net", cv=cv)
    assert_allclose(moved.fit.coef[1:], plain.fit.coef[1:] * 1e21, rtol=1e-6)
    assert abs(plain.path[0, 1:]).max() < 1e-12 < abs(plain.path[1, 1:]).max()


def test_the_command_line_cross_validates_it(tmp_path, capsys):
    X, y = correlated(40, 3)
    pd.DataFrame(X, columns=list("abc")).assign(y=y).to_csv(path := tmp_path / "t.csv", index=False)
    options = ["--penalty", "elastic_net", "--l1-ratio", "0.3", "--lam", "8", "--json"]
    assert main(["cv", str(path), "y ~ .", *options]) == 0
    found = json.loads(capsys.readouterr().out)["coefficients"]
    assert_allclose(list(found.values()), peer(X, y, 8 / 80, 0.3), rtol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: tr.elastic_net(X, y, 1), "both lam1 and lam2"),
        (lambda X, y: tr.elastic_net(X, y, tr.L1L2(1, 1), 1), "both lam1 and lam2"),
        (lambda X, y: tr.elastic_net(X, y, 1, -1), "lam2 must be 0 or more"),
        (lambda X, y: tr.cross_validate(X, y, "elastic_net", l1_ratio=2), "from 0 to 1"),
        (lambda X, y: tr.cross_validate(X, y, "lasso", l1_ratio=0.5), "l1_ratio is for"),
        (lambda X, y: ElasticNetRegressor(1.0, l1_ratio=2).fit(X, y), "l1_ratio"),
        (lambda X, y: ElasticNetRegressor(-1).fit(X, y), "lam must be 0 or more, not -1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(tr.InputError, match=message):
        call(*correlated(20, 3))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [RidgeRegressor(1.0), LassoRegressor(0.1), ElasticNetRegressor(cv=3)], ids=str
)
def test_the_estimators_pass_scikit_learns_checks(estimator):
    assert sum(result["status"] == "passed" for result in check_estimator(estimator)) > 40


def test_the_estimators_predict_as_scikit_learns_do_in_a_pipeline():
    (X, y), lams, folds = correlated(40, 6), np.geomspace(100, 0.1, 9), KFold(4)
    chosen = linear_model.LassoCV(alphas=lams / 60, cv=folds, **TIGHT)
    chosen.fit(StandardScaler().fit_transform(X), y)
    for ours, theirs in [
        (RidgeRegressor(lams, cv="loo"), linear_model.RidgeCV(lams)),
        (LassoRegressor(lams, cv=folds), linear_model.Lasso(chosen.alpha_ * 3 / 4, **TIGHT)),
        (ElasticNetRegressor(8, l1_ratio=0.3), linear_model.ElasticNet(0.1, l1_ratio=0.3, **TIGHT)),
    ]:
        found, expected = (make_pipeline(StandardScaler(), x).fit(X, y) for x in (ours, theirs))
        assert_allclose(found.predict(X), expected.predict(X), rtol=1e-8)

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge

import twinreg as tr

COV = [[2.0, 0.5, 0.1], [0.5, 1.0, -0.3], [0.1, -0.3, 3.0]]


@pytest.mark.parametrize(
    ("prior", "penalty"),
    [
        (tr.Normal(sd=2), tr.L2(0.0625)),
        (tr.Normal([1, 2], sd=[2, np.inf]), tr.L2([0.0625, 0], center=[1, 2])),
        (tr.Normal(sd={"a": 2, "b": 0.5}), tr.L2({"b": 1, "a": 0.0625})),
        (tr.Normal(cov=[[0.25, 0], [0, 1]]), tr.L2([[1, 0], [0, 0.25]])),
        (tr.Laplace(scale=0.125), tr.L1(4)),
        (tr.Laplace(scale=[0.5, np.inf]), tr.L1([1, 0])),
        (tr.Flat(), tr.L2(0)),
    ],
    ids=str,
)
def test_priors_and_penalties_translate_both_ways(prior, penalty):
    assert prior.penalty(sigma=0.5) == penalty
    assert hash(prior.penalty(sigma=0.5)) == hash(penalty)
    assert penalty.prior(sigma=0.5) == prior


def test_variance_and_relative_forms():
    assert tr.Normal(var=4).penalty(0.5) == tr.L2(0.0625)
    assert tr.Normal(sd=2, relative=True).penalty(7) == tr.L2(0.25)
    assert tr.Laplace(2, relative=True).penalty(7) == tr.L1(7)
    assert_allclose(tr.Normal(cov=COV).penalty(3).lam, 9 * np.linalg.inv(COV))
    assert tr.L1(1) != tr.L2(1)


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"prior": tr.Flat()},
        {"prior": tr.Normal.learned()},
        {"prior": tr.Normal([1, 0, -1], cov=COV, relative=True)},
        {"prior": tr.Normal(0.5, sd=[0.1, np.inf, 0.2], standardize=True), "sigma": 2},
        {"prior": tr.Laplace(0.05, relative=True, standardize=True), "sigma": 2},
    ],
    ids=str,
)
def test_a_posteriors_penalty_has_its_mode_as_minimiser(simulate, model):
    X, y, w = simulate(30, 3)
    X = (
        np.linalg.qr(np.sqrt(w)[:, None] * (X - w @ X / w.sum()))[0]
        / np.sqrt(w)[:, None]
        * [1, 5, 9]
    )
    post = tr.Regression(X + 2, y, weights=w, **model).solve()
    fit = tr.lasso if isinstance(post.penalty, tr.L1) else tr.ridge
    assert_allclose(fit(X + 2, y, lam=post.penalty, weights=w).coef, post.mode, rtol=1e-8)


@pytest.mark.parametrize("prior", [tr.Normal(1, sd=0.3), tr.Normal(cov=COV), tr.Flat()], ids=str)
def test_a_normal_intercept_is_penalised_like_a_column_of_ones(simulate, prior):
    X, y, _ = simulate(30, 3)
    post = tr.Regression(X, y, prior=prior, intercept=tr.Normal(1, 0.1), sigma=2).solve()
    fit = tr.ridge(np.column_stack([np.ones(30), X]), y, lam=post.penalty, intercept=False)
    assert_allclose(fit.coef, post.mode, rtol=1e-9)


def test_ridge_translates_to_sklearn_and_statsmodels(simulate):
    X, y, _ = simulate(40, 5)
    ours, penalty = tr.ridge(X, y, lam=7).coef, tr.L2(7)
    theirs = Ridge(alpha=penalty.to_tool("sklearn")).fit(X, y)
    assert_allclose(ours, [theirs.intercept_, *theirs.coef_], rtol=1e-10)
    alpha = np.append(0, np.full(5, penalty.to_tool("statsmodels", n=40)))
    theirs = sm.OLS(y, sm.add_constant(X)).fit_regularized(alpha=alpha, L1_wt=0)
    assert_allclose(ours, theirs.params, rtol=1e-10)


def test_lasso_translates_to_sklearn_and_statsmodels(simulate):
    X, y, _ = simulate(40, 5)
    X = X - X.mean(axis=0)  # Otherwise statsmodels' coordinate descent stops early.
    ours, penalty = tr.lasso(X, y, lam=30).coef.values, tr.L1(30)
    assert 0 < np.sum(ours == 0) < 5
    theirs = Lasso(alpha=penalty.to_tool("sklearn", n=40), tol=1e-14).fit(X, y)
    assert_allclose(ours, [theirs.intercept_, *theirs.coef_], rtol=1e-9)
    alpha = np.append(0, np.full(5, penalty.to_tool("statsmodels", n=40)))
    theirs = sm.OLS(y, sm.add_constant(X)).fit_regularized(alpha=alpha, maxiter=500)
    assert_allclose(ours, theirs.params, rtol=1e-6)


def test_the_values_at_which_glmnet_gives_our_fits(line):
    assert tr.L2(1).to_tool("glmnet", n=6, y_sd=np.std(line.y)) == pytest.approx(0.563225, abs=1e-6)
    assert tr.L1(4).to_tool("glmnet", n=6) == pytest.approx(1 / 3)


@pytest.mark.parametrize("kind", [tr.L1, tr.L2])
@pytest.mark.parametrize("tool", ["sklearn", "statsmodels", "glmnet"])
def test_from_tool_undoes_to_tool(kind, tool):
    there = kind(3).to_tool(tool, n=17, y_sd=2.5)
    assert kind.from_tool(tool, there, n=17, y_sd=2.5).lam == pytest.approx(3)


def test_penalties_are_frozen_and_print_as_mathematics():
    values = np.array([1.0, 2.0])
    penalty = tr.L2(values)
    values[0] = 9
    with pytest.raises(ValueError, match="read-only"):
        penalty.lam[0] = 9
    assert str(penalty) == "Σ λⱼβⱼ², λ = [1, 2]"
    assert (str(tr.L1(4)), repr(tr.L2(1, center=2))) == ("4·‖β‖₁", "L2(1.0, center=2.0)")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tr.L1(-1), "0 or more"),
        (lambda: tr.L2(np.inf), "finite"),
        (lambda: tr.L2(np.array([1, np.nan])), "finite"),
        (lambda: tr.L1("big"), "numbers"),
        (lambda: tr.L1(np.eye(2)), "numbers"),
        (lambda: tr.L2([[1, 2], [0, 1]]), "symmetric"),
        (lambda: tr.L2(np.ones((2, 3))), "square"),
        (lambda: tr.L2(np.ones((2, 2))).prior(1), "positive definite"),
        (lambda: tr.L2(1).prior(0), "sigma"),
        (lambda: tr.L2(1).to_tool("glmnet", n=5), "y_sd"),
        (lambda: tr.L1(1).to_tool("sklearn"), "n must"),
        (lambda: tr.L1(1).to_tool("sklern", n=5), "Did you mean 'sklearn'"),
        (lambda: tr.L2([1, 2]).to_tool("sklearn"), "single"),
        (lambda: tr.L2(1, center=1).to_tool("sklearn"), "centred"),
        (lambda: tr.Normal.weak().penalty(1), "post.penalty"),
        (lambda: tr.Laplace.learned().penalty(1), "post.penalty"),
        (lambda: tr.Normal(sd=1, standardize=True).penalty(1), "post.penalty"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(tr.InputError, match=message):
        call()

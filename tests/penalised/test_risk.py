import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import twinreg as tr

DRAWS = 20_000


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < 4.5 * draws.std() / np.sqrt(len(draws))


@pytest.mark.parametrize("shape", [(20, 5), (5, 9)])
def test_the_formulas_match_simulation(simulate, shape):
    rng, (n, p), sigma, lam = np.random.default_rng(1), shape, 1.5, 4.0
    X, beta = simulate(n, p)[0], rng.normal(size=p)
    smoother = np.linalg.solve(X.T @ X + lam * np.eye(p), X.T)
    noise = sigma * rng.normal(size=(DRAWS, n))
    risk, estimates = tr.risk(X, beta, sigma, lam), (X @ beta + noise) @ smoother.T
    assert risk.bias2 == pytest.approx(np.sum((smoother @ X @ beta - beta) ** 2))
    assert_mean(np.sum((estimates - estimates.mean(axis=0)) ** 2, axis=1), risk.variance)
    assert_mean(np.sum((estimates - beta) ** 2, axis=1), risk.mse)
    truths = sigma / np.sqrt(lam) * rng.normal(size=(DRAWS, p))
    errors = (truths @ X.T + noise) @ smoother.T - truths
    assert_mean(np.sum(errors**2, axis=1), risk.bayes_risk)


def test_some_ridge_beats_least_squares(simulate):
    X, beta = simulate(20, 5)[0], np.arange(5.0)
    risk = tr.risk(X, beta, 2, [0, *np.geomspace(1e-3, 1e3, 20)])
    assert risk.bias2[0] == 0
    assert risk.mse[0] == pytest.approx(4 * np.trace(np.linalg.inv(X.T @ X)))
    assert risk.mse[1:].min() < risk.mse[0] < risk.mse[-1]
    assert "least mse" in repr(risk)


def test_least_squares_short_of_full_rank(simulate):
    X, beta = simulate(20, 3)[0][:, [0, 1, 2, 2]], np.arange(4.0)
    risk = tr.risk(X, beta, 2, 0)
    assert risk.variance == pytest.approx(4 * np.trace(np.linalg.pinv(X.T @ X, rcond=1e-12)))
    assert (risk.bias2, risk.bayes_risk) == (pytest.approx(0.5), np.inf)


def test_names_and_weights(simulate):
    X, _, w = simulate(20, 2)
    named = tr.risk(pd.DataFrame(X, columns=["a", "b"]), {"b": 2, "a": 1}, 1, [1, 2], weights=w)
    assert_allclose(named.mse, tr.risk(X * np.sqrt(w)[:, None], [1, 2], 1, [1, 2]).mse)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], 1, 1), "beta"),
        (([1, np.inf], 1, 1), "beta"),
        ((1, -1, 1), "sigma"),
        ((1, 1, -1), "lam"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(tr.InputError, match=message):
        tr.risk(np.eye(2), *arguments)

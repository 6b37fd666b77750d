import json

import numpy as np
import pandas as pd
import pytest
from laplace_truth import brute_force, correlated, problem_of, z_scores

from twinreg.analytic.laplace import best_scale, solve
from twinreg.common.errors import InputError
from twinreg.problem.priors.laplace import Laplace
from twinreg.problem.priors.scales import HalfNormal, SqrtInverseGamma

X, Y = correlated(20, 2, 0.9)
RELATIVE = Laplace("evidence", relative=True)


@pytest.mark.parametrize(
    ("columns", "relative", "sigma", "tolerance"),
    [
        (1, False, 1.0, 1e-4),
        (2, False, 0.8, 1e-4),
        (1, False, HalfNormal(2), 1e-3),
        (2, True, None, 1e-2),  # Sampling takes part here. τ's own uncertainty is a factor of 2.
    ],
)
def test_it_maximises_the_brute_force_evidence(columns, relative, sigma, tolerance):
    data = X[:, :columns], Y
    best = best_scale(problem_of(*data, Laplace("evidence", relative=relative), sigma))
    left, middle, right = (
        brute_force(
            *data, Laplace(best * np.exp(step), relative=relative), sigma, order=4
        ).log_evidence
        for step in (-0.005, 0, 0.005)
    )
    assert 2 * middle > left + right
    assert abs(0.005 * (right - left) / (2 * middle - left - right) / 2) < tolerance


def test_it_is_deterministic_and_follows_the_units():
    best = best_scale(problem_of(X, Y, Laplace("evidence")))
    assert best_scale(problem_of(X, Y, Laplace("evidence"))) == best
    scaled = best_scale(problem_of(X * 1e-9, Y * 1e12, Laplace("evidence")))
    assert scaled == pytest.approx(best * 1e21, rel=1e-4)


def test_it_is_where_the_sampled_score_vanishes_on_wide_data():
    X, y = correlated(15, 30)
    y = y + 3 * X[:, 5]
    best = best_scale(problem_of(X, y, Laplace("evidence"), HalfNormal(1)))
    slopes = solve(problem_of(X, y, Laplace(best), HalfNormal(1)), 0).chains.beta[..., 1:]
    assert abs(z_scores(np.abs(slopes).mean(axis=2), best)) < 4.5


@pytest.mark.parametrize("sigma", [1.0, None])
def test_an_optimum_at_zero_is_refused(sigma):
    design = np.column_stack([np.ones(20), X])
    noise = Y - 0.95 * design @ np.linalg.lstsq(design, Y)[0]
    with pytest.raises(InputError, match=r"scale of 0.*Laplace\.learned"):
        best_scale(problem_of(X, noise, Laplace("evidence"), sigma))


def test_an_optimum_at_infinity_is_refused():
    X, _ = correlated(8, 12)
    with pytest.raises(InputError, match="scale of ∞"):
        best_scale(problem_of(X, X.sum(axis=1), RELATIVE))


@pytest.fixture(scope="module")
def diabetes(reference):
    table = pd.read_csv(reference / "papers" / "diabetes.csv").to_numpy()
    centred = table[:, :-1] - table[:, :-1].mean(axis=0)
    paper = json.loads((reference / "papers" / "papers.json").read_text())["park_casella_2008"]
    return (centred / np.linalg.norm(centred, axis=0), table[:, -1]), paper


def test_park_and_casellas_lambda_by_evidence(diabetes):
    data, paper = diabetes
    published = paper["published"]["lambda_marginal_likelihood"]
    assert 1 / best_scale(problem_of(*data, RELATIVE)) == pytest.approx(published, abs=1e-3)


def assert_quantiles(draws, published):
    """The paper's figures come from a run of about this length, so both sides' errors count."""
    for level, value in published.items():
        assert np.abs(z_scores(draws < np.array(value), level)).max() < 4.5 * np.sqrt(2)


def test_park_and_casellas_lambda_under_their_hyperprior(diabetes):
    data, published = diabetes[0], diabetes[1]["published"]
    hyperprior = SqrtInverseGamma(*published["lambda_squared_prior"].values())
    solution = solve(problem_of(*data, Laplace(hyperprior, relative=True)), 0)
    lower, upper = published["lambda_posterior_ci95"]
    points = {0.025: lower, 0.5: published["lambda_posterior_median"], 0.975: upper}
    assert_quantiles(1 / solution.chains.scales["scale"], points)


def test_park_and_casellas_second_figure(diabetes):
    data, figure = diabetes[0], diabetes[1]["digitised"]
    solution = solve(problem_of(*data, Laplace(1 / 0.237, relative=True)), 0)
    points = {0.025: figure["lower"], 0.5: figure["median"], 0.975: figure["upper"]}
    assert_quantiles(solution.chains.beta[..., 1:], points)

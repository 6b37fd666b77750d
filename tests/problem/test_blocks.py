"""Blocks, families, and what every Solution offers."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from twins.variants import VARIANTS, WEIGHTS, X, Y, regression

import twinreg as tr
from twinreg import analytic, models
from twinreg.analytic.exact.svd_form import SVDForm
from twinreg.problem.priors.gaussian import GaussianFamily


@pytest.mark.parametrize("name", VARIANTS)
def test_each_coefficient_is_in_one_block_whose_scales_have_priors(name):
    problem = regression(name).problem
    columns = np.concatenate([block.columns for block in problem.blocks])
    assert sorted(columns) == list(range(len(problem.coef_names)))
    assert {"sigma"}.union(*(block.scale_names for block in problem.blocks)) == set(
        problem.scale_priors
    )


def test_a_family_with_no_module_is_not_taken_for_gaussian():
    class Unknown(GaussianFamily):
        name = "unknown"

    problem = tr.Regression(X, Y, prior=tr.Normal(sd=1), sigma=1).problem
    problem = problem.with_proper_blocks(lambda block: replace(block, family=Unknown()))
    with pytest.raises(NotImplementedError, match=r"analytic\.unknown"):
        analytic.solve(problem, 0)
    with pytest.raises(NotImplementedError, match=r"models\.unknown"):
        models.find_mode(problem)


def test_a_solver_refuses_blocks_that_it_would_misread():
    laplace = tr.Regression(X, Y, prior=tr.Laplace(1), intercept=tr.Normal(0, 9)).problem
    with pytest.raises(NotImplementedError, match="laplace"):
        SVDForm(laplace)
    learned = replace(laplace, scale_priors={**laplace.scale_priors, "scale": tr.HalfCauchy(1)})
    with pytest.raises(NotImplementedError, match="one multiplier"):
        _ = learned.merged_prior


def test_the_conditional_gives_the_dense_evidence_and_moments_at_any_scales():
    prior = tr.Normal(0.3, tr.HalfCauchy(1), relative=True)
    form = SVDForm(tr.Regression(X, Y, prior=prior, intercept=None, weights=WEIGHTS).problem)
    theta = {"sigma": np.array([0.5, 2.0]), "scale": np.array([3.0, 0.1])}
    C = np.array([[1.0, -2, 0.5]])
    found = form.moments(theta, C)
    for i, (sigma, scale) in enumerate(zip(*theta.values(), strict=True)):
        kappa, mean = sigma * scale, np.full(3, 0.3)
        marginal = stats.multivariate_normal(
            X @ mean, kappa**2 * X @ X.T + np.diag(sigma**2 / WEIGHTS)
        )
        assert form.log_evidence(theta)[i] == pytest.approx(marginal.logpdf(Y), rel=1e-10)
        cov = np.linalg.inv(np.eye(3) / kappa**2 + (X.T * WEIGHTS) @ X / sigma**2)
        centre = cov @ (mean / kappa**2 + (X.T * WEIGHTS) @ Y / sigma**2)
        assert_allclose([found.mean[i], found.variance[i]], [C @ centre, np.diag(C @ cov @ C.T)])


@pytest.mark.parametrize(
    "name",
    [
        "flat",
        "weak, collinear",
        "normal, wide",
        "laplace, two columns",
        "laplace, normal intercept",
    ],
)
def test_combinations_have_the_moments_and_quantiles_of_the_coefficients(name):
    post = regression(name).solve()
    count = len(post.mean)
    C = np.vstack([-3 * np.eye(count), np.random.default_rng(0).normal(size=(2, count))])
    found, table = post.solution.combinations(C), post.summary(0.8)
    assert_allclose(found.mean, C @ post.mean.values, rtol=1e-9)
    assert_allclose(found.sd**2, np.diag(C @ post.cov.values @ C.T), rtol=1e-8)
    assert_allclose(
        found.quantiles([0.1, 0.9])[:, :count].T, -3 * table[["upper", "lower"]], rtol=1e-7
    )
    assert_allclose(found.above_zero()[:count], 1 - table["p_positive"], atol=1e-8)

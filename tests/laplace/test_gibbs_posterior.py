import numpy as np
import pytest
from laplace_truth import assert_agrees, brute_force, correlated, problem_of, z_scores
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

from twinreg.analytic.bayesian_lasso.sampled import gibbs
from twinreg.analytic.gibbs.reduced import reduce
from twinreg.analytic.laplace import solve
from twinreg.problem.priors.gaussian import Flat, Normal
from twinreg.problem.priors.laplace import Laplace
from twinreg.problem.priors.scales import (
    Exponential,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    SqrtInverseGamma,
)

X, Y = correlated(20, 3)
PAIR, WEIGHTS = X[:, :2], np.linspace(0.3, 2, 20)
FORMS = {
    "Jeffreys": (PAIR, Y, Laplace(0.3)),
    "relative": (PAIR, Y, Laplace(0.3, relative=True), Flat(), True, WEIGHTS),
    "learned": (X[:, :1], Y, Laplace.learned()),
    "learned scale alone": (PAIR, Y, Laplace(HalfNormal(0.5)), 0.8),
    "both learned": (X[:, :1], Y, Laplace(Exponential(2.0)), HalfStudentT(4, 0.5), None),
    "one flat": (X, Y, Laplace([0.3, np.inf, 1.0]), SqrtInverseGamma(2, 1)),
    "Normal intercept": (X, Y, Laplace([0.3, np.inf, 1.0]), None, Normal(0.2, 0.3)),
    "relative intercept": (PAIR, Y, Laplace(0.5, relative=True), None, Normal(1, 2, relative=True)),
    "duplicates": (X[:, [0, 0]], Y, Laplace(0.4), HalfCauchy(1)),
    "an empty column": (PAIR * [1, 0], Y, Laplace(0.3)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_it_matches_brute_force(form):
    solution, truth = solve(problem_of(*form), 0), brute_force(*form, order=4)
    assert solution.method == "conjugate Gibbs"
    assert_agrees(solution, truth.mean, truth.cov, truth.log_evidence)
    for which in np.flatnonzero(solution.reduced.unknown):
        draws = solution.chains.scales[("sigma", "scale")[which]]
        assert abs(z_scores(np.log(draws), truth.log_scales[which])) < 4.5


def test_the_comparison_can_fail():
    truth = brute_force(PAIR, Y, Laplace(0.27), order=4)
    with pytest.raises(AssertionError):
        assert_agrees(solve(problem_of(PAIR, Y, Laplace(0.3)), 0), truth.mean, truth.cov)


NEAR_TWINS = correlated(30, 2, 0.99999)
KNOWN = {
    "correlated": (PAIR, Y, Laplace(0.2), 1.0),
    "orthogonal": (linalg.hadamard(32)[:, 1:9] + 0.3, correlated(32, 1)[1], Laplace(0.1), 1.0),
    "at the threshold": (
        X[:, :1] - X[:, 0].mean(),
        X[:, 0],
        Laplace(1e-8 / X[:, 0].var() / 20),
        1e-4,
    ),
    "a long ridge": (NEAR_TWINS[0], NEAR_TWINS[0] @ [20, 20], Laplace(0.01), 1.0),
    "far apart units": (PAIR * [1e-12, 1e12], Y, Laplace(1.0), 1.0),
}


@pytest.mark.parametrize("form", KNOWN.values(), ids=KNOWN)
def test_it_matches_the_exact_posterior(form):
    problem = problem_of(*form)
    exact, sampled = solve(problem, 0), gibbs(reduce(problem), 0)
    assert exact.chains is None
    assert_agrees(sampled, exact.coefficients.mean, exact.cov, exact.log_evidence)


def test_stated_errors_are_the_real_ones():
    problem = problem_of(*KNOWN["correlated"])
    exact, runs = solve(problem, 0), [gibbs(reduce(problem), seed) for seed in range(30)]
    means = [(run.coefficients.mean[1] - exact.coefficients.mean[1]) / run.mcse[1] for run in runs]
    evidences = [(run.log_evidence - exact.log_evidence) / run.log_evidence_se for run in runs]
    for scores in (means, evidences):
        assert 1e-4 < stats.chi2.cdf(np.sum(np.square(scores)), len(runs)) < 1 - 1e-4


@pytest.mark.parametrize("relative", [True, False])
@pytest.mark.parametrize("known", ["neither", "sigma", "scale"])
def test_wide_data_match_draws_from_the_prior_weighted_by_the_likelihood(relative, known):
    (X, y), rng, count = correlated(3, 5), np.random.default_rng(1), 600_000
    sigma = 0.7 if known == "sigma" else SqrtInverseGamma(6, 3)
    scale = 0.5 if known == "scale" else HalfNormal(0.6)
    sigmas = sigma if known == "sigma" else sigma.draw(rng, (count, 1))
    scales = scale if known == "scale" else scale.draw(rng, (count, 1))
    beta = rng.laplace(size=(count, 5)) * scales * (sigmas if relative else 1)
    logs = np.sum(-(((y - beta @ X.T) / sigmas) ** 2) / 2 - np.log(2 * np.pi * sigmas**2) / 2, 1)
    weights = special.softmax(logs)
    assert_agrees(
        solve(problem_of(X, y, Laplace(scale, relative=relative), sigma, None), 0),
        weights @ beta,
        np.cov(beta.T, aweights=weights),
        special.logsumexp(logs) - np.log(count),
        truth_error=np.linalg.norm(weights),
    )


def test_two_modes_of_sigma_get_their_true_shares():
    """The data say a slope of 1.5 with little noise; the prior says 0, so that all is noise."""
    x = X[:, :1] - X[:, 0].mean()
    form = x, 1.5 * x[:, 0] + 0.06 * (Y - Y.mean()), Laplace(0.0245)
    solution, truth = solve(problem_of(*form), 0), brute_force(*form, order=40)
    assert 0.1 < np.mean(solution.chains.sigma < 0.3) < 0.9
    assert (np.abs(solution.coefficients.mean - truth.mean) < 4.5 * solution.mcse + 1e-9).all()
    assert solution.mcse[1] < 0.02 * solution.coefficients.sd[1]
    assert abs(solution.log_evidence - truth.log_evidence) < 4.5 * solution.log_evidence_se


def test_duplicates_share_a_large_effect_uniformly():
    y = 1000 * X[:, 0]
    solution = solve(problem_of(X[:, [0, 0]], y, Laplace(0.1), 1.0, None), 0)
    total = 1000 - 10 / (X[:, 0] @ X[:, 0])
    for level in (0.1, 0.5, 0.8):
        assert abs(z_scores(solution.chains.beta[..., 0] < level * total, level)) < 4.5


def test_a_violent_conflict_on_many_correlated_columns_is_a_shifted_gaussian():
    X, y = correlated(100, 12, 0.9)
    signs, b = np.resize([1, 1, -1], 12), 1e-3
    y = y + X @ (2000 * signs)
    cov = np.linalg.inv(X.T @ X)
    mean = cov @ (X.T @ y - signs / b)
    assert (mean * signs > 100).all()
    peak = stats.norm.logpdf(y - X @ mean).sum() - np.abs(mean).sum() / b - 12 * np.log(2 * b)
    log_evidence = peak + np.linalg.slogdet(2 * np.pi * cov)[1] / 2
    assert_agrees(solve(problem_of(X, y, Laplace(b), 1.0, None), 0), mean, cov, log_evidence)


def test_wide_data_keep_a_column_that_is_far_sharper_than_its_prior():
    X, y = correlated(6, 9)
    units = np.r_[1e12, np.ones(8)]
    sharp = solve(problem_of(X * units, y, Laplace(0.5), 0.5), 0)
    flat = solve(problem_of(X, y, Laplace([np.inf] + [0.5] * 8), 0.5), 1)
    units = np.r_[1, units]
    gap = sharp.coefficients.mean * units - flat.coefficients.mean
    assert (np.abs(gap) < 4.5 * np.hypot(sharp.mcse * units, flat.mcse)).all()
    error = np.hypot(sharp.log_evidence_se, flat.log_evidence_se)
    assert abs(sharp.log_evidence + np.log(1e12) - flat.log_evidence) < 4.5 * error


def test_units_change_nothing():
    units = np.array([1e-12, 1.0, 1e12])
    one = solve(problem_of(X, Y, Laplace.learned()), 0)
    other = solve(problem_of(X * units, Y * 1e-9, Laplace.learned()), 0)
    back = np.r_[1, units] * 1e9
    gap = other.coefficients.mean * back - one.coefficients.mean
    assert (np.abs(gap) < 4.5 * np.hypot(one.mcse, other.mcse * back)).all()


def test_predictions_match_the_draws():
    solution = solve(problem_of(X, Y, Laplace.learned()), 0)
    rows, weights = np.array([[0.5, 0.5, 0.5], [6.0, -3.0, 2.0]]), np.array([1.0, 4.0])
    draws = solution.draw(4, 500, 1)
    line = draws.beta[..., :1] + draws.beta[..., 1:] @ rows.T
    noise = np.random.default_rng(0).standard_normal(line.shape) / np.sqrt(weights)
    values = line, line + draws.sigma[..., None] * noise
    for spread, value in zip(solution.predict(rows, weights), values, strict=True):
        assert np.abs(z_scores((value - spread.mean) ** 2, spread.sd**2)).max() < 4.5
        for level in (0.1, 0.9):
            assert np.abs(z_scores(value < spread.quantiles([level]), level)).max() < 4.5


def test_moments_that_do_not_exist_are_not_finite():
    """With one direction seen, τ has a mean but no variance, and so has an empty column."""
    solution = solve(problem_of(PAIR * [1, 0], Y, Laplace(HalfCauchy(1)), 1.0), 0)
    assert np.isfinite(solution.coefficients.sd).tolist() == [True, True, False]
    assert solution.cov[2, 2] == np.inf and np.isnan(solution.cov[0, 2])
    assert (
        np.isfinite(solution.marginal("scale").mean())
        and solution.marginal("scale").std() == np.inf
    )
    line = solution.predict(np.eye(2), np.ones(2))[0]
    assert np.isfinite(line.sd).tolist() == [True, False]
    assert np.isfinite(line.quantiles([0.025])).all()


def test_data_that_see_nothing_return_the_prior():
    solution = solve(problem_of(0 * PAIR, Y, Laplace(HalfCauchy(2)), 1.0, None), 0)
    assert np.isnan(solution.coefficients.mean).all()
    assert abs(z_scores(solution.chains.scales["scale"] < 2, 0.5)) < 4.5
    gap = solution.log_evidence - stats.norm.logpdf(Y).sum()
    assert abs(gap) < 4.5 * solution.log_evidence_se


def test_the_mode_beside_a_normal_intercept_is_stationary():
    mode = solve(problem_of(X, Y, Laplace(0.3), None, Normal(0.2, 0.3)), 0).mode(
        {"sigma": 0.9, "scale": 0.3}
    )
    residual = (Y - mode[0] - X @ mode[1:]) / 0.9**2
    pull, active = residual @ X * 0.3, mode[1:] != 0
    assert residual.sum() == pytest.approx((mode[0] - 0.2) / 0.3**2)
    assert_allclose(pull[active], np.sign(mode[1:][active]))
    assert 0 < active.sum() < 3 and (np.abs(pull[~active]) < 1).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_small_mode_that_chains_soon_leave_is_not_lost(seed):
    x = X[:6, :1] - X[:6, 0].mean()
    form = x, 1.5 * x[:, 0] + 0.06 * (Y[:6] - Y[:6].mean()), Laplace(0.12)
    solution, truth = solve(problem_of(*form), seed), brute_force(*form, order=40)
    assert abs(solution.coefficients.mean[1] - truth.mean[1]) < 4.5 * solution.mcse[1]


def test_a_band_is_right_where_there_is_no_mean():
    solution = solve(problem_of(0 * PAIR, Y, Laplace(HalfStudentT(0.5, 1)), 1.0, None), 0)
    line = solution.predict(np.eye(2), np.ones(2))[0]
    assert np.abs(z_scores(solution.draw(4, 250, 0).beta < line.quantiles([0.5]), 0.5)).max() < 4.5

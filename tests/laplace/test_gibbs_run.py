import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from laplace_truth import correlated, problem_of, z_scores
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

from twinreg.analytic.bayesian_lasso.sampled import LaplaceMixing, draw_two_piece
from twinreg.analytic.bayesian_lasso.two_piece import TwoPiece
from twinreg.analytic.gibbs import chains as gibbs_chains
from twinreg.analytic.gibbs import converge, sweeps
from twinreg.analytic.gibbs.effective_size import effective_size
from twinreg.analytic.gibbs.reduced import reduce
from twinreg.analytic.gibbs.warm_up import warm_up
from twinreg.analytic.laplace import solve
from twinreg.common import compiled, threads
from twinreg.common.errors import TwinregWarning
from twinreg.problem.priors.laplace import Laplace
from twinreg.problem.priors.scales import HalfCauchy, HalfNormal

PROBLEM = problem_of(*correlated(40, 6, 0.9), Laplace.learned())
AXES = {"chain_axis": 0, "draw_axis": 1}


def everything(draws):
    return np.dstack([draws.beta, draws.sigma, draws.scales["scale"]])


def test_the_seed_alone_decides_the_draws(monkeypatch):
    first = solve(PROBLEM, 3)
    expected = everything(first.chains), first.cov, first.draw(3, 50, 1).beta, first.log_evidence
    monkeypatch.setattr(threads, "cores", lambda: 1)
    monkeypatch.setattr(gibbs_chains, "_CALL_WORK", 1e7)
    again = solve(PROBLEM, 3)
    found = everything(again.chains), again.cov, again.draw(3, 50, 1).beta, again.log_evidence
    for one, other in zip(expected, found, strict=True):
        assert_array_equal(one, other)
    assert (solve(PROBLEM, 4).coefficients.mean != first.coefficients.mean).all()
    assert (first.draw(3, 50, 2).beta != expected[2]).all()


def test_arviz_finds_the_chains_and_the_draws_healthy():
    solution = solve(PROBLEM, 0)
    assert array_stats.ess(everything(solution.chains), **AXES).min() > 4000
    draws = everything(solution.draw(6, 700, 0))
    assert draws.shape == (6, 700, 9)
    assert array_stats.rhat(draws, **AXES).max() < 1.01
    assert array_stats.ess(draws, **AXES).min() > 6 * 700 / 2
    assert solution.draw(1, 1, 0).beta.shape == (1, 1, 7)


def test_new_chains_are_thinned_enough_for_slopes_that_mix_at_different_rates():
    X, y = correlated(30, 6)
    solution = solve(problem_of(X, y + X @ np.linspace(-1, 1, 6), Laplace(0.1), 1.0), 0)
    z = stats.zscore(solution.draw(4, 5000, 1).beta, axis=(0, 1))
    # An autoregression that is thinned by its autocorrelation time keeps at most e⁻².
    assert np.abs(np.mean(z[:, 1:] * z[:, :-1], axis=(0, 1))).max() < np.exp(-2) + 4.5 / 20_000**0.5


def test_overrelaxation_helps_the_means_and_leaves_enough_for_spreads_and_tails():
    draws = everything(solve(problem_of(*correlated(200, 6), Laplace.learned()), 0).chains)
    assert array_stats.ess(draws, **AXES).min() > draws[..., 0].size
    assert array_stats.ess(draws, method="folded", **AXES).min() > 4000
    assert array_stats.ess(draws, method="tail", prob=0.05, **AXES).min() > 4000


@pytest.mark.parametrize("size", [0.01, 0.3, 5.0, 1e6])
def test_an_overrelaxed_latent_variance_keeps_its_distribution(size):
    rng, v, levels = np.random.default_rng(0), [np.nan], np.array([0.02, 0.3, 0.7, 0.98])
    for _ in range(20_000):
        v.append(LaplaceMixing().draw_variance(-size, v[-1], -0.5, rng))
    points = stats.invgauss(1 / size).ppf(levels)
    assert np.abs(z_scores(1 / np.reshape(v[1:], (4, -1, 1)) < points, levels)).max() < 4.5


def test_reweighted_draws_give_the_quantiles_under_a_wider_prior():
    X, y = correlated(8, 3)
    levels, solution = np.array([0.05, 0.5, 0.95]), solve(problem_of(X, y, Laplace.learned()), 0)
    wider = solution.problem.with_proper_blocks(lambda x: replace(x, shape=x.shape.scaled(0.3)))
    points, beta = solution.quantiles_if_wider(0.3, levels), solve(wider, 1).chains.beta
    # Both sides have Monte Carlo error, and the weights at most double the variance of one.
    limit = 4.5 * np.sqrt(3)
    assert np.abs(z_scores(beta[..., None] < points.T, levels)).max() < limit
    unweighted = solution.coefficients.quantiles(levels)
    assert np.abs(z_scores(beta[..., None] < unweighted.T, levels)).max() > limit
    assert solve(problem_of(X, y, Laplace(0.3)), 0).quantiles_if_wider(2, levels) is None


def test_a_wider_prior_may_favour_a_mode_that_has_no_draws():
    rng = np.random.default_rng(0)
    X, gap = rng.standard_normal((40, 3)), rng.standard_normal(40)
    X[:, 1] = X[:, 0] + gap / 1000
    y = gap + 0.2 * rng.standard_normal(40)
    solution = solve(problem_of(X, y, Laplace(HalfNormal(5))), 0)
    # Under HalfNormal(10) the second slope is near 1,000, which no weights on these draws can give.
    assert np.abs(solution.chains.beta).max() < 500
    assert solution.quantiles_if_wider(2, [0.5]) is None


def test_the_points_of_a_curve_have_the_variances_of_the_covariance():
    solution = solve(problem_of(*correlated(60, 12), Laplace.learned()), 0)
    C = np.tile(np.linspace(1, 2, 13), (3, 1))
    C[:, 4] = [-3, 0, 5]
    assert_allclose(solution.combinations(C).sd ** 2, np.diag(C @ solution.cov @ C.T))


@pytest.mark.parametrize("rows", [3, 30])
def test_interpreted_sweeps_equal_compiled_ones(rows, monkeypatch):
    X, y = correlated(rows, 4)
    reduced = reduce(problem_of(X * [1, 1, 0, 1], y, Laplace(HalfCauchy(1), relative=True)))
    sampler = warm_up(reduced, LaplaceMixing(), 0, None)
    expected = sampler.fork(1, 0).sample(40)
    monkeypatch.setattr(compiled.Kernel, "_worth_interpreting", lambda *_: True)
    for one, other in zip(sampler.fork(1, 0).sample(40), expected, strict=True):
        assert_allclose(one, other, rtol=1e-6)


def test_the_gasoline_spectra_converge(reference):
    table = pd.read_csv(reference / "everyday" / "gasoline_nir.csv").to_numpy()
    solution = solve(problem_of(table[:, 1:], table[:, 0], Laplace.learned()), 0)
    draws = everything(solution.chains)[..., np.r_[0:402:20, -2, -1]]
    assert array_stats.ess(draws, **AXES).min() > 4000
    assert solution.log_evidence_se < 0.05


def test_a_run_that_cannot_converge_says_so(monkeypatch):
    monkeypatch.setattr(converge, "MAX_SWEEPS", 3000)
    monkeypatch.setattr(converge, "_retune", lambda *_: False)
    X, _ = correlated(20, 1)
    with pytest.warns(TwinregWarning, match="did not converge"):
        solve(problem_of(X[:, [0, 0]], 1000 * X[:, 0], Laplace(0.01), 1.0), 0)


def test_very_wide_data_stay_within_memory(monkeypatch):
    solve(PROBLEM, 0)
    monkeypatch.setattr(converge, "MAX_CELLS", 1 << 20)
    problem = problem_of(*correlated(8, 4000), Laplace(0.02), 1.0)
    tracemalloc.start()
    try:
        with pytest.warns(TwinregWarning, match="not the usual 4,000"):
            solution = solve(problem, 0)
        assert np.isfinite(solution.coefficients.sd).all()
        assert tracemalloc.get_traced_memory()[1] < 8 * 4000**2
    finally:
        tracemalloc.stop()


def test_an_interruption_stops_the_other_chains(monkeypatch):
    solution, calls, run = solve(PROBLEM, 0), [], sweeps.run

    def interrupted(*arguments):
        calls.append(len(arguments[-1]))
        if len(calls) == 1:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(sweeps, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        solution.run.sampler.sample(1000, thin=1000)
    assert sum(calls) < 1_000_000


def test_effective_size_is_that_of_an_autoregression():
    noise = np.random.default_rng(0).standard_normal((4, 20_000, 20))
    chains = signal.lfilter([1], [1, -0.8], noise, axis=1)
    sizes = effective_size(1e-100 * chains)
    assert_allclose(sizes, array_stats.ess(chains, method="mean", **AXES), rtol=0.01)
    assert abs(sizes.mean() - 80_000 / 9) < 4.5 * sizes.std() / np.sqrt(20)
    assert effective_size(chains + np.arange(4)[:, None, None]).max() < 100
    assert effective_size(0 * chains, by_rank=True).min() == 80_000


def test_negative_correlation_raises_the_effective_size_of_a_mean_but_not_of_a_spread():
    noise = np.random.default_rng(0).standard_normal((4, 10_000, 20))
    chains = signal.lfilter([1], [1, 0.5], noise, axis=1)
    sizes = effective_size(chains)
    assert abs(sizes.mean() - 3 * 40_000) < 4.5 * sizes.std() / np.sqrt(20)
    spreads = array_stats.ess(np.abs(chains - chains.mean(axis=(0, 1))), method="mean", **AXES)
    assert_allclose(effective_size(chains, folded=True), spreads, rtol=0.01)


@pytest.mark.parametrize(("centre", "rate"), [(0.5, 0.2), (-1.0, 0.99), (-0.3, 1.0), (40.0, 60.0)])
def test_the_compiled_draw_follows_its_density(centre, rate):
    rng, levels = np.random.default_rng(0), np.array([0.05, 0.3, 0.6, 0.95])
    draws = np.array([draw_two_piece.__wrapped__(centre, rate, rng) for _ in range(20_000)])
    points = TwoPiece(np.array([centre * rate]), np.array([rate])).quantile(levels) / rate
    assert np.abs(z_scores(draws.reshape(4, -1, 1) < points, levels)).max() < 4.5

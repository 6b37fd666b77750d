import tracemalloc

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from laplace_truth import correlated, problem_of, z_scores
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

from twinreg.analytic.bayesian_lasso.sampled import draw_two_piece
from twinreg.analytic.bayesian_lasso.two_piece import TwoPiece
from twinreg.analytic.gibbs import chains as gibbs_chains
from twinreg.analytic.gibbs import converge, sweeps
from twinreg.analytic.gibbs.effective_size import effective_size
from twinreg.analytic.laplace import solve
from twinreg.common import threads
from twinreg.common.errors import TwinregWarning
from twinreg.problem.priors.laplace import Laplace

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


@pytest.mark.parametrize(("centre", "rate"), [(0.5, 0.2), (-1.0, 0.99), (-0.3, 1.0), (40.0, 60.0)])
def test_the_compiled_draw_follows_its_density(centre, rate):
    rng, levels = np.random.default_rng(0), np.array([0.05, 0.3, 0.6, 0.95])
    draws = np.array([draw_two_piece.__wrapped__(centre, rate, rng) for _ in range(20_000)])
    points = TwoPiece(np.array([centre * rate]), np.array([rate])).quantile(levels) / rate
    assert np.abs(z_scores(draws.reshape(4, -1, 1) < points, levels)).max() < 4.5

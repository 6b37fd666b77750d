"""The horseshoe, in smallest effective sample size per second, against PyMC with nutpie.

The model is `Horseshoe.learned(nonzero=5, slab=2·sd(y))` with a flat intercept and Jeffreys' σ, on
the Bayesian lasso's data and judged in the same way. The peer is written in the usual non-centred
form, and gets the best of three seeds among those that converge.
"""

import time
from functools import partial
from typing import Any

import numpy as np

from benchmarks.job import Contender, Job, Timed
from benchmarks.jobs.bayesian_lasso import agree, diabetes, judged, simulated

NONZERO, SEEDS = 5, (0, 1, 2)
MAX_RHAT = 1.05

_best: dict[Any, Timed] = {}


def ours(data: tuple[np.ndarray, np.ndarray]) -> Timed:
    import twinreg as tr

    start, prior = time.perf_counter(), tr.Horseshoe.learned(NONZERO, slab=2 * data[1].std())
    draws = tr.Regression(*data, prior=prior).solve(seed=0).solution.chains
    return judged(time.perf_counter() - start, draws.beta, draws.sigma, draws.scales["scale"])


def compiled_model(X: np.ndarray, y: np.ndarray) -> Any:
    import nutpie
    import pymc as pm

    (n, p), slab = X.shape, 2 * y.std()
    with pm.Model() as model:
        sigma = pm.math.exp(pm.Flat("log_sigma", initval=np.log(y.std())))
        scale = pm.HalfCauchy("scale", NONZERO / (p - NONZERO) / np.sqrt(n))
        level = pm.Flat("level", initval=y.mean())
        widths = sigma * scale * pm.HalfCauchy("local", 1, shape=p)
        widths *= slab / pm.math.sqrt(slab**2 + widths**2) / X.std(axis=0)
        slopes = pm.Deterministic("slopes", widths * pm.Normal("unit", shape=p))
        pm.Normal("y", level + (X - X.mean(axis=0)) @ slopes, sigma, observed=y)
    return nutpie.compile_pymc_model(model)


def one_run(compiled: Any, X: np.ndarray, seed: int, target_accept: float) -> Timed:
    """A run whose chains disagree is worth one draw, which marks it as not converged."""
    import nutpie
    from arviz_stats.base import array_stats

    start = time.perf_counter()
    trace = nutpie.sample(
        compiled, chains=4, seed=seed, target_accept=target_accept, progress_bar=False
    ).posterior
    seconds, slopes = time.perf_counter() - start, trace["slopes"].values
    beta = np.dstack([trace["level"].values - slopes @ X.mean(axis=0), slopes])
    scales = np.exp(trace["log_sigma"].values), trace["scale"].values
    run = judged(seconds, beta, *scales)
    if array_stats.rhat(np.dstack([beta, *scales]), chain_axis=0, draw_axis=1).max() > MAX_RHAT:
        return Timed(run.answer._replace(effective=1.0), seconds)
    return run


def by_hand(data: tuple[np.ndarray, np.ndarray], target_accept: float) -> Timed:
    """The cold call adds compilation to the best run's time, and a warm call repeats its result."""
    if (key := (data[0].shape, target_accept)) in _best:
        return _best[key]
    start, compiled = time.perf_counter(), compiled_model(*data)
    compiling = time.perf_counter() - start
    runs = [one_run(compiled, data[0], seed, target_accept) for seed in SEEDS]
    best = _best[key] = max(runs, key=lambda run: run.answer.effective / run.seconds)
    return Timed(best.answer, compiling + best.seconds)


def job(key: str, title: str, data: Any, slow: bool) -> Job:
    return Job(
        key=f"horseshoe-{key}",
        title=f"Horseshoe, effective samples a second, {title}",
        data=data,
        ours=Contender("twinreg", ours),
        peers=tuple(
            Contender(
                f"PyMC with nutpie, target_accept {x}", partial(by_hand, target_accept=x), slow
            )
            for x in (0.8, 0.95)
        ),
        target=20,
        agree=agree,
        work=lambda answer: answer.effective,
    )


JOBS = (
    job("small", "442 × 10", diabetes, slow=False),
    job("tall", "1,000 × 100, correlated", partial(simulated, 1000, 100, 0.9), slow=True),
    job("wide", "100 × 500", partial(simulated, 100, 500, 0.0), slow=True),
)

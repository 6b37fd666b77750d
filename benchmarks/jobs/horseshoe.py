"""The horseshoe, in smallest effective sample size per second, against PyMC with nutpie.

The model is `Horseshoe.learned(nonzero=5, slab=2·sd(y))` with a flat intercept and Jeffreys' σ,
judged as the Bayesian lasso is. The peer is written in the usual non-centred form.
"""

import time
from functools import partial
from typing import Any

import numpy as np

from benchmarks.job import Contender, Job, Timed
from benchmarks.jobs.bayesian_lasso import agree, diabetes, judged, peer, simulated

NONZERO = 5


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


def job(key: str, title: str, data: Any, slow: bool) -> Job:
    return Job(
        key=f"horseshoe-{key}",
        title=f"Horseshoe, effective samples a second, {title}",
        data=data,
        ours=Contender("twinreg", ours),
        peers=tuple(
            peer(f"target_accept {x}", compiled_model, slow, target_accept=x) for x in (0.8, 0.95)
        ),
        target=20,
        agree=agree,
        work=lambda answer: answer.effective,
    )


JOBS = (
    job("small", "diabetes, 442 × 10", diabetes, slow=False),
    job("tall", "1,000 × 100, correlated", partial(simulated, 1000, 100, 0.9), slow=True),
    job("wide", "100 × 500", partial(simulated, 100, 500, 0.0), slow=True),
)

"""4,000 draws of a Gaussian posterior, against PyMC with nutpie and against Bambi.

Every contender fits the same model: slopes N(0, 10²), a flat intercept, σ ~ HalfNormal(5).
"""

import time
from functools import partial
from typing import Any

import numpy as np

from benchmarks.job import Contender, Job, Timed
from benchmarks.jobs.bayesian_lasso import Answer, agree

SLOPE_SD, SIGMA_SD = 10.0, 5.0
_compiled: dict[Any, Any] = {}

type Data = tuple[np.ndarray, np.ndarray]


def simulated(n: int, p: int) -> Data:
    """Columns that share one factor, so that each pair is correlated 0.5."""
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((n, p)) + rng.standard_normal((n, 1))) / np.sqrt(2)
    return X, 1 + X @ rng.standard_normal(p) + rng.standard_normal(n)


def judged(start: float, slopes: Any, sigma: Any) -> Timed:
    """Stop the clock, then measure the draws."""
    draws = np.dstack([slopes, sigma])
    seconds = time.perf_counter() - start
    from arviz_stats.base import array_stats

    sizes = array_stats.ess(draws, chain_axis=0, draw_axis=1)
    mcse = array_stats.mcse(draws, chain_axis=0, draw_axis=1)
    return Timed(Answer(draws.mean(axis=(0, 1)), mcse, float(sizes.min())), seconds)


def ours(data: Data, nuts: bool) -> Timed:
    start = time.perf_counter()
    import twinreg as tr

    reg = tr.Regression(*data, prior=tr.Normal(sd=SLOPE_SD), sigma=tr.HalfNormal(SIGMA_SD))
    posterior = (reg.sample() if nuts else reg.solve().to_datatree()).posterior
    return judged(start, posterior["beta"].values[..., 1:], posterior["sigma"].values)


def by_hand(data: Data, keep_compiled: bool) -> Timed:
    """Warm means with PyTensor's cache filled, or else with the compiled model itself kept."""
    start, (X, y) = time.perf_counter(), data
    import nutpie
    import pymc as pm

    if not (keep_compiled and X.shape in _compiled):
        with pm.Model() as model:
            slopes = pm.Normal("slopes", 0, SLOPE_SD, shape=X.shape[1])
            line = pm.Flat("level") + (X - X.mean(axis=0)) @ slopes
            pm.Normal("y", line, pm.HalfNormal("sigma", SIGMA_SD), observed=y)
        _compiled[X.shape] = nutpie.compile_pymc_model(model)
    posterior = nutpie.sample(_compiled[X.shape], chains=4, seed=0, progress_bar=False).posterior
    return judged(start, posterior["slopes"].values, posterior["sigma"].values)


def with_bambi(data: Data) -> Timed:
    start, (X, y) = time.perf_counter(), data
    import bambi
    import pandas as pd

    table = pd.DataFrame(X).add_prefix("x")
    names = list(table)
    priors = {
        "common": bambi.Prior("Normal", mu=0, sigma=SLOPE_SD),
        "Intercept": bambi.Prior("Flat"),
        "sigma": bambi.Prior("HalfNormal", sigma=SIGMA_SD),
    }
    model = bambi.Model("y ~ " + " + ".join(names), table.assign(y=y), priors=priors)
    posterior = model.fit(
        inference_method="nutpie", chains=4, tune=400, random_seed=0, progressbar=False
    ).posterior
    return judged(start, np.dstack([posterior[name] for name in names]), posterior["sigma"].values)


def draws_job(key: str, n: int, p: int, target: float, slow: bool) -> Job:
    return Job(
        key=f"draws-{key}",
        title=f"Posterior and 4,000 draws, {n:,} × {p}",
        data=partial(simulated, n, p),
        ours=Contender("twinreg", partial(ours, nuts=False)),
        peers=(
            Contender("PyMC with nutpie", partial(by_hand, keep_compiled=False), slow),
            Contender("PyMC with nutpie, precompiled", partial(by_hand, keep_compiled=True), slow),
            Contender("Bambi", with_bambi, slow=True),
        ),
        target=target,
        agree=agree,
    )


JOBS = (
    draws_job("small", 442, 10, target=200, slow=False),
    draws_job("tall", 10_000, 50, target=2000, slow=True),
    Job(
        key="nuts",
        title="reg.sample(), effective samples a second, 10,000 × 50",
        data=partial(simulated, 10_000, 50),
        ours=Contender("twinreg", partial(ours, nuts=True)),
        peers=(
            Contender("PyMC with nutpie, precompiled", partial(by_hand, keep_compiled=True), True),
        ),
        target=20,
        agree=agree,
        work=lambda answer: answer.effective,
    ),
)

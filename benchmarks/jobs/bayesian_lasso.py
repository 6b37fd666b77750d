"""The Bayesian lasso, in smallest effective sample size per second, against PyMC with nutpie.

The model is `Laplace.learned()` with a flat intercept and Jeffreys' σ. Each side is judged by
ArviZ's bulk effective size of its own draws of every coefficient, σ and τ, after the clock stops.
"""

import time
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.job import Contender, Job, Timed

_compiled: dict[Any, Any] = {}


class Answer(NamedTuple):
    mean: np.ndarray
    mcse: np.ndarray
    effective: float


def diabetes() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_diabetes

    return load_diabetes(return_X_y=True)


def simulated(n: int, p: int, correlation: float) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring columns correlated as given, ten effects, and noise of sd 1."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X, X[:, :: p // 10] @ rng.standard_normal(10) + rng.standard_normal(n)


def judged(seconds: float, beta: np.ndarray, sigma: np.ndarray, scale: np.ndarray) -> Timed:
    from arviz_stats.base import array_stats

    draws = np.dstack([beta, np.log(sigma), np.log(scale)])
    sizes = array_stats.ess(draws, chain_axis=0, draw_axis=1)
    mcse = array_stats.mcse(draws, chain_axis=0, draw_axis=1)
    return Timed(Answer(draws.mean(axis=(0, 1)), mcse, float(sizes.min())), seconds)


def ours(data: tuple[np.ndarray, np.ndarray]) -> Timed:
    import twinreg as tr

    start = time.perf_counter()
    draws = tr.Regression(*data, prior=tr.Laplace.learned()).solve(seed=0).solution.chains
    return judged(time.perf_counter() - start, draws.beta, draws.sigma, draws.scales["scale"])


def by_hand(data: tuple[np.ndarray, np.ndarray], centred: bool) -> Timed:
    """In either usual form, on centred columns. The warm run reuses the compiled model."""
    import nutpie
    import pymc as pm

    start, (X, y) = time.perf_counter(), data
    if (key := (X.shape, centred)) not in _compiled:
        with pm.Model() as model:
            sigma = pm.math.exp(pm.Flat("log_sigma", initval=np.log(y.std())))
            scale = pm.HalfCauchy("scale", 1)
            level = pm.Flat("level", initval=y.mean())
            widths = sigma * scale / X.std(axis=0)
            if centred:
                slopes = pm.Laplace("slopes", 0, widths)
            else:
                slopes = pm.Deterministic(
                    "slopes", widths * pm.Laplace("unit", 0, 1, shape=len(X.T))
                )
            pm.Normal("y", level + (X - X.mean(axis=0)) @ slopes, sigma, observed=y)
        _compiled[key] = nutpie.compile_pymc_model(model)
    trace = nutpie.sample(_compiled[key], chains=4, seed=0, progress_bar=False).posterior
    seconds, slopes = time.perf_counter() - start, trace["slopes"].values
    beta = np.dstack([trace["level"].values - slopes @ X.mean(axis=0), slopes])
    return judged(seconds, beta, np.exp(trace["log_sigma"].values), trace["scale"].values)


def agree(one: Answer, other: Answer) -> bool | None:
    if other.effective < 40:  # Ten a chain are too few to trust their own standard error.
        return None
    return bool((np.abs(one.mean - other.mean) < 5 * np.hypot(one.mcse, other.mcse)).all())


def job(key: str, title: str, data: Any, target: float, slow: bool) -> Job:
    return Job(
        key=f"laplace-{key}",
        title=f"Bayesian lasso, effective samples a second, {title}",
        data=data,
        ours=Contender("twinreg", ours),
        peers=(
            Contender("PyMC with nutpie, centred", partial(by_hand, centred=True), slow),
            Contender("PyMC with nutpie, non-centred", partial(by_hand, centred=False), slow),
        ),
        target=target,
        agree=agree,
        work=lambda answer: answer.effective,
    )


JOBS = (
    job("small", "442 × 10", diabetes, 50, slow=False),
    job("tall", "1,000 × 100, correlated", partial(simulated, 1000, 100, 0.9), 20, slow=True),
    job("wide", "100 × 500", partial(simulated, 100, 500, 0.0), 5, slow=True),
)

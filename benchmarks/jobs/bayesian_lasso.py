"""The Bayesian lasso, in smallest effective sample size per second, against PyMC with nutpie.

The model is `Laplace.learned()` with a flat intercept and Jeffreys' σ. Each side is judged by
ArviZ's effective size of its own draws of every coefficient, σ and τ, after the clock stops.
That is the lesser of the bulk's and the tails', since negative correlation flatters the bulk's.
The peer gets the best of three seeds among those that converge.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.job import Contender, Job, Timed

SEEDS, MAX_RHAT = (0, 1, 2), 1.05
# σ² ~ InverseGamma on wide data. Under Jeffreys' prior σ may near 0, where NUTS does not converge.
WIDE_SIGMA = (3.0, 2.0)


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
    return X, X[:, :: p // 10][:, :10] @ rng.standard_normal(10) + rng.standard_normal(n)


def is_wide(X: np.ndarray) -> bool:
    return X.shape[1] > len(X)


def judged(seconds: float, beta: np.ndarray, sigma: np.ndarray, scale: np.ndarray) -> Timed:
    from arviz_stats.base import array_stats

    draws = np.dstack([beta, np.log(sigma), np.log(scale)])
    ess = partial(array_stats.ess, draws, chain_axis=0, draw_axis=1)
    sizes = np.minimum(ess(), ess(method="tail", prob=(0.05, 0.95)))
    mcse = array_stats.mcse(draws, chain_axis=0, draw_axis=1)
    return Timed(Answer(draws.mean(axis=(0, 1)), mcse, float(sizes.min())), seconds)


def ours(data: tuple[np.ndarray, np.ndarray]) -> Timed:
    import twinreg as tr

    start = time.perf_counter()
    sigma = tr.SqrtInverseGamma(*WIDE_SIGMA) if is_wide(data[0]) else tr.Jeffreys()
    draws = tr.Regression(*data, prior=tr.Laplace.learned(), sigma=sigma).solve().solution.chains
    return judged(time.perf_counter() - start, draws.beta, draws.sigma, draws.scales["scale"])


def compiled_model(X: np.ndarray, y: np.ndarray, centred: bool) -> Any:
    """In either usual form, on centred columns."""
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        sigma = pm.math.exp(pm.Flat("log_sigma", initval=np.log(y.std())))
        if is_wide(X):
            shape, rate = WIDE_SIGMA
            pm.Potential("inverse gamma", -2 * shape * model["log_sigma"] - rate / sigma**2)
        scale = pm.HalfCauchy("scale", 1)
        level = pm.Flat("level", initval=y.mean())
        widths = sigma * scale / X.std(axis=0)
        if centred:
            slopes = pm.Laplace("slopes", 0, widths)
        else:
            slopes = pm.Deterministic("slopes", widths * pm.Laplace("unit", 0, 1, shape=len(X.T)))
        pm.Normal("y", level + (X - X.mean(axis=0)) @ slopes, sigma, observed=y)
    return nutpie.compile_pymc_model(model)


def one_run(compiled: Any, X: np.ndarray, seed: int, **options: Any) -> Timed:
    """A run whose chains disagree has not converged, and has an effective size of NaN."""
    import nutpie
    from arviz_stats.base import array_stats

    start = time.perf_counter()
    trace = nutpie.sample(compiled, chains=4, seed=seed, progress_bar=False, **options).posterior
    seconds, slopes = time.perf_counter() - start, trace["slopes"].values
    beta = np.dstack([trace["level"].values - slopes @ X.mean(axis=0), slopes])
    scales = np.exp(trace["log_sigma"].values), trace["scale"].values
    run = judged(seconds, beta, *scales)
    if array_stats.rhat(np.dstack([beta, *scales]), chain_axis=0, draw_axis=1).max() > MAX_RHAT:
        return Timed(run.answer._replace(effective=np.nan), seconds)
    return run


def peer(name: str, compile_model: Callable[..., Any], slow: bool, **options: Any) -> Contender:
    """The cold call adds compilation to the best run's time, and a warm call repeats its result."""
    best: list[Timed] = []

    def best_of_seeds(data: tuple[np.ndarray, np.ndarray]) -> Timed:
        if best:
            return best[0]
        start, compiled = time.perf_counter(), compile_model(*data)
        compiling = time.perf_counter() - start
        runs = [one_run(compiled, data[0], seed, **options) for seed in SEEDS]
        best.append(max(runs, key=lambda run: np.nan_to_num(run.answer.effective / run.seconds)))
        return Timed(best[0].answer, compiling + best[0].seconds)

    return Contender(f"PyMC with nutpie, {name}", best_of_seeds, slow)


def agree(one: Answer, other: Answer) -> bool | None:
    if not other.effective >= 40:  # Ten a chain are too few to trust their own standard error.
        return None
    return bool((np.abs(one.mean - other.mean) < 5 * np.hypot(one.mcse, other.mcse)).all())


def job(key: str, title: str, data: Any, target: float, slow: bool) -> Job:
    return Job(
        key=f"laplace-{key}",
        title=f"Bayesian lasso, effective samples a second, {title}",
        data=data,
        ours=Contender("twinreg", ours),
        peers=(
            peer("centred", partial(compiled_model, centred=True), slow),
            peer("non-centred", partial(compiled_model, centred=False), slow),
        ),
        target=target,
        agree=agree,
        work=lambda answer: answer.effective,
    )


JOBS = (
    job("diabetes", "diabetes, 442 × 10", diabetes, 100, slow=False),
    job("small", "400 × 12, uncorrelated", partial(simulated, 400, 12, 0.0), 100, slow=False),
    job("tall", "1,100 × 90, correlated", partial(simulated, 1100, 90, 0.9), 30, slow=True),
    job("wide", "90 × 450", partial(simulated, 90, 450, 0.0), 15, slow=True),
)

"""An average treatment effect with its interval. Only the question is timed, and not the fit."""

import time
from functools import cache

import numpy as np

from benchmarks.job import Contender, Job, Timed

FORMULA = "y ~ treat * (age + region) + income"


@cache
def trial(n):
    import pandas as pd

    rng = np.random.default_rng(1)
    age, income, treat = rng.normal(40, 10, n), rng.normal(size=n), rng.integers(0, 2, n)
    region = rng.choice(["east", "north", "south", "west"], n)
    y = treat * (1 + 0.02 * age + (region == "east")) + income + 2 * rng.normal(size=n)
    return pd.DataFrame({"y": y, "treat": treat, "age": age, "income": income, "region": region})


@cache
def posterior(n):
    import twinreg as tr

    post = tr.Regression(FORMULA, trial(n)).solve()
    post.summary()
    return post


@cache
def bambi_fit(n):
    import bambi

    model = bambi.Model(FORMULA, trial(n))
    return model, model.fit(inference_method="nutpie", chains=4, random_seed=0, progressbar=False)


def effect(n):
    post, start = posterior(n), time.perf_counter()
    found = post.effect("treat").summary().iloc[0]
    return Timed((found["mean"], found["sd"]), time.perf_counter() - start)


def interpret(n):
    from bambi.interpret import comparisons

    (model, draws), start = bambi_fit(n), time.perf_counter()
    found = comparisons(model, draws, {"treat": [0, 1]}, average_by="all", use_hdi=False, prob=0.95)
    return Timed(found.summary["estimate"].item(), time.perf_counter() - start)


def predict(n):
    post, start = posterior(n), time.perf_counter()
    post.predict(trial(n))
    seconds = time.perf_counter() - start
    treated, control = (post.predict(trial(n).assign(treat=k))["mean"] for k in (1, 0))
    return Timed((treated - control).mean(), seconds)


def close(ours, theirs):
    """Bambi averages the ends of each row's interval, so only the estimates can be compared."""
    mean, sd = ours
    return abs(mean - theirs) < 0.1 * sd


def _job(key, n, peer, target):
    title = f"Average treatment effect and its interval, {n:,} rows"
    return Job(key, title, lambda: n, Contender("twinreg", effect), (peer,), target, close)


JOBS = [
    _job("effect-small", 10_000, Contender("Bambi's interpret", interpret, slow=True), 100),
    _job("effect-tall", 1_000_000, Contender("twinreg's own predict", predict), 0.67),
]

"""Time every public call on each kind of model, and again at ten times the size."""

import contextlib
import io
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from scipy import signal, sparse

import twinreg as tr
from benchmarks import page
from benchmarks.jobs.posterior import frame
from twinreg import sklearn
from twinreg.cli import main as command_line
from twinreg.cli.prior_text import read_prior


@dataclass(frozen=True)
class Data:
    """A formula and its table, the same as arrays, or both. The first predictor is `x0`."""

    formula: str | None = None
    table: pd.DataFrame | None = None
    arrays: tuple | None = None


def numbers(n, p):
    formula, table = frame(n, p)
    return Data(formula, table, (table.drop(columns="y").to_numpy(), table["y"].to_numpy()))


def panel(terms, n, p, levels=7):
    """Beside p numbers: crossed factors g and h, three arms, and a time t within each level of g."""
    formula, table = frame(n, p)
    rng = np.random.default_rng(2)
    g, h, arm = (rng.integers(0, count, n) for count in (levels, 2 + levels // 9, 3))
    g.sort()
    u, v = rng.uniform(size=(2, n))
    y = table["y"] + signal.lfilter([1], [1, -0.5], rng.normal(size=n)) * (1 + arm / 3)
    y += rng.normal(size=levels)[g] + rng.normal(size=levels)[h] + np.sin(7 * u) + 4 * v**2
    y += 0.4 * rng.normal(size=levels)[g] * table["x0"]
    more = {"g": g, "h": h, "arm": np.array([*"abc"])[arm], "t": np.arange(n), "u": u, "v": v}
    return Data(formula + terms, table.assign(y=y, **more))


def sparse_matrix(n, p):
    """About five entries in a row."""
    rng = np.random.default_rng(3)
    X = sparse.random_array((n, p), density=min(5 / p, 0.5), format="csr", rng=rng)
    return Data(arrays=(X, X @ rng.normal(size=p) + rng.normal(size=n)))


@dataclass(frozen=True)
class Model:
    """`options` are spelt as on the command line. A size is rows, columns and any levels."""

    data: Callable[..., Data]
    sizes: list[tuple[int, ...]]
    options: dict[str, str] = field(default_factory=dict)


SMALL, TALL, WIDE = [(137, 7), (1_370, 7)], [(23_000, 37), (230_000, 37)], [(53, 170), (53, 1_700)]
SAMPLED = [(310, 13), (3_100, 13), (310, 130)]
PANEL = [(430, 3, 31), (4_300, 3, 310), (43_000, 3, 3_100)]
SERIES = [(430, 3), (4_300, 3), (43_000, 3)]
MODELS = {
    "flat": Model(numbers, TALL, {"prior": "flat"}),
    "default": Model(numbers, SMALL + TALL),
    "Normal.learned": Model(numbers, TALL + WIDE, {"prior": "Normal.learned"}),
    "by term": Model(numbers, TALL, {"prior": "{x0: Normal(0, 2), '.': Normal.learned}"}),
    "Laplace": Model(numbers, SAMPLED, {"prior": "Laplace.learned"}),
    "ElasticNet": Model(numbers, SAMPLED, {"prior": "ElasticNet.learned"}),
    "Horseshoe": Model(numbers, SAMPLED, {"prior": "Horseshoe.learned"}),
    "many levels": Model(partial(panel, " + C(g)"), [(19_000, 3, 470), (190_000, 3, 4_700)]),
    "sparse X": Model(sparse_matrix, [(19_000, 130), (190_000, 130), (19_000, 1_300)]),
    "intercepts": Model(partial(panel, " + (1 | g)"), [*PANEL, (4_300, 30, 310)]),
    "slopes": Model(partial(panel, " + (x0 | g)"), PANEL),
    "crossed": Model(partial(panel, " + (1 | g) + (1 | h)"), PANEL),
    "smooths": Model(partial(panel, " + s(u) + s(v)"), SERIES),
    "AR1": Model(partial(panel, ""), SERIES, {"noise": "AR1('t', by='g')"}),
    "SigmaBy": Model(partial(panel, " + arm"), SERIES, {"noise": "SigmaBy('arm')"}),
}
PENALTIES = {
    "ridge": sklearn.RidgeRegressor,
    "lasso": sklearn.LassoRegressor,
    "elastic_net": sklearn.ElasticNetRegressor,
}
INTERFACES = ["arrays", "formula", "Parquet", "CSV", "estimator"]
TABLES = {
    "Fitting": [*INTERFACES, "update", "save", "to_datatree", "agree"],
    "Using a fit": "predict predict_draws residuals r2 effect means combine".split(),
    "Checking a fit": ["loo", "loo(by=)", "compare", "diagnose", "report"],
}


def commands(data, folder, verb, options):
    """The command line, on each kind of file."""
    flags = [word for name, text in options.items() for word in (f"--{name}", text)]

    def run(path):
        if command_line([verb, str(path), data.formula, *flags]):
            raise RuntimeError(f"twinreg {verb} failed on {path.name}.")

    data.table.to_parquet(parquet := folder / "rows.parquet")
    csv.write_csv(pa.table(data.table), text := folder / "rows.csv")
    return {"Parquet": partial(run, parquet), "CSV": partial(run, text)}


def posterior_calls(data, options, folder):
    """Each call by name. One that does not apply to these data is left out."""
    stated = {name: read_prior(name, text) for name, text in options.items()}

    def fit(*rows):
        post = tr.Regression(*rows, **stated).solve()
        post.summary()
        return post

    whole = (data.formula, data.table) if data.formula else data.arrays
    post = fit(*whole)
    first = post.problem.names[0]
    if data.formula:
        new, more = data.table[:1000], [data.table[-10:].assign(t=len(data.table) + np.arange(10))]
        rival = tr.Regression("y ~ x0", data.table).solve()
    else:
        X, y = data.arrays
        new, more, rival = X[:1000], [X[:10], y[:10]], fit(X[:, :1], y)
    draws = cache(partial(post.to_datatree, seed=1))
    calls = {
        "update": lambda: post.update(*more).mean,
        "save": lambda: post.save(folder / "fit.nc"),
        "to_datatree": draws,
        "agree": lambda: tr.agree(post, draws()),
        "predict": post.predict,
        "predict_draws": lambda: post.predict_draws(new),
        "residuals": lambda: post.residuals,
        "r2": lambda: post.r2,
        "effect": lambda: post.effect(first).summary(),
        "means": lambda: post.means(at={first: [0, 1, 2]}).summary(),
        "combine": lambda: post.combine({first: 1, post.problem.names[1]: -1}).summary(),
        "loo": post.loo,
        "compare": lambda: tr.compare({"all": post, "one": rival}),
        "diagnose": post.diagnose,
        "report": lambda: post.report(folder / "report.html"),
    }
    if post.problem.groups:
        calls["loo(by=)"] = partial(post.loo, by="g")
    if data.formula:
        calls |= {"formula": partial(fit, *whole)} | commands(data, folder, "fit", options)
    if data.arrays:
        calls["arrays"] = partial(fit, *data.arrays)
        calls["estimator"] = partial(sklearn.BayesianRegressor(**stated).fit, *data.arrays)
    return calls

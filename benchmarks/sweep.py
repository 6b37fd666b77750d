"""Time every public call on each kind of model, and again at ten times the size."""

import contextlib
import io
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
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
from twinreg.common.limits import MAX_COMPARED_COLUMNS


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
    """Beside p numbers: crossed factors g and h, three arms, a time t, and curves in u and v."""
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
WARM_UP = (120, 5, 9)
SAMPLED = [(310, 4), (3_100, 4), (310, 40)]
PANEL = [(430, 3, 31), (4_300, 3, 310), (43_000, 3, 3_100)]
CROSSED = [(1_900, 3, 130), (19_000, 3, 1_300)]
SERIES = [(430, 3), (4_300, 3), (43_000, 3)]
MODELS = {
    "flat": Model(numbers, TALL, {"prior": "flat"}),
    "default": Model(numbers, SMALL + TALL),
    "Normal.learned": Model(numbers, TALL + WIDE, {"prior": "Normal.learned"}),
    "by term": Model(numbers, TALL, {"prior": "{x0: Normal(0, 2), '.': Normal.learned}"}),
    "Laplace": Model(numbers, SAMPLED, {"prior": "Laplace.learned"}),
    "ElasticNet": Model(numbers, SAMPLED, {"prior": "ElasticNet(HalfNormal(1), sd=2)"}),
    "Horseshoe": Model(numbers, SAMPLED, {"prior": "Horseshoe.learned"}),
    "many levels": Model(partial(panel, " + C(g)"), [(19_000, 3, 470), (190_000, 3, 4_700)]),
    "sparse X": Model(sparse_matrix, [(19_000, 130), (190_000, 130), (19_000, 1_300)]),
    "intercepts": Model(partial(panel, " + (1 | g)"), [*PANEL, (4_300, 30, 310)]),
    "slopes": Model(partial(panel, " + (x0 | g)"), PANEL),
    "crossed": Model(partial(panel, " + (1 | g) + (1 | h)"), CROSSED),
    "smooths": Model(partial(panel, " + s(u) + s(v)"), SERIES),
    "AR1": Model(partial(panel, ""), SERIES, {"noise": "AR1('t', by='g')"}),
    "SigmaBy": Model(partial(panel, " + arm"), SERIES, {"noise": "SigmaBy('arm')"}),
}
PENALISED_DATA = {
    "": (numbers, [(2_300, 37), (23_000, 37), *WIDE]),
    ", sparse X": (sparse_matrix, [(19_000, 130), (190_000, 130)]),
}
PENALISED = {
    "ridge": sklearn.RidgeRegressor,
    "lasso": sklearn.LassoRegressor,
    "elastic_net": sklearn.ElasticNetRegressor,
}
INTERFACES = ["arrays", "formula", "estimator", "Parquet", "CSV"]
TABLES = {
    "Fitting": [*INTERFACES, "update", "save"],
    "Predicting": ["predict", "twinreg predict", "predict_draws", "residuals", "r2", "to_datatree"],
    "Asking": ["effect", "twinreg effect", "means", "combine"],
    "Checking": ["loo", "loo(by=)", "compare", "diagnose", "report", "agree"],
}


def command(*words):
    if command_line([*map(str, words)]):
        raise RuntimeError(f"twinreg {words[0]} failed.")


def file_calls(data, folder, verb, options):
    """The command line, on each kind of file."""
    flags = [word for name, text in options.items() for word in (f"--{name}", text)]
    paths = {"Parquet": folder / "rows.parquet", "CSV": folder / "rows.csv"}
    data.table.to_parquet(paths["Parquet"])
    csv.write_csv(pa.table(data.table), paths["CSV"])
    return {kind: partial(command, verb, x, data.formula, *flags) for kind, x in paths.items()}


def penalised_calls(data, penalty, folder):
    """Ten-fold cross-validation, through each interface."""
    calls = {
        "arrays": partial(tr.cross_validate, *data.arrays, penalty),
        "estimator": partial(PENALISED[penalty]().fit, *data.arrays),
    }
    if data.formula:
        calls["formula"] = partial(tr.cross_validate, data.formula, data.table, penalty)
        calls |= file_calls(data, folder, "cv", {"penalty": penalty})
    return calls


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
        new, later = data.table[:1000], len(data.table) + np.arange(10)
        last = data.table[-10:]  # Repeats of wide rows would be refused.
        more = [last.assign(**last.filter(like="x") ** 2, t=later)]
        rival = tr.Regression("y ~ x0", data.table).solve()
    else:
        X, y = data.arrays
        new, more, rival = X[:1000], [X[:10], y[:10]], fit(X[:, :1], y)
    draws = cache(partial(post.to_datatree, seed=1))
    calls = {
        "update": lambda: post.update(*more).mean,
        "save": lambda: post.save(folder / "fit.nc"),
        "to_datatree": draws,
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
    if len(post.problem.coef_names) <= MAX_COMPARED_COLUMNS:
        calls["agree"] = lambda: tr.agree(post, draws())
    if post.problem.groups:
        calls["loo(by=)"] = partial(post.loo, by="g")
    if data.formula:
        calls |= {"formula": partial(fit, *whole)} | file_calls(data, folder, "fit", options)
        saved, rows, output = (folder / x for x in ("fit.nc", "rows.parquet", "found.parquet"))
        calls["twinreg predict"] = partial(command, "predict", saved, rows, "--output", output)
        calls["twinreg effect"] = partial(command, "effect", saved, first)
    if data.arrays:
        calls["arrays"] = partial(fit, *data.arrays)
        calls["estimator"] = partial(sklearn.BayesianRegressor(**stated).fit, *data.arrays)
    return calls


def cases():
    """For each row: its name, its size, its data at any size, and its calls on those data."""
    for name, model in MODELS.items():
        for size in model.sizes:
            yield name, size, model.data, partial(posterior_calls, options=model.options)
    for penalty, (suffix, (data, sizes)) in product(PENALISED, PENALISED_DATA.items()):
        for size in sizes:
            yield penalty + suffix, size, data, partial(penalised_calls, penalty=penalty)


def timings(calls, wanted):
    """Seconds for each of the wanted calls that applies."""
    seconds = {}
    for call in (call for call in calls if call in wanted):
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            calls[call]()
        seconds[call] = time.perf_counter() - start
    return seconds


def shown(size):
    return f"{size[0]:,} × {size[1]:,}" + "".join(f", {levels:,} levels" for levels in size[2:])


def table(title, calls, results):
    """In Markdown, with the rows that have any of these calls."""
    lines = [f"| model | size | {' | '.join(calls)} |", f"|---|---|{'--:|' * len(calls)}"]
    for (name, size), seconds in results.items():
        if seconds.keys() & calls:
            cells = [f"{1e3 * seconds[call]:,.0f}" if call in seconds else "–" for call in calls]
            lines.append(f"| {name} | {shown(size)} | {' | '.join(cells)} |")
    return "\n".join([f"### {title}", "", *lines])


def main(*only: str) -> None:
    """Sweep everything and write the page, or print only the models and calls named in ONLY."""
    warnings.simplefilter("ignore")
    names = [*dict.fromkeys(name for name, *_ in cases())]
    every_call = [call for calls in TABLES.values() for call in calls]
    if unknown := {*only} - {*names, *every_call}:
        raise SystemExit(f"Not a model or a call: {sorted(unknown)}. Use {names + every_call}.")
    chosen, wanted = {*only} & {*names} or names, {*only} & {*every_call} or {*every_call}
    if wanted & {"twinreg predict", "twinreg effect"}:
        wanted.add("save")
    results, warm = {}, set()
    with tempfile.TemporaryDirectory() as path:
        for name, size, data, calls in (case for case in cases() if case[0] in chosen):
            if name not in warm:  # Imports and compiles. One report does that for all.
                first = wanted - {"report"} if warm else wanted
                timings(calls(data(*WARM_UP[: len(size)]), folder=Path(path)), first)
                warm.add(name)
            results[name, size] = seconds = timings(calls(data(*size), folder=Path(path)), wanted)
            cells = ", ".join(f"{call} {1e3 * s:,.0f}" for call, s in seconds.items())
            print(f"{name}, {shown(size)}: {cells}", flush=True)
    if not only:
        page.fill("calls", "\n\n".join(table(*each, results) for each in TABLES.items()))


if __name__ == "__main__":
    cyclopts.run(main)

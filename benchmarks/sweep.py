"""Time every public call for each prior and shape, and again at ten times the size."""

import contextlib
import io
import tempfile
import time
import warnings
from pathlib import Path

import cyclopts

import twinreg as tr
from benchmarks import page
from benchmarks.jobs.posterior import frame
from twinreg.cli import main as command_line
from twinreg.sklearn import BayesianRegressor

SHAPES = {
    "small": [(137, 7), (1_370, 7)],
    "tall": [(23_000, 37), (230_000, 37)],
    "wide": [(53, 170), (53, 1_700)],
}
PRIORS = {
    "flat": tr.Flat(),
    "weak": tr.Normal.weak(),
    "Normal.learned": tr.Normal.learned(),
    "Laplace.learned": tr.Laplace.learned(),
}


def timings(n, p, name, folder):
    """Seconds for each call. The first four are the same fit through each interface."""
    prior, (formula, table) = PRIORS[name], frame(n, p)
    X, y = table.drop(columns="y").to_numpy(), table["y"].to_numpy()
    table.to_parquet(folder / "rows.parquet")
    post, rival = (tr.Regression(f, table, prior=prior).solve() for f in (formula, "y ~ x0"))
    draws, _ = post.to_datatree(seed=1), rival.mean
    calls = {
        "arrays": lambda: tr.Regression(X, y, prior=prior).solve().summary(),
        "formula": lambda: tr.Regression(formula, table, prior=prior).solve().summary(),
        "command": lambda: command_line(
            ["fit", f"{folder}/rows.parquet", formula, "--prior", name]
        ),
        "estimator": lambda: BayesianRegressor(prior).fit(X, y),
        "predict": lambda: post.predict(table),
        "loo": post.loo,
        "compare": lambda: tr.compare({"all": post, "one": rival}),
        "to_datatree": post.to_datatree,
        "update": lambda: post.update(table[:10] ** 2).mean,
        "save": lambda: post.save(folder / "fit.nc"),
        "report": lambda: post.report(folder / "report.html"),
        "agree": lambda: tr.agree(post, draws),
    }
    seconds = {}
    for call, run in calls.items():
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            run()
        seconds[call] = time.perf_counter() - start
    return seconds


def main(*only: str) -> None:
    """Sweep the shapes and priors named in ONLY, or all of them and then write the page."""
    warnings.simplefilter("ignore")
    shapes = [shape for shape in SHAPES if shape in only] or list(SHAPES)
    priors = [prior for prior in PRIORS if prior in only] or list(PRIORS)
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for name in priors:
            calls = list(timings(40, 3, name, Path(folder)))  # Imports and compiles.
            for n, p in (size for shape in shapes for size in SHAPES[shape]):
                if p < n or name.endswith("learned"):
                    seconds = timings(n, p, name, Path(folder)).values()
                    cells = [name, f"{n:,} × {p:,}", *(f"{1e3 * s:,.0f}" for s in seconds)]
                    lines.append(f"| {' | '.join(cells)} |")
                    print(lines[-1], flush=True)
    header = f"| prior | size | {' | '.join(calls)} |\n|---|---|{'--:|' * len(calls)}"
    print(header)
    if not only:
        page.fill("calls", "\n".join([header, *lines]))


if __name__ == "__main__":
    cyclopts.run(main)

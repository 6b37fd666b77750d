"""One slope beside a category with many levels, which both sides absorb."""

import numpy as np

from benchmarks.job import Contender, Job

ROWS, LEVELS = 1_000_000, 10_000


def panel():
    import pandas as pd

    rng = np.random.default_rng(0)
    g, effects = rng.integers(0, LEVELS, ROWS), rng.normal(size=LEVELS)
    x = rng.normal(size=ROWS) + effects[g] / 2
    return pd.DataFrame({"y": x + effects[g] + rng.normal(size=ROWS), "x": x, "g": g})


def posterior(table):
    """The summary covers every level too."""
    import twinreg as tr

    summary = tr.Regression("y ~ x + C(g)", table).solve().summary()
    return summary.loc["x", ["mean", "sd"]].to_numpy()


def feols(table):
    """It gives the slope alone."""
    import pyfixest

    tidy = pyfixest.feols("y ~ x | g", table, vcov="iid").tidy()
    return tidy.loc["x", ["Estimate", "Std. Error"]].to_numpy(float)


JOBS = [
    Job(
        "many-levels",
        f"y ~ x + C(g), posterior and summary: {ROWS:,} rows, {LEVELS:,} levels",
        panel,
        Contender("twinreg", posterior),
        (Contender("pyfixest", feols),),
        2,
        lambda ours, theirs: bool(np.allclose(ours, theirs, rtol=1e-4, atol=0)),
    )
]

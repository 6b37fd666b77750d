"""Coverage and calibration of the multilevel models: `python -m verification.multilevel`.

Under the default priors, 95% intervals should hold a fixed truth about as often. Under proper
priors, the posterior CDF at a truth that was drawn from the prior is uniform.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import twinreg as tr
from twinreg.common.types import Array

_LEVELS = np.linspace(0.0005, 0.9995, 1000)


def _holds(row: pd.Series, truth: float) -> float:
    return float(row["lower"] < truth < row["upper"])


def treated_groups(groups: int, ratio: float, rng: np.random.Generator) -> float:
    """Half of the groups, of 10 rows each, are treated. The effect is 2 sds of a group's mean."""
    g = np.arange(groups).repeat(10)
    effect = 2 * np.sqrt(ratio**2 + 0.1)
    y = effect * (g % 2) + ratio * rng.normal(size=groups)[g] + rng.normal(size=len(g))
    post = tr.Regression("y ~ treat + (1 | g)", {"y": y, "treat": g % 2, "g": g}).solve()
    return _holds(post.summary().loc["treat"], effect)


def autoregression(n: int, rho: float, rng: np.random.Generator) -> Array:
    e = rng.normal(size=n)
    e[0] /= np.sqrt(1 - rho**2)
    for t in range(1, n):
        e[t] += rho * e[t - 1]
    return e


def trend(n: int, rho: float, rng: np.random.Generator) -> float:
    """The trend rises by 2 sds of the noise over the series."""
    t, slope = np.arange(n), 2 / (n * np.sqrt(1 - rho**2))
    table = {"y": slope * t + autoregression(n, rho, rng), "t": t}
    return _holds(
        tr.Regression("y ~ t", table, noise=tr.AR1("t")).solve().summary().loc["t"], slope
    )


def band(n: int, rng: np.random.Generator) -> float:
    """The share of the rows at which a smooth's band holds the curve."""
    x = rng.uniform(size=n)
    truth = np.sin(9 * x) * np.exp(-x)
    found = (
        tr.Regression("y ~ s(x)", {"x": x, "y": truth + 0.3 * rng.normal(size=n)}).solve().predict()
    )
    return float(((found["mean_lower"] < truth) & (truth < found["mean_upper"])).mean())


COVERAGE = {
    **{
        f"{groups} groups, τ/σ = {ratio}": partial(treated_groups, groups, ratio)
        for groups in (4, 6, 10)
        for ratio in (0.3, 2, 20)
    },
    **{
        f"trend, n = {n}, ρ = {r}": partial(trend, n, r)
        for n, r in ((100, 0.5), (100, 0.95), (30, 0.95))
    },
    "a smooth's band, n = 100": partial(band, 100),
}


def coverage(name: str, replications: int) -> Array:
    return np.array([COVERAGE[name](np.random.default_rng(seed)) for seed in range(replications)])


def ranks(structure: str, rng: np.random.Generator, fault: float = 1.0) -> dict[str, float]:
    """The posterior CDF at each true value. A `fault` multiplies the effects' true sd."""
    g = np.arange(6).repeat([1, 2, 3, 4, 6, 8])
    x, h, t = rng.normal(size=24), np.arange(24) % 3, np.arange(24)
    beta, (sigma, first, second) = rng.normal(size=2), np.abs(rng.normal(size=3))
    first, cor = fault * first, 2 * rng.beta(2, 2) - 1
    prior = tr.GroupPrior(sd=tr.HalfNormal(1), lkj=2)
    options = {"prior": tr.Normal(0, 1), "intercept": tr.Normal(0, 1), "sigma": tr.HalfNormal(1)}
    xi, e = rng.normal(size=(2, 6)), rng.normal(size=24)
    truths, priors = [sigma, first, second], {"g": prior}
    y = beta[0] + beta[1] * x + first * xi[0, g]
    if structure == "slopes":
        terms, truths = "(x | g)", [*truths, cor]
        y += second * (cor * xi[0] + np.sqrt(1 - cor**2) * xi[1])[g] * x
    elif structure == "crossed":
        terms, priors["h"] = "(1 | g) + (1 | h)", prior
        y += second * xi[1, h]
    else:
        rho = np.sin(rng.uniform(-1, 1) * np.arcsin(1 - 1 / 230))
        terms, truths, e = "(1 | g)", [sigma, rho, first], autoregression(24, rho, rng)
        options["noise"] = tr.AR1("t")
    table = {"y": y + sigma * e, "x": x, "g": g, "h": h, "t": t}
    post = tr.Regression(f"y ~ x + {terms}", table, group_prior=priors, **options).solve()
    found = {
        name: np.interp(truth, post.solution.marginal(name).quantile(_LEVELS), _LEVELS)
        for name, truth in zip(post.hyperparameters().index.drop("scale"), truths, strict=True)
    }
    return found | {"x": post.combine({"x": 1}).probability(below=beta[1]).item()}


STRUCTURES = ("slopes", "crossed", "AR1")


def calibration(structure: str, replications: int, fault: float = 1.0) -> float:
    """The least p-value of a test that a quantity's ranks are uniform, times their number."""
    table = pd.DataFrame(
        ranks(structure, np.random.default_rng(s), fault) for s in range(replications)
    )
    return min(
        1.0, table.shape[1] * min(stats.kstest(table[name], "uniform").pvalue for name in table)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=1000)
    count = parser.parse_args().replications
    for name in COVERAGE:
        print(f"{name}: {coverage(name, count).mean():.1%}", flush=True)
    for structure in STRUCTURES:
        print(f"calibration, {structure}: p = {calibration(structure, count):.3f}", flush=True)


if __name__ == "__main__":
    main()

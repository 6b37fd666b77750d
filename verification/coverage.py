"""How often 95% intervals cover a fixed truth: `python -m verification.coverage`.

This is the test for priors that read y, which cannot be drawn from. Noise has σ = 1 throughout.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import twinreg as tr
from twinreg.common.types import Array

# Gives X and the true slopes. The first slope is the one of interest.
type Design = Callable[[np.random.Generator], tuple[Array, Array]]


def one_effect(rng: np.random.Generator) -> tuple[Array, Array]:
    return rng.normal(size=(100, 50)), 0.6 * np.eye(50)[0]


def confounded(rng: np.random.Generator) -> tuple[Array, Array]:
    confounders = rng.normal(size=(100, 20))
    treatment = confounders.sum(axis=1) / np.sqrt(20) + 0.5 * rng.normal(size=100)
    return np.column_stack([treatment, confounders]), np.append(0, np.full(20, 0.15))


def years(rng: np.random.Generator) -> tuple[Array, Array]:
    """0.01 (year − 2010)², less its constant."""
    year = rng.uniform(2000, 2020, 200)
    return np.column_stack([year**2, year]), 0.01 * np.array([1, -2 * 2010])


def few_rows(rng: np.random.Generator) -> tuple[Array, Array]:
    return rng.normal(size=(12, 3)), np.array([1.0, -0.5, 0.0])


def crowded(rng: np.random.Generator) -> tuple[Array, Array]:
    return rng.normal(size=(50, 40)), np.append(1.0, np.full(39, 0.2))


DESIGNS: dict[str, Design] = {
    "one effect, 49 null controls": one_effect,
    "a confounded null treatment": confounded,
    "year and year²": years,
    "12 rows, 3 columns": few_rows,
    "50 rows, 40 columns": crowded,
}
PRIORS = {"default": None, "Normal.learned()": tr.Normal.learned()}


def coverage(design: Design, prior: Any, replications: int) -> dict[str, float]:
    """The share of intervals that hold the first slope, and a new observation."""
    hits = []
    for seed in range(replications):
        rng = np.random.default_rng(seed)
        (X, slopes), new = design(rng), design(rng)[0][:1]
        y, y_new = (H @ slopes + rng.normal(size=len(H)) for H in (X, new))
        solution = tr.Regression(X, y, prior=prior).solve().solution
        low, high = solution.coefficients.quantiles([0.025, 0.975])[:, 1]
        lower, upper = solution.predict(new, np.ones(1))[1].quantiles([0.025, 0.975])[:, 0]
        hits.append({"slope": low < slopes[0] < high, "new y": lower < y_new[0] < upper})
    return pd.DataFrame(hits).mean().to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=2000)
    replications = parser.parse_args().replications
    table = {
        (name, label): coverage(design, prior, replications)
        for name, design in DESIGNS.items()
        for label, prior in PRIORS.items()
    }
    print(pd.DataFrame(table).T.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()

"""twinreg against published results: `python -m verification.published FOLDER`.

FOLDER holds `nist/`, `posteriordb/` and `papers/`, as `TWINREG_REFERENCE` does for the tests.
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import twinreg as tr

_SIGMAS = {"flat": tr.Flat, "halfcauchy": tr.HalfCauchy, "halfnormal": tr.HalfNormal}


def digits(found: Any, certified: Any) -> float:
    """How many digits are right in the worst entry, up to the 15 that NIST gives."""
    worst = np.abs(np.asarray(found) / np.array(certified, float) - 1).max()
    return float(-np.log10(max(worst, 1e-15)))


def nist_sets(folder: Path) -> dict[str, tuple[Any, Any, dict[str, Any]]]:
    """X, y and the certified values, by name."""
    sets = {}
    for name, truth in json.loads((folder / "certified.json").read_text()).items():
        if (folder / f"{name}.csv").exists():
            X = pd.read_csv(folder / f"{name}.csv")
            y, X = X.pop("y"), X.to_numpy(float)
            sets[name] = X ** np.arange(1, truth["degree"] + 1) if truth["degree"] else X, y, truth
    return sets


def nist(folder: Path) -> pd.DataFrame:
    """For each set, the digits of the flat prior's mean and of the classical standard errors."""
    found = {}
    for name, (X, y, truth) in nist_sets(folder).items():
        with warnings.catch_warnings(action="ignore", category=tr.TwinregWarning):
            post = tr.Regression(X, y, prior=tr.Flat(), intercept=truth["intercept"]).solve()
        found[name] = {"coefficients": digits(post.mean, truth["estimates"])}
        if (df := len(y) - len(post.mean)) > 2 and float(truth["residual_sd"]):
            found[name]["standard errors"] = digits(post.sd * np.sqrt(1 - 2 / df), truth["sd"])
    return pd.DataFrame(found).T


def posteriordb(folder: Path) -> pd.DataFrame:
    """The gaps in every mean and sd, in standard errors of independent Gaussian draws."""
    gaps = []
    for name, model in json.loads((folder / "reference.json").read_text()).items():
        table, (kind, *arguments) = pd.read_csv(folder / f"{name}.csv"), model["sigma_prior"]
        prior, intercept = (
            tr.Normal(*model[key]) if model.get(key) else tr.Flat()
            for key in ("coef_prior", "intercept_prior")
        )
        priors = {"intercept": model["intercept"] and intercept, "sigma": _SIGMAS[kind](*arguments)}
        post = tr.Regression(table[model["columns"]], table["y"], prior=prior, **priors).solve()
        means, sds = [*post.mean.values, post.sigma.mean()], [*post.sd.values, post.sigma.std()]
        error = np.array(sds) / np.sqrt(model["n_draws"])
        of_mean, of_sd = np.subtract([means, sds], [model["mean"], model["sd"]]) / error
        gaps.append(pd.DataFrame({"mean": of_mean, "sd": of_sd * np.sqrt(2)}, [name] * len(sds)))
    return pd.concat(gaps)


def park_and_casella(folder: Path) -> dict[str, Any]:
    """Their λ is 1/τ, on columns of length 1."""
    figure = json.loads((folder / "papers.json").read_text())["park_casella_2008"]["digitised"]
    X = pd.read_csv(folder / "diabetes.csv")
    y = X.pop("y")
    X = (X - X.mean()) / np.linalg.norm(X - X.mean(), axis=0)
    best, learned = (
        tr.Regression(X, y, prior=tr.Laplace(scale, relative=True)).solve()
        for scale in ("evidence", tr.SqrtInverseGamma(1, 1.78))
    )
    slopes = best.summary()[1:]
    return {"λ by evidence": 1 / best.scale.median()} | {
        "λ, median and interval": 1 / learned.scale.quantile([0.5, 0.975, 0.025]),
        "Figure 2, worst gap in posterior sds": max(
            (np.abs(slopes[part] - figure[part]) / slopes["sd"]).max()
            for part in ("median", "lower", "upper")
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print(nist(folder / "nist").round(1))
    gaps = posteriordb(folder / "posteriordb")
    print(f"{gaps.index.nunique()} posteriors, {len(gaps)} parameters")
    print(pd.DataFrame({"rms": (gaps**2).mean() ** 0.5, "worst": gaps.abs().max()}).round(2))
    for name, value in park_and_casella(folder / "papers").items():
        print(name, np.round(value, 3))


if __name__ == "__main__":
    main()

"""Published results: NIST's certified values and posteriordb's reference draws."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import twinreg as tr

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]


def digits(found, certified):
    certified = np.array(certified, dtype=float)
    return -np.log10(np.max(np.abs(found - certified) / np.abs(certified)) + 1e-17)


@pytest.mark.parametrize("ones_in_x", [False, True])
@pytest.mark.parametrize("name", NIST)
def test_nist_digits(reference, name, ones_in_x):
    truth = json.loads((reference / "nist" / "certified.json").read_text())[name]
    table = pd.read_csv(reference / "nist" / f"{name}.csv")
    X = table.drop(columns="y").to_numpy(float)
    if truth["degree"]:
        X = X ** np.arange(1, truth["degree"] + 1)
    intercept = truth["intercept"]
    if intercept and ones_in_x:
        X, intercept = np.column_stack([np.ones(len(X)), X]), False
    exact = float(truth["residual_sd"]) == 0
    with pytest.warns(tr.TwinregWarning, match="exact") if exact else warnings.catch_warnings():
        post = tr.Regression(X, table["y"], prior=tr.Flat(), intercept=intercept).solve()
    assert digits(post.mean.values, truth["estimates"]) >= (7 if name == "Filip" else 12)
    if exact:
        assert not post.sd.any()
        assert np.isnan(post.log_evidence)
    else:
        df = len(X) - len(post.mean)
        if df > 2:
            assert digits(post.sd.values * np.sqrt((df - 2) / df), truth["sd"]) >= 7


def test_every_posteriordb_posterior(reference):
    folder = reference / "posteriordb"
    models = json.loads((folder / "reference.json").read_text())
    assert len(models) == 33
    kinds = {"flat": tr.Flat, "halfcauchy": tr.HalfCauchy, "halfnormal": tr.HalfNormal}

    def normal(arguments):
        return tr.Normal(*arguments) if arguments else tr.Flat()

    for name, model in models.items():
        table = pd.read_csv(folder / f"{name}.csv")
        kind, *arguments = model["sigma_prior"]
        post = tr.Regression(
            table[model["columns"]],
            table["y"],
            prior=normal(model["coef_prior"]),
            intercept=model["intercept"] and normal(model["intercept_prior"]),
            sigma=kinds[kind](*arguments),
        ).solve()
        mean, sd = np.append(post.mean, post.sigma.mean()), np.append(post.sd, post.sigma.std())
        error = sd / np.sqrt(model["n_draws"])
        assert np.abs((mean - model["mean"]) / error).max() < 4, name
        # The sd of an sd is √((kurtosis − 1)/4) in these units, and no kurtosis here is above 4.
        assert np.abs((sd - model["sd"]) / (error * np.sqrt(3 / 4))).max() < 4, name

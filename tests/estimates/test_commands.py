import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.formula.api import ols

from twinreg.cli import main

FORMULA = "log(y) ~ g + treat * x"
FLAT = ("trial.csv", FORMULA, "--prior", "flat")


@pytest.fixture
def run(trial, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trial.to_csv("trial.csv", index=False)

    def run(*arguments, status=0):
        assert main(arguments) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    run("fit", *FLAT, "--save", "fit.nc")
    return run


@pytest.fixture
def classical(trial):
    return ols(f"np.{FORMULA}", trial).fit()


def ends(text):
    return [[row["lower"], row["upper"]] for row in json.loads(text)["estimates"]]


def test_an_effect_from_a_table_or_a_saved_fit(run, classical, trial):
    expected = classical.t_test([0, 0, 0, 1, 0, trial.x.mean()]).conf_int(0.1)
    options = ("treat", "--json", "--prob", "0.9")
    assert_allclose(ends(run("effect", *FLAT, *options)), expected)
    assert_allclose(ends(run("effect", "fit.nc", *options, "--data", "trial.csv")), expected)
    ratio = run("effect", *FLAT, *options, "--back-transform")
    assert_allclose(ends(ratio), np.exp(expected))
    assert json.loads(ratio)["estimates"][0]["sd"] is None


def test_values_on_the_command_line(run, classical):
    found = run("effect", "fit.nc", "x", "--values", "-1", "2", "--at", "treat=0,1", "--json")
    expected = classical.t_test([[0, 0, 0, 0, 3, 0], [0, 0, 0, 0, 3, 3]])
    assert_allclose(ends(found), expected.conf_int())


def test_means_and_their_differences(run, classical):
    found = run("means", "fit.nc", "g", "--differences", "--below", "-0.1", "--json")
    assert_allclose(ends(found)[:2], classical.conf_int().iloc[1:3])
    assert 0 < json.loads(found)["estimates"][2]["probability"] < 1
    text = run("means", *FLAT, "g", "--by", "treat", "--balanced", "--above", "2", "--prob", "0.8")
    assert all(word in text for word in ("treat = 1, g = c", "P(>2)", "10%", "exact"))


def test_predictions_transformed_back(run, classical):
    found = pd.read_csv(io.StringIO(run("predict", "fit.nc", "trial.csv", "--back-transform")))
    assert_allclose(found["median"], np.exp(classical.fittedvalues))
    assert (found["mean"] > found["median"]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("effect", "fit.nc", "treat"), "--data"),
        (("effect", "fit.nc"), "Name one column"),
        (("effect", "trial.csv", "treat"), "needs a formula"),
        (("effect", "fit.nc", "g", "--prior", "flat"), "its own priors"),
        (("means", "fit.nc", "--at", "x"), "age=30,50"),
        (("means", "fit.nc", "--at", "x=a"), "finite numbers"),
        (("means", "fit.nc", "G"), "Did you mean 'g'"),
    ],
)
def test_bad_questions(run, arguments, message):
    assert message in run(*arguments, status=2)

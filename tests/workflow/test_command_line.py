import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.formula.api import ols

import twinreg as tr
from twinreg.cli import main
from twinreg.cli.prior_text import read_prior

MASS = "body_mass_g ~ flipper_length_mm + species + sex"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(arguments) == status
        return capsys.readouterr()

    run("example")
    return run


def test_fit_prints_the_posterior_and_counts_dropped_rows(run):
    out, err = run("fit", "penguins.csv", MASS, "--prob", "0.9")
    assert "333 used; 11 dropped" in out
    assert all(word in out for word in ("species[T.Gentoo]", "Adelie", "5%", "95%", "quadrature"))
    assert err.startswith("warning: ")
    assert err.count("\n") == 1


def test_json_holds_the_classical_intervals(run):
    found = json.loads(run("fit", "penguins.csv", MASS, "--prior", "flat", "--json").out)
    expected = ols(MASS, pd.read_csv("penguins.csv")).fit().conf_int()
    table = pd.DataFrame(found["coefficients"]).T
    assert_allclose(table.loc[expected.index, ["lower", "upper"]], expected, rtol=1e-9)
    assert (found["n"], found["scale"]) == (333, None)


def test_save_update_and_predict(run):
    table = pd.read_csv("penguins.csv")
    table[::2].to_csv("first.csv", index=False)
    table[1::2].to_csv("second.csv", index=False)
    run("fit", "first.csv", MASS, "--save", "first.nc")
    run("update", "first.nc", "second.csv", "--save", "both.nc")
    printed = pd.read_csv(io.StringIO(run("predict", "both.nc", "penguins.csv").out))
    run("predict", "both.nc", "penguins.csv", "--output", "bands.parquet")
    expected = tr.Regression(MASS, table.dropna()).solve().predict(table)
    for found in (printed, pd.read_parquet("bands.parquet")):
        assert list(found) == list(expected)
        assert_allclose(found.iloc[:, :-1], expected.iloc[:, :-1], rtol=1e-8)


def test_a_parquet_file_with_no_rows_gives_no_predictions(run):
    run("fit", "penguins.csv", MASS, "--save", "fit.nc")
    pd.read_csv("penguins.csv")[:0].to_parquet("empty.parquet")
    run("predict", "fit.nc", "empty.parquet", "--output", "bands.parquet")
    assert pd.read_parquet("bands.parquet")["mean"].tolist() == []
    assert run("predict", "fit.nc", "empty.parquet").out.startswith("mean,")


def test_compare_uses_the_rows_that_are_complete_for_all(run):
    small = "body_mass_g ~ flipper_length_mm"
    found = json.loads(run("compare", "penguins.csv", small, MASS, "--json").out)
    expected = tr.Regression(small, pd.read_csv("penguins.csv").dropna()).solve().loo().elpd
    assert found["n"] == 333
    assert found["models"][small]["elpd"] == pytest.approx(expected)
    assert "elpd_diff" in run("compare", "penguins.csv", small, MASS).out


@pytest.mark.parametrize(("text", "cv"), [("5", 5), ("0.2", 0.2), ("loo", "loo")])
def test_cv(run, text, cv):
    found = json.loads(run("cv", "penguins.csv", MASS, "--cv", text, "--json").out)
    with pytest.warns(tr.TwinregWarning):
        assert found["best"] == tr.cross_validate(MASS, "penguins.csv", cv=cv).best


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "nothing.csv", MASS], "nothing.csv"),
        (["fit", "penguins.csv", "body_mass_g ~ specie"], "'species'"),
        (["fit", "penguins.csv"], "FORMULA"),
        (["fit", "penguins.csv", MASS, "--prior", "Normol(sd=1)"], "Did you mean 'Normal'"),
        (["fit", "penguins.csv", MASS, "--prior", "Normal(sigma=1)"], "sigma"),
        (["fit", "penguins.csv", MASS, "--sigma", "1 +"], "--sigma"),
        (["fit", "penguins.csv", MASS, "--prob", "95"], "between 0 and 1"),
        (["fit", "penguins.csv", MASS, "--missing", "raise"], "missing in row 5"),
        (["fit", "penguins.csv", MASS, "--save", "penguins.csv"], "is an input"),
        (["fit", "penguins.csv", MASS, "--report", "./penguins.csv"], "is an input"),
        (["fit", "penguins.csv", MASS, "--save", "no/such.nc"], "folder does not exist"),
        (["predict", "penguins.csv", "penguins.csv"], "not a saved fit"),
        (["compare", "penguins.csv", MASS], "two or more"),
    ],
)
def test_bad_input_is_one_line_and_loses_nothing(run, tmp_path, arguments, message):
    before = (tmp_path / "penguins.csv").read_bytes()
    out, err = run(*arguments, status=2)
    assert not out
    assert err.count("\n") == 1
    assert message in err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_the_example_leaves_another_file_alone(run, tmp_path):
    (tmp_path / "mine.csv").write_text("a,b")
    run("example", "mine.csv", status=2)
    assert (tmp_path / "mine.csv").read_text() == "a,b"
    assert "CC0" in run("example").out


@pytest.mark.parametrize(
    ("text", "prior"),
    [
        ("FLAT", tr.Flat()),
        ("learned", tr.Normal.learned()),
        ("laplace.learned", tr.Laplace.learned()),
        ("tr.Normal(-1, sd=[2, inf], relative=true)", tr.Normal(-1, [2, np.inf], relative=True)),
        ("Normal(sd={x: 1, 'a b': 2})", tr.Normal(sd={"x": 1, "a b": 2})),
        ("Laplace(evidence)", tr.Laplace("evidence")),
        ("Normal(sd=HalfCauchy(2))", tr.Normal(sd=tr.HalfCauchy(2))),
    ],
)
def test_priors_as_typed(text, prior):
    assert read_prior("--prior", text) == prior


def test_a_typed_prior_is_never_run(run, tmp_path):
    run("fit", "penguins.csv", MASS, "--prior", "open('made', 'w')", status=2)
    assert not (tmp_path / "made").exists()


def test_solving_imports_nothing_heavy(run, tmp_path):
    (tmp_path / "models.py").write_text("raise SystemExit('the user has their own models.py')")
    script = (
        f"import sys, twinreg as tr; print(tr.Regression({MASS!r}, 'penguins.csv').solve());"
        "assert not {'pymc', 'arviz', 'matplotlib', 'numba', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)

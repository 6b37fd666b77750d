"""Types that frames and binary files declare: long integers, categories, float32 and labels."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from small_line import CSV, LINE, E, drops_rows, fit, reloaded

import twinreg as tr
from twinreg.workflow.data.dataset import Dataset


@drops_rows
def test_long_identifiers_stay_apart_beside_a_null(tmp_path):
    ids = [10**18 + 1, 10**18 + 2, 10**18 + 3]
    table = pl.DataFrame({"id": [*ids, None], "y": E.y.to_numpy()})
    table.write_parquet(tmp_path / "t.parquet")
    for source in (table, table.cast({"id": pl.Int128}), tmp_path / "t.parquet"):
        assert Dataset.open("y ~ C(id)", source).design.levels == {"id": [*map(str, ids)]}
        assert Dataset.open("y ~ id", source).stats.n == 3


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize("codes", [pd.Categorical([1, 2, 10] * 2), ["01", "02", "10"] * 2])
def test_codes_stay_categories_in_parquet(codes, partitioned, tmp_path):
    table, path = pd.DataFrame({"g": codes, "y": [1, 5, 2, 3, 7, 4]}), tmp_path / "t.parquet"
    table.to_parquet(path, partition_cols=["g"] if partitioned else None)
    assert_allclose(fit(path, "y ~ g").mean, [2, 4, 1])


def test_a_period_in_parquet_counts_days_in_a_new_process(tmp_path):
    months = pd.DataFrame({"t": pd.period_range("1970-01", periods=3, freq="M"), "y": 1})
    months.to_parquet(tmp_path / "t.parquet")
    script = (
        "import sys; from twinreg.workflow.data.dataset import Dataset;"
        "assert Dataset.open('y ~ t', sys.argv[1]).rows.H.ravel().tolist() == [0, 31, 59]"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "t.parquet"], check=True)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]"])
def test_a_float32_is_compared_as_it_is_written(dtype):
    table = E.assign(dose=pd.Series([0, 0.1, 0.2, 0.7], dtype=dtype))
    data = Dataset.open("y ~ I(dose > 0.1) + I(dose == 0.2) + floor(10 * dose)", table)
    assert data.rows.H.T.tolist() == [[0, 0, 1, 1], [0, 0, 1, 0], [0, 1, 2, 7]]
    for formula in ("y ~ C(dose)", "y ~ dose + C(dose)"):
        assert Dataset.open(formula, table).design.levels == {"dose": ["0", "0.1", "0.2", "0.7"]}


def test_float32_columns_are_collinear_to_their_own_precision(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(5, 1, (200, 3)), columns=[*"aby"])
    table = table.astype("float32").assign(c=lambda t: t.a + t.b, g=[*"pq"] * 100)
    for arguments in [
        ("y ~ a + b + c", table),
        ("y ~ a + b + c + g", [table[:100], table[100:]]),
        (table[[*"abc"]], table.y),
    ]:
        with pytest.raises(tr.InputError, match="'a', 'b' and 'c' are exactly collinear"):
            tr.Regression(*arguments, prior=tr.Flat()).solve()
    post = tr.Regression("y ~ a + b + c", table[:100], prior=tr.Normal(sd=1)).solve()
    assert reloaded(post, tmp_path).update(table[100:]).problem.stats.system(True).rank == 2
    years = table.assign(a=table.a + np.float32(2000))
    assert fit(years, "y ~ a + I(a**2) + I(a**3)").problem.stats.system(True).rank == 3


@pytest.mark.parametrize("cv", [5, 0.3])
def test_folds_do_not_fit_the_rounding_of_float32(cv):
    table = pd.DataFrame(np.random.default_rng(0).normal(5, 1, (200, 3)), columns=[*"abe"])
    short, long = (
        table.astype(dtype).assign(c=lambda t: t.a + t.b, y=lambda t: t.a + t.e)
        for dtype in ("float32", "float64")
    )
    ours, exact = (tr.cross_validate("y ~ a + b + c", rows, cv=cv) for rows in (short, long))
    assert_allclose([ours.lams, ours.mse], [exact.lams, exact.mse], rtol=1e-4)


def test_unused_columns_are_never_converted(tmp_path):
    table = pa.table({"x": E.x, "y": E.y, "at": pa.array([1, 2, 3, 4], pa.time64("ns"))})
    pq.write_table(table, tmp_path / "t.parquet")
    for source in (table, [table], pl.from_arrow(table), tmp_path / "t.parquet"):
        assert_allclose(fit(source).mean, LINE)
        assert len(fit(E).predict(source)) == 4


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_value_labels_are_categories(name, tmp_path, save):
    table = E.assign(g=[2, 1, 2, 1], age=[30, 40, 50, 99], other=[1, 2, 1, 2])
    labels = {"g": {1: "low", 2: "high"}, "age": {99: "refused"}, "other": {1: "a", 2: "a"}}
    write = pyreadstat.write_dta if name == "t.dta" else pyreadstat.write_sav
    write(table, tmp_path / name, variable_value_labels=labels)
    assert_allclose(fit(tmp_path / name).mean, LINE)
    post = fit(tmp_path / name, "y ~ g")
    assert post.design.levels == {"g": ["low", "high"]}
    assert_allclose(post.mean, [5.85, -1.7])
    with pytest.raises(tr.InputError, match=r"'refused'.*na_values"):
        fit(tmp_path / name, "y ~ age")
    with pytest.raises(tr.InputError, match=f"Cannot read '{name}'"):
        fit(save(CSV, name))

"""Missing codes, decimal marks, dates and encodings: decided once, and kept for later tables."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from small_line import CSV, LINE, E, drops_rows, fit, reloaded

import twinreg as tr
from twinreg.cli import main
from twinreg.tables.sources import delimited
from twinreg.workflow.data.dataset import Dataset


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (CSV + "5,-999.0\n", "-999"),
        (CSV + "5,-999\n", -999.0),
        (CSV + "5,-9.99e2\n", "-999"),
        (CSV.replace(",", ";").replace(".", ",") + "5;-99,90\n", "-99,9"),
    ],
)
def test_a_missing_code_matches_by_value(content, code, save, blocks):
    with pytest.warns(tr.TwinregWarning, match="Dropped 1 of 5"):
        assert_allclose(fit(save(content), na_values=[code]).mean, LINE)


@drops_rows
def test_a_missing_code_matches_in_categories_arrays_and_float32(save):
    path = save("g,y\na,1\nb,2\n-999.0,3\n")
    assert Dataset.open("y ~ g", path, na_values=-999).design.levels == {"g": ["a", "b"]}
    X, y = np.float32([*E.x, -99.9, 5]), np.array([*E.y, 1, -99.9])
    assert_allclose(tr.Regression(X, y, prior=tr.Flat(), na_values=-99.9).solve().mean, LINE)


@drops_rows
def test_the_options_of_a_fit_apply_to_later_tables(save, tmp_path):
    first = fit(E[:3], na_values=["-999"])
    for post in (first, reloaded(first, tmp_path)):
        post = post.update(save("x,y\n4,7.8\n5,-999\n"))
        assert_allclose(post.mean, LINE)
        assert post.loo(data=save(CSV + "5,-999\n", "all.csv")).elpd == pytest.approx(
            fit(E).loo().elpd
        )
        assert np.isnan(post.predict({"x": [-999]})["mean"]).all()
        assert_allclose(post.predict({"x": [-999]}, na_values=[])["mean"], 0.15 - 1.94 * 999)


@drops_rows
def test_the_command_line_keeps_the_reading(save, tmp_path, capsys):
    table, saved = save("1;2,1\n2;3,9\n3;6,2\n4;7,8\n5;-999\n"), str(tmp_path / "fit.nc")
    options = ["--names", "x,y", "--na-values", "-999", "--prior", "flat", "--save", saved]
    assert not main(["fit", str(table), "y ~ x", *options])
    for new, expected in [(save("x\n1.000\n", "new.csv"), [1940.15]), (table, [2.09, 4.03])]:
        assert not main(["predict", saved, str(new), "--output", str(tmp_path / "out.csv")])
        assert_allclose(pd.read_csv(tmp_path / "out.csv")["mean"][:2], expected)


def test_the_choices_of_a_fit_settle_only_what_a_table_leaves_open(save, tmp_path, blocks):
    rows = "x;t;y\n1;11/01/1970;2,1\n2;12/01/1970;3,9\n3;13/01/1970;6,2\n4;14/01/1970;7,8\n"
    by_x, by_day = (reloaded(fit(save(rows), f"y ~ {name}"), tmp_path) for name in "xt")

    def predicted(post, content):
        return (post.predict(save(content, "new.csv"))["mean"] - 0.15) / 1.94

    assert_allclose(predicted(by_x, "x\n7\n7\n1.234\n"), [7, 7, 1234])
    assert_allclose(predicted(by_x, "x\n1.234\n1.234\n0.5\n"), [1.234, 1.234, 0.5])
    assert_allclose(predicted(by_x, "x,z\n1.234,1\n"), [1.234])
    assert_allclose(predicted(by_day, "t\n01/02/1970\n") + 9, [31])
    assert_allclose(predicted(by_day, "t\n1970-01-03\n01/02/1970\n01/31/1970\n") + 9, [2, 1, 30])


def test_the_sheet_of_a_fit_applies_where_a_workbook_leaves_it_open(tmp_path):
    with pd.ExcelWriter(tmp_path / "both.xlsx") as book:
        (2 * E).to_excel(book, sheet_name="other", index=False)
        E.to_excel(book, sheet_name="mine", index=False)
    E.to_excel(tmp_path / "one.xlsx", index=False)
    post = fit(tmp_path / "both.xlsx", sheet="mine")
    for name in ("both.xlsx", "one.xlsx"):
        assert_allclose(post.predict(tmp_path / name)["mean"], 0.15 + 1.94 * E.x)


def test_serial_numbers_are_not_compared_with_a_date():
    with pytest.raises(tr.InputError, match="compares a date with numbers"):
        fit(E.assign(t=45442 + E.x), 'y ~ I(t >= "2024-06-01")')


BERLIN = pd.DataFrame(
    {"t": pd.date_range("2024-05-29", periods=6, tz="Europe/Berlin"), "y": [1, 2, 3, 11, 12, 13]}
)
STEP = 'y ~ I(t >= "2024-06-01")'


def test_a_time_with_no_zone_is_in_its_columns(save, tmp_path, blocks):
    for table in (BERLIN, pl.from_pandas(BERLIN), save(BERLIN.to_csv())):
        post = reloaded(fit(table, STEP), tmp_path)
        assert_allclose(post.mean, [2, 10])
        naive = pd.Series(pd.to_datetime(["2024-05-31 23:00", "2024-06-01 00:00"]))
        for times in (
            naive,
            naive.astype(str),
            naive.dt.tz_localize("+02:00").dt.tz_convert("UTC"),
        ):
            assert_allclose(post.predict({"t": times})["mean"], [2, 12])
    fit(BERLIN, "y ~ t").report(tmp_path / "report.html")


def test_a_time_that_its_column_leaves_unclear_is_refused(save, blocks):
    path = save(BERLIN.to_csv(index=False) + "2024-12-01 00:00:00+01:00,12\n")
    with pytest.raises(tr.InputError, match="several UTC offsets"):
        fit(path, STEP)
    assert_allclose(fit(path, 'y ~ I(t >= "2024-06-01 00:00+02:00")').mean, [2, 10])
    with pytest.raises(tr.InputError, match="show that time twice"):
        fit(BERLIN, "y ~ t").predict({"t": ["2024-10-27 02:30"]})


@drops_rows
@pytest.mark.parametrize("form", ["csv", "chunks", "dask"])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["01/02/1970"] * 6 + ["13/02/1970"], [31] * 6 + [43]),
        (["01.02.1970"] * 6 + ["01.13.1970"], [1] * 6 + [12]),
        (["1970-01-02"] * 5 + ["01/02/1970", "13/02/1970"], [1] * 5 + [31, 43]),
        (["unknown"] * 5 + ["1.5", "2"], [1.5, 2]),
        (["1.234"] * 6 + ["0,5"], [1234] * 6 + [0.5]),
        (["1.5", "1.5"] + ["a"] * 5, [0, 0] + [1] * 5),
    ],
)
def test_late_rows_settle_the_reading(form, cells, expected, save, blocks):
    table = pd.DataFrame({"x": cells, "y": range(7)})
    source = {
        "csv": save(table.to_csv(sep=";", index=False)),
        "chunks": [table[j : j + 2] for j in range(0, 7, 2)],
        "dask": dd.from_pandas(table, npartitions=4),
    }[form]
    data = Dataset.open("y ~ x", source)
    assert_allclose(data.stats.x_mean, np.mean(expected))
    assert_allclose(data.rows.H[:, 0], expected)


def test_an_iterator_is_refused_where_late_rows_contradict_the_first():
    frames = (pd.DataFrame({"x": [cell], "y": 1}) for cell in ["1.234", "0,5"])
    with pytest.raises(tr.InputError, match=r"'0,5'.*decimal="):
        fit(frames)


def test_an_ordinary_stream_takes_no_pass_to_settle_its_reading(save, monkeypatch):
    monkeypatch.setattr(delimited, "SMALL_BYTES", 100)
    monkeypatch.setattr(delimited, "SEGMENT_CHARACTERS", 100)
    path = save("x,g,t,y\n" + "".join(f"{j}.5,{'ab'[j % 2]},13/01/2024,{j}\n" for j in range(99)))
    parsed, find = [], delimited._blank_rows
    monkeypatch.setattr(delimited, "_blank_rows", lambda t: parsed.append(len(t)) or find(t))
    for formula, passes in [("y ~ x + t", 1), ("y ~ x + g + t", 2)]:
        parsed.clear()
        assert Dataset.open(formula, path).stats.n == 99
        assert sum(parsed[1:]) == passes * 99


@pytest.mark.parametrize(("encoding", "named"), [("utf-8", None), ("cp1252", "Windows-1252")])
def test_the_first_accent_may_come_late(encoding, named, save, blocks):
    content = "g,y\n" + "Bern,1\n" * 9 + "Zürich,2\nGenève,3\n"
    design = Dataset.open("y ~ g", save(content.encode(encoding))).design
    assert design.levels == {"g": ["Bern", "Genève", "Zürich"]}
    assert design.legacy_encoding == named
    assert Dataset.open("y ~ x", save(CSV)).design.legacy_encoding is None


def test_windows_1252_is_read_as_typed_and_other_encodings_are_named(save):
    assert_allclose(fit(save(CSV.replace("x", "Größe").encode("cp1252")), "y ~ Größe").mean, LINE)
    assert tr.read_table(save("x,y\n£5,1\n£10,2\n".encode("cp1252"))).x.tolist() == [5, 10]
    path = save(CSV.replace("x", "рост").encode("cp1251"))
    with pytest.raises(tr.InputError, match=r"no column 'рост'.* Windows-1252.*encoding="):
        fit(path, "y ~ рост")
    assert_allclose(fit(path, "y ~ рост", encoding="cp1251").mean, LINE)


@drops_rows
def test_sodium_is_a_level(save):
    post = fit(save("g,y\nLi,1\nNa,2\nCl,3\nNA,9\nLi,3\nCl,4\n"), "y ~ g")
    assert post.design.levels == {"g": ["Cl", "Li", "Na"]}
    for code, levels in [("NA", ["Li", "Na"]), ("Na", ["Li"])]:
        table = tr.read_table(save("g\nLi\nNa\nNA\n"), na_values=[code])
        assert table.g.dropna().tolist() == levels
    assert_allclose(post.predict(save("g\nNa\nNA\n", "new.csv"))["mean"], [2, np.nan])


def test_a_level_of_the_fit_is_never_missing_in_a_file(save):
    post = fit({"g": ["NA", "EU", "NA", "AS", "AS"], "y": [1, 5, 3, 6, 8]}, "y ~ g")
    assert_allclose(post.predict(save("g\nNA\nEU\nAS\n"))["mean"], [2, 5, 7])

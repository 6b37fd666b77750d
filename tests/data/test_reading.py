"""Tables that are easy to misread. Most hold E, whose least-squares line is 0.15 + 1.94 x."""

import subprocess
import sys
import tracemalloc

import dask
import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import twinreg as tr
from twinreg.cli import main
from twinreg.tables.sources import delimited
from twinreg.workflow.data.dataset import Dataset

E = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": [2.1, 3.9, 6.2, 7.8]})
LINE = [0.15, 1.94]
ROWS = "1 2.1 0.1\n2 3.9 0.2\n3 6.2 0.1\n4 7.8 0.3\n"
CSV = "x,y\n1,2.1\n2,3.9\n3,6.2\n4,7.8\n"
drops_rows = pytest.mark.filterwarnings("ignore:Dropped")


def fit(table, formula="y ~ x", **options):
    return tr.Regression(formula, table, prior=tr.Flat(), **options).solve()


def reloaded(post, folder):
    post.save(folder / "fit.nc")
    return tr.load(folder / "fit.nc")


@pytest.fixture(params=["whole", "in blocks"])
def blocks(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(delimited, "SMALL_BYTES", 8)
        monkeypatch.setattr(delimited, "SEGMENT_CHARACTERS", 4)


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


LAYOUTS = {
    "savetxt": "# x y err\n" + ROWS,
    "no space after the sign": "#x y err\n" + ROWS,
    "comments around": '# Run 7, y against x, 5" disc\n#\n# x y err\n# in SI units\n' + ROWS,
    "comments within": "x y err\n" + ROWS.replace("\n3", "\n# 9 9 9\n3") + '# the "end\n',
    "comment after a row": "x y err\n" + ROWS.replace("0.2", "0.2 # again"),
    "savetxt with commas": "# x,y,err\n" + ROWS.replace(" ", ",") + "# done, by A, today\n",
    "savetxt with tabs": "# x\ty\terr\n" + ROWS.replace(" ", "\t"),
    "comments in a CSV": CSV.replace("\n3", "\n# checked\n# 9,9\n3"),
    "a column called #": "#,x,y\n1,1,2.1\n2,2,3.9\n3,3,6.2\n4,4,7.8\n",
    "cells that start with #": "id,x,y\n#a,1,2.1\n#b,2,3.9\n# c,3,6.2\n#N/A,4,7.8\n",
    "tabs and spaces": 'x  y\tcar\n 1 2.1\t"a b"\n2\t\t3.9  "c"\n3   6.2 "d e f" \n4 7.8\tg\n',
    "a number after each #": "id,x,y\n# 1,1,2.1\n# 2,2,3.9\n# 3,3,6.2\n# 4,4,7.8\n",
    "short rows that start with #": "id,x,y,note\n#a,1,2.1\n#b,2,3.9,b\n#c,3,6.2\n#d,4,7.8\n",
    "one unit": CSV.replace("\n", "\n,[kg]\n", 1),
    "units under a comment": "# x y err\n[m] [m/s] [m/s]\n" + ROWS,
    "stray quotes": 'x,y,note\n1,2.1,5" pipe\n2,3.9,"two\nlines"\n3,6.2,"a\n4,b"\n4,7.8,6"\n',
    "a long cell": f'x,y,note\n1,2.1,{"a" * 300_000}\n2,3.9\n3,6.2,"b"\n4,7.8,c\n',
}


@pytest.mark.parametrize("how", LAYOUTS)
def test_layouts(how, save, blocks):
    path = save(LAYOUTS[how])
    assert_allclose(fit(path).mean, LINE)
    assert_allclose(tr.read_table(path, ["x", "y"]), E)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CSV.replace("\n", "\nm,kg\n", 1), {}, "'m' and 'kg' above its numbers, in row 2"),
        (CSV.replace("\n", "\n-,$\n", 1), {}, "taken for units"),
        (CSV.replace("\n", "\n<LOD,<LOD\n", 1), {}, "If it is data"),
        (CSV.replace("x,y", "a,b"), {"names": ["x", "y"]}, "'a' and 'b' above its numbers"),
        ("id,x,y\na,1,2.1\n#b,2,3.9\nc,3,6.2\nd,4,7.8\n", {}, "Row 3 .* is read as data"),
        ('"x" "y"\n"a b" 1 2.1\n"c" 2 3.9\n"7" 3 6.2\n"e" 4 7.8\n', {}, "the row's name"),
    ],
)
def test_a_guess_at_the_layout_is_announced(content, options, message, save, blocks):
    with pytest.warns(tr.TwinregWarning, match=message):
        assert_allclose(fit(save(content), **options).mean, LINE)


@pytest.mark.parametrize(
    ("first", "rest"),
    [("inf,inf", "1,2"), ("true,false", "0,1"), ("Jan 2024,Feb 2024", "2024-03-01,2024-04-01")],
)
def test_values_in_letters_are_no_units(first, rest, save):
    assert len(tr.read_table(save(f"a,b\n{first}\n{rest}\n{rest}\n"))) == 3


@pytest.mark.parametrize("level", ["control", "(none)"])
@pytest.mark.parametrize("other", ["", "reference"])
def test_a_level_in_the_first_row_is_predicted(level, other, save):
    post = fit({"dose": [level, "10", "20"] * 2, "y": [1, 2, 5, 3, 4, 7]}, "y ~ C(dose)")
    new = save(f"dose,id\n{level},{other}\n10,1\n20,2\n")
    assert_allclose(post.predict(new)["mean"], [2, 3, 6])


def test_a_short_first_row_under_given_names_is_kept(save):
    path = save(ROWS.replace(" 0.1", "", 1).replace(" ", ","))
    assert_allclose(fit(path, names=["x", "y", "err"]).mean, LINE)


def test_serial_numbers_are_not_compared_with_a_date():
    with pytest.raises(tr.InputError, match="compares a date with numbers"):
        fit(E.assign(t=45442 + E.x), 'y ~ I(t >= "2024-06-01")')


def test_a_commented_header_is_found_with_no_formula(save):
    assert tr.read_table(save("# Run 7\n# x y err\n" + ROWS)).columns.tolist() == ["x", "y", "err"]


@pytest.mark.parametrize("header", ["place,2019,2020", "place,10,20", ",0,1"])
def test_rising_whole_numbers_may_name_columns(header, save):
    table = tr.read_table(save(f"{header}\na,1.5,2\nb,3,4\n"))
    assert table.columns.tolist() == list(filter(None, header.split(",")))


def test_a_file_with_no_header_takes_names(save, tmp_path, blocks):
    E.assign(err=1).to_excel(tmp_path / "book.xlsx", header=False, index=False)
    for path in (
        save(ROWS),
        save("# y against x, run 7\n" + ROWS, "b.txt"),
        tmp_path / "book.xlsx",
    ):
        with pytest.raises(tr.InputError, match=r"no header.*names="):
            fit(path)
        assert_allclose(fit(path, names=["x", "y", "err"]).mean, LINE)
        with pytest.raises(tr.InputError, match="one column for each of the 2 names"):
            fit(path, names=["x", "y"])
    with pytest.raises(tr.InputError, match="its own names"):
        fit(E, names=["y", "x"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "\n" + CSV, "header repeats in row 7"),
        (CSV + "\ny,x\n1,2\n", "header repeats in row 7"),
        (("# x y err\n" + ROWS) * 2, "header repeats in row 6"),
        ("id x y err\n" + ROWS, "4 names in its header, but 3 cells"),
        ("# x y\n" + ROWS, "no header"),
        ("x y\n" + ROWS[10:], "row 2 has 3 cells, but the header has 2"),
        ("x y err\n" + ROWS + "5 0.1\n", "row 6 has 2 cells"),
        ("# y against x\n# x y err\n" + ROWS, "header in row 1 or 2"),
        (CSV.replace("2.1", "oops"), "'oops' in row 2"),
        ('x,y,note\n1,2.1,"a\n2,3.9,b\n3,6.2,"c\n4,7.8,d\n', "quote opens a cell"),
    ],
)
def test_an_unclear_layout_is_refused(content, message, save, blocks):
    with pytest.raises(tr.InputError, match=message):
        fit(save(content))


def test_row_numbers_with_no_header_cell_are_announced_unless_quoted_as_by_r(save):
    with pytest.warns(tr.TwinregWarning, match="one cell more than its header"):
        assert tr.read_table(save("y err\n" + ROWS)).y.tolist() == E.y.tolist()
    assert tr.read_table(save('"y"\n"1" 2.1\n"2" 3.9\n'), "y").y.tolist() == [2.1, 3.9]


def test_a_row_of_empty_cells_is_predicted(save, tmp_path, blocks):
    book = openpyxl.Workbook()
    for row in (["x", "z"], [1, 0], [], [3, 0]):
        book.active.append(row)
    book.save(tmp_path / "new.xlsx")
    for path in (save("x,z\n1,0\n,\n\n3,0\n\n"), tmp_path / "new.xlsx"):
        assert_allclose(fit(E).predict(path)["mean"], [2.09, np.nan, 5.97])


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


@pytest.mark.parametrize("shuffled", [False, True])
def test_dask_computes_a_shared_graph_once(shuffled, frame):
    calls = []

    def counted(part):
        calls.append(len(part))
        return part

    rows = dd.from_pandas(frame, npartitions=12).map_partitions(counted, meta=frame[:0])
    rows = rows.shuffle("k") if shuffled else rows
    with dask.config.set(scheduler="synchronous"):
        data = Dataset.open("y ~ x", rows)
        assert data.stats.n == len(data.rows) == 120
    # Independent partitions are not held: the first is computed to look at, and all at each pass.
    assert len(calls) == (12 if shuffled else 1 + 2 * 12)


@pytest.mark.parametrize(
    ("shape", "message"), [((13_000, 13_000), "at most 12,000"), ((100, 300_000), "200,000")]
)
def test_a_sparse_x_is_refused_before_it_is_made_dense(shape, message):
    tracemalloc.start()
    with pytest.raises(tr.InputError, match=message):
        Dataset.open(sparse.csr_array(shape), np.ones(shape[0]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6

import datetime
import gzip
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from twinreg.common.errors import InputError, TwinregWarning
from twinreg.formula.new_rows import encode
from twinreg.tables.sources import delimited
from twinreg.tables.whole_table import read_table
from twinreg.workflow.data.dataset import Dataset

FORMULA = "price ~ area + city + sold"
ROWS = [
    ["price", "area", "city", "sold"],
    ["1250.5", "-3.25", "Zürich", "1970-01-02"],
    ["980", "41", "São Paulo", "1970-01-31"],
    ["20400.75", "0.125", "Zürich", "1970-02-01"],
    ["3100", "7.5", "Orléans", "1970-03-01"],
]
PRICE = [1250.5, 980, 20400.75, 3100]
H = [[-3.25, 0, 1, 1], [41, 1, 0, 30], [0.125, 0, 1, 31], [7.5, 0, 0, 59]]


def text(delimiter=",", **columns):
    rows = [row.copy() for row in ROWS]
    for name, cells in columns.items():
        for row, cell in zip(rows[1:], cells, strict=True):
            row[ROWS[0].index(name)] = cell
    return "".join(delimiter.join(row) + "\n" for row in rows)


COMMAS = ["-3,25", "41", "0,125", "7,5"]
SAVED = {
    "plain": text(),
    "tabs": text("\t"),
    "bars": text("|"),
    "row names from R": "".join(
        f"{number} " * (number > 0) + " ".join(f'"{cell}"' for cell in row) + "\n"
        for number, row in enumerate(ROWS)
    ),
    "windows line ends": text().replace("\n", "\r\n"),
    "mac line ends": text().replace("\n", "\r"),
    "no last line end": text().rstrip(),
    "marked utf-8": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "cp1252": text().encode("cp1252"),
    "loose accents": text().replace("ü", "u\u0308", 1),
    "titles": "Sales by price\nExported; by hand\n\n" + text(),
    "separator line": "sep=;\n" + text(";"),
    "blank rows": text().replace("\n", "\n\n,,,\n  \n"),
    "trailing delimiters": text().replace("\n", ",\n"),
    "spaces": text(" , "),
    "spaces and quotes": text(", ", city=[f'"{row[2]}"' for row in ROWS[1:]]),
    "header case": text().replace("price,area", "PRICE ,Area"),
    "decimal commas": text(";", price=["1.250,5", "980", "20.400,75", "3.100"], area=COMMAS),
    "thousands": text(price=['"1,250.5"', "980", '"20,400.75"', '"3,100"']),
    "spaced thousands": text(";", price=["1 250,5", "980", "20\u202f400,75", "3 100"], area=COMMAS),
    "currency": text(price=["$1250.5", "$980", "$20400.75", "$3100"]),
    "accounting": text(area=["(3.25)", "+41", "1.25E-1", "7.5"]),
    "per cent": text(area=["−325%", "4100%", "12.5%", "750 %"]),
    "day first": text(sold=["02/01/1970", "31/01/1970", "1/2/1970", "01/03/70"]),
    "month first": text(sold=["1/2/1970", "1/31/1970", "2/1/1970 12:00 AM", "3/1/1970"]),
    "dates from Stata": text(sold=["02jan1970", "31jan1970", "01FEB1970", "01mar1970"]),
    "month names": text(sold=["2 Jan 1970", "31-Jan-1970", '"February 1, 1970"', "Mar 1970"]),
}


def assert_clean(data):
    assert data.design.names == ("area", "city[T.São Paulo]", "city[T.Zürich]", "sold")
    assert_allclose(data.rows.H, H)
    assert_allclose(data.rows.y, PRICE)


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(how, save):
    assert_clean(Dataset.open(FORMULA, save(SAVED[how])))


@pytest.mark.parametrize("how", ["titles", "blank rows", "decimal commas", "cp1252", "utf-16"])
def test_the_same_holds_chunk_by_chunk(how, save, monkeypatch):
    path = save(SAVED[how])
    monkeypatch.setattr(delimited, "SMALL_BYTES", path.stat().st_size)
    monkeypatch.setattr(delimited, "SEGMENT_CHARACTERS", 40)
    data = Dataset.open(FORMULA, path)
    assert len(list(data.chunks())) > 1
    assert_clean(data)


def test_compressed_text(save):
    assert_clean(Dataset.open(FORMULA, save(gzip.compress(text().encode()), "table.csv.gz")))


def test_levels_that_differ_in_case_are_one(save):
    path = save(text(city=["Zürich", "São Paulo", " zürich ", "Orléans"]))
    with pytest.warns(TwinregWarning, match="'Zürich' and 'zürich'"):
        assert_clean(Dataset.open(FORMULA, path))
    assert len(Dataset.open(FORMULA, path, case="keep").design.levels["city"]) == 4


@pytest.mark.parametrize("spelling", ["", " ", "NA", "n/a", "NaN", "null", "None", "?", "-", "."])
def test_the_usual_spellings_of_missing(spelling, save):
    table = read_table(save(text(area=["1", spelling, "3", "4"])))
    assert_allclose(table.area, [1, np.nan, 3, 4])


def test_none_is_a_level(save):
    data = Dataset.open(FORMULA, save(text(city=["None", "Some", "None", "Some"])))
    assert data.design.levels == {"city": ["None", "Some"]}


@pytest.mark.parametrize(
    ("content", "options", "column", "expected"),
    [
        ("y;x\n1;1.234\n2;5.678\n", {"decimal": ","}, "x", [1234, 5678]),
        ("y;x\n1;1,234\n2;5,678\n", {"decimal": ","}, "x", [1.234, 5.678]),
        ('y,x\n1,"1,234"\n2,17\n', {"decimal": "."}, "x", [1234, 17]),
        ("y,x\n1,01/02/2024\n", {"date_order": "mdy"}, "x", [pd.Timestamp("2024-01-02")]),
        ("y,x\n1,24-01-13\n", {"date_order": "ymd"}, "x", [pd.Timestamp("2024-01-13")]),
        ("y,x\n1,EU\n2,NA\n3,AS\n", {"not_na": "NA"}, "x", ["EU", "NA", "AS"]),
        ("y,x\n1,AA\n2,Aa\n3,aa\n", {"case": "keep"}, "x", ["AA", "Aa", "aa"]),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(
    content, options, column, expected, save
):
    (name,) = options
    with pytest.raises(InputError, match=f"{name}=.*--{name.replace('_', '-')}"):
        _ = Dataset.open("y ~ x", save(content)).stats
    assert read_table(save(content), **options)[column].tolist() == expected


def test_another_column_settles_the_decimal_mark(save):
    path = save("y;x;z\n1;1.234;0,5\n2;5.678;2\n")
    assert Dataset.open("y ~ x + z", path).rows.H[:, 0].tolist() == [1234, 5678]
    with pytest.warns(TwinregWarning, match=r"1\.234 are read as thousands.*decimal='\.'"):
        assert Dataset.open("y ~ x", path).rows.H.tolist() == [[1234], [5678]]


def test_an_open_age_group_is_no_negative_number(save):
    table = read_table(save("age,balance\n50-,12.50-\n55-,3\n"))
    assert table.to_dict("list") == {"age": ["50-", "55-"], "balance": [-12.5, 3]}


def test_quoted_words_between_spaces_are_columns(save):
    table = read_table(save('"arm" "outcome"\n"new drug" "well"\n"control" "ill"\n'))
    assert table.to_dict("list") == {"arm": ["new drug", "control"], "outcome": ["well", "ill"]}


def test_one_column_beside_a_saved_index(save):
    assert read_table(save(",x\n0,1.5\n1,2.5\n")).to_dict("list") == {"x": [1.5, 2.5]}


def test_a_quoted_list_elsewhere_turns_no_decimals_into_thousands(save):
    with pytest.raises(InputError, match="--decimal"):
        _ = Dataset.open("y ~ x", save('y,x,tags\n1,1.234,"1,2"\n2,5.678,3\n')).stats


def test_a_saved_index_is_no_predictor(frame, tmp_path):
    table = frame.set_index("z")[["y", "x"]]
    table.rename_axis(None).to_csv(tmp_path / "table.csv")
    table.to_parquet(tmp_path / "table.parquet")
    for path in tmp_path.iterdir():
        assert Dataset.open("y ~ .", path).design.names == ("x",)
        assert next(encode(Dataset.open("y ~ 1", path).design, path)).H.shape == (120, 0)


def test_a_code_for_missing(save):
    for table in (save("y,x\n1,-999\n2,3\n"), pd.DataFrame({"y": [1, 2], "x": [-999, 3]})):
        with pytest.warns(TwinregWarning, match="'x' is missing in 1"):
            assert Dataset.open("y ~ x", table, na_values=[-999]).rows.H.tolist() == [[3]]


def test_one_column_keeps_its_blank_rows_and_decimal_commas(save):
    design = Dataset.open("y ~ x", {"x": [1, 2], "y": [3, 5]}).design
    (rows,) = encode(design, save("X\n1,5\n\n2,25\n\n"))
    assert_allclose(rows.H[:, 0], [1.5, np.nan, 2.25])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + text(area=["1", "2", "about 3", "4"]), "'area' holds 'about 3' in row 6 "),
        (text(";", area=["1.5", "2,5", "3.5", "4"]), "holds '2,5' in row 3 .* decimal mark is '.'"),
        (text(area=["$1", "$2", "€3", "$4"]), "one unit"),
        (text(area=["1.5 m2", "2.5 m2", "3.25 m2", "4 m2"]), "quantities as text"),
        (text(area=["1", "inf", "3", "4"]), "'area' is infinite in row 3"),
        (text(sold=["1970-01-02", "1970-13-01", "1970-01-03", ""]), "'1970-13-01' in row 3"),
        (text(sold=["13/01/1970", "01/14/1970", "", ""]), "not a date"),
        (text(sold=["13/01/70", "14/01/55", "", ""]), "'14/01/55' in row 3 .* century"),
        (text(area=["1", "2,5", "3", "4"]), "row 3 has 5 cells"),
        (text(city=["a", '"b', "c", "d"]), "quote in row 3 is never closed"),
        (text().replace("area", "price"), "2 columns called 'price'"),
        (text().replace("area", "areas"), "Did you mean 'areas'"),
        ("id," + text().replace("\n", "\n7,") + "1,1,a,1970-01-01\nTotal,9,9,,", "sum up"),
        (text().splitlines()[0], "no rows"),
        ("", "is empty"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_a_faulty_file_is_refused_at_its_cell(content, message, save):
    with pytest.raises(InputError, match=message):
        _ = Dataset.open(FORMULA, save(content)).stats


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet"])
def test_a_file_that_is_not_what_its_name_says(name, save):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        Dataset.open(FORMULA, save(text(), name))


def test_a_misspelled_path(save):
    with pytest.raises(InputError, match=r"Did you mean 'table\.csv'"):
        Dataset.open(FORMULA, save(text()).with_name("tabel.csv"))


def test_a_stray_word_in_a_frame_makes_no_category():
    table = pd.DataFrame({"y": [1, 2, 3], "x": ["1.5", "oops", "2"]}, index=[*"pqr"])
    with pytest.raises(InputError, match="'x' holds 'oops' in row 'q'"):
        _ = Dataset.open("y ~ x", table).stats
    assert Dataset.open("y ~ C(x)", table).design.levels == {"x": ["1.5", "2", "oops"]}


@pytest.mark.filterwarnings("error::DeprecationWarning:twinreg")
def test_a_merged_cell_is_the_value_of_every_row_that_it_spans(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for row in ["Yields"], ["farm", "y"], ["a", 1], [None, 2], [None, 3], ["b", 4], [None, 5]:
        book.active.append(row)
    for cells in "A1:B1", "A3:A5", "A6:A7":
        book.active.merge_cells(cells)
    book.save(path)
    assert Dataset.open("y ~ farm", path).rows.H.ravel().tolist() == [0, 0, 0, 1, 1]


def test_merged_cells_in_opendocument(tmp_path):
    def row(farm, y):
        number = f'<table:table-cell office:value-type="float" office:value="{y}"/>'
        margin = '<table:table-cell table:number-columns-repeated="2"/>'
        return f"<table:table-row>{margin}{farm}{word(y) if y == 'y' else number}</table:table-row>"

    def word(value, rows=1):
        return (
            f'<table:table-cell office:value-type="string" table:number-rows-spanned="{rows}">'
            f"<text:p>{value}</text:p></table:table-cell>"
        )

    covered = "<table:covered-table-cell/>"
    farms = word("farm"), word("a", 3), covered, covered, word("b", 2), covered
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f'<office:document-content {spaces}><table:table table:name="Yields">'
            '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
            f"{''.join(map(row, farms, 'y12345'))}</table:table></office:document-content>",
        )
    assert read_table(path).to_dict("list") == {"farm": [*"aaabb"], "y": [1, 2, 3, 4, 5]}


def test_a_workbook_with_titles_notes_and_numbers_as_text(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Notes on price"])
    sheet = book.create_sheet("Sales")
    for row in (["Sales"], [], [None, *ROWS[0]]):
        sheet.append(row)
    for row, price, area in zip(ROWS[1:], PRICE, [-3.25, "41", 0.125, "7,5"], strict=True):
        sheet.append([None, price, area, row[2], datetime.date.fromisoformat(row[3])])
        sheet.append([])
    book.save(path)
    assert_clean(Dataset.open(FORMULA, path))
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="sheet='Sales'"):
        Dataset.open(FORMULA, path)
    assert_clean(Dataset.open(FORMULA, path, sheet=2))


@pytest.mark.parametrize("text_type", [pl.String, pl.Categorical])
def test_polars_and_its_parquet_equal_pandas(text_type, save, tmp_path):
    table = pl.read_csv(save(text()), try_parse_dates=True).cast({"city": text_type})
    table = table.with_columns(price=pl.Series([Decimal(str(price)) for price in PRICE]))
    table.write_parquet(tmp_path / "table.parquet")
    for source in (table, table.lazy(), table.to_arrow(), tmp_path / "table.parquet"):
        assert_clean(Dataset.open(FORMULA, source))


def test_a_declared_order_survives_polars_and_parquet(frame, tmp_path):
    order = ["usa", "europe", "japan"]
    frame.assign(a=pd.Categorical(frame.a, order)).to_parquet(tmp_path / "table.parquet")
    for source in (tmp_path / "table.parquet", pl.from_pandas(frame).cast({"a": pl.Enum(order)})):
        assert Dataset.open("y ~ a", source).design.levels == {"a": order}


@pytest.mark.filterwarnings("ignore::twinreg.common.errors.TwinregWarning")
@pytest.mark.parametrize(
    ("name", "formula", "rows"),
    [
        ("penguins_raw", "`Body Mass (g)` ~ Species + Sex + `Date Egg` + `Delta 15 N (o/oo)`", 324),
        ("penguins_raw", "`Body Mass (g)` ~ .", 34),
        ("auto_mpg", "mpg ~ .", 392),
        ("bike_day", "cnt ~ . + C(season)", 730),
        ("gasoline_nir", "octane ~ .", 60),
    ],
)
def test_everyday_files_read_as_pandas_reads_them(name, formula, rows, reference):
    path = reference / "everyday" / f"{name}.csv"
    ours, theirs = Dataset.open(formula, path), Dataset.open(formula, pd.read_csv(path))
    assert ours.stats.n == rows
    assert ours.design.names == theirs.design.names
    assert_allclose(ours.rows.H, theirs.rows.H)

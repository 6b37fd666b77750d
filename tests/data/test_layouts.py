"""Where the header, comments, units and rows of a text file or a sheet are."""

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose
from small_line import CSV, LINE, ROWS, E, fit

import twinreg as tr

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


GROUPS = "x,y\na,1\nb,2\na,3\n"


@pytest.mark.parametrize(
    ("content", "row"),
    [
        (CSV + "\nage,mass\n1,2\n", 7),
        (CSV + "age,mass\n1,2\n", 6),
        (CSV + "\nage,mass,site\n1,2,3\n", 7),
        (CSV + "\nSource: the census\n", 7),
        (GROUPS + "\nsite,mass\nc,2\n", 6),
        (GROUPS + "\nTable 2\nsite,mass\nc,2\n", 7),
        ("x,y\n2024-01-01,1\n2024-01-02,3\nday,mass\n2024-01-03,2\n", 4),
    ],
)
def test_a_second_table_or_a_note_is_named(content, row, save, tmp_path):
    book = openpyxl.Workbook()
    for line in content.splitlines():
        book.active.append(line.split(","))
    book.save(tmp_path / "book.xlsx")
    for path in (save(content), tmp_path / "book.xlsx"):
        with pytest.raises(tr.InputError, match=f"row {row} of the file, where a second table"):
            fit(path)


@pytest.mark.parametrize(
    "content",
    [
        CSV + "\n5,<LOD\n",
        CSV + "<LOD,<LOD\n",
        GROUPS + "c,<LOD\n",
        (GROUPS + "c,<LOD\n").replace("\n", "\n\n"),
    ],
)
def test_a_stray_word_is_no_second_table(content, save):
    with pytest.raises(tr.InputError, match="na_values='<LOD'"):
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

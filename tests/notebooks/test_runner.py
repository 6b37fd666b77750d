"""The notebook runner finds each kind of fault."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from notebooks import run


def stored(*outputs, count=1):
    return new_notebook(cells=[new_code_cell("f()", outputs=[*outputs], execution_count=count)])


@pytest.mark.parametrize(
    ("notebook", "fault"),
    [
        (stored(new_output("stream", name="stderr", text="50%")), "stderr"),
        (stored(new_output("stream", text="UserWarning: careful")), "warns"),
        (stored(new_output("error", ename="KeyError", evalue="x", traceback=[])), "KeyError"),
        (stored(new_output("display_data", {"text/html": "<p>/home/a/b.csv</p>"})), "local path"),
        (stored(new_output("stream", text=r"C:\data\b.csv")), "local path"),
        (stored(new_output("display_data", {"image/png": "A" * run.MAX_BYTES})), "bytes"),
        (stored(count=None), "in order"),
    ],
)
def test_a_fault_in_the_stored_outputs_is_named(notebook, fault):
    (found,) = run.stored_faults(notebook)
    assert fault in found


def lesson(folder, cells, solution):
    path = folder / "lesson.ipynb"
    nbformat.write(new_notebook(cells=[*map(new_code_cell, cells)]), path)
    (folder / "solutions").mkdir()
    (folder / "solutions" / "lesson.md").write_text(f"Thus:\n\n```python\n{solution}\n```\n")
    return path


@pytest.mark.parametrize(
    ("starter", "solution", "fault"),
    [
        ("Exercise 1.1: correct.", "Exercise 1.1: correct.", "the starter of 1.1 passes"),
        ("Exercise 1.1: not yet.", "Exercise 1.1: not yet.", "no solution of 1.1 passes"),
        ("Exercise 1.1: not yet.", "", "no solution of 1.1 passes"),
        ("", "Exercise 1.1: correct.", "has no starter"),
    ],
)
def test_a_starter_must_fail_and_its_solution_must_pass(starter, solution, fault):
    cells = (stored(new_output("stream", text=text)).cells for text in (starter, solution))
    (found,) = run.exercise_faults(*cells)
    assert fault in found


def test_a_failing_solution_fails_the_run_and_nothing_is_written(tmp_path, capsys):
    path = lesson(tmp_path, ["a = 1"], "assert a == 2")
    before = path.read_bytes()
    assert run.main(["--write", str(path)]) == 1
    assert "AssertionError" in capsys.readouterr().out
    assert path.read_bytes() == before


def test_an_error_inside_a_slider_and_a_stray_file_are_found():
    slider = "from ipywidgets import interact\ninteract(lambda a: 1 / a, a=(-1, 1));"
    cells = [new_code_cell(slider), new_code_cell("open('stray.csv', 'w').close()")]
    _, (stray, error) = run.execute(new_notebook(cells=cells))
    assert "stray.csv" in stray
    assert "ZeroDivisionError" in error


def test_writing_stores_the_outputs_of_the_cells_and_not_of_the_solutions(tmp_path):
    path = lesson(tmp_path, ["1 + 1"], "print(3)")
    assert run.main(["--write", str(path)]) == 0
    written = nbformat.read(path, as_version=4)
    assert [cell.source for cell in written.cells] == ["1 + 1"]
    assert written.cells[0].outputs[0].data["text/plain"] == "2"
    assert run.stored_faults(written) == []

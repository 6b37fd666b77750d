"""Execute the notebooks and their solutions, and fail on anything unfit to publish."""

import argparse
import copy
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell
from traitlets.config import Config

FOLDER = Path(__file__).resolve().parent
MAX_BYTES = 1_500_000
CELL_SECONDS = 300
KERNEL = Config(KernelManager=Config(transport_encryption="auto"))
WIDGET = "application/vnd.jupyter.widget-view+json"
SOLUTION = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
VERDICT = re.compile(r"^Exercise (\S+): (correct|not yet)\.", re.MULTILINE)
LOCAL_PATH = re.compile(
    r"(?<![\w./])/(home|Users|root|tmp|var|private|usr|opt|work)/|\b[A-Z]:\\|site-packages|"
    + re.escape(f"{FOLDER.parent}/")
)
# The kernel starts in an empty folder, away from checks.py. Whether a progress bar appears depends
# on the speed of the machine.
PREAMBLE = f"""
import sys
import twinreg.common.progress
sys.path.append({str(FOLDER)!r})
twinreg.common.progress.PATIENCE_SECONDS = {CELL_SECONDS}
del sys, twinreg
"""


def solutions_of(path: Path) -> list[str]:
    """The `python` blocks of the page that has the notebook's name, in the folder beside it."""
    page = path.parent / "solutions" / f"{path.stem}.md"
    return SOLUTION.findall(page.read_text(encoding="utf-8")) if page.exists() else []


def execute(notebook: NotebookNode, answers: Sequence[str] = ()) -> tuple[NotebookNode, list[str]]:
    """The notebook with new outputs, and its faults. It gets a new kernel and an empty folder."""
    notebook = copy.deepcopy(notebook)
    lesson, solutions = notebook.cells, [new_code_cell(code) for code in answers]
    notebook.cells = [new_code_cell(PREAMBLE), *lesson, *solutions]
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, timeout=CELL_SECONDS, record_timing=False, config=KERNEL)
        # What a slider draws or raises then lands in its cell, and not in the widget's state.
        client.comm_open_handlers.clear()
        try:
            client.execute(cwd=folder)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            return notebook, [str(error)]
        faults = [f"it leaves {path.name} beside itself" for path in Path(folder).iterdir()]
    end = 1 + len(lesson)
    faults += output_faults(notebook) + exercise_faults(notebook.cells[:end], notebook.cells[end:])
    notebook.cells = notebook.cells[1:end]
    _tidy(notebook)
    return notebook, faults + size_faults(notebook)


def _tidy(notebook: NotebookNode) -> None:
    """Count from 1, and keep a slider's picture but not the slider, which needs its kernel."""
    notebook.metadata.pop("widgets", None)
    for count, cell in enumerate(_code_cells(notebook), start=1):
        cell.execution_count = count
        cell.outputs = [output for output in cell.outputs if WIDGET not in output.get("data", ())]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count


def _code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def _outputs(notebook: NotebookNode) -> Iterator[tuple[str, NotebookNode]]:
    for cell in _code_cells(notebook):
        first_line = cell.source.strip().partition("\n")[0]
        yield from ((f"the cell {first_line!r}", output) for output in cell.outputs)


def output_faults(notebook: NotebookNode) -> list[str]:
    faults = []
    for where, output in _outputs(notebook):
        texts = [text for kind, text in output.get("data", {}).items() if kind.startswith("text/")]
        text = "\n".join([output.get("text", ""), *texts])
        if output["output_type"] == "error":
            faults.append(f"{where} raises {output['ename']}: {output['evalue']}")
        elif output.get("name") == "stderr" or "Warning:" in text:
            faults.append(f"{where} warns or writes to stderr: {text.strip()}")
        elif found := LOCAL_PATH.search(text):
            faults.append(f"{where} shows a local path: {text[found.start() :][:80]}")
    return faults


def _verdicts(cells: list[NotebookNode]) -> dict[str, bool]:
    """For each exercise that these cells checked, whether the answer was correct."""
    printed = "".join(
        output.get("text", "") for cell in cells for output in cell.get("outputs", ())
    )
    return {number: verdict == "correct" for number, verdict in VERDICT.findall(printed)}


def exercise_faults(lesson: list[NotebookNode], solutions: list[NotebookNode]) -> list[str]:
    """Every starter must fail its check, and have a solution that passes it."""
    starters, solved = _verdicts(lesson), _verdicts(solutions)
    return [
        *(f"the starter of {n} passes its check" for n, correct in starters.items() if correct),
        *(f"no solution of {n} passes its check" for n in starters if not solved.get(n)),
        *(f"the solution of {n} has no starter" for n in solved if n not in starters),
    ]


def size_faults(notebook: NotebookNode) -> list[str]:
    size = len(nbformat.writes(notebook).encode())
    return [f"it takes {size:,} bytes, and the limit is {MAX_BYTES:,}"] * (size > MAX_BYTES)


def stored_faults(notebook: NotebookNode) -> list[str]:
    """What is wrong with the outputs that a reader without a kernel sees."""
    counts = [cell.execution_count for cell in _code_cells(notebook)]
    in_order = counts == list(range(1, len(counts) + 1))
    faults = [] if in_order else ["its cells were not each run once, in order"]
    faults += output_faults(notebook) + size_faults(notebook)
    return [f"as stored, {fault} (--write stores new outputs)" for fault in faults]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="by default, all the notebooks")
    parser.add_argument("--write", action="store_true", help="store the outputs of those that pass")
    options, failed = parser.parse_args(arguments), False
    for path in options.paths or sorted(FOLDER.glob("*.ipynb")):
        stored = nbformat.read(path, as_version=4)
        executed, faults = execute(stored, solutions_of(path))
        if not options.write:
            faults += stored_faults(stored)
        elif not faults:
            nbformat.write(executed, path)
        print(f"{path.name}: {'FAILED' if faults else 'ok'}", *faults, sep="\n  ", flush=True)
        failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

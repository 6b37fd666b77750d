"""The examples in the README and the manual run as they stand."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from twinreg.cli import main

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


# The gallery's examples run when the site is built.
MANUAL = sorted({*ROOT.glob("docs/*.md")} - {ROOT / "docs" / "gallery.md"})
PAGES = [page for page in [ROOT / "README.md", *MANUAL] if blocks(page, "python")]


@pytest.mark.filterwarnings("ignore::twinreg.TwinregWarning", "error:χ² is")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    plt.close("all")
    assert "tr" in names


def test_command_line_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (
        "".join(blocks(ROOT / "docs" / "command-line.md", "sh")).replace("\\\n", " ").splitlines()
    )
    assert len(lines) > 5
    for line in lines:
        assert main(shlex.split(line)[1:]) == 0, line


def test_bars_in_table_code_are_escaped():
    """GitHub ends the cell at a bare bar. The site does not, so its build cannot tell."""
    rows = re.findall(r"^\|.*", "".join(page.read_text() for page in MANUAL), re.MULTILINE)
    spans = [span for row in rows for span in re.findall(r"`[^`]*`", row)]
    assert not [span for span in spans if re.search(r"(?<!\\)\|", span)]

"""An MkDocs hook that makes a page of each notebook, from its stored outputs."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

import nbformat
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from nbformat import NotebookNode

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def page(notebook: NotebookNode, name: str) -> tuple[str, dict[str, bytes]]:
    """The notebook as Markdown, and its pictures by file name."""
    pictures: dict[str, bytes] = {}

    def shown(cell: NotebookNode, heading: str) -> Iterator[str]:
        yield f"```python\n{cell.source}\n```"
        for output in cell.outputs:
            data = output.get("data", {})
            if "image/png" in data:
                file = f"{name}-{len(pictures) + 1}.png"
                pictures[file] = base64.b64decode(data["image/png"])
                yield f"![Plot: {heading}]({file})"
            elif "text/html" in data:
                yield f'<div class="output">{data["text/html"]}</div>'
            else:
                text = (output.get("text") or data["text/plain"]).rstrip()
                yield f"```{{.text .no-copy}}\n{text}\n```"

    parts, heading = [], name
    for cell in notebook.cells:
        if cell.cell_type == "code":
            parts += shown(cell, heading)
        else:
            heading = [heading, *re.findall(r"^#+ (.*)", cell.source, re.MULTILINE)][-1]
            parts.append(cell.source)
    download = f'<a href="{name}.ipynb" download>Download this notebook</a>, and put '
    download += '<a href="checks.py" download>checks.py</a> beside it.'
    return "\n\n".join([*parts, download]), pictures


def on_files(files: Files, config: MkDocsConfig) -> Files:
    made: dict[str, str | bytes] = {
        name: (NOTEBOOKS / name).read_text(encoding="utf-8") for name in ("README.md", "checks.py")
    }
    for path in NOTEBOOKS.glob("*.ipynb"):
        text, pictures = page(nbformat.read(path, as_version=4), path.stem)
        made |= {f"{path.stem}.md": text, path.name: path.read_bytes(), **pictures}
    for name, content in made.items():
        files.append(File.generated(config, f"notebooks/{name}", content=content))
    return files

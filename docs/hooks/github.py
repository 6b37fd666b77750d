"""An MkDocs hook that adapts Markdown written to be read in the repository, as on GitHub."""

import re

_TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)


def on_page_markdown(markdown: str, **_: object) -> str:
    # In the repository, notebooks/ is beside docs/ and not inside it.
    markdown = markdown.replace("](../notebooks/", "](notebooks/").replace("](../docs/", "](../")
    markdown = re.sub(r"(\]\([\w./-]+)\.ipynb\)", r"\1.md)", markdown)
    # GitHub needs a bar in a table's code escaped, and MkDocs would show the backslash.
    return _TABLE_ROW.sub(lambda row: row[0].replace(r"\|", "|"), markdown)

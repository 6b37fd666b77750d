"""How a text file is laid out: its delimiter, header and comments."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from twinreg.tables.options import ReadOptions
from twinreg.tables.sources.header import Header, find_header, has_value

# A tie goes to the earlier. A space stands for any run of spaces and tabs.
_DELIMITERS = "\t;|, "


@dataclass(frozen=True)
class Dialect:
    """The first lines of a file, split at one delimiter.

    Attributes:
        preamble: the lines above the first row of data.
        rows: the first rows of data.
        bare_row_numbers: whether a first column with no name counts 1, 2, 3, as data might too.
    """

    delimiter: str
    header: Header
    preamble: list[str]
    rows: list[list[str]]
    bare_row_numbers: bool = False

    @staticmethod
    def of(lines: list[str], wanted: Sequence[str], options: ReadOptions) -> "Dialect":
        """The delimiter that finds most of the wanted names, and then most rows of one width."""
        text = "".join(lines)
        choices = options.delimiter or [d for d in _DELIMITERS if d in text or d in "\t "]
        # An open quote in a comment must not take in the lines after it.
        lines = [s.replace('"', "") if s[0] == "#" and s.count('"') % 2 else s for s in lines]
        return max((_split(lines, d, wanted, options) for d in choices), key=Dialect._rank)

    def is_comment(self, line: str) -> bool:
        """A line that starts with #, unless it could be a row such as `#ff0000,3`."""
        if not line.lstrip(" \t").startswith("#"):
            return False
        set_off = re.match(r"\s*#+(\s|$)", line) and not line.startswith("#\t")
        if set_off and (self.delimiter == " " or any(s[0] == "#" for s in self.preamble)):
            return True
        row = next(cell_reader([line], self.delimiter))
        if len(row) == len(self.header.names):
            return bool(set_off and has_value([row[0].strip("# ")]))
        return bool(set_off) or self.delimiter == " " or not has_value(row[1:])

    def _rank(self) -> tuple[int, int, bool, int]:
        width, rows = len(self.header.names), self.rows
        whole = sum(len(row) >= width and not "".join(row[width:]).strip() for row in rows)
        # Words alone, such as "New York", are no evidence that spaces part cells.
        wide = width > 1 and (self.delimiter != " " or any(map(has_value, rows)))
        found = self.header.found
        return found * (whole > 0 or not rows), found, wide and (whole > 0 or not rows), whole


def cell_reader(lines: Iterable[str], delimiter: str) -> Any:
    csv.field_size_limit(2**31 - 1)  # A long cell in a column that is not used must not matter.
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _split(
    lines: list[str], delimiter: str, wanted: Sequence[str], options: ReadOptions
) -> Dialect:
    # Between spaces, the # of a comment is no cell.
    join = delimiter == " " and not options.names
    joined = [re.sub(r"^\s*#+[ \t]+", "#", s) for s in lines] if join else lines
    reader = cell_reader(joined, delimiter)
    records = [(row, reader.line_num) for row in reader]
    header = find_header([row for row, _ in records], wanted, options)
    starts = [0, *(end for _, end in records)]
    dialect = Dialect(delimiter, header, lines[: starts[header.body]], [])
    rows = [
        row
        for (row, _), start in zip(records[header.body :], starts[header.body :], strict=False)
        if "".join(row).strip() and not dialect.is_comment(lines[start])
    ]
    names = header.names
    quoted = any(line.startswith('"') for line in dialect.preamble[-1:])
    if _has_row_names(rows, len(names)) and not options.names and (quoted or len(names) > 1):
        header = replace(header, names=["", *names])
        dialect = replace(dialect, bare_row_numbers=not quoted)
    elif rows and any(names[(most := max(map(len, rows))) :]) and not header.fault:
        fault = f"has {len(names)} names in its header, but {most} cells in its rows. Correct one."
        header = replace(header, fault=fault)
    return replace(dialect, header=header, rows=rows)


def _has_row_names(rows: list[list[str]], width: int) -> bool:
    """R's write.table gives each row a name, and the header no cell above those."""
    longer = all(len(row) == width + 1 for row in rows) and any(row[-1].strip() for row in rows)
    return longer and [row[0] for row in rows] == [str(i + 1) for i in range(len(rows))]

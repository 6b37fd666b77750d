"""How a text file is laid out: its delimiter, header and comments."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from twinreg.tables.options import ReadOptions
from twinreg.tables.sources.header import Header, Wanted, find_header, has_value

# A tie goes to the earlier. A space stands for any run of spaces and tabs.
_DELIMITERS = "\t;|, "

_ROW_NAMES = (
    "has in each row one cell more than its header. The first is taken for the row's name, as R "
    "writes it. If it is data, add the name that is missing."
)


@dataclass(frozen=True)
class Dialect:
    """The first lines of a file, split at one delimiter.

    Attributes:
        preamble: the lines above the first row of data.
        rows: the first rows of data.
        all_start_with_hash: whether the first column is of cells such as `#ff0000` or `# 12`.
    """

    delimiter: str
    header: Header
    preamble: list[str]
    rows: list[list[str]]
    all_start_with_hash: bool = False

    @staticmethod
    def of(lines: list[str], wanted: Wanted, options: ReadOptions) -> "Dialect":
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
        row = next(cell_reader([line], self.delimiter))
        if self.all_start_with_hash and len(row) == len(self.header.names):
            return False
        spaced = re.match(r"\s*#+(\s|$)", line) and not line.startswith("#\t")
        if spaced and (self.delimiter == " " or any(s[0] == "#" for s in self.preamble)):
            return True
        if len(row) == len(self.header.names):
            return bool(spaced and has_value([row[0].strip("# ")]))
        return bool(spaced) or self.delimiter == " " or not has_value(row[1:])

    def _rank(self) -> tuple[int, int, bool, int]:
        width, rows = len(self.header.names), self.rows
        whole = sum(len(row) >= width and not "".join(row[width:]).strip() for row in rows)
        # Words alone, such as "New York", are no evidence that spaces separate cells.
        quoted = '" "' in "".join(self.preamble[-1:])
        wide = width > 1 and (self.delimiter != " " or quoted or any(map(has_value, rows)))
        found = self.header.found
        return found * (whole > 0 or not rows), found, wide and (whole > 0 or not rows), whole


def cell_reader(lines: Iterable[str], delimiter: str) -> Any:
    csv.field_size_limit(2**31 - 1)  # A long cell in a column that is not used must not matter.
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _split(lines: list[str], delimiter: str, wanted: Wanted, options: ReadOptions) -> Dialect:
    # Between spaces, the # of a comment is no cell.
    join = delimiter == " " and not options.names
    joined = [re.sub(r"^\s*#+[ \t]+", "#", s) for s in lines] if join else lines
    reader = cell_reader(joined, delimiter)
    records = [(row, reader.line_num) for row in reader]
    header = find_header([row for row, _ in records], wanted, options)
    starts = [0, *(end for _, end in records)]
    preamble, body = lines[: starts[header.body]], lines[starts[header.body] :]
    hashes = all(line.lstrip()[:1] in ("#", "") for line in body)
    dialect = Dialect(delimiter, header, preamble, [], hashes)
    rows = [
        row
        for (row, _), start in zip(records[header.body :], starts[header.body :], strict=False)
        if "".join(row).strip() and not dialect.is_comment(lines[start])
    ]
    names = header.names
    # R's write.table gives each row a name, and the header no cell above those.
    longer = {*map(len, rows)} == {len(names) + 1} and any(row[-1].strip() for row in rows)
    quoted = "".join(preamble[-1:]).startswith('"')
    labelled = quoted and "".join(body[:1]).startswith('"')
    numbered = [row[0] for row in rows] == [str(i + 1) for i in range(len(rows))]
    if longer and not options.names and (labelled or (numbered and (quoted or len(names) > 1))):
        caution = None if quoted and numbered else _ROW_NAMES
        header = replace(header, names=["", *names], caution=caution)
    elif rows and any(names[(most := max(map(len, rows))) :]) and not header.fault:
        fault = f"has {len(names)} names in its header, but {most} cells in its rows. Correct one."
        header = replace(header, fault=fault)
    return replace(dialect, header=header, rows=rows)

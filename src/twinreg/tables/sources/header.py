"""Finding the header of a text file or a sheet, and refusing a final row of totals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from twinreg.common.errors import InputError
from twinreg.tables.labels import clean_text, fold_case, label_of
from twinreg.tables.numerals import decimal_mark

HEAD_ROWS = 200
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?")


@dataclass(frozen=True)
class Header:
    """The row that names the columns.

    Attributes:
        row: its index among the rows, from 0.
        names: normalised, and spelled as the model spells them.
        found: how many of the model's columns it has.
    """

    row: int
    names: list[str]
    found: int


def find_header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> Header | None:
    """The first full row with most of the wanted names. Titles and notes above it are skipped."""
    spelled = {fold_case(name): name for name in wanted}
    filled = [sum(bool(str(cell).strip()) for cell in row) for row in rows[:HEAD_ROWS]]
    if not any(filled):
        return None
    usual = Counter(filter(None, reversed(filled))).most_common(1)[0][0]
    best, row = (-1, False), 0
    for candidate, count in enumerate(filled):
        cells = rows[candidate] if spelled else ()
        found = len(spelled.keys() & {fold_case(label_of(cell)) for cell in cells})
        if count and (rank := (found, count >= max(min(usual, 2), 0.75 * usual - 1))) > best:
            best, row = rank, candidate
        if best == (len(spelled), True):
            break
    names = [clean_text(label_of(cell)) for cell in rows[row]]
    exact, folded = set(wanted), Counter(map(fold_case, names))
    for j, name in enumerate(names):
        if name not in exact and folded[fold_case(name)] == 1:
            names[j] = spelled.get(fold_case(name), name)
    return Header(row, names, best[0])


def decimal_in(rows: Sequence[Sequence[Any]]) -> str | None:
    """The decimal mark that the first rows show, in any column."""
    cells = [cell for row in rows[:HEAD_ROWS] for cell in row[:HEAD_ROWS] if isinstance(cell, str)]
    return decimal_mark([pa.array(cells, pa.string())])


def refuse_totals(last: Sequence[Any], before: Sequence[Any], line: int) -> None:
    """Refuse a last row labelled as a total, unless the cells `before` it use that label too."""
    first = next((str(cell).strip() for cell in last if str(cell).strip()), "")
    if _TOTAL.fullmatch(first) and first not in before:
        raise InputError(
            f"Row {line} of the file starts with {first!r}, and seems to sum up the others. "
            "Delete it, or rename it if it is an observation."
        )

"""Finding the header of a text file or a sheet, and refusing a final row of totals."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from twinreg.common.errors import InputError, listing, warn
from twinreg.tables import dates, numerals
from twinreg.tables.labels import clean_text, fold_case, label_of
from twinreg.tables.options import ReadOptions
from twinreg.tables.reading import CATEGORICAL_KINDS, Kind

type Row = Sequence[Any]
type Wanted = Mapping[str, Kind | None]
"""The columns by which a header is found, with their kinds where a fit has settled them."""

HEAD_ROWS = 200
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?")
_NUMBER_OR_DATE = re.compile(r"\W*\d[\d\W]*([eET][\d\W]+Z?)?")
_NAME_THEM = "Name the columns in order, as in names=['x', 'y'] (--names x,y)."


@dataclass(frozen=True)
class Header:
    """The names of the columns.

    Attributes:
        names: normalised, and spelled as the model spells them.
        body: the index of the first row of data.
        found: how many of the model's columns it has.
        fault: why it cannot be used, to follow the file's name in a message.
        caution: a guess that the user should know of, likewise.
    """

    names: list[str]
    body: int
    found: int
    fault: str | None = None
    caution: str | None = None

    def announce(self, table: str) -> None:
        if self.fault:
            raise InputError(f"{table} {self.fault}")
        if self.caution:
            warn(f"{table} {self.caution}")


def find_header(rows: Sequence[Row], wanted: Wanted, options: ReadOptions) -> Header:
    rows, spelled = rows[:HEAD_ROWS], {fold_case(name): name for name in wanted}
    filled = {j: count for j, row in enumerate(rows) if (count := _filled(row))}
    if not filled:
        return Header([], 0, 0, "is empty.")
    if options.names:
        header = _given_header(rows, list(options.names), spelled)
    else:
        header = _header_in_rows(rows, filled, spelled)
    return _skip_units_row(header, rows[header.body :], wanted, options)


def _header_in_rows(rows: Sequence[Row], filled: dict[int, int], spelled: dict[str, str]) -> Header:
    """The first nearly full row with most of the wanted names. It may be written as a # comment.

    `filled` counts the cells of each row that has any, and `spelled` gives each wanted name by its
    `fold_case`.
    """
    comments = {j for j in filled if str(rows[j][0]).lstrip().startswith("#")}
    plain = [j for j in reversed(filled) if j not in comments] or list(filled)
    usual = Counter(filled[j] for j in plain).most_common(1)[0][0]
    width = Counter(len(rows[j]) for j in plain).most_common(1)[0][0]
    # A row ranks by the wanted names that it has, by being full, and by being no comment.
    ranks: dict[int, tuple[int, bool, bool]] = {}
    cells, best = {}, (-1, False, False)
    for j in filled:
        if best[:2] == (len(spelled), True) and (spelled or best[2]) and has_value(rows[j]):
            break
        cells[j] = _uncommented(rows[j], spelled) if j in comments else rows[j]
        if j not in comments or len(cells[j]) == width or _filled(cells[j]) == usual:
            found = len(spelled.keys() & _folded(cells[j])) if spelled else 0
            full = _filled(cells[j]) >= max(min(usual, 2), 0.75 * usual - 1)
            if width == len(cells[j]) == 2 and cells[j][0] == "":  # A saved index has no name.
                full = full or any(map(has_value, rows[j + 1 : j + 2]))
            best = max(best, ranks.setdefault(j, (found, full, j not in comments)))
    choices = [j for j, rank in ranks.items() if rank == best] or plain[-1:]
    row, fault = choices[0], None
    if best[0] > 0:
        choices = [j for j in choices if _filled(cells[j]) == _filled(cells[row])]
    elif has_value(rows[row]) and (above := [j for j in ranks if j < row and ranks[j][1]]):
        choices, row = above, above[-1]
    else:
        choices = [row]
        if _is_data(rows[row], rows[row + 1 :]):
            fault = f"seems to have no header: row {row + 1} holds values. {_NAME_THEM}"
    others = [j for j in choices if _folded(cells[j]) != _folded(cells[row])]
    if others and not any(map(has_value, rows[row + 1 : others[0]])):
        first, second = sorted([row + 1, others[0] + 1])
        fault = f"could have its header in row {first} or {second}. Delete the other."
    return Header(_as_wanted(cells[row], spelled), row + 1, max(best[0], 0), fault)


def has_value(row: Row) -> bool:
    """Whether some cell looks like a number or a date."""
    return any(map(_is_value, row))


def decimal_in(rows: Sequence[Row]) -> str | None:
    """The decimal mark that the first rows show, in any column of numbers."""
    cells = [
        cell
        for column in list(zip(*_of_usual_width(rows[:HEAD_ROWS]), strict=True))[:HEAD_ROWS]
        if all(_is_value(cell) or _is_missing(cell) for cell in column[:20])
        for cell in column
        if isinstance(cell, str)
    ]
    return numerals.proven_mark(numerals.decimal_votes([pa.array(cells, pa.string())]))


def refuse_totals(last: Row, before: Row, line: int) -> None:
    """Refuse a last row labelled as a total, unless the cells `before` it use that label too."""
    first = next((str(cell).strip() for cell in last if str(cell).strip()), "")
    if _TOTAL.fullmatch(first) and first not in before:
        raise InputError(
            f"Row {line} of the file starts with {first!r}, and seems to sum up the others. "
            "Delete it, or rename it if it is an observation."
        )


def _given_header(rows: Sequence[Row], names: list[str], spelled: dict[str, str]) -> Header:
    found, fault = len(spelled.keys() & _folded(names)), None
    data = [j for j, row in enumerate(rows) if _filled(row) and not _is_comment(row)]
    body = next((j for j in data if len(rows[j]) >= len(names) or has_value(rows[j])), None)
    if (
        body is None
        or max(len(rows[j]) for j in data) < len(names)
        or _filled(rows[body][len(names) :])
    ):
        fault = f"does not have one column for each of the {len(names)} names given."
    elif _folded(rows[body]) == _folded(names):
        body += 1
    return Header(_as_wanted(names, spelled), body or 0, found, fault)


def _as_wanted(cells: Row, spelled: dict[str, str]) -> list[str]:
    """The cells as names, spelled as in the model where only letter case differs."""
    names = [clean_text(label_of(cell)) for cell in cells]
    exact, folded = set(spelled.values()), Counter(map(fold_case, names))
    return [
        spelled.get(fold_case(name), name)
        if name not in exact and folded[fold_case(name)] == 1
        else name
        for name in names
    ]


def _uncommented(row: Row, wanted: Collection[str]) -> Row:
    """The row without its #, unless that belongs to a name, as in "# of visits"."""
    first = row[0].strip().lstrip("#").strip()
    is_name = fold_case(row[0]) in wanted or (" " in first and fold_case(first) not in wanted)
    return row if is_name or not first else [first, *row[1:]]


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has values wherever the next does, and these do not name the columns."""
    following = next(filter(_filled, below), row)
    pairs = [pair for pair in zip(row, following, strict=False) if _is_value(pair[1])]
    if not has_value(row) or not all(_is_value(cell) or _is_missing(cell) for cell, _ in pairs):
        return False
    # Rising whole numbers, such as 0, 1, 2, years or ages, unless the next row has such too.
    return not _rises([cell for cell, _ in pairs]) or _rises([under for _, under in pairs])


def _rises(cells: Row) -> bool:
    whole = [int(text) for text in map(label_of, cells) if re.fullmatch("[0-9]{1,6}", text)]
    return len(whole) == len(cells) > 1 and whole == sorted(set(whole))


def _skip_units_row(
    header: Header, rows: Sequence[Row], wanted: Wanted, options: ReadOptions
) -> Header:
    """Pass over a first row that cannot be data: words above numbers, and none that recurs."""
    if len(rows) < 2 or has_value(rows[0]):
        return header
    first = [str(cell).strip() for cell in rows[0]]
    text = pa.array(first, pa.string())
    if numerals.look_like_numbers(text).any() or dates.look_like_dates(text).any():
        return header
    units, columns = {}, zip(*_of_usual_width(rows[1:]), strict=True)
    for name, cell, column in zip(header.names, first, columns, strict=False):
        if _is_missing(cell) or options.mentions(cell):
            continue
        if cell in column:
            return header
        if 2 * sum(map(_is_value, column)) > sum(not _is_missing(under) for under in column):
            units[name] = cell
    skipped = replace(header, body=header.body + 1)
    words = [cell for cell in first if not _is_missing(cell)]
    needed = any(wanted[name] not in CATEGORICAL_KINDS for name in units.keys() & wanted)
    if not units or (any(wanted.values()) and not needed):  # A fit can read it as a row.
        return header
    if all(word[0] in "[(" for word in words) or re.fullmatch("#[^/!?]*", first[0]):
        return skipped
    # One word alone, beside others that may be labels, is more likely a faulty cell.
    alone = 0 < sum(cell in ("", "-") for cell in first) == len(first) - 1
    if len(units) == 1 and not (alone or any(unit[0] in "[(" for unit in units.values())):
        return header
    caution = (
        f"has {listing(units.values())} above its numbers, in row {skipped.body}. That row is "
        "taken for units or names, and passed over. If it is data, list those in na_values."
    )
    return replace(skipped, caution=caution)


def _of_usual_width(rows: Sequence[Row]) -> list[Row]:
    """The rows of the commonest width."""
    widths = Counter(len(row) for row in rows if row).most_common(1)
    return [row for row in rows if row and len(row) == widths[0][0]]


def _is_comment(row: Row) -> bool:
    return re.match("#+( |$)", str(row[0])) is not None


def _filled(row: Row) -> int:
    """How many cells are not blank."""
    return sum(bool(str(cell).strip()) for cell in row)


def _folded(row: Row) -> list[str]:
    return [fold_case(label_of(cell)) for cell in row]


def _is_value(cell: Any) -> bool:
    return not isinstance(cell, str) or _NUMBER_OR_DATE.fullmatch(cell) is not None


def _is_missing(cell: Any) -> bool:
    return str(cell).strip().lower() in numerals.MISSING_AMONG_NUMBERS

"""What the cells of a table show about how to read it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from twinreg.common.errors import InputError
from twinreg.tables import dates, numerals
from twinreg.tables.chunk import Chunk
from twinreg.tables.columns import (
    column_indices,
    is_numpy_number,
    short_float,
    stored_kind,
    text_and_numbers,
)
from twinreg.tables.options import ReadOptions, option
from twinreg.tables.reading import CATEGORICAL_KINDS, Kind

type Tally = Counter[Any]
"""Counts of one column's cells by what they look like, such as "number", "date" or "word". A pair
such as ("zone", "UTC") records a value that was seen."""

_SAMPLE_CELLS = 2000
_FEW_CODES = 20
_NUMBERS: Tally = Counter(number=1)


@dataclass(frozen=True)
class Survey:
    """What some rows show about each column. The surveys of different chunks can be added.

    Attributes:
        marks: the votes for each decimal mark.
        precisions: the relative rounding error of each column of floats with under 64 bits.
    """

    tallies: dict[str, Tally] = field(default_factory=dict)
    marks: Counter[str] = field(default_factory=Counter)
    precisions: dict[str, float] = field(default_factory=dict)

    @staticmethod
    def of(
        stated: Mapping[str, Kind | None],
        options: ReadOptions,
        text_or_sheet: bool,
        only_chunk: bool,
        chunk: Chunk,
    ) -> "Survey":
        frame, dtypes = chunk.frame, chunk.frame.dtypes.tolist()
        # A column of NaN shows nothing if another chunk may hold text.
        counts = None if only_chunk else frame.count().tolist()
        tallies, precisions, numbers_as_text = {}, {}, []
        for (name, kind), j in zip(stated.items(), column_indices(frame, [*stated]), strict=True):
            if (short := short_float(dtypes[j])) is not None:
                precisions[name] = float(np.finfo(short).eps)
            if is_numpy_number(dtypes[j]):
                tallies[name] = _NUMBERS if counts is None else Counter(number=counts[j])
            elif kind in CATEGORICAL_KINDS and not text_or_sheet:
                tallies[name] = Counter()
            else:
                tallies[name] = tally(frame[name], options, text_or_sheet)
                if dtypes[j].kind == "O" and (kind or kind_of(tallies[name])) == "number":
                    numbers_as_text.append(name)
        marks = numerals.decimal_votes(text_and_numbers(frame[n])[0] for n in numbers_as_text)
        return Survey(tallies, marks, precisions)

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.tallies
            | {n: self.tallies.get(n, Counter()) + t for n, t in other.tallies.items()},
            self.marks + other.marks,
            self.precisions | other.precisions,
        )


def tally(column: pd.Series, options: ReadOptions, text_or_sheet: bool) -> Tally:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Counter(label=1)
    if stored := stored_kind(column):
        return Counter({stored: int(column.count())} | {("zone", z): 1 for z in zones_of(column)})
    cells, numeric = text_and_numbers(column)
    found: Tally = Counter(number=0 if numeric is None else int((~np.isnan(numeric)).sum()))
    cells = cells.drop_null()
    found["cells"] = len(cells) + found["number"]
    if not text_or_sheet and all(cell.isdigit() for cell in cells[:1].tolist()):
        digits = cells.filter(numerals.matches(cells, r"^\d+$"))
        found.update({("digits", code): 1 for code in digits.unique()[: _FEW_CODES + 1].tolist()})
        found["digits"] = len(digits)
    sample = cells[:: len(cells) // _SAMPLE_CELLS + 1]
    # Where a sample holds only numbers, any other cell is refused when it is read.
    floats = None if options.na_values else numerals.parse_floats(sample)
    if floats is not None and not np.isnan(floats).any():
        return found + Counter(number=len(cells))
    present = numerals.without_missing(sample, options, among_numbers=True).drop_null()
    promising = len(present) > len(sample) / 2 and not present[0].as_py().isalpha()
    if promising and numerals.look_like_numbers(present).all():
        return found + Counter(number=len(cells) * len(present) // len(sample))
    return found + _tally_text(cells, options, text_or_sheet)


def _tally_text(cells: pa.Array, options: ReadOptions, text_or_sheet: bool) -> Tally:
    distinct, counts = cells.value_counts().flatten()
    counts = counts.to_numpy()
    text = numerals.without_missing(distinct, options, among_numbers=True)
    is_date = dates.look_like_dates(text)
    rest, rest_counts = text.filter(~is_date), counts[~is_date]
    is_number = numerals.look_like_numbers(rest)
    found: Tally = Counter(
        date=int(counts[is_date].sum()),
        number=int(rest_counts[is_number].sum()),
        word=int(rest_counts[np.asarray(rest.is_valid()) & ~is_number].sum()),
    )
    if is_date.any():
        found += dates.order_votes(text)
        found.update({("zone", zone): 1 for zone in dates.offsets_in(text)})
    others = distinct.filter(~is_date)
    labels = numerals.without_missing(others, options, among_numbers=False).drop_null()
    found["labels"] = len(labels)
    if text_or_sheet and not options.mentions("NA"):
        codes = labels.filter(numerals.matches(labels, "^([A-Z]{2}|[a-z]{2})$"))
        found.update({("code", code): 1 for code in codes.unique()[:2].tolist()})
        found["not codes"] = len(labels) - len(codes) + found["date"]
        found["NA"] = int(numerals.matches(others, r"^\s*(NA|na)\s*$").sum())
    return found


def zones_of(column: pd.Series) -> set[str]:
    """The time zone that a column declares, or the UTC offsets that its cells do."""
    if stored_kind(column) is None:
        return dates.offsets_in(text_and_numbers(column)[0])
    zone = getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None)
    return set() if zone is None else {pa.timestamp("s", zone).tz}


def recorded(found: Tally, what: str) -> list[str]:
    """The values seen of "zone", "digits" or "code"."""
    return [key[1] for key in found if isinstance(key, tuple) and key[0] == what]


def kind_of(found: Tally) -> Kind | None:
    """The kind of most cells, so that one word among numbers does not make a category."""
    if found is _NUMBERS:
        return "number"
    total = found["number"] + found["date"] + found["word"]
    if found["label"] or (total and found["digits"] == found["cells"] == total):
        return "label"
    if not total:
        return None
    if 2 * found["number"] >= total:
        return "number"
    return "date" if 2 * found["date"] >= total else "text"


def may_be_code(found: Tally) -> bool:
    """Whether NA stands among nothing but two-letter codes, as Namibia does."""
    return bool(found["NA"]) and not found["not codes"] and kind_of(found) in (None, "text")


def is_conclusive(found: Tally, stated: Kind | None, options: ReadOptions) -> bool:
    """Whether a stream's first rows show enough of a column to start reading it."""
    kind = stated or kind_of(found)
    if kind == "date":
        return bool(options.date_order or not found["year last"] or dates.proven_order(found))
    if kind in CATEGORICAL_KINDS:
        return not may_be_code(found) and bool(stated or found["label"] or kind == "text")
    return kind is not None


def settled_kind(name: str, found: Tally, stated: Kind | None) -> Kind:
    """A column's kind. One that its cells leave ambiguous is refused."""
    kind = stated or kind_of(found) or ("text" if found["labels"] else "number")
    if kind == "label" and not stated and len(recorded(found, "digits")) > _FEW_CODES:
        raise InputError(
            f"Column {name!r} holds whole numbers as text. Convert it to numbers, or put it in "
            "C() for categories."
        )
    if kind in CATEGORICAL_KINDS and may_be_code(found) and len(recorded(found, "code")) > 1:
        raise InputError(
            f"Column {name!r} holds 'NA' among other two-letter codes. Pass "
            f"{option('not_na', 'NA')} if it is one of them, or else {option('na_values', 'NA')}."
        )
    return kind

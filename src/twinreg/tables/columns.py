"""Inferring the kind of a column, and converting it to floats or labels."""

import datetime
import numbers
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.tables import dates, numerals
from twinreg.tables.chunk import Chunk
from twinreg.tables.labels import as_labels, clean_labels, label_of

type Kind = Literal["number", "date", "text", "label"]
"""The last two are categorical: a "label" by its dtype, by C() or as a few integer codes, and
"text" because its cells are words."""
CATEGORICAL_KINDS = ("text", "label")
type Values = Array | pd.Categorical

_SAMPLE_CELLS = 2000
_FEW_CODES = 20


def is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def kinds_in(chunk: Chunk, names: Sequence[str], nan_is_number: bool) -> dict[str, Kind]:
    """The kind of each of these columns that has a value in this chunk.

    An all-NaN float column is left out, as a later chunk may hold text, unless `nan_is_number`.
    """
    frame, dtypes = chunk.frame, chunk.frame.dtypes.tolist()
    all_nan = np.zeros(len(dtypes), bool) if nan_is_number else frame.isna().all().to_numpy()
    kinds: dict[str, Kind | None] = {
        name: "number" if is_numpy_number(dtypes[j]) else _kind(chunk, name)
        for name, j in zip(names, column_indices(frame, names), strict=True)
        if not all_nan[j]
    }
    return {name: kind for name, kind in kinds.items() if kind is not None}


def column_indices(frame: pd.DataFrame, names: Sequence[str]) -> list[int]:
    place = {name: j for j, name in enumerate(frame.columns.tolist())}
    return [place[name] for name in names]


def read_matrix(chunk: Chunk, kinds: dict[str, Kind]) -> Array:
    """Columns of numbers and dates side by side: a view, where the frame holds them so."""
    frame, dtypes = chunk.frame, chunk.frame.dtypes.tolist()
    indices = column_indices(frame, list(kinds))
    all_numeric = all(is_numpy_number(dtypes[j]) for j in indices) and "date" not in kinds.values()
    if all_numeric and not chunk.notation.options.na_values:
        first = indices[0] if indices else 0
        adjacent = indices == list(range(first, first + len(indices)))
        return frame.iloc[:, slice(first, first + len(indices)) if adjacent else indices].to_numpy(
            np.float64
        )
    matrix = np.empty((len(frame), len(kinds)), order="F")
    for j, (name, kind) in enumerate(kinds.items()):
        matrix[:, j] = read_column(chunk, name, kind)
    return matrix


def infer_decimal_mark(chunk: Chunk, kinds: dict[str, Kind]) -> None:
    """Set the table's decimal mark from its numeric columns, unless it is already known."""
    notation = chunk.notation
    notation.decimal = notation.decimal or notation.options.decimal
    if notation.decimal is None and not all(map(is_numpy_number, chunk.frame.dtypes.tolist())):
        columns = (chunk.frame[name] for name, kind in kinds.items() if kind == "number")
        texts = (_text_and_numbers(column)[0] for column in columns if column.dtype.kind == "O")
        notation.decimal = numerals.decimal_mark(texts)


def read_column(chunk: Chunk, name: str, kind: Kind) -> Values:
    """Floats with NaN where missing, or for categories their labels."""
    column = chunk.frame[name]

    def describe(row: int) -> str:
        return f"Column {name!r} holds {label_of(column.iloc[row])[:60]!r} in {chunk.where(row)}"

    if kind in CATEGORICAL_KINDS:
        try:
            labels = as_labels(column)
        except (TypeError, NotImplementedError, ArithmeticError):
            raise _unsupported_cells(column) from None
        return clean_labels(labels, name, chunk.notation)
    if (stored := _stored_kind(column)) is None:
        text, numeric = _text_and_numbers(column)
        if kind == "date":
            values = dates.read_dates(text, name, chunk.notation, describe)
        else:
            values = numerals.read_numbers(text, chunk.notation, describe)
        if numeric is None:
            return values
    else:
        values, numeric = np.full(len(column), np.nan), _stored_values(column)
        if stored == kind and not chunk.notation.options.na_values:
            return numeric
    present = ~np.isnan(numeric) & ~np.isin(numeric, _missing_codes(chunk))
    if present.any() and (stored or "number") != kind:
        raise InputError(f"{describe(int(present.argmax()))}, where the model needs a {kind}.")
    return np.where(present, numeric, values)


def _missing_codes(chunk: Chunk) -> Array:
    words = pd.Series(chunk.notation.options.na_values, dtype=object)
    return pd.to_numeric(words, errors="coerce").to_numpy(float)


def _stored_kind(column: pd.Series) -> Kind | None:
    """The kind that the column's type declares, if it declares one."""
    if column.dtype.kind == "c":
        raise _unsupported_cells(column)
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return "date"
    return "number" if column.dtype.kind in "fiubm" else None


def _stored_values(column: pd.Series) -> Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        return dates.days(column.dt.to_timestamp())
    if column.dtype.kind not in "Mm":
        return column.to_numpy(np.float64, na_value=np.nan)
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas(date_as_object=False)
    return dates.days(column)


def _text_and_numbers(column: pd.Series) -> tuple[pa.Array, Array | None]:
    """A column's text cells, and its numeric cells unless its dtype is a string type."""
    if isinstance(column.dtype, pd.StringDtype):
        text = pa.array(column.array, pa.large_string())
        return (text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text), None
    cells: list[str | None] = [None] * len(column)
    numeric = np.full(len(column), np.nan)
    for row, cell in enumerate(column.tolist()):
        if cell is None or cell is pd.NA or cell is pd.NaT:
            continue
        if isinstance(cell, Decimal | int):
            numeric[row] = np.nan if Decimal(cell).is_nan() else Decimal(cell)
        elif isinstance(cell, numbers.Real | np.bool_):
            numeric[row] = cell
        elif isinstance(cell, datetime.timedelta):
            numeric[row] = cell / datetime.timedelta(days=1)
        elif isinstance(cell, list | tuple | dict | set | np.ndarray | complex):
            raise _unsupported_cells(column)
        else:
            cells[row] = label_of(cell)
    return pa.array(cells, pa.large_string()), numeric


def _kind(chunk: Chunk, name: str) -> Kind | None:
    """The kind of most cells, so that one word among numbers does not make a category."""
    column = chunk.frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "label"
    if stored := _stored_kind(column):
        return stored
    cells, numeric = _text_and_numbers(column)
    if (
        numeric is None
        and chunk.notation.text_or_sheet
        and numerals.parse_floats(cells) is not None
    ):
        return "number"
    options = chunk.notation.options
    text = numerals.without_missing(cells, options, among_numbers=True).drop_null()
    if numeric is not None and (~np.isnan(numeric)).sum() >= max(1, len(text)):
        return "number"
    if not len(text):
        return "text" if len(numerals.without_missing(cells, options, False).drop_null()) else None
    sample = text[:: -(-len(text) // _SAMPLE_CELLS)]
    if not chunk.notation.text_or_sheet and numerals.matches(cells.drop_null(), r"^\d+$").all():
        if len(text.unique()) <= _FEW_CODES:
            return "label"
        raise InputError(
            f"Column {name!r} holds whole numbers as text. Convert it to numbers, or put it in "
            "C() for categories."
        )
    if numerals.look_like_numbers(sample).mean() >= 0.5:
        return "number"
    return "date" if dates.look_like_dates(sample).mean() >= 0.5 else "text"


def _unsupported_cells(column: pd.Series) -> InputError:
    return InputError(f"Each cell of {column.name!r} must be one real number, date or word.")

"""Converting a column to floats or labels, as a Reading says."""

import datetime
import numbers
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.tables import dates, numerals
from twinreg.tables.chunk import Chunk
from twinreg.tables.labels import as_labels, clean_labels, fold_case, label_of
from twinreg.tables.reading import CATEGORICAL_KINDS, Kind, MisreadError, Reading

type Values = Array | pd.Categorical


def is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def short_float(dtype: Any) -> Any:
    """The NumPy type of a column of floats with fewer than 64 bits, and otherwise None."""
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if dtype.kind == "f" and dtype.itemsize < 8 else None


def column_indices(frame: pd.DataFrame, names: Sequence[str]) -> list[int]:
    place = {name: j for j, name in enumerate(frame.columns.tolist())}
    return [place[name] for name in names]


def read_matrix(chunk: Chunk, names: Sequence[str], reading: Reading) -> Array:
    """Columns of numbers and dates side by side: a view, where the frame holds them so."""
    frame, dtypes = chunk.frame, chunk.frame.dtypes.tolist()
    indices = column_indices(frame, names)
    as_stored = not reading.options.na_values and all(
        is_numpy_number(dtypes[j]) and reading.kinds[name] == "number"
        for name, j in zip(names, indices, strict=True)
    )
    if as_stored:
        first = indices[0] if indices else 0
        end = first + len(indices)
        adjacent = indices == list(range(first, end))
        return frame.iloc[:, slice(first, end) if adjacent else indices].to_numpy(np.float64)
    matrix = np.empty((len(frame), len(names)), order="F")
    for j, name in enumerate(names):
        matrix[:, j] = read_column(chunk, name, reading.kinds[name], reading)
    return matrix


def read_column(chunk: Chunk, name: str, kind: Kind, reading: Reading) -> Values:
    """Floats with NaN where missing, or for categories their labels."""
    column = chunk.frame[name]

    def describe(row: int) -> str:
        return f"Column {name!r} holds {label_of(column.iloc[row])[:60]!r} in {chunk.where(row)}"

    if kind in CATEGORICAL_KINDS:
        try:
            return clean_labels(as_labels(column), reading)
        except (TypeError, NotImplementedError, ArithmeticError):
            raise _unsupported_cells(column) from None
    codes = numerals.missing_codes(reading.options, reading.decimal)
    # A column of objects can hold both text, read into `values`, and `numeric` cells.
    if (stored := stored_kind(column)) is None:
        text, numeric = text_and_numbers(column)
        try:
            if kind == "date":
                values = dates.read_dates(text, name, reading, describe)
            else:
                values = _without_codes(numerals.read_numbers(text, reading, describe), codes)
        except MisreadError:
            _refuse_second_table(chunk, text, reading, describe)
            raise
        if numeric is None:
            return values
    else:
        values = np.array(np.nan)
        numeric = _stored_values(column, reading.zones.get(name), describe)
    if stored != "date":
        numeric = _without_codes(numeric, codes.astype(short_float(column.dtype) or float))
    if stored == kind:
        return numeric
    if (present := ~np.isnan(numeric)).any() and (stored or "number") != kind:
        raise MisreadError(f"{describe(int(present.argmax()))}, where the model needs a {kind}.")
    return np.where(present, numeric, values)


def stored_kind(column: pd.Series) -> Kind | None:
    """The kind that the column's type declares, if it declares one."""
    if column.dtype.kind == "c":
        raise _unsupported_cells(column)
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return "date"
    return "number" if column.dtype.kind in "fiubm" else None


def text_and_numbers(column: pd.Series) -> tuple[pa.Array, Array | None]:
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


def _without_codes(values: Array, codes: Array) -> Array:
    return np.where(np.isin(values, codes), np.nan, values) if len(codes) else values


def _stored_values(column: pd.Series, zone: str | None, describe: numerals.DescribeCell) -> Array:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind not in "Mm":
        return column.to_numpy(np.float64, na_value=np.nan)
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pa.array(column).to_pandas(date_as_object=False)
    if column.dtype.kind == "M" and column.dt.tz is None:
        return dates.local_days(column, zone, describe)
    return dates.days(column)


def _refuse_second_table(
    chunk: Chunk, text: pa.Array, reading: Reading, describe: numerals.DescribeCell
) -> None:
    """Name the cause, if a word in a file's column of numbers or dates heads another table.

    It does if it is a column's name. It seems to if its row has no number or date, and either
    stands apart from the rows above or has different words in two such columns.
    """
    if chunk.lines is None:
        return
    is_value, is_word = _values_and_words(text, reading)
    if not is_word.any():
        return
    names = {*map(fold_case, chunk.frame.columns)}
    for word in text.filter(is_word).unique().to_pylist():
        if fold_case(word) in names:
            raise repeated_header(chunk.where(text.index(word).as_py())) from None
    row = int(is_word.argmax())
    cells = chunk.frame.iloc[row].dropna().map(label_of)
    values, words = _values_and_words(pa.array(cells, pa.string()), reading)
    numeric = {name for name, kind in reading.kinds.items() if kind not in CATEGORICAL_KINDS}
    in_numeric = {x for name, x in cells[words].items() if name in numeric}
    gaps = np.diff(chunk.lines[[*np.flatnonzero(is_value[:row])[-2:], row]])
    apart = len(gaps) == 2 and gaps[1] > gaps[0]
    if not values.any() and (apart or len(in_numeric) > 1):
        raise second_table(describe(row)) from None


def _values_and_words(text: pa.Array, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
    """Which cells are numbers or dates, and which are anything else that is not missing."""
    text = numerals.without_missing(text, reading.options, among_numbers=True)
    values = numerals.look_like_numbers(text) | dates.look_like_dates(text)
    return values, np.asarray(text.is_valid()) & ~values


def second_table(found: str) -> MisreadError:
    return MisreadError(
        f"{found}, where a second table or a note seems to start. Give each table its own file, "
        "and delete any notes. If it is a row of data, correct it."
    )


def repeated_header(where: str) -> InputError:
    return InputError(
        f"The header repeats in {where}, as if a second table starts there. Give each table its "
        "own file, or delete that row if they are one table."
    )


def _unsupported_cells(column: pd.Series) -> InputError:
    return InputError(f"Each cell of {column.name!r} must be one real number, date or word.")

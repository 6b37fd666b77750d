"""Frames of pandas, polars and Arrow, alone or one after another."""

import inspect
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from twinreg.common.errors import InputError, listing
from twinreg.tables.chunk import Chunk
from twinreg.tables.sources.source import Advance, Partition, Source, require_columns

TABLES = "a pandas or polars frame, a path, an iterable of frames or a Dask frame"


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def is_columnar(table: Any) -> bool:
    """Whether it is a table of Arrow or polars, whose columns are converted only when used."""
    is_polars = library_of(table) == "polars" and hasattr(table, "lazy")
    return is_polars or isinstance(table, pa.Table | pa.RecordBatch)


def as_frame(table: Any, names: list[str] | None = None) -> pd.DataFrame | None:
    """The table as a pandas frame with string column names, or None if it is not a frame.

    It holds at least the columns named. Later changes to the user's table do not affect it.
    """
    if isinstance(table, pd.DataFrame):
        frame = table.copy(deep=False)
    elif isinstance(table, pa.Table | pa.RecordBatch):
        frame = from_arrow(table if names is None else table.select(names))
    elif is_columnar(table):
        import polars as pl

        table = table.lazy().select(pl.all() if names is None else pl.selectors.by_name(names))
        frame = from_arrow(table.cast({pl.Int128: pl.Decimal(38, 0)}).collect().to_arrow())
        for name, dtype in table.collect_schema().items():
            if isinstance(dtype, pl.Enum):  # Older polars does not tell Arrow the order.
                frame[name] = frame[name].cat.set_categories(dtype.categories.to_list())
    elif (isinstance(table, Mapping) and not hasattr(table, "toarray")) or (
        isinstance(table, np.ndarray) and table.dtype.names
    ):
        frame = _from_columns(table)
    else:
        return None
    if frame.columns.inferred_type != "string":
        frame.columns = [str(name) for name in frame.columns]
    return frame


def from_arrow(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Convert to pandas. Categories with no declared order are sorted."""
    try:
        frame = table.to_pandas(date_as_object=False, ignore_metadata=True, use_threads=False)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"One of {listing(table.schema.names)} cannot be read: {error}") from None
    from_pandas = pandas_types(table.schema)
    for j, (name, kind) in enumerate(zip(table.schema.names, table.schema.types, strict=True)):
        if kind in (pa.int64(), pa.uint64()) and table.column(j).null_count:
            # As floats, long identifiers would merge.
            frame.isetitem(j, pd.arrays.ArrowExtensionArray(table.column(j)))
        if not pa.types.is_dictionary(kind):
            if from_pandas.get(name) == "categorical":  # Parquet restores only those of text.
                frame.isetitem(j, frame.iloc[:, j].astype("category"))
        elif not kind.ordered and not from_pandas:
            column = frame.iloc[:, j].cat
            frame.isetitem(j, column.reorder_categories(column.categories.sort_values()))
    return frame


def pandas_types(schema: pa.Schema) -> dict[str, str]:
    """The type of each column in the pandas frame that the table was made from, if any."""
    return _pandas_types((schema.metadata or {}).get(b"pandas", b"{}"))


@lru_cache(maxsize=4)
def _pandas_types(metadata: bytes) -> dict[str, str]:
    return {c["name"]: c["pandas_type"] for c in json.loads(metadata).get("columns", [])}


def _column_names(table: Any) -> list[str]:
    if not is_columnar(table):
        return table.columns.tolist()
    return table.collect_schema().names() if library_of(table) == "polars" else table.schema.names


def _from_columns(columns: Any) -> pd.DataFrame:
    try:
        one_row = isinstance(columns, Mapping) and not any(map(np.ndim, columns.values()))
        return pd.DataFrame([columns] if one_row else columns, copy=True)
    except (ValueError, TypeError) as error:
        raise InputError(f"The columns make no table: {error}.") from None


class Frames(Source):
    """An iterable of frames, or a function that returns one afresh for each pass."""

    def __init__(self, frames: Iterable[Any] | Callable[[], Any], small: bool = False) -> None:
        self._frames, self.small = frames, small
        opened = self._open()
        self.repeatable = not isinstance(frames, Iterator | pa.RecordBatchReader)
        self.size = len(frames) if isinstance(frames, Sequence) else None
        if (first := next(opened, None)) is None:
            raise InputError("The iterable holds no frames, or has been used up. Pass a new one.")
        self._first = self._checked(first)
        self.columns = _column_names(self._first)
        self._unread: Iterator[Any] | None = chain([self._first], opened)

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        return [partial(self._read, names)]

    def peek[T](self, names: list[str], function: Callable[[Chunk], T]) -> Generator[T]:
        yield function(Chunk(as_frame(self._first, names or self.columns[:1])))
        if self.repeatable:
            yield from map(function, islice(self.chunks(names), 1, None))

    def _open(self) -> Iterator[Any]:
        frames: Any = self._frames
        if callable(frames):
            try:
                inspect.signature(frames).bind()
            except (TypeError, ValueError):
                raise InputError(
                    "A function that gives the table must take no arguments."
                ) from None
            frames = frames()
        if not isinstance(frames, Iterable):
            raise InputError(f"The table must be {TABLES}, not {type(frames).__name__}.")
        return iter(frames)

    @staticmethod
    def _checked(table: Any) -> Any:
        if (frame := table if is_columnar(table) else as_frame(table)) is None:
            raise InputError(f"The table must be {TABLES}, not a series of {type(table).__name__}.")
        return frame

    def _read(self, names: list[str], advance: Advance) -> Iterator[Chunk]:
        if self._unread is None and not self.repeatable:
            raise exhausted_iterator()
        tables, self._unread = self._unread or self._open(), None
        start = 0
        for number, table in enumerate(tables, 1):
            checked = self._checked(table)
            require_columns(names, columns := _column_names(checked), f"Frame {number}")
            frame = as_frame(checked, names or columns[:1])  # One is needed to count the rows.
            assert frame is not None
            if not isinstance(table, pd.DataFrame):
                frame.index = pd.RangeIndex(start, start + len(frame))
            yield Chunk(frame, start)
            start += len(frame)
            advance(1)


def exhausted_iterator() -> InputError:
    return InputError(
        "This needs the rows again, but they came from an iterator, which can be read only once. "
        "Pass a list of frames, a path, or a function that returns a new iterator."
    )

"""Frames of pandas, polars and Arrow, alone or one after another."""

import inspect
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from twinreg.common.errors import InputError
from twinreg.tables.chunk import Chunk, Notation
from twinreg.tables.sources.source import Advance, Partition, Source, require_columns

TABLES = "a pandas or polars frame, a path, an iterable of frames or a Dask frame"


def library_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def as_frame(table: Any) -> pd.DataFrame | None:
    """The table as a pandas frame with string column names, or None if it is not a frame.

    Later changes to the user's table do not affect the result.
    """
    if isinstance(table, pd.DataFrame):
        frame = table.copy(deep=False)
    elif isinstance(table, pa.Table | pa.RecordBatch):
        frame = from_arrow(table)
    elif library_of(table) == "polars" and hasattr(table, "lazy"):
        import polars as pl

        frame = from_arrow(table.lazy().cast({pl.Int128: pl.Float64}).collect().to_arrow())
        for name, dtype in table.collect_schema().items():
            if isinstance(dtype, pl.Enum):  # Older polars does not tell Arrow the order.
                frame[name] = frame[name].cat.set_categories(dtype.categories.to_list())
    elif isinstance(table, Mapping) or (isinstance(table, np.ndarray) and table.dtype.names):
        frame = _from_columns(table)
    else:
        return None
    if frame.columns.inferred_type != "string":
        frame.columns = [str(name) for name in frame.columns]
    return frame


def from_arrow(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Convert to pandas. Categories with no declared order are sorted."""
    frame = table.to_pandas(date_as_object=False, ignore_metadata=True, use_threads=False)
    for j, kind in enumerate(table.schema.types):
        if pa.types.is_dictionary(kind) and not kind.ordered and not table.schema.pandas_metadata:
            column = frame.iloc[:, j].cat
            frame.isetitem(j, column.reorder_categories(column.categories.sort_values()))
    return frame


def _from_columns(columns: Any) -> pd.DataFrame:
    try:
        one_row = isinstance(columns, Mapping) and not any(map(np.ndim, columns.values()))
        return pd.DataFrame([columns] if one_row else columns, copy=True)
    except (ValueError, TypeError) as error:
        raise InputError(f"The columns make no table: {error}.") from None


class Frames(Source):
    """An iterable of frames, or a function that returns one afresh for each pass."""

    def __init__(self, frames: Iterable[Any] | Callable[[], Any], notation: Notation) -> None:
        self.notation, self._frames = notation, frames
        opened = self._open()
        self.repeatable = not isinstance(frames, Iterator | pa.RecordBatchReader)
        self.size = len(frames) if isinstance(frames, Sequence) else None
        if (first := next(opened, None)) is None:
            raise InputError("The iterable holds no frames, or has been used up. Pass a new one.")
        self._first = self._checked(first)
        self.columns = self._first.columns.tolist()
        self._unread: Iterator[Any] | None = chain([self._first], opened)

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        return [partial(self._read, names)]

    def peek[T](self, names: list[str], function: Callable[[Chunk], T]) -> Generator[T]:
        if len(self._first) or not self.repeatable:
            yield function(Chunk(self._first, self.notation))
        if self.repeatable:
            yield from super().peek(names, function)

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
    def _checked(table: Any) -> pd.DataFrame:
        if (frame := as_frame(table)) is None:
            raise InputError(f"The table must be {TABLES}, not a series of {type(table).__name__}.")
        return frame

    def _read(self, names: list[str], advance: Advance) -> Iterator[Chunk]:
        if self._unread is None and not self.repeatable:
            raise exhausted_iterator()
        tables, self._unread = self._unread or self._open(), None
        start = 0
        for number, table in enumerate(tables, 1):
            frame = self._checked(table)
            require_columns(names, frame.columns.tolist(), f"Frame {number}")
            if not isinstance(table, pd.DataFrame):
                frame.index = pd.RangeIndex(start, start + len(frame))
            yield Chunk(frame, self.notation, start)
            start += len(frame)
            advance(1)


def exhausted_iterator() -> InputError:
    return InputError(
        "This needs the rows again, but they came from an iterator, which can be read only once. "
        "Pass a list of frames, a path, or a function that returns a new iterator."
    )

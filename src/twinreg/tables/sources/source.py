"""The base class of tables that are read in chunks, and helpers that all of them use."""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, suggestion
from twinreg.common.limits import MAX_COLUMNS, MAX_DENSE_COLUMNS
from twinreg.common.progress import progress
from twinreg.tables.chunk import Chunk
from twinreg.tables.options import legacy, option

type Advance = Callable[[float], None]
type Partition = Callable[[Advance], Iterable[Chunk]]
"""A function that reads one part of a table, on any thread or machine, and reports progress."""

_CHUNK_CELLS = 1 << 21
_DESCRIPTION = """columns paths label_columns text_or_sheet encoding delimiter expects_point
    decimal_in_head"""


def rows_per_chunk(width: int) -> int:
    """A chunk size that bounds memory and keeps the merging of sufficient statistics cheap."""
    return max(_CHUNK_CELLS // (width + 1), min(8 * width, 16 * _CHUNK_CELLS // (width + 1)), 1)


def merged[T](parts: Iterable[T | None], merge: Callable[[T, T], T]) -> T | None:
    """Merge in order and in a balanced tree, holding few parts at once. None stands for no rows."""
    stack: list[tuple[int, T]] = []
    for part in parts:
        if part is not None:
            size = 1
            while stack and stack[-1][0] == size:
                size, part = 2 * size, merge(stack.pop()[1], part)
            stack.append((size, part))
    total = None
    for _, earlier in reversed(stack):
        total = earlier if total is None else merge(earlier, total)
    return total


def require_columns(
    names: Iterable[str], columns: Sequence[str], table: str = "The table", note: str = ""
) -> None:
    counts = Counter(columns)
    for name in names:
        if counts[name] == 0:
            raise InputError(f"{table} has no column {name!r}. {suggestion(name, columns)}{note}")
        if counts[name] > 1:
            raise InputError(f"{table} has {counts[name]} columns called {name!r}. Rename one.")


def require_few_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"The design has more than {MAX_COLUMNS:,} columns. Use fewer predictors, levels or "
            "interactions."
        )


def require_room(n: int, p: int) -> None:
    """Refuse a design whose factor, min(n, p) × p, would be too large."""
    if min(n, p) > MAX_DENSE_COLUMNS:
        raise InputError(
            f"The design has {p:,} columns and at least {n:,} rows, but one of the two must be at "
            f"most {MAX_DENSE_COLUMNS:,}. Use fewer predictors or levels."
        )


class Source:
    """A table that is read in chunks.

    Attributes:
        columns: its columns' names.
        length: the number of rows, where that is known before they are read.
        size: the total for the progress bar, in the units that its partitions report, if known.
        index: the labels of all its rows, if the user gave it any.
        paths: the file that it is read from, or the folder and its files.
        label_columns: those that only label the rows, as a saved index does.
        text_or_sheet, encoding, delimiter, expects_point: as in a Reading.
        decimal_in_head: the decimal mark that the first rows show in any column.
        keeps_blank_rows: whether a file's row of empty cells counts as a row.
        small: whether its columns are to be held in memory.
        held_from: the source with all the columns, if only some are held here.
        repeatable: whether it can be read more than once.
        knows_positions: whether every chunk's `start` is its position in the whole table.
    """

    columns: list[str]
    length: int | None = None
    size: float | None = None
    index: pd.Index | None = None
    paths: tuple[Path, ...] = ()
    label_columns: Collection[str] = ("",)
    text_or_sheet = False
    encoding: str | None = None
    delimiter: str | None = None
    expects_point = True
    decimal_in_head: str | None = None
    keeps_blank_rows = False
    small = False
    in_memory = False
    held_from: "Source | None" = None
    repeatable = True
    knows_positions = True

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        """The table's partitions, in order. Each chunk holds at least the columns named."""
        raise NotImplementedError

    def require(self, names: Collection[str]) -> None:
        note = ""
        if encoding := legacy(self.encoding):
            note = (
                f" It was read as {encoding}: name any other, as in {option('encoding', 'cp1250')}."
            )
        require_columns(names, self.columns, note=note)

    def held(self, names: list[str]) -> "Source":
        """A small source with these columns in memory. The others are never converted."""
        if not self.small:
            return self
        chunks = list(self.chunks(names)) or [Chunk(pd.DataFrame(columns=names))]
        chunk = chunks[0]
        if len(chunks) > 1:
            frame = pd.concat(part.frame for part in chunks)
            frame = frame.astype(dict.fromkeys(chunk.frame.select_dtypes("category"), "category"))
            lines = [part.lines for part in chunks if part.lines is not None]
            chunk = Chunk(frame, 0, np.hstack(lines) if lines else None)
        held = InMemory(chunk).described_as(self)
        held.held_from = self
        return held

    def described_as(self, other: "Source") -> Self:
        """Copy the other's column names, paths and text format."""
        for name in _DESCRIPTION.split():
            setattr(self, name, getattr(other, name))
        return self

    def chunks(self, names: list[str], label: str = "Reading") -> Generator[Chunk]:
        with progress(label, self.size) as advance:
            for partition in self.partitions(names):
                yield from partition(advance)

    def peek[T](self, names: list[str], function: Callable[[Chunk], T]) -> Generator[T]:
        """Apply a function lazily to the first chunks, without consuming a one-pass source."""
        yield from map(function, self.chunks(names))

    def map_reduce[T](
        self, names: list[str], compute: Callable[[Chunk], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        """One pass: apply `compute` to each chunk, perhaps in parallel, and merge the results."""
        with closing(self.chunks(names)) as chunks:  # Or an error would leave the progress bar up.
            return merged(map(compute, chunks), merge)


class InMemory(Source):
    """A table of one chunk."""

    in_memory = True

    def __init__(self, chunk: Chunk, labelled: bool = False) -> None:
        self.chunk, self.length = chunk, len(chunk)
        self.columns = chunk.frame.columns.tolist()
        self.index = chunk.frame.index if labelled else None

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        return [lambda advance: [self.chunk]]

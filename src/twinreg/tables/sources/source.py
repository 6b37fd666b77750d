"""The base class of tables that are read in chunks, and helpers that all of them use."""

from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd

from twinreg.common.errors import InputError, suggestion
from twinreg.common.limits import MAX_COLUMNS
from twinreg.common.progress import progress
from twinreg.tables.chunk import Chunk, Notation
from twinreg.tables.columns import Kind, kinds_in

type Advance = Callable[[float], None]
type Partition = Callable[[Advance], Iterable[Chunk]]
"""A function that reads one part of a table, on any thread or machine, and reports progress."""

_CHUNK_CELLS = 1 << 21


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


def require_columns(names: Iterable[str], columns: Sequence[str], table: str = "The table") -> None:
    counts = Counter(columns)
    for name in names:
        if counts[name] == 0:
            raise InputError(f"{table} has no column {name!r}. {suggestion(name, columns)}")
        if counts[name] > 1:
            raise InputError(f"{table} has {counts[name]} columns called {name!r}. Rename one.")


def require_few_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"The design has more than {MAX_COLUMNS:,} columns. Use fewer predictors, levels or "
            "interactions."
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
        repeatable: whether it can be read more than once.
        knows_positions: whether every chunk's `start` is its position in the whole table.
    """

    columns: list[str]
    notation: Notation
    length: int | None = None
    size: float | None = None
    index: pd.Index | None = None
    paths: tuple[Path, ...] = ()
    label_columns: Collection[str] = ("",)
    in_memory = False
    repeatable = True
    knows_positions = True

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        """The table's partitions, in order. Each chunk holds at least the columns named."""
        raise NotImplementedError

    def require(self, names: Collection[str]) -> None:
        require_columns(names, self.columns)

    def chunks(self, names: list[str], label: str = "Reading") -> Iterator[Chunk]:
        with progress(label, self.size) as advance:
            for partition in self.partitions(names):
                yield from partition(advance)

    def peek[T](self, names: list[str], function: Callable[[Chunk], T]) -> Generator[T]:
        """Apply a function lazily to the first chunks, without consuming a one-pass source."""
        yield from map(function, self.chunks(names))

    def infer_kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        """The kind of each column, from the first chunk in which it has values."""
        names = list(dict.fromkeys(names))
        only_chunk = self.in_memory or not self.repeatable
        found: dict[str, Kind] = {}
        with closing(
            self.peek(names, partial(kinds_in, names=names, nan_is_number=only_chunk))
        ) as by_chunk:
            for kinds in by_chunk:
                found = kinds | found
                if len(found) == len(names):
                    break
        return {name: found.get(name, "number") for name in names}

    def map_reduce[T](
        self, names: list[str], compute: Callable[[Chunk], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        """One pass: apply `compute` to each chunk, perhaps in parallel, and merge the results."""
        return merged(map(compute, self.chunks(names)), merge)


class InMemory(Source):
    """A table of one chunk."""

    in_memory = True

    def __init__(self, chunk: Chunk, labelled: bool = False) -> None:
        self.chunk, self.notation, self.length = chunk, chunk.notation, len(chunk)
        self.columns = chunk.frame.columns.tolist()
        self.index = chunk.frame.index if labelled else None

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        return [lambda advance: [self.chunk]]

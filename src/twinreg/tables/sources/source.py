"""Where rows come from: a table that is read in chunks."""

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
type Piece = Callable[[Advance], Iterable[Chunk]]
"""Reads one part of a table, on any thread or machine, and reports how far it has come."""

_CHUNK_CELLS = 1 << 21


def rows_per_chunk(width: int) -> int:
    """Few enough to take little memory, yet so many that merging their statistics is cheap."""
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
    """A table.

    Attributes:
        columns: its columns' names.
        length: the number of rows, where that is known before they are read.
        size: the total of what its pieces report as they advance, if known.
        index: the labels of all its rows, if the user gave it any.
        paths: the file that it is read from, or the folder and its files.
        label_columns: those that only label the rows, as a saved index does.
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

    def pieces(self, names: list[str]) -> Sequence[Piece]:
        """The table in order. Each chunk holds at least the columns named."""
        raise NotImplementedError

    def require(self, names: Collection[str]) -> None:
        require_columns(names, self.columns)

    def chunks(self, names: list[str], label: str = "Reading") -> Iterator[Chunk]:
        with progress(label, self.size) as advance:
            for piece in self.pieces(names):
                yield from piece(advance)

    def glimpses[T](self, names: list[str], look: Callable[[Chunk], T]) -> Generator[T]:
        """Look at one chunk after another, for as long as the caller asks, and use none up."""
        yield from map(look, self.chunks(names))

    def infer_kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        """The kind of each column, from the first chunk in which it has values."""
        names = list(dict.fromkeys(names))
        only_chunk = self.in_memory or not self.repeatable
        found: dict[str, Kind] = {}
        with closing(
            self.glimpses(names, partial(kinds_in, names=names, trusting=only_chunk))
        ) as by_chunk:
            for kinds in by_chunk:
                found = kinds | found
                if len(found) == len(names):
                    break
        return {name: found.get(name, "number") for name in names}

    def fold[T](
        self, names: list[str], work: Callable[[Chunk], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        """One pass: work on each chunk wherever it lies, and merge the results."""
        return merged(map(work, self.chunks(names)), merge)


class InMemory(Source):
    """A table of one chunk."""

    in_memory = True

    def __init__(self, chunk: Chunk, labelled: bool = False) -> None:
        self.chunk, self.notation, self.length = chunk, chunk.notation, len(chunk)
        self.columns = chunk.frame.columns.tolist()
        self.index = chunk.frame.index if labelled else None

    def pieces(self, names: list[str]) -> Sequence[Piece]:
        return [partial(_only, self.chunk)]


def _only(chunk: Chunk, advance: Advance) -> list[Chunk]:
    return [chunk]

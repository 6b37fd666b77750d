"""Passes over the usable rows of a source, with the count of those left out."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from twinreg.common.errors import InputError, NotFiniteError, warn
from twinreg.tables.chunk import Chunk
from twinreg.tables.dropped import Dropped
from twinreg.tables.reader import Reader
from twinreg.tables.reading import Reading
from twinreg.tables.selection import Selection
from twinreg.tables.sources.source import InMemory, merged
from twinreg.tables.typed_chunk import TypedChunk


class SinglePassError(Exception):
    """A pass before the fit was asked of a source that can be read only once."""


class _Counted(NamedTuple):
    """A result, with the counts of the rows used for it and dropped."""

    used: int
    dropped: Dropped
    result: Any


class Scanner:
    """Reads the selected columns of a source, as many times as needed.

    The first complete pass counts the rows and warns of incomplete ones. Later passes must agree.

    Attributes:
        used: the number of usable rows, or None before the first pass.
    """

    def __init__(self, reader: Reader, selection: Selection) -> None:
        self.reader, self.source, self.selection = reader, reader.source, selection
        self.used: int | None = None
        self.dropped = Dropped()
        self.warns = True

    @cached_property
    def all_rows(self) -> TypedChunk:
        """Every row of a source in memory."""
        assert isinstance(self.source, InMemory)
        return self.selection.read(self.reader.reading, self.source.chunk)

    @cached_property
    def usable_rows(self) -> TypedChunk:
        """The usable rows of a source in memory."""
        if self.used == len(self.all_rows):
            return self.all_rows
        typed, dropped = self.selection.usable(self.all_rows)
        self.record_counts(len(typed), dropped)
        return typed

    def typed_chunks(self) -> Iterator[TypedChunk]:
        if self.source.in_memory:
            yield self.usable_rows
            return
        used, dropped = 0, Dropped()
        for typed, left_out in map(self.selection.usable, self.reader.each(self.selection.read)):
            used, dropped = used + len(typed), dropped + left_out
            if len(typed):
                yield typed
        self.record_counts(used, dropped)

    def map_reduce[T](
        self,
        compute: Callable[[TypedChunk], T],
        merge: Callable[[T, T], T],
        detects_missing: bool = False,
    ) -> T:
        """Apply `compute` to the usable rows of each chunk, and merge the results.

        `detects_missing` promises that `compute` raises NotFiniteError on a missing value. A chunk
        is then searched for incomplete rows only after that error, which saves a scan.
        """
        if self.source.in_memory:
            skip_search = detects_missing and self.used is None
            if skip_search and (result := _if_complete(compute, self.all_rows)) is not None:
                self.record_counts(len(self.all_rows), Dropped())
                return result
            return compute(self.usable_rows)
        on_chunk = partial(_compute_on_chunk, self.selection, compute, detects_missing)
        counted = self.reader.map_reduce(on_chunk, partial(_add, merge))
        counted = counted or _Counted(0, Dropped(), None)
        self.record_counts(counted.used, counted.dropped)
        return counted.result

    def preliminary_pass[T](
        self, compute: Callable[[TypedChunk], T], merge: Callable[[T, T], T]
    ) -> T:
        """`map_reduce` before the fit's own pass, so the source must be repeatable."""
        if not self.source.repeatable:
            raise SinglePassError
        return self.map_reduce(compute, merge)

    def record_counts(self, used: int, dropped: Dropped) -> None:
        total = used + dropped.total
        if self.used is not None:
            if (used, dropped) != (self.used, self.dropped):
                raise InputError(
                    f"The table gave {self.used:,} usable rows at first, and now gives {used:,}. "
                    "It must give the same rows each time that it is read."
                )
            return
        self.selection.require_length(total)
        if total == 0:
            raise InputError("The data have no rows.")
        if used == 0:
            causes = [dropped.causes(), "the others have weight 0" * bool(dropped.zero_weight)]
            reason = "; ".join(filter(None, causes)) if dropped.incomplete else "all have weight 0"
            raise InputError(f"None of the {total:,} rows can be used: {reason}.")
        self.used, self.dropped = used, dropped
        if dropped.incomplete and self.warns:
            warn(
                f"Dropped {dropped.incomplete:,} of {total:,} rows as incomplete: "
                f"{dropped.causes()}."
            )


def _if_complete[T](compute: Callable[[TypedChunk], T], typed: TypedChunk) -> T | None:
    """`compute` on all the rows, or None if some must be dropped first."""
    if len(typed) and (typed.weights is None or (typed.weights > 0).all()):
        with suppress(NotFiniteError):
            return compute(typed)
    return None


def _compute_on_chunk(
    selection: Selection,
    compute: Callable[[TypedChunk], Any],
    detects_missing: bool,
    reading: Reading,
    chunk: Chunk,
) -> _Counted:
    typed = selection.read(reading, chunk)
    if detects_missing and (result := _if_complete(compute, typed)) is not None:
        return _Counted(len(typed), Dropped(), result)
    typed, dropped = selection.usable(typed)
    return _Counted(len(typed), dropped, compute(typed) if len(typed) else None)


def _add(merge: Callable[[Any, Any], Any], first: _Counted, second: _Counted) -> _Counted:
    result = merged([first.result, second.result], merge)
    return _Counted(first.used + second.used, first.dropped + second.dropped, result)

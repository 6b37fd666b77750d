"""Passes over the usable rows of a source, with the count of those left out."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

from twinreg.common.errors import InputError, NotFiniteError, warn
from twinreg.tables.block import Block, Intake
from twinreg.tables.chunk import Chunk
from twinreg.tables.dropped import Dropped
from twinreg.tables.sources.source import InMemory, Source, merged


class SinglePassError(Exception):
    """A pass before the fit was asked of a source that can be read only once."""


class _Tally(NamedTuple):
    used: int
    dropped: Dropped
    result: Any


class Reading:
    """The first pass to finish counts the rows, and warns of the incomplete ones."""

    def __init__(self, source: Source, intake: Intake) -> None:
        self.source, self.intake = source, intake
        self.used: int | None = None
        self.dropped = Dropped()
        self.warns = True

    @cached_property
    def unchecked(self) -> Block:
        """Every row of a source in memory."""
        assert isinstance(self.source, InMemory)
        return self.intake.read(self.source.chunk)

    @cached_property
    def whole(self) -> Block:
        """The usable rows of a source in memory."""
        if self.used == len(self.unchecked):
            return self.unchecked
        block, dropped = self.intake.usable(self.unchecked)
        self.count(len(block), dropped)
        return block

    def blocks(self) -> Iterator[Block]:
        if self.source.in_memory:
            yield self.whole
            return
        used, dropped = 0, Dropped()
        for chunk in self.source.chunks(list(self.intake.kinds)):
            block, left_out = self.intake.usable(self.intake.read(chunk))
            used, dropped = used + len(block), dropped + left_out
            if len(block):
                yield block
        self.count(used, dropped)

    def fold[T](
        self, measure: Callable[[Block], T], merge: Callable[[T, T], T], notices_gaps: bool = False
    ) -> T:
        """Measure each block of usable rows where it lies, and merge the measurements.

        If `measure` notices gaps, by raising NotFiniteError, a block is searched only after that.
        """
        if self.source.in_memory:
            hopeful = notices_gaps and self.used is None
            if hopeful and (result := _if_complete(measure, self.unchecked)) is not None:
                self.count(len(self.unchecked), Dropped())
                return result
            return measure(self.whole)
        work, add = partial(_tally, self.intake, measure, notices_gaps), partial(_add, merge)
        tally = self.source.fold(list(self.intake.kinds), work, add) or _Tally(0, Dropped(), None)
        self.count(tally.used, tally.dropped)
        return tally.result

    def survey[T](self, measure: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """A fold that leaves the rows to be read again."""
        if not self.source.repeatable:
            raise SinglePassError
        return self.fold(measure, merge)

    def count(self, used: int, dropped: Dropped) -> None:
        total = used + dropped.total
        if self.used is not None:
            if (used, dropped) != (self.used, self.dropped):
                raise InputError(
                    f"The table gave {self.used:,} usable rows at first, and now gives {used:,}. "
                    "It must give the same rows each time that it is read."
                )
            return
        self.intake.require_length(total)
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


def _if_complete[T](measure: Callable[[Block], T], block: Block) -> T | None:
    if len(block) and (block.weights is None or (block.weights > 0).all()):
        with suppress(NotFiniteError):
            return measure(block)
    return None


def _tally(intake: Intake, measure: Callable[[Block], Any], hopeful: bool, chunk: Chunk) -> _Tally:
    block = intake.read(chunk)
    if hopeful and (result := _if_complete(measure, block)) is not None:
        return _Tally(len(block), Dropped(), result)
    block, dropped = intake.usable(block)
    return _Tally(len(block), dropped, measure(block) if len(block) else None)


def _add(merge: Callable[[Any, Any], Any], first: _Tally, second: _Tally) -> _Tally:
    result = merged([first.result, second.result], merge)
    return _Tally(first.used + second.used, first.dropped + second.dropped, result)

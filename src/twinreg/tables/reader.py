"""Deciding how to read a source, and making passes over it with that Reading."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial

from twinreg.common.errors import warn
from twinreg.tables import dates, numerals, survey
from twinreg.tables.chunk import Chunk
from twinreg.tables.options import ReadOptions, option
from twinreg.tables.reading import CATEGORICAL_KINDS, MIXED_OFFSETS, Kind, MisreadError, Reading
from twinreg.tables.sources.source import Source
from twinreg.tables.survey import Survey, Tally

type Convert[T] = Callable[[Reading, Chunk], T]


class ReadingChangedError(Exception):
    """All the rows give another reading than the first did, so the work must start again."""


class _ContradictionError(MisreadError):
    """A chunk can be read, but would not give the reading that was assumed."""


class Reader:
    """Some columns of a source, with the one Reading under which every chunk is converted.

    A table in memory is surveyed whole. A stream's reading is assumed from its first rows. If a
    later chunk does not fit it, all the rows are surveyed, so an ordinary stream needs no pass
    for this.

    Attributes:
        precisions: the relative rounding error of each column of floats with under 64 bits.
    """

    reading: Reading

    def __init__(
        self,
        source: Source,
        stated: Mapping[str, Kind | None],
        options: ReadOptions,
        fitted: Reading | None = None,
        response: str | None = None,
    ) -> None:
        """`stated` names the columns, with any kinds that are given. `fitted` is a fit's."""
        source.require(stated)
        self._response = response
        self.names, self._stated, self._options = list(stated), stated, options
        self.source, self._fitted = source.held(self.names), fitted
        only_chunk = self.source.in_memory or not source.repeatable
        self._survey = partial(Survey.of, stated, options, source.text_or_sheet, only_chunk)
        head, self._assumed = Survey(), not source.repeatable
        with closing(self.source.peek(self.names, self._survey)) as surveys:
            for found in surveys:
                head = head + found if head.tallies else found
                if only_chunk or self._unproven_grouping(head):
                    continue
                if all(
                    survey.is_conclusive(head.tallies[name], kind, options)
                    for name, kind in stated.items()
                ):
                    self._assumed = True
                    break
        self._adopt(head, whole=only_chunk or not self._assumed)

    def map_reduce[T](self, convert: Convert[T], merge: Callable[[T, T], T]) -> T | None:
        """One pass. After a ReadingChangedError, which comes at most once, call it again."""
        try:
            result = self.source.map_reduce(self.names, self._checked(convert), merge)
        except MisreadError as error:
            if self._survey_all(error):
                raise ReadingChangedError from None
            return self.map_reduce(convert, merge)
        self._assumed = False
        return result

    def each[T](self, convert: Convert[T], label: str = "Reading") -> Iterator[T]:
        """One pass in order. A new reading is taken only if it leaves earlier chunks the same."""
        with closing(self.source.chunks(self.names, label)) as chunks:
            for chunk in chunks:
                try:
                    result = self._checked(convert)(chunk)
                except MisreadError as error:
                    old = self.reading
                    if self._survey_all(error) and not _earlier_chunks_agree(
                        old, self.reading, chunk
                    ):
                        self.reading, self._assumed = old, True
                        raise
                    result = convert(self.reading, chunk)
                yield result
        self._assumed = False

    def _checked[T](self, convert: Convert[T]) -> Callable[[Chunk], T]:
        if not self._assumed or self._fitted:
            return partial(convert, self.reading)
        return partial(_confirm_and_convert, self._head, convert, self.reading)

    def _survey_all(self, error: MisreadError) -> bool:
        """Take the reading that all the rows give, and say whether it is new.

        The error is raised again if there is no other reading that could remove it.
        """
        if not (self._assumed and self.source.repeatable):
            raise error
        assumed = self.reading
        found = self.source.map_reduce(self.names, self._survey, Survey.__add__)
        self._adopt(found or Survey(), whole=True)
        self._assumed = False
        if self.reading == assumed and not isinstance(error, _ContradictionError):
            raise error
        return self.reading != assumed

    def _unproven_grouping(self, found: Survey) -> str | None:
        """The thousands mark in cells such as 1.234, if only unused columns show it to be one."""
        decimal = self.source.decimal_in_head
        if decimal is None or self._options.decimal or numerals.proven_mark(found.marks):
            return None
        grouping = "." if decimal == "," else ","
        return grouping if found.marks[f"1{grouping}234"] else None

    def _adopt(self, found: Survey, whole: bool) -> None:
        """Set the reading from the options, and else from the survey.

        What neither decides is taken from the fit or a default, but only if the survey is of the
        `whole` table, since otherwise a later row may yet decide it.
        """
        source, options, fitted = self.source, self._options, self._fitted or Reading({})
        kinds: dict[str, Kind] = {}
        orders, zones, self._head, nothing = {}, dict(fitted.zones), {}, Counter[str]()
        for name, stated in self._stated.items():
            tally = found.tallies.get(name, nothing)
            kinds[name] = survey.settled_kind(name, tally, stated)
            if name == self._response and kinds[name] in CATEGORICAL_KINDS:
                kinds[name] = "number"  # The error then names a cell that is not a number.
            if kinds[name] != "number":
                self._head[name] = tally
            if kinds[name] == "date":
                usual = fitted.date_orders.get(name) or dates.usual_order(tally)
                if order := options.date_order or dates.proven_order(tally) or (whole and usual):
                    orders[name] = order
                if not self._fitted and (seen := survey.recorded(tally, "zone")):
                    zones[name] = seen[0] if len(seen) == 1 else MIXED_OFFSETS
        decimal = options.decimal or numerals.proven_mark(found.marks) or source.decimal_in_head
        if grouping := self._unproven_grouping(found):
            warn(
                f"Numbers such as 1{grouping}234 are read as thousands, because a column that is "
                f"not used has the decimal mark {decimal!r}. If they are decimals, pass "
                f"{option('decimal', grouping)}."
            )
        # Between commas, 1.234 has a decimal point whatever the fit's table had.
        point = source.expects_point and (fitted.decimal != "," or source.delimiter == ",")
        if decimal is None and whole and not (point and found.marks["1.234"]):
            decimal = fitted.decimal
        if decimal is None and whole and point and found.marks.keys() == {"1.234"}:
            decimal = "."
        folds_by_default = source.text_or_sheet or fitted.folds_case
        self.precisions = found.precisions
        self.reading = Reading(
            kinds,
            options,
            source.text_or_sheet,
            source.encoding,
            source.delimiter,
            decimal,
            point,
            options.case == "fold" if options.case else folds_by_default,
            orders,
            zones,
        )


def _earlier_chunks_agree(old: Reading, new: Reading, chunk: Chunk) -> bool:
    """Whether the chunks before this one have the same values under both readings."""
    took_points = chunk.start and old.expects_point and old.decimal is None
    return (
        old.kinds == new.kinds
        and old.zones.keys() == new.zones.keys()
        and old.date_orders.items() <= new.date_orders.items()
        and old.decimal in (None, new.decimal)
        and not (took_points and new.decimal == ",")
    )


def _confirm_and_convert[T](
    head: dict[str, Tally], convert: Convert[T], reading: Reading, chunk: Chunk
) -> T:
    """Look for the contradictions that converting the chunk would not reveal."""
    for name, earlier in head.items():
        column, kind, zone = chunk.frame[name], reading.kinds[name], reading.zones.get(name)
        if kind == "date":
            agrees = zone == MIXED_OFFSETS or survey.zones_of(column) <= {zone}
        elif kind == "text" or reading.text_or_sheet:
            found = survey.tally(column, reading.options, reading.text_or_sheet)
            agrees = kind == "label" or survey.kind_of(found) in (None, kind)
            agrees = agrees and not survey.may_be_code(earlier + found)
        else:
            agrees = True
        if len(chunk) and not agrees:
            raise _ContradictionError(
                f"From {chunk.where(0)} on, column {name!r} has another type or time zone than in "
                "the first rows. Give it the same throughout."
            )
    return convert(reading, chunk)

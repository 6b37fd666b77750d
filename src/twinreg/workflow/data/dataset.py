"""The Dataset: a user's data as rows of the design matrix, or as sufficient statistics."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, listing, whole
from twinreg.common.limits import MAX_CELLS
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.formula.evaluation import log_slope
from twinreg.formula.expressions import Call
from twinreg.formula.groups import require_room_for_groups
from twinreg.problem.noise.model import Noise
from twinreg.problem.stats.accumulate import compute_stats, require_workable_sizes
from twinreg.problem.stats.refine import refined
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.tables.dropped import Dropped
from twinreg.tables.options import ReadOptions
from twinreg.tables.reader import ReadingChangedError
from twinreg.tables.reading import CATEGORICAL_KINDS
from twinreg.tables.scanner import Scanner
from twinreg.tables.sources.frames import exhausted_iterator
from twinreg.tables.sources.source import merged, require_room
from twinreg.tables.sources.sparse_input import SparseSelection
from twinreg.tables.typed_chunk import TypedChunk
from twinreg.tables.whole_table import read_rows
from twinreg.workflow.data.extremes import StatsAndExtremes
from twinreg.workflow.data.opening import Opener, open_arrays, open_formulas, open_more

# Past this, a formula's columns are made a chunk at a time, even from a frame in memory.
_MAX_EXPANDED_CELLS = 1 << 27
# The size of the blocks in which a fit builds the basis of a smooth.
_BASIS_CELLS = 1 << 20


class Dataset:
    """The complete rows of positive weight, under a Design.

    An array X is held by reference, and a large file or a stream is read afresh at each pass.
    Frames, y and weights are held as they were when it was opened. A stream's `design` is final
    after its first pass, since late rows may change how the table is read.
    """

    def __init__(self, design: Design, scanner: Scanner, reopen: Opener | None = None) -> None:
        self._reopen = reopen
        self._adopt(design, scanner)

    def _adopt(self, design: Design, scanner: Scanner) -> None:
        self.design: Design = design
        self._scanner: Scanner = scanner
        source, width = scanner.source, len(design.names)
        if not (width or design.intercept):
            raise InputError("The model has no predictors and no intercept. Add one or the other.")
        require_room(source.length or 0, width)
        require_room_for_groups(design.groupings, width)
        self.is_sparse: bool = design.is_sparse or isinstance(scanner.selection, SparseSelection)
        small = (source.length or 0) * width <= _MAX_EXPANDED_CELLS
        small |= design.plain and not self.is_sparse
        self.in_memory: bool = source.in_memory and small
        # Sparse rows are cheap to make again, however large the dense ones would be.
        self.at_hand: bool = source.in_memory and (small or self.is_sparse)
        self.repeatable: bool = source.repeatable

    @staticmethod
    def open(
        first: Any,
        second: Any,
        *,
        weights: Any = None,
        intercept: bool = True,
        missing: str = "drop",
        noise: Noise | None = None,
        **read: Any,
    ) -> "Dataset":
        """From (formula, table) or (X, y). `read` holds the fields of `ReadOptions`.

        Every entry point takes both forms, so either form's keywords may arrive in `read`.
        """
        first = _one_of(first, ("formula", "X"), read)
        second = _one_of(second, ("data", "table", "y"), read)
        settings = weights, bool(intercept), missing, ReadOptions.of(read)
        if isinstance(first, str):
            (opener,) = open_formulas([first], second, *settings, noise)
            return Dataset(*opener(), opener)
        if noise is not None:
            raise InputError("noise names columns, so it needs a formula and a table, not X and y.")
        return Dataset(*open_arrays(first, second, *settings))

    @staticmethod
    def open_together(
        formulas: Sequence[str],
        table: Any,
        *,
        weights: Any = None,
        intercept: bool = True,
        missing: str = "drop",
        noise: Noise | None = None,
        **read: Any,
    ) -> list["Dataset"]:
        """One Dataset for each formula, all on the rows that are complete for every one."""
        settings = weights, bool(intercept), missing, ReadOptions.of(read)
        return [
            Dataset(*opener(), opener)
            for opener in open_formulas(formulas, table, *settings, noise)
        ]

    @staticmethod
    def under(
        design: Design,
        data: Any,
        y: Any = None,
        *,
        weights: Any = None,
        missing: str = "drop",
        new_levels: bool = False,
        **read: Any,
    ) -> "Dataset":
        """More rows, as a table or as (X, y), under the design's bases and levels.

        With `new_levels`, the grouping factors take on any levels that these rows add.
        """
        if design.formula is None and y is None and isinstance(data, tuple) and len(data) == 2:
            data, y = data
        return Dataset(*open_more(design, data, y, weights, missing, read, new_levels))

    def __add__(self, other: "Dataset") -> "Dataset":
        """These rows and then the other's, which must have come from `Dataset.under`."""
        return _Joined([*self._parts, *other._parts])

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files and folders that the rows come from."""
        return tuple(path for part in self._parts for path in part._scanner.source.paths)

    @cached_property
    def stats(self) -> SufficientStats:
        if "stats_and_extremes" in vars(self):
            return self.stats_and_extremes.stats
        design = self.design
        if (count := self._basis_blocks) > 1:
            # Every block spans the table, since a range of a sorted column has a singular basis.
            (typed,) = self._typed_chunks()
            parts = in_parallel(lambda k: compute_stats(design.rows(typed[k::count])), range(count))
            return self.with_precision(SufficientStats.merge(parts))
        if self.in_memory and not design.is_sparse and (design.further_factors or not design.plain):
            return self.with_precision(compute_stats(self.rows))
        return self.with_precision(self._summed(compute_stats))

    @property
    def _basis_blocks(self) -> int:
        """Smooths make H many times the size of a table in memory, so a fit builds it in blocks."""
        design = self.design
        if not (self.in_memory and design.smooths) or design.further_factors:
            return 1
        return sum(map(len, self._typed_chunks())) * len(design.names) // _BASIS_CELLS

    @cached_property
    def stats_and_extremes(self) -> StatsAndExtremes:
        """`stats`, and from the same pass the rows that may have the largest leverage."""
        found = self._summed(partial(StatsAndExtremes.of, intercept=self.design.intercept))
        return replace(found, stats=self.with_precision(found.stats))

    def _summed[T: (SufficientStats, StatsAndExtremes)](self, measure: Callable[..., T]) -> T:
        """One pass, which starts again if late rows change how the table is read."""

        def one_pass(design: Design, scanner: Scanner) -> T:
            # If every column read enters the statistics unchanged, a NaN in any is detected there.
            direct = design.plain and not (
                isinstance(design.outcome, Call) or design.further_factors
            )
            direct = direct and {*scanner.selection.others} <= {design.response_column}
            return scanner.map_reduce(
                partial(_measured, measure, design), _add, detects_missing=direct
            )

        try:
            return one_pass(self.design, self._scanner)
        except ReadingChangedError:
            if self._reopen is not None:
                self._adopt(*self._reopen())
            return one_pass(self.design, self._scanner)

    def with_precision(self, stats: SufficientStats) -> SufficientStats:
        """With the rounding of any float32 columns."""
        precision = self.design.precision(self._scanner.reader.precisions)
        return stats if precision is None else replace(stats, precision=precision)

    def refined_stats(self, always: bool) -> SufficientStats:
        """`stats` after iterative refinement, if the rows are in memory. See `refined`."""
        require_workable_sizes(self.stats)
        if not self.in_memory:
            return self.stats
        return refined(self.stats, lambda: self.rows, self.design.intercept, always)

    @property
    def dropped(self) -> Dropped:
        self._count()
        return sum((part._scanner.dropped for part in self._parts), Dropped())

    def chunks(self, sparse: bool = False) -> Iterator[Rows]:
        """With `sparse`, the caller can take an H that is a CSR array."""
        if self.in_memory and not (sparse and self.is_sparse):
            return iter([self.rows])
        blocks = (x for typed in self._typed_chunks() for x in self.design.slices(typed, sparse))
        return (self.design.rows(block, sparse) for block in blocks)

    def spaced_rows(self, step: int) -> Rows:
        """Every so many of the rows `at_hand`, sparse if the design is."""
        if not (self.is_sparse or self._basis_blocks > 1):
            return self.rows[np.arange(0, len(self.rows), step)]
        return Rows.join([self.design.rows(typed[::step], True) for typed in self._typed_chunks()])

    @cached_property
    def rows(self) -> Rows:
        if self.in_memory:
            return Rows.join([self.design.rows(typed) for typed in self._typed_chunks()])
        if not self.repeatable:
            raise exhausted_iterator()
        if (n := self._count()) * (p := len(self.design.names)) > MAX_CELLS:
            raise InputError(
                f"This needs all {n:,} rows of {p:,} columns in memory, which is more than "
                f"{MAX_CELLS:,} numbers. Pass a sample of the rows."
            )
        return Rows.join(list(self.chunks()))

    def labels(self, positions: Any) -> pd.Index:
        """The index labels of the rows at these source positions."""
        index, positions = self._index, np.asarray(positions, dtype=np.int64)
        return pd.Index(positions) if index is None else index[positions]

    def raw_response(self) -> tuple[Array, Array]:
        """The response's source column, and log |d response / d column|, for the rows used.

        A response made of several columns counts as its own source. Where the response has no
        derivative, as with a comparison or rounding, the second array is not finite.
        """
        parts = [self._raw_response(typed) for typed in self._typed_chunks()]
        values, slopes = zip(*parts, strict=True)
        return np.concatenate(values), np.concatenate(slopes)

    def predictor_frames(self) -> Iterator[pd.DataFrame]:
        """The predictors' source columns, a chunk at a time."""
        chunks = self._typed_chunks()
        if self.is_sparse and self.design.plain:
            chunks = (block for typed in chunks for block in self.design.slices(typed))
        return map(self.design.predictor_frame, chunks)

    def sample_frame(self, most: int = 2000) -> pd.DataFrame:
        """The predictors' source columns, for up to `most` evenly spread rows, by position."""
        n = self._count()
        chosen = np.linspace(0, n - 1, min(n, whole("most", most))).round().astype(np.int64)
        frames, start = [], 0
        for typed in self._typed_chunks():
            here = chosen[(start <= chosen) & (chosen < start + len(typed))] - start
            if len(here):
                frames.append(self.design.predictor_frame(typed[here]))
            start += len(typed)
        return pd.concat(frames)

    def frame_at(self, positions: np.ndarray) -> pd.DataFrame:
        """The predictors' source columns, for the rows at these rising positions."""
        frames = []
        for typed in self._typed_chunks():
            if (here := np.isin(typed.positions, positions)).any():
                frames.append(self.design.predictor_frame(typed[here]))
            if typed.positions[-1] >= positions[-1]:
                break
        return pd.concat(frames)

    def other_columns_at(
        self, positions: np.ndarray, used: Container[Any], most: int
    ) -> pd.DataFrame:
        """The same for up to `most` of the table's columns that are not `used`."""
        frames, start = [], 0
        for part in self._parts:
            source, end = part._scanner.source, start + part._count() + part.dropped.total
            counts = Counter(source.columns)
            names = [x for x in counts if counts[x] == 1 and x not in used]
            names = [x for x in names if x not in source.label_columns][:most]
            here = positions[(start <= positions) & (positions < end)]
            found = read_rows(source, names, here - start, part.design.reading.options)
            frames.append(found.set_axis(here))
            start = end
        return pd.concat([x for x in frames if len(x)], join="inner")

    @property
    def _parts(self) -> list["Dataset"]:
        return [self]

    @property
    def _index(self) -> pd.Index | None:
        return self._scanner.source.index

    def _typed_chunks(self) -> Iterator[TypedChunk]:
        reader, assumed = self._scanner.reader, self._scanner.reader.reading
        yield from self._scanner.typed_chunks()
        if self._reopen is not None and reader.reading != assumed:
            self.design = replace(self.design, reading=reader.reading.kept(self.design.kinds))

    def _count(self) -> int:
        return self.stats.n if self._scanner.used is None else self._scanner.used

    def _raw_response(self, typed: TypedChunk) -> tuple[Array, Array]:
        design, name = self.design, self.design.response_column
        if design.outcome is None or name is None or design.kinds[name] in CATEGORICAL_KINDS:
            return design.response_values(typed), np.zeros(len(typed))
        return np.array(typed.column(name)), log_slope(design.outcome, name, typed, design.states)


class _Joined(Dataset):
    """Several Datasets end to end. Each part's row positions follow those of the one before."""

    def __init__(self, parts: list[Dataset]) -> None:
        self._joined = parts
        weighted = next((p.design for p in parts if p.design.weighted), parts[0].design)
        self.design = weighted.with_levels_of(parts[-1].design)
        self.in_memory = all(part.in_memory for part in parts)
        self.is_sparse = any(part.is_sparse for part in parts)
        self.at_hand = all(part.at_hand for part in parts)
        self.repeatable = all(part.repeatable for part in parts)

    @cached_property
    def stats(self) -> SufficientStats:
        return SufficientStats.merge(part.stats for part in self._parts)

    @cached_property
    def stats_and_extremes(self) -> StatsAndExtremes:
        return reduce(add, (part.stats_and_extremes for part in self._parts))

    @property
    def _parts(self) -> list[Dataset]:
        return self._joined

    @cached_property
    def _index(self) -> pd.Index | None:
        """The parts' own labels, if they all have some and these tell the rows apart."""
        indexes = [part._index for part in self._parts if part._index is not None]
        if len(indexes) < len(self._parts):
            return None
        joined = indexes[0].append(indexes[1:])
        return joined if joined.is_unique else None

    def _typed_chunks(self) -> Iterator[TypedChunk]:
        offset = 0
        for part in self._parts:
            for typed in part._typed_chunks():
                yield replace(typed, chunk=replace(typed.chunk, start=typed.chunk.start + offset))
            offset += part._count() + part.dropped.total

    def _count(self) -> int:
        return sum(part._count() for part in self._parts)


def _one_of(value: Any, keywords: tuple[str, ...], read: dict[str, Any]) -> Any:
    given = [value] * (value is not None) + [read.pop(name) for name in keywords if name in read]
    if len(given) != 1:
        raise InputError(
            f"Give exactly one of {listing(keywords)}: the call takes (formula, table) or (X, y)."
        )
    return given[0]


def _measured(measure: Callable[..., Any], design: Design, typed: TypedChunk) -> Any:
    require_room(len(typed), len(design.names))
    parts = [typed] if design.plain else design.slices(typed, sparse=True)
    return merged((measure(design.rows(x, True), category=design.absorbed) for x in parts), _add)


def _add(first: Any, second: Any) -> Any:
    """The sum of two `SufficientStats` or `StatsAndExtremes`, unless it would be too large."""
    one, other = (getattr(part, "stats", part) for part in (first, second))
    require_room(one.n + other.n, one.p)
    return first + second

"""Typed columns of consecutive rows, and the choice of the rows that a fit can use."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.tables.chunk import Chunk
from twinreg.tables.columns import Kind, Values, read_column, read_matrix, settle_decimal
from twinreg.tables.dates import as_dates
from twinreg.tables.dropped import Dropped

type Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Block:
    """The columns that a model reads, for some rows of a chunk.

    Attributes:
        matrix: the predictors that are numbers or dates, side by side.
        places: where each of those stands in `matrix`.
        others: the remaining columns.
        y: the response, where it was given apart from the table.
        rows: which rows of the chunk these are. None means all.
    """

    chunk: Chunk
    matrix: Array
    places: dict[str, int]
    others: dict[str, Values]
    y: Array | None = None
    weights: Array | None = None
    rows: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.matrix)

    def column(self, name: str) -> Any:
        return self.matrix[:, self.places[name]] if name in self.places else self.others[name]

    def where(self, row: int) -> str:
        return self.chunk.where(row if self.rows is None else self.rows[row])

    @cached_property
    def chunk_rows(self) -> NDArray[np.int64]:
        return np.arange(len(self)) if self.rows is None else self.rows

    @property
    def positions(self) -> NDArray[np.int64]:
        """The position of each row in the whole table."""
        return self.chunk.start + self.chunk_rows

    def __getitem__(self, which: slice | NDArray[Any]) -> "Block":
        return replace(
            self,
            matrix=self.matrix[which],
            others={name: values[which] for name, values in self.others.items()},
            y=None if self.y is None else self.y[which],
            weights=None if self.weights is None else self.weights[which],
            rows=self.chunk_rows[which],
        )

    def slices(self, size: int) -> Iterator["Block"]:
        if len(self) <= size:
            return iter([self])
        return (self[start : start + size] for start in range(0, len(self), size))

    def to_frame(self, kinds: dict[str, Kind]) -> pd.DataFrame:
        """The predictors as floats, dates and text, indexed by their position in the table."""
        frame = pd.DataFrame(self.matrix, columns=list(self.places))
        for name, kind in kinds.items():
            if kind == "date":
                frame[name] = as_dates(self.column(name))
            elif kind != "number":
                frame[name] = pd.array(np.asarray(self.column(name), dtype=object), dtype="str")
        return frame[list(kinds)].set_axis(self.positions)

    def gaps(self) -> dict[str, Mask]:
        """Where values are missing, for the columns that lack any. An infinite one is refused."""
        with np.errstate(all="ignore"):
            suspect = np.flatnonzero(~np.isfinite(np.einsum("ij->j", self.matrix)))
        names = list(self.places) if len(suspect) else []
        columns = {names[j]: self.matrix[:, j] for j in suspect} | self.others
        if self.y is not None:
            columns["the response" if "y" in self.places else "y"] = self.y
        for name, values in columns.items():
            if isinstance(values, np.ndarray) and (infinite := np.isinf(values)).any():
                raise InputError(
                    f"{name!r} is infinite in {self.where(int(infinite.argmax()))}. "
                    "Correct the value, or make it missing."
                )
        return {name: gap for name, values in columns.items() if (gap := pd.isna(values)).any()}


@dataclass(frozen=True, eq=False)
class Intake:
    """What to take from each chunk of a table.

    Attributes:
        predictors, others: the columns, with their kinds. A row must have them all.
        y: the whole response, if it is given apart from the table.
        weights: a column's name, one value for all rows, or one for each.
        missing: "drop" or "raise".
    """

    predictors: dict[str, Kind]
    others: dict[str, Kind] = field(default_factory=dict)
    y: Array | None = None
    weights: str | Array | None = None
    missing: str = "drop"

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        weights: dict[str, Kind] = {self.weights: "number"} if isinstance(self.weights, str) else {}
        return weights | self.others | self.predictors

    @cached_property
    def _numeric(self) -> dict[str, Kind]:
        return {name: kind for name, kind in self.predictors.items() if kind in ("number", "date")}

    def read(self, chunk: Chunk) -> Block:
        """Every row of the chunk."""
        settle_decimal(chunk, self.kinds)
        places = {name: j for j, name in enumerate(self._numeric)}
        others = {
            name: read_column(chunk, name, kind)
            for name, kind in (self.others | self.predictors).items()
            if name not in places
        }
        matrix = read_matrix(chunk, self._numeric)
        return Block(chunk, matrix, places, others, self.y, self._weights(chunk))

    def usable(self, block: Block) -> tuple[Block, Dropped]:
        """The complete rows of positive weight, and the count of the others."""
        total = len(block)
        if block.weights is not None and not block.weights.all():
            block = block[block.weights != 0]
        gaps = block.gaps()
        if block.weights is not None and (unweighed := np.isnan(block.weights)).any():
            gaps[self.weights if isinstance(self.weights, str) else "weights"] = unweighed
        if not gaps:
            return block, Dropped(zero_weight=total - len(block))
        if self.missing == "raise":
            name, gap = min(gaps.items(), key=lambda item: item[1].argmax())
            raise InputError(
                f"{name!r} is missing in {block.where(int(gap.argmax()))}. Fill it in, or leave "
                "such rows out with missing='drop'."
            )
        incomplete = np.any(list(gaps.values()), axis=0)
        by_column = {name: int(gap.sum()) for name, gap in gaps.items()}
        return block[~incomplete], Dropped(int(incomplete.sum()), by_column, total - len(block))

    def require_length(self, rows: int) -> None:
        """Refuse weights that were given for another number of rows."""
        if isinstance(self.weights, np.ndarray) and self.weights.shape not in ((), (rows,)):
            count = "more" if rows > len(self.weights) else f"{rows:,}"
            raise InputError(
                f"There are {len(self.weights):,} weights for {count} rows: give one for each."
            )

    def _weights(self, chunk: Chunk) -> Array | None:
        if self.weights is None:
            return None
        if isinstance(self.weights, str):
            weights = np.asarray(read_column(chunk, self.weights, "number"))
        elif self.weights.ndim == 0:
            weights = np.full(len(chunk), self.weights)
        else:
            weights = self.weights[chunk.start : chunk.start + len(chunk)]
            if len(weights) < len(chunk):
                self.require_length(chunk.start + len(chunk))
        if (wrong := (weights < 0) | np.isinf(weights)).any():
            row = int(wrong.argmax())
            raise InputError(
                f"The weight in {chunk.where(row)} is {weights[row]:g}. Weights are precisions, "
                "such as 1/se**2: make them finite and not negative."
            )
        return weights

"""A chunk whose columns have been converted to floats and labels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.tables.chunk import Chunk
from twinreg.tables.columns import Values, short_float
from twinreg.tables.dates import as_dates
from twinreg.tables.reading import Kind, Reading

type Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class TypedChunk:
    """The columns that a model reads, for some rows of a chunk.

    Attributes:
        matrix: the predictors that are numbers or dates, side by side.
        matrix_columns: the index of each of those in `matrix`, by name.
        others: the remaining columns.
        y: the response, where it was given apart from the table.
        rows: which rows of the chunk these are. None means all.
    """

    chunk: Chunk
    reading: Reading
    matrix: Array
    matrix_columns: dict[str, int]
    others: dict[str, Values]
    y: Array | None = None
    weights: Array | None = None
    rows: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.matrix)

    def column(self, name: str) -> Any:
        j = self.matrix_columns.get(name)
        return self.others[name] if j is None else self.matrix[:, j]

    def in_decimals(self, names: Iterable[str]) -> "TypedChunk":
        """With any float32 among these columns as the decimals that it prints as, such as 0.1."""
        decimals = {
            name: pa.array(self.column(name).astype("f4")).cast("string").cast("f8").to_numpy()
            for name in names
            if short_float(self.chunk.frame[name].dtype) is not None
            and self.column(name).dtype == np.float64
        }
        if not decimals:
            return self
        kept = {name: j for name, j in self.matrix_columns.items() if name not in decimals}
        return replace(self, matrix_columns=kept, others=self.others | decimals)

    def where(self, row: int) -> str:
        return self.chunk.where(row if self.rows is None else self.rows[row])

    @cached_property
    def chunk_rows(self) -> NDArray[np.int64]:
        return np.arange(len(self)) if self.rows is None else self.rows

    @property
    def positions(self) -> NDArray[np.int64]:
        """The position of each row in the whole table."""
        return self.chunk.start + self.chunk_rows

    def __getitem__(self, which: slice | NDArray[Any]) -> "TypedChunk":
        return replace(
            self,
            matrix=self.matrix[which],
            others={name: values[which] for name, values in self.others.items()},
            y=None if self.y is None else self.y[which],
            weights=None if self.weights is None else self.weights[which],
            rows=self.chunk_rows[which],
        )

    def slices(self, size: int) -> Iterator["TypedChunk"]:
        if len(self) <= size:
            return iter([self])
        return (self[start : start + size] for start in range(0, len(self), size))

    def to_frame(self, kinds: dict[str, Kind]) -> pd.DataFrame:
        """The predictors as floats, dates and text, indexed by their position in the table."""
        frame = pd.DataFrame(self.matrix, columns=list(self.matrix_columns))
        for name, kind in kinds.items():
            if kind == "date":
                frame[name] = as_dates(self.column(name), self.reading.zones.get(name))
            elif kind != "number":
                frame[name] = pd.array(np.asarray(self.column(name), dtype=object), dtype="str")
        return frame[list(kinds)].set_axis(self.positions)

    def missing_masks(self) -> dict[str, Mask]:
        """A mask for each column that has missing values. An infinite value is refused."""
        with np.errstate(all="ignore"):
            suspect = np.flatnonzero(~np.isfinite(np.einsum("ij->j", self.matrix)))
        names = list(self.matrix_columns) if len(suspect) else []
        columns = {names[j]: self.matrix[:, j] for j in suspect} | self.others
        if self.y is not None:
            columns["the response" if "y" in self.matrix_columns else "y"] = self.y
        for name, values in columns.items():
            if isinstance(values, np.ndarray) and (infinite := np.isinf(values)).any():
                raise InputError(
                    f"{name!r} is infinite in {self.where(int(infinite.argmax()))}. "
                    "Correct the value, or make it missing."
                )
        return {name: mask for name, values in columns.items() if (mask := pd.isna(values)).any()}

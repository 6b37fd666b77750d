"""Which columns a model reads from a table, and which rows it can use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.tables.chunk import Chunk
from twinreg.tables.columns import read_column, read_matrix
from twinreg.tables.dropped import Dropped
from twinreg.tables.reading import CATEGORICAL_KINDS, Reading
from twinreg.tables.typed_chunk import TypedChunk


@dataclass(frozen=True, eq=False)
class Selection:
    """The columns to read from each chunk, with the weights and the rule for missing values.

    Attributes:
        predictors, others: the columns' names. A row is complete if it has them all.
        y: the whole response, if it is given apart from the table.
        weights: a column's name, one value for all rows, or one for each.
        missing: "drop" or "raise".
    """

    predictors: Sequence[str]
    others: Sequence[str] = ()
    y: Array | None = None
    weights: str | Array | None = None
    missing: str = "drop"

    def read(self, reading: Reading, chunk: Chunk) -> TypedChunk:
        """Convert the selected columns, for every row of the chunk."""
        numeric = [name for name in self.predictors if reading.kinds[name] not in CATEGORICAL_KINDS]
        matrix_columns = {name: j for j, name in enumerate(numeric)}
        others = {
            name: read_column(chunk, name, reading.kinds[name], reading)
            for name in (*self.others, *self.predictors)
            if name not in matrix_columns
        }
        matrix, weights = read_matrix(chunk, numeric, reading), self._weights(reading, chunk)
        return TypedChunk(chunk, reading, matrix, matrix_columns, others, self.y, weights)

    def usable(self, typed: TypedChunk) -> tuple[TypedChunk, Dropped]:
        """The complete rows of positive weight, and the count of the others."""
        total = len(typed)
        if typed.weights is not None and not typed.weights.all():
            typed = typed[typed.weights != 0]
        masks = typed.missing_masks()
        if typed.weights is not None and (no_weight := np.isnan(typed.weights)).any():
            masks[self.weights if isinstance(self.weights, str) else "weights"] = no_weight
        if not masks:
            return typed, Dropped(zero_weight=total - len(typed))
        if self.missing == "raise":
            name, mask = min(masks.items(), key=lambda item: item[1].argmax())
            raise InputError(
                f"{name!r} is missing in {typed.where(int(mask.argmax()))}. Fill it in, or leave "
                "such rows out with missing='drop'."
            )
        incomplete = np.any(list(masks.values()), axis=0)
        by_column = {name: int(mask.sum()) for name, mask in masks.items()}
        return typed[~incomplete], Dropped(int(incomplete.sum()), by_column, total - len(typed))

    def require_length(self, rows: int) -> None:
        """Refuse weights that were given for another number of rows."""
        if isinstance(self.weights, np.ndarray) and self.weights.shape not in ((), (rows,)):
            count = "more" if rows > len(self.weights) else f"{rows:,}"
            raise InputError(
                f"There are {len(self.weights):,} weights for {count} rows: give one for each."
            )

    def _weights(self, reading: Reading, chunk: Chunk) -> Array | None:
        if self.weights is None:
            return None
        if isinstance(self.weights, str):
            weights = np.asarray(read_column(chunk, self.weights, "number", reading))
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

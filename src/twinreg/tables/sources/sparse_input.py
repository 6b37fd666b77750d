"""A SciPy sparse X, read without making it dense.

The table's names, length and precision come from a stand-in of zeros that takes no memory. Its
values then come from X itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from twinreg.common.indicators import MANY_ZEROS, is_sparse
from twinreg.tables.chunk import Chunk
from twinreg.tables.reading import Kind, Reading
from twinreg.tables.selection import Selection
from twinreg.tables.typed_chunk import Mask, TypedChunk

_SMALL_CELLS = 1 << 27


def kept_sparse(X: Any, missing_codes: Any) -> tuple[Any, Callable[..., Selection]]:
    """What to open as a table in place of X, and the kind of Selection that reads it.

    A narrow X gains nothing from being sparse, and a wide one's statistics are as large as it is.
    A small one with few zeros is faster dense. Any of those is opened as it is.
    """
    numbers = is_sparse(X) and X.ndim == 2 and X.dtype.kind in "biuf" and not missing_codes
    if not (numbers and MANY_ZEROS <= X.shape[1] < X.shape[0] / 2):
        return X, Selection
    if (cells := X.shape[0] * X.shape[1]) <= _SMALL_CELLS and X.nnz > cells / 16:
        return X, Selection
    stand_in = np.broadcast_to(np.zeros((), X.dtype), X.shape)
    return stand_in, partial(SparseSelection, X=sparse.csr_array(X, dtype=float))


@dataclass(frozen=True, eq=False)
class SparseSelection(Selection):
    """The predictors are the columns of X, which is one chunk."""

    X: Any = None

    def read(self, reading: Reading, chunk: Chunk) -> TypedChunk:
        rest = Selection((), self.others, self.y, self.weights).read(reading, chunk)
        columns = {name: j for j, name in enumerate(self.predictors)}
        return _SparseChunk(chunk, reading, self.X, columns, rest.others, rest.y, rest.weights)


class _SparseChunk(TypedChunk):
    """Its `matrix` is a CSR array."""

    matrix: Any

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def column(self, name: str) -> Any:
        return self._dense([name]).column(name)

    def to_frame(self, kinds: dict[str, Kind]) -> pd.DataFrame:
        return self._dense(list(kinds)).to_frame(kinds)

    def missing_masks(self) -> dict[str, Mask]:
        names, suspect = list(self.matrix_columns), ~np.isfinite(self.matrix.data)
        columns = np.unique(self.matrix.indices[suspect])
        return self._dense([names[j] for j in columns]).missing_masks()

    def _dense(self, names: list[str]) -> TypedChunk:
        """The same rows, with only these columns."""
        matrix = self.matrix[:, [self.matrix_columns[name] for name in names]].toarray()
        columns = {name: j for j, name in enumerate(names)}
        return TypedChunk(
            self.chunk, self.reading, matrix, columns, self.others, self.y, self.weights, self.rows
        )

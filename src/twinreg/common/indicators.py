"""Sparse design matrices, and the place of one category's indicators among their columns."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinreg.common.types import Array

# With fewer zeros than this in a row, a sparse matrix would save little.
MANY_ZEROS = 50


class Indicators(NamedTuple):
    """Consecutive columns of H, each of which is 1 in the rows of one level and else 0.

    Attributes:
        start: the first one's position.
        baseline: whether the first level has no column.
    """

    start: int
    levels: int
    baseline: bool

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.levels - self.baseline)

    def others(self, width: int) -> NDArray[np.intp]:
        """The positions of the remaining columns, of `width` in all."""
        return np.r_[: self.start, self.columns.stop : width]

    def codes(self, H: Any) -> NDArray[np.intp]:
        """Each row's level."""
        numbers = np.zeros(H.shape[1])
        numbers[self.columns] = np.arange(self.baseline, self.levels)
        with np.errstate(invalid="ignore"):  # A value that is not finite is refused elsewhere.
            return (H @ numbers).astype(np.intp).clip(0, self.levels - 1)


class CentredProduct:
    """H ↦ (H − centre)·M for a sparse H, in time proportional to its stored entries.

    Most columns are centred after the product, which keeps H sparse. One whose centre exceeds its
    spread has few zeros anyway, and is centred before it, which avoids cancellation.
    """

    def __init__(self, centre: Array, spreads: Array, M: Array) -> None:
        before = np.where(np.abs(centre) > spreads, centre, 0.0)
        self._before, self._after = sparse.csr_array(before[None]), (centre - before) @ M
        self._M = np.ascontiguousarray(M)

    def __call__(self, H: sparse.csr_array) -> Array:
        found = (H - self._before[np.zeros(H.shape[0], np.intp)]) @ self._M
        found -= self._after
        return found


def is_sparse(H: Any) -> bool:
    return bool(sparse.issparse(H))


def dense(H: Any) -> Array:
    return H.toarray() if is_sparse(H) else H


def stacked(parts: list[Any]) -> Any:
    """One matrix under another. The result is sparse if any of them is."""
    if any(map(is_sparse, parts)):
        return sparse.vstack([*map(sparse.csr_array, parts)], format="csr")
    return np.concatenate(parts)


def scaled_rows(H: Any, factors: Array) -> Any:
    return sparse.diags_array(factors).tocsr() @ H if is_sparse(H) else H * factors[:, None]


def behind_ones(H: Any) -> Any:
    """[1, H]."""
    if is_sparse(H):
        return sparse.hstack([sparse.csr_array(np.ones((H.shape[0], 1))), H], format="csr")
    return np.column_stack([np.ones(len(H)), H])


def with_empty_rows(H: sparse.csr_array, places: NDArray[np.bool_]) -> sparse.csr_array:
    """These rows where `places` is true, and empty rows elsewhere."""
    starts = H.indptr[np.append(0, places.cumsum())]
    return sparse.csr_array((H.data, H.indices, starts), (len(places), H.shape[1]))

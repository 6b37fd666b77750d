"""Numeric rows of the design, with their responses and weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinreg.common.types import Array


@dataclass(frozen=True, eq=False)
class Rows:
    """Some or all of the rows of y = Hβ + noise, noise ~ N(0, σ²/w).

    Attributes:
        H: the design without its intercept column, (n, p), in either memory order.
        y: the response less any offset, (n,). Solvers need nothing else of an offset.
        weights: positive precisions, or None where all are 1.
        positions: each row's position in the source, from 0. None means 0, 1, 2, …
        observed: the response itself, if there is an offset.
    """

    H: Array
    y: Array
    weights: Array | None = None
    positions: NDArray[np.int64] | None = None
    observed: Array | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def w(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def response(self) -> Array:
        return self.y if self.observed is None else self.observed

    @property
    def offset(self) -> Array:
        return np.zeros(len(self)) if self.observed is None else self.observed - self.y

    @property
    def source_positions(self) -> NDArray[np.int64]:
        return np.arange(len(self)) if self.positions is None else self.positions

    def __getitem__(self, which: slice | NDArray[Any]) -> "Rows":
        if self.positions is None and isinstance(which, slice):
            positions = np.arange(*which.indices(len(self)))
        else:
            positions = self.source_positions[which]
        weights = None if self.weights is None else self.weights[which]
        observed = None if self.observed is None else self.observed[which]
        return Rows(self.H[which], self.y[which], weights, positions, observed)

    def blocks(self, size: int) -> Iterator["Rows"]:
        """Views of at most `size` rows each."""
        return (self[start : start + size] for start in range(0, len(self), size))

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        weighted = any(part.weights is not None for part in parts)
        return Rows(
            np.concatenate([part.H for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.w for part in parts]) if weighted else None,
            np.concatenate([part.source_positions for part in parts]),
            None if parts[0].observed is None else np.concatenate([p.response for p in parts]),
        )

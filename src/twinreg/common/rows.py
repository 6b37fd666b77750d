"""Numeric rows of the design, with their responses and weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinreg.common.indicators import stacked
from twinreg.common.types import Array


@dataclass(frozen=True, eq=False)
class GroupRows:
    """The part of the line that one grouping factor adds: zᵀb, with b the effects of a row's level.

    Attributes:
        codes: each row's level. One that the fit has not seen is `levels` or more.
        Z: the columns whose effects vary by level, (n, q).
    """

    codes: NDArray[np.int64]
    Z: Array
    levels: int

    def __getitem__(self, which: slice | NDArray[Any]) -> "GroupRows":
        return GroupRows(self.codes[which], self.Z[which], self.levels)

    def spread(self, places: NDArray[np.bool_]) -> "GroupRows":
        """These rows where `places` is true, and rows of zeros in the first level elsewhere."""
        codes, Z = np.zeros(len(places), np.int64), np.zeros((len(places), self.Z.shape[1]))
        codes[places], Z[places] = self.codes, self.Z
        return GroupRows(codes, Z, self.levels)

    @staticmethod
    def join(*parts: "GroupRows") -> "GroupRows":
        return GroupRows(
            np.concatenate([part.codes for part in parts]),
            np.concatenate([part.Z for part in parts]),
            max(part.levels for part in parts),
        )


@dataclass(frozen=True, eq=False)
class Rows:
    """Some or all of the rows of y = Hβ + noise, noise ~ N(0, σ²/w).

    Attributes:
        H: the design without its intercept column, (n, p), in either memory order. It is a
            CSR array only for a caller that has asked for sparse rows.
        y: the response less any offset, (n,). Solvers need nothing else of an offset.
        weights: positive precisions, or None where all are 1.
        positions: each row's position in the source, from 0. None means 0, 1, 2, …
        observed: the response itself, if there is an offset.
        groups: one for each grouping factor.
        noise: for a noise model, each row's level or series, with any time as its one column.
    """

    H: Array
    y: Array
    weights: Array | None = None
    positions: NDArray[np.int64] | None = None
    observed: Array | None = None
    groups: tuple[GroupRows, ...] = ()
    noise: GroupRows | None = None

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
        groups = tuple(group[which] for group in self.groups)
        noise = self.noise and self.noise[which]
        return Rows(self.H[which], self.y[which], weights, positions, observed, groups, noise)

    def blocks(self, size: int) -> Iterator["Rows"]:
        """Views of at most `size` rows each."""
        return (self[start : start + size] for start in range(0, len(self), size))

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        weighted = any(part.weights is not None for part in parts)
        return Rows(
            stacked([part.H for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.w for part in parts]) if weighted else None,
            np.concatenate([part.source_positions for part in parts]),
            None if parts[0].observed is None else np.concatenate([p.response for p in parts]),
            groups=tuple(map(GroupRows.join, *(part.groups for part in parts))),
            noise=parts[0].noise and GroupRows.join(*(part.noise for part in parts if part.noise)),
        )

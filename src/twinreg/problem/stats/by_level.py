"""What group effects add to the sufficient statistics: sums over the rows of each level."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array


@dataclass(frozen=True, eq=False)
class LevelSums:
    """For one grouping factor, with z a row of Z·basis and a = [1, H − x₀, y − y₀].

    Attributes:
        basis: (q, q). It centres Z roughly, so that a distant origin costs no digits.
        counts: the rows of each level.
        zz, za: Σ w z zᵀ and Σ w z aᵀ, as (level, q, q) and (level, q, p + 2).
    """

    basis: Array
    counts: NDArray[np.int64]
    zz: Array
    za: Array

    @property
    def size(self) -> int:
        """The number of effects."""
        return len(self.counts) * len(self.basis)

    def moments(self, shape: Array) -> Array:
        """Σ w z zᵀ over all the rows, for z a row of Z·shape."""
        change = np.linalg.solve(self.basis, shape)
        return change.T @ self.zz.sum(axis=0) @ change


@dataclass(frozen=True, eq=False)
class GroupStats:
    """ZᵀWZ, ZᵀWH and ZᵀWy, where Z has q columns for each level of each grouping factor.

    Attributes:
        shift: [x₀, y₀].
        crossed: the sparse block of ZᵀWZ for each pair of factors, the earlier one first. Where
            differences of rows join two levels of one factor, its own block is here, not in `zz`.
    """

    shift: Array
    factors: tuple[LevelSums, ...]
    crossed: dict[tuple[int, int], sparse.csr_array]

    @staticmethod
    def of(rows: Rows, shift: Array, earlier: Rows | None = None) -> "GroupStats":
        """The sums for the weighted rows, or for their differences from the rows `earlier`."""
        columns = weighted_columns(rows, shift, earlier)
        factors, expanded, crossed = [], [], {}
        for g, group in enumerate(rows.groups):
            q, basis = group.Z.shape[1], np.eye(group.Z.shape[1])
            if q > 1 and (group.Z[:, 0] == 1).all():
                basis[0, 1:] = -group.Z[0, 1:]
            Z = _weighted(rows, group.Z @ basis if q > 1 else group.Z)
            expanded.append(by_level(group, Z))
            if earlier is not None:
                before = _weighted(earlier, earlier.groups[g].Z @ basis)
                Z, expanded[g] = Z - before, expanded[g] - by_level(earlier.groups[g], before)
                if (earlier.groups[g].codes != group.codes).any():
                    Z, crossed[g, g] = 0 * Z, sparse.csr_array(expanded[g].T @ expanded[g])
            zz, za = ((expanded[g].T @ x).reshape(group.levels, q, -1) for x in (Z, columns))
            factors.append(LevelSums(basis, np.bincount(group.codes, None, group.levels), zz, za))
        for g, h in combinations(range(len(factors)), 2):
            crossed[g, h] = sparse.csr_array(expanded[g].T @ expanded[h])
        return GroupStats(shift, tuple(factors), crossed)

    def to_arrays(self) -> list[np.ndarray]:
        sums = (array for sums in self.factors for array in vars(sums).values())
        blocks = (block.tocoo() for block in self.crossed.values())
        pairs = np.array([*self.crossed]).reshape(-1, 2)
        return [self.shift, *sums, pairs, *(np.vstack([x.data, *x.coords]) for x in blocks)]

    @staticmethod
    def from_arrays(arrays: Iterator[Array], count: int) -> "GroupStats":
        """The inverse of `to_arrays`, for `count` grouping factors."""
        shift, factors, crossed = next(arrays), [], {}
        for _ in range(count):
            basis, counts, zz, za = islice(arrays, 4)
            factors.append(LevelSums(basis, counts.astype(np.int64), zz, za))
        for g, h in next(arrays).astype(int).tolist():
            values, *places = next(arrays)
            shape = factors[g].size, factors[h].size
            crossed[g, h] = sparse.csr_array((values, np.array(places, np.int64)), shape)
        return GroupStats(shift, tuple(factors), crossed)

    def in_bases(self, bases: Sequence[Array]) -> "GroupStats":
        """The same sums, for the columns Z·basis of each factor."""
        factors, changes = [], []
        for sums, basis in zip(self.factors, bases, strict=True):
            change = np.linalg.solve(sums.basis, basis)
            zz = np.einsum("lab,ai,bj->lij", sums.zz, change, change, optimize=len(change) > 2)
            factors.append(LevelSums(basis, sums.counts, zz, change.T @ sums.za))
            if self.crossed:
                changes.append(sparse.kron(sparse.eye_array(len(zz)), change, format="csr"))
        crossed = {
            (g, h): sparse.csr_array(changes[g].T @ block @ changes[h])
            for (g, h), block in self.crossed.items()
        }
        return GroupStats(self.shift, tuple(factors), crossed)

    def like(self, other: "GroupStats") -> "GroupStats":
        """The same sums, in the other's bases and about its shift."""
        moved = self.in_bases([sums.basis for sums in other.factors])
        for sums in moved.factors:
            sums.za[..., 1:] += sums.za[..., :1] * (self.shift - other.shift)
        return GroupStats(other.shift, moved.factors, moved.crossed)

    def __add__(self, other: "GroupStats") -> "GroupStats":
        """The sums over both sets of rows. Either may know of more levels than the other."""
        counts = [
            max(len(a.zz), len(b.zz)) for a, b in zip(self.factors, other.factors, strict=True)
        ]
        first, other, factors = self.with_levels(counts), other.like(self).with_levels(counts), []
        for one, two in zip(first.factors, other.factors, strict=True):
            factors.append(
                LevelSums(one.basis, one.counts + two.counts, one.zz + two.zz, one.za + two.za)
            )
        crossed = {key: block + other.crossed.get(key, 0) for key, block in first.crossed.items()}
        return GroupStats(self.shift, tuple(factors), other.crossed | crossed)

    def with_levels(self, counts: Sequence[int]) -> "GroupStats":
        """With empty levels added, to make so many for each factor."""
        if [len(sums.zz) for sums in self.factors] == list(counts):
            return self
        factors = [
            LevelSums(x.basis, *(_padded(array, count) for array in (x.counts, x.zz, x.za)))
            for x, count in zip(self.factors, counts, strict=True)
        ]
        crossed = {key: block.copy() for key, block in self.crossed.items()}
        for (g, h), block in crossed.items():
            block.resize(factors[g].size, factors[h].size)
        return GroupStats(self.shift, tuple(factors), crossed)


def weighted_columns(rows: Rows, shift: Array, earlier: Rows | None = None) -> Array:
    """√w·[1, H − x₀, y − y₀], less the same of `earlier` if given."""
    columns = np.empty((len(rows), len(shift) + 1))
    columns[:, 0] = 1.0
    np.subtract(rows.H, shift[:-1], out=columns[:, 1:-1])
    np.subtract(rows.y, shift[-1], out=columns[:, -1])
    columns = _weighted(rows, columns)
    return columns if earlier is None else columns - weighted_columns(earlier, shift)


def _weighted(rows: Rows, columns: Array) -> Array:
    return columns if rows.weights is None else columns * np.sqrt(rows.weights)[:, None]


def by_level(group: GroupRows, Z: Array) -> sparse.csr_array:
    """Z with q columns for each level, in which a row is zero outside its own level's."""
    n, q = Z.shape
    columns = group.codes if q == 1 else (q * group.codes[:, None] + np.arange(q)).ravel()
    return sparse.csr_array((Z.ravel(), columns, np.arange(0, n * q + 1, q)), (n, q * group.levels))


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))

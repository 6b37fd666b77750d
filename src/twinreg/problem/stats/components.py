"""What a noise model adds to the sufficient statistics.

Its precision matrix is Σ c_k(θ)·P_k for a few fixed P_k. So the data enter only through their
cross-products under each P_k, which are those of some rows, or of differences between rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array
from twinreg.problem.stats.by_level import GroupStats, weighted_columns
from twinreg.problem.stats.gram import gram_factor


@dataclass(frozen=True, eq=False)
class Component:
    """The cross-products of `count` rows.

    Attributes:
        root: a matrix with the Gram matrix of √w·[1, H − x₀, y − y₀], where `shift` is [x₀, y₀].
    """

    count: int
    shift: Array
    root: Array
    groups: GroupStats | None

    @staticmethod
    def of(rows: Rows, shift: Array, earlier: Rows | None = None) -> "Component":
        """From the rows, or from the difference between each and its row in `earlier`."""
        root = _root(weighted_columns(rows, shift, earlier))
        groups = GroupStats.of(rows, shift, earlier) if rows.groups else None
        return Component(len(rows), shift, root, groups)

    def __add__(self, other: "Component") -> "Component":
        moved = other.root + np.outer(other.root[:, 0], np.append(0.0, other.shift - self.shift))
        groups = self.groups and other.groups and self.groups + other.groups
        root = _root(np.vstack([self.root, moved]))
        return Component(self.count + other.count, self.shift, root, groups)


def _root(rows: Array) -> Array:
    if len(rows) <= rows.shape[1]:
        return rows
    factor = gram_factor(rows.T @ rows) if len(rows) > 1000 else None
    return np.linalg.qr(rows, mode="r") if factor is None else factor


@dataclass(frozen=True, eq=False)
class NoiseStats:
    """The components, by a pair of numbers whose meaning is the noise model's.

    Attributes:
        ends: for series, the last row of each, with its last and first times as `noise.Z`.
    """

    components: dict[tuple[float, float], Component]
    ends: Rows | None = None

    @property
    def counts(self) -> Array:
        return np.array([part.count for part in self.components.values()], float)

    def __add__(self, other: "NoiseStats") -> "NoiseStats":
        """`other` holds the later rows, so its `ends` are kept."""
        components = dict(self.components)
        for key, part in other.components.items():
            components[key] = components[key] + part if key in components else part
        return NoiseStats(components, other.ends)

    def to_arrays(self) -> list[np.ndarray]:
        arrays = [np.array([[*key, part.count] for key, part in self.components.items()])]
        for part in self.components.values():
            arrays += [part.shift, part.root, *(part.groups.to_arrays() if part.groups else [])]
        if (ends := self.ends) is not None and ends.noise is not None:
            arrays += [ends.H, ends.y, ends.w]
            for group in (ends.noise, *ends.groups):
                arrays += [group.codes, group.Z, np.array([group.levels])]
        return arrays

    @staticmethod
    def from_arrays(arrays: Iterator[Array], factors: int) -> "NoiseStats":
        """The inverse of `to_arrays`, for so many grouping factors."""
        components = {}
        for first, second, count in next(arrays).tolist():
            shift, root = next(arrays), next(arrays)
            groups = GroupStats.from_arrays(arrays, factors) if factors else None
            components[first, second] = Component(int(count), shift, root, groups)
        if not (rest := list(arrays)):
            return NoiseStats(components)
        series, *levels = (
            GroupRows(codes.astype(np.int64), Z, int(count[0]))
            for codes, Z, count in zip(rest[3::3], rest[4::3], rest[5::3], strict=True)
        )
        H, y, weights = rest[:3]
        return NoiseStats(components, Rows(H, y, weights, groups=tuple(levels), noise=series))

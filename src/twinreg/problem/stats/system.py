"""A least-squares problem reduced to its numerical rank."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from twinreg.common.errors import listing
from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array


@dataclass(frozen=True, eq=False)
class Refinement:
    """Least-squares coefficients (the intercept first, if any) and their RSS, to full precision."""

    intercept: bool
    coef: Array
    rss: float


@dataclass(frozen=True, eq=False)
class LeastSquaresSystem:
    """RSS(β) = ‖z − Rβ‖² + rss, where R has full row rank, and is triangular if square.

    Attributes:
        rounding: for each column of [R, z], the norm of its rounding error.
    """

    R: Array
    z: Array
    rss: float
    rounding: Array

    @staticmethod
    def reduce(root: Array, rounding: Array) -> "LeastSquaresSystem":
        """From any matrix with the Gram matrix of [H, y].

        Rank is judged with each column in units of its own rounding error, so it depends on
        neither the units nor the order of the columns.
        """
        p = root.shape[1] - 1
        rss = 0.0
        if len(root) >= p:
            if np.tril(root, -1).any():
                root = np.linalg.qr(root, mode="r")
            root, rss = root[:p], float(np.sum(root[p:, p] ** 2))
        R, z = root[:, :p], root[:, p]
        scaled = R / _nonzero(rounding[:p])
        if not _clearly_full_rank(scaled):
            U, d, _ = linalg.svd(scaled, full_matrices=False)
            kept = d > 1
            if not kept.all():
                rss += float(np.sum((z @ U[:, ~kept]) ** 2))
                R, z = U[:, kept].T @ R, z @ U[:, kept]
                R[:, np.linalg.norm(scaled, axis=0) <= 1] = 0.0
        return LeastSquaresSystem(R, z, rss, rounding)

    def refined(self, refinement: Refinement) -> "LeastSquaresSystem":
        slopes = refinement.coef[int(refinement.intercept) :]
        return replace(self, z=self.R @ slopes, rss=refinement.rss)

    @property
    def rank(self) -> int:
        return self.R.shape[0]

    @property
    def full_rank(self) -> bool:
        return self.rank == self.R.shape[1]

    @cached_property
    def _scaled_svd(self) -> tuple[Array, Array, Array]:
        return np.linalg.svd(self.R / _nonzero(self.rounding[:-1]), full_matrices=False)

    @cached_property
    def solution(self) -> Array:
        """A minimiser of RSS: if there are many, the one of minimum norm in scaled columns."""
        if self.full_rank:
            return linalg.solve_triangular(self.R, self.z, check_finite=False)
        U, d, Vt = self._scaled_svd
        return (self.z @ U / d) @ Vt / _nonzero(self.rounding[:-1])

    @cached_property
    def exact(self) -> bool:
        """Whether y lies in the span of the columns, up to rounding."""
        if self.rss == 0:
            return True
        floor = np.hypot(self.rounding[-1], np.linalg.norm(self.rounding[:-1] * self.solution))
        # Huge cancelling coefficients raise the floor, but do not make a poor fit exact.
        return bool(np.sqrt(self.rss) <= min(floor, 1e4 * self.rounding[-1]))

    def collinear(self) -> np.ndarray:
        """Which columns take part in an exact linear dependence."""
        if self.full_rank:
            return np.zeros(self.rank, dtype=bool)
        return 1 - np.sum(self._scaled_svd[2] ** 2, axis=0) > 1e-13 * self.R.shape[1]

    def independent(self) -> np.ndarray:
        """The positions of `rank` linearly independent columns, chosen by pivoted QR."""
        if self.full_rank or self.rank == 0:
            return np.arange(self.rank)
        pivots = linalg.qr(self.R / _nonzero(self.rounding[:-1]), mode="r", pivoting=True)[1]
        return np.sort(pivots[: self.rank])

    def restrict(self, columns: np.ndarray, others_at: Array) -> "LeastSquaresSystem":
        """The problem in the chosen columns, with the other coefficients fixed at `others_at`."""
        z = self.z - self.R[:, ~columns] @ others_at
        error = np.hypot(
            self.rounding[-1], np.linalg.norm(self.rounding[:-1][~columns] * others_at)
        )
        rounding = np.append(self.rounding[:-1][columns], error)
        part = LeastSquaresSystem.reduce(np.column_stack([self.R[:, columns], z]), rounding)
        return replace(part, rss=part.rss + self.rss)


def collinearity_message(names: Sequence[str], mask: np.ndarray, intercept: bool) -> str:
    """A sentence that names the linearly dependent columns, which `mask` picks from `names`."""
    chosen = [name for name, dependent in zip(names, mask, strict=True) if dependent]
    if len(chosen) == 1:
        return f"Column {listing(chosen)} is {'constant' if intercept else 'zero'}."
    return f"Columns {listing(chosen)} are exactly collinear."


def _nonzero(norms: Array) -> Array:
    return np.where(norms > 0, norms, 1.0)


def _clearly_full_rank(scaled: Array) -> bool:
    """A cheap test that every singular value is above 1: the smallest is at least 1/‖T⁻¹‖_F."""
    if scaled.size == 0:
        return True
    triangle, threshold = scaled, 1.0
    if scaled.shape[0] < scaled.shape[1]:
        triangle, failed = linalg.lapack.dpotrf(scaled @ scaled.T)
        if failed:
            return False
        # AAᵀ squares the condition number, so its factor has only half the digits.
        threshold = max(1.0, 1e-6 * float(np.linalg.norm(triangle)))
    if not np.diag(triangle).all():
        return False
    return bool(
        linalg.norm(triangular_inverse(triangle).ravel("K"), check_finite=False) * threshold < 1
    )

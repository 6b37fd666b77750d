"""Least squares with a category absorbed, by the Frisch–Waugh–Lovell theorem.

The other slopes b come from the scatter within levels, RᵀR. Each level's line then passes through
its means (m_l, ȳ_l), whose errors are independent of b's. A combination of the coefficients puts
weights a_l on the levels' intercepts and c on b. With e = c − Σ a_l m_l, its estimate and
variance are

    Σ a_l ȳ_l + eᵀb        σ²(Σ a_l²/W_l + ‖R⁻ᵀe‖²).

If R is singular, as for a column that is constant within levels, these are for the solution of
least norm in standardised columns.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array
from twinreg.problem.stats.level_scatter import LevelScatter
from twinreg.problem.stats.system import LeastSquaresSystem


class Estimated(NamedTuple):
    """Some combinations under least squares, each less its intercept's weight times ȳ.

    Attributes:
        ones: those weights, which are 0 in a model without an intercept.
        variance: at σ = 1.
        unidentified: the squared length in the null space, in standardised columns.
        outside: whether that is more than rounding error.
    """

    ones: Array
    estimate: Array
    variance: Array
    unidentified: Array
    outside: np.ndarray


class AbsorbedSystem(LeastSquaresSystem):
    """The least-squares system of a `LevelScatter` in which every level has rows.

    The model has an intercept if and only if the category has a baseline. R and z are dense, so
    they are built by `reduce` only if they are asked for.
    """

    def __init__(
        self,
        scatter: LevelScatter,
        rounding: Array,
        units: Array,
        reduce: Callable[[], LeastSquaresSystem],
    ) -> None:
        self.scatter, self._units, self._reduce = scatter, units, reduce
        self.within = LeastSquaresSystem.reduce(scatter.within, rounding[scatter.others])
        self._intercept = int(scatter.category.baseline)
        vars(self).update(rss=self.within.rss, rounding=rounding)

    @cached_property
    def _dense(self) -> LeastSquaresSystem:
        return self._reduce()

    @property
    def R(self) -> Array:
        return self._dense.R

    @property
    def z(self) -> Array:
        return self._dense.z

    def __repr__(self) -> str:
        return f"AbsorbedSystem({self.scatter.category}, rank={self.rank})"

    @property
    def rank(self) -> int:
        return self.noise_size - self._intercept

    @property
    def full_rank(self) -> bool:
        return self.within.full_rank

    @property
    def noise_size(self) -> int:
        """The rank of X: how many independent errors `slopes_from` takes."""
        return self.scatter.category.levels + self.within.rank

    @property
    def log_det(self) -> float:
        """½ log det XᵀWX, at full rank."""
        of_levels = np.log(self.scatter.weights).sum() / 2
        return float(of_levels + np.log(np.abs(np.diag(self.within.R))).sum())

    @cached_property
    def _response(self) -> Array:
        """Each level's mean of y, less ȳ if there is an intercept."""
        scatter = self.scatter
        return scatter.means[:, -1] + (-scatter.mean if self._intercept else scatter.origin)[-1]

    @cached_property
    def whitened_response(self) -> Array:
        """[√W_l·ȳ_l, the within-level z], whose squared length is the explained sum of squares."""
        return np.append(np.sqrt(self.scatter.weights) * self._response, self.within.z)

    @cached_property
    def solution(self) -> Array:
        return self.slopes_from(self.whitened_response)

    def slopes_from(self, whitened: Array) -> Array:
        """The slopes for whitened responses. Standard normal ones give least squares' errors."""
        levels = self.scatter.category.levels
        at_means = whitened[..., :levels] / np.sqrt(self.scatter.weights)
        slopes = self._slopes(whitened[..., levels:] @ self.inverse.T, at_means)
        if not self.full_rank:
            slopes -= (slopes * self._units) @ self._null[0] @ self.null_space.T
        return slopes

    @property
    def null_space(self) -> Array:
        """Columns of slopes that change no fitted value, orthonormal once standardised."""
        return self._null[0] / self._units[:, None]

    def collinear(self) -> np.ndarray:
        return np.sum(self._null[0] ** 2, axis=1) > 1e-13 * len(self._units)

    def restrict(self, columns: np.ndarray, others_at: Array) -> LeastSquaresSystem:
        if columns.any() or others_at.any():
            return super().restrict(columns, others_at)
        total = self.rss + float(np.sum(self.whitened_response**2))
        return LeastSquaresSystem(np.zeros((0, 0)), np.zeros(0), total, self.rounding[-1:])

    def estimated(self, C: Any) -> Estimated:
        """For each row of C, dense or sparse, which weights any intercept and then the slopes."""
        weights, (a, c, whitened, t) = self.scatter.weights, self._split(C)
        ones, squares = self._intercept * a.sum(axis=1), a * a
        estimate = a @ self._response + whitened @ self.within.z
        variance = squares @ (1 / weights) + _squares(whitened) - ones**2 / weights.sum()
        unidentified, outside = _squares(t), np.zeros(len(t), bool)
        if not self.full_rank:  # Take out t times the combinations that span the null space.
            null_a, null_whitened, null_estimate, null_gram = self._of_null
            cross = a @ (null_a / weights).T + whitened @ null_whitened.T
            estimate -= t @ null_estimate
            variance += np.einsum("ij,ij->i", t, t @ null_gram - 2 * cross)
            size = (c * c) @ self._units[self.scatter.others[:-1]] ** -2 + squares.sum(axis=1)
            outside = unidentified > 1e-10 * size
        return Estimated(ones, estimate, np.maximum(variance, 0), unidentified, outside)

    @cached_property
    def of_coefficients(self) -> Estimated:
        return self.estimated(sparse.eye_array(len(self._units) + self._intercept, format="csr"))

    def _split(self, C: Any) -> tuple[Any, Any, Array, Array]:
        """a; c, measured from the origin; R⁻ᵀe; and t, the coordinates in the null space."""
        a, c = C @ self._to_levels, C[:, self.scatter.others[:-1] + self._intercept]
        origin, of_columns, of_levels = self._tables
        c = c - sparse.csr_array(a.sum(axis=1)[:, None]) @ origin
        found = c @ of_columns - a @ of_levels
        return a, c, found[:, : self.within.rank], found[:, self.within.rank :]

    @cached_property
    def _tables(self) -> tuple[sparse.csr_array, Array, Array]:
        """The origin, and [R⁻ᵀe, t] for each column and each m_l, so that a sparse row is cheap."""
        of_columns = np.ascontiguousarray(np.hstack([self.inverse, self._null[1]]))
        origin = sparse.csr_array(self.scatter.origin[None, :-1])
        return origin, of_columns, self.scatter.means[:, :-1] @ of_columns

    @cached_property
    def _to_levels(self) -> sparse.csr_array:
        """Each coefficient in terms of the levels' intercepts: its own, less any baseline's."""
        category, first = self.scatter.category, self._intercept
        shape = len(self._units) + first, category.levels
        own = np.arange(first, category.levels)
        rows, columns, values = own + category.start, own, np.ones(len(own))
        if first:
            rows, columns = np.r_[rows, rows, 0], np.r_[own, 0 * own, 0]
            values = np.r_[values, -values, 1.0]
        return sparse.csr_array((values, (rows, columns)), shape)

    def _slopes(self, b: Array, at_means: Any) -> Array:
        """All the slopes, from those of the other columns and each level's line at its means."""
        scatter = self.scatter
        levels = at_means - b @ scatter.means[:, :-1].T
        levels -= levels[..., :1] if self._intercept else (b @ scatter.origin[:-1])[..., None]
        return scatter.in_order(b, levels)

    @cached_property
    def inverse(self) -> Array:
        """A right inverse of R."""
        if self.full_rank:
            return triangular_inverse(self.within.R)
        units = self._units[self.scatter.others[:-1]]
        return np.linalg.pinv(self.within.R / units, rtol=0) / units[:, None]

    @cached_property
    def _null(self) -> tuple[Array, Array]:
        """An orthonormal basis of the null space in standardised columns, and each one's b."""
        others = self.scatter.others[:-1]
        if self.full_rank:
            return np.zeros((len(self._units), 0)), np.zeros((len(others), 0))
        units = self._units[others]
        b = np.linalg.svd(self.within.R / units)[2][self.within.rank :] / units
        basis = np.linalg.qr((self._slopes(b, 0.0) * self._units).T)[0]
        return basis, basis[others] / units[:, None]

    @cached_property
    def _of_null(self) -> tuple[Array, Array, Array, Array]:
        """a, R⁻ᵀe, the estimates and their covariance, for the coordinates in that basis."""
        C = np.pad(self._null[0].T * self._units, ((0, 0), (self._intercept, 0)))
        a, _, whitened, _ = self._split(C)
        gram = (a / self.scatter.weights) @ a.T + whitened @ whitened.T
        return a, whitened, a @ self._response + whitened @ self.within.z, gram


def _squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)

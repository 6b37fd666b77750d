"""Sufficient statistics: everything about the data that a Gaussian likelihood depends on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add

import numpy as np

from twinreg.common.indicators import Indicators
from twinreg.common.linear_algebra import centre, compress
from twinreg.common.types import Array
from twinreg.problem.stats.absorbed import AbsorbedSystem
from twinreg.problem.stats.by_level import GroupStats
from twinreg.problem.stats.components import NoiseStats
from twinreg.problem.stats.level_scatter import LevelScatter
from twinreg.problem.stats.system import LeastSquaresSystem, Refinement


@dataclass(frozen=True, eq=False)
class SufficientStats:
    """n, Σ log w, and the factor of the weighted, shifted [1, H, y].

    That factor's first row is √(Σw)·[1, offset], and the rest is `factor`. The statistics of
    different rows add up to those of all of them: `a + b`, or `merge`.

    Attributes:
        n: the number of rows.
        sum_log_weights: Σ log w.
        total_weight: Σ w.
        shift: a point near the weighted means of [H, y].
        offset: the means minus `shift`. Storing two parts keeps them accurate at any origin.
        scatter: `factor` itself, or its parts within and between the levels of a large category.
        refinement: the least-squares fit after iterative refinement, if it is ill conditioned.
        precision: the relative rounding error of each column of [H, y] beyond float64's, if any.
        groups: the sums by level, if the model has group effects.
        noise: what a noise model needs. It depends on all the rows at once, so a merge drops it.
    """

    n: int
    sum_log_weights: float
    total_weight: float
    shift: Array
    offset: Array
    scatter: Array | LevelScatter
    refinement: Refinement | None = None
    precision: Array | None = None
    groups: GroupStats | None = None
    noise: NoiseStats | None = None
    _systems: dict[bool, LeastSquaresSystem] = field(default_factory=dict, init=False, repr=False)

    @property
    def p(self) -> int:
        """The number of columns, without the intercept."""
        return len(self.shift) - 1

    @cached_property
    def factor(self) -> Array:
        """F, with FᵀF = Σ w(a − ā)(a − ā)ᵀ for the rows a of [H, y].

        It has min(n − 1, p + 1) rows, so wide data never make a p × p matrix.
        """
        return self.scatter.factor() if isinstance(self.scatter, LevelScatter) else self.scatter

    @property
    def absorbed(self) -> LevelScatter | None:
        return self.scatter if isinstance(self.scatter, LevelScatter) else None

    @property
    def category(self) -> Indicators | None:
        """The columns of the absorbed category, if there is one."""
        return self.absorbed.category if self.absorbed else None

    @cached_property
    def x_mean(self) -> Array:
        return self.shift[:-1] + self.offset[:-1]

    @property
    def y_mean(self) -> float:
        return float(self.shift[-1] + self.offset[-1])

    def root(self, centred: bool) -> Array:
        """A matrix whose Gram matrix is that of the weighted [H, y], centred or as given."""
        if centred:
            return self.factor
        return np.vstack([np.sqrt(self.total_weight) * (self.shift + self.offset), self.factor])

    def sums_of_squares(self, centred: bool) -> Array:
        """Σ w(a − ā)², or Σ wa², for each column a of [H, y]."""
        if centred:
            return self._centred_squares
        return self._centred_squares + self.total_weight * (self.shift + self.offset) ** 2

    @cached_property
    def _centred_squares(self) -> Array:
        if self.absorbed:
            return self.absorbed.squares()
        return np.einsum("ij,ij->j", self.factor, self.factor)

    def products_with_response(self) -> Array:
        """Σ w(a − ā)(y − ȳ) for each column a of [H, y]."""
        if self.absorbed:
            return self.absorbed.products_with_response()
        return self.factor[:, -1] @ self.factor

    def line_squares(self, slopes: Array) -> Array:
        """Σ w(xᵀβ − x̄ᵀβ)², for slopes along the last axis."""
        if self.absorbed:
            return self.absorbed.line_squares(slopes)
        return np.sum((slopes @ self.factor[:, :-1].T) ** 2, axis=-1)

    def rounding(self, centred: bool) -> Array:
        """For each column of [H, y], the norm below which a change is rounding error.

        One part is the data's own rounding, and the other is that of the factorisation.
        """
        norms = np.sqrt(self.sums_of_squares(centred=False))
        growth = 16 * np.sqrt(max(self.p, min(self.n, 10_000)))
        double = np.finfo(float).eps * (2 * norms + growth * np.sqrt(self.sums_of_squares(centred)))
        return double if self.precision is None else double + self.precision * norms

    def constant(self, centred: bool) -> np.ndarray:
        """Which columns of [H, y] do not vary (or, uncentred, are zero)."""
        return np.sqrt(self.sums_of_squares(centred)) <= self.rounding(centred)

    def spreads(self, centred: bool) -> Array:
        """s_j = √(Σ w(x − x̄)²/n) for each column of H, and exactly 0 for a constant one."""
        spreads = np.sqrt(self.sums_of_squares(centred) / self.n)
        return np.where(self.constant(centred), 0.0, spreads)[:-1]

    def units(self, centred: bool) -> Array:
        """The spreads, but positive: a constant column's own value sets its units, or else 1."""
        spreads = self.spreads(centred)
        units = np.where(spreads > 0, spreads, np.abs(self.x_mean))
        return np.where(units > 0, units, 1.0)

    def system(self, intercept: bool) -> LeastSquaresSystem:
        """The least-squares problem for the slopes, with a free intercept or with none."""
        if intercept not in self._systems:
            system = self._reduced(intercept)
            if self.refinement is not None and self.refinement.intercept == intercept:
                system = system.refined(self.refinement)
            self._systems[intercept] = system
        return self._systems[intercept]

    def _reduced(self, intercept: bool) -> LeastSquaresSystem:
        by_level, rounding = self.absorbed, self.rounding(intercept)
        if by_level is None or self.n <= self.p + 1 or not by_level.solves(intercept):
            return _dense_system(self, intercept)
        # A copy, which has no systems, so that no cycle of references keeps the arrays alive.
        dense = partial(_dense_system, replace(self), intercept)
        return AbsorbedSystem(by_level, rounding, self.units(intercept), dense)

    def of_columns(self, chosen: np.ndarray) -> "SufficientStats":
        """The statistics of some columns of H, and y."""
        kept = np.append(chosen, self.p)
        arrays = self.shift[kept], self.offset[kept], compress(self.factor[:, kept])
        precision = None if self.precision is None else self.precision[kept]
        return SufficientStats(
            self.n, self.sum_log_weights, self.total_weight, *arrays, None, precision
        )

    def __add__(self, other: "SufficientStats") -> "SufficientStats":
        return SufficientStats.merge([self, other])

    @staticmethod
    def merge(all_stats: Iterable["SufficientStats"]) -> "SufficientStats":
        """The statistics of all the rows: the scatter within each part, plus that between them."""
        parts = list(all_stats)
        if len(parts) == 1:
            return parts[0]
        weights = np.array([part.total_weight for part in parts])
        shift = parts[int(weights.argmax())].shift
        means = np.array([(part.shift - shift) + part.offset for part in parts])
        precisions = [part.precision for part in parts if part.precision is not None]
        groups = [part.groups for part in parts if part.groups is not None]
        offset, between = centre(means, weights)
        by_level = [p.absorbed for p in parts if p.absorbed and p.category == parts[0].category]
        if len(by_level) == len(parts):
            scatter: Array | LevelScatter = (total := reduce(add, by_level))
            shift, offset = total.shift_and_offset()
        else:
            scatter = compress(np.vstack([between, *(part.factor for part in parts)]))
        return SufficientStats(
            n=sum(part.n for part in parts),
            sum_log_weights=sum(part.sum_log_weights for part in parts),
            total_weight=float(weights.sum()),
            shift=shift,
            offset=offset,
            scatter=scatter,
            precision=np.max(precisions, axis=0) if precisions else None,
            groups=reduce(add, groups) if groups else None,
        )


def _dense_system(stats: SufficientStats, intercept: bool) -> LeastSquaresSystem:
    return LeastSquaresSystem.reduce(stats.root(intercept), stats.rounding(intercept))

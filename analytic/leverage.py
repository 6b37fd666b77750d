"""Leverage: how far a row lies from the fitted rows."""

from functools import cached_property

import numpy as np
from scipy import sparse

from twinreg.common.indicators import CentredProduct, behind_ones, dense, is_sparse
from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.stats.absorbed import AbsorbedSystem
from twinreg.problem.stats.sufficient import SufficientStats

from .linear_algebra import accurate_svd


class Leverage:
    """x ↦ x(HᵀWH)⁻¹xᵀ, which is infinite outside the span of the fitted rows."""

    def __init__(self, stats: SufficientStats, intercept: bool) -> None:
        self.stats, self.intercept, self._row_cells = stats, intercept, stats.p + 1
        system = stats.system(intercept)
        self._span = None
        if system.full_rank:
            self._inverse = triangular_inverse(system.R)
        else:
            self._units = stats.units(intercept)
            _, self._singular_values, self._span = accurate_svd(system.R / self._units)

    def _whitened(self, ones: Array, H: Array) -> Array:
        """Coordinates in which HᵀWH is the identity. `ones` is the intercept's column."""
        if self.intercept:
            H = H - (self.stats.x_mean if (ones == 1).all() else np.outer(ones, self.stats.x_mean))
        if self._span is None:
            slopes = H @ self._inverse
        else:
            scaled = H / self._units
            slopes = scaled @ self._span.T
            total = np.einsum("ij,ij->i", scaled, scaled)
            outside = total - np.einsum("ij,ij->i", slopes, slopes) > 1e-10 * (total + ones**2)
            slopes /= self._singular_values
            slopes = np.column_stack([slopes, np.where(outside, np.inf, 0.0)])
        return slopes

    @cached_property
    def _whitened_sparse(self) -> CentredProduct:
        centre, units = self.intercept * self.stats.x_mean, self.stats.units(self.intercept)
        return CentredProduct(centre, units, self._inverse)

    def __call__(self, H: Array) -> Array:
        if is_sparse(H) and self._span is None:
            whitened = self._whitened_sparse(H)
        else:
            whitened = self._whitened(np.ones(H.shape[0]), dense(H))
        return np.einsum("ij,ij->i", whitened, whitened) + self.intercept / self.stats.total_weight

    def of(self, rows: Rows) -> Array:
        """The leverages of some of the fitted rows. In a saturated fit, each is 1/w."""
        if self.stats.n == self.stats.system(self.intercept).rank + self.intercept:
            return 1 / rows.w
        blocks = rows.blocks(max(64, (1 << 17) // self._row_cells))
        return np.concatenate(in_parallel(lambda block: self(block.H), blocks))

    def shrinkage(self, earlier: SufficientStats) -> float:
        """The largest ratio, over x, of its leverage now to that under the `earlier` rows alone."""
        root = earlier.root(centred=False)[:, :-1]
        ones = np.zeros(len(root))
        ones[0] = np.sqrt(earlier.total_weight)
        whitened = np.nan_to_num(self._whitened(ones, root), posinf=0.0)
        intercept = self.intercept * ones / np.sqrt(self.stats.total_weight)
        return min(1.0, float(np.linalg.norm(np.column_stack([intercept, whitened]), 2)) ** 2)


class AbsorbedLeverage(Leverage):
    """1/Σw over a row's level, plus its leverage after centring within the levels."""

    def __init__(self, stats: SufficientStats, intercept: bool, system: AbsorbedSystem) -> None:
        self.stats, self.intercept, self._system = stats, intercept, system
        self._row_cells = len(system.scatter.origin)

    def __call__(self, H: Array) -> Array:
        of = self._system.estimated(behind_ones(H) if self.intercept else H)
        return np.where(of.outside, np.inf, of.variance + self.intercept / self.stats.total_weight)

    def shrinkage(self, earlier: SufficientStats) -> float:
        """The largest eigenvalue of the earlier XᵀWX against the present one, by Lanczos."""
        from scipy.sparse.linalg import ArpackError, aslinearoperator, eigsh

        assert earlier.absorbed is not None  # A sum is absorbed only if its parts were.
        old, new = earlier.absorbed, self._system.scatter
        # In the present whitened coordinates, the earlier rows are [[√(W₀/W), gaps], [0, within]].
        gaps = np.sqrt(old.weights)[:, None] * ((old.origin - new.origin) + old.means - new.means)
        shares = sparse.diags_array(np.sqrt(old.weights / new.weights))
        gaps, within = (x[:, :-1] @ self._system.inverse for x in (gaps, old.within))
        root = aslinearoperator(sparse.block_array([[shares, gaps], [None, within]]).tocsr())
        try:
            found = eigsh(root.T @ root, 1, v0=np.ones(root.shape[1]), tol=1e-10, maxiter=100)[0]
        except ArpackError:  # More rows never raise a leverage.
            return 1.0
        return min(1.0, float(found[0]))


def leverage_in(stats: SufficientStats, intercept: bool) -> Leverage:
    if isinstance(system := stats.system(intercept), AbsorbedSystem):
        return AbsorbedLeverage(stats, intercept, system)
    return Leverage(stats, intercept)

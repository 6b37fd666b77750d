"""Leverage: how far a row lies from the fitted rows."""

import numpy as np

from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.stats.sufficient import SufficientStats

from .linear_algebra import accurate_svd


class Leverage:
    """x ↦ x(HᵀWH)⁻¹xᵀ, which is infinite outside the span of the fitted rows."""

    def __init__(self, stats: SufficientStats, intercept: bool) -> None:
        self.stats, self.intercept = stats, intercept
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

    def __call__(self, H: Array) -> Array:
        whitened = self._whitened(np.ones(len(H)), H)
        return np.einsum("ij,ij->i", whitened, whitened) + self.intercept / self.stats.total_weight

    def of(self, rows: Rows) -> Array:
        """The leverages of some of the fitted rows. In a saturated fit, each is 1/w."""
        if self.stats.n == self.stats.system(self.intercept).rank + self.intercept:
            return 1 / rows.w
        blocks = rows.blocks(max(64, (1 << 17) // (self.stats.p + 1)))
        return np.concatenate(in_parallel(lambda block: self(block.H), blocks))

    def shrinkage(self, earlier: SufficientStats) -> float:
        """The largest ratio, over x, of its leverage now to that under the `earlier` rows alone."""
        root = earlier.root(centred=False)[:, :-1]
        ones = np.zeros(len(root))
        ones[0] = np.sqrt(earlier.total_weight)
        whitened = np.nan_to_num(self._whitened(ones, root), posinf=0.0)
        intercept = self.intercept * ones / np.sqrt(self.stats.total_weight)
        return min(1.0, float(np.linalg.norm(np.column_stack([intercept, whitened]), 2)) ** 2)

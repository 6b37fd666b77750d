"""Integrating the group effects out, given Σ/σ² for each grouping factor and the noise's R.

The factor with the most effects has a block-diagonal ZᵀWZ, so its levels are eliminated one at a
time. One dense Cholesky factorisation eliminates the other factors (Bates and others, "Fitting
linear mixed-effects models using lme4"). What is left is a least-squares problem in the
population's coefficients.
"""

from typing import NamedTuple

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from . import batched
from .cross_products import CrossProducts
from .hyperparameters import Theta
from .levels import Levels, eliminate

# Σ w z²·s²/σ² within a level, or a ratio of noise variances. Beyond this, no digits are left.
MAX_SIGNAL = 1e12


class Factored(NamedTuple):
    """For each θ, with V = R + W^½ZΣZᵀW^½/σ².

    Attributes:
        log_det: ½ log det V.
        factor: the Cholesky factor for the other factors' effects and then [Q, e], once the largest
            is eliminated. Its last block is that of [Q, e]ᵀV⁻¹[Q, e].
    """

    log_det: Array
    factor: Array


class Elimination(CrossProducts):
    """The cross-products, and their factorisation at any θ.

    Attributes:
        size: the number of rows of `Factored.factor`.
        cells, work: roughly the numbers that one θ holds, and the nanoseconds that it takes.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._shared, self._repeats = self.shared_levels()
        self._strongest = [np.einsum("laa->la", own).max(axis=0) for own, _ in self.sums]
        self.size, widths = self.gram.shape[1], np.diff(self._shared.starts)
        self.cells = self.size**2 + bool(problem.noise) * (
            self.levels.values[0].size + len(self.gram)
        )
        self.work = self.levels.own.shape[2] * float(widths @ widths / 2 + 30 * len(widths))
        self.work += self.size**3 / 60 + (2 + len(self.gram) / 4) * self.size**2

    def signal(self, theta: Theta) -> Array:
        """The variance ratios that `MAX_SIGNAL` limits: a column for each factor, then the noise.

        A factor's bounds Σ w z²·s²/σ² within a level, and the noise's is `NoiseBlock.spread`.
        """
        noise = self._problem.noise
        spread = noise.spread(theta.scales) if noise else np.ones(len(theta.sigma))
        pairs = zip(theta.relative_roots, self._strongest, strict=True)
        return np.column_stack(
            [*(np.vecdot(x, x) @ most * spread**0.5 for x, most in pairs), spread]
        )

    def _mix(self, theta: Theta) -> tuple[Array | None, Array]:
        """The components' weights, if there is a noise model, and ½ log det R."""
        noise, stats = self._problem.noise, self._problem.stats.noise
        if noise is None or stats is None:
            return None, np.zeros(len(theta.sigma))
        return noise.coefficients(theta.scales, stats)

    def largest_at(self, theta: Theta) -> tuple[Levels, Array]:
        """The largest factor's levels and σ²Σ⁻¹, for the kernels."""
        return self._at(self.levels, self._mix(theta)[0]), self._precision(theta, self.largest)

    def _at(self, levels: Levels, weights: Array | None) -> Levels:
        if weights is None or self.largest is None:
            return levels
        own, values = (np.tensordot(weights, x, 1) for x in (levels.own, levels.values))
        return levels._replace(own=own, values=values)

    def _precision(self, theta: Theta, g: int | None) -> Array:
        if g is None:
            return np.ones((len(theta.sigma), 1, 1))
        return batched.inverse_gram(theta.relative_roots[g])

    def __call__(self, theta: Theta) -> Factored:
        weights, log_det = self._mix(theta)
        S = (
            self.gram.repeat(len(log_det), 0)
            if weights is None
            else np.tensordot(weights, self.gram, 1)
        )
        if self._problem.system.exact:
            S[:, -1, -1] = 1.0
        for g, places in self.places.items():
            S[:, places[:, :, None], places[:, None]] += self._precision(theta, g)[:, None]
        levels, precision = self._at(self._shared, weights), self._precision(theta, self.largest)
        log_det += eliminate(levels, self._repeats, precision, S)
        factor = batched.cholesky(S)
        log_det += batched.log_det(factor[:, : self.crossed, : self.crossed])
        for root, (own, _) in zip(theta.relative_roots, self.sums, strict=True):
            log_det += len(own) * batched.log_det(root)
        return Factored(log_det, factor)

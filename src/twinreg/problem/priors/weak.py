"""The default prior, N(0, S_yy (HᵀWH)⁻¹), which shrinks least squares by S_yy/(S_yy + σ²).

Where σ is known, S_yy + nσ² takes the place of S_yy.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.limits import MAX_DENSE_COLUMNS
from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.priors.shapes import Shape
from twinreg.problem.stats.absorbed import AbsorbedSystem
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.problem.stats.system import LeastSquaresSystem


@dataclass(frozen=True, eq=False)
class FittedDesign:
    """The design that the prior was made from, with the columns' `units` and its n rows."""

    system: LeastSquaresSystem
    units: Array
    n: int

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        """Q and T. Unidentified directions get the variance S_yy/n on standardised columns."""
        system, units = self.system, self.units
        if system.full_rank:
            return np.eye(system.rank), system.R
        null_space = np.linalg.svd(system.R / units)[2][system.rank :]
        Q, T = np.linalg.qr(np.vstack([system.R, math.sqrt(self.n) * null_space * units]))
        return Q[: system.rank], T


@dataclass(frozen=True, eq=False)
class WeakShape(Shape):
    """L = width·T⁻¹, where R = QT is the factor of the design and Q has orthonormal rows.

    With full rank T = R and Q = I. Otherwise T also covers the unidentified directions. Beside a
    Normal intercept the design gains a row, and L is used as any dense shape is.
    """

    width: float
    design: FittedDesign

    @cached_property
    def matrix(self) -> Array:
        return self.width * triangular_inverse(self.design.factors[1])

    @property
    def widths(self) -> Array:
        if not isinstance(system := self.design.system, AbsorbedSystem):
            return super().widths
        of = system.of_coefficients
        variances = of.variance + of.unidentified / self.design.n
        return self.width * np.sqrt(variances[-len(self.design.units) :])

    def solve(self, beta: Array) -> Array:
        return beta @ self.design.factors[1].T / self.width

    def loadings(self, rows: Array) -> Array:
        # The design itself needs no inverse: RL = width·Q.
        if np.array_equal(rows, self.design.system.R):
            return self.width * self.design.factors[0]
        return super().loadings(rows)

    def precision(self, factor: float) -> Array:
        half = self.design.factors[1] * (factor / self.width)
        return half.T @ half

    def scaled(self, factor: float) -> "WeakShape":
        return replace(self, width=factor * self.width)


def weak_shape(stats: SufficientStats, intercept: bool, sigma: ScalePrior) -> WeakShape | None:
    """The shape of the default prior, or None where it would have no effect."""
    if stats.p == 0:
        return None
    if stats.p > MAX_DENSE_COLUMNS:
        raise InputError(
            f"Normal.weak() takes at most {MAX_DENSE_COLUMNS:,} columns, not {stats.p:,}: "
            "use Normal.learned()."
        )
    system = stats.system(intercept)
    width = math.sqrt(stats.sums_of_squares(intercept)[-1])
    if sigma.known:
        width = math.hypot(width, math.sqrt(stats.n) * sigma.typical)
    elif stats.constant(intercept)[-1]:
        if system.full_rank and sigma.lower_index <= stats.n - stats.p - intercept:
            return None  # The fit is exact, with every slope 0, whatever the prior's width.
        raise InputError(
            "The response is constant, so Normal.weak() has no width. "
            "Give sigma as a number, or state a prior."
        )
    return WeakShape(width, FittedDesign(system, stats.units(intercept), stats.n))

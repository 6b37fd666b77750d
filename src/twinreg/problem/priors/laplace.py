"""The Laplace prior and the lasso penalty."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from twinreg.common.errors import positive, whole
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Family
from twinreg.problem.priors.gaussian import L2, Flat
from twinreg.problem.priors.penalties import (
    SimplePenalty,
    checked_strength,
    is_zero,
    known_tool,
    map_values,
    shortest,
)
from twinreg.problem.priors.prior import Prior, checked_width
from twinreg.problem.priors.scales import HalfCauchy
from twinreg.problem.priors.shapes import Shape
from twinreg.problem.priors.values import in_column_order, show


@dataclass(frozen=True, eq=False, repr=False)
class L1(SimplePenalty):
    """Σ λ_j |β_j|, added to the residual sum of squares.

    Attributes:
        lam: λ. A number, one value per column, or a dict that names every column.
        intercept: the penalty on the intercept, which a Normal prior on it amounts to.
    """

    _: KW_ONLY
    intercept: L2 | None = None

    title = "the lasso"

    def __post_init__(self) -> None:
        object.__setattr__(self, "lam", checked_strength(self.lam, ndim=1))

    def prior(self, sigma: float) -> "Laplace | Flat":
        """The prior on the slopes with the same mode: Laplace with b = 2σ²/λ."""
        sigma = positive("sigma", sigma)
        if is_zero(self.lam):
            return Flat()
        return Laplace(map_values(self.lam, lambda lam: 2 * sigma**2 / lam))

    def cost(self, beta: Array, names: Sequence[str]) -> Array:
        return np.abs(beta) @ in_column_order("lam", self.lam, names)

    @staticmethod
    def _tool_ratio(name: str, n: int | None, y_sd: float | None) -> tuple[float, int]:
        known_tool(name)
        return 1.0, 2 * whole("n", n)

    def __str__(self) -> str:
        clause = "" if self.intercept is None else f", and on the intercept {self.intercept}"
        if isinstance(self.lam, float):
            return f"{show(self.lam)}·‖β‖₁{clause}"
        return f"Σ λⱼ|βⱼ|, λ = {show(self.lam)}{clause}"


class LaplaceFamily(Family):
    """p(ξ) = exp(−|ξ|)/2. A coefficient with the scale b stands for the lasso at λ = 2σ²/b."""

    name, title, variance = "laplace", "Laplace", 2.0

    def log_density(self, xi: Array, rho: Any = 0.0) -> Array:
        return -np.abs(xi) - math.log(2)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], rho: Any = 0.0) -> Array:
        return rng.laplace(size=size)

    def strength(self, sigma: float, kappa: float, shape: Shape) -> Array:
        return 2 * sigma * (sigma / kappa) / shape.widths

    def penalty(self, lam: Array, center: Array, intercept: L2 | None = None) -> L1:
        return L1(shortest(lam), intercept=intercept)


LAPLACE = LaplaceFamily()


@dataclass(frozen=True, repr=False)
class Laplace(Prior):
    """p(β_j) = exp(−|β_j|/b)/2b, independently. The mode is the lasso at λ = 2σ²/b.

    Attributes:
        scale: b, in any of the forms of `Normal`'s sd.
        relative: multiply b by σ, which gives Park and Casella's Bayesian lasso.
        standardize: divide b for column j by that column's standard deviation, s_j.
    """

    scale: Any
    _: KW_ONLY
    relative: bool = False
    standardize: bool = False

    family = LAPLACE

    def __post_init__(self) -> None:
        self._set_checked(scale=checked_width("Laplace's scale", self.scale))

    @classmethod
    def learned(cls) -> "Laplace":
        """b_j = στ/s_j with τ ~ HalfCauchy(1): shrinkage learned from the data."""
        return cls(HalfCauchy(1), relative=True, standardize=True)

    def penalty(self, sigma: float) -> L1:
        """The lasso penalty with the same mode: λ = 2σ²/b."""
        return L1(self._strengths(sigma, self.scale))

    @property
    def _width(self) -> Any:
        return self.scale

    def __str__(self) -> str:
        scale, clause = self._width_text()
        return f"Laplace(0, {scale}){clause}"

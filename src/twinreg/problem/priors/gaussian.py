"""The Gaussian prior and the ridge penalty, with the flat prior as the case λ = 0."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from twinreg.common.errors import InputError, positive, whole
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Block, Family
from twinreg.problem.priors.penalties import (
    SimplePenalty,
    checked_strength,
    finite_values,
    is_matrix,
    is_zero,
    known_tool,
    map_values,
    require_symmetric,
    scaled_inverse,
    shortest,
)
from twinreg.problem.priors.prior import EVIDENCE, Columns, Prior, checked_width
from twinreg.problem.priors.scales import HalfCauchy, Known, LogDensityForm, ScalePrior
from twinreg.problem.priors.shapes import Dense, Diagonal, Shape
from twinreg.problem.priors.values import ByName, freeze, in_column_order, numbers_in, show
from twinreg.problem.priors.weak import weak_shape

WEAK = "weak"


@dataclass(frozen=True, eq=False, repr=False)
class L2(SimplePenalty):
    """(β − c)ᵀΛ(β − c), added to the residual sum of squares.

    Attributes:
        lam: Λ. A number, one value per column, a dict that names every column, or a matrix.
        center: c, in any of the first three forms.
    """

    center: Any = 0.0

    title = "ridge"

    def __post_init__(self) -> None:
        object.__setattr__(self, "lam", checked_strength(self.lam, ndim=2))
        object.__setattr__(self, "center", finite_values("center", self.center, ndim=1))

    def prior(self, sigma: float) -> "Normal | Flat":
        """The prior with the same mode: N(c, σ²Λ⁻¹)."""
        sigma = positive("sigma", sigma)
        if is_zero(self.lam):
            return Flat()
        if not is_matrix(self.lam):
            return Normal(self.center, sd=map_values(self.lam, lambda lam: sigma / np.sqrt(lam)))
        return Normal(self.center, cov=scaled_inverse("To give a prior, lam", self.lam, sigma**2))

    def cost(self, beta: Array, names: Sequence[str]) -> Array:
        lam, gap = (
            in_column_order("lam", self.lam, names),
            beta - in_column_order("center", self.center, names),
        )
        return np.sum((gap @ lam if lam.ndim == 2 else gap * lam) * gap, axis=-1)

    @staticmethod
    def _tool_ratio(name: str, n: int | None, y_sd: float | None) -> tuple[float, int]:
        if known_tool(name) == "sklearn":
            return 1.0, 1
        return positive("y_sd", y_sd) if name == "glmnet" else 1.0, whole("n", n)

    def __str__(self) -> str:
        beta = "β" if is_zero(self.center) else "β − c"
        clause = "" if is_zero(self.center) else f", c = {show(self.center)}"
        if isinstance(self.lam, float):
            return f"{show(self.lam)}·‖{beta}‖₂²{clause}"
        if is_matrix(self.lam):
            factor = f"({beta})" if clause else beta
            return f"{factor}ᵀΛ{factor}, Λ a {len(self.lam)} × {len(self.lam)} matrix{clause}"
        return f"Σ λⱼ{'(βⱼ − cⱼ)' if clause else 'βⱼ'}², λ = {show(self.lam)}{clause}"


class GaussianFamily(Family):
    """ξ ~ N(0, 1). A block with the covariance Σ stands for ridge at Λ = σ²Σ⁻¹."""

    name, title, variance = "gaussian", "Normal", 1.0

    def log_density(self, xi: Array, rho: Any = 0.0) -> Array:
        return -(xi**2 + math.log(2 * math.pi)) / 2

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], rho: Any = 0.0) -> Array:
        return rng.standard_normal(size)

    def strength(self, sigma: float, kappa: float, shape: Shape) -> Array:
        return shape.precision(sigma / kappa)

    def penalty(self, lam: Array, center: Array, intercept: L2 | None = None) -> L2:
        if intercept is None:
            return L2(shortest(lam), shortest(center))
        join = np.append if lam.ndim == 1 else linalg.block_diag
        return L2(join(intercept.lam, lam), shortest(np.append(intercept.center, center)))


class FlatFamily(Family):
    """p(ξ) = 1. It is improper, and stands for no penalty."""

    name, title, variance, proper = "flat", "flat", math.inf, False

    def log_density(self, xi: Array, rho: Any = 0.0) -> Array:
        return np.zeros_like(xi)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], rho: Any = 0.0) -> Array:
        raise TypeError("A flat prior has no draws.")

    def strength(self, sigma: float, kappa: float, shape: Shape) -> Array:
        return np.zeros_like(shape.widths)

    def penalty(self, lam: Array, center: Array, intercept: Any = None) -> L2:
        return GAUSSIAN.penalty(lam, center, intercept)


GAUSSIAN, FLAT = GaussianFamily(), FlatFamily()


@dataclass(frozen=True)
class Flat(ScalePrior, Prior):
    """Density 1, for the slopes, the intercept or σ. Improper."""

    family = FLAT
    proper = False
    upper_index = -1.0
    conjugate = (-0.5, 0.0)
    form = LogDensityForm(slope=1.0)

    def log_density_of_log(self, t: Any) -> Any:
        return t

    def penalty(self, sigma: float = 1.0) -> L2:
        """`L2(0)`: the mode is least squares."""
        return L2(0.0)

    def __str__(self) -> str:
        return "flat"


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """β ~ N(μ, Σ). Give exactly one of `sd`, `var` and `cov`.

    Attributes:
        mean: μ. A number, one value per column, or a dict that names every column.
        sd: Σ = diag(sd²), in the same forms; `inf` leaves a column flat. A scale prior is
            integrated over, and `"evidence"` takes the maximiser of the marginal likelihood.
        var: Σ = diag(α). The mode is ridge at λ = σ²/α.
        cov: Σ itself.
        relative: multiply the standard deviations by σ.
        standardize: divide the standard deviation of column j by that column's own, s_j.
        at_means: for the intercept, put the prior on the line at the columns' means, not at 0.
    """

    mean: Any = 0.0
    sd: Any = None
    _: KW_ONLY
    var: Any = None
    cov: Any = None
    relative: bool = False
    standardize: bool = False
    at_means: bool = False

    family = GAUSSIAN

    def __post_init__(self) -> None:
        given = [name for name in ("sd", "var", "cov") if getattr(self, name) is not None]
        if len(given) != 1:
            raise InputError(
                "Normal takes exactly one of sd, var and cov, as in Normal(sd=2); "
                f"it was given {' and '.join(given) or 'none'}."
            )
        mean = freeze("Normal's mean", self.mean)
        if not np.isfinite(numbers_in(mean)).all():
            raise InputError("Normal's mean must be finite.")
        if isinstance(self.var, ScalePrior):
            raise InputError(f"A scale prior describes sd, not var: use Normal(sd={self.var!r}).")
        name, value = given[0], getattr(self, given[0])
        width = _covariance(value) if name == "cov" else checked_width(f"Normal's {name}", value)
        self._set_checked(mean=mean, **{name: width})
        if self.cov == WEAK and (self.relative or self.standardize or self.mean != 0):
            raise InputError("Normal.weak() takes no mean, relative or standardize.")

    @classmethod
    def weak(cls) -> "Normal":
        """N(0, S_yy (HᵀWH)⁻¹), the default: worth less than one observation, in any units."""
        return _WEAK_PRIOR

    @classmethod
    def learned(cls) -> "Normal":
        """β_j ~ N(0, (στ/s_j)²) with τ ~ HalfCauchy(1): shrinkage learned from the data."""
        return cls(sd=HalfCauchy(1), relative=True, standardize=True)

    def penalty(self, sigma: float) -> L2:
        """The ridge penalty with the same mode: λ = σ²/α."""
        if self.sd is not None:
            return L2(self._strengths(sigma, self.sd), self.mean)
        kappa = self._kappa(sigma)
        noise = (float(sigma) / kappa) ** 2
        if self.var is not None:
            return L2(map_values(self.var, lambda var: noise / var), self.mean)
        return L2(scaled_inverse("The prior's cov", self.cov, noise), self.mean)

    @property
    def _width(self) -> Any:
        return self.var if self.sd is None else self.sd

    @property
    def _scale(self) -> ScalePrior | None:
        scale = super()._scale
        return scale if scale is None or self.var is None else Known(scale.typical**0.5)

    @property
    def _needs_data(self) -> bool:
        return self.cov == WEAK or super()._needs_data

    def _mean_and_shape(self, columns: Columns) -> tuple[Array, Shape]:
        if self.at_means:
            raise InputError("at_means is for the intercept's prior, not the slopes'.")
        names = columns.names
        mean = in_column_order("The prior's mean", self.mean, names)
        if self.sd is not None:
            return mean, Diagonal(self._column_widths("sd", names))
        if self.var is not None:
            return mean, Diagonal(np.sqrt(self._column_widths("var", names)))
        if self.cov != WEAK:
            return mean, Dense(_cholesky(in_column_order("The prior's cov", self.cov, names)))
        weak = weak_shape(columns.stats, columns.intercept, columns.sigma)
        if weak is None:
            return super()._mean_and_shape(columns)
        weak = weak.scaled(columns.widening)
        return mean, weak if len(names) == columns.stats.p else weak.marginal(columns.chosen)

    def __repr__(self) -> str:
        return "Normal.weak()" if self.cov == WEAK else super().__repr__()

    def __str__(self) -> str:
        if self.at_means:
            return f"{replace(self, at_means=False)}, at the columns' means"
        if self.cov == WEAK:
            return "N(0, S_yy (HᵀWH)⁻¹)"
        if self.cov is not None:
            cov = "S⁻¹ΣS⁻¹" if self.standardize else "Σ"
            return f"N({show(self.mean)}, {'σ²·' * self.relative}{cov}), Σ = {show(self.cov)}"
        if self.sd is None and self.var != EVIDENCE:
            var = f"{show(self.var)}{'·σ²' * self.relative}{'/sⱼ²' * self.standardize}"
            return f"N({show(self.mean)}, {var})"
        sd, clause = self._width_text()
        square = f"({sd})²" if self.relative or self.standardize else f"{sd}²"
        return f"N({show(self.mean)}, {square}){clause}"


def _covariance(value: Any) -> Any:
    if isinstance(value, str) and value == WEAK:
        return value
    cov = freeze("Normal's cov", value, ndim=2)
    rows = list(cov.values()) if isinstance(cov, ByName) else cov
    if isinstance(cov, float) or any(isinstance(r, float) or len(r) != len(cov) for r in rows):
        raise InputError("Normal's cov must be a square matrix. For variances alone, use var=.")
    return cov


def _cholesky(cov: Array) -> Array:
    if not (np.isfinite(cov).all() and (np.diag(cov) > 0).all()):
        raise InputError("The prior's cov must be finite, with a positive diagonal.")
    require_symmetric("The prior's cov", cov)
    try:
        return np.linalg.cholesky((cov + cov.T) / 2)
    except np.linalg.LinAlgError:
        raise InputError("The prior's cov must be positive definite.") from None


_WEAK_PRIOR = Normal(cov=WEAK)


def flat_block(columns: NDArray[np.intp]) -> Block:
    return Block(columns, FLAT, np.zeros(len(columns)), Diagonal(np.ones(len(columns))))

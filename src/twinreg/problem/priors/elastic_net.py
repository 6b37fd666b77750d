"""The elastic net: a Laplace density times a Gaussian, and the sum of their penalties."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from twinreg.common.errors import InputError, is_number, positive
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Slab
from twinreg.problem.priors.gaussian import L2, Flat, Normal
from twinreg.problem.priors.laplace import L1, Laplace, LaplaceFamily
from twinreg.problem.priors.penalties import (
    Penalty,
    checked_strength,
    is_zero,
    map_values,
    shortest,
)
from twinreg.problem.priors.prior import Columns, Prior, finite_width
from twinreg.problem.priors.values import in_column_order, show


@dataclass(frozen=True, eq=False, repr=False)
class L1L2(Penalty):
    """Σ λ₁ⱼ|β_j| + Σ λ₂ⱼβ_j², added to the residual sum of squares.

    Attributes:
        lam1, lam2: each a number, one value per column, or a dict that names every column.
        intercept: the penalty on the intercept, which a Normal prior on it amounts to.
    """

    lam1: Any
    lam2: Any
    _: KW_ONLY
    intercept: L2 | None = None

    title = "the elastic net"

    def __post_init__(self) -> None:
        for name in ("lam1", "lam2"):
            object.__setattr__(self, name, checked_strength(getattr(self, name), 1, name))

    @property
    def lam(self) -> Any:
        """λ = λ₁ + 2λ₂, so that the penalty is λ(r‖β‖₁ + (1 − r)‖β‖₂²/2) for r = `l1_ratio`."""
        if isinstance(self.lam1, float | np.ndarray) and isinstance(self.lam2, float | np.ndarray):
            return self.lam1 + 2 * self.lam2
        raise InputError("Penalties by name have no single λ: read lam1 and lam2.")

    @property
    def l1_ratio(self) -> Any:
        """λ₁/λ, as scikit-learn means it. With no penalty it is 1."""
        lam = np.asarray(self.lam)
        return np.divide(self.lam1, lam, np.ones(lam.shape), where=lam > 0)[()]

    def prior(self, sigma: float) -> "ElasticNet | Laplace | Normal | Flat":
        """The prior on the slopes with the same mode: b = 2σ²/λ₁ and s = σ/√λ₂."""
        if is_zero(self.lam2):
            return L1(self.lam1).prior(sigma)
        if is_zero(self.lam1):
            return L2(self.lam2).prior(sigma)
        sigma = positive("sigma", sigma)
        return ElasticNet(
            map_values(self.lam1, lambda lam: 2 * sigma**2 / lam),
            map_values(self.lam2, lambda lam: sigma / np.sqrt(lam)),
        )

    def cost(self, beta: Array, names: Sequence[str]) -> Array:
        return L1(self.lam1).cost(beta, names) + L2(self.lam2).cost(beta, names)

    def to_tool(
        self, name: str, n: int | None = None, y_sd: float | None = None
    ) -> tuple[float, float]:
        """The strength and the lasso's share of it that give the same fit in another tool.

        They are `alpha` and `l1_ratio` in "sklearn", `alpha` and `L1_wt` in "statsmodels", and
        `lambda` and `alpha` in "glmnet". The other arguments are those of `L1.to_tool`.
        """
        l1 = L1(self.lam1, intercept=self.intercept).to_tool(name, n, y_sd)
        total = l1 + L2(self.lam2).to_tool(_ridge_convention(name), n, y_sd)
        return total, l1 / total if total else 1.0

    @classmethod
    def from_tool(
        cls, name: str, value: float, ratio: float, n: int | None = None, y_sd: float | None = None
    ) -> Self:
        """The penalty that another tool's strength and ratio stand for."""
        ratio = checked_ratio("ratio", ratio)
        l1 = L1.from_tool(name, value, n, y_sd)
        l2 = L2.from_tool(_ridge_convention(name), value, n, y_sd)
        return cls(ratio * l1.lam, (1 - ratio) * l2.lam)

    def __repr__(self) -> str:
        clause = "" if self.intercept is None else f", intercept={self.intercept!r}"
        return f"L1L2({self.lam1!r}, {self.lam2!r}{clause})"

    def __str__(self) -> str:
        clause = "" if self.intercept is None else f", and on the intercept {self.intercept}"
        if isinstance(self.lam1, float) and isinstance(self.lam2, float):
            return f"{L1(self.lam1)} + {L2(self.lam2)}{clause}"
        return f"Σ λ₁ⱼ|βⱼ| + Σ λ₂ⱼβⱼ², λ₁ = {show(self.lam1)}, λ₂ = {show(self.lam2)}{clause}"


def _ridge_convention(name: str) -> str:
    """scikit-learn's ElasticNet divides the RSS by n as statsmodels does. Its Ridge does not."""
    return "statsmodels" if name == "sklearn" else name


def checked_ratio(name: str, ratio: Any) -> float:
    if not (is_number(ratio) and 0 <= ratio <= 1):
        raise InputError(f"{name} must be a number from 0 to 1, not {ratio!r:.60}.")
    return float(ratio)


def log_normaliser(rho: Any) -> Array:
    """log Z(ρ), where Z(ρ) = E exp(−ρξ²/2) for a standard Laplace ξ."""
    t = 1 / np.sqrt(2 * np.maximum(rho, 1e-300))
    return np.log(math.sqrt(math.pi) * t * special.erfcx(t))


class ElasticNetFamily(LaplaceFamily):
    """p(ξ) = exp(−|ξ| − ρξ²/2)/2Z(ρ)."""

    name, title = "elastic_net", "elastic net"

    def log_density(self, xi: Array, rho: Any = 0.0) -> Array:
        return super().log_density(xi) - rho * xi**2 / 2 - log_normaliser(rho)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], rho: Any = 0.0) -> Array:
        """By rejection from the narrower of the two factors, which accepts over half."""
        xi, rho = np.empty(size), np.broadcast_to(rho, size)
        pending = np.ones(size, bool)
        while len(each := rho[pending]):
            gaussian = rng.standard_normal(len(each)) / np.sqrt(np.maximum(each, 1.0))
            xi[pending] = tried = np.where(each > 1, gaussian, rng.laplace(size=len(each)))
            other_factor = np.where(each > 1, np.abs(tried), each * tried**2 / 2)
            pending[pending] = rng.standard_exponential(len(each)) < other_factor
        return xi

    def with_slab(self, penalty: L1, lam2: Array) -> L1L2:
        return L1L2(penalty.lam, shortest(lam2), intercept=penalty.intercept)


ELASTIC_NET = ElasticNetFamily()


@dataclass(frozen=True, repr=False)
class ElasticNet(Prior):
    """p(β_j) ∝ exp(−|β_j|/b − β_j²/2s²). The mode is the elastic net at λ₁ = 2σ²/b, λ₂ = σ²/s².

    Attributes:
        scale: b. A number, one value per column, a dict by column, or a scale prior.
        sd: s, in any of the first three forms.
        relative: multiply b and s by σ.
        standardize: divide b and s for column j by that column's standard deviation, s_j.
    """

    scale: Any
    sd: Any
    _: KW_ONLY
    relative: bool = False
    standardize: bool = False

    family = ELASTIC_NET

    def __post_init__(self) -> None:
        self._set_checked(
            scale=finite_width("ElasticNet's scale", self.scale, "Normal(sd=…)", learnable=True),
            sd=finite_width("ElasticNet's sd", self.sd, "Laplace(…)"),
        )

    def penalty(self, sigma: float) -> L1L2:
        """The penalty with the same mode: λ₁ = 2σ²/b and λ₂ = σ²/s²."""
        noise = float(sigma) / self._kappa(sigma)
        lam2 = map_values(self.sd, lambda sd: (noise / sd) ** 2)
        return L1L2(self._strengths(sigma, self.scale), lam2)

    @property
    def _width(self) -> Any:
        return self.scale

    def _slab(self, columns: Columns) -> Slab:
        widths = in_column_order("The prior's sd", self.sd, columns.names)
        return Slab(widths / self._units(columns), (SIGMA,) * self.relative)

    def __str__(self) -> str:
        (scale, clause), units = self._width_text(), self._units_text
        return f"ElasticNet(scale {scale}, sd {show(self.sd)}{units}){clause}"

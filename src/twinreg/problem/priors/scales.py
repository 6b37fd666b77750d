"""Priors for a positive number: the noise σ, or the scale τ of the coefficients' prior."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from twinreg.common.errors import positive


class LogDensityForm(NamedTuple):
    """Any scale prior as five numbers, so that one compiled sampler serves them all.

    Up to a constant, u = log x − location has the log density
    slope·u − weight·exp(power·u) − tail·log(1 + exp(2u)).
    """

    location: Any = 0.0
    slope: Any = 0.0
    weight: Any = 0.0
    power: Any = 0.0
    tail: Any = 0.0


@dataclass(frozen=True)
class ScalePrior(ABC):
    """A density p(x) on x > 0. For each of them, the density of log x is log-concave."""

    def __post_init__(self) -> None:
        for field in fields(self):
            name = f"{type(self).__name__}'s {field.name}"
            object.__setattr__(self, field.name, positive(name, getattr(self, field.name)))

    @abstractmethod
    def log_density_of_log(self, t: Any) -> Any:
        """log p(eᵗ) + t: the log density of t = log x, with all constants."""

    @property
    def form(self) -> LogDensityForm:
        """The same density, for compiled samplers."""
        raise NotImplementedError(f"{self!r} has no form for the samplers.")

    @property
    def known(self) -> bool:
        """Whether x is given, as `typical`."""
        return False

    @property
    def proper(self) -> bool:
        return True

    @property
    def upper_index(self) -> float:
        """a, where p(x) falls like x^(−a−1) at infinity."""
        return math.inf

    @property
    def lower_index(self) -> float:
        """b, where p(x) goes like x^(b−1) at zero."""
        return 1.0

    @property
    def typical(self) -> float:
        """A value in the bulk of a proper prior."""
        raise TypeError(f"{self!r} is improper, so it has no typical value.")

    @property
    def conjugate(self) -> tuple[float, float] | None:
        """(a, b), if p(x) ∝ x^(−2a−1) exp(−b/x²)."""
        return None

    def draw(self, rng: np.random.Generator, size: Any) -> Any:
        """Independent draws from a proper prior."""
        raise TypeError(f"{self!r} is improper, so it has no draws.")

    def __str__(self) -> str:
        values = (f"{getattr(self, field.name):.4g}" for field in fields(self))
        return f"{type(self).__name__}({', '.join(values)})"


@dataclass(frozen=True)
class Known(ScalePrior):
    """All the mass at one value, which stands in for a σ or τ that was given as a number."""

    value: float

    known = True
    lower_index = math.inf
    form = LogDensityForm()

    def log_density_of_log(self, t: Any) -> Any:
        return np.zeros_like(t)

    @property
    def typical(self) -> float:
        return self.value

    def draw(self, rng: np.random.Generator, size: Any) -> Any:
        return np.full(size or (), self.value)


@dataclass(frozen=True)
class Jeffreys(ScalePrior):
    """p(σ) = 1/σ: the same in any units. Improper, and for σ only."""

    proper = False
    upper_index = 0.0
    lower_index = 0.0
    conjugate = (0.0, 0.0)
    form = LogDensityForm()

    def log_density_of_log(self, t: Any) -> Any:
        return np.zeros_like(t)

    def __str__(self) -> str:
        return "Jeffreys, density 1/σ"


@dataclass(frozen=True)
class HalfNormal(ScalePrior):
    """p(x) = √(2/π)/s · exp(−x²/2s²)."""

    s: float

    def log_density_of_log(self, t: Any) -> Any:
        u = t - math.log(self.s)
        return 0.5 * math.log(2 / math.pi) + u - 0.5 * _exp(2 * u)

    @property
    def form(self) -> LogDensityForm:
        return LogDensityForm(math.log(self.s), slope=1.0, weight=0.5, power=2.0)

    @property
    def typical(self) -> float:
        return self.s

    def draw(self, rng: np.random.Generator, size: Any) -> Any:
        return self.s * np.abs(rng.standard_normal(size))


class _HalfT(ScalePrior):
    nu: float
    s: float

    def log_density_of_log(self, t: Any) -> Any:
        nu = self.nu
        u = t - math.log(self.s * math.sqrt(nu))
        constant = math.log(special.poch(nu / 2, 0.5)) + math.log(4 / math.pi) / 2
        return constant + u - (nu + 1) / 2 * np.logaddexp(0, 2 * u)

    @property
    def form(self) -> LogDensityForm:
        location = math.log(self.s * math.sqrt(self.nu))
        return LogDensityForm(location, slope=1.0, tail=(self.nu + 1) / 2)

    @property
    def upper_index(self) -> float:
        return self.nu

    @property
    def typical(self) -> float:
        return self.s

    def draw(self, rng: np.random.Generator, size: Any) -> Any:
        return self.s * np.abs(rng.standard_t(self.nu, size))


@dataclass(frozen=True)
class HalfStudentT(_HalfT):
    """p(x) ∝ (1 + x²/νs²)^(−(ν+1)/2), with ν = `nu`."""

    nu: float
    s: float


@dataclass(frozen=True)
class HalfCauchy(_HalfT):
    """p(x) = 2/(πs(1 + x²/s²))."""

    s: float
    nu = 1.0


@dataclass(frozen=True)
class Exponential(ScalePrior):
    """p(x) = rate · exp(−rate · x)."""

    rate: float

    def log_density_of_log(self, t: Any) -> Any:
        u = t + math.log(self.rate)
        return u - _exp(u)

    @property
    def form(self) -> LogDensityForm:
        return LogDensityForm(-math.log(self.rate), slope=1.0, weight=1.0, power=1.0)

    @property
    def typical(self) -> float:
        return 1 / self.rate

    def draw(self, rng: np.random.Generator, size: Any) -> Any:
        return rng.exponential(1 / self.rate, size)


@dataclass(frozen=True)
class SqrtInverseGamma(ScalePrior):
    """x² ~ InverseGamma(a, b), so p(x) = 2bᵃ/Γ(a) · x^(−2a−1) exp(−b/x²)."""

    a: float
    b: float
    lower_index = math.inf

    def log_density_of_log(self, t: Any) -> Any:
        # Measured from the mode, so that a tight prior is not a difference of huge terms.
        u = math.log(self.b) - math.log(self.a) - 2 * t
        fall = np.where(np.abs(u) < 1, np.expm1(np.minimum(u, 1.0)), _exp(u) - 1) - u
        return -log_gamma_width(self.a) - self.a * fall

    @property
    def form(self) -> LogDensityForm:
        return LogDensityForm(math.log(self.b) / 2, slope=-2 * self.a, weight=1.0, power=-2.0)

    @property
    def upper_index(self) -> float:
        return 2 * self.a

    @property
    def typical(self) -> float:
        return math.sqrt(self.b / self.a)

    @property
    def conjugate(self) -> tuple[float, float]:
        return self.a, self.b

    def draw(self, rng: np.random.Generator, size: Any) -> Any:
        return np.sqrt(self.b / rng.gamma(self.a, size=size))

    def __str__(self) -> str:
        return f"√InverseGamma({self.a:.4g}, {self.b:.4g})"


def log_gamma_width(a: float) -> float:
    """log(area/height) of the density of log x, where x² is gamma or inverse gamma of shape a."""
    if a < 1e3:
        return math.lgamma(a) + a * (1 - math.log(a)) - math.log(2)
    return 0.5 * math.log(math.pi / (2 * a)) + 1 / (12 * a)  # Stirling's series does not cancel.


def _exp(u: Any) -> Any:
    """exp, continued as a line where it would overflow. No density has mass out there."""
    return np.exp(np.minimum(u, 300.0)) * (1 + np.maximum(u - 300.0, 0.0))

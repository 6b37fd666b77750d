"""The posterior of one positive number: σ or the prior's scale."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from twinreg.common.errors import equal_tails
from twinreg.common.types import Array


class Marginal(ABC):
    """A distribution on x > 0, whose moments exist below the order `tail`."""

    tail: float

    @abstractmethod
    def quantile(self, level: Any) -> Any:
        """The quantile at a level, or at each of an array of them."""

    @abstractmethod
    def _mean(self) -> float: ...

    @abstractmethod
    def _std(self) -> float: ...

    def mean(self) -> float:
        return float(self._mean()) if self.tail > 1 else math.inf

    def std(self) -> float:
        return float(self._std()) if self.tail > 2 else math.inf

    def median(self) -> float:
        return float(self.quantile(0.5))

    def interval(self, prob: float = 0.95) -> tuple[float, float]:
        """The central interval that holds `prob`."""
        lower, upper = self.quantile(np.array(equal_tails(prob)))
        return float(lower), float(upper)

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return f"median {self.median():.4g}, 95% in [{lower:.4g}, {upper:.4g}]"


@dataclass(frozen=True, repr=False)
class PointMass(Marginal):
    """A value that is known or was optimised."""

    value: float
    tail = math.inf

    def quantile(self, level: Any) -> Any:
        return np.full(np.shape(level), self.value)

    def _mean(self) -> float:
        return self.value

    def _std(self) -> float:
        return 0.0

    def __repr__(self) -> str:
        return f"exactly {self.value:.6g}"


@dataclass(frozen=True, repr=False)
class RootInverseGamma(Marginal):
    """x² ~ InverseGamma(shape, rate)."""

    shape: float
    rate: float

    @property
    def tail(self) -> float:  # type: ignore[override]
        return 2 * self.shape

    def quantile(self, level: Any) -> Any:
        return np.sqrt(self.rate / special.gammainccinv(self.shape, level))

    def _mean(self) -> float:
        return math.sqrt(self.rate) * special.poch(self.shape, -0.5)

    def _std(self) -> float:
        a = self.shape - 1
        # 1 − (E x)²/E x² cancels for large shapes, where its series takes over.
        direct = 1 - special.poch(a, 0.5) ** 2 / a
        relative_variance = direct if a < 300 else 1 / (4 * a) - 1 / (32 * a**2) - 1 / (128 * a**3)
        return math.sqrt(self.rate / a * relative_variance)


@dataclass(frozen=True, eq=False, repr=False)
class Sampled(Marginal):
    """The empirical distribution of some draws."""

    values: Array
    tail: float = math.inf

    def quantile(self, level: Any) -> Any:
        return np.quantile(self.values, level)

    def _mean(self) -> float:
        return float(self.values.mean())

    def _std(self) -> float:
        return float(self.values.std(ddof=1))

"""What every analytic posterior offers, as plain arrays with the intercept first."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.types import Array

from .marginals import Marginal


@dataclass(frozen=True, eq=False)
class Draws:
    """β as (chain, draw, coef); σ and τ as (chain, draw), repeated where they are known."""

    beta: Array
    sigma: Array
    scale: Array


class Marginals(Protocol):
    """The marginal distributions of some quantities. A missing moment is NaN or inf."""

    @property
    def mean(self) -> Array: ...

    @property
    def sd(self) -> Array: ...

    def quantiles(self, levels: Sequence[float]) -> Array:
        """(levels, quantities)."""
        ...

    def above_zero(self) -> Array:
        """The probability that each quantity is positive."""
        ...


class Solution(ABC):
    """The posterior of one Problem."""

    @property
    @abstractmethod
    def method(self) -> str:
        """One of "closed form", "quadrature" and "conjugate Gibbs"."""

    @property
    @abstractmethod
    def coefficients(self) -> Marginals: ...

    @property
    @abstractmethod
    def cov(self) -> Array: ...

    @property
    @abstractmethod
    def sigma(self) -> Marginal: ...

    @property
    @abstractmethod
    def scale(self) -> Marginal:
        """τ, which is a point mass at 1 for a prior with no single scale."""

    @property
    @abstractmethod
    def log_evidence(self) -> float: ...

    @abstractmethod
    def mode(self, sigma: float, scale: float) -> Array:
        """The mode of the coefficients, given σ and τ."""

    @abstractmethod
    def predict(self, H: Array, weights: Array) -> tuple[Marginals, Marginals]:
        """The regression line and a new observation, at a few thousand finite rows or fewer."""

    @abstractmethod
    def draw(self, chains: int, draws: int, seed: int) -> Draws: ...

    @property
    def mcse(self) -> Array:
        """The Monte Carlo error of the coefficients' means."""
        return np.zeros_like(self.coefficients.mean)

    @property
    def log_evidence_se(self) -> float:
        return 0.0

    @property
    def chains(self) -> Draws | None:
        """The Markov chains behind the moments, or None where those are exact."""
        return None


def no_best_scale(where: object, family: str) -> InputError:
    """The refusal for an evidence that is greatest at a scale of "0" or "∞"."""
    prior = "Laplace" if family.lower() == "laplace" else "Normal"
    return InputError(
        f"The evidence is greatest at a scale of {where}, so no scale maximises it. "
        f"Use {prior}.learned(), which integrates over the scale."
    )

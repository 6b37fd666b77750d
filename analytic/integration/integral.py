"""What an integrator gives: weighted points that stand for a density."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from twinreg.common.types import Array

from ..marginals import Marginal, PointMass
from .laplace_approximation import LogDensity, Peak

# From points as (point, coordinate) to one number for each.
type Function = Callable[[Array], Array]


class Integral(ABC):
    """∫ f(x) p(x) dx ≈ exp(log_total) · Σ weights · f(x).

    Attributes:
        v: the nodes, in the coordinates of `peak`.
        effective_size: how many independent draws they are worth. It is inf for quadrature.
    """

    method: str
    v: Array
    weights: Array
    log_total: float
    effective_size = math.inf

    def __init__(self, log_density: LogDensity, peak: Peak) -> None:
        self.log_density, self.peak = log_density, peak

    @cached_property
    def x(self) -> Array:
        return self.peak.x(self.v)

    @property
    def log_total_se(self) -> float:
        return math.sqrt(max(0.0, 1 / self.effective_size - 1 / len(self.v)))

    @abstractmethod
    def marginal(self, function: Function, direction: Array, tail: float) -> Marginal:
        """The distribution of a function of x, whose moments exist below the order `tail`.

        For quadrature, it must be an increasing function of xᵀ·direction.
        """

    @abstractmethod
    def propose(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent points v from a density near the target, and that log density."""

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Draws of x, resampled systematically from proposals that are worth four times as many."""
        waste = max(1.0, len(self.v) / self.effective_size)
        v, log_proposal = self.propose(int(waste * max(4 * count, 1000)), rng)
        weights = special.softmax(self.peak.log_density(self.log_density, v) - log_proposal)
        chosen = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count)
        return self.peak.x(v[rng.permutation(chosen.clip(0, len(v) - 1))])


class SinglePoint(Integral):
    """Nothing is unknown."""

    method = "closed form"

    def __init__(self, log_density: LogDensity) -> None:
        super().__init__(log_density, Peak(np.zeros(0), np.zeros((0, 0))))
        self.v, self.weights = np.zeros((1, 0)), np.ones(1)
        self.log_total = float(log_density(self.v)[0])

    def marginal(self, function: Function, direction: Array, tail: float) -> Marginal:
        return PointMass(float(function(self.v)[0]))

    def propose(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return np.zeros((count, 0)), np.zeros(count)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.propose(count, rng)[0]


@dataclass(frozen=True, eq=False, repr=False)
class Weighted(Marginal):
    """Moments from weighted values, and quantiles from a table of the CDF."""

    values: Array
    weights: Array
    points: Array
    cdf: Array
    tail: float

    def quantile(self, level: Any) -> Any:
        return np.interp(level, self.cdf, self.points)

    def _mean(self) -> float:
        return float(self.weights @ self.values)

    def _std(self) -> float:
        return math.sqrt(self.weights @ (self.values - self._mean()) ** 2)

"""What every analytic posterior offers, as plain arrays with the intercept first."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.problem import Problem

from .marginals import Marginal

# How many draws a leave-one-out that is not exact reweights.
LOO_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class Draws:
    """β as (chain, draw, coef), and each scale or ρ, known or not, as (chain, draw).

    Attributes:
        scales: those by name, and any local scales as (chain, draw, slope).
        group_roots: for each grouping factor, its `GroupBlock`'s root, as (chain, draw, q, q).
        group_effects: each one's effects as (chain, draw, level, q), if they have been drawn.
    """

    beta: Array
    scales: Mapping[str, Array]
    group_roots: tuple[Array, ...] = ()
    group_effects: tuple[Array, ...] = ()

    @property
    def sigma(self) -> Array:
        return self.scales[SIGMA]


class LeftOut(NamedTuple):
    """Each row as predicted from the others. NaN where they leave the posterior improper.

    Attributes:
        log_density: log p(y_i | the other rows).
        fitted_log_density: log p(y_i | all the rows).
        mean: E[y_i | the other rows].
        pit: P(Y ≤ y_i | the other rows).
        pareto_k: the diagnostic of importance sampling, or None where the values are exact.
    """

    log_density: Array
    fitted_log_density: Array
    mean: Array
    pit: Array
    pareto_k: Array | None = None

    @staticmethod
    def of_densities(held_out: Array, fitted: Array) -> "LeftOut":
        """With NaN for the mean and the PIT, which no check of a multilevel fit reads."""
        return LeftOut(held_out, fitted, *np.full((2, len(fitted)), np.nan))


class Combinations(NamedTuple):
    """cᵀβ + Σ zᵀb, for each row c of C.

    Attributes:
        terms: for each zᵀb, its grouping factor's position and its rows. A factor may repeat.
    """

    C: Array
    terms: Sequence[tuple[int, GroupRows]] = ()

    @staticmethod
    def at_rows(X: Array, groups: Sequence[GroupRows]) -> "Combinations":
        return Combinations(X, list(enumerate(groups)))

    @staticmethod
    def of_effects(g: int, levels: int, q: int, coefficients: int) -> "Combinations":
        """Each effect of one grouping factor, by level and then column."""
        rows = GroupRows(np.arange(levels).repeat(q), np.tile(np.eye(q), (levels, 1)), levels)
        return Combinations(np.zeros((levels * q, coefficients)), [(g, rows)])

    def select(self, which: slice | np.ndarray) -> "Combinations":
        return Combinations(self.C[which], [(g, rows[which]) for g, rows in self.terms])

    def differences(self, first: np.ndarray, second: np.ndarray) -> "Combinations":
        """Combination `second` less combination `first`, for each pair."""
        plus, minus = self.select(second), self.select(first)
        negated = [(g, replace(rows, Z=-rows.Z)) for g, rows in minus.terms]
        return Combinations(plus.C - minus.C, [*plus.terms, *negated])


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


class Distributions(Marginals, Protocol):
    """Marginals that also give the probability of exceeding any threshold."""

    def above(self, thresholds: Array) -> Array:
        """The probability that each quantity exceeds its threshold."""
        ...


class Solution(ABC):
    """The posterior of one Problem."""

    @property
    @abstractmethod
    def problem(self) -> Problem: ...

    @property
    @abstractmethod
    def method(self) -> str:
        """One of "closed form", "quadrature", "importance sampling" and "conjugate Gibbs"."""

    @property
    @abstractmethod
    def coefficients(self) -> Marginals: ...

    @property
    @abstractmethod
    def cov(self) -> Array: ...

    @abstractmethod
    def marginal(self, scale: str) -> Marginal:
        """The posterior of one of the Problem's hyperparameters."""

    @property
    def sigma(self) -> Marginal:
        return self.marginal(SIGMA)

    @cached_property
    def median_scales(self) -> dict[str, float]:
        return {name: self.marginal(name).median() for name in self.problem.scale_priors}

    @property
    @abstractmethod
    def log_evidence(self) -> float: ...

    @abstractmethod
    def mode(self, scales: Scales) -> Array:
        """The mode of the coefficients, given a number for each scale."""

    @abstractmethod
    def _combinations(self, C: Array, noises: Sequence[Array]) -> Sequence[Distributions]:
        """cᵀβ + N(0, σ²·noise) for each row c of C, once for each array of noises."""

    def combinations(self, C: Array) -> Distributions:
        """cᵀβ for each of a few thousand rows c or fewer. C has any intercept's column."""
        return self._combinations(C, [np.zeros(C.shape[0])])[0]

    def combinations_cov(self, C: Array) -> Array:
        """C·cov·Cᵀ, from Var(a + b) = 2 + 2·Cor(a, b) for a and b of unit variance.

        The product itself would cancel for nearly collinear columns, and would be NaN wherever one
        coefficient has no variance.
        """
        sd = self.combinations(C).sd
        varying = np.flatnonzero((sd > 0) & (sd < np.inf))
        unit, cov = C[varying] / sd[varying, None], np.zeros((len(C), len(C)))
        for k, i in enumerate(varying):
            later, cor = varying[k:], self.combinations(unit[k] + unit[k:]).sd ** 2 / 2 - 1
            cov[i, later] = cov[later, i] = sd[i] * sd[later] * cor
        return without_missing_moments(cov, sd)

    def combinations_mcse(self, C: Array) -> Array:
        """The Monte Carlo error of the mean of each cᵀβ."""
        return np.zeros(C.shape[0])

    @property
    def sparse_cells(self) -> int:
        """How many floats `predict` and `leave_one_out` hold for each sparse row, to size blocks.

        It is 0 if they need dense rows.
        """
        return 0

    def predict(self, H: Array, weights: Array) -> tuple[Marginals, Marginals]:
        """The regression line and a new observation, at a few thousand finite rows or fewer."""
        noises = [np.zeros(H.shape[0]), 1 / weights]
        line, observation = self._combinations(self.problem.with_ones(H), noises)
        return line, observation

    def predict_rows(self, rows: Rows) -> tuple[Marginals, Marginals]:
        """`predict`, with the rows' group effects and noise if they name any."""
        return self.predict(rows.H, rows.w)

    @abstractmethod
    def leave_one_out(
        self, chunks: Callable[[], Iterable[Rows]], seed: int = 0, pit: bool = False
    ) -> LeftOut:
        """For the fitted rows. A sampled posterior gives the mean and PIT only if `pit` is set."""

    def quantiles_if_wider(self, factor: float, levels: Sequence[float]) -> Array | None:
        """The coefficients' quantiles under a prior this much wider. None if it needs a solve."""
        return None

    @abstractmethod
    def draw(self, chains: int, draws: int, seed: int) -> Draws: ...

    def with_effects(self, draws: Draws, seed: int) -> Draws:
        """With a draw of any group effects, given each draw of the rest. That costs far more."""
        return draws

    @property
    def effective_size(self) -> float:
        """How many independent draws any importance sampling is worth."""
        return math.inf

    @property
    def mcse(self) -> Array:
        """The Monte Carlo error of the coefficients' means."""
        return np.zeros_like(self.coefficients.mean)

    @property
    def log_evidence_se(self) -> float:
        return 0.0

    @property
    def no_evidence(self) -> str | None:
        """Why `log_evidence` is not computed and is NaN, if that is so."""
        return None

    @property
    def shrinkage(self) -> Array:
        """The posterior mean of the shrinkage factor of each of `problem.slopes`."""
        raise InputError(
            f"Shrinkage factors are for the horseshoe, not the {self.problem.family.title} prior."
        )

    @property
    def elliptical(self) -> bool:
        """Whether β is Gaussian or Student t."""
        return False

    @property
    def chains(self) -> Draws | None:
        """The Markov chains behind the moments, or None where those are exact."""
        return None


def group_line(effects: Array, rows: GroupRows) -> Array:
    """zᵀb at each row, from effects as (…, level, q)."""
    return sum(effects[..., rows.codes, j] * z for j, z in enumerate(rows.Z.T))  # type: ignore[return-value]


def no_best_scale(where: str, prior: type) -> InputError:
    """The refusal for an evidence that is greatest at a scale of "0" or "∞"."""
    return InputError(
        f"The evidence is greatest at a scale of {where}, so no scale maximises it. "
        f"Use {prior.__name__}.learned(), which integrates over the scale."
    )


def without_missing_moments(cov: Array, sd: Array) -> Array:
    """The covariance, with inf for a variance that does not exist and NaN beside it."""
    missing = np.flatnonzero(np.isinf(sd))
    cov[missing, :] = cov[:, missing] = np.nan
    cov[missing, missing] = np.inf
    return cov

"""Functions of the parameters, with their posterior: exact if it can be, and otherwise sampled."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from twinreg.analytic.exact.mixture import Mixture
from twinreg.analytic.gibbs.effective_size import effective_size
from twinreg.analytic.gibbs.solution import Empirical
from twinreg.analytic.leverage import Leverage
from twinreg.analytic.solution import Combinations, Distributions, Draws, group_line
from twinreg.common.indicators import dense
from twinreg.common.rows import GroupRows
from twinreg.common.types import Array
from twinreg.problem.smooths import straight_columns
from twinreg.problem.stats.absorbed import AbsorbedSystem
from twinreg.workflow.fitting.solved import SolvedModel

_BLOCK = 64


class Quantities(ABC):
    """Some functions of β and σ. Draws give their posterior, unless a subclass has it exactly."""

    fit: SolvedModel

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def values(self, draws: Draws, which: slice | np.ndarray) -> Array:
        """Some of the quantities at each draw, as (chain, draw, quantity)."""

    @property
    @abstractmethod
    def prior_only(self) -> np.ndarray:
        """Which depend on a direction of β that the data do not identify."""

    @property
    def uses_group_effects(self) -> bool:
        return False

    @property
    def exact(self) -> bool:
        """Whether the posterior is known without draws of the coefficients."""
        return False

    def quantiles(self, levels: Sequence[float]) -> Array:
        """The posterior quantiles, as (level, quantity)."""
        return self._empirical.quantiles(levels)

    def above(self, threshold: float) -> Array:
        return self._empirical.above(np.full(len(self), threshold))

    @property
    def mcse(self) -> Array:
        """The median's Monte Carlo error: half the gap between the quantiles at ½ ± 1/(2√ESS)."""
        errors = np.zeros(len(self))
        for start in range(0, 0 if self.exact else len(self), _BLOCK):
            values = self.values(self.fit.reference_draws, slice(start, start + _BLOCK))
            for j, size in enumerate(effective_size(values, by_rank=True)):
                ends = np.quantile(values[..., j], 0.5 + np.array([-0.5, 0.5]) / np.sqrt(size))
                errors[start + j] = np.ptp(ends) / 2
        return errors

    def differences(self, first: np.ndarray, second: np.ndarray) -> "Quantities":
        """Quantity `second` less quantity `first`, for each pair."""
        return Differences(self.fit, self, first, second)

    @property
    def _empirical(self) -> Empirical:
        draws, zeros = self.fit.reference_draws, np.zeros(len(self))

        def of(some: slice) -> Array:
            return self.values(draws, some).reshape(draws.sigma.size, -1).T.copy()

        return Empirical(zeros, zeros + 1, zeros, of, draws.sigma.size)


@dataclass(frozen=True, eq=False)
class Linear(Quantities):
    """constant + Cβ, plus zᵀb for any `terms` in group effects, as in `Combinations`.

    C may be a CSR array if the fit `absorbs`.
    """

    fit: SolvedModel
    C: Array
    constant: Array
    terms: Sequence[tuple[int, GroupRows]] = ()

    @property
    def _weights(self) -> Combinations:
        return Combinations(self.C, self.terms)

    @property
    def uses_group_effects(self) -> bool:
        return bool(self.terms)

    def __len__(self) -> int:
        return len(self.constant)

    def values(self, draws: Draws, which: slice | np.ndarray) -> Array:
        beta = draws.beta.reshape(draws.sigma.size, -1)
        values = self.constant[which] + (beta @ self.C[which].T).reshape(*draws.sigma.shape, -1)
        for g, rows in self._weights.select(which).terms:
            values += group_line(draws.group_effects[g], rows)
        return values

    @cached_property
    def prior_only(self) -> np.ndarray:
        """c is outside the design's row space if the row x̄ + c has infinite leverage.

        A smooth's curved columns do not count, since it is meant to bridge gaps in the data.
        """
        model, intercept = self.fit.model, self.fit.problem.has_intercept
        stats, smooths = model.columns.stats, model.design.structure.smooths
        if (system := stats.system(intercept)).full_rank:
            return np.zeros(len(self), bool)
        if isinstance(system, AbsorbedSystem):
            return system.estimated(self.C).outside
        ones, centre = self.C[:, : int(intercept)].sum(axis=1), intercept * stats.x_mean
        straight = intercept + straight_columns(self.fit.problem.stats.p, smooths)
        centred = self.C[:, straight] - np.outer(ones, centre)
        length = np.hypot(ones, np.linalg.norm(centred / stats.units(intercept), axis=1))
        rows = centre + centred / np.where(length > 0, length, 1.0)[:, None]
        leverage = Leverage(stats, intercept) if smooths else model.leverage_limit.leverage
        return np.isinf(leverage(rows))

    @property
    def exact(self) -> bool:
        return self.fit.solution.chains is None

    @cached_property
    def combinations(self) -> Distributions:
        """The marginals, without the constant."""
        if self.terms:
            return self.fit.multilevel.mixture_of(self._weights)
        return self.fit.solution.combinations(self.C)

    @property
    def cov(self) -> Array:
        if self.terms:
            return self.fit.multilevel.cov_of(self._weights)
        return self.fit.solution.combinations_cov(dense(self.C))

    @property
    def given_sigma(self) -> tuple[Mixture, Array]:
        """The marginals as mixtures of Gaussians that each have one σ, and those values of σ."""
        if self.fit.problem.multilevel:
            mixture = self.fit.multilevel.mixture_of(self._weights)
            mixture = replace(mixture, loc=mixture.loc + self.constant[:, None])
            return mixture, self.fit.multilevel.node_sigmas
        weights, locs, scales, sigmas = [], [], [], []
        for weight, sigma, solution in self.fit.given_sigma:
            given = solution.combinations(self.C)
            assert isinstance(given, Mixture)
            weights.append(weight * given.weights)
            locs.append(self.constant[:, None] + given.loc)
            scales.append(given.scale)
            sigmas.append(np.full(len(given.weights), sigma))
        return Mixture(np.hstack(weights), np.hstack(locs), np.hstack(scales)), np.hstack(sigmas)

    def quantiles(self, levels: Sequence[float]) -> Array:
        return self.constant + self.combinations.quantiles(levels)

    def above(self, threshold: float) -> Array:
        return self.combinations.above(threshold - self.constant)

    @property
    def mcse(self) -> Array:
        """The mean's Monte Carlo error."""
        if self.terms:
            return self.fit.multilevel.error_of(cast(Mixture, self.combinations))
        return self.fit.solution.combinations_mcse(self.C)

    def differences(self, first: np.ndarray, second: np.ndarray) -> "Linear":
        C, terms = self._weights.differences(first, second)
        return Linear(self.fit, C, self.constant[second] - self.constant[first], terms)


@dataclass(frozen=True, eq=False)
class Differences(Quantities):
    """Pairwise differences of quantities that are not linear in β."""

    fit: SolvedModel
    of: Quantities
    first: np.ndarray
    second: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def values(self, draws: Draws, which: slice | np.ndarray) -> Array:
        return self.of.values(draws, self.second[which]) - self.of.values(draws, self.first[which])

    @property
    def prior_only(self) -> np.ndarray:
        return self.of.prior_only[self.first] | self.of.prior_only[self.second]

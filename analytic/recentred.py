"""The posterior where the intercept's prior is on α = β₀ + x₀ᵀβ, the line at some x₀."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Scales
from twinreg.problem.problem import Problem

from .marginals import Marginal
from .solution import Distributions, Draws, LeftOut, Marginals, Solution, without_missing_moments


class Recentred(Solution):
    """The solution of `problem.at_origin`, with β₀ = α − x₀ᵀβ in place of α."""

    def __init__(self, problem: Problem, at_origin: Solution) -> None:
        self._problem, self._inner = problem, at_origin

    @property
    def problem(self) -> Problem:
        return self._problem

    @property
    def method(self) -> str:
        return self._inner.method

    @property
    def elliptical(self) -> bool:
        return self._inner.elliptical

    @property
    def log_evidence(self) -> float:
        return self._inner.log_evidence

    @property
    def log_evidence_se(self) -> float:
        return self._inner.log_evidence_se

    @property
    def no_evidence(self) -> str | None:
        return self._inner.no_evidence

    @property
    def shrinkage(self) -> Array:
        return self._inner.shrinkage

    def marginal(self, scale: str) -> Marginal:
        return self._inner.marginal(scale)

    def _on_alpha(self, C: Array) -> Array:
        """The same combinations, as weights on α and the slopes."""
        return C - C[:, :1] * np.append(0.0, cast(Array, self.problem.origin))

    def combinations(self, C: Array) -> Distributions:
        return self._inner.combinations(self._on_alpha(C))

    def combinations_mcse(self, C: Array) -> Array:
        return self._inner.combinations_mcse(self._on_alpha(C))

    def _combinations(self, C: Array, noises: Sequence[Array]) -> Sequence[Distributions]:
        return self._inner._combinations(self._on_alpha(C), noises)

    @cached_property
    def coefficients(self) -> Marginals:
        return _WithIntercept(
            self.combinations(np.eye(1, len(self.problem.flat))), self._inner.coefficients
        )

    @cached_property
    def cov(self) -> Array:
        finite = np.nan_to_num(self._inner.cov, posinf=0.0)
        cov = self.problem.from_origin(self.problem.from_origin(finite).T)
        return without_missing_moments(cov, self.coefficients.sd)

    @property
    def mcse(self) -> Array:
        """The intercept's is an upper bound."""
        inner = self._inner.mcse
        return np.append(np.abs(self._on_alpha(np.eye(1, len(inner)))) @ inner, inner[1:])

    def mode(self, scales: Scales) -> Array:
        return self.problem.from_origin(self._inner.mode(scales))

    def leave_one_out(
        self, chunks: Callable[[], Iterable[Rows]], seed: int = 0, pit: bool = False
    ) -> LeftOut:
        return self._inner.leave_one_out(
            lambda: map(self.problem.rows_at_origin, chunks()), seed, pit
        )

    def draw(self, chains: int, draws: int, seed: int) -> Draws:
        return self._mapped(self._inner.draw(chains, draws, seed))

    @cached_property
    def chains(self) -> Draws | None:
        return self._inner.chains and self._mapped(self._inner.chains)

    def _mapped(self, draws: Draws) -> Draws:
        return replace(draws, beta=self.problem.from_origin(draws.beta))


class _WithIntercept:
    """The marginals `others`, with those of `intercept` in place of their first."""

    def __init__(self, intercept: Marginals, others: Marginals) -> None:
        self._parts = intercept, others
        self.mean, self.sd = self._join(lambda part: part.mean), self._join(lambda part: part.sd)

    def _join(self, measure: Callable[[Marginals], Array]) -> Array:
        intercept, others = map(measure, self._parts)
        return np.concatenate([intercept, others[..., 1:]], axis=-1)

    def quantiles(self, levels: Sequence[float]) -> Array:
        return self._join(lambda part: part.quantiles(levels))

    def above_zero(self) -> Array:
        return self._join(lambda part: part.above_zero())

"""The record of one fit, which everything that a Posterior does takes as its argument."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from twinreg import analytic
from twinreg.analytic.solution import Draws, Solution
from twinreg.common.errors import InputError, equal_tails, whole
from twinreg.common.limits import MAX_DRAWN_CELLS
from twinreg.formula.design import Design
from twinreg.problem.problem import Problem
from twinreg.workflow.fitting.model import ModelAndData

SUMMARY_COLUMNS = ["mean", "sd", "median", "lower", "upper", "p_positive"]
_DRAWN_CELLS = 1 << 21
_SCORES = np.linspace(-5.6, 5.6, 29)


@dataclass(frozen=True, eq=False, repr=False)
class SolvedModel:
    """A model with its data, and its analytic solution, which is computed on first use."""

    model: ModelAndData
    seed: int

    @property
    def problem(self) -> Problem:
        return self.model.problem

    @property
    def design(self) -> Design:
        return self.model.design

    @cached_property
    def solution(self) -> Solution:
        return analytic.solve(self.problem, self.seed)

    @cached_property
    def reference_draws(self) -> Draws:
        """For quantities with no exact posterior: the sampler's chains, or independent draws."""
        count = np.clip(_DRAWN_CELLS // len(self.problem.coef_names), 1000, 10_000)
        return self.solution.chains or self.solution.draw(4, int(count), self.seed)

    @cached_property
    def given_sigma(self) -> list[tuple[float, float, Solution]]:
        """(weight, σ, the posterior given σ), by the trapezoid rule in the normal score of σ."""
        weights = special.softmax(-(_SCORES**2) / 2)
        sigmas = self.solution.sigma.quantile(special.ndtr(_SCORES))
        return [
            (weight, sigma, analytic.solve(self.problem.given(sigma=sigma), self.seed))
            for weight, sigma in zip(weights, sigmas, strict=True)
        ]


def joint_draws(fit: SolvedModel, count: int, seed: int, quantities: int) -> Draws:
    """One chain of nearly independent draws, if there is room for so many of these quantities."""
    width = max(quantities, len(fit.problem.coef_names))
    if whole("The number of draws", count) * width > MAX_DRAWN_CELLS:
        raise InputError(
            f"{count:,} draws of {width:,} quantities are more than {MAX_DRAWN_CELLS:,} numbers. "
            "Ask for fewer."
        )
    return fit.solution.draw(1, count, whole("seed", seed, least=0))


def summary_table(fit: SolvedModel, prob: float = 0.95) -> pd.DataFrame:
    """Each coefficient's moments, median, central interval and chance of being positive."""
    marginals = fit.solution.coefficients
    quantiles = marginals.quantiles([0.5, *equal_tails(prob)])
    return pd.DataFrame(
        np.column_stack([marginals.mean, marginals.sd, *quantiles, marginals.above_zero()]),
        index=pd.Index(fit.problem.coef_names, name="coef"),
        columns=SUMMARY_COLUMNS,
    )

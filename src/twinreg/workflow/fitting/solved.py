"""The record of one fit, which everything that a Posterior does takes as its argument."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from twinreg import analytic
from twinreg.analytic.solution import Solution
from twinreg.common.errors import equal_tails
from twinreg.formula.design import Design
from twinreg.problem.problem import Problem
from twinreg.workflow.fitting.model import ModelAndData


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


def summary_table(fit: SolvedModel, prob: float = 0.95) -> pd.DataFrame:
    """Each coefficient's moments, median, central interval and chance of being positive."""
    marginals = fit.solution.coefficients
    quantiles = marginals.quantiles([0.5, *equal_tails(prob)])
    return pd.DataFrame(
        np.column_stack([marginals.mean, marginals.sd, *quantiles, marginals.above_zero()]),
        index=pd.Index(fit.problem.coef_names, name="coef"),
        columns=["mean", "sd", "median", "lower", "upper", "p_positive"],
    )

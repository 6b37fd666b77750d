"""The record of one fit, which everything that a Posterior does takes as its argument."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from scipy import special

from twinreg import analytic
from twinreg.analytic.gibbs.effective_size import effective_size
from twinreg.analytic.solution import Draws, LeftOut, Solution
from twinreg.common.errors import InputError, equal_tails, whole
from twinreg.common.limits import MAX_DRAWN_CELLS
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.problem.priors.blocks import Block
from twinreg.problem.problem import Problem
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.fitting.model import ModelAndData

if TYPE_CHECKING:
    from twinreg.analytic.multilevel.posterior import Multilevel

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

    @property
    def multilevel(self) -> "Multilevel":
        """The solution, if `Problem.multilevel`."""
        return cast("Multilevel", self.solution)

    @property
    def absorbs(self) -> bool:
        """Whether the solution has absorbed a category, and so takes any sparse combinations."""
        return (
            self.design.absorbed is not None
            and 0 < self.solution.sparse_cells < self.problem.stats.p
        )

    def left_out(self, data: Dataset, pit: bool = False) -> LeftOut:
        """Each of the fitted rows, as predicted from the others."""
        chunks = partial(data.chunks, sparse=self.solution.sparse_cells > 0)
        return self.solution.leave_one_out(chunks, self.seed, pit)

    @property
    def curves(self) -> dict[str, Block]:
        """The block of each smooth's curved part."""
        first, smooths = self.problem.has_intercept, self.design.structure.smooths
        return {name: self.problem.block_of(first + own[0]) for name, own in smooths.items()}

    @cached_property
    def is_basis(self) -> np.ndarray:
        """Which coefficients are of a smooth's basis, and so mean nothing one at a time."""
        found = np.zeros(len(self.problem.coef_names), bool)
        for block in self.curves.values():
            found[block.columns] = True
        return found

    @cached_property
    def reference_draws(self) -> Draws:
        """For quantities with no exact posterior: the sampler's chains, or independent draws."""
        problem, cells = self.problem, len(self.problem.coef_names)
        if not problem.shares_multiplier:  # Each draw takes a factorisation.
            cells *= cells
        count = 1000 if problem.multilevel else np.clip(_DRAWN_CELLS // cells, 1000, 10_000)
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


def joint_draws(
    fit: SolvedModel, count: int, seed: int, quantities: int, with_effects: bool = False
) -> Draws:
    """One chain of nearly independent draws. Refused if count × `quantities` is too large."""
    effects = fit.problem.effect_count * with_effects
    width = max(quantities, len(fit.problem.coef_names) + effects)
    if whole("The number of draws", count) * width > MAX_DRAWN_CELLS:
        raise InputError(
            f"{count:,} draws of {width:,} quantities are more than {MAX_DRAWN_CELLS:,} numbers. "
            "Ask for fewer."
        )
    draws = fit.solution.draw(1, count, whole("seed", seed, least=0))
    return fit.solution.with_effects(draws, seed) if with_effects else draws


def summary_table(fit: SolvedModel, prob: float = 0.95) -> pd.DataFrame:
    """Each coefficient's moments, median, central interval and chance of being positive."""
    marginals = fit.solution.coefficients
    quantiles = marginals.quantiles([0.5, *equal_tails(prob)])
    return pd.DataFrame(
        np.column_stack([marginals.mean, marginals.sd, *quantiles, marginals.above_zero()]),
        index=pd.Index(fit.problem.coef_names, name="coef"),
        columns=SUMMARY_COLUMNS,
    )


def signal_to_noise(fit: SolvedModel) -> Array:
    """|median| / width of the 95% interval for each slope; in an exact fit, |slope| × column sd."""
    first = fit.design.intercept
    low, median, high = fit.solution.coefficients.quantiles([0.025, 0.5, 0.975])[:, first:]
    if fit.problem.noise_free:
        return np.abs(median) * fit.problem.stats.spreads(first)
    return np.abs(median) / (high - low)


def hyperparameter_table(fit: SolvedModel, prob: float = 0.95) -> pd.DataFrame:
    """Each hyperparameter's moments, median, central interval and mean's Monte Carlo error."""
    solution, names, rows = fit.solution, fit.problem.hyperparameter_names, []
    for name in names:
        marginal, size = solution.marginal(name), solution.effective_size
        if solution.chains is not None and marginal.std() > 0:
            size = effective_size(solution.chains.scales[name][..., None])[0]
        mcse = marginal.std() / math.sqrt(size) if size < math.inf else 0.0
        if fit.problem.multilevel and 0 < mcse < math.inf:
            mcse = fit.multilevel.hyperparameter_mcse(name)
        quantiles = marginal.quantile(np.array([0.5, *equal_tails(prob)]))
        rows.append([marginal.mean(), marginal.std(), *quantiles, mcse])
    return pd.DataFrame(rows, pd.Index(names, name="name"), [*SUMMARY_COLUMNS[:-1], "mcse"])

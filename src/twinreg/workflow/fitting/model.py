"""A model joined to its data: what a Regression and its Posterior have in common."""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from twinreg.analytic.solution import Solution
from twinreg.common.errors import InputError, warn
from twinreg.formula.design import Design
from twinreg.problem.formulate import StatedPriors, formulate, maximises_evidence
from twinreg.problem.priors.coefficients import Flat, Normal, Prior
from twinreg.problem.problem import Problem
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.tables.dropped import Dropped
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.fitted_rows import fitted_rows
from twinreg.workflow.fitting.extrapolation import LeverageLimit, read_once

# Up to this many cells, rows are read now rather than later, when they may have changed.
_SMALL = 200_000
# Each update copies the rows in memory, so a chain lets go of them past this many cells × updates.
_MAX_KEPT = 20_000_000


@dataclass(frozen=True, eq=False)
class ModelAndData:
    """The model as stated and as applied.

    Attributes:
        prior: the slopes' prior, with the default chosen.
        problem: everything in numbers, an evidence scale included.
        notes: what the user was warned of.
        data: the rows' source, which a loaded fit does not have.
        inputs: the files that were read, which nothing may be written over.
    """

    stated: StatedPriors
    design: Design
    dropped: Dropped
    prior: Prior
    problem: Problem
    notes: tuple[str, ...]
    data: Dataset | None
    inputs: tuple[Path, ...]
    reach: LeverageLimit
    updates: int = 0

    @staticmethod
    def of(stated: StatedPriors, data: Dataset) -> "ModelAndData":
        if not data.design.intercept:
            if isinstance(stated.intercept, Normal):
                raise InputError("The formula removes the intercept, but it was given a prior.")
            stated = replace(stated, intercept=None)
        if data.repeatable:
            stats, outlying = data.refined_stats(always=isinstance(stated.prior, Flat)), None
        else:
            stats, outlying = read_once(data)
        model = ModelAndData.build(stated, data.design, stats, data.dropped, data)
        if outlying is not None:
            model.reach.settle([outlying])
        return model._announced()

    @staticmethod
    def build(
        stated: StatedPriors,
        design: Design,
        stats: SufficientStats,
        dropped: Dropped,
        data: Dataset | None = None,
        found_scale: float | None = None,
        most_leverage: float | None = None,
    ) -> "ModelAndData":
        """`found_scale` is an evidence scale that need not be searched for again."""
        applied = formulate(stated, stats, design.names, lambda: _repeated_rows(data))
        problem = applied.problem
        if maximises_evidence(stated.prior) and problem.prior.has_scale:
            if problem.noise_free:  # The limit is the same at every scale.
                problem = replace(problem, prior=replace(problem.prior, has_scale=False))
            else:
                problem = problem.with_scale(found_scale or _best_scale(problem))
        reach = LeverageLimit(design, stats, data, most_leverage)
        if data is not None and data.in_memory and stats.n * (stats.p + 1) <= _SMALL:
            reach.settle(data.chunks())
        inputs = () if data is None else tuple(data.paths)
        return ModelAndData(
            stated, design, dropped, applied.prior, problem, applied.warnings, data, inputs, reach
        )

    def rows(self, data: Any = None) -> Dataset:
        return fitted_rows(self.design, self.problem.stats, self.data, data)

    def without_rows(self) -> "ModelAndData":
        """What a copy sent elsewhere should hold: as much as a saved fit, and no more."""
        reach = LeverageLimit(self.design, self.problem.stats, None, self.reach.most)
        return replace(self, data=None, inputs=(), reach=reach)

    def updated(self, more: Dataset) -> "ModelAndData":
        """The same model on the old rows and the new."""
        earlier = self.problem.stats
        added, outlying = (more.stats, None) if more.repeatable else read_once(more)
        stats, dropped = earlier + added, self.dropped + more.dropped
        if (both := self._joined(more, stats)) is not None:
            new = ModelAndData.of(self.stated, both)
        else:
            new = ModelAndData.build(self.stated, self.design, stats, dropped)._announced()
            # Without the old rows, a bound on their leverage is all that can be known.
            old = self.reach.most * new.reach.leverage.shrinkage(earlier)
            new.reach.settle(more.chunks() if outlying is None else [outlying], at_least=old)
        return replace(new, inputs=(*self.inputs, *more.paths), updates=self.updates + 1)

    def _joined(self, more: Dataset, stats: SufficientStats) -> Dataset | None:
        if self.data is None or not (self.data.repeatable and more.repeatable):
            return None
        if not (self.data.in_memory or more.in_memory):
            return self.data + more
        if stats.n * (stats.p + 1) * (self.updates + 1) > _MAX_KEPT:
            return None
        try:
            return self.rows() + more
        except InputError:  # The old rows were overwritten, as when one buffer is refilled.
            return None

    def _announced(self) -> "ModelAndData":
        for note in self.notes:
            warn(note)
        return self


def solve(problem: Problem, seed: int) -> Solution:
    """The analytic twin's answer."""
    if problem.noise_free:  # With no noise the prior's shape does not matter.
        problem = replace(problem, prior=replace(problem.prior, family="gaussian"))
    solution: Solution = _analytic(problem.prior.family).solve(problem, seed)
    return solution


def _best_scale(problem: Problem) -> float:
    laplace = problem.prior.family == "laplace"
    return float(_analytic("laplace" if laplace else "exact.best_scale").best_scale(problem))


def _analytic(name: str) -> ModuleType:
    # On demand, so that a Gaussian fit does not wait for Numba.
    return importlib.import_module(f"twinreg.analytic.{name}")


def _repeated_rows(data: Dataset | None) -> list[object]:
    if data is None or not data.repeatable:
        return []
    rows = data.rows
    _, group, counts = np.unique(rows.H + 0.0, axis=0, return_inverse=True, return_counts=True)
    return list(data.labels(rows.source_positions[counts[group] > 1]))

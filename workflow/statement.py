"""A model joined to its data: what a Regression and its Posterior have in common."""

import importlib
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from twinreg.analytic.solution import Solution
from twinreg.problem.data.dataset import Dataset
from twinreg.problem.data.design import Design
from twinreg.problem.data.dropped import Dropped
from twinreg.problem.errors import InputError, warn
from twinreg.problem.formulate import Stated, formulate, maximises_evidence
from twinreg.problem.priors import Flat, Normal, Prior
from twinreg.problem.problem import Problem
from twinreg.problem.refine import summary_of
from twinreg.problem.summary import Summary
from twinreg.workflow.fitted_rows import fitted_rows
from twinreg.workflow.reach import Reach, read_once

# Up to this many cells, rows are read now rather than later, when they may have changed.
_SMALL = 200_000
# Each update copies the rows in memory, so a chain lets go of them past this many cells × updates.
_MOST_KEPT = 20_000_000


@dataclass(frozen=True, eq=False)
class Statement:
    """The model as stated and as applied.

    Attributes:
        prior: the slopes' prior, with the default chosen.
        problem: everything in numbers, an evidence scale included.
        notes: what the user was warned of.
        data: the rows' source, which a loaded fit does not have.
        inputs: the files that were read, which nothing may be written over.
    """

    stated: Stated
    design: Design
    dropped: Dropped
    prior: Prior
    problem: Problem
    notes: tuple[str, ...]
    data: Dataset | None
    inputs: tuple[Path, ...]
    reach: Reach
    updates: int = 0

    @staticmethod
    def of(stated: Stated, data: Dataset) -> "Statement":
        if not data.design.intercept:
            if isinstance(stated.intercept, Normal):
                raise InputError("The formula removes the intercept, but it was given a prior.")
            stated = replace(stated, intercept=None)
        if data.repeatable:
            summary, outlying = summary_of(data, always=isinstance(stated.prior, Flat)), None
        else:
            summary, outlying = read_once(data)
        statement = Statement.build(stated, data.design, summary, data.dropped, data)
        if outlying is not None:
            statement.reach.settle([outlying])
        return statement._announced()

    @staticmethod
    def build(
        stated: Stated,
        design: Design,
        summary: Summary,
        dropped: Dropped,
        data: Dataset | None = None,
        found_scale: float | None = None,
        most_leverage: float | None = None,
    ) -> "Statement":
        """`found_scale` is an evidence scale that need not be searched for again."""
        applied = formulate(stated, summary, design.names, lambda: _repeated_rows(data))
        problem = applied.problem
        if maximises_evidence(stated.prior) and problem.prior.has_scale:
            if problem.collapses:  # The limit is the same at every scale.
                problem = replace(problem, prior=replace(problem.prior, has_scale=False))
            else:
                problem = problem.with_scale(found_scale or _best_scale(problem))
        reach = Reach(design, summary, data, most_leverage)
        if data is not None and data.in_memory and summary.n * (summary.p + 1) <= _SMALL:
            reach.settle(data.chunks())
        inputs = () if data is None else tuple(data.paths)
        return Statement(
            stated, design, dropped, applied.prior, problem, applied.warnings, data, inputs, reach
        )

    def rows(self, data: Any = None) -> Dataset:
        return fitted_rows(self.design, self.problem.summary, self.data, data)

    def without_rows(self) -> "Statement":
        """What a copy sent elsewhere should hold: as much as a saved fit, and no more."""
        reach = Reach(self.design, self.problem.summary, None, self.reach.most)
        return replace(self, data=None, inputs=(), reach=reach)

    def updated(self, more: Dataset) -> "Statement":
        """The same model on the old rows and the new."""
        earlier = self.problem.summary
        added, outlying = (more.summary, None) if more.repeatable else read_once(more)
        summary, dropped = earlier + added, self.dropped + more.dropped
        if (both := self._joined(more, summary)) is not None:
            new = Statement.of(self.stated, both)
        else:
            new = Statement.build(self.stated, self.design, summary, dropped)._announced()
            # Without the old rows, a bound on their leverage is all that can be known.
            old = self.reach.most * new.reach.leverage.shrinkage(earlier)
            new.reach.settle(more.chunks() if outlying is None else [outlying], at_least=old)
        return replace(new, inputs=(*self.inputs, *more.paths), updates=self.updates + 1)

    def _joined(self, more: Dataset, summary: Summary) -> Dataset | None:
        if self.data is None or not (self.data.repeatable and more.repeatable):
            return None
        if not (self.data.in_memory or more.in_memory):
            return self.data + more
        if summary.n * (summary.p + 1) * (self.updates + 1) > _MOST_KEPT:
            return None
        try:
            return self.rows() + more
        except InputError:  # The old rows were overwritten, as when one buffer is refilled.
            return None

    def _announced(self) -> "Statement":
        for note in self.notes:
            warn(note)
        return self


def solve(problem: Problem, seed: int) -> Solution:
    """The analytic twin's answer."""
    if problem.collapses:  # With no noise the prior's shape does not matter.
        problem = replace(problem, prior=replace(problem.prior, family="gaussian"))
    solution: Solution = _analytic(problem.prior.family).solve(problem, seed)
    return solution


def _best_scale(problem: Problem) -> float:
    laplace = problem.prior.family == "laplace"
    return float(_analytic("laplace" if laplace else "best_scale").best_scale(problem))


def _analytic(name: str) -> ModuleType:
    # On demand, so that a Gaussian fit does not wait for Numba.
    return importlib.import_module(f"twinreg.analytic.{name}")


def _repeated_rows(data: Dataset | None) -> list[object]:
    if data is None or not data.repeatable:
        return []
    rows = data.rows
    _, group, counts = np.unique(rows.H + 0.0, axis=0, return_inverse=True, return_counts=True)
    return list(data.labels(rows.source_positions[counts[group] > 1]))

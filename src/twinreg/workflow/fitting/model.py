"""A model joined to its data: what a Regression and its Posterior have in common."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from twinreg import analytic
from twinreg.common.errors import InputError, warn
from twinreg.formula.design import Design
from twinreg.formula.expressions import Call
from twinreg.formula.transforms.smooth import Smooth
from twinreg.problem.formulate import cautions, formulate, slope_columns
from twinreg.problem.priors.blocks import SCALE
from twinreg.problem.priors.gaussian import Flat, Normal
from twinreg.problem.priors.prior import Columns, Prior
from twinreg.problem.problem import Problem
from twinreg.problem.solvable import require_few_columns
from twinreg.problem.stated import StatedPriors
from twinreg.problem.stats.accumulate import require_workable_sizes
from twinreg.problem.stats.components import NoiseStats
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.tables.dropped import Dropped
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.fitted_rows import fitted_rows
from twinreg.workflow.fitting.extrapolation import LeverageLimit

# Up to this many cells, rows are read now rather than later, when they may have changed.
_SMALL = 200_000
# Each update copies the rows in memory, so they are dropped once cells × updates is above this.
_MAX_KEPT = 20_000_000


@dataclass(frozen=True, eq=False)
class ModelAndData:
    """The priors as stated, the design, and the Problem that they make of the data.

    Attributes:
        problem: everything in numbers, an evidence scale included.
        data: the rows' source, which a loaded fit does not have.
        inputs: the files that were read, which nothing may be written over.
    """

    stated: StatedPriors
    design: Design
    dropped: Dropped
    problem: Problem
    data: Dataset | None
    inputs: tuple[Path, ...]
    leverage_limit: LeverageLimit
    updates: int = 0

    @staticmethod
    def of(stated: StatedPriors, data: Dataset) -> "ModelAndData":
        if not data.design.intercept:
            if isinstance(stated.intercept, Normal):
                raise InputError("The formula removes the intercept, but it was given a prior.")
            stated = replace(stated, intercept=None)
        if data.design.groupings or data.design.smooths or stated.noise is not None:
            require_few_columns(len(data.design.names), stated, bool(data.design.groupings))
        extremes = None if data.at_hand else data.stats_and_extremes.extremes
        stats = data.refined_stats(always=isinstance(stated.prior, Flat))
        stats = _with_noise(stated, stats, data)
        model = ModelAndData.build(stated, data.design, stats, data.dropped, data)
        if extremes is not None:
            model.leverage_limit.compute([extremes])
        return model._with_warnings()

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
        problem = formulate(
            stated,
            stats,
            design.names,
            lambda: _repeated_rows(data),
            lambda: design.term_columns,
            design.structure,
        )
        if stated.maximises_evidence and SCALE in problem.scale_priors:
            if problem.noise_free:  # The limit is the same at every scale, so it has none.
                problem = problem.with_proper_blocks(lambda b: b.given(SCALE, 1.0))
            else:
                problem = problem.given(scale=found_scale or analytic.best_scale(problem))
        leverage_limit = LeverageLimit(design, stats, data, most_leverage)
        if data is not None and data.in_memory and stats.n * (stats.p + 1) <= _SMALL:
            leverage_limit.compute(data.chunks(sparse=True))
        inputs = () if data is None else tuple(data.paths)
        return ModelAndData(stated, design, dropped, problem, data, inputs, leverage_limit)

    @cached_property
    def prior(self) -> Prior:
        """The slopes' prior, with the default chosen."""
        return self.stated.for_slopes(self.design.structure.smooths).slopes_prior(self.columns)

    @cached_property
    def columns(self) -> Columns:
        """The columns that `prior` covers: all but the smooths' curved ones."""
        design = self.design
        columns = self.stated.columns(self.problem.stats, design.names, lambda: design.term_columns)
        return slope_columns(self.stated, columns, design.structure)

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user was warned of."""
        return tuple(
            cautions(
                self.stated.for_slopes(self.design.structure.smooths),
                self.prior,
                self.columns,
                self.problem,
            )
        )

    def rows(self, data: Any = None) -> Dataset:
        """The fitted rows, from `data` or from the source, checked against the fit."""
        return fitted_rows(self.design, self.problem.stats, self.data, data)

    def without_rows(self) -> "ModelAndData":
        """A copy to send elsewhere, which holds only what a saved fit would."""
        leverage_limit = LeverageLimit(
            self.design, self.problem.stats, None, self.leverage_limit.largest
        )
        return replace(self, data=None, inputs=(), leverage_limit=leverage_limit)

    def updated(self, more: Dataset) -> "ModelAndData":
        """The same model on the old rows and the new."""
        earlier = self.problem.stats
        extremes = more.chunks(sparse=True) if more.at_hand else [more.stats_and_extremes.extremes]
        stats, dropped = earlier + more.stats, self.dropped + more.dropped
        require_workable_sizes(stats)
        _warn_of_rows_beyond_knots(self.design, more.stats)
        if (both := self._joined(more, stats)) is not None:
            new = ModelAndData.of(self.stated, both)
        else:
            stats = _with_noise(self.stated, stats, more, earlier.noise)
            new = ModelAndData.build(
                self.stated, self.design.with_levels_of(more.design), stats, dropped
            )._with_warnings()
            # Without the old rows, a bound on their leverage is all that can be known.
            old = self.leverage_limit.largest * new.leverage_limit.leverage.shrinkage(earlier)
            new.leverage_limit.compute(extremes, at_least=old)
        return replace(new, inputs=(*self.inputs, *more.paths), updates=self.updates + 1)

    def _joined(self, more: Dataset, stats: SufficientStats) -> Dataset | None:
        """The old rows and the new, or None if they cannot be reread or are too many to copy."""
        if self.data is None or not (self.data.repeatable and more.repeatable):
            return None
        if not (self.data.at_hand or more.at_hand):
            return self.data + more
        if stats.n * (self.design.row_cells(sparse=True) + 1) * (self.updates + 1) > _MAX_KEPT:
            return None
        try:
            return self.rows() + more
        except InputError:  # The old rows were overwritten, as when one buffer is refilled.
            return None

    def _with_warnings(self) -> "ModelAndData":
        for note in self.notes:
            warn(note)
        return self


def _with_noise(
    stated: StatedPriors, stats: SufficientStats, data: Dataset, earlier: NoiseStats | None = None
) -> SufficientStats:
    """The statistics with those of any noise model added, which takes another pass."""
    if stated.noise is None:
        return stats
    if not data.repeatable:
        raise InputError("A noise model reads the rows twice. Pass a path or a list of frames.")
    # A series is put in order in memory, which `rows` checks the room for.
    chunks = data.chunks() if data.design.noise_time is None else [data.rows]
    return replace(stats, noise=stated.noise.statistics(chunks, stats.shift, data.labels, earlier))


def _warn_of_rows_beyond_knots(design: Design, more: SufficientStats) -> None:
    """An update keeps the knots, and beyond them a smooth cannot bend."""
    for name, (smooth, *_) in design.smooths.items():
        assert isinstance(smooth, Call) and isinstance(smooth.function, Smooth)
        line, knots = smooth.arguments[0].label, design.states[name]["knots"]
        if smooth.function.period is not None or line not in design.names:
            continue
        if not knots[0] <= more.x_mean[design.names.index(line)] <= knots[-1]:
            warn(
                f"The new rows lie beyond the knots of {name}, where it can only go on straight. "
                "To let it bend there, fit all the rows again."
            )


def _repeated_rows(data: Dataset | None) -> list[object]:
    if data is None or not data.repeatable:
        return []
    rows = data.rows
    _, group, counts = np.unique(rows.H + 0.0, axis=0, return_inverse=True, return_counts=True)
    return list(data.labels(rows.source_positions[counts[group] > 1]))

"""The rows that the checks examine, with the user's own columns beside their residuals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from twinreg.common.types import Array
from twinreg.formula.expressions import columns_in
from twinreg.tables.dates import days
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.predictors import shown_value
from twinreg.workflow.diagnosis.remedies import Remedy, logged
from twinreg.workflow.diagnosis.residuals import Residuals
from twinreg.workflow.diagnosis.verdicts import Along
from twinreg.workflow.diagnosis.working_model import WorkingModel
from twinreg.workflow.fitting.solved import SolvedModel, signal_to_noise

FITTED = "the fitted value"
MAX_COLUMNS = 50
# Past this many columns, the checks do not refit the design by least squares.
_MAX_PROJECTED = 500
_MAX_LABELS = 500


@dataclass(frozen=True, eq=False)
class Sample:
    """`table` has the `clearest_predictors` in order, and then the columns not in the model."""

    post: SolvedModel
    residuals: Residuals
    table: pd.DataFrame

    @staticmethod
    def of(post: SolvedModel, data: Dataset, residuals: Residuals) -> "Sample":
        design, positions = post.design, residuals.rows.source_positions
        table = data.frame_at(positions)[clearest_predictors(post)[:MAX_COLUMNS]]
        if design.outcome is not None:
            used = {*design.predictors, *columns_in(design.outcome), design.weights_column}
            table = table.join(data.other_columns_at(positions, used, 2 * MAX_COLUMNS))
        return Sample(post, residuals, table)

    def __len__(self) -> int:
        return len(self.residuals)

    @property
    def is_wide(self) -> bool:
        problem = self.post.problem
        straight = int(np.sum(~self.post.is_basis))
        return straight >= problem.stats.n or len(problem.names) > _MAX_PROJECTED

    @cached_property
    def model(self) -> WorkingModel:
        if self.is_wide:
            return WorkingModel.of_scores(self.residuals.z, self.fitted.values, self.post.seed)
        return WorkingModel.of(self.post, self.residuals.rows)

    @property
    def fitted(self) -> Along:
        """The fitted value without group effects, which would correlate it with the noise.

        So would the slopes of a wide design, and there it is the leave-one-out prediction.
        """
        rows, problem = self.residuals.rows, self.post.problem
        if self.is_wide:
            return Along(FITTED, self.residuals.predicted)
        line = problem.with_ones(rows.H) @ self.post.solution.coefficients.mean
        return Along(FITTED, line + rows.offset)

    @property
    def log_remedy(self) -> Remedy | None:
        """The fit to log y, if `model.bic_of_log` can judge it."""
        return None if self.is_wide else logged(self.post)

    def is_text(self, name: str) -> bool:
        return name in self.post.design.levels or self.table[name].dtype.kind not in "fM"

    def number(self, name: str) -> Along:
        """A column as floats, with dates in days."""
        column = self.table[name]
        return Along(name, days(column) if column.dtype.kind == "M" else column.to_numpy(float))

    def category(self, name: str) -> Along:
        """A column as codes of its sorted values, with −1 where it is missing."""
        codes, levels = pd.factorize(self.table[name], sort=True)
        return Along(name, codes, [shown_value(level) for level in levels[:_MAX_LABELS]])

    @cached_property
    def counts(self) -> dict[str, int]:
        """Each column's number of distinct values."""
        return self.table.nunique().to_dict()

    @cached_property
    def predictors(self) -> list[str]:
        """The model's predictors that vary among these rows."""
        return [x for x in self.table if x in self.post.design.predictors and self.counts[x] > 1]

    @cached_property
    def numbers(self) -> list[Along]:
        """The predictors that are numbers or dates, with more than two values."""
        names = (x for x in self.predictors if not self.is_text(x) and self.counts[x] > 2)
        return [*map(self.number, names)]

    @cached_property
    def continuous(self) -> list[Along]:
        """`numbers`, after the fitted value if that is more than a function of one of them."""
        several = len(self.predictors) > 1 or bool(self.post.design.offsets) or self.is_wide
        varies = len(np.unique(self.fitted.values)) > 2
        return [self.fitted] * (several and varies) + self.numbers

    @cached_property
    def smoothed(self) -> dict[int, str]:
        """For each slope that is part of a smooth, and so means nothing alone, its column."""
        design = self.post.design
        curved = {name for curve, *_ in design.smooths.values() for name in columns_in(curve)}
        return {
            j: name
            for term, reads in design.term_predictors.items()
            for name in reads
            if name in curved
            for j in design.term_columns[term]
        }

    def coefficient(self, j: int) -> str:
        """What a coefficient measures, in words. Any intercept is the first, and is centred."""
        if (slope := j - self.post.problem.has_intercept) < 0:
            return "the mean"
        if slope in self.smoothed:
            return f"the trend along {self.smoothed[slope]}"
        return f"the coefficient of {self.post.problem.names[slope]}"


def clearest_predictors(post: SolvedModel) -> list[str]:
    """All the predictors, by the signal to noise ratio of the clearest column made from each."""
    design, strength = post.design, np.nan_to_num(signal_to_noise(post))
    best = dict.fromkeys(design.predictors, 0.0)
    for term, names in design.term_predictors.items():
        for name in names:
            best[name] = strength[design.term_columns[term]].max(initial=best[name])
    return sorted(best, key=lambda name: -best[name])


def ranks(values: Array) -> Array:
    """From 1, with ties averaged."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[codes]


def groups_along(along: Along) -> list[np.ndarray]:
    """The rows of each level, or in up to 8 groups of rising value, with ties together."""
    values = along.values
    count = int(np.clip(np.sqrt(len(values)) / 2.5, 3, 8))
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) > count and along.levels is None:
        codes = (count * (ranks(values) - 0.5) / len(values)).astype(int)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]

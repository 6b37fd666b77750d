"""The rows that a question is averaged over, and the values that their columns take."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from twinreg.common.errors import InputError, warn
from twinreg.common.limits import MAX_LEVELS
from twinreg.formula.new_data import open_new
from twinreg.tables.options import ReadOptions
from twinreg.tables.reader import Reader
from twinreg.tables.selection import Selection
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.estimates.design_rows import line
from twinreg.workflow.fitting.solved import SolvedModel

# A number with more distinct values than this does not split the rows into groups.
MAX_NUMERIC_LEVELS = 20


@dataclass(eq=False)
class Population:
    """The fitted rows, or else the complete rows of `data`, which needs no response.

    Attributes:
        sample: the predictors of some of the fitted rows, which then stand for all of them.
    """

    fit: SolvedModel
    data: Any
    read_options: dict[str, Any]
    sample: pd.DataFrame | None = None
    _warned: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        ReadOptions.of(self.read_options)
        if self.read_options and self.data is None:
            raise InputError(f"{next(iter(self.read_options))} says how to read data=. Pass that.")

    @property
    def fit_has_rows(self) -> bool:
        source = self.fit.model.data
        return self.sample is not None or (source is not None and source.repeatable)

    def frames(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """At least these predictors, a chunk at a time."""
        return self._fitted_frames() if self.data is None else self._given_frames(names)

    def is_category(self, name: str) -> bool:
        return self.fit.design.is_category(name)

    def levels(self, name: str, most: int = MAX_NUMERIC_LEVELS) -> list[Any] | None:
        """A category's levels in order; or a number's values, if it has at most `most`."""
        design = self.fit.design
        if name in design.levels and design.kinds[name] != "date":
            convert = float if design.kinds[name] == "number" else str
            return [convert(level) for level in design.levels[name]]
        if self.fit_has_rows:
            frames = self._fitted_frames()
        elif self._takes_only(name, 0.0, 1.0):
            return [0.0, 1.0]
        else:
            frames = self.frames([name])
        found: set[Any] = set()
        for frame in frames:
            found.update(frame[name].unique()[: MAX_LEVELS + 1])
            if len(found) > (MAX_LEVELS if self.is_category(name) else most):
                return None
        return sorted(found)

    def required_levels(self, name: str) -> list[Any]:
        if (found := self.levels(name)) is None:
            raise InputError(
                f"{name!r} has too many values to take each in turn. Choose some, as in "
                f"at={{{name!r}: [a, b]}}."
            )
        return found

    @cached_property
    def any_row(self) -> dict[str, Any]:
        """Values at which the formula can be evaluated, for predictors that do not matter."""
        design, row = self.fit.design, {}
        for name, kind in design.predictor_kinds.items():
            if name in design.levels:
                row[name] = self.required_levels(name)[0]
            else:
                number = (self.moments(name) or [1.0])[0]
                row[name] = {"number": number, "date": pd.Timestamp(0)}.get(kind, "other")
        try:
            line(self.fit, pd.DataFrame([row]))
        except InputError:
            return row | next(self.frames([])).iloc[0].to_dict()
        return row

    def two_values(self, name: str) -> list[Any] | None:
        """The values of a number that had just two in the fit, if that can be known."""
        try:
            found = self.levels(name, most=2)
        except InputError:
            if self.fit_has_rows:
                raise
            return None
        if found is None or len(found) < 2:
            return None
        return found if self.fit_has_rows or self._takes_only(name, *found) is not False else None

    def mean(self, name: str) -> Any:
        """The mean of a number or a date."""
        if self.data is None and not self.fit.design.weighted and (known := self.moments(name)):
            return known[0]
        parts = [(frame[name].mean(), len(frame)) for frame in self.frames([name])]
        origin, total = parts[0][0], sum(count for _, count in parts)
        return sum(((mean - origin) * (count / total) for mean, count in parts), origin)

    def moments(self, name: str) -> tuple[float, float] | None:
        """The fitted, weighted mean and variance of a number that is a column of the design."""
        problem, stats = self.fit.problem, self.fit.problem.stats
        if name not in problem.names or self.fit.design.kinds[name] != "number":
            return None
        j = problem.names.index(name)
        return stats.x_mean[j], stats.sums_of_squares(centred=True)[j] / stats.total_weight

    def _takes_only(self, name: str, low: Any, high: Any) -> bool | None:
        """Whether the fitted variance is (mean − low)(high − mean), as two values make it."""
        if (known := self.moments(name)) is None:
            return None
        mean, variance = known
        return variance > 0 and math.isclose(variance, (mean - low) * (high - mean), rel_tol=1e-9)

    def _fitted_frames(self) -> Iterator[pd.DataFrame]:
        if self.sample is not None:
            return iter([self.sample])
        return iter(self._in_memory) if self._fitted.in_memory else self._fitted.predictor_frames()

    @cached_property
    def _fitted(self) -> Dataset:
        if not self.fit_has_rows:
            raise InputError(
                "This needs the rows, which this fit does not hold. Pass the table to average over "
                "as data= (--data)."
            )
        return self.fit.model.rows()

    @cached_property
    def _in_memory(self) -> list[pd.DataFrame]:
        return list(self._fitted.predictor_frames())

    def _given_frames(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        design, used, dropped = self.fit.design, 0, 0
        source, options = open_new(design, self.data, [], self.read_options, required=names)
        if not source.repeatable:
            raise InputError("data= is read more than once: pass a list, a frame or a path.")
        # Every predictor that is there is read, so that each pass keeps the same rows.
        kinds = {n: kind for n, kind in design.predictor_kinds.items() if n in source.columns}
        selection = Selection(list(kinds))
        for chunk in Reader(source, kinds, options, design.reading).each(
            selection.read, "Averaging"
        ):
            typed, lost = selection.usable(chunk)
            used, dropped = used + len(typed), dropped + lost.total
            if len(typed):
                yield design.predictor_frame(typed, list(kinds))
        if not used:
            raise InputError("data= has no complete row to average over.")
        if dropped and not self._warned:
            self._warned = True
            warn(f"The average leaves out {dropped:,} incomplete rows of data=.")

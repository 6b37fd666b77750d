"""The largest leverage among the fitted rows, beyond which a prediction is extrapolated."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from twinreg.analytic.leverage import Leverage
from twinreg.common.errors import InputError
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.fitted_rows import fitted_rows

_KEPT_CELLS = 100_000


class LeverageLimit:
    """It costs a pass over the rows, so it is computed when it is first needed."""

    def __init__(
        self, design: Design, stats: SufficientStats, data: Dataset | None, largest: float | None
    ) -> None:
        self._design, self._stats, self._data, self._largest = design, stats, data, largest

    @cached_property
    def leverage(self) -> Leverage:
        return Leverage(self._stats, self._design.intercept)

    def compute(self, chunks: Iterable[Rows], at_least: float = 0.0) -> float:
        """Compute and cache the largest leverage of these rows. `at_least` bounds any others."""
        self._largest = float(
            np.max([at_least, *(self.leverage.of(rows).max() for rows in chunks)])
        )
        return self._largest

    @property
    def largest(self) -> float:
        """NaN if the rows are no longer there to compute it from."""
        if self._largest is not None:
            return self._largest
        try:
            return self.compute(fitted_rows(self._design, self._stats, self._data, None).chunks())
        except InputError:
            return self.compute([], math.nan)

    def exceeded_by(self, H: Array) -> np.ndarray:
        """Whether each row's leverage is above that of every fitted row."""
        return self.leverage(H) > self.largest * (1 + 1e-8)


def read_once(data: Dataset) -> tuple[SufficientStats, Rows]:
    """The statistics of a source that cannot be read again, and its rows of largest leverage.

    A row's leverage is computed as it passes, so one that only later rows make extreme can be lost.
    """
    stats: SufficientStats | None = None
    kept: list[Rows] = []
    capacity = max(64, _KEPT_CELLS // (len(data.design.names) + 1))
    for chunk in data.chunks():
        stats = compute_stats(chunk) if stats is None else stats + compute_stats(chunk)
        rows = Rows.join([*kept, chunk])
        if len(rows) > capacity:
            leverages = Leverage(stats, data.design.intercept).of(rows)
            kept = [rows[np.argpartition(leverages, -capacity)[-capacity:]]]
        else:
            kept = [rows[np.arange(len(rows))]]  # A copy, since the source may refill its buffer.
    assert stats is not None
    return stats, kept[0]

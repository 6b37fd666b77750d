"""How far the fitted rows reach, which is where extrapolation starts."""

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
    """The greatest leverage among the fitted rows. It costs a pass, so it waits until needed."""

    def __init__(
        self, design: Design, stats: SufficientStats, data: Dataset | None, most: float | None
    ) -> None:
        self._design, self._stats, self._data, self._most = design, stats, data, most

    @cached_property
    def leverage(self) -> Leverage:
        return Leverage(self._stats, self._design.intercept)

    def settle(self, chunks: Iterable[Rows], at_least: float = 0.0) -> float:
        """Take it now, from rows that include the furthest, or with a bound for the others."""
        self._most = float(np.max([at_least, *(self.leverage.of(rows).max() for rows in chunks)]))
        return self._most

    @property
    def most(self) -> float:
        """NaN if the rows went away first."""
        if self._most is not None:
            return self._most
        try:
            return self.settle(fitted_rows(self._design, self._stats, self._data, None).chunks())
        except InputError:
            return self.settle([], math.nan)

    def beyond(self, H: Array) -> np.ndarray:
        """Whether each row's leverage is above that of every fitted row."""
        return self.leverage(H) > self.most * (1 + 1e-8)


def read_once(data: Dataset) -> tuple[SufficientStats, Rows]:
    """The statistics of a source that cannot be read again, and its rows of largest leverage.

    A row's leverage is judged as it passes, so one that only later rows make extreme can be lost.
    """
    stats: SufficientStats | None = None
    kept: list[Rows] = []
    room = max(64, _KEPT_CELLS // (len(data.design.names) + 1))
    for chunk in data.chunks():
        stats = compute_stats(chunk) if stats is None else stats + compute_stats(chunk)
        rows = Rows.join([*kept, chunk])
        if len(rows) > room:
            leverages = Leverage(stats, data.design.intercept).of(rows)
            kept = [rows[np.argpartition(leverages, -room)[-room:]]]
        else:
            kept = [rows[np.arange(len(rows))]]  # A copy, since the source may refill its buffer.
    assert stats is not None
    return stats, kept[0]

"""How far the fitted rows reach, which is where extrapolation starts."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from twinreg.analytic.leverage import Leverage
from twinreg.problem.data.dataset import Dataset
from twinreg.problem.data.design import Design
from twinreg.problem.errors import InputError
from twinreg.problem.rows import Array, Rows
from twinreg.problem.summarise import summarise
from twinreg.problem.summary import Summary
from twinreg.workflow.fitted_rows import fitted_rows

_KEPT_CELLS = 100_000


class Reach:
    """The greatest leverage among the fitted rows. It costs a pass, so it waits until needed."""

    def __init__(
        self, design: Design, summary: Summary, data: Dataset | None, most: float | None
    ) -> None:
        self._design, self._summary, self._data, self._most = design, summary, data, most

    @cached_property
    def leverage(self) -> Leverage:
        return Leverage(self._summary, self._design.intercept)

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
            return self.settle(fitted_rows(self._design, self._summary, self._data, None).chunks())
        except InputError:
            return self.settle([], math.nan)

    def beyond(self, H: Array) -> np.ndarray:
        """Whether each row's leverage is above that of every fitted row."""
        return self.leverage(H) > self.most * (1 + 1e-8)


def read_once(data: Dataset) -> tuple[Summary, Rows]:
    """The Summary of a source that cannot be read again, and the rows that lay furthest out.

    A row's leverage is judged as it passes, so one that only later rows make extreme can be lost.
    """
    summary: Summary | None = None
    kept: list[Rows] = []
    room = max(64, _KEPT_CELLS // (len(data.design.names) + 1))
    for chunk in data.chunks():
        summary = summarise(chunk) if summary is None else summary + summarise(chunk)
        rows = Rows.join([*kept, chunk])
        if len(rows) > room:
            leverages = Leverage(summary, data.design.intercept).of(rows)
            kept = [rows[np.argpartition(leverages, -room)[-room:]]]
        else:
            kept = [rows[np.arange(len(rows))]]  # A copy, since the source may refill its buffer.
    assert summary is not None
    return summary, kept[0]

"""The largest leverage among the fitted rows, beyond which a prediction is extrapolated."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from twinreg.analytic.leverage import Leverage, leverage_in
from twinreg.common.errors import InputError
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.fitted_rows import fitted_rows

_SAMPLED_CELLS = 1 << 15


class LeverageLimit:
    """The largest leverage, which is found during the fit unless the table is large and in memory.

    There it costs more than the fit. So it is computed only once a new row has more leverage than
    every row in a sample of the fitted ones.
    """

    def __init__(
        self, design: Design, stats: SufficientStats, data: Dataset | None, largest: float | None
    ) -> None:
        self._design, self._stats, self._data, self._largest = design, stats, data, largest
        self._sample = None
        if data is not None and data.at_hand:
            count = 1 + _SAMPLED_CELLS // (design.row_cells(sparse=True) + 1)
            self._sample = data.spaced_rows(1 + stats.n // count)

    @cached_property
    def leverage(self) -> Leverage:
        return leverage_in(self._stats, self._design.intercept)

    def compute(self, chunks: Iterable[Rows], at_least: float = 0.0) -> float:
        """Compute and cache the largest leverage of these rows. `at_least` bounds any others."""
        self._largest = float(
            np.max([at_least, *(self.leverage.of(rows).max() for rows in chunks)])
        )
        return self._largest

    @property
    def largest(self) -> float:
        """NaN if an array was overwritten before it could be computed."""
        if self._largest is not None:
            return self._largest
        try:
            return self.compute(
                fitted_rows(self._design, self._stats, self._data, None).chunks(sparse=True)
            )
        except InputError:
            return self.compute([], math.nan)

    def exceeded_by(self, leverages: Array) -> Any:
        """Whether each is above the leverage of every fitted row, or NA where that is unknown."""
        if self._largest is None and self._sample is not None:
            beyond = leverages > self.leverage.of(self._sample).max()
            if not beyond.any():
                return beyond
        if math.isnan(self.largest):
            return pd.array([None] * len(leverages), dtype="boolean")
        return leverages > self.largest * (1 + 1e-8)

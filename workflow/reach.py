"""How far the fitted rows reach, which is where extrapolation starts."""

import math
from functools import cached_property

import numpy as np

from twinreg.analytic.leverage import Leverage
from twinreg.problem.data.dataset import Dataset
from twinreg.problem.data.design import Design
from twinreg.problem.errors import InputError
from twinreg.problem.rows import Array
from twinreg.problem.summary import Summary
from twinreg.workflow.fitted_rows import fitted_rows


class Reach:
    """The greatest leverage among the fitted rows. It costs a pass, so it waits until needed."""

    def __init__(
        self, design: Design, summary: Summary, data: Dataset | None, most: float | None
    ) -> None:
        self._design, self._summary, self._data, self._most = design, summary, data, most

    @cached_property
    def leverage(self) -> Leverage:
        return Leverage(self._summary, self._design.intercept)

    def cover(self, data: Dataset) -> float:
        return max(self.leverage.most(chunk) for chunk in data.chunks())

    def settle(self, most: float) -> None:
        self._most = most

    @property
    def most(self) -> float:
        """NaN if the rows went away first."""
        if self._most is None:
            try:
                self._most = self.cover(fitted_rows(self._design, self._summary, self._data, None))
            except InputError:
                self._most = math.nan
        return self._most

    def beyond(self, H: Array) -> np.ndarray:
        """Whether each row's leverage is above that of every fitted row."""
        return self.leverage(H) > self.most * (1 + 1e-8)

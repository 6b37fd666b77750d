"""What every noise model does, as the user states it and in numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.stats.components import NoiseStats
from twinreg.problem.stats.sufficient import SufficientStats


class NoiseColumns(NamedTuple):
    """What a table says of a noise model's columns: the levels of `by`, and if `time` is a date."""

    levels: Sequence[str] = ()
    dated: bool = False


class Noise(ABC):
    """The noise is N(0, σ²·W^−½ R W^−½), and this frozen dataclass says what R is."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str | None, str | None]:
        """The names of its column of times and its column of levels."""

    @abstractmethod
    def statistics(
        self,
        chunks: Iterable[Rows],
        shift: Array,
        labels: Callable[[np.ndarray], Iterable[object]] = list,
        earlier: NoiseStats | None = None,
    ) -> NoiseStats:
        """The statistics of these rows, added to any `earlier` ones.

        `labels` names rows by their positions, for an error message.
        """

    @abstractmethod
    def apply(
        self, stats: SufficientStats, intercept: bool, sigma: ScalePrior, columns: NoiseColumns
    ) -> "NoiseBlock":
        """The `NoiseBlock` for these data. It raises if they cannot support the model."""


class NoiseBlock(ABC):
    """R as a function of θ.

    Each method takes σ and its own hyperparameters as arrays of one shape, and adds a last axis.

    Attributes:
        names: its hyperparameters' names.
    """

    stated: Noise
    names: Sequence[str]

    @abstractmethod
    def coefficients(self, scales: Scales, stats: NoiseStats, xp: Any = np) -> tuple[Array, Array]:
        """The weight of each component in R⁻¹, and ½ log det R. `xp` is NumPy or PyTensor."""

    @abstractmethod
    def variance(self, scales: Scales, rows: GroupRows | None = None) -> Array:
        """The diagonal of R at these rows, or else its mean over the fitted rows."""

    def spread(self, scales: Scales) -> Array:
        """The ratio of the largest variance to the smallest."""
        return np.ones_like(scales[SIGMA])

    def draw(self, scales: Scales, rows: GroupRows, rng: np.random.Generator) -> Array:
        """A draw of N(0, R) at these rows for each θ."""
        sd = np.sqrt(self.variance(scales, rows))
        return sd * rng.standard_normal((*sd.shape[:-1], len(rows.codes)))

    def neighbours(self, rows: GroupRows) -> np.ndarray:
        """As (row, slot): the rows at which a row of R⁻¹ is not zero, starting with its own.

        A row with fewer neighbours than slots has its own position in the spare ones.
        """
        return np.arange(len(rows.codes))[:, None]

    def precision(self, scales: Scales, rows: GroupRows, neighbours: np.ndarray) -> Array:
        """R⁻¹ at some rows of `neighbours`, as (…, row, slot), with 0 in a spare slot."""
        return 1 / self.variance(scales, rows[neighbours[:, 0]])[..., None]

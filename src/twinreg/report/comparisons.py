"""The comparisons that describe a predictor, each a difference between two of the fit's `means`.

A comparison is a row [c, constant], which stands for cᵀβ + constant. It is made through the design,
so it stays true under transforms, interactions and any coding of the levels.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from twinreg.common.errors import TwinregWarning
from twinreg.common.indicators import dense
from twinreg.common.types import Array
from twinreg.plots.profiles import commonest, quartiles
from twinreg.report.shapes import Shape, shape_of
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.predictors import Predictors, shown_value
from twinreg.workflow.estimates.population import Population
from twinreg.workflow.estimates.questions import means
from twinreg.workflow.fitting.quantities import Linear
from twinreg.workflow.fitting.solved import SolvedModel

MAX_AVERAGED = 5000
MAX_LEVELS = 30
MAX_CONDITIONS = 4
_MAX_AVERAGED_GRID = 25


class Comparison(NamedTuple):
    """`factor` times the line at `end` less the line at `start`."""

    subject: str
    start: Any
    end: Any
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class Lines:
    """The fit's line as a function of one predictor, averaged over the rows."""

    post: SolvedModel
    predictors: Predictors
    population: Population

    @staticmethod
    def of(post: SolvedModel, data: Dataset) -> "Lines":
        population = Population(post, None, {}, data.sample_frame(MAX_AVERAGED))
        return Lines(post, Predictors.of(data), population)

    def at(self, name: str, values: Sequence[Any], at: Mapping[str, Any] | None = None) -> Array:
        """The averaged line at each of these distinct values, as rows [c, constant]."""
        with warnings.catch_warnings(action="ignore", category=TwinregWarning):
            found = means(self.population, [name], None, {**(at or {}), name: values}, False, False)
        assert isinstance(found.quantities, Linear)
        return np.column_stack([dense(found.quantities.C), found.quantities.constant])

    def changes(
        self, name: str, comparisons: Sequence[Comparison], at: Mapping[str, Any] | None = None
    ) -> Array:
        """The row of each comparison, with any other predictors set by `at`."""
        values = [*dict.fromkeys(x for one in comparisons for x in (one.start, one.end))]
        rows = dict(zip(values, self.at(name, values, at), strict=True))
        factors = np.array([one.factor for one in comparisons])[:, None]
        differences = [rows[one.end] - rows[one.start] for one in comparisons]
        return factors * self.without_rounding(differences)

    def without_rounding(self, differences: Any) -> Array:
        """With 0 for a difference of rounding size, as between two whole periods of a sine."""
        return np.where(np.abs(differences) <= 1e-9 * self._spreads, 0.0, differences)

    @cached_property
    def _spreads(self) -> Array:
        stats = self.post.problem.stats
        spreads = np.sqrt(stats.sums_of_squares(centred=True) / stats.total_weight)
        return np.append([1.0] * self.post.problem.has_intercept, spreads)

    def quantities(self, changes: Array) -> Linear:
        return Linear(self.post, changes[:, :-1], changes[:, -1])

    def levels(self, name: str) -> list[Any] | None:
        """A category's levels in order, or its commonest; or a number's two values."""
        levels = self.predictors.levels(name)
        return levels and commonest(levels, self.predictors.frame[name], MAX_LEVELS)

    def tail_probability(self, changes: Array) -> float:
        """How plausible it is that all are 0: the posterior mass outside the ellipsoid through 0.

        Under a flat prior this is an F test's p. With no covariance, it is Bonferroni's bound.
        """
        problem, found = self.post.problem, self.quantities(changes)
        mean, cov = found.constant + found.combinations.mean, found.cov
        if not np.isfinite(cov).all():
            above = found.above(0.0)
            return float(min(1.0, 2 * len(mean) * np.minimum(above, 1 - above).min()))
        if not (sd := np.sqrt(np.diag(cov))).all():
            return float(not mean.any())
        sizes, axes = np.linalg.eigh(cov / np.outer(sd, sd))
        kept = sizes > 1e-7
        distance, k = np.sum(((mean / sd) @ axes[:, kept]) ** 2 / sizes[kept]), kept.sum()
        if problem.sigma.known or (df := problem.residual_df) <= 2:
            return float(special.chdtrc(k, distance))
        return float(special.fdtrc(k, df, distance / k * df / (df - 2)))


def partner_values(predictors: Predictors, partner: str) -> list[Any]:
    """The few levels or the quartiles of a predictor in an interaction, or else nothing."""
    if levels := predictors.levels(partner):
        return levels if len(levels) <= MAX_CONDITIONS else []
    return quartiles(predictors, partner)


def between_levels(name: str, levels: list[Any]) -> list[Comparison]:
    """Every pair, starting with each level against the first."""
    return [
        Comparison(
            f"having {name} = {shown_value(end)} rather than {shown_value(start)}", start, end
        )
        for start, end in combinations(levels, 2)
    ]


def along_number(lines: Lines, name: str) -> tuple[list[Comparison], Shape | None]:
    """One comparison if the line is straight in x or in log x, or else one for each segment."""
    predictors = lines.predictors
    values = sorted(predictors.frame[name].unique().tolist())
    if len(values) < 2:  # Constant in these rows, as a rare flag can be.
        if not isinstance(values[0], float):
            return [], None
        values = [values[0] + step for step in (0, 1, 2)]
    if predictors.partners(name):
        places = np.linspace(0, len(values) - 1, _MAX_AVERAGED_GRID).round().astype(int)
        values = [values[k] for k in np.unique(places)]
        H = lines.at(name, values)
    else:  # The other predictors cancel from every difference, so they need no averaging.
        H = lines.post.problem.with_ones(predictors.along(name, values, {}))
    dated, ends = isinstance(values[0], pd.Timestamp), (values[0], values[-1])
    x = np.array([(v - values[0]) / pd.Timedelta(days=1) if dated else v for v in values], float)
    if _is_straight(x, H):
        central = predictors.quantile(name, 0.95) - predictors.quantile(name, 0.05)
        step = _step(x, (central / pd.Timedelta(days=1) if dated else central) or np.ptp(x))
        unit = "" if not dated else " day" if step == 1 else " days"
        words = f"an increase of {shown_value(step)}{unit} in {name}"
        return [Comparison(words, *ends, step / np.ptp(x))], None
    if x[0] > 0 and _is_straight(np.log(x), H):
        factor = next((factor for factor in (2.0, 1.1) if x[-1] >= factor * x[0]), 1.01)
        words = "a doubling of" if factor == 2 else f"a {factor - 1:.0%} increase in"
        return [Comparison(f"{words} {name}", *ends, math.log(factor) / np.ptp(np.log(x)))], None
    shape = shape_of(lines.post, values, x, lines.without_rounding(H - H[0]))
    points = shape.ends or sorted({predictors.rounded_quantile(name, q) for q in (0.1, 0.5, 0.9)})
    return [
        Comparison(f"a move in {name} from {shown_value(start)} to {shown_value(end)}", start, end)
        for start, end in pairwise(points if len(points) > 1 else ends)
    ], shape


def _step(x: Array, central: float) -> float:
    """The increase in x to describe, from the range of the central 90% of the rows.

    It is 1 for a range from 2 to 100, and otherwise the largest power of ten within half of it.
    """
    if 2 <= central < 100 or (central < 2 and not (x % 1).any()):
        return 1.0
    return float(10 ** math.floor(math.log10(central / 2)))


def _is_straight(x: Array, H: Array) -> bool:
    slope = (H[-1] - H[0]) / (x[-1] - x[0])
    gaps = np.abs(H - H[0] - np.outer(x - x[0], slope)).max(axis=0)
    return bool((gaps <= 1e-7 * np.ptp(H, axis=0) + 1e-13 * np.abs(H[0])).all())

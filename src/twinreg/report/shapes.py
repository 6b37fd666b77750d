"""The shape of a curve: its clear peaks and troughs, or its cycle."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from twinreg.common.types import Array
from twinreg.workflow.fitting.quantities import Linear
from twinreg.workflow.fitting.solved import SolvedModel

_MAX_LEGS = 5
_MAX_PRUNED = 40


class Shape(NamedTuple):
    """Either a few legs that rise and fall in turn, or many.

    Attributes:
        stops: the ends of the clear legs, if there are several. Of many, one typical rise.
        rises: whether the first leg rises. None if no leg is clear.
        peaks: how many there are, if the legs are many.
        period: their spacing, if it is regular.
    """

    stops: list[Any]
    rises: bool | None
    peaks: int = 0
    period: float | None = None


def shape_of(post: SolvedModel, values: list[Any], x: Array, changes: Array) -> Shape:
    """From the change in the line between the first of some rising values and each of them."""
    mean = post.solution.coefficients.mean
    beta = mean if np.isfinite(mean).all() else post.solution.coefficients.quantiles([0.5])[0]
    heights = changes @ np.append(beta, 1.0)
    moving = np.flatnonzero(steps := np.sign(np.diff(heights)))
    turns = [0, *moving[1:][np.diff(steps[moving]) != 0], len(x) - 1]

    def clarity(places: list[int]) -> Array:
        """For each leg, |median| over the distance from it to the interval's end nearer to 0."""
        legs = np.diff(changes[places], axis=0)
        low, median, high = Linear(post, legs[:, :-1], legs[:, -1]).quantiles([0.025, 0.5, 0.975])
        return np.abs(median) / np.maximum(
            np.where(median > 0, median - low, high - median), 1e-100
        )

    while 2 < len(turns) <= _MAX_PRUNED and (found := clarity(turns)).min() < 1:
        k = int(found.argmin())
        # An unclear leg at an end is cut off, and one between two others joins them.
        turns = (
            turns[1:]
            if k == 0
            else turns[:-1]
            if k == len(found) - 1
            else turns[:k] + turns[k + 2 :]
        )
    rises = bool(heights[turns[1]] > heights[turns[0]])
    if len(turns) == 2:
        return Shape([], rises if clarity(turns)[0] >= 1 else None)
    if len(turns) <= _MAX_LEGS + 1:
        return Shape(_rounded(values, x, turns), rises)
    ups = [(a, b) for a, b in pairwise(turns[1:-1]) if heights[b] > heights[a]]
    typical = sorted(ups, key=lambda leg: heights[leg[1]] - heights[leg[0]])[len(ups) // 2]
    peaks = np.array(turns[2 - rises : -1 : 2])
    gaps = np.diff(x[peaks])
    # With few values to a cycle, the spacing could be an alias of a shorter one.
    regular = np.median(np.diff(peaks)) >= 4 and np.ptp(gaps) <= 0.3 * np.median(gaps)
    return Shape(
        _rounded(values, x, [*typical]), rises, len(peaks), gaps.mean() if regular else None
    )


def _rounded(values: list[Any], x: Array, places: list[int]) -> list[Any]:
    """To two digits of the shortest leg, within the range of the values."""
    if not isinstance(values[0], float):
        return [values[k] for k in places]
    digits = 1 - math.floor(math.log10(np.diff(x[places]).min()))
    return [min(max(round(values[k], digits), values[0]), values[-1]) for k in places]

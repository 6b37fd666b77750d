"""The shape of a curve: its clear peaks and troughs, or its cycle."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from twinreg.common.types import Array
from twinreg.plots.curves import central_coefficients
from twinreg.report.wording import QUANTILES
from twinreg.workflow.fitting.quantities import Linear
from twinreg.workflow.fitting.solved import SolvedModel

_MAX_SEGMENTS = 5
_MAX_PRUNED = 40  # With more turning points than this, none is tested and removed.


class Shape(NamedTuple):
    """A curve as segments that rise and fall in turn. With more than 5, it is a cycle.

    Attributes:
        ends: where the clear segments end, if there are several. For a cycle, one typical rise.
        rises: whether the first segment rises. None if no segment is clear.
        peaks: how many peaks a cycle has, and otherwise 0.
        period: the spacing of a cycle's peaks, if it is regular.
    """

    ends: list[Any]
    rises: bool | None
    peaks: int = 0
    period: float | None = None


def shape_of(post: SolvedModel, values: list[Any], x: Array, changes: Array) -> Shape:
    """The curve's shape over a predictor's increasing `values`, which as numbers are `x`.

    Each row [c, constant] of `changes` gives the line at one value less the line at the first.
    """
    heights = changes @ np.append(central_coefficients(post), 1.0)
    moving = np.flatnonzero(steps := np.sign(np.diff(heights)))
    turns = [0, *moving[1:][np.diff(steps[moving]) != 0], len(x) - 1]

    def clarity(places: list[int]) -> Array:
        """Each segment's |median| over its margin of error: above 1 if the interval excludes 0."""
        steps = np.diff(changes[places], axis=0)
        low, median, high = Linear(post, steps[:, :-1], steps[:, -1]).quantiles(QUANTILES)
        margin = np.where(median > 0, median - low, high - median)
        return np.abs(median) / np.maximum(margin, 1e-100)

    while 2 < len(turns) <= _MAX_PRUNED and (found := clarity(turns)).min() < 1:
        # An unclear segment at an end is cut off, and one between two others joins them.
        if (k := int(found.argmin())) == 0:
            del turns[0]
        elif k == len(found) - 1:
            del turns[-1]
        else:
            del turns[k : k + 2]
    rises = bool(heights[turns[1]] > heights[turns[0]])
    if len(turns) == 2:
        return Shape([], rises if clarity(turns)[0] >= 1 else None)
    if len(turns) <= _MAX_SEGMENTS + 1:
        return Shape(_rounded(values, x, turns), rises)
    ups = [(a, b) for a, b in pairwise(turns[1:-1]) if heights[b] > heights[a]]
    typical = sorted(ups, key=lambda up: heights[up[1]] - heights[up[0]])[len(ups) // 2]
    peaks = np.array(turns[2 - rises : -1 : 2])
    gaps = np.diff(x[peaks])
    # With few values to a cycle, the spacing could be an alias of a shorter one.
    regular = np.median(np.diff(peaks)) >= 4 and np.ptp(gaps) <= 0.3 * np.median(gaps)
    period = gaps.mean() if regular else None
    return Shape(_rounded(values, x, [*typical]), rises, len(peaks), period)


def _rounded(values: list[Any], x: Array, places: list[int]) -> list[Any]:
    """The values at these places, to two digits of the shortest gap and within their range."""
    if not isinstance(values[0], float):
        return [values[k] for k in places]
    digits = 1 - math.floor(math.log10(np.diff(x[places]).min()))
    return [min(max(round(values[k], digits), values[0]), values[-1]) for k in places]

"""The posterior of a combination of the slopes."""

from collections.abc import Sequence

import numpy as np

from twinreg.analytic.solution import Solution
from twinreg.common.types import Array

# This far along c, the intercept is below the rounding error of the line, which leaves cᵀβ.
_FAR = 2.0**80


def contrast_quantiles(solution: Solution, contrasts: Array, levels: Sequence[float]) -> Array:
    """Of cᵀβ for each row c, as (levels, contrasts). β is the slopes alone."""
    line, _ = solution.predict(_FAR * contrasts, np.ones(len(contrasts)))
    return line.quantiles(levels) / _FAR

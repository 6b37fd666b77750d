"""Estimates in words."""

import math

import numpy as np

from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.formula.expressions import Call, Column
from twinreg.workflow.display.rounding import rounded, width_of
from twinreg.workflow.fitting.solved import SolvedModel

QUANTILES = (0.025, 0.5, 0.975)
_LOG_OF_BASE = {np.log: 1.0, np.log2: math.log(2), np.log10: math.log(10)}


def is_rounding(post: SolvedModel, changes: Array) -> np.ndarray:
    """Which changes in the response are too small to be told from 0 in an exact fit."""
    stats = post.problem.stats
    return np.abs(changes) <= stats.rounding(centred=False)[-1] / math.sqrt(stats.total_weight)


def is_clear(quantiles: Array) -> np.ndarray:
    """Whether the interval excludes 0. The quantiles run down the first axis."""
    return np.asarray((quantiles[0] > 0) | (quantiles[2] < 0))


def estimate(quantiles: Array, unit: str = "", brief: bool = False) -> str:
    """The `QUANTILES` as "2.0 (95% interval 1.4 to 2.6)", or if `brief` as "2.0 (1.4 to 2.6)"."""
    width = width_of(quantiles[0], quantiles[2])
    low, median, high = (rounded(value, width).replace("-", "−") + unit for value in quantiles)
    opening = "" if brief else "95% interval "
    return median if low == high else f"{median} ({opening}{low} to {high})"


def in_response_units(design: Design, quantiles: Array) -> tuple[str, Array, str]:
    """The response's name, a change in it and its unit: a percentage, if it is a column's log."""
    outcome = design.outcome
    if isinstance(outcome, Call) and isinstance(outcome.arguments[0], Column):
        base = next((v for f, v in _LOG_OF_BASE.items() if outcome.function is f), None)
        if base is not None and base * np.abs(quantiles).max() < 10:
            return str(design.response_column), 100 * np.expm1(base * quantiles), "%"
    return design.response, quantiles, ""


def predicate(design: Design, quantiles: Array, causal: bool) -> str:
    """What some change in a predictor does to the response, or is associated with."""
    response, quantiles, unit = in_response_units(design, quantiles)
    if not quantiles.any():
        return f"{'makes' if causal else 'is associated with'} no change in {response}"
    if not is_clear(quantiles):
        link = "effect on" if causal else "association with"
        return f"has no clear {link} {response}: the difference is {estimate(quantiles, unit)}"
    size = estimate(quantiles if (up := quantiles[1] > 0) else -quantiles[::-1], unit)
    if causal:
        return f"{'raises' if up else 'lowers'} {response} by {size}"
    return f"is associated with {response} {'higher' if up else 'lower'} by {size}"


def sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."

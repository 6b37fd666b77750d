"""The line and its slope at some rows, each as [c, constant] in constant + cᵀβ.

The constant comes from the offset.
"""

import math
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

from twinreg.common.errors import InputError
from twinreg.common.indicators import scaled_rows, stacked
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.formula.expressions import Call, Expression, columns_in, is_offset
from twinreg.formula.new_rows import encode
from twinreg.tables.dates import days
from twinreg.workflow.data.predictors import shown_value
from twinreg.workflow.fitting.solved import SolvedModel

_STEP_FUNCTIONS = (
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_not, np.floor, np.ceil, np.floor_divide, np.sign),
)
# The first step, as a share of the column's range. It is irrational, so as to divide no period.
_FIRST_STEP = math.sqrt(2) / 4096
_SHRINK, _MAX_TRIES, _TOLERANCE = 8.0, 16, 1e-10


def line(fit: SolvedModel, frame: pd.DataFrame) -> Array:
    """The regression line at each row of a frame of the predictors: CSR for a sparse design."""
    if fit.design.is_sparse:
        parts = list(encode(fit.design, frame, None, False, False, True))
        X = fit.problem.with_ones(stacked([part.H for part in parts]))
        constant = np.concatenate([part.offset for part in parts])[:, None]
        return sparse.hstack([X, sparse.csr_array(constant)], format="csr")
    first = int(fit.problem.has_intercept)
    rows = np.zeros((len(frame), len(fit.problem.coef_names) + 1), order="F")
    rows[:, :first] = 1.0
    if fit.design.predictors:
        parts = list(encode(fit.design, frame))
        np.concatenate([part.H for part in parts], out=rows[:, first:-1])
        np.concatenate([part.offset for part in parts], out=rows[:, -1])
    return rows


def slope(fit: SolvedModel, name: str, frame: pd.DataFrame) -> Array:
    """∂ line/∂ name at each row, from the right or else from the left. A date's is per day.

    From one-sided differences it is (Δ − Δ²/2 + Δ³/3)/h, which is exact for a cubic. Each row's h
    shrinks until Δ³ is negligible beside the spread of every column of the design.
    """
    column = frame[name]
    dated = column.dtype.kind == "M"
    x = days(column) if dated else column.to_numpy(float)
    stats = fit.problem.stats
    spreads = np.sqrt(stats.sums_of_squares(centred=True) / stats.total_weight)
    allowed = _TOLERANCE * fit.problem.with_ones(np.where(spreads > 0, spreads, 1.0)[None])
    found: list[Array] = []
    places = []
    todo, size = np.arange(len(x)), _FIRST_STEP * (np.ptp(x) or abs(x[0]) or 1.0)
    at_edge = np.zeros(len(x), bool)
    for side, step in product((1, -1), size / _SHRINK ** np.arange(_MAX_TRIES)):
        rows, length = frame.iloc[todo], np.maximum(step, 64 * np.abs(np.spacing(x[todo])))
        h = (x[todo] + np.where(at_edge[todo], -1, side) * length) - x[todo]
        move = pd.to_timedelta(h, "D") if dated else h
        here = line(fit, rows)
        try:
            one, two, three = (
                line(fit, rows.assign(**{name: rows[name] + k * move})) - here for k in (1, 2, 3)
            )
        except InputError:  # The step left a function's domain, which may end at the largest x.
            at_edge = x == x.max()
            continue
        slopes = scaled_rows(3 * one - 1.5 * two + three / 3, 1 / h)
        excess = abs(three - 3 * two + 3 * one) - 1e-14 * (abs(here) + abs(three))
        rough = (excess / allowed > 1).sum(axis=1) > 0
        if not (found or rough.any()):
            return slopes
        found.append(slopes[~rough])
        places.append(todo[~rough])
        if not len(todo := todo[rough]):
            return stacked(found)[np.argsort(np.concatenate(places))]
    raise InputError(
        f"The line has no slope along {name!r} at {shown_value(column.iloc[todo[0]])}, where it "
        "jumps or is vertical. Compare two values with values=(a, b)."
    )


def factors_of(design: Design, name: str) -> list[Expression]:
    """The formula's factors that read a column."""
    return [factor for factor in design.factors if name in columns_in(factor)]


def is_stepped(design: Design, factor: Expression) -> bool:
    """Whether a factor is constant between jumps, as I(x > 5) is."""
    if not isinstance(factor, Call):
        return False
    if factor.function is np.positive or is_offset(factor):
        return is_stepped(design, factor.arguments[0])
    return factor.function in _STEP_FUNCTIONS or factor.label in design.levels

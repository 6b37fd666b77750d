"""The values of a formula's expressions on a chunk of rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.formula.expressions import (
    COMPARISONS,
    LOGICAL,
    Call,
    Column,
    Constant,
    Expression,
    columns_in,
    naming_errors,
)
from twinreg.formula.levels import Categories
from twinreg.formula.transforms.transform import State, Transform
from twinreg.tables.dates import parse_days
from twinreg.tables.labels import as_labels, fold_case, joint_labels, label_of
from twinreg.tables.typed_chunk import TypedChunk

type States = dict[str, State]
"""The fitted state of each transform and categorical factor, by its label."""

_COMPLEX_STEP = 2.0**-500
# At a jump of these, the rounding of a float32 would decide the result.
_DISCONTINUOUS = (*COMPARISONS, np.floor, np.ceil, np.sign, np.mod, np.floor_divide)


def levels_of(factor: Expression, states: States) -> list[str]:
    """A categorical factor's levels, and none for any other factor."""
    return states.get(factor.label, {}).get("levels", [])


def evaluate_numbers(expression: Expression, typed: TypedChunk, states: States) -> Array:
    """Finite values, (n,) or (n, k)."""
    with np.errstate(all="ignore"):
        values = _numeric(expression, typed, states)
    if isinstance(expression, Call):
        require_finite(values, expression.label, columns_in(expression), typed)
    return values


def evaluate_inputs(call: Call, typed: TypedChunk, states: States) -> Array:
    """A transform's arguments side by side, (n, d)."""
    return np.column_stack(
        [evaluate_numbers(argument, typed, states) for argument in call.arguments]
    )


def evaluate_labels(factor: Expression, typed: TypedChunk, states: States) -> pd.Categorical:
    """Each row's label under a categorical factor."""
    if isinstance(factor, Call) and len(factor.arguments) > 1:  # A grouping factor such as a:b.
        return joint_labels([evaluate_labels(part, typed, {}) for part in factor.arguments])
    inner = factor.arguments[0] if isinstance(factor, Call) else factor
    if isinstance(inner, Column) and isinstance(values := typed.column(inner.name), pd.Categorical):
        return values
    numbers = evaluate_numbers(inner, typed.in_decimals(columns_in(inner)), states)
    # Older saved fits have the levels False and True for other expressions too, such as C(k * x).
    levels = {*levels_of(factor, states)}
    is_boolean = isinstance(inner, Call) and (
        inner.function in (*COMPARISONS, *LOGICAL) or bool(levels and levels <= {"False", "True"})
    )
    return as_labels(numbers.astype(bool) if is_boolean else numbers)


def log_slope(expression: Expression, name: str, typed: TypedChunk, states: States) -> Array:
    """log |d expression / d column|, by a complex step, which subtracts nothing and so is exact."""
    stepped = replace(
        typed, matrix_columns={}, others={name: typed.column(name) + _COMPLEX_STEP * 1j}
    )
    with np.errstate(all="ignore"):
        try:
            return np.log(np.abs(np.imag(_numeric(expression, stepped, states))) / _COMPLEX_STEP)
        except (TypeError, InputError):
            return np.full(len(typed), np.nan)


def require_finite(values: Array, label: str, columns: list[str], typed: TypedChunk) -> None:
    if np.isfinite(values).all():
        return
    row = int(np.argwhere(~np.isfinite(values))[0, 0])
    given = ", ".join(f"{name} = {label_of(typed.column(name)[row])}" for name in columns[:4])
    raise InputError(
        f"{label!r} is not a finite number in {typed.where(row)}, where {given}. "
        "Change the term, or remove such rows."
    )


def _numeric(expression: Expression, typed: TypedChunk, states: States) -> Any:
    if isinstance(expression, Constant):
        return float(expression.value)
    if isinstance(expression, Column):
        if isinstance(values := typed.column(expression.name), pd.Categorical):
            such = f", such as {values[0]!r}" if len(values) else ""
            raise InputError(
                f"{expression.name!r} holds categories{such}, where numbers are needed."
            )
        return values
    function, arguments = expression.function, expression.arguments
    assert not isinstance(function, Categories)
    if isinstance(function, Transform):
        inputs = evaluate_inputs(expression, typed, states)
        with naming_errors(expression.label):
            return function.apply(inputs, states[expression.label])
    if any(isinstance(a, Constant) and isinstance(a.value, str) for a in arguments):
        return _compare_with_text(expression, typed, states)
    if function in _DISCONTINUOUS:
        typed = typed.in_decimals(columns_in(expression))
    operands = [_numeric(argument, typed, states) for argument in arguments]
    values = function(*operands)
    if values.dtype == bool:  # A comparison with NaN gives NaN, not False.
        return np.where(np.isnan(np.broadcast_arrays(*operands)).any(axis=0), np.nan, values)
    return values


def _compare_with_text(call: Any, typed: TypedChunk, states: States) -> Array:
    """Such as origin == "usa", or day > "2024-01-31"."""
    text = next(argument for argument in call.arguments if isinstance(argument, Constant))
    other = next(argument for argument in call.arguments if argument is not text)
    if isinstance(other, Column) and isinstance(labels := typed.column(other.name), pd.Categorical):
        if call.function not in (np.equal, np.not_equal):
            raise InputError(f"In {call.label!r}, compare categories with == or != only.")
        key = fold_case if typed.reading.folds_case else str
        same = np.array([key(label) == key(text.value) for label in labels.categories], bool)
        return call.function(same[labels.codes], True).astype(float)
    zone = next(filter(None, map(typed.reading.zones.get, columns_in(other))), None)
    date = parse_days(
        pd.Series([text.value]), "ISO8601", zone, lambda _: f"{call.label!r} holds {text.label}"
    )
    if np.isnan(date[0]) or "-" not in text.value:
        raise InputError(f"In {call.label!r}, {text.label} must be a number or a date, 2024-12-31.")
    if all(typed.reading.kinds[name] != "date" for name in columns_in(other)):
        raise InputError(f"{call.label!r} compares a date with numbers. Save the column as dates.")
    operands = [date if a is text else evaluate_numbers(a, typed, states) for a in call.arguments]
    return call.function(*operands).astype(float)

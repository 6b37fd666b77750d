"""Fitting a formula's levels and stateful transforms to the data, in as few passes as possible."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast, get_args

import numpy as np

from twinreg.common.errors import InputError, listing
from twinreg.formula.evaluation import States, evaluate_inputs, evaluate_labels
from twinreg.formula.expressions import (
    Call,
    Column,
    Expression,
    columns_in,
    function_of,
    is_category_call,
    naming_errors,
    refuse_bit_masks,
    walk,
)
from twinreg.formula.levels import Categories, GroupLevels
from twinreg.formula.transforms.transform import Aggregation, Fitting, State, Transform
from twinreg.tables.reading import CATEGORICAL_KINDS, Kind, Reading
from twinreg.tables.scanner import SinglePassError
from twinreg.tables.typed_chunk import TypedChunk

type MapReduce = Callable[[Callable[[TypedChunk], Any], Callable[[Any, Any], Any]], Any]
"""One pass over the usable rows, given the two functions of an Aggregation."""


def stated_kinds(factors: Sequence[Expression]) -> dict[str, Kind | None]:
    """The kind of each column that the factors read: "label" if only as C(column), else None."""
    labels: dict[str, Kind | None] = {}
    others: list[str] = []
    for factor in factors:
        if is_category_call(factor) and isinstance(factor.arguments[0], Column):
            labels |= dict.fromkeys(columns_in(factor), "label")
        else:
            others += columns_in(factor)
    return labels | dict.fromkeys(others)


def is_categorical(factor: Expression, kinds: dict[str, Kind]) -> bool:
    if isinstance(factor, Column):
        return kinds[factor.name] in CATEGORICAL_KINDS
    return is_category_call(factor)


def _stateful_parts(factors: Sequence[Expression], kinds: dict[str, Kind]) -> list[Expression]:
    """The categorical factors and the calls of stateful transforms, innermost first."""
    parts: list[Expression] = []
    for factor in factors:
        parts += [x for x in walk(factor) if isinstance(function_of(x), Transform)]
        parts += [factor] * is_categorical(factor, kinds)
    return list({part.label: part for part in parts}.values())


def fit_states(factors: Sequence[Expression], reading: Reading, map_reduce: MapReduce) -> States:
    """Fit every stateful part. Parts share a pass, unless one is an argument of the other."""
    refuse_bit_masks(*factors)
    states: States = {}
    parts = _stateful_parts(factors, reading.kinds)
    unfinished = {part: _start_fitting(part, reading) for part in parts}
    results: dict[Expression, Any] = {}
    while unfinished:
        aggregations: dict[Expression, Aggregation] = {}
        for part, fitting in list(unfinished.items()):
            *inside, _ = walk(part)
            if any(isinstance(inner, Call) and inner in unfinished for inner in inside):
                continue
            try:
                with naming_errors(part.label), np.errstate(all="ignore"):
                    aggregations[part] = fitting.send(results.get(part))
            except StopIteration as finished:
                states[part.label] = _finite(part, finished.value)
                del unfinished[part]
        if aggregations:
            try:
                results = map_reduce(
                    partial(_compute, aggregations, states), partial(_merge, aggregations)
                )
            except SinglePassError:
                raise _read_only_once(next(iter(aggregations))) from None
    return states


def check_states(factors: Sequence[Expression], kinds: dict[str, Kind], states: States) -> None:
    """Raise an error unless these saved kinds and states fit the factors."""
    parts = _stateful_parts(factors, kinds)
    if {*kinds.values()} - {*get_args(Kind.__value__)} or {x.label for x in parts} != {*states}:
        raise ValueError("it does not match its formula")
    for part in parts:
        state = states[part.label]
        if isinstance(part, Call) and isinstance(part.function, Transform):
            part.function.apply(np.empty((0, len(part.arguments))), state)
        elif not (state["levels"] and all(isinstance(level, str) for level in state["levels"])):
            raise ValueError(f"{part.label!r} has no levels")


def _finite(part: Expression, state: State) -> State:
    try:
        json.dumps(state, allow_nan=False)
    except ValueError:
        raise InputError(f"The values in {part.label!r} are too large: change units.") from None
    return state


def _start_fitting(part: Any, reading: Reading) -> Fitting:
    if isinstance(part, Column):
        return Categories().fit(part.label, reading.kinds[part.name] == "text", reading)
    if is_category_call(part):
        return cast(Categories, part.function).fit(part.label, False, reading)
    return part.function.fit(len(part.arguments))


def _compute(
    aggregations: dict[Any, Aggregation], states: States, typed: TypedChunk
) -> dict[Any, Any]:
    results = {}
    for part, (compute, _) in aggregations.items():
        categorical = isinstance(part, Column) or is_category_call(part)
        values = (evaluate_labels if categorical else evaluate_inputs)(part, typed, states)
        with naming_errors(part.label), np.errstate(all="ignore"):
            results[part] = compute(values)
    return results


def _merge(aggregations: dict[Any, Aggregation], first: Any, second: Any) -> dict[Any, Any]:
    merged = {}
    for part, (_, merge) in aggregations.items():
        with naming_errors(part.label), np.errstate(all="ignore"):
            merged[part] = merge(first[part], second[part])
    return merged


def _read_only_once(part: Expression) -> InputError:
    subject, remedy = repr(part.label), "; or state the levels, as in C(g, levels=['a', 'b'])"
    if isinstance(function_of(part), GroupLevels):
        subject, remedy = f"Grouping by {listing(columns_in(part))}", ""
    return InputError(
        f"{subject} must learn from all the rows before the fit, but an iterator can be read only "
        f"once. Pass a list of frames, a path, or a function that returns a new iterator{remedy}."
    )

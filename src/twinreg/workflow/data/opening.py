"""From the arguments of an entry point to a Design and a Scanner of its rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from twinreg.common.errors import InputError, warn
from twinreg.formula.design import Design
from twinreg.formula.expressions import Call, Column, Expression, columns_in
from twinreg.formula.fit_state import fit_states, is_categorical, stated_kinds
from twinreg.formula.groups import group_formulas, refuse_repeats_of_categories
from twinreg.formula.new_data import new_kept_sparse, open_new
from twinreg.formula.parser import Formula, expand_formula, parse_formula
from twinreg.problem.noise.model import Noise
from twinreg.tables.arrays import open_matrix, read_vector, read_weights, weights_kind
from twinreg.tables.options import ReadOptions
from twinreg.tables.reader import Reader, ReadingChangedError
from twinreg.tables.reading import CATEGORICAL_KINDS, Reading
from twinreg.tables.scanner import Scanner
from twinreg.tables.selection import Selection
from twinreg.tables.sources.opening import open_table
from twinreg.tables.sources.source import Source, require_few_columns, require_room
from twinreg.tables.sources.sparse_input import kept_sparse

type Opened = tuple[Design, Scanner]
type Opener = Callable[[], Opened]
"""Learns the design under the table's reading. It is called again if that reading changes."""


def open_arrays(
    X: Any, y: Any, weights: Any, intercept: bool, missing: str, options: ReadOptions
) -> Opened:
    if hasattr(X, "toarray") and X.ndim == 2:  # Refused before it is made dense.
        require_room(*X.shape)
    X, select = kept_sparse(X, options.na_values)
    source, named = open_matrix(X)
    column = weights if isinstance(weights, str) else None
    names = tuple(name for name in source.columns if name != column)
    reader = Reader(source, dict.fromkeys(names) | weights_kind(weights), options)
    for name, kind in reader.reading.kinds.items():
        if kind in CATEGORICAL_KINDS:
            raise InputError(
                f"Column {name!r} of X holds categories, but X must be numbers. Pass a formula "
                "and a table, such as 'y ~ .'."
            )
    reading = reader.reading.kept(names)
    design = Design(None, names, reading, intercept, {}, column, weights is not None, named)
    return design, _make_scanner(design, reader, y, weights, missing, select)


def open_formulas(
    texts: Sequence[str],
    table: Any,
    weights: Any,
    intercept: bool,
    missing: str,
    options: ReadOptions,
    noise: Noise | None = None,
) -> list[Opener]:
    """Each formula on the rows that are complete for all."""
    formulas = [parse_formula(text) for text in texts]
    wanted = [*(name for formula in formulas for name in formula.columns), *weights_kind(weights)]
    time, by = noise.columns if noise else (None, None)
    wanted += filter(None, (time, by))
    source = open_table(table, dict.fromkeys(wanted), options)
    source.require(wanted)
    if len(formulas) > 1 and not source.repeatable:
        raise InputError("Several formulas need several passes. Pass a path or a list of frames.")
    unfitted = (_unfitted_design(formula, source, weights, intercept) for formula in formulas)
    designs = [replace(design, noise_time=time, noise_by=by) for design in unfitted]
    own = [stated_kinds(_factors(design)) for design in designs]
    shared = {name: kind for stated in own for name, kind in stated.items()}
    source.require(shared)
    source = source.held([*weights_kind(weights) | shared])
    openers: list[Opener] = []
    for design, stated in zip(designs, own, strict=True):
        response = design.outcome.name if isinstance(design.outcome, Column) else None
        reader = Reader(source, weights_kind(weights) | shared | stated, options, response=response)
        # They all drop the same rows, so only the first warns.
        openers.append(partial(_learn, design, reader, weights, missing, warns=not openers))
    return openers


def open_more(
    design: Design,
    data: Any,
    y: Any,
    weights: Any,
    missing: str,
    read: dict[str, Any],
    new_levels: bool,
) -> Opened:
    """More rows under a fitted design, whose grouping factors may gain `new_levels`."""
    if (design.formula is None) == (y is None):
        form = "X and y" if design.formula is None else "a table, with the response in it"
        raise InputError(f"Pass the rows as they were passed to the fit: {form}.")
    weights = design.weights_column if weights is None else weights
    if weights is None and design.weighted:
        raise InputError("The fit is weighted, so these rows need weights too. Pass weights=.")
    if hasattr(data, "toarray") and data.ndim == 2:
        require_room(*data.shape)
    data, select = new_kept_sparse(design, data, read)
    source, options = open_new(design, data, [*weights_kind(weights)], read, with_response=True)
    reader = Reader(source, weights_kind(weights) | design.kinds, options, design.reading)
    if design.formula is None and not reader.source.in_memory:
        raise InputError("X must be an array or one frame.")
    if weights is not None and not design.weighted:
        design = replace(design, weighted=True)
    scanner = _make_scanner(design, reader, y, weights, missing, select)
    if new_levels and (factors := design.growing_factors):
        found = fit_states(factors, reader.reading, scanner.preliminary_pass)
        design = design.with_levels_of(replace(design, reading=reader.reading, states=found))
    return design, scanner


def _factors(design: Design) -> list[Expression]:
    assert design.outcome is not None
    return [design.outcome, *design.factors, *design.further_factors]


def _unfitted_design(formula: Formula, source: Source, weights: Any, intercept: bool) -> Design:
    """The design, before its columns are read and its levels and transforms are fitted."""
    column = weights if isinstance(weights, str) else None
    groups = (group.factor for group in group_formulas(formula.text))
    excluded = {*columns_in(formula.response, *groups), column, *source.label_columns}
    dot = tuple(name for name in source.columns if name not in excluded) * formula.has_dot
    require_few_columns(len(dot))
    terms, keeps_intercept = expand_formula(formula.text, dot)
    require_few_columns(len(terms))
    response = formula.response
    if isinstance(response, Call) and not getattr(response.function, "one_column", True):
        raise InputError(f"The response must be one column of numbers, not {response.label!r}.")
    intercept, weighted = intercept and keeps_intercept, weights is not None
    return Design(formula.text, dot, Reading({}), intercept, {}, column, weighted)


def _learn(unfitted: Design, reader: Reader, weights: Any, missing: str, warns: bool) -> Opened:
    factors = _factors(unfitted)
    design = replace(unfitted, reading=reader.reading.kept(columns_in(*factors)), states={})
    for factor in parse_formula(design.formula or "").numerators:
        if factor in factors and not is_categorical(factor, design.kinds):
            raise InputError(
                f"In a formula, / nests terms within a category, which {factor.label!r} is not. "
                "For a ratio, write I(a / b)."
            )
    scanner = _make_scanner(design, reader, None, weights, missing)
    scanner.warns = warns
    try:
        design.states.update(fit_states(factors, design.reading, scanner.preliminary_pass))
    except ReadingChangedError:
        return _learn(unfitted, reader, weights, missing, warns)
    refuse_repeats_of_categories(design.group_formulas, design.terms, design.states)
    for name, levels in design.levels.items():
        if len(levels) == 1 and design.intercept:
            warn(f"{name!r} is {levels[0]!r} in every row used, so it has no coefficient.")
    return design, scanner


def _make_scanner(
    design: Design,
    reader: Reader,
    y: Any,
    weights: Any,
    missing: str,
    select: Callable[..., Selection] = Selection,
) -> Scanner:
    if missing not in ("drop", "raise"):
        raise InputError(f"missing must be 'drop' or 'raise', not {missing!r}.")
    source, options = reader.source, reader.reading.options
    apart = {*design.predictors, *(weights_kind(weights).keys() - design.kinds.keys())}
    others = [name for name in reader.names if name not in apart]
    response = read_vector("y", y, source, options) if design.formula is None else None
    weights = read_weights(weights, source, options)
    return Scanner(reader, select(design.predictors, others, response, weights, missing))

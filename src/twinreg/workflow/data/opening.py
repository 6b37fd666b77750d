"""From the arguments of an entry point to a Design and a Scanner of its rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from twinreg.common.errors import InputError, warn
from twinreg.formula.design import Design
from twinreg.formula.expressions import Call, Column, columns_in
from twinreg.formula.fit_state import column_kinds, fit_states, is_categorical
from twinreg.formula.parser import Formula, expand_formula, parse_formula
from twinreg.tables.arrays import open_matrix, read_vector, read_weights
from twinreg.tables.columns import CATEGORICAL_KINDS, Kind
from twinreg.tables.options import ReadOptions
from twinreg.tables.scanner import Scanner
from twinreg.tables.selection import Selection
from twinreg.tables.sources.opening import open_table
from twinreg.tables.sources.source import Source, require_few_columns


def open_arrays(
    X: Any, y: Any, weights: Any, intercept: bool, missing: str, options: ReadOptions
) -> tuple[Design, Scanner]:
    source, named = open_matrix(X, options)
    column = weights if isinstance(weights, str) else None
    names = tuple(name for name in source.columns if name != column)
    source.require(names)
    kinds = source.infer_kinds(names)
    for name, kind in kinds.items():
        if kind in CATEGORICAL_KINDS:
            raise InputError(
                f"Column {name!r} of X holds categories, but X must be numbers. Pass a formula "
                "and a table, such as 'y ~ .'."
            )
    design = Design(None, names, kinds, intercept, {}, column, weights is not None, named)
    return design, _make_scanner(design, source, y, weights, missing)


def open_formulas(
    texts: Sequence[str],
    table: Any,
    weights: Any,
    intercept: bool,
    missing: str,
    options: ReadOptions,
) -> list[tuple[Design, Scanner]]:
    """Each formula on the rows that are complete for all."""
    formulas = [parse_formula(text) for text in texts]
    wanted = [name for formula in formulas for name in formula.columns]
    wanted += [weights] if isinstance(weights, str) else []
    source = open_table(table, wanted, options)
    source.require(wanted)
    if len(formulas) > 1 and not source.repeatable:
        raise InputError("Several formulas need several passes. Pass a path or a list of frames.")
    designs = [_unfitted_design(formula, source, weights, intercept) for formula in formulas]
    shared = {name: kind for design in designs for name, kind in design.kinds.items()}
    opened: list[tuple[Design, Scanner]] = []
    for design in designs:
        scanner = _make_scanner(design, source, None, weights, missing, shared)
        scanner.warns = not opened  # They all drop the same rows.
        assert design.outcome is not None
        factors = [design.outcome, *design.factors]
        design.states.update(
            fit_states(factors, design.kinds, source.notation, scanner.preliminary_pass)
        )
        for name, levels in design.levels.items():
            if len(levels) == 1 and design.intercept:
                warn(f"{name!r} is {levels[0]!r} in every row used, so it has no coefficient.")
        opened.append((design, scanner))
    return opened


def open_more(
    design: Design, data: Any, y: Any, weights: Any, missing: str, options: ReadOptions
) -> tuple[Design, Scanner]:
    if (design.formula is None) == (y is None):
        form = "X and y" if design.formula is None else "a table, with the response in it"
        raise InputError(f"Pass the rows as they were passed to the fit: {form}.")
    weights = design.weights_column if weights is None else weights
    if weights is None and design.weighted:
        raise InputError("The fit is weighted, so these rows need weights too. Pass weights=.")
    also = [weights] if isinstance(weights, str) else []
    if design.outcome is None:
        source = design.open_new(data, also, options)
        if not source.in_memory:
            raise InputError("X must be an array or one frame.")
    else:
        source = open_table(data, [*design.kinds, *also], options)
    if weights is not None and not design.weighted:
        design = replace(design, weighted=True)
    return design, _make_scanner(design, source, y, weights, missing)


def _unfitted_design(formula: Formula, source: Source, weights: Any, intercept: bool) -> Design:
    """The design, before its levels and transforms are fitted."""
    column = weights if isinstance(weights, str) else None
    excluded = {*columns_in(formula.response), column, *source.label_columns}
    dot = tuple(name for name in source.columns if name not in excluded) * formula.has_dot
    require_few_columns(len(dot))
    terms, keeps_intercept = expand_formula(formula.text, dot)
    require_few_columns(len(terms))
    response = formula.response
    if isinstance(response, Call) and not getattr(response.function, "one_column", True):
        raise InputError(f"The response must be one column of numbers, not {response.label!r}.")
    factors = [response, *(factor for term in terms for factor in term)]
    source.require(columns_in(*factors))
    kinds = column_kinds(source, factors)
    if isinstance(response, Column) and kinds[response.name] in CATEGORICAL_KINDS:
        kinds[response.name] = "number"  # The error then names a cell that is not a number.
    for factor in formula.numerators:
        if factor in factors and not is_categorical(factor, kinds):
            raise InputError(
                f"In a formula, / nests terms within a category, which {factor.label!r} is not. "
                "For a ratio, write I(a / b)."
            )
    weighted = weights is not None
    return Design(formula.text, dot, kinds, intercept and keeps_intercept, {}, column, weighted)


def _make_scanner(
    design: Design,
    source: Source,
    y: Any,
    weights: Any,
    missing: str,
    shared: dict[str, Kind] | None = None,
) -> Scanner:
    if missing not in ("drop", "raise"):
        raise InputError(f"missing must be 'drop' or 'raise', not {missing!r}.")
    predictors = design.predictor_kinds
    every = (shared or {}) | design.kinds
    others = {name: kind for name, kind in every.items() if name not in predictors}
    response = read_vector("y", y, source) if design.formula is None else None
    selection = Selection(predictors, others, response, read_weights(weights, source), missing)
    source.require(selection.kinds)
    return Scanner(source, selection)

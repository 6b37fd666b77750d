"""`combine`, `means` and `effect`: each builds a matrix to multiply the coefficients by."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, is_number, listing, suggestion, warn
from twinreg.common.indicators import dense, stacked
from twinreg.formula.expressions import Column
from twinreg.problem.noise.sigma_by import LevelSigmas
from twinreg.problem.priors.by_term import name_finder
from twinreg.workflow.data.predictors import checked_name, checked_value, shown_value
from twinreg.workflow.display.facts import Facts
from twinreg.workflow.estimates.averages import Averages, ByGroup, grid
from twinreg.workflow.estimates.design_rows import factors_of, is_stepped, line, slope
from twinreg.workflow.estimates.estimates import Estimates, contrast, require_room, with_warnings
from twinreg.workflow.estimates.population import Population
from twinreg.workflow.fitting.back_transformed import BackTransformed
from twinreg.workflow.fitting.quantities import Linear, Quantities
from twinreg.workflow.fitting.response_scale import Logarithm, response_scale
from twinreg.workflow.fitting.solved import SolvedModel

type Values = dict[str, list[Any]]


def combine(fit: SolvedModel, weights: Any) -> Estimates:
    """Σ weight · coefficient, for a dict of weights by name or for each of a list of them."""
    sums = weights if isinstance(weights, list | tuple) else [weights]
    if not sums or not all(isinstance(one, Mapping | pd.Series) and len(one) for one in sums):
        raise InputError(
            "combine takes weights by coefficient, such as {'x': 1, 'z': -2}, or a list of those."
        )
    require_room(fit, len(sums))
    place = {name: j for j, name in enumerate(fit.problem.coef_names)}
    C, spelled = np.zeros((len(sums), len(place))), name_finder(place)
    for row, one in zip(C, sums, strict=True):
        for name, weight in one.items():
            if (known := spelled(str(name))) is None:
                raise InputError(f"{name!r:.60} is no coefficient. {suggestion(str(name), place)}")
            if not (is_number(weight) and math.isfinite(weight)):
                raise InputError(
                    f"The weight of {name!r} must be a finite number, not {weight!r:.60}."
                )
            row[place[known]] += weight
    index = pd.Index([_sum_text(one) for one in sums])
    return with_warnings(
        Estimates(Linear(fit, C, np.zeros(len(C))), index, "Combinations of coefficients", [])
    )


def means(
    population: Population,
    columns: Sequence[Any],
    by: Any,
    at: Any,
    balanced: bool,
    back_transform: bool,
) -> Estimates:
    """The average line, with the columns set to each combination of their levels."""
    fit, design = population.fit, population.fit.design
    names = _names(fit, [name for given in columns for name in _listed(given)])
    groups, fixed = _groups_and_values(fit, by, at)
    _refuse_shared(names, groups, "both a column of the means and in by=")
    values = {n: v for n, v in fixed.items() if n not in names}
    values |= {name: fixed.get(name) or population.required_levels(name) for name in names}
    scale = response_scale(design) if back_transform else None
    if scale and design.weighted:
        raise InputError(
            "The expected response depends on a row's weight, so a weighted fit has no "
            "back-transformed means. Use predict(new, back_transform=True)."
        )
    if scale and isinstance(fit.problem.noise, LevelSigmas):
        raise InputError(
            "The expected response depends on a row's σ, so a fit with SigmaBy has no "
            "back-transformed means. Use predict(new, back_transform=True)."
        )
    found = _averages(population, values, groups, balanced).lines()
    keys = [(*group, *setting.values()) for group in found for setting in grid(values)]
    index = _index(keys, [*groups, *values]) if groups or values else pd.Index(["all rows"])
    quantities: Quantities = (linear := _linear(fit, found))
    facts = _facts(population, groups, balanced)
    if scale:
        quantities = BackTransformed(fit, linear, scale, np.ones(len(linear)))
        facts.append(("scale", f"the expected {scale.label} at the average of {design.response}"))
    heading = f"Means of {scale.label if scale else design.response}"
    return with_warnings(Estimates(quantities, index, heading, facts, null=None))


def effect(
    population: Population,
    column: Any,
    values: Any,
    by: Any,
    at: Any,
    balanced: bool,
    back_transform: bool,
) -> Estimates:
    """Each level's average line less the first's, or else the average slope."""
    fit, design = population.fit, population.fit.design
    name, (groups, fixed) = checked_name(design, column), _groups_and_values(fit, by, at)
    scale = response_scale(design) if back_transform else None
    if scale and not isinstance(scale, Logarithm):
        raise InputError(
            "Only a log response has effects that are ratios. For a square root, use "
            f"means({name!r}, back_transform=True).differences()."
        )
    _refuse_shared(
        [name] * balanced, groups, "the effect's column, so it cannot be in by= when balanced"
    )
    if (compared := _compared(population, name, values, fixed)) is None:
        found = _slopes(population, name, fixed, groups, balanced)
        labels = [f"per {'day' if design.kinds[name] == 'date' else 'unit'} of {name}"]
    else:
        found = _contrasts(population, name, compared, fixed, groups, balanced)
        first, *others = map(shown_value, compared)
        labels = [contrast(first, other, "/" if scale else "-") for other in others]
    keys = [
        (*group, *s.values(), label) for group in found for s in grid(fixed) for label in labels
    ]
    index, linear = _index(keys, [*groups, *fixed, None]), _linear(fit, found)
    facts = _facts(population, groups, balanced)
    if not scale:
        return with_warnings(
            Estimates(linear, index, f"Effects of {name} on {design.response}", facts)
        )
    ratios = BackTransformed(fit, linear, replace(scale, shift=0.0), np.zeros(len(linear)))
    response = f"{scale.label} + {scale.shift:g}" if scale.shift else scale.label
    return with_warnings(
        Estimates(ratios, index, f"Effects of {name} on {response}, as ratios", facts, null=1.0)
    )


def _compared(population: Population, name: str, values: Any, fixed: Values) -> list[Any] | None:
    """The values to compare, each with the first. None asks for a slope."""
    if values is not None or population.is_category(name):
        _refuse_shared(
            [name], fixed, "the effect's column. Choose its values with values=, not at="
        )
    if values is not None:
        if len(pair := _listed(values)) != 2:
            raise InputError(f"values must be a pair (a, b), not {values!r:.60}.")
        return [checked_value(population.fit.design, name, value) for value in pair]
    if not population.is_category(name):
        return None if name in fixed else population.two_values(name)
    if len(levels := population.required_levels(name)) < 2:
        raise InputError(
            f"{name!r} is {levels[0]!r} in every row, so it has no effect to estimate."
        )
    return levels


def _contrasts(
    population: Population,
    name: str,
    compared: list[Any],
    fixed: Values,
    groups: list[str],
    balanced: bool,
) -> ByGroup:
    averages = _averages(population, fixed | {name: compared}, groups, balanced)
    found = {}
    for key, rows in averages.of_terms_in([name], partial(line, population.fit)).items():
        later = np.flatnonzero(np.arange(rows.shape[0]) % len(compared))
        found[key] = rows[later] - rows[later - later % len(compared)]
    return found


def _slopes(
    population: Population, name: str, fixed: Values, groups: list[str], balanced: bool
) -> ByGroup:
    design = population.fit.design
    factors = factors_of(design, name)
    if name not in fixed and all(isinstance(factor, Column) for factor in factors):
        # The line is straight, so its slope needs no values of this column.
        dated = design.kinds[name] == "date"
        unit = [pd.Timestamp(0), pd.Timestamp(1, unit="D")] if dated else [0.0, 1.0]
        return _contrasts(population, name, unit, fixed, groups, balanced)
    stepped = [factor.label for factor in factors if is_stepped(design, factor)]
    if stepped:
        message = f"A slope leaves out the jumps of {listing(stepped)}. Use values=(a, b)."
        if len(stepped) == len(factors):
            raise InputError(message)
        warn(message)
    averages = _averages(population, fixed, groups, balanced)
    return averages.of_terms_in([name], partial(slope, population.fit, name))


def _averages(
    population: Population, values: Values, groups: list[str], balanced: bool
) -> Averages:
    sizes = [*map(len, values.values()), *(len(population.required_levels(n)) for n in groups)]
    require_room(population.fit, math.prod(sizes), sparse=population.fit.absorbs and not groups)
    return Averages(population, grid(values), groups, bool(balanced))


def _linear(fit: SolvedModel, found: ByGroup) -> Linear:
    rows = stacked(list(found.values()))
    return Linear(fit, rows[:, :-1], dense(rows[:, -1:])[:, 0])


def _groups_and_values(fit: SolvedModel, by: Any, at: Any) -> tuple[list[str], Values]:
    if not isinstance(at, Mapping | None):
        raise InputError(f"at takes values by column, such as {{'age': [30, 50]}}, not {at!r:.60}.")
    values = {}
    for given, chosen in (at or {}).items():
        name = checked_name(fit.design, given)
        values[name] = list(
            dict.fromkeys(checked_value(fit.design, name, v) for v in _listed(chosen))
        )
        if not values[name]:
            raise InputError(f"at gives no value for {name!r}.")
    groups = _names(fit, [] if by is None else _listed(by))
    _refuse_shared(groups, values, "in both by= and at=")
    return groups, values


def _names(fit: SolvedModel, given: Sequence[Any]) -> list[str]:
    return list(dict.fromkeys(checked_name(fit.design, name) for name in given))


def _listed(given: Any) -> list[Any]:
    several = pd.api.types.is_list_like(given, allow_sets=False) and not isinstance(given, Mapping)
    return list(given) if several else [given]


def _refuse_shared(names: Sequence[str], others: Any, why: str) -> None:
    for name in names:
        if name in others:
            raise InputError(f"{name!r} is {why}.")


def _index(keys: list[tuple[Any, ...]], names: Sequence[str | None]) -> pd.Index:
    index = pd.MultiIndex.from_tuples(keys, names=names)
    return index if len(names) > 1 else index.get_level_values(0)


def _facts(population: Population, groups: list[str], balanced: bool) -> Facts:
    rows = "the fitted rows" if population.data is None else "the given rows"
    if balanced:
        return [("averaged", f"equally over levels, with numbers at their means in {rows}")]
    return [("averaged", f"over {rows}" + f", within each {' and '.join(groups)}" * bool(groups))]


def _sum_text(weights: Mapping[str, float]) -> str:
    """Such as x - 2*z."""
    terms = (
        f"{'-' if weight < 0 else '+'} {f'{abs(weight):g}*' * bool(abs(weight) != 1)}{name}"
        for name, weight in weights.items()
    )
    text = " ".join(terms)
    return text[0].strip("+") + text[2:]

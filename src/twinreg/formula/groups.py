"""Group effects in lme4's notation, such as (1 + x | g), (x || g) and (1 | a/b)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, listing
from twinreg.common.limits import MAX_CELLS, MAX_CROSSED_EFFECTS, MAX_GROUP_COLUMNS
from twinreg.common.rows import GroupRows
from twinreg.formula.evaluation import States, evaluate_labels, levels_of
from twinreg.formula.expressions import Call, Column, Expression, columns_in, is_category_call
from twinreg.formula.layout import Layout
from twinreg.formula.levels import GroupLevels, level_codes, level_indices
from twinreg.formula.parser import parse_formula
from twinreg.formula.terms import Term, Token, expand, label_of_term
from twinreg.problem.priors.groups import Grouping
from twinreg.tables.typed_chunk import TypedChunk


class GroupTerm(NamedTuple):
    """The effects that vary by group: `1 + x` in (1 + x | g). A double bar is not `correlated`."""

    terms: tuple[Term, ...]
    intercept: bool
    correlated: bool


@dataclass(frozen=True)
class GroupFormula:
    """All the terms of one grouping factor, with any intercept first."""

    name: str
    factor: Call
    terms: tuple[GroupTerm, ...]

    @property
    def factors(self) -> list[Expression]:
        """The grouping factor, and then those whose effects vary by it."""
        return [self.factor, *(x for part in self.terms for term in part.terms for x in term)]


@lru_cache(maxsize=16)
def group_formulas(text: str) -> tuple[GroupFormula, ...]:
    """In the order in which the formula first names each grouping factor."""
    found: dict[frozenset[Expression], tuple[Term, list[GroupTerm]]] = {}
    for tokens in parse_formula(text).group_terms:
        term, groupings = _split_at_bar(tokens)
        for by in groupings:
            found.setdefault(frozenset(by), (by, []))[1].append(term)
    return tuple(
        GroupFormula(
            name := label_of_term(by),
            Call(f"… | {name}", GroupLevels(), by),
            tuple(sorted(terms, key=lambda term: not term.intercept)),
        )
        for by, terms in found.values()
    )


def _split_at_bar(tokens: Sequence[Token]) -> tuple[GroupTerm, list[Term]]:
    bar = tokens.index("|")
    double = tokens[bar + 1 : bar + 2] == ("|",)
    left, right = tokens[:bar], tokens[bar + 1 + double :]
    if left and right and "." not in tokens and not {"0", "1", "-"} & {*right}:
        (terms, intercept), by = expand(left), [*expand(right)[0].values()]
        by = [tuple(map(_without_c, factors)) for factors in by]
        if terms or intercept:
            return GroupTerm(tuple(sorted(terms.values(), key=len)), intercept, not double), by
    raise InputError(
        "A group term names the effects that vary, a bar, and a grouping column, as in (1 | g) or "
        "(1 + x | a/b)."
    )


def _without_c(factor: Expression) -> Expression:
    """A grouping column is a category already."""
    if is_category_call(factor):
        return factor.arguments[0]
    if not isinstance(factor, Column):
        raise InputError(f"Group by a column, not by {factor.label!r}. Compute it in the table.")
    return factor


@dataclass(frozen=True, eq=False)
class GroupLayout:
    """The mapping from a table's columns to one grouping factor's levels and its matrix Z."""

    formula: GroupFormula
    grouping: Grouping
    layouts: tuple[Layout, ...]
    states: States

    @staticmethod
    def of(formula: GroupFormula, states: States) -> "GroupLayout":
        layouts = tuple(Layout.of(part.terms, part.intercept, states) for part in formula.terms)
        columns: list[str] = []
        terms: list[tuple[int, ...]] = []
        for part, layout in zip(formula.terms, layouts, strict=True):
            names = ["Intercept"] * part.intercept + list(layout.names)
            own = range(len(columns), len(columns) + len(names))
            terms += [tuple(own)] if part.correlated else [(j,) for j in own]
            columns += names
        if repeated := {column for column in columns if columns.count(column) > 1}:
            raise InputError(
                f"{listing(sorted(repeated))} varies by {formula.name!r} in two terms. Remove it "
                "from one: (0 + x | g) has no intercept."
            )
        levels, intercept = levels_of(formula.factor, states), formula.terms[0].intercept
        grouping = Grouping(formula.name, levels, tuple(columns), tuple(terms), intercept)
        return GroupLayout(formula, grouping, layouts, states)

    def rows(self, typed: TypedChunk, new_levels: dict[str, int] | None = None) -> GroupRows:
        """For complete rows. `new_levels` is as for `codes_of`."""
        grouping = self.grouping
        codes = codes_of(self.formula.factor, typed, self.states, new_levels)
        parts = [np.ones((len(typed), int(grouping.has_intercept)))]
        parts += [layout.matrix(typed) for layout in self.layouts if layout.names]
        return GroupRows(codes, np.hstack(parts) if parts[1:] else parts[0], len(grouping.levels))


def codes_of(
    factor: Call, typed: TypedChunk, states: States, new_levels: dict[str, int] | None
) -> np.ndarray:
    """The index of each row's level.

    A level that the fit does not have is refused, unless `new_levels` is given. It is then recorded
    there, and numbered after the fit's levels.
    """
    labels, levels = evaluate_labels(factor, typed, states), levels_of(factor, states)
    if new_levels is None:
        return level_codes(label_of_term(factor.arguments), labels, levels, typed)
    places = level_indices(labels.categories, levels, typed.reading.folds_case)
    for j in np.flatnonzero(places < 0):
        places[j] = len(levels) + new_levels.setdefault(labels.categories[j], len(new_levels))
    return places[labels.codes]


def with_new_levels(levels: Sequence[str], found: Sequence[str], ignore_case: bool) -> list[str]:
    """The fit's levels, and then those of `found` that it does not have."""
    unknown = level_indices(found, levels, ignore_case) < 0
    return [*levels, *pd.Index(found)[unknown]]


def require_room_for_groups(groupings: Sequence[Grouping], columns: int) -> None:
    """Refuse what is past the limits, before any sums are taken. `columns` is the width of H."""
    for grouping in groupings:
        name, q, levels = grouping.name, len(grouping.columns), len(grouping.levels)
        if q > MAX_GROUP_COLUMNS:
            raise InputError(
                f"The effects of {q:,} columns vary by {name!r}, and the limit is "
                f"{MAX_GROUP_COLUMNS}. For a category h, write (1 | {name}:h)."
            )
        if levels * q * (columns + q + 2) > MAX_CELLS:
            raise InputError(
                f"The {levels:,} levels of {name!r} beside {columns:,} columns need more than "
                f"{MAX_CELLS:,} numbers. Use fewer columns."
            )
    sizes = sorted((len(g.levels) * len(g.columns), g.name) for g in groupings)[:-1]
    if (total := sum(size for size, _ in sizes)) > MAX_CROSSED_EFFECTS:
        raise InputError(
            f"Beside the largest grouping factor there can be {MAX_CROSSED_EFFECTS:,} group "
            f"effects, and {listing(name for _, name in sizes)} would have {total:,}."
        )


def refuse_repeats_of_categories(
    formulas: Sequence[GroupFormula], population: Sequence[Term], states: States
) -> None:
    """Refuse y ~ g + (1 | g), whose two parts have the same columns."""

    def key(factor: Expression) -> object:
        """The same for g and C(g)."""
        return tuple(columns_in(factor)) if levels_of(factor, states) else factor

    ordinary = {frozenset(map(key, term)): term for term in population}
    for formula in formulas:
        by = {(name,) for name in columns_in(formula.factor)}
        for part in formula.terms:
            for term in [()] * part.intercept + list(part.terms):
                if same := ordinary.get(frozenset({*by, *map(key, term)})):
                    raise InputError(
                        f"{formula.name!r} is a grouping factor, and {label_of_term(same)!r} is "
                        "also an ordinary term, which leaves nothing for the group effects to "
                        "explain. Remove one of the two."
                    )

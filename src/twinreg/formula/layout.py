"""Which columns a formula's terms make, and their values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial, reduce
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinreg.common.indicators import MANY_ZEROS, Indicators
from twinreg.common.types import Array
from twinreg.formula.contrasts import Contrasts
from twinreg.formula.evaluation import (
    States,
    evaluate_labels,
    evaluate_numbers,
    levels_of,
    require_finite,
)
from twinreg.formula.expressions import Call, Expression, columns_in, function_of, naming_errors
from twinreg.formula.levels import Categories, level_codes
from twinreg.formula.terms import Term, label_of_term
from twinreg.formula.transforms.transform import SPANS_INTERCEPT, Transform
from twinreg.tables.sources.source import require_few_columns
from twinreg.tables.typed_chunk import TypedChunk

type _Coding = dict[Expression, bool]
"""A product of factors, and for each whether it is reduced: coded by k − 1 contrasts and not by k
indicators, because earlier columns already span the indicators' sum."""


@dataclass(frozen=True)
class Layout:
    """The columns of H. Each of `products` is a product of coded factors, and its columns."""

    names: tuple[str, ...]
    term_columns: dict[str, list[int]]
    products: list[tuple[_Coding, slice]]
    states: States

    @staticmethod
    def of(terms: Sequence[Term], intercept: bool, states: States) -> "Layout":
        names: list[str] = []
        term_columns, products = {}, []
        spanned: set[frozenset[Expression]] = {frozenset()} if intercept else set()
        names_of = cache(lambda factor, reduced: _names(factor, reduced, states))
        for term in terms:
            first = len(names)
            for coding in _codings(term, spanned, states):
                parts = [names_of(factor, reduced) for factor, reduced in coding.items()]
                end = len(names) + math.prod(map(len, parts))
                require_few_columns(max(end, len(spanned) - 1))
                products.append((coding, slice(len(names), end)))
                names += [":".join(reversed(words)) for words in product(*reversed(parts))]
            term_columns[label_of_term(term)] = list(range(first, len(names)))
        return Layout(tuple(names), term_columns, products, states)

    @cached_property
    def reduced(self) -> set[Expression]:
        """The factors that are reduced in some product."""
        return {factor for coding, _ in self.products for factor in coding if coding[factor]}

    @cached_property
    def contrast_matrices(self) -> dict[Expression, Array]:
        """The (k, k − 1) matrix of each reduced factor that is not treatment coded."""
        matrices = {}
        for factor in self.reduced:
            if contrasts := _contrasts(factor, self.states):
                with naming_errors(factor.label):
                    matrices[factor] = contrasts.matrix(levels_of(factor, self.states))
        return matrices

    def matrix(self, typed: TypedChunk) -> Array:
        H = np.empty((len(typed), len(self.names)), order="F")
        if not len(typed):
            return H
        shared: dict[tuple[Expression, bool], Array] = {}
        for coding, place in self.products:
            if len(coding) == 1:
                H[:, place] = self._coded(*next(iter(coding.items())), typed)
                continue
            for key in coding.items() - shared.keys():
                shared[key] = self._coded(*key, typed)
            with np.errstate(all="ignore"):
                H[:, place] = reduce(_row_products, (shared[key] for key in coding.items()))
            _require_finite(H[:, place], coding, typed)
        return H

    @cached_property
    def stored(self) -> int:
        """How many entries a row of `sparse_matrix` stores."""
        total = 0
        for coding, place in self.products:
            sizes = [self._indicators(*key) or 1 for key in coding.items()]
            total += (place.stop - place.start) // math.prod(sizes)
        return total

    @property
    def is_sparse(self) -> bool:
        """Whether a row has many zeros, and at least four for each stored entry."""
        return len(self.names) - self.stored >= max(MANY_ZEROS, 4 * self.stored)

    @cached_property
    def largest_category(self) -> Indicators | None:
        """The main effect with the most indicator columns, if it has many."""
        found = [
            Indicators(place.start, count + reduced, reduced)
            for coding, place in self.products
            for factor, reduced in coding.items()
            if len(coding) == 1 and (count := self._indicators(factor, reduced)) > MANY_ZEROS
        ]
        return max(found, key=lambda category: category.levels, default=None)

    def sparse_matrix(self, typed: TypedChunk) -> sparse.csr_array:
        """`matrix`, with one entry for each category in a row. A baseline's is a stored 0."""
        n, entries, end = len(typed), cache(partial(self._entries, typed)), 0
        data, indices = np.empty((n, self.stored)), np.empty((n, self.stored), np.int32)
        for coding, place in self.products:
            if place.stop == place.start:
                continue
            (values, columns, width), *later = (entries(*key) for key in coding.items())
            for more_values, more_columns, more in later:
                with np.errstate(all="ignore"):
                    values = _row_products(values, more_values)
                columns = _row_products(columns, width * more_columns, np.add)
                width *= more
            if later:
                _require_finite(values, coding, typed)
            here = slice(end, end := end + values.shape[1])
            data[:, here] = values
            np.add(columns, place.start, out=indices[:, here])
        starts = self.stored * np.arange(n + 1, dtype=np.int32 if data.size < 2**31 else np.int64)
        return sparse.csr_array((data.ravel(), indices.ravel(), starts), (n, len(self.names)))

    def _entries(
        self, typed: TypedChunk, factor: Expression, reduced: bool
    ) -> tuple[NDArray[Any], NDArray[Any], int]:
        """A coded factor's stored values, their columns, and how many columns it has."""
        if width := self._indicators(factor, reduced):
            codes = self._codes(factor, typed).astype(np.int32)[:, None]
            has_column = codes >= reduced
            return has_column, codes - (has_column & reduced), width
        values = self._coded(factor, reduced, typed)
        width = values.shape[1]
        return values, np.broadcast_to(np.arange(width, dtype=np.int32), values.shape), width

    def _indicators(self, factor: Expression, reduced: bool) -> int:
        """How many indicator columns a factor has: none for numbers or other contrasts."""
        levels = levels_of(factor, self.states)
        if not levels or (reduced and _contrasts(factor, self.states)):
            return 0
        return len(levels) - reduced

    def _codes(self, factor: Expression, typed: TypedChunk) -> NDArray[Any]:
        labels = evaluate_labels(factor, typed, self.states)
        return level_codes(factor.label, labels, levels_of(factor, self.states), typed)

    def _coded(self, factor: Expression, reduced: bool, typed: TypedChunk) -> Array:
        if not (levels := levels_of(factor, self.states)):
            values = evaluate_numbers(factor, typed, self.states)
            return values.reshape(len(typed), -1)[:, int(reduced) :]
        codes = self._codes(factor, typed)
        if reduced and factor in self.contrast_matrices:
            return self.contrast_matrices[factor][codes]
        return (np.arange(int(reduced), len(levels))[:, None] == codes).T


def _contrasts(factor: Expression, states: States) -> Contrasts | None:
    """None for treatment coding, and for a single level, which no coding gives a column."""
    if isinstance(coding := function_of(factor), Categories) and len(levels_of(factor, states)) > 1:
        return coding.contrasts
    return None


def _require_finite(values: Array, coding: _Coding, typed: TypedChunk) -> None:
    columns = [name for factor in coding for name in columns_in(factor)]
    require_finite(values, label_of_term(tuple(coding)), columns, typed)


def _row_products(left: Array, right: Array, times: np.ufunc = np.multiply) -> Array:
    """Every column of one times every column of the other, the left varying fastest."""
    return times(right.T[:, None], left.T).reshape(-1, len(left)).T


def _names(factor: Expression, reduced: bool, states: States) -> list[str]:
    if levels := levels_of(factor, states):
        if reduced and (contrasts := _contrasts(factor, states)):
            return contrasts.names(factor.label, levels)
        return [f"{factor.label}[{'T.' * reduced}{level}]" for level in levels[reduced:]]
    if isinstance(factor, Call) and isinstance(factor.function, Transform):
        inputs = [argument.label for argument in factor.arguments]
        with naming_errors(factor.label):
            return factor.function.names(factor.label, inputs, states[factor.label])[reduced:]
    return [factor.label]


def _codings(term: Term, spanned: set[frozenset[Expression]], states: States) -> list[_Coding]:
    """The products that add this term's span to `spanned`, with no redundant column.

    A category with all its levels spans the constant and its contrasts. So a term splits into one
    product for each subset of its categories, and those not yet spanned are then recombined.
    """
    categories = [
        factor
        for factor in term
        if states.get(factor.label, {}).keys() & {"levels", SPANS_INTERCEPT}
    ]
    codings: list[_Coding] = []
    for size in range(len(categories) + 1):
        for chosen in combinations(categories, size):
            coding = {f: f in chosen for f in term if f in chosen or f not in categories}
            if frozenset(coding) not in spanned:
                spanned.add(frozenset(coding))
                _add_product(coding, codings)
    return codings


def _add_product(coding: _Coding, codings: list[_Coding]) -> None:
    """Add a product, merging P and P:contrasts(a) into P:indicators(a), which spans the same."""
    for other in codings:
        if len(other) + 1 == len(coding) and other.items() <= coding.items():
            (extra,) = coding.keys() - other.keys()
            if coding[extra]:
                codings.remove(other)
                return _add_product(coding | {extra: False}, codings)
    codings.append(coding)

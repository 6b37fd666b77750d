"""The Design: the mapping from a table's columns to the design matrix H."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.formula.evaluation import States, evaluate_numbers
from twinreg.formula.expressions import Call, Column, Expression, columns_in
from twinreg.formula.fit_state import check_states
from twinreg.formula.layout import Layout
from twinreg.formula.levels import level_codes
from twinreg.formula.parser import Term, expand_formula, label_of_term, parse_formula
from twinreg.tables.arrays import read_weights
from twinreg.tables.columns import CATEGORICAL_KINDS, Kind
from twinreg.tables.new_data import open_new_data
from twinreg.tables.options import ReadOptions
from twinreg.tables.selection import Selection
from twinreg.tables.sources.source import Source, rows_per_chunk
from twinreg.tables.typed_chunk import Mask, TypedChunk


class NewRows(NamedTuple):
    """Rows to predict. H has one for each, all NaN where it is not `complete`."""

    H: Array
    complete: Mask
    index: pd.Index
    weights: Array | None


@dataclass(frozen=True, eq=False)
class Design:
    """A formula with its fitted levels and transforms, or else the names of X's columns.

    Attributes:
        formula: its text, or None for (X, y).
        dot: the columns that the formula's `.` stands for, or those of X.
        kinds: the kind of each column that the model reads.
        states: levels, knots, means and the like, by the label of their factor.
        named: False where X's columns are known only by their order.
    """

    formula: str | None
    dot: tuple[str, ...]
    kinds: dict[str, Kind]
    intercept: bool
    states: States = field(default_factory=dict)
    weights_column: str | None = None
    weighted: bool = False
    named: bool = True

    @cached_property
    def terms(self) -> list[Term]:
        if self.formula is None:
            return [(Column(name, name),) for name in self.dot]
        return list(expand_formula(self.formula, self.dot)[0])

    @cached_property
    def outcome(self) -> Expression | None:
        return None if self.formula is None else parse_formula(self.formula).response

    @property
    def response(self) -> str:
        return "y" if self.outcome is None else self.outcome.label

    @property
    def response_column(self) -> str | None:
        """The one column of which the response is a function, if there is just one."""
        columns = ["y"] if self.outcome is None else columns_in(self.outcome)
        return columns[0] if len(columns) == 1 else None

    @cached_property
    def factors(self) -> list[Expression]:
        return list(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The source columns that the terms read."""
        if self.formula is None:
            return self.dot
        return tuple(columns_in(*self.factors))

    @property
    def predictor_kinds(self) -> dict[str, Kind]:
        return {name: self.kinds[name] for name in self.predictors}

    @cached_property
    def plain(self) -> bool:
        """Whether H is just the predictors, with no transform, category or interaction."""
        return self.formula is None or all(
            len(term) == 1 and isinstance(term[0], Column) and term[0].label not in self.states
            for term in self.terms
        )

    @cached_property
    def _layout(self) -> Layout:
        return Layout.of(self.terms, self.intercept, self.states)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns of H, without the intercept."""
        if self.formula is None:
            names = self.dot
        else:
            names = tuple(f.label for f in self.factors) if self.plain else self._layout.names
        if len({*names, *["Intercept"] * self.intercept}) < len(names) + self.intercept:
            ((name, _),) = Counter((*names, *["Intercept"] * self.intercept)).most_common(1)
            raise InputError(f"The design has two columns called {name!r}. Remove or rename one.")
        return names

    @cached_property
    def term_columns(self) -> dict[str, list[int]]:
        if self.plain:
            return {name: [j] for j, name in enumerate(self.names)}
        return self._layout.term_columns

    @cached_property
    def term_predictors(self) -> dict[str, tuple[str, ...]]:
        """The source columns that each term reads."""
        return {label_of_term(term): tuple(columns_in(*term)) for term in self.terms}

    @cached_property
    def levels(self) -> dict[str, list[str]]:
        """The levels of each categorical column, baseline first."""
        levels = {}
        for factor in [] if self.plain else self.factors:
            if found := self.states.get(factor.label, {}).get("levels"):
                inner = factor.arguments[0] if isinstance(factor, Call) else factor
                levels[inner.name if isinstance(inner, Column) else factor.label] = found
        return levels

    def matrix(self, typed: TypedChunk) -> Array:
        """H for complete rows."""
        return typed.matrix if self.plain else self._layout.matrix(typed)

    def response_values(self, typed: TypedChunk) -> Array:
        y = typed.y if self.outcome is None else evaluate_numbers(self.outcome, typed, self.states)
        assert y is not None
        return y

    def rows(self, typed: TypedChunk) -> Rows:
        from_first = typed.rows is None and typed.chunk.start == 0
        positions = None if from_first else typed.positions
        return Rows(self.matrix(typed), self.response_values(typed), typed.weights, positions)

    def predictor_frame(self, typed: TypedChunk) -> pd.DataFrame:
        """The predictors' source columns, with each category spelled as its level is."""
        frame = typed.to_frame(self.predictor_kinds)
        for name, levels in self.levels.items():
            if name in frame and self.kinds[name] in CATEGORICAL_KINDS:
                codes = level_codes(name, typed.column(name), levels, typed)
                frame[name] = pd.array(levels, dtype="str")[codes]
        return frame

    def open_new(self, new: Any, also: Sequence[str], options: ReadOptions) -> Source:
        """New data as a source of the predictors. `also` names further columns to look for."""
        has_formula = self.formula is not None
        return open_new_data(
            new,
            list(self.predictors),
            also,
            options,
            has_formula=has_formula,
            fit_had_names=self.named,
        )

    def encode(self, new: Any, weights: Any = None, **read: Any) -> Iterator[NewRows]:
        """Rows to predict, in chunks. `weights` defaults to the fit's column, if present."""
        column = weights if isinstance(weights, str) else self.weights_column
        source = self.open_new(new, [column] if column else [], ReadOptions.of(read))
        if weights is None and column in source.columns:
            weights = column
        selection = Selection(self.predictor_kinds, weights=read_weights(weights, source))
        source.require(selection.kinds)
        count = 0
        for chunk in source.chunks(list(selection.kinds), "Predicting"):
            count += len(chunk)
            for typed in selection.read(chunk).slices(rows_per_chunk(len(self.names))):
                yield self._new_rows(typed)
        selection.require_length(count)

    def _new_rows(self, typed: TypedChunk) -> NewRows:
        complete = ~np.any([np.zeros(len(typed), bool), *typed.missing_masks().values()], axis=0)
        if complete.all() and len(typed):
            H = self.matrix(typed)
        else:
            H = np.full((len(typed), len(self.names)), np.nan)
            if complete.any():
                H[complete] = self.matrix(typed[complete])
        index, rows = typed.chunk.frame.index, typed.rows
        index = index if rows is None else index[rows[0] : rows[-1] + 1]
        return NewRows(H, complete, index, typed.weights)

    def to_json(self) -> dict[str, Any]:
        saved = {part.name: getattr(self, part.name) for part in fields(self)}
        kinds = {name: kind for name, kind in self.kinds.items() if kind != "number"}
        return saved | {"dot": list(self.dot), "kinds": kinds}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Design":
        """The inverse of `to_json`. The formula is checked as any other, and no code runs."""
        try:
            design = replace(Design(**saved), dot=tuple(saved["dot"]), kinds=dict(saved["kinds"]))
            outcome = [] if design.outcome is None else [design.outcome]
            for name in (*design.predictors, *columns_in(*outcome)):
                design.kinds.setdefault(name, "number")
            check_states([*outcome, *design.factors], design.kinds, design.states)
            if not all(isinstance(name, str) for name in design.names):
                raise ValueError("a column's name is not text")
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise InputError(f"The saved design is damaged ({error}). Fit it again.") from None
        return design

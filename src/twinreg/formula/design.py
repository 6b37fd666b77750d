"""The Design: the mapping from a table's columns to the design matrix H."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError
from twinreg.common.indicators import Indicators, dense
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.formula.evaluation import States, evaluate_numbers, levels_of
from twinreg.formula.expressions import Call, Column, Expression, columns_in, is_offset, is_smooth
from twinreg.formula.fit_state import check_states
from twinreg.formula.groups import GroupFormula, GroupLayout, group_formulas, with_new_levels
from twinreg.formula.layout import Layout
from twinreg.formula.levels import level_codes
from twinreg.formula.noise import NoiseLayout
from twinreg.formula.parser import expand_formula, parse_formula
from twinreg.formula.terms import Term, label_of_term
from twinreg.problem.formulate import Structure
from twinreg.problem.noise.model import NoiseColumns
from twinreg.problem.priors.groups import Grouping
from twinreg.tables.options import legacy
from twinreg.tables.reading import CATEGORICAL_KINDS, Kind, Reading
from twinreg.tables.sources.source import rows_per_chunk
from twinreg.tables.typed_chunk import TypedChunk


@dataclass(frozen=True, eq=False)
class Design:
    """A formula with its fitted levels and transforms, or else the names of X's columns.

    Attributes:
        formula: its text, or None for (X, y).
        dot: the columns that the formula's `.` stands for, or those of X.
        reading: how the fitted table was read, for each column that the model reads.
        states: levels, knots, means and the like, by the label of their factor.
        named: False where X's columns are known only by their order.
        noise_time, noise_by: the columns that a noise model reads.
    """

    formula: str | None
    dot: tuple[str, ...]
    reading: Reading
    intercept: bool
    states: States = field(default_factory=dict)
    weights_column: str | None = None
    weighted: bool = False
    named: bool = True
    noise_time: str | None = None
    noise_by: str | None = None

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.reading.kinds

    @property
    def legacy_encoding(self) -> str | None:
        """The encoding of the fitted file, if it is not Unicode."""
        return legacy(self.reading.encoding)

    @cached_property
    def terms(self) -> list[Term]:
        if self.formula is None:
            return [(Column(name, name),) for name in self.dot]
        return [t for t in expand_formula(self.formula, self.dot)[0] if not is_offset(t[0])]

    @cached_property
    def offsets(self) -> list[Expression]:
        """The terms whose coefficient is 1. They are not among `terms`, and have no column."""
        terms = () if self.formula is None else expand_formula(self.formula, self.dot)[0]
        return [term[0] for term in terms if is_offset(term[0])]

    @cached_property
    def outcome(self) -> Expression | None:
        """The left side of the formula. `response` is its label."""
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
        return list(dict.fromkeys(factor for term in self.terms for factor in term)) + self.offsets

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        """The source columns that the terms and offsets read."""
        if self.formula is None:
            return self.dot
        return tuple(columns_in(*self.factors))

    @property
    def predictor_kinds(self) -> dict[str, Kind]:
        return {name: self.kinds[name] for name in self.predictors}

    @cached_property
    def plain(self) -> bool:
        """Whether H is just the predictors, with no transform, category or interaction."""
        if self.offsets:
            return False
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
        every = [*names, *["Intercept"] * self.intercept]
        if len({*every}) < len(every):
            ((name, _),) = Counter(every).most_common(1)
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
        """The levels of each categorical column, with any baseline first."""
        factors = [] if self.plain else self.factors
        return {_category_name(x): found for x in factors if (found := levels_of(x, self.states))}

    def is_category(self, name: str) -> bool:
        """Whether a column has levels, or is text that is only compared, as in I(g == "a")."""
        return name in self.levels or self.kinds[name] in CATEGORICAL_KINDS

    @property
    def group_formulas(self) -> tuple[GroupFormula, ...]:
        return () if self.formula is None else group_formulas(self.formula)

    @property
    def group_factors(self) -> list[Expression]:
        """The factors in the group terms, which `factors` and `predictors` leave out."""
        return [factor for formula in self.group_formulas for factor in formula.factors]

    @cached_property
    def group_layouts(self) -> list[GroupLayout]:
        return [GroupLayout.of(formula, self.states) for formula in self.group_formulas]

    @property
    def groupings(self) -> list[Grouping]:
        return [layout.grouping for layout in self.group_layouts]

    @cached_property
    def noise_layout(self) -> NoiseLayout | None:
        if self.noise_time is None and self.noise_by is None:
            return None
        return NoiseLayout(self.noise_time, self.noise_by, self.states)

    @property
    def further_factors(self) -> list[Expression]:
        """The factors that the group terms and the noise model read."""
        return self.group_factors + (self.noise_layout.factors if self.noise_layout else [])

    @property
    def growing_factors(self) -> list[Call]:
        """The factors that an update may add levels to: grouping factors and the noise's `by`."""
        of_noise = self.noise_layout.level_factors if self.noise_layout else []
        return [formula.factor for formula in self.group_formulas] + of_noise

    @cached_property
    def smooths(self) -> dict[str, Term]:
        """Each smooth's curved part, by its label: the term (smooth,) or (smooth, by)."""
        return {term[0].label: term for term in self.terms if is_smooth(term[0])}

    @cached_property
    def structure(self) -> Structure:
        terms = {name: label_of_term(term) for name, term in self.smooths.items()}
        smooths = {name: self.term_columns[label] for name, label in terms.items()}
        noise = self.noise_layout.columns(self.kinds) if self.noise_layout else NoiseColumns()
        return Structure(self.groupings, smooths, noise)

    def with_levels_of(self, other: "Design") -> "Design":
        """This design, with the levels that `other` adds to `growing_factors` after its own."""
        states = dict(self.states)
        for factor in self.growing_factors:
            own, found = levels_of(factor, self.states), levels_of(factor, other.states)
            states[factor.label] = {"levels": with_new_levels(own, found, other.reading.folds_case)}
        return replace(self, states=states) if self.growing_factors else self

    @cached_property
    def baselines(self) -> dict[str, str]:
        """The level that has no column, for each category that is treatment coded."""
        if not self.levels:
            return {}
        coded = self._layout.reduced - self._layout.contrast_matrices.keys()
        return {
            _category_name(factor): levels[0]
            for factor in self.factors
            if factor in coded and (levels := levels_of(factor, self.states))
        }

    @cached_property
    def is_sparse(self) -> bool:
        """Whether H is mostly the zeros of indicators, so that `matrix` can give it as CSR."""
        return not (self.plain or self.further_factors or self.smooths) and self._layout.is_sparse

    @property
    def absorbed(self) -> Indicators | None:
        """The large category for which the sufficient statistics hold sums by level."""
        return self._layout.largest_category if self.is_sparse else None

    def row_cells(self, sparse: bool) -> int:
        """How many numbers a row of `matrix` holds."""
        return self._layout.stored if sparse and self.is_sparse else len(self.names)

    def slices(self, typed: TypedChunk, sparse: bool = False) -> Iterator[TypedChunk]:
        """The chunk in pieces, so that the `matrix` of each takes bounded memory."""
        cells = self.row_cells(sparse)
        if sparse and self.plain:  # A sparse X's size is its stored entries.
            cells = typed.matrix.size // max(1, len(typed))
        return typed.slices(rows_per_chunk(cells))

    def matrix(self, typed: TypedChunk, sparse: bool = False) -> Array:
        """H for complete rows. With `sparse`, it is CSR if the design or X is sparse."""
        if sparse and self.is_sparse:
            return self._layout.sparse_matrix(typed)
        if self.plain:
            return typed.matrix if sparse else dense(typed.matrix)
        return self._layout.matrix(typed)

    def response_values(self, typed: TypedChunk) -> Array:
        y = typed.y if self.outcome is None else evaluate_numbers(self.outcome, typed, self.states)
        assert y is not None
        return y

    def offset_values(self, typed: TypedChunk) -> Array:
        """The sum of the offsets, for complete rows."""
        values = (evaluate_numbers(offset, typed, self.states) for offset in self.offsets)
        return sum(values, np.zeros(len(typed)))

    def rows(self, typed: TypedChunk, sparse: bool = False) -> Rows:
        from_first = typed.rows is None and typed.chunk.start == 0
        positions = None if from_first else typed.positions
        groups = tuple(layout.rows(typed) for layout in self.group_layouts)
        H, y = self.matrix(typed, sparse), self.response_values(typed)
        noise = self.noise_layout.rows(typed) if self.noise_layout else None
        rows = Rows(H, y, typed.weights, positions, groups=groups, noise=noise)
        if not self.offsets:
            return rows
        return replace(rows, y=rows.y - self.offset_values(typed), observed=rows.y)

    def predictor_frame(
        self, typed: TypedChunk, names: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The predictors' source columns, with each category spelled as its level is."""
        frame = typed.to_frame(
            {name: self.kinds[name] for name in (self.predictors if names is None else names)}
        )
        for name, levels in self.levels.items():
            if name in frame and self.kinds[name] in CATEGORICAL_KINDS:
                codes = level_codes(name, typed.column(name), levels, typed)
                frame[name] = pd.array(levels, dtype="str")[codes]
        return frame

    def precision(self, by_source: dict[str, float]) -> Array | None:
        """The relative rounding error in each column of [H, y], from that of the source columns.

        A column that other terms are computed from counts as exact, as they share its error.
        """
        if not by_source:
            return None
        if self.formula is None:
            return np.array([*(by_source.get(name, 0.0) for name in self.dot), 0.0])
        uses = Counter(name for factor in self.factors for name in columns_in(factor))
        precision = np.zeros(len(self.names) + 1)
        for term in self.terms:
            alone = [f.name for f in term if isinstance(f, Column) and uses[f.name] == 1]
            errors = (by_source.get(name, 0.0) for name in alone if self.kinds[name] == "number")
            precision[self.term_columns[label_of_term(term)]] = sum(errors)
        return precision

    def to_json(self) -> dict[str, Any]:
        saved = {part.name: getattr(self, part.name) for part in fields(self)}
        return saved | {"dot": list(self.dot), "reading": self.reading.to_json()}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Design":
        """The inverse of `to_json`. The formula is checked as any other, and no code runs."""
        try:
            if "kinds" in saved:  # Format 1 saved the kinds in place of the whole reading.
                saved = dict(saved)
                saved["reading"] = {"kinds": saved.pop("kinds")}
            design = replace(Design(**saved), dot=tuple(saved["dot"]))
            others = [] if design.outcome is None else [design.outcome, *design.further_factors]
            columns = (*design.predictors, *columns_in(*others))
            design = replace(design, reading=Reading.from_json(saved["reading"], columns))
            check_states([*others, *design.factors], design.kinds, design.states)
            if not all(isinstance(name, str) for name in design.names):
                raise ValueError("a column's name is not text")
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise InputError(f"The saved design is damaged ({error}). Fit it again.") from None
        return design


def _category_name(factor: Expression) -> str:
    """g for both g and C(g), and otherwise the factor's label."""
    inner = factor.arguments[0] if isinstance(factor, Call) else factor
    return inner.name if isinstance(inner, Column) else factor.label

"""A fit's design as a function of the user's own columns, varied one at a time."""

import contextlib
import datetime
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, is_number, listing, suggestion
from twinreg.common.indicators import dense
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.formula.expressions import columns_in
from twinreg.formula.new_rows import encode
from twinreg.tables.labels import label_of
from twinreg.tables.reading import CATEGORICAL_KINDS
from twinreg.workflow.data.dataset import Dataset

MAX_POINTS = 2000


def shown_value(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.date() if value == value.normalize() else value.round("s"))
    if isinstance(value, str | bool):
        return str(value)
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 and value % 1 == 0 else f"{value:.6g}"


def checked_name(design: Design, name: Any) -> str:
    """`name`, checked to be a predictor."""
    if not isinstance(name, str) or name not in design.predictors:
        hint = suggestion(str(name), design.predictors)
        if isinstance(name, str) and name in design.term_predictors:
            hint = (
                f"It is a term, made from {listing(design.term_predictors[name])}: name a column."
            )
        elif any(name == grouping.name for grouping in design.groupings):
            hint = "It is a grouping factor: see group_effects()."
        raise InputError(f"{name!r:.60} is not a predictor of this fit. {hint}")
    return str(name)


def checked_value(design: Design, name: str, value: Any) -> Any:
    """A value for a predictor, as a level's text, a float or a Timestamp."""
    kind = design.kinds[name]
    if kind in CATEGORICAL_KINDS:
        levels = design.levels.get(name)
        if levels is not None and label_of(value) not in levels:
            raise InputError(
                f"{name!r} has no level {value!r:.60}. {suggestion(str(value), levels)}"
            )
        return label_of(value)
    if kind == "date" and isinstance(value, str | datetime.date | np.datetime64):
        with contextlib.suppress(ValueError):
            if not pd.isna(date := pd.to_datetime(value, format="ISO8601")):
                return date
    numeric = is_number(value) or isinstance(value, bool | np.bool_)
    if kind == "number" and numeric and math.isfinite(value):
        return float(value)
    wanted = "dates, such as 2024-12-31" if kind == "date" else "finite numbers"
    raise InputError(f"{name!r} takes {wanted}, not {value!r:.60}.")


@dataclass(frozen=True, eq=False)
class Predictors:
    """An evenly spaced subsample of the rows: their source columns, and their encoded form."""

    design: Design
    frame: pd.DataFrame
    rows: Rows

    @staticmethod
    def of(data: Dataset) -> "Predictors":
        frame = data.sample_frame(MAX_POINTS)
        chunks = data.chunks(sparse=True)
        rows = Rows.join([chunk[np.isin(chunk.source_positions, frame.index)] for chunk in chunks])
        return Predictors(data.design, frame, replace(rows, H=dense(rows.H)))

    def checked_name(self, name: Any) -> str:
        """`name`, checked to be a predictor."""
        return checked_name(self.design, name)

    def levels(self, name: str) -> list[Any] | None:
        """A categorical's levels in order, or the two values of a number that has two."""
        kind, column = self.design.kinds[name], self.frame[name]
        if name in self.design.levels and kind != "date":
            return [*map(float if kind == "number" else str, self.design.levels[name])]
        few = self.design.is_category(name) or column.nunique() == 2
        return sorted(column.unique().tolist()) if few else None

    def quantile(self, name: str, level: float) -> Any:
        """A quantile that is an observed value, so that every transform is defined at it."""
        return self.frame[name].sort_values().iloc[int(level * (len(self.frame) - 1))]

    def rounded_quantile(self, name: str, level: float) -> Any:
        """A quantile, rounded for display but kept within the data's range."""
        value, low, high = (self.quantile(name, share) for share in (level, 0, 1))
        if not isinstance(value, float):
            return value
        iqr = self.quantile(name, 0.75) - self.quantile(name, 0.25) or high - low or 1.0
        short = round(value, 1 - math.floor(math.log10(iqr)))
        return short if low <= short <= high else value

    @cached_property
    def typical(self) -> dict[str, Any]:
        """Each number's median, and each categorical's commonest level."""
        return {
            name: self.frame[name].mode().iloc[0]
            if self.design.is_category(name)
            else self.quantile(name, 0.5)
            for name in self.design.predictors
        }

    def encode(self, frame: pd.DataFrame) -> Array:
        """[H, offset]: the offset is a last column, whose coefficient is 1."""
        parts = encode(self.design, frame)
        return np.concatenate([np.column_stack([part.H, part.offset]) for part in parts])

    def along(self, name: str, values: Any, at: Mapping[str, Any]) -> Array:
        """The design at these values of one predictor, with the others typical or `at`."""
        return self.encode(pd.DataFrame({**self.typical, **at, name: list(values)}))

    def columns(self, name: str) -> set[int]:
        """The columns of the design that are made from this predictor."""
        return self._columns[name]

    @cached_property
    def _columns(self) -> dict[str, set[int]]:
        found: dict[str, set[int]] = {name: set() for name in self.design.predictors}
        for term, names in self.design.term_predictors.items():
            for name in names:
                found[name].update(self.design.term_columns[term])
        return found

    def partners(self, name: str) -> list[str]:
        """The predictors that share a term or an offset with this one."""
        own = self.columns(name)
        in_offset = columns_in(*(x for x in self.design.offsets if name in columns_in(x)))
        return [
            other
            for other, theirs in self._columns.items()
            if other != name and (own & theirs or other in in_offset)
        ]

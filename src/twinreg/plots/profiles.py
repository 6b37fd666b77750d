"""The design along one predictor, with the others held fixed: what a fitted curve is drawn from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.predictors import MAX_POINTS, Predictors, checked_value

_GRID = 200
MAX_LEVELS_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Profile:
    """The design `H` along a `grid` of one predictor, and the rows that are shown beside it.

    Attributes:
        H: with the offset as a last column, as in `held`.
        levels: the names of the places on the grid, for a categorical.
        x: each row's position on the axis.
        held: each row's design with the other predictors held as on the grid.
        total: the number of rows that these were selected from, or 0 if none is left out.
    """

    name: str
    grid: Any
    H: Array
    levels: list[Any] | None
    x: Any
    rows: Rows
    held: Array
    total: int = 0


def along(
    predictors: Predictors, name: str, at: Mapping[str, Any], span: Any = None, among: Any = None
) -> Profile:
    """The profile along one predictor. `among` marks the rows that may be shown, by default all."""
    column = predictors.frame[predictors.checked_name(name)]
    shown = np.ones(len(column), bool) if among is None else np.array(among)
    design = predictors.design
    at = {x: checked_value(design, predictors.checked_name(x), value) for x, value in at.items()}
    for other, value in at.items():
        if predictors.levels(other) is not None:
            shown &= (predictors.frame[other] == value).to_numpy()
    total = 0 if shown.all() else len(shown)
    grid: Any
    # A number that has two values is drawn as a category, unless a span is asked for.
    if (levels := predictors.levels(name)) and (span is None or isinstance(levels[0], str)):
        levels = commonest(levels, column, MAX_LEVELS_SHOWN)
        places = pd.Index(levels).get_indexer(column)
        shown &= places >= 0
        H = predictors.along(name, levels, at)
        grid, x = np.arange(len(levels)), places[shown]
        return Profile(name, grid, H, levels, x, predictors.rows[shown], H[x], total)
    observed = column[shown] if shown.any() else column
    start, end = observed.min(), observed.max()
    if span is not None:
        start, end = (checked_value(design, name, value) for value in span)
    if pd.api.types.is_datetime64_any_dtype(column):
        grid = pd.date_range(start, end, periods=_GRID)
    else:
        grid = np.linspace(start, end, _GRID)
    H, held = np.split(predictors.along(name, [*grid, *column[shown]], at), [_GRID])
    return Profile(name, grid, H, None, column[shown], predictors.rows[shown], held, total)


def along_by(
    predictors: Predictors, name: str, by: str, values: list[Any]
) -> Iterator[tuple[Any, Profile]]:
    """A profile for each of some values of `by`, with the rows at that level or nearest to it."""
    nearest = None
    if predictors.levels(by) is None:
        nearest = np.argmin([abs(predictors.frame[by] - value) for value in values], axis=0)
    for k, value in enumerate(values):
        among = None if nearest is None else nearest == k
        yield value, along(predictors, name, {by: value}, among=among)


def commonest(levels: list[Any], column: pd.Series, most: int) -> list[Any]:
    """The levels in their order: all of them, or the `most` that are commonest in the column."""
    if len(levels) <= most:
        return levels
    common = {*column.value_counts().index[:most]}
    return [level for level in levels if level in common]


def quartiles(predictors: Predictors, name: str) -> list[Any]:
    """A number's rounded quartiles, or its extremes if those are the same."""
    found = {predictors.rounded_quantile(name, level) for level in (0.25, 0.75)}
    return sorted(found if len(found) > 1 else {predictors.quantile(name, end) for end in (0, 1)})


def through_basis(data: Dataset, x: Any, basis: Callable[[Any], Any], span: Any) -> Profile:
    """The profile of a fit whose X is `basis(x)`."""
    if x is None or isinstance(x, str) or np.squeeze(x).ndim > 1:
        raise InputError("With basis=, x must hold one number for each row.")
    name, raw, rows = getattr(x, "name", None) or "x", np.asarray(x, float), data.rows
    rows = rows[:: -(-len(rows) // MAX_POINTS)]
    mismatch = InputError("basis(x) does not give the columns that were fitted.")
    if rows.source_positions.max() >= len(raw):
        raise mismatch
    start, end = (np.nanmin(raw), np.nanmax(raw)) if span is None else span
    grid = np.linspace(start, end, _GRID)
    observed = raw.ravel()[rows.source_positions]
    H, rebuilt = (
        np.asarray(basis(values.reshape(-1, *raw.shape[1:])), float).reshape(len(values), -1)
        for values in (grid, observed)
    )
    tolerance = 1e-6 * abs(rebuilt).max(axis=0)
    if rebuilt.shape != rows.H.shape or (abs(rebuilt - rows.H) > tolerance).any():
        raise mismatch
    offset = np.median(rows.offset)
    H, held = (np.column_stack([part, np.full(len(part), offset)]) for part in (H, rows.H))
    return Profile(name, grid, H, None, observed, rows, held)

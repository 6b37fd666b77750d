"""A table of rows to predict, under a fitted Design."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, listing
from twinreg.common.rows import GroupRows
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.formula.expressions import columns_in
from twinreg.formula.groups import GroupLayout
from twinreg.formula.noise import NoiseLayout
from twinreg.tables.arrays import read_weights, weights_kind
from twinreg.tables.reader import Reader
from twinreg.tables.selection import Selection
from twinreg.tables.sources.source import rows_per_chunk
from twinreg.tables.typed_chunk import Mask, TypedChunk


class NewRows(NamedTuple):
    """Rows to predict, as β₀ + Hβ + offset. H and offset are NaN in a row that is not complete.

    Attributes:
        groups, noise: as in `Rows`, if they were asked for.
    """

    H: Array
    offset: Array
    complete: Mask
    index: pd.Index
    weights: Array | None
    groups: tuple[GroupRows, ...] = ()
    noise: GroupRows | None = None


def encode(
    design: Design,
    new: Any,
    weights: Any = None,
    with_groups: bool = False,
    with_noise: bool = False,
    /,
    **read: Any,
) -> Iterator[NewRows]:
    """In chunks. `weights` defaults to the fit's column, if present."""
    column = weights if isinstance(weights, str) else design.weights_column
    layouts: list[GroupLayout | NoiseLayout] = [*design.group_layouts * with_groups]
    factors = design.group_factors * with_groups
    if with_noise and design.noise_layout:
        layouts, factors = [*layouts, design.noise_layout], factors + design.noise_layout.factors
    others = [name for name in columns_in(*factors) if name not in design.predictors]
    source, options = design.open_new(new, [*others, *filter(None, [column])], read)
    if absent := [name for name in others if name not in source.columns]:
        raise InputError(
            f"The group effects or the noise need {listing(absent)}, which the table does not "
            "have. Add it, or pass population=True for the line without group effects or forecasts."
        )
    source.keeps_blank_rows = True
    if weights is None and column in source.columns:
        weights = column
    kinds = {name: design.kinds[name] for name in (*design.predictors, *others)}
    reader = Reader(source, weights_kind(weights) | kinds, options, design.reading)
    weights = read_weights(weights, reader.source, options)
    selection, count = Selection(design.predictors, others, weights=weights), 0
    of_chunk = partial(_new_rows, design, {layout: {} for layout in layouts})
    for typed in reader.each(selection.read, "Predicting"):
        count += len(typed)
        yield from map(of_chunk, typed.slices(rows_per_chunk(len(design.names))))
    selection.require_length(count)


def _new_rows(
    design: Design, new_levels: dict[GroupLayout | NoiseLayout, dict[str, int]], typed: TypedChunk
) -> NewRows:
    complete = ~np.any([np.zeros(len(typed), bool), *typed.missing_masks().values()], axis=0)
    usable = typed if complete.all() else typed[complete]
    if complete.all() and len(typed):
        H, offset = design.matrix(typed), design.offset_values(typed)
    else:
        H, offset = np.full((len(typed), len(design.names)), np.nan), np.full(len(typed), np.nan)
        if complete.any():
            H[complete], offset[complete] = design.matrix(usable), design.offset_values(usable)
    index, rows = typed.chunk.frame.index, typed.rows
    index = index if rows is None else index[rows[0] : rows[-1] + 1]
    found = {x: x.rows(usable, numbered).spread(complete) for x, numbered in new_levels.items()}
    noise = next((rows for x, rows in found.items() if isinstance(x, NoiseLayout)), None)
    groups = tuple(rows for x, rows in found.items() if isinstance(x, GroupLayout))
    return NewRows(H, offset, complete, index, typed.weights, groups, noise)

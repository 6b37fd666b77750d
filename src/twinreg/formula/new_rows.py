"""A table of rows to predict, under a fitted Design."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from twinreg.common.errors import InputError, listing
from twinreg.common.indicators import is_sparse, with_empty_rows
from twinreg.common.rows import GroupRows
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.formula.expressions import columns_in
from twinreg.formula.groups import GroupLayout
from twinreg.formula.new_data import new_kept_sparse, open_new
from twinreg.formula.noise import NoiseLayout
from twinreg.tables.arrays import read_weights, weights_kind
from twinreg.tables.reader import Reader
from twinreg.tables.typed_chunk import Mask, TypedChunk


class NewRows(NamedTuple):
    """Rows to predict, as β₀ + Hβ + offset. In an incomplete row, offset and a dense H are NaN.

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
    sparse: bool = False,
    /,
    **read: Any,
) -> Iterator[NewRows]:
    """The design's columns for new data, a chunk at a time.

    `weights` defaults to the fit's column, if the table has it. `sparse` allows a CSR H.
    """
    column = weights if isinstance(weights, str) else design.weights_column
    layouts: list[GroupLayout | NoiseLayout] = [*design.group_layouts * with_groups]
    factors = design.group_factors * with_groups
    if with_noise and design.noise_layout:
        layouts, factors = [*layouts, design.noise_layout], factors + design.noise_layout.factors
    others = [name for name in columns_in(*factors) if name not in design.predictors]
    new, select = new_kept_sparse(design, new, read)
    source, options = open_new(design, new, [*others, *filter(None, [column])], read)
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
    selection, count = select(design.predictors, others, weights=weights), 0
    of_chunk = partial(_new_rows, design, sparse, {layout: {} for layout in layouts})
    for typed in reader.each(selection.read, "Predicting"):
        count += len(typed)
        yield from map(of_chunk, design.slices(typed, sparse))
    selection.require_length(count)


def _new_rows(
    design: Design,
    sparse: bool,
    new_levels: dict[GroupLayout | NoiseLayout, dict[str, int]],
    typed: TypedChunk,
) -> NewRows:
    complete = ~np.any([np.zeros(len(typed), bool), *typed.missing_masks().values()], axis=0)
    usable = typed if complete.all() else typed[complete]
    if complete.all() and len(typed):
        H, offset = design.matrix(typed, sparse), design.offset_values(typed)
    elif sparse and (design.is_sparse or is_sparse(typed.matrix)):
        H, offset = csr_array((0, len(design.names))), np.full(len(typed), np.nan)
        if complete.any():
            H, offset[complete] = design.matrix(usable, sparse), design.offset_values(usable)
        H = with_empty_rows(H, complete)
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

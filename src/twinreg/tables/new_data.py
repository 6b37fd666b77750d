"""Matching the columns of new data to the predictors of a fit."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, listing
from twinreg.tables.arrays import NamedArray, open_matrix
from twinreg.tables.chunk import Chunk
from twinreg.tables.options import ReadOptions
from twinreg.tables.sources.header import Wanted
from twinreg.tables.sources.opening import open_table
from twinreg.tables.sources.source import InMemory, Source


def open_new_data(
    new: Any,
    wanted: list[str],
    sought: Wanted,
    options: ReadOptions,
    *,
    has_formula: bool,
    fit_had_names: bool,
) -> Source:
    """A table matched to the predictors by name, or an array matched by position.

    Args:
        wanted: the fit's predictors, in order.
        sought: those and any other columns that help to find a file's header.
        has_formula: whether the fit was given a formula, and not (X, y).
        fit_had_names: whether the fitted columns had names.
    """
    if _is_table(new) and (has_formula or not isinstance(new, pd.DataFrame)):
        return open_table(new, sought, options)
    if isinstance(new, pd.Series) and wanted and set(wanted) <= set(new.index):
        return open_table(new, sought, options)
    if hasattr(new, "toarray") and new.ndim == 2:  # Refused before it is made dense.
        _require_width(new.shape[1], wanted)
    source, named = open_matrix(new)
    by_name = fit_had_names and not (isinstance(new, NamedArray) and new.has_default_names)
    if named and (by_name or not isinstance(new, np.ndarray | pd.Series)):
        if not fit_had_names and wanted and set(wanted).isdisjoint(source.columns):
            raise InputError(
                "The fitted X had no column names, so these cannot be matched by name. Pass "
                "them as an array, in the fitted order, or fit on a frame."
            )
        return source
    frame = source.chunk.frame
    if has_formula and len(wanted) > 1:
        raise InputError(f"Pass a table with the columns {listing(wanted)}, not an array.")
    if len(wanted) == len(frame) > 1 and not hasattr(new, "columns") and np.ndim(new) == 1:
        frame = frame.T.reset_index(drop=True)
    _require_width(frame.shape[1], wanted)
    frame = frame.set_axis(wanted, axis=1) if wanted else frame
    return InMemory(Chunk(frame), source.index is not None)


def _require_width(width: int, wanted: list[str]) -> None:
    if wanted and width != len(wanted):
        raise InputError(
            f"X has {width:,} column(s), but the model has {len(wanted):,}: {listing(wanted)}."
        )


def _is_table(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    if isinstance(value, list | tuple):
        return bool(value) and (hasattr(value[0], "columns") or isinstance(value[0], Mapping))
    if isinstance(value, str | os.PathLike | Mapping) or hasattr(type(value), "columns"):
        return True
    if hasattr(value, "__array__") or hasattr(value, "toarray") or isinstance(value, range):
        return hasattr(value, "columns") or hasattr(value, "schema")
    return callable(value) or hasattr(value, "__iter__")

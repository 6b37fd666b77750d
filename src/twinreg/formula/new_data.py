"""Opening new data under a fitted Design: with the fit's options, and matched to its columns."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, listing
from twinreg.formula.design import Design
from twinreg.tables.arrays import NamedArray, open_matrix
from twinreg.tables.chunk import Chunk
from twinreg.tables.numerals import spelled_as_missing
from twinreg.tables.options import ReadOptions
from twinreg.tables.selection import Selection
from twinreg.tables.sources.opening import open_table
from twinreg.tables.sources.source import InMemory, Source
from twinreg.tables.sources.sparse_input import kept_sparse

_FILE_LAYOUT = ("delimiter", "sheet", "names")


def open_new(
    design: Design,
    new: Any,
    also: Sequence[str],
    read: dict[str, Any],
    with_response: bool = False,
    required: Sequence[str] | None = None,
) -> tuple[Source, ReadOptions]:
    """New data, and the options for it: those in `read`, and else those given to the fit.

    `also` names further columns to look for, and `required` those that must be there, if not all
    the design's. The fit's delimiter, sheet and names describe one file, so they apply only if the
    new one does not show the columns without them.
    """
    wanted = list(design.kinds if with_response else design.predictors)
    sought = {name: design.kinds.get(name) for name in (*wanted, *also)}
    fitted, explicit = design.reading.options.given, ReadOptions.of(read)
    given = {name: getattr(explicit, name) for name in read if read[name] is not None}
    # A level such as "NA" was data in the fit, so it is data here.
    levels = (level for state in design.states.values() for level in state.get("levels", ()))
    fitted["not_na"] = (*fitted.get("not_na", ()), *spelled_as_missing(levels))
    as_table = (with_response and design.formula is not None) or _is_table(design, new, wanted)

    def opened(options: ReadOptions) -> tuple[Source, ReadOptions]:
        source = open_table(new, sought, options) if as_table else _open_array(design, new, wanted)
        source.require(wanted if required is None else required)
        return source, options

    general = {name: value for name, value in fitted.items() if name not in _FILE_LAYOUT}
    try:
        return opened(ReadOptions(**general | given))
    except InputError:
        if general != fitted and isinstance(new, str | os.PathLike):
            with suppress(InputError):
                return opened(ReadOptions(**fitted | given))
        raise


def new_kept_sparse(
    design: Design, new: Any, read: dict[str, Any]
) -> tuple[Any, Callable[..., Selection]]:
    """`kept_sparse` for a new X. A fit with a formula takes no sparse input."""
    if design.formula is not None:
        return new, Selection
    return kept_sparse(new, "na_values" in read or design.reading.options.na_values)


def _open_array(design: Design, new: Any, wanted: list[str]) -> Source:
    """An X, whose columns are matched by name if it and the fit have names, or else by position."""
    if hasattr(new, "toarray") and new.ndim == 2:  # Refused before it is made dense.
        _require_width(new.shape[1], wanted)
    source, named = open_matrix(new)
    by_name = design.named and not (isinstance(new, NamedArray) and new.has_default_names)
    if named and (by_name or not isinstance(new, np.ndarray | pd.Series)):
        if not design.named and wanted and set(wanted).isdisjoint(source.columns):
            raise InputError(
                "The fitted X had no column names, so these cannot be matched by name. Pass "
                "them as an array, in the fitted order, or fit on a frame."
            )
        return source
    frame = source.chunk.frame
    if design.formula is not None and len(wanted) > 1:
        raise InputError(f"Pass a table with the columns {listing(wanted)}, not an array.")
    if len(wanted) == len(frame) > 1 and not hasattr(new, "columns") and np.ndim(new) == 1:
        frame = frame.T.reset_index(drop=True)  # One row.
    _require_width(frame.shape[1], wanted)
    frame = frame.set_axis(wanted, axis=1) if wanted else frame
    return InMemory(Chunk(frame), source.index is not None)


def _require_width(width: int, wanted: list[str]) -> None:
    if wanted and width != len(wanted):
        raise InputError(
            f"X has {width:,} column(s), but the model has {len(wanted):,}: {listing(wanted)}."
        )


def _is_table(design: Design, value: Any, wanted: list[str]) -> bool:
    """Whether new data is opened as a table, and not as an X."""
    if isinstance(value, pd.DataFrame):
        return design.formula is not None
    if isinstance(value, pd.Series):  # One row of a table, or one column of X.
        return bool(wanted) and set(wanted) <= set(value.index)
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    if isinstance(value, list | tuple):
        return bool(value) and (hasattr(value[0], "columns") or isinstance(value[0], Mapping))
    if isinstance(value, str | os.PathLike | Mapping) or hasattr(type(value), "columns"):
        return True
    if hasattr(value, "__array__") or hasattr(value, "toarray") or isinstance(value, range):
        return hasattr(value, "columns") or hasattr(value, "schema")
    return callable(value) or hasattr(value, "__iter__")

"""X, y and weights given as values, and the check that their rows line up."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, listing
from twinreg.common.limits import MAX_CELLS
from twinreg.common.types import Array
from twinreg.formula.layout import require_few_columns
from twinreg.tables.chunk import Chunk, Notation
from twinreg.tables.columns import is_plain, read_column, settle_decimal
from twinreg.tables.options import ReadOptions
from twinreg.tables.sources.frames import as_frame, library_of
from twinreg.tables.sources.opening import open_table
from twinreg.tables.sources.source import InMemory, Source

if TYPE_CHECKING:
    from twinreg.formula.design import Design


def open_matrix(X: Any, options: ReadOptions) -> tuple[InMemory, bool]:
    """X as a table that shares its memory, and whether its columns came with names."""
    labelled = isinstance(X, pd.DataFrame | pd.Series)
    if isinstance(X, pd.Series):
        X = X.to_frame(X.name if isinstance(X.name, str) else 0)
    elif library_of(X) == "polars" and hasattr(X, "to_frame") and X.name:
        X = X.to_frame()
    if (frame := as_frame(X)) is not None:
        numbers = pd.RangeIndex(frame.shape[1])
        named = not (labelled and X.columns.equals(numbers))
        if labelled and X.columns.dtype.kind == "i" and X.columns.sort_values().equals(numbers):
            frame = frame.add_prefix("x")
    else:
        array = _as_array("X", X)
        require_few_columns(array.shape[1])
        names = getattr(X, "columns", None)
        frame, named = pd.DataFrame(array, columns=names, copy=False), names is not None
    require_few_columns(frame.shape[1])
    if not named:
        frame.columns = pd.Index([f"x{j}" for j in range(frame.shape[1])], dtype=object)
    return InMemory(Chunk(frame, Notation(options)), labelled), named


def open_new(design: "Design", new: Any, also: Sequence[str], options: ReadOptions) -> Source:
    """Further rows for a design: a table matched by name, or an array matched by position."""
    wanted = list(design.predictors)
    if _is_table(new) and (design.formula is not None or not isinstance(new, pd.DataFrame)):
        return open_table(new, [*wanted, *also], options)
    if isinstance(new, pd.Series) and wanted and set(wanted) <= set(new.index):
        return open_table(new, wanted, options)
    source, named = open_matrix(new, options)
    by_name = design.named and not getattr(new, "names_are_made_up", False)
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
        frame = frame.T.reset_index(drop=True)
    if wanted and frame.shape[1] != len(wanted):
        raise InputError(
            f"X has {frame.shape[1]:,} column(s), but the model has {len(wanted):,}: "
            f"{listing(wanted)}."
        )
    frame = frame.set_axis(wanted, axis=1) if wanted else frame
    return InMemory(Chunk(frame, source.notation), source.index is not None)


def read_vector(name: str, values: Any, source: Source) -> Array:
    """One number for each row of the source."""
    if isinstance(values, pd.Series | pd.DataFrame):
        frame = values.to_frame() if isinstance(values, pd.Series) else values
    elif (frame := as_frame(values)) is None:
        array = _as_array(name, values)
        frame = array if is_plain(array.dtype) else pd.DataFrame(array)
    if frame.shape[1] != 1:
        raise InputError(f"{name} must have the shape (n,) or (n, 1), not {frame.shape}.")
    if source.length not in (None, len(frame)):
        raise InputError(
            f"{name} has {len(frame):,} values for {source.length:,} rows: give one for each."
        )
    if isinstance(frame, np.ndarray):
        return frame[:, 0].astype(np.float64)
    if isinstance(values, pd.Series | pd.DataFrame):
        if source.index is None:
            source.index = values.index
        elif not source.index.equals(values.index):
            raise InputError(
                f"The index of {name} differs from that of the other data, so their rows may not "
                f"match. Align them, or pass {name}.to_numpy() to pair the rows by position."
            )
    chunk = Chunk(frame.set_axis([name], axis=1), Notation(source.notation.options))
    settle_decimal(chunk, {name: "number"})
    return np.array(read_column(chunk, name, "number"))


def read_weights(weights: Any, source: Source) -> str | Array | None:
    if weights is None or isinstance(weights, str):
        return weights
    if isinstance(weights, int | float | np.number):
        return np.array(weights, dtype=float)
    if not source.knows_positions:
        raise InputError("With a Dask frame, weights must be the name of one of its columns.")
    return read_vector("weights", weights, source)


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


def _as_array(name: str, values: Any) -> np.ndarray:
    """At least the shape of a matrix, with NaN for what a mask hides."""
    if hasattr(values, "toarray"):
        if values.shape[0] * values.shape[-1] > MAX_CELLS:
            raise InputError(f"As a dense array, {name} has over {MAX_CELLS:,} cells. Pass chunks.")
        values = values.toarray()
    if values is None or isinstance(values, str | os.PathLike) or library_of(values) == "dask":
        raise InputError(
            f"{name} must be an array or a frame of numbers, not {values!r:.40}. Pass (X, y), or a "
            "formula and then a table."
        )
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        array = np.asarray(values)
    except (ValueError, TypeError):
        raise InputError(f"{name} must be numbers, in rows of one length.") from None
    if array.ndim > 2 or (array.ndim == 0 and array.dtype == object) or array.dtype.kind in "SV":
        raise InputError(
            f"{name} must be an array of numbers with one or two dimensions, not this "
            f"{type(values).__name__} of shape {array.shape}."
        )
    array = (
        array.astype(array.dtype.newbyteorder("="), copy=False) if is_plain(array.dtype) else array
    )
    return array if array.ndim == 2 else array.reshape(-1, 1)

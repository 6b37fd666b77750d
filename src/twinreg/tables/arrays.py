"""X, y and weights given as arrays or frames, and the check that their rows line up."""

import os
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError
from twinreg.common.limits import MAX_CELLS
from twinreg.common.types import Array
from twinreg.tables.chunk import Chunk
from twinreg.tables.columns import is_numpy_number, read_column
from twinreg.tables.options import ReadOptions
from twinreg.tables.reader import Reader
from twinreg.tables.reading import Kind
from twinreg.tables.sources.frames import as_frame, library_of
from twinreg.tables.sources.source import InMemory, Source, require_few_columns


class NamedArray(np.ndarray):
    """An array with column names. Selecting rows keeps them; other operations drop them."""

    columns: tuple[str, ...] | None = None
    has_default_names = False  # If so, the columns are matched to a fit's by position.

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        if isinstance(part, NamedArray) and part.ndim == 2 and not isinstance(key, tuple):
            part.columns, part.has_default_names = self.columns, self.has_default_names
        return part

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


def open_matrix(X: Any) -> tuple[InMemory, bool]:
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
    return InMemory(Chunk(frame), labelled), named


def read_vector(name: str, values: Any, source: Source, options: ReadOptions) -> Array:
    """One number for each row of the source."""
    if labelled := isinstance(values, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(values)
    elif (frame := as_frame(values)) is None:
        frame = _as_array(name, values)
        if options.na_values or not is_numpy_number(frame.dtype):
            frame = pd.DataFrame(frame)
    if frame.shape[1] != 1:
        raise InputError(f"{name} must have the shape (n,) or (n, 1), not {frame.shape}.")
    if source.length not in (None, len(frame)):
        raise InputError(
            f"{name} has {len(frame):,} values for {source.length:,} rows: give one for each."
        )
    if isinstance(frame, np.ndarray):
        return frame[:, 0].astype(np.float64)
    if labelled:
        if source.index is None:
            source.index = values.index
        elif not source.index.equals(values.index):
            raise InputError(
                f"The index of {name} differs from that of the other data, so their rows may not "
                f"match. Align them, or pass {name}.to_numpy() to pair the rows by position."
            )
    chunk = Chunk(frame.set_axis([name], axis=1))
    reading = Reader(InMemory(chunk), {name: "number"}, options).reading
    return np.array(read_column(chunk, name, "number", reading))


def weights_kind(weights: Any) -> dict[str, Kind]:
    """The column that holds the weights, with its kind, if they are given by name."""
    return {weights: "number"} if isinstance(weights, str) else {}


def read_weights(weights: Any, source: Source, options: ReadOptions) -> str | Array | None:
    if weights is None or isinstance(weights, str):
        return weights
    if isinstance(weights, int | float | np.number):
        return np.array(weights, dtype=float)
    if not source.knows_positions:
        raise InputError("With a Dask frame, weights must be the name of one of its columns.")
    return read_vector("weights", weights, source, options)


def _as_array(name: str, values: Any) -> np.ndarray:
    """The values as a two-dimensional array, with NaN for masked entries."""
    if hasattr(values, "toarray"):
        require_few_columns(values.shape[-1] if len(values.shape) > 1 else 1)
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
    if is_numpy_number(array.dtype):
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return array if array.ndim == 2 else array.reshape(-1, 1)

"""Settings that are one number, one per column, or named by column."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from twinreg.common.errors import InputError, listing, suggestion
from twinreg.common.types import Array


class ByName(Mapping[str, Any]):
    """A frozen dict by column name."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return repr(self._values)


type PerColumn = float | tuple[float, ...] | ByName


def freeze(name: str, value: Any, ndim: int = 1) -> Any:
    """A float, tuples of floats up to `ndim` deep, or a ByName of them."""
    if hasattr(value, "to_pandas"):
        value = value.to_pandas()
    if hasattr(value, "index") and hasattr(value, "to_dict"):
        named = all(isinstance(label, str) for label in value.index)
        value = value.to_dict() if named else value.to_numpy()
    if isinstance(value, Mapping):
        if ndim == 0:
            raise InputError(f"{name} must give one number for each column.")
        return ByName({str(key): freeze(name, item, ndim - 1) for key, item in value.items()})
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "iuf" or array.ndim > ndim or np.isnan(array).any():
        raise InputError(f"{name} must be made of numbers, not {value!r:.60}.")
    values = array.astype(float).tolist()
    if array.ndim == 2:
        return tuple(map(tuple, values))
    return tuple(values) if array.ndim == 1 else values


def numbers_in(value: PerColumn) -> Array:
    return np.atleast_1d(np.array(list(value.values()) if isinstance(value, ByName) else value))


def in_column_order(name: str, value: Any, columns: Sequence[str]) -> Array:
    """One entry of a frozen value for each column. A dict must name them all, and no other."""
    if isinstance(value, float):
        return np.full(len(columns), value)
    if isinstance(value, ByName):
        known = set(columns)
        for key in value:
            if key not in known:
                hint = "Use intercept=." if key == "Intercept" else suggestion(key, columns)
                raise InputError(f"{name} names {key!r}, which is no column of the design. {hint}")
        if absent := [column for column in columns if column not in value]:
            raise InputError(f"{name} must name every column: add {listing(absent)}.")
        entries = [value[column] for column in columns]
        return np.array(
            [in_column_order(name, e, columns) if isinstance(e, ByName) else e for e in entries]
        )
    if len(value) != len(columns):
        raise InputError(
            f"{name} has {len(value)} values, but the design has {len(columns)} columns besides "
            f"any intercept: {listing(columns)}."
        )
    return np.array(value, dtype=float)


def show(value: Any) -> str:
    """A frozen value in a few characters."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, ByName):
        items = [f"{key}: {show(item)}" for key, item in value.items()]
    else:
        items = [show(item) for item in value[:7]]
    return "[" + ", ".join(items if len(items) < 7 else [*items[:5], "…"]) + "]"

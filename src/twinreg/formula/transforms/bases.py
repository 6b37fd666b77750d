"""Basis functions: more columns from a few inputs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, is_number, listing, whole
from twinreg.common.limits import MAX_CELLS, MAX_COLUMNS, MAX_DEGREE
from twinreg.common.types import Array
from twinreg.tables.arrays import NamedArray


class Basis:
    """A callable from inputs, (n,) or (n, d), to named columns that serve as X."""

    def evaluate(self, x: Array) -> Array:
        raise NotImplementedError

    def names(self, inputs: Sequence[str]) -> list[str]:
        raise NotImplementedError

    def prepare(self, x: Array, inputs: list[str] | None) -> Array:
        """Learn anything that depends on the inputs, and give them in the order first seen."""
        return x

    def __call__(self, x: Any) -> Any:
        """A frame from pandas input, and otherwise an array with `.columns`."""
        values, inputs = _inputs(x)
        values = self.prepare(values, inputs)
        d = values.shape[1]
        names = self.names(inputs or (["x"] if d == 1 else [f"x{j}" for j in range(d)]))
        if len(values) * len(names) > MAX_CELLS:
            raise InputError(f"The basis would hold over {MAX_CELLS:,} numbers. Use a formula.")
        columns = self.evaluate(values)
        if isinstance(x, pd.Series | pd.DataFrame):
            return pd.DataFrame(columns, index=x.index, columns=names, copy=False)
        named = columns.view(NamedArray)
        named.columns = tuple(names)
        named.has_default_names = inputs is None and isinstance(self, Polynomial)
        return named


@dataclass(frozen=True)
class Polynomial(Basis):
    """All monomials x₁^a·x₂^b·… with 1 ≤ a + b + … ≤ degree, the lowest degree first."""

    degree: int

    def __post_init__(self) -> None:
        at_most("degree", self.degree, MAX_DEGREE)

    def evaluate(self, x: Array) -> Array:
        monomials = list(self._monomials(x.shape[1]))
        columns = np.ones((len(x), len(monomials)), order="F")
        with np.errstate(over="ignore", invalid="ignore"):
            for column, powers in zip(columns.T, monomials, strict=True):
                for j, power in powers.items():
                    column *= x[:, j] ** power
        return columns

    def names(self, inputs: Sequence[str]) -> list[str]:
        bases = [
            f"({name})" if any(s in name for s in (" + ", " - ", " * ", " / ", "**")) else name
            for name in inputs
        ]
        return [
            "*".join(bases[j] + f"^{power}" * (power > 1) for j, power in powers.items())
            for powers in self._monomials(len(inputs))
        ]

    def _monomials(self, dimension: int) -> Iterator[Counter[int]]:
        _require_few(math.comb(dimension + self.degree, self.degree) - 1, "Lower the degree.")
        for degree in range(1, self.degree + 1):
            yield from map(Counter, combinations_with_replacement(range(dimension), degree))


class GaussianBasis(Basis):
    """exp(−‖x − μ‖² / (2·width²)) for each centre μ.

    Args:
        centers: the centres, (k,) or (k, d). Or a count: so many along each input, evenly from
            its least value to its greatest. The first call places them, and later calls keep them.
        width: a number, or one for each input. By default, the centres' spacing along each input.
    """

    def __init__(self, centers: Any, width: Any = None) -> None:
        self.centers: Any = (
            whole("centers", centers) if is_number(centers) else _finite("centers", centers, 2)
        )
        self.width: Any = None if width is None else _finite("width", width, 1)
        if self.width is not None and not (self.width > 0).all():
            raise InputError(f"width must be positive, not {width!r}.")
        self._inputs: list[str] | None = None

    def __repr__(self) -> str:
        centers = self.centers if self.counted else f"<{len(self.centers)} points>"
        return f"GaussianBasis(centers={centers}, width={np.squeeze(self.width).tolist()})"

    @property
    def counted(self) -> bool:
        """Whether `centers` is still a count, and not yet their positions."""
        return isinstance(self.centers, int)

    def placed(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The centres (k, d) and the widths (d,), for inputs between `low` and `high`."""
        d = len(low)
        if self.counted:
            _require_few(self.centers**d, "Use fewer centres: the count is along each input.")
            if not (low < high).all():
                raise InputError("Centres cannot be spread over an input that does not vary.")
            axes = (
                np.linspace(low, high, self.centers) if self.centers > 1 else (low + high)[None] / 2
            )
            centers = np.array(list(product(*axes.T)))
            spacing = (high - low) / max(1, self.centers - 1)
        else:
            centers = self.centers.reshape(len(self.centers), -1)
            if d > 1 and self.centers.shape == (d,):
                centers = centers.T
            if centers.shape[1] != d:
                raise InputError(
                    f"The centres have {centers.shape[1]} coordinate(s), but x has {d}."
                )
            if len(np.unique(centers, axis=0)) < len(centers):
                raise InputError("Two of the centres are the same. Remove one.")
            spacing = _spacing(centers) if self.width is None else self.width
        width = spacing if self.width is None else self.width
        if width.size not in (1, d):
            raise InputError(f"width must be one number, or one for each of the {d} input(s).")
        return centers, np.broadcast_to(width, d).copy()

    def prepare(self, x: Array, inputs: list[str] | None) -> Array:
        if inputs and self._inputs and len(inputs) > 1:
            if sorted(inputs) != sorted(self._inputs):
                raise InputError(f"This basis was placed on {listing(self._inputs)}: pass those.")
            x = x[:, [inputs.index(name) for name in self._inputs]]
        known = x[np.isfinite(x).all(axis=1)]
        extent = known.min(axis=0, initial=np.inf), known.max(axis=0, initial=-np.inf)
        self.centers, self.width = self.placed(*extent)
        self._inputs = self._inputs or inputs
        return x

    def evaluate(self, x: Array) -> Array:
        squares = np.zeros((len(self.centers), len(x)))
        for j, width in enumerate(self.width):
            squares += ((x[:, j] - self.centers[:, j, None]) / width) ** 2
        return np.exp(-0.5 * squares).T

    def names(self, inputs: Sequence[str], label: str = "rbf") -> list[str]:
        """Name each column by its centre, with the fewest digits (at least 4) that are unique."""
        for digits in range(4, 18):
            points = (", ".join(_short(value, digits) for value in row) for row in self.centers)
            names = [f"{label}[{point}]" for point in points]
            if len(set(names)) == len(names):
                break
        return names


def at_most(name: str, value: Any, most: int, least: int = 1) -> int:
    if whole(name, value, least) > most:
        raise InputError(f"{name} may be at most {most:,}, not {value}.")
    return value


def _short(value: float, digits: int) -> str:
    return repr(float(f"{value:.{digits}g}")).removesuffix(".0")


def _spacing(centers: Array) -> Array:
    """The mean distance to the nearest centre, with each input in units of the centres' step."""
    from scipy.spatial import KDTree

    if len(centers) == 1:
        raise InputError("A single centre has no spacing. Give the width.")
    steps = np.array([np.ptp(axis) / max(1, len(np.unique(axis)) - 1) for axis in centers.T])
    steps[steps == 0] = steps.max()
    return steps * KDTree(centers / steps).query(centers / steps, k=2)[0][:, 1].mean()


def _require_few(count: int, remedy: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"The basis has more than {MAX_COLUMNS:,} columns. {remedy}")


def _finite(name: str, value: Any, most_dimensions: int) -> Array:
    try:
        array = np.array(value, dtype=float, ndmin=1)
    except (ValueError, TypeError):
        array = np.array([np.nan])
    if array.ndim > most_dimensions or not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must be made of finite numbers, not {value!r:.60}.")
    return array


def _inputs(x: Any) -> tuple[Array, list[str] | None]:
    """The inputs as (n, d), and their names if they have any."""
    names: Any = [x.name] if isinstance(x, pd.Series) else getattr(x, "columns", None)
    try:
        values = np.asarray(np.ma.filled(x.astype(float), np.nan) if np.ma.isMA(x) else x)
        if values.dtype.kind not in "fiubO" or values.ndim > 2 or 0 in values.shape[1:]:
            raise TypeError
        values = np.where(pd.isna(values), np.nan, values).astype(float)
    except (ValueError, TypeError):
        raise InputError("A basis takes numbers, in the shape (n,) or (n, d).") from None
    if np.isinf(values).any():
        raise InputError("The basis was given an infinite value. Correct it, or make it missing.")
    named = names is not None and all(isinstance(name, str) for name in names)
    return values if values.ndim == 2 else values.reshape(-1, 1), list(names) if named else None

"""The curved part of a penalised spline, s(x). The parser adds its straight line."""

import operator
from functools import lru_cache
from typing import Any

import numpy as np

from twinreg.common.errors import InputError, positive
from twinreg.common.limits import MAX_MIXED_COLUMNS
from twinreg.common.types import Array
from twinreg.formula.transforms.bases import at_most
from twinreg.formula.transforms.quantiles import quantiles
from twinreg.formula.transforms.transform import Fitting, State, Transform, min_and_max, numbered

DEFAULT_KNOTS = 20


class Smooth(Transform):
    """A natural or cyclic cubic spline f, with k knots: at quantiles, or evenly over a period.

    At the knots, the columns are orthogonal to a constant and, unless cyclic, to a straight line.
    For coefficients u, ∫ f″² = roughness·‖u‖², so u ~ N(0, τ²I) is the smoothing spline's prior.
    The columns are scaled so that τ² is then the mean variance of f at the knots.
    """

    usage = "s(x), s(x, k=20), s(x, by=g) or s(x, period=12)"

    def __init__(self, k: Any = None, period: Any = None) -> None:
        self.k = None if k is None else at_most("k", k, MAX_MIXED_COLUMNS, 3)
        self.period = None if period is None else positive("period", period)
        self.by: Any = None  # An expression, which the parser sets.

    def fit(self, dimension: int) -> Fitting:
        wanted = self.k or DEFAULT_KNOTS

        def few_values(x: Array) -> Array:
            """The distinct values, or more than k of them."""
            head = np.unique(self._wrapped(x[: 100 * wanted, 0]))
            return head if len(head) > wanted else np.unique(self._wrapped(x[:, 0]))[: wanted + 1]

        values = yield few_values, lambda a, b: np.union1d(a, b)[: wanted + 1]
        if len(values) < 3:
            raise InputError("it needs at least 3 distinct values. Use the column without s().")
        if self.k is None:  # Rows must be left over for σ.
            wanted = min(wanted, max(3, (yield len, operator.add) // 2))
        if len(values) <= wanted:
            knots = values
        elif self.period is None:
            knots = yield from quantiles(np.linspace(0, 1, wanted), -np.inf, np.inf, distinct=True)
        else:
            (first,), _ = yield min_and_max()
            knots = first + self.period * np.arange(wanted) / wanted
        knots = np.unique(knots)
        if len(knots) < 3:
            raise InputError("nearly all its values are the same. Use the column without s().")
        return {"knots": knots.tolist(), "all_values": len(values) <= wanted, **self._basis(knots)}

    def _wrapped(self, x: Array) -> Array:
        """Within one period, and rounded so that 13.1 and 1.1 are one value."""
        return x if self.period is None else np.round(x / self.period % 1, 9) % 1 * self.period

    def _basis(self, knots: Array) -> State:
        """Each column's values at the knots, from the singular vectors of the roughness."""
        spline = _spline(knots, np.eye(len(knots)), self.period)
        # f″ is linear between knots, so two Gauss points in each gap integrate its square exactly.
        gaps = np.diff(spline.x)
        points = spline.x[:-1] + gaps * (0.5 + np.array([[-0.5], [0.5]]) / np.sqrt(3))
        root = (spline(points, 2) * np.sqrt(gaps / 2)[:, None]).reshape(-1, len(knots))
        curved = len(knots) - (2 if self.period is None else 1)
        _, sizes, axes = np.linalg.svd(root, full_matrices=False)
        basis = (axes[:curved].T / sizes[:curved])[:, ::-1]
        basis *= np.sign(np.sqrt(np.arange(2, len(knots) + 2)) @ basis**3)  # Either sign would do.
        roughness = len(knots) / np.sum(basis**2)
        return {"values": (basis * np.sqrt(roughness)).tolist(), "roughness": float(roughness)}

    def apply(self, x: Array, state: State) -> Array:
        """Beyond the ends it goes on straight, unless it is cyclic."""
        from twinreg.formula.transforms.piecewise import evaluate

        knots, values = (np.array(state[key], float).tobytes() for key in ("knots", "values"))
        (breaks, cubics), at = _pieces(knots, values, self.period), x[:, 0]
        if self.period is not None:
            at = breaks[0] + (at - breaks[0]) % self.period
        columns = np.empty((len(cubics), len(at)))
        evaluate(np.array(at), breaks, cubics, columns)
        return columns.T

    def names(self, label: str, inputs: list[str], state: State) -> list[str]:
        return numbered(label, len(state["values"][0]))


def _spline(knots: Array, values: Array, period: float | None) -> Any:
    from scipy.interpolate import CubicSpline

    if period is None:
        return CubicSpline(knots, values, bc_type="natural")
    closed = np.append(knots, knots[0] + period), np.vstack([values, values[:1]])
    return CubicSpline(*closed, bc_type="periodic")


@lru_cache(maxsize=8)
def _pieces(knots: bytes, values: bytes, period: float | None) -> tuple[Array, Array]:
    """The breaks and cubics for `evaluate`. Every block of rows needs the same ones."""
    points = np.frombuffer(knots).copy()
    spline = _spline(points, np.frombuffer(values).reshape(len(points), -1), period)
    cubics, ends = np.pad(spline.c.T, [(0, 0), (1, 1), (0, 0)]), spline.x[[0, -1]]
    cubics[:, [0, -1], 2], cubics[:, [0, -1], 3] = spline(ends, 1).T, spline(ends).T
    return spline.x, np.ascontiguousarray(cubics)

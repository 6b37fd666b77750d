"""Stateful transforms, such as scale(x) and poly(x, 3), whose parameters depend on all the rows."""

import operator
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.limits import MAX_DEGREE
from twinreg.common.types import Array
from twinreg.formula.transforms.bases import GaussianBasis, Polynomial, at_most

type State = dict[str, Any]
"""A transform's fitted parameters, such as its mean or its knots."""
type Aggregation = tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]
"""A function that computes a statistic of one chunk, and one that merges two such statistics."""
type Fitting = Generator[Aggregation, Any, State]
"""A generator that fits a transform. For each pass over the data it yields an Aggregation and is
sent the result for all the rows. It returns the state, which JSON can hold."""

SPANS_INTERCEPT = "spans_intercept"
"""A key in the state of a transform whose columns add up to 1. As with a category's indicators,
the first is dropped where earlier columns span the constant."""


class Transform:
    """From input columns x, (n, d), to the columns of one factor.

    A subclass's constructor takes the formula's other arguments. If it raises TypeError, the user
    is shown `usage`.
    """

    usage: ClassVar[str]
    many_inputs: ClassVar[bool] = False
    one_column: ClassVar[bool] = False

    def fit(self, dimension: int) -> Fitting:
        yield from ()
        return {}

    def apply(self, x: Array, state: State) -> Array:
        raise NotImplementedError

    def names(self, label: str, inputs: list[str], state: State) -> list[str]:
        return [label]


def min_and_max() -> Aggregation:
    return (
        lambda x: (x.min(axis=0), x.max(axis=0)),
        lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])),
    )


def numbered(label: str, count: int, first: int = 1) -> list[str]:
    return [f"{label}[{j}]" for j in range(first, first + count)]


@dataclass
class Scale(Transform):
    """(x − mean)/sd. A number in place of True is used as it is."""

    center: bool | float = True
    scale: bool | float = True
    ddof: float = 1
    usage = "scale(x, center=True, scale=True, ddof=1)"
    one_column = True

    def __post_init__(self) -> None:
        if not all(isinstance(value, int | float) for value in vars(self).values()):
            raise TypeError

    def fit(self, dimension: int) -> Fitting:
        center, scale = float(self.center), 1.0 if self.scale is False else float(self.scale)
        if self.center is True or self.scale is True:
            n, mean, squares = yield _moments, _merge_moments
            center = mean if self.center is True else center
            if self.scale is True:
                squares += n * (mean - center) ** 2
                if not (squares > 0 and n > self.ddof):
                    raise InputError("it does not vary, so it cannot be scaled. Remove the term.")
                scale = np.sqrt(squares / (n - self.ddof))
        return {"center": float(center), "scale": float(scale)}

    def apply(self, x: Array, state: State) -> Array:
        return (x[:, 0] - state["center"]) / state["scale"]


class Center(Scale):
    usage = "center(x)"

    def __init__(self) -> None:
        super().__init__(scale=False)


def _moments(x: Array) -> tuple[int, float, float]:
    """The count, the mean, and the sum of squares about it."""
    mean = x[0, 0] + (x - x[0, 0]).mean()  # Exact for a constant.
    return len(x), mean, ((x - mean) ** 2).sum()


def _merge_moments(a: Any, b: Any) -> tuple[int, float, float]:
    n, step = a[0] + b[0], b[1] - a[1]
    return n, a[1] + step * b[0] / n, a[2] + b[2] + step**2 * a[0] * b[0] / n


@dataclass
class Orthogonal(Transform):
    """Polynomials that are orthonormal on the rows: bₖ₊₁qₖ₊₁ = (x − aₖ)qₖ − bₖqₖ₋₁."""

    degree: int = 1
    raw: bool = False
    usage = "poly(x, degree, raw=False)"

    def __post_init__(self) -> None:
        at_most("degree", self.degree, MAX_DEGREE)

    def fit(self, dimension: int) -> Fitting:
        if self.raw:
            return {}
        n, mean, _ = yield _moments, _merge_moments
        a, b = [0.0], [float(np.sqrt(n))]

        def sums(x: Array) -> Array:
            squares = _recurrence(x[:, 0] - mean, a, [*b, 1.0])[:, -1] ** 2
            return np.array([squares.sum(), squares @ (x[:, 0] - mean)])

        for _ in range(self.degree):
            square, moment = yield sums, operator.add
            if not np.sqrt(square) > (1e-7 * b[1] if len(b) > 1 else 0):
                raise InputError(f"it needs over {self.degree} distinct values. Lower the degree.")
            a.append(float(moment / square))
            b.append(float(np.sqrt(square)))
        return {"center": float(mean), "a": a, "b": b}

    def apply(self, x: Array, state: State) -> Array:
        if self.raw:
            return x ** np.arange(1, self.degree + 1)
        return _recurrence(x[:, 0] - state["center"], state["a"], state["b"])

    def names(self, label: str, inputs: list[str], state: State) -> list[str]:
        return numbered(label, self.degree, first=0 if self.raw else 1)


def _recurrence(x: Array, a: list[float], b: list[float]) -> Array:
    """The polynomials q₁, q₂, … of `Orthogonal`, as columns."""
    q = [np.zeros_like(x), np.full_like(x, 1 / b[0])]
    for k in range(len(b) - 1):
        q.append(((x - a[k]) * q[-1] - b[k] * q[-2]) / b[k + 1])
    return np.column_stack(q[2:])


class Monomials(Transform):
    usage = "polynomial(x, z, degree=3)"
    many_inputs = True

    def __init__(self, degree: int) -> None:
        self.basis = Polynomial(degree)

    def apply(self, x: Array, state: State) -> Array:
        return self.basis.evaluate(x)

    def names(self, label: str, inputs: list[str], state: State) -> list[str]:
        return self.basis.names(inputs)


class Radial(Transform):
    usage = "rbf(x, centers=9, width=0.5)"
    many_inputs = True

    def __init__(self, centers: Any, width: Any = None) -> None:
        self.basis = GaussianBasis(centers, width)

    def fit(self, dimension: int) -> Fitting:
        low, high = (yield min_and_max()) if self.basis.counted else np.zeros((2, dimension))
        centers, width = self.basis.placed(low, high)
        return {"centers": centers.tolist(), "width": width.tolist()}

    def apply(self, x: Array, state: State) -> Array:
        return GaussianBasis(**state).evaluate(x)

    def names(self, label: str, inputs: list[str], state: State) -> list[str]:
        return GaussianBasis(**state).names(inputs, label)

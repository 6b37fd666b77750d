"""From a fit of log(y) or sqrt(y) back to y."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.formula.expressions import Call, Constant, Expression

_LOG_OF_BASE = {np.log: 1.0, np.log1p: 1.0, np.log2: math.log(2), np.log10: math.log(10)}


@dataclass(frozen=True)
class ResponseScale(ABC):
    """The response is z = g(y + shift), and z ~ N(μ, v). `label` names y."""

    label: str
    shift: float

    @abstractmethod
    def inverse(self, z: Array) -> Array:
        """y at a value of z."""

    @abstractmethod
    def expected(self, mu: Array, v: Array) -> Array:
        """E y."""

    @abstractmethod
    def lines_below(self, expected: Array, v: Array) -> tuple[Any, Array]:
        """The interval of μ in which E y is at most `expected`."""


@dataclass(frozen=True)
class Logarithm(ResponseScale):
    """y + shift = exp(kz), whose mean is exp(kμ + k²v/2). k is the log of the base."""

    k: float

    @np.errstate(over="ignore")
    def inverse(self, z: Array) -> Array:
        return np.exp(self.k * z) - self.shift

    def expected(self, mu: Array, v: Array) -> Array:
        return self.inverse(mu + self.k * v / 2)

    @np.errstate(divide="ignore")
    def lines_below(self, expected: Array, v: Array) -> tuple[Any, Array]:
        return -np.inf, np.log(np.maximum(expected + self.shift, 0)) / self.k - self.k * v / 2


class SquareRoot(ResponseScale):
    """y + shift = z², whose mean is μ² + v. A band's end below z = 0 is put at 0."""

    def inverse(self, z: Array) -> Array:
        return np.maximum(z, 0) ** 2 - self.shift

    def expected(self, mu: Array, v: Array) -> Array:
        return mu**2 + v - self.shift

    def lines_below(self, expected: Array, v: Array) -> tuple[Any, Array]:
        radius = np.sqrt(np.maximum(expected + self.shift - v, 0))
        return -radius, radius


def response_scale(design: Design) -> ResponseScale:
    """The transform of the formula's response, such as log(y) or sqrt(y + 1)."""
    outcome = design.outcome
    if isinstance(outcome, Call) and outcome.function is np.positive:
        outcome = outcome.arguments[0]
    if isinstance(outcome, Call):
        label, shift = _label_and_shift(outcome.arguments[0])
        if outcome.function is np.sqrt:
            return SquareRoot(label, shift)
        for function, k in _LOG_OF_BASE.items():
            if outcome.function is function:
                return Logarithm(label, shift + (function is np.log1p), k)
    raise InputError(
        f"back_transform undoes a log or a square root, but the response is {design.response!r}. "
        "Write the transform in the formula, as in 'log(y) ~ x'."
    )


def _label_and_shift(inner: Expression) -> tuple[str, float]:
    if isinstance(inner, Call):
        match inner.function, inner.arguments:
            case (np.add, (y, Constant(value=c))) | (np.add, (Constant(value=c), y)):
                return y.label, c
            case np.subtract, (y, Constant(value=c)):
                return y.label, -c
    return inner.label, 0.0

"""A costly smooth function of a few variables, as a polynomial through a few of its values.

This is Newton's interpolation on Leja points. Each term adds one point, and its coefficient is the
error of the earlier terms there. So terms of higher degree are added only where those were large
(Chkifa, Cohen and Schwab, "High-dimensional adaptive sparse polynomial interpolation").
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twinreg.common.types import Array

_MAX_DEGREE = 60
# One small coefficient may be an accident, so errors count as falling by at most this per degree.
_FASTEST_DECAY = 30.0


@dataclass(frozen=True, eq=False)
class Interpolant:
    """Σ_α c_α Π_j φ_j(t_j; α_j), where φ_j(·; k) is 1 at knot k and 0 at those before it.

    Attributes:
        knots: (variable, degree).
        degrees, coefficients: α and c, with a row for each term.
    """

    knots: Array
    degrees: np.ndarray
    coefficients: Array

    def __call__(self, points: Array) -> Array:
        basis = np.ones((len(points), len(self.degrees)))
        for t, knots, degrees in zip(points.T, self.knots, self.degrees.T, strict=True):
            knots = knots[: degrees.max() + 1]
            factors = np.subtract.outer(np.append(t, knots), knots[:-1])
            products = np.cumprod(np.column_stack([np.ones(len(factors)), factors]), axis=1)
            basis *= (products[: len(t)] / np.diag(products[len(t) :]))[:, degrees]
        return basis @ self.coefficients


def interpolate(
    function: Callable[[Array], Array], low: Array, high: Array, tolerances: Array, budget: int
) -> Interpolant | None:
    """The interpolant on the box from `low` to `high`, which contains 0.

    Each output has its own tolerance. The result is None if `budget` evaluations do not meet them.
    """
    knots = np.array([_leja_points(*ends) for ends in zip(low, high, strict=True)])
    variables, steps = np.arange(len(low)), np.eye(len(low), dtype=int)
    found = Interpolant(knots, 0 * steps[:1], function(np.zeros((1, len(low)))))
    errors = {(0,) * len(low): _FASTEST_DECAY}

    def errors_below(degrees: tuple[int, ...]) -> list[float]:
        """NaN for a term that is not yet in the polynomial."""
        return [errors.get(tuple(below), np.nan) for below in degrees - steps if below.min() >= 0]

    while True:
        above = {tuple(x) for term, error in errors.items() if error > 1 for x in term + steps}
        new = [x for x in sorted(above - errors.keys()) if not np.isnan(errors_below(x)).any()]
        if not new:
            return found
        if len(errors) + len(new) > budget or np.max(new) > _MAX_DEGREE:
            return None
        points = knots[variables, new]
        coefficients = function(points) - found(points)
        if not np.isfinite(coefficients).all():
            return None
        for term, error in zip(new, np.abs(coefficients / tolerances).max(axis=1), strict=True):
            errors[term] = max(error, min(errors_below(term)) / _FASTEST_DECAY)
        found = Interpolant(
            knots, np.vstack([found.degrees, new]), np.vstack([found.coefficients, coefficients])
        )


def _leja_points(low: float, high: float) -> Array:
    """From 0, each point has the largest product of distances to those before it."""
    grid = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, 501))) / 2
    points, product = [0.0], np.ones(len(grid))
    for _ in range(_MAX_DEGREE):
        product *= np.abs(grid - points[-1]) / (high - low)
        points.append(grid[product.argmax()])
    return np.array(points)

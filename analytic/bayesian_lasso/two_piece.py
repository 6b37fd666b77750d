"""A Gaussian times a Laplace density: a truncated Gaussian on each side of zero."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from twinreg.common.types import Array

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# Below this centre a half-line holds only a far tail, where the usual formulas cancel.
_FAR = -6.0


class TwoPiece:
    """Densities ∝ exp(−(x − centre)²/(2·width²) − |x|), elementwise.

    On either side of zero, t = |x|/width has density ∝ exp(ct − t²/2), c = ±centre/width − width.

    Attributes:
        above, below: P(x > 0) and P(x < 0).
    """

    def __init__(self, centre: Array, width: Array) -> None:
        self.centre, self.width = np.broadcast_arrays(centre, width)
        self._c = np.stack([centre / width - width, -centre / width - width])
        self._log_sides = _log_half_line(self._c)
        gap = self._log_sides[0] - self._log_sides[1]
        self.above, self.below = special.expit(gap), special.expit(-gap)

    @property
    def log_mass(self) -> Array:
        """log ∫ exp(−(x − centre)²/(2·width²)) · exp(−|x|)/2 dx."""
        c, distance = self._c.max(axis=0), np.abs(self.centre)
        larger = np.where(
            c > 0,
            self.width**2 / 2 - distance + special.log_ndtr(c) + _LOG_ROOT_TWO_PI,
            self._log_sides.max(axis=0) - (distance / self.width) ** 2 / 2,
        )
        return larger + np.log(self.width / 2 / np.maximum(self.above, self.below))

    @cached_property
    def _side_moments(self) -> tuple[Array, Array]:
        """The mean and variance of t on each side."""
        hazard = np.exp(-self._log_sides)
        mean = self._c + hazard
        variance = 1 - hazard * mean
        far = self._c < _FAR
        rate, ratio = -self._c[far], np.zeros(1)
        for order in range(24 * far.any(), 1, -1):  # Laplace's continued fraction, for E t² / E t.
            ratio = order / (rate + ratio)
        mean[far] = 1 / (rate + ratio)
        variance[far] = mean[far] * (ratio - mean[far])
        return mean, variance

    @cached_property
    def mean(self) -> Array:
        up, down = self._side_moments[0]
        return self.width * (self.above * up - self.below * down)

    @cached_property
    def variance(self) -> Array:
        means, (up, down) = self._side_moments
        between = self.above * self.below * means.sum(axis=0) ** 2
        return self.width**2 * (self.above * up + self.below * down + between)

    def quantile(self, level: Array) -> Array:
        positive = level > self.below
        with np.errstate(divide="ignore"):
            beyond = np.log(np.where(positive, (1 - level) / self.above, level / self.below))
        t = _half_line_quantile(np.where(positive, *self._c), np.minimum(beyond, 0.0))
        return np.where(positive, t, -t) * self.width

    def characteristic(self, frequency: Array) -> Any:
        """E exp(i·frequency·(x − mean))."""
        omega = frequency * self.width
        up, down = (
            _half_line_characteristic(self._c[0], omega),
            _half_line_characteristic(self._c[1], -omega),
        )
        return (self.above * up + self.below * down) * np.exp(-1j * frequency * self.mean)


def latent_variance(size: Any, normal: Any, uniform: Any) -> Any:
    """A draw of v given |x| = size, where x ~ N(0, v) and v is exponential with mean 2.

    1/v is inverse Gaussian. Its usual draw is rearranged here so that nothing cancels at size 0.
    """
    half = normal * normal / 2
    larger = size + half + (half * (half + 2 * size)) ** 0.5
    keep = uniform * (larger + size) <= larger
    return keep * larger + (1 - keep) * (size * size / larger)


def _mills(c: Any) -> Any:
    """∫₀^∞ exp(ct − t²/2) dt, which overflows unless the real part of c is small."""
    return math.sqrt(math.pi / 2) * special.erfcx(-c / math.sqrt(2))


def _log_half_line(c: Array) -> Array:
    """log ∫₀^∞ exp(ct − t²/2) dt, for any real c."""
    reflected, half_square = _mills(-np.abs(c)), c * c / 2
    whole = half_square + np.log(math.sqrt(math.tau) - reflected * np.exp(-half_square))
    return np.where(c > 0, whole, np.log(reflected))


def _half_line_quantile(c: Array, log_beyond: Array) -> Array:
    """The t that is exceeded with probability exp(log_beyond)."""
    t = c - special.ndtri_exp(log_beyond + special.log_ndtr(c))
    far = c < _FAR
    c, target = c[far], log_beyond[far]
    guess, whole = target / c, _mills(c)
    for _ in range(5):  # Newton, from above, on a concave function.
        rest = _mills(c - guess)
        guess += rest * (guess * (c - guess / 2) + np.log(rest / whole) - target)
    t[far] = guess
    return np.maximum(t, 0.0)


def _half_line_characteristic(c: Array, omega: Array) -> Any:
    """The characteristic function E exp(i·omega·t), for p(t) ∝ exp(ct − t²/2) on t > 0."""
    tail = _mills(np.where(c > 0, -1, 1) * (c + 1j * omega))
    whole = np.exp(omega * (1j * c - omega / 2)) - tail * np.exp(-c * c / 2 - _LOG_ROOT_TWO_PI)
    return np.where(c > 0, whole / special.ndtr(np.abs(c)), tail / _mills(-np.abs(c)))

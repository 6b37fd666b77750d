"""Quadrature over the logarithm of a positive number.

On the whole line the trapezoid rule converges exponentially for a smooth integrand, so all that
has to adapt is the step and which of its multiples to keep. Keeping any set of multiples serves
narrow peaks, long tails and separate modes alike.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from twinreg.common.errors import InputError
from twinreg.common.types import Array

from ..marginals import Marginal

DROP = 45.0  # Nodes further than this below the peak, in log density, are left out.
_FIRST_STEP = 0.25
_MAX_EXTENSION = 120.0
_MAX_NODES = 20_000

# Returns (N,), or (1 + extra, N) with further integrands whose mass must be covered too.
type LogDensity = Callable[[Array], Array]
# A joint log density, curried: a row of y first, so that its work is done once, then a column of x.
type Joint = Callable[[Array], LogDensity]


def log_sum_exp(values: Array, axis: int = -1) -> Array:
    peak = values.max(axis=axis, keepdims=True)
    return np.log(np.exp(values - peak).sum(axis=axis)) + peak.squeeze(axis)


def with_neighbours(mask: np.ndarray) -> np.ndarray:
    """The mask, grown by one place along each axis."""
    grown = mask.copy()
    for axis in range(mask.ndim):
        old, new = mask.swapaxes(0, axis), grown.swapaxes(0, axis)
        new[:-1] |= old[1:]
        new[1:] |= old[:-1]
    return grown


def log_series(decay: Array) -> Array:
    """log(1 + q + q² + …) for q = e^(−decay): the sum of a geometric tail over its first term."""
    return -np.log(-np.expm1(-np.where(decay > 0, decay, np.inf)))


def moment_order(tail: float) -> int:
    """The higher of the first two moments that exists, or 0."""
    return 2 if tail > 2 else int(tail > 1)


@dataclass(frozen=True, eq=False)
class Lattice:
    """A log density at the points x = step · index."""

    step: float
    index: np.ndarray
    log_values: Array

    @property
    def x(self) -> Array:
        return self.step * self.index

    @cached_property
    def log_integral(self) -> float:
        return float(log_sum_exp(self.log_values) + np.log(self.step))

    @cached_property
    def weights(self) -> Array:
        weights = np.exp(self.log_values - self.log_values.max())
        return weights / weights.sum()

    def finer(self, times: int, where: np.ndarray) -> tuple[float, np.ndarray]:
        """The step and index of a lattice `times` as dense, over the nodes `where`."""
        index = (times * self.index[where, None] + np.arange(times)).ravel()
        return self.step / times, index


def integrate(log_density: LogDensity, bracket: Sequence[float]) -> Lattice:
    """The lattice for a density, searched over the range of `bracket` and along its tails.

    The step is halved until the odd and the even nodes give the same integral to 1e-5, which
    leaves an error of about the square of that.
    """
    step = _FIRST_STEP
    index, values = _scan(log_density, min(bracket) - 4, max(bracket) + 4)
    while True:
        kept = _non_negligible(values)
        if _resolved(index, values[0]) or step < 1e-13:
            kept = with_neighbours(kept)
            return Lattice(step, index[kept], _with_tails(values)[kept])
        if len(index) > _MAX_NODES:
            raise InputError(
                "The posterior of σ or the scale is too rough or too diffuse for double precision. "
                "Check that their priors are in the units of the data, and not nearly improper."
            )
        step, index = step / 2, np.unique(2 * index[kept, None] + np.arange(-2, 3))
        values = np.atleast_2d(log_density(step * index))


def _scan(log_density: LogDensity, low: float, high: float) -> tuple[np.ndarray, Array]:
    """Coarse values from `low` to `high`, and onwards for as long as the tails matter."""
    stride = 80
    index: np.ndarray = np.arange(int(low // _FIRST_STEP), int(high // _FIRST_STEP) + 1)
    values = np.atleast_2d(log_density(_FIRST_STEP * index))
    for _ in range(int(_MAX_EXTENSION / _FIRST_STEP / stride)):
        left, right = (values[:, [0, -1]] > values.max(axis=1)[:, None] - DROP).any(axis=0)
        if not (left or right):
            break
        before = np.arange(index[0] - stride * left, index[0])
        after = np.arange(index[-1], index[-1] + stride * right) + 1
        more = np.atleast_2d(log_density(_FIRST_STEP * np.append(before, after)))
        index = np.concatenate([before, index, after])
        values = np.hstack([more[:, : len(before)], values, more[:, len(before) :]])
    return index, values


def _with_tails(values: Array) -> Array:
    """The log density, with any tail beyond the scan added to its end node as a geometric sum."""
    density = values[0].copy()
    for end, inner in ((0, 1), (-1, -2)):
        if (unfinished := values[:, end] > values.max(axis=1) - DROP).any():
            density[end] += log_series(values[unfinished, inner] - values[unfinished, end]).max()
    return density


def _non_negligible(values: Array) -> np.ndarray:
    """Nodes within DROP of the maximum, and local maxima that may hide a narrow peak that is."""
    rise, fall = values[:, 1:-1] - values[:, :-2], values[:, 1:-1] - values[:, 2:]
    upper_bound = values.copy()
    upper_bound[:, 1:-1] += np.where((rise >= 0) & (fall >= 0), np.maximum(rise, fall), 0)
    return (upper_bound >= values.max(axis=1)[:, None] - DROP).any(axis=0)


def _resolved(index: np.ndarray, values: Array) -> bool:
    """Whether the odd and the even nodes give the same integral."""
    tolerance = 1e-5 + 1e-14 * abs(values.max())  # A huge log density is itself rounded.
    weights = np.exp(values - values.max())
    weights /= weights.sum()
    signs = 1 - 2 * (index & 1)
    if abs(weights @ signs) > min(tolerance, 0.5):
        return False
    # The two sums can agree by an accident of phase, but then their first moments do not.
    offsets = index - index[weights.argmax()]
    offsets = offsets - weights @ offsets
    return bool(abs(weights @ (signs * offsets)) <= 5 * tolerance * np.sqrt(weights @ offsets**2))


class Tabulated(Marginal):
    """The distribution of eˣ, from the log density of x."""

    def __init__(self, log_density: LogDensity, lattice: Lattice, tail: float) -> None:
        self.log_density, self.lattice, self.tail = log_density, lattice, tail

    @classmethod
    def of(cls, log_density: LogDensity, bracket: Any, tail: float) -> "Tabulated":
        orders = np.unique([0, moment_order(tail)])[:, None]
        return cls(log_density, integrate(lambda x: log_density(x) + orders * x, bracket), tail)

    def _mean(self) -> float:
        return float(self.lattice.weights @ np.exp(self.lattice.x))

    def _std(self) -> float:
        return float(np.sqrt(self.lattice.weights @ (np.exp(self.lattice.x) - self._mean()) ** 2))

    @cached_property
    def _table(self) -> tuple[Array, Array, Array]:
        """x, the CDF and its slope per cell, by the trapezoid rule with its end correction."""
        step, index = self.lattice.finer(16, with_neighbours(self.lattice.weights > 1e-14))
        values = self.log_density(step * index)
        slope = np.exp(values - values.max())
        cdf = np.maximum.accumulate(np.cumsum(slope) - slope / 2 - np.gradient(slope) / 12)
        return step * index, cdf / slope.sum(), slope / slope.sum()

    def log_quantile(self, level: Any) -> Any:
        x, cdf, slope = self._table
        cell = np.clip(np.searchsorted(cdf, level) - 1, 0, len(x) - 2)
        rise = np.maximum(cdf[cell + 1] - cdf[cell], 1e-300)
        share, left, right = (level - cdf[cell]) / rise, slope[cell] / rise, slope[cell + 1] / rise
        t = np.clip(share, 0, 1)
        for _ in range(2):  # Newton's method on the cell's cubic
            c2, c3 = 3 - 2 * left - right, left + right - 2
            gradient = np.maximum(left + t * (2 * c2 + 3 * c3 * t), 1e-3)
            t = np.clip(t - (t * (left + t * (c2 + t * c3)) - share) / gradient, 0, 1)
        return x[cell] + t * (x[cell + 1] - x[cell])

    def quantile(self, level: Any) -> Any:
        return np.exp(self.log_quantile(level))


def interpolated(log_density: LogDensity, step: float) -> LogDensity:
    """A costly log density, from polynomials through the ten nearest multiples of `step`."""
    offsets = np.arange(-4, 6)
    lagrange = np.linalg.inv(np.vander(offsets))

    def at(x: Array) -> Array:
        cell, fraction = np.divmod(x / step, 1)
        index, place = np.unique(cell[:, None] + offsets, return_inverse=True)
        return np.vecdot(
            np.vander(fraction, len(offsets)) @ lagrange,
            log_density(step * index.astype(float))[place],
        )

    return at


def integrate_out(joint: Joint, over: Lattice, probes: Array, weights: Array) -> LogDensity:
    """x ↦ log ∫ exp joint(y)(x) dy, where `over` is a lattice for the marginal of y.

    Given x, y may be far narrower than its marginal. So `over` only locates it, and the step is
    cut there until the integral is resolved at the `probes`: typical x, with their `weights`.
    """
    coarse = joint(over.x)

    def integrands(x: Array, times: int) -> Iterator[tuple[Array, np.ndarray]]:
        for block in np.array_split(x[:, None], 1 + len(x) // 64):
            step, index = over.finer(times, with_neighbours(_non_negligible(coarse(block))))
            yield joint(step * index)(block), index

    def resolved(times: int) -> bool:
        errors = [
            np.abs(special.softmax(values, axis=1) @ (1 - 2 * (index & 1)))
            - 1e-14 * abs(values.max())
            for values, index in integrands(probes, times)
        ]
        return bool(weights @ np.concatenate(errors) < 1e-5)

    times = next((2**power for power in range(11) if resolved(2**power)), 2**11)
    return lambda x: np.concatenate([log_sum_exp(values) for values, _ in integrands(x, times)])

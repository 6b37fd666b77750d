"""Mixtures of Normal or Student t distributions. A closed form is the case of one node."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy import special

from twinreg.common.types import Array

_BLOCK_CELLS = 1 << 13
_NEGLIGIBLE_WEIGHT = 1e-13


@dataclass(frozen=True, eq=False)
class Mixture:
    """P quantities, each distributed as Σ_j weights_j · (loc_j + scale_j · t_df).

    Attributes:
        weights: (J,), summing to 1; or (J, S) if there is a `stretch`.
        loc, scale: (P, J).
        stretch: (J, S). Splits each node into S, whose scales are multiplied by it.
        tail: for each quantity, the order from which its moments do not exist.
    """

    weights: Array
    loc: Array
    scale: Array
    df: float = math.inf
    stretch: Array | None = None
    tail: Array | float = math.inf

    @cached_property
    def _centre(self) -> Array:
        weights = self.weights if self.stretch is None else self.weights.sum(axis=1)
        heaviest = self.loc[:, weights.argmax()]
        return heaviest + weights @ (self.loc.T - heaviest)

    @cached_property
    def mean(self) -> Array:
        return np.where(np.minimum(self.tail, self.df) > 1, self._centre, np.nan)

    @cached_property
    def sd(self) -> Array:
        """√(E[variance] + Var[mean]) over the nodes."""
        weights, within = second_moments(self.weights, self.stretch, self.df)
        variance = within @ self.scale.T**2 + weights @ (self.loc.T - self._centre) ** 2
        return np.where(np.minimum(self.tail, self.df) > 2, np.sqrt(variance), np.inf)

    def above(self, thresholds: Array) -> Array:
        return replace(self, loc=self.loc - thresholds[:, None]).above_zero()

    def above_zero(self) -> Array:
        cdf_and_pdf = self._standard()
        parts = []
        for weights, loc, scale in self._blocks():
            with np.errstate(divide="ignore", invalid="ignore"):
                z = loc / scale
            z[np.isnan(z)] = -np.inf  # A point mass at 0
            parts.append(weights @ cdf_and_pdf(z)[0])
        return np.clip(np.concatenate(parts), 0, 1)

    def quantiles(self, levels: Sequence[float]) -> Array:
        """(levels, quantities). Upper ones are found by reflection, for accuracy."""
        sign = np.where(np.asarray(levels) > 0.5, -1.0, 1.0)[:, None]
        lower = np.minimum(levels, 1 - np.asarray(levels))
        standard = special.ndtri(lower) if self.df == math.inf else special.stdtrit(self.df, lower)
        cdf_and_pdf = self._standard()
        parts = []
        for weights, loc, scale in self._blocks():
            found = _invert(
                cdf_and_pdf,
                weights,
                (sign * loc[:, None]).reshape(len(weights), -1),
                np.tile(scale, len(sign)),
                np.repeat(lower, loc.shape[1]),
                np.repeat(standard, loc.shape[1]),
            )
            parts.append(sign * found.reshape(len(sign), -1))
        return np.concatenate(parts, axis=1)

    def _blocks(self) -> Iterator[tuple[Array, Array, Array]]:
        """The weights of the nodes that matter, and (node, quantity) blocks of loc and scale."""
        kept = np.nonzero(self.weights > _NEGLIGIBLE_WEIGHT)
        stretch = 1.0 if self.stretch is None else self.stretch[kept][:, None]
        size = max(1, _BLOCK_CELLS // len(kept[0]))
        for start in range(0, max(1, len(self.loc)), size):
            some = kept[0], slice(start, start + size)
            yield self.weights[kept], self.loc.T[some], self.scale.T[some] * stretch

    def _standard(self) -> Callable[[Array], tuple[Array, Array]]:
        if self.df < math.inf and (self.weights.size == 1 or self.loc.size < 4_000):
            return lambda z: _student(z, self.df)
        return standard_cdf_and_pdf(self.df)


def second_moments(weights: Array, stretch: Array | None, df: float) -> tuple[Array, Array]:
    """Each node's weight, and that weight times the node's variance at scale 1."""
    if stretch is not None:
        return weights.sum(axis=1), (weights * stretch**2).sum(axis=1)
    return weights, weights * (1 + 2 / (df - 2) if df > 2 else 1.0)


def _invert(
    cdf_and_pdf: Callable[[Array], tuple[Array, Array]],
    weights: Array,
    loc: Array,
    scale: Array,
    level: Array,
    standard: Array,
) -> Array:
    """Newton's method on the CDF, kept between the nodes' own quantiles by bisection."""
    own = loc + standard * scale
    low, high = own.min(axis=0), own.max(axis=0)
    x = np.clip(weights @ own, low, high)
    found, todo = x.copy(), np.arange(len(x))
    active, last_gap = (low < high) & (scale[0] > 0), np.full(len(x), np.inf)
    for _ in range(400):
        if not active.any():
            break
        if not active.all():
            state: tuple[np.ndarray, ...] = todo, x, low, high, level, last_gap, loc, scale
            todo, x, low, high, level, last_gap, loc, scale = (part[..., active] for part in state)
        cdf, pdf = cdf_and_pdf((x - loc) / scale)
        gap = weights @ cdf - level
        low, high = np.where(gap < 0, x, low), np.where(gap > 0, x, high)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            newton = x - gap / (weights @ (pdf / scale))
        inside, gap = (newton >= low) & (newton <= high), np.abs(gap)
        close = inside & (gap < 1e-5 * level)  # The step squares this error.
        better = np.where(close | (inside & (gap < 0.7 * last_gap)), newton, (low + high) / 2)
        active, x, last_gap = ~close & (better != x), better, gap
        found[todo] = x
    return found


@np.errstate(over="ignore")
def _normal(z: Array) -> tuple[Array, Array]:
    return special.ndtr(z), np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


@np.errstate(over="ignore")
def _student(z: Array, df: float) -> tuple[Array, Array]:
    return special.stdtr(df, z), np.exp(student_log_density(z * z / df, df)) / math.sqrt(df)


def student_log_density(square: Array, df: float) -> Array:
    """The log density of t_df/√df at a point with this square."""
    constant = math.log(special.poch(df / 2, 0.5)) - 0.5 * math.log(math.pi)
    return constant - (df + 1) / 2 * np.log1p(square)


@lru_cache(maxsize=8)
def standard_cdf_and_pdf(df: float) -> Callable[[Array], tuple[Array, Array]]:
    """Student's CDF from cubic pieces, to about 1e-12, and many times faster than `stdtr`."""
    if df == math.inf:
        return _normal
    limit, cells = 12.0, 3072
    step = 2 * limit / cells
    cdf, pdf = _student(np.linspace(-limit, limit, cells + 1), df)
    rise, left, right = np.diff(cdf), step * pdf[:-1], step * pdf[1:]
    c2, c3 = 3 * rise - 2 * left - right, left + right - 2 * rise
    light_tails = cdf[0] < 1e-15

    def cdf_and_pdf(z: Array) -> tuple[Array, Array]:
        position = np.clip((z + limit) / step, 0, cells - 1e-9)
        cell = position.astype(np.intp)
        t = position - cell
        slope, cubic = left.take(cell), c3.take(cell) * t
        quadratic = c2.take(cell) + cubic
        values = (
            cdf.take(cell) + t * (slope + t * quadratic),
            (slope + t * (2 * quadratic + cubic)) / step,
        )
        if not light_tails and (far := np.abs(z) > limit).any():
            values[0][far], values[1][far] = _student(z[far], df)
        return values

    return cdf_and_pdf

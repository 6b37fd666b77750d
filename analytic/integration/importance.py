"""Importance sampling, for more dimensions than a lattice can cover.

The proposal is a Gaussian copula whose margins and correlations are fitted to earlier weighted
points, one for each mode. The points are quasi-random, so errors are usually below those reported.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from twinreg.common.progress import progress
from twinreg.common.types import Array

from ..exact.quadrature import log_sum_exp
from ..marginals import Marginal
from .integral import Function, Integral, Weighted
from .laplace_approximation import LogDensity, Peak

TARGET_SIZE = 4000
_MAX_POINTS = 400_000
_MAX_ROUNDS = 12
_KNOTS = np.array([-1.8, -0.9, 0.0, 0.9, 1.8])
# A margin's score z becomes z + _HEAVIER·z³, so that the proposal's tails cover the target's.
_HEAVIER = 0.015


@dataclass(frozen=True, eq=False)
class _Copula:
    """Correlated normal scores, each mapped piecewise linearly through its margin's quantiles.

    Attributes:
        root: the Cholesky factor of the scores' correlation matrix.
        quantiles: at the scores `_KNOTS`, as (coordinate, knot).
    """

    root: Array
    quantiles: Array

    @staticmethod
    def fitted(v: Array, weights: Array) -> "_Copula":
        scores, quantiles = np.empty_like(v), []
        for j, column in enumerate(v.T):
            order, cdf = _weighted_cdf(column, weights)
            scores[order, j] = special.ndtri(cdf.clip(1e-4, 1 - 1e-4))
            quantiles.append(np.interp(special.ndtr(_KNOTS), cdf, column[order]))
        cov = np.atleast_2d(np.cov(scores.T, aweights=weights))
        root = np.linalg.cholesky(cov + 1e-6 * np.eye(len(cov)))
        return _Copula(root / np.linalg.norm(root, axis=1)[:, None], np.array(quantiles))

    def map(self, normals: Array) -> tuple[Array, Array]:
        """Points, and their log density, from independent standard normals."""
        z = normals @ self.root.T
        scores = z * (1 + _HEAVIER * z * z)
        piece = np.searchsorted(_KNOTS[1:-1], scores)
        which = np.arange(len(self.root)), piece
        slopes = (np.diff(self.quantiles) / np.diff(_KNOTS))[which]
        log_jacobian = np.log(slopes * (1 + 3 * _HEAVIER * z * z) * np.diag(self.root))
        log_density = -(normals * normals + math.log(2 * math.pi)) / 2 - log_jacobian
        return self.quantiles[which] + slopes * (scores - _KNOTS[piece]), log_density.sum(axis=1)


class _Region:
    """The points that are nearer to one mode than to any other, with a proposal fitted to them.

    Attributes:
        efficiency: the effective sample size per proposed point.
        log_mass: a rough logarithm of the density's integral here.
    """

    def __init__(
        self, log_density: LogDensity, peak: Peak, peaks: Sequence[Peak], rng: np.random.Generator
    ) -> None:
        self._log_density, self._peak, self._peaks, self._rng = log_density, peak, peaks, rng
        self._proposal = _Copula(peak.root / peak.sd[:, None], 1.2 * np.outer(peak.sd, _KNOTS))
        self.efficiency, pilot = 0.0, max(1000, 25 * len(peak.mode) ** 2)
        for _ in range(_MAX_ROUNDS):
            x, log_weights = self.weighted(pilot)
            before, self.efficiency = self.efficiency, _effective_size(log_weights) / pilot
            self.log_mass = float(log_sum_exp(log_weights)) - math.log(pilot)
            while _effective_size(log_weights) < pilot / 8:
                log_weights *= 0.8  # Tempering stops a few large weights collapsing the proposal.
            self._proposal = _Copula.fitted(peak.v(x), special.softmax(log_weights))
            if self.efficiency > 0.5 or 0.15 < self.efficiency < 1.15 * before:
                break

    def propose(self, normals: Array) -> tuple[Array, Array]:
        """Points x, and their log density. Outside the region it is inf, for a weight of 0."""
        v, log_proposal = self._proposal.map(normals)
        x = self._peak.x(v)
        distances = [np.vecdot(x - peak.mode, x - peak.mode) for peak in self._peaks]
        inside = np.argmin(distances, axis=0) == self._peaks.index(self._peak)
        return x, np.where(inside, log_proposal - self._peak.log_jacobian(v), np.inf)

    def weighted(self, count: int) -> tuple[Array, Array]:
        uniforms = _quasi_random(count, len(self._peak.mode), self._rng)
        x, log_proposal = self.propose(special.ndtri(uniforms))
        log_weights = self._log_density(x) - log_proposal
        return x, np.maximum(log_weights, log_weights.max() - 700)


class ImportanceSample(Integral):
    """Weighted points that are worth `TARGET_SIZE` independent draws, if `_MAX_POINTS` suffice.

    Each mode has a region, which gets a share of the points. The first of `peaks` has most mass.
    """

    method = "importance sampling"

    def __init__(self, log_density: LogDensity, peaks: Sequence[Peak], seed: int) -> None:
        super().__init__(log_density, peaks[0])
        size, rng = len(self.peak.mode), np.random.default_rng([seed, 7])
        self._regions = [_Region(log_density, peak, peaks, rng) for peak in peaks]
        # A mode of little mass is oversampled: being far from the mean, it adds to the variance.
        self._shares = special.softmax([region.log_mass / 2 for region in self._regions])
        self._shares = (self._shares + 0.05) / (1 + 0.05 * len(peaks))
        x, log_weights = np.empty((0, size)), np.empty(0)
        self.effective_size, efficiency = 0.0, self._regions[0].efficiency
        with progress("Integrating over the hyperparameters", TARGET_SIZE) as advance:
            while (missing := TARGET_SIZE - self.effective_size) > 0 and len(x) < _MAX_POINTS:
                count = int(min(1.1 * missing / efficiency + 200, _MAX_POINTS / 8))
                more = self._from_each(count, _Region.weighted, -1)
                x, log_weights = np.vstack([x, more[0]]), np.append(log_weights, more[1])
                self.effective_size = _effective_size(log_weights)
                efficiency = self.effective_size / len(x)
                advance(missing - (TARGET_SIZE - self.effective_size))
        self.log_total = float(log_sum_exp(log_weights)) - math.log(len(x))
        usable = log_weights > log_weights.max() - 100
        # x is kept to the last bit, so that a density can recognise the points that it has seen.
        self.x, self.weights = x[usable], special.softmax(log_weights[usable])
        self.v = self.peak.v(self.x)

    def _from_each(
        self, count: int, sample: Callable[[_Region, int], tuple[Array, Array]], power: int
    ) -> tuple[Array, Array]:
        """About `count` points from all the regions, with the logarithms that `sample` gives.

        Each logarithm gains power·log(its region's share of the points). So `power` is 1 for the
        proposal's density, and −1 for an importance weight.
        """
        counts = np.ceil(count * self._shares).astype(int)
        x, logs = map(np.concatenate, zip(*map(sample, self._regions, counts), strict=True))
        return x, logs + power * np.log(counts / counts.sum()).repeat(counts)

    def marginal(self, function: Function, direction: Array, tail: float) -> Marginal:
        order, cdf = _weighted_cdf(values := function(self.x), self.weights)
        return Weighted(values, self.weights, values[order], cdf, tail)

    def propose(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        def sample(region: _Region, count: int) -> tuple[Array, Array]:
            return region.propose(rng.standard_normal((count, len(self.peak.mode))))

        x, log_proposal = self._from_each(count, sample, 1)
        return (v := self.peak.v(x)), log_proposal + self.peak.log_jacobian(v)


def _quasi_random(count: int, size: int, rng: np.random.Generator) -> Array:
    """Richtmyer's sequence, the multiples of √prime modulo 1, at a random shift."""
    numbers = range(2, 8 * size + 2)
    primes = [k for k in numbers if all(k % j for j in range(2, math.isqrt(k) + 1))][:size]
    return (np.outer(np.arange(count), np.sqrt(primes)) + rng.random(size)) % 1


def _effective_size(log_weights: Array) -> float:
    weights = special.softmax(log_weights)
    return float(1 / (weights @ weights))


def _weighted_cdf(values: Array, weights: Array) -> tuple[np.ndarray, Array]:
    """The order of the values, and the CDF at the middle of each one's step."""
    order = np.argsort(values)
    return order, np.cumsum(weights[order]) - weights[order] / 2

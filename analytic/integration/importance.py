"""Importance sampling, for more dimensions than a lattice can cover.

The proposal is a Gaussian copula whose margins and correlations are fitted to earlier weighted
points. The points are quasi-random, so errors are usually below those that are reported.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from twinreg.common.errors import warn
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
    """Correlated normal scores, each mapped by a broken line through its margin's quantiles.

    Attributes:
        root: of the scores' correlation matrix.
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


class ImportanceSample(Integral):
    """Weighted points that are worth `TARGET_SIZE` independent draws, or else it warns."""

    method = "importance sampling"

    def __init__(self, log_density: LogDensity, peak: Peak, seed: int) -> None:
        super().__init__(log_density, peak)
        size, self._rng = len(peak.mode), np.random.default_rng([seed, 7])
        self._proposal = _Copula(peak.root / peak.sd[:, None], 1.2 * np.outer(peak.sd, _KNOTS))
        efficiency = self._adapt(pilot=max(1000, 25 * size**2))
        v, log_weights = np.empty((0, size)), np.empty(0)
        self.effective_size = 0.0
        with progress("Integrating over the hyperparameters", TARGET_SIZE) as advance:
            while (missing := TARGET_SIZE - self.effective_size) > 0 and len(v) < _MAX_POINTS:
                more = self._weighted(int(min(1.1 * missing / efficiency + 200, _MAX_POINTS / 8)))
                v, log_weights = np.vstack([v, more[0]]), np.append(log_weights, more[1])
                self.effective_size = _effective_size(log_weights)
                efficiency = self.effective_size / len(v)
                advance(missing - (TARGET_SIZE - self.effective_size))
        self.log_total = float(log_sum_exp(log_weights)) - math.log(len(v))
        usable = log_weights > log_weights.max() - 100
        self.v, self.weights = v[usable], special.softmax(log_weights[usable])
        if self.effective_size < TARGET_SIZE:
            warn(
                f"The {size} hyperparameters are hard to integrate over: {len(v):,} points are "
                f"worth only {self.effective_size:,.0f} independent draws. See mcse, or simplify "
                "the model, as with (x || g)."
            )

    def _adapt(self, pilot: int) -> float:
        """Refit the proposal until that gains little. Gives the effective share of its points."""
        efficiency = 0.0
        for _ in range(_MAX_ROUNDS):
            v, log_weights = self._weighted(pilot)
            before, efficiency = efficiency, _effective_size(log_weights) / pilot
            while _effective_size(log_weights) < pilot / 8:
                log_weights *= 0.8  # Flattened, a few heavy points cannot collapse the proposal.
            self._proposal = _Copula.fitted(v, special.softmax(log_weights))
            if efficiency > 0.5 or 0.15 < efficiency < 1.15 * before:
                break
        return efficiency

    def _weighted(self, count: int) -> tuple[Array, Array]:
        normals = special.ndtri(_quasi_random(count, len(self.peak.mode), self._rng))
        v, log_proposal = self._proposal.map(normals)
        log_weights = self.peak.log_density(self.log_density, v) - log_proposal
        return v, np.maximum(log_weights, log_weights.max() - 700)

    def marginal(self, function: Function, direction: Array, tail: float) -> Marginal:
        order, cdf = _weighted_cdf(values := function(self.x), self.weights)
        return Weighted(values, self.weights, values[order], cdf, tail)

    def propose(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self._proposal.map(rng.standard_normal((count, len(self.peak.mode))))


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

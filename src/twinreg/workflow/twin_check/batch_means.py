"""Estimates from Markov chains, with Monte Carlo errors by the method of batch means."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from twinreg.common.types import Array

_SHORTEST_BATCH = 25
_MAX_BATCHES = 200


class Estimate(NamedTuple):
    """Values, and the variances of their Monte Carlo errors."""

    value: Array
    variance: Array


def ranks(values: Array) -> Array:
    """Each column of (draw, quantity) as ranks, spread evenly over (−½, ½)."""
    order = np.argsort(np.ascontiguousarray(values.T), axis=1)
    result = np.empty(order.shape)
    np.put_along_axis(result, order, (np.arange(len(values)) + 0.5) / len(values) - 0.5, axis=1)
    return result.T


def effective_sizes(chains: Array) -> tuple[float, float]:
    """The smallest effective sample size in (chain, draw, quantity), for location and for scale.

    Both come from ranks, so they exist for any tails. Chains that differ lower them.
    """
    pooled = chains.reshape(-1, chains.shape[-1])
    if chains.shape[1] < 8 or not np.isfinite(pooled).all() or not np.ptp(pooled, axis=0).all():
        return 0.0, 0.0
    scores = ranks(pooled).reshape(chains.shape)
    location, scale = (
        float(array_stats.ess(x, chain_axis=0, draw_axis=1, method="mean").min())
        for x in (scores, np.abs(scores))
    )
    return location, scale


@dataclass(frozen=True)
class Batches:
    """A partition of `size` draws, chain after chain, into nearly independent batches.

    Attributes:
        autocorrelation_time: the number of draws per effective draw, at worst.
    """

    size: int
    autocorrelation_time: float

    @cached_property
    def count(self) -> int:
        length = max(_SHORTEST_BATCH, 8 * self.autocorrelation_time)
        return int(np.clip(self.size // length, 2, _MAX_BATCHES))

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.arange(self.count + 1) * self.size // self.count

    def _variance(self, squares: Array) -> Array:
        """The variance of an overall mean, from the squares of each batch's sum of deviations."""
        # Batch means miss the correlation between batches: about autocorrelation time/2·length.
        missed = 1 + self.autocorrelation_time * self.count / self.size
        return squares * missed * self.count / (self.count - 1) / self.size**2

    def mean(self, values: Array) -> Estimate:
        """The mean of each column of (draw, quantity)."""
        mean = values.mean(axis=0)
        sums = np.add.reduceat(values - mean, self._edges[:-1], axis=0)
        return Estimate(mean, self._variance(np.sum(sums**2, axis=0)))

    def log_sd(self, values: Array) -> Estimate:
        sd = values.std(axis=0)
        return Estimate(
            np.log(sd), self.mean(((values - values.mean(axis=0)) / sd) ** 2).variance / 4
        )

    def correlation(self, values: Array, pairs: tuple[np.ndarray, ...]) -> Estimate:
        """Fisher's atanh ρ for pairs of columns. A draw moves ρ by x_i x_j − ρ(x_i² + x_j²)/2."""
        x = values - values.mean(axis=0)
        x /= math.sqrt(self.size) * x.std(axis=0)
        rho, squares = x.T @ x, np.zeros((x.shape[1],) * 2)
        for batch in np.split(x, self._edges[1:-1]):
            products = batch.T @ batch
            half = np.diag(products) / 2
            products -= rho * np.add.outer(half, half)
            squares += products**2
        value, jacobian = fisher(rho[pairs])
        return Estimate(value, self._variance(squares[pairs]) * (self.size / jacobian) ** 2)


def fisher(rho: Array) -> tuple[Array, Array]:
    """atanh ρ and 1 − ρ², with ρ kept short of ±1 by more than its rounding error."""
    rho = np.clip(rho, -1 + 1e-15, 1 - 1e-15)
    return np.arctanh(rho), 1 - rho**2

"""What the exact and the sampled Laplace posteriors share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from twinreg.common.threads import in_parallel
from twinreg.common.types import Array

from ..solution import Solution
from .reduced import Reduced

_BLOCK_CELLS = 1 << 18


@dataclass(frozen=True, eq=False)
class Empirical:
    """Quantities whose moments are given, and whose quantiles are read from draws.

    Attributes:
        standardised: draws of (quantity − centre)/width as (quantity, draw), for a slice of them.
        tail: for each quantity, the order from which its moments do not exist.
    """

    centre: Array
    width: Array
    tail: Array
    standardised: Callable[[slice], np.ndarray]
    draws: int

    @property
    def mean(self) -> Array:
        return np.where(self.tail > 1, self.centre, np.nan)

    @property
    def sd(self) -> Array:
        return np.where(self.tail > 2, self.width, np.inf)

    def quantiles(self, levels: Sequence[float]) -> Array:
        places = np.clip(np.asarray(levels) * self.draws - 0.5, 0, self.draws - 1)
        below, above = np.floor(places).astype(int), np.ceil(places).astype(int)

        def of_block(some: slice) -> Array:
            values = self.standardised(some)
            values.sort()  # Vectorised, and so quicker than a partition.
            return values[:, below] + (places - below) * (values[:, above] - values[:, below])

        return self.centre + self.width * self._by_block(of_block).T

    def above_zero(self) -> Array:
        def of_block(some: slice) -> Array:
            spread = self.standardised(some) * self.width[some, None]
            return np.mean(spread > -self.centre[some, None], axis=1)

        return self._by_block(of_block)

    def _by_block(self, work: Callable[[slice], Array]) -> Array:
        size = max(1, _BLOCK_CELLS // self.draws)
        starts = range(0, max(1, len(self.centre)), size)
        return np.concatenate(in_parallel(work, (slice(at, at + size) for at in starts)))


class LaplaceSolution(Solution):
    """From the posterior of x and σ to that of the coefficients and of predictions."""

    reduced: Reduced

    @property
    @abstractmethod
    def centre(self) -> Array:
        """E x."""

    @property
    @abstractmethod
    def noise_variance(self) -> float:
        """E σ²."""

    @abstractmethod
    def spread(self, loadings: Array) -> Array:
        """loadings·S, where SSᵀ is the covariance of x."""

    @property
    @abstractmethod
    def sample(self) -> tuple[Array, Array]:
        """Draws of x and σ that stand for the posterior in a predictive band."""

    @cached_property
    def cov(self) -> Array:
        reduced = self.reduced
        root = self.spread(reduced.change(np.eye(len(self.centre))).T)
        cov = root @ root.T
        cov[np.ix_(reduced.free, reduced.free)] += self.noise_variance * (
            reduced.noise @ reduced.noise.T
        )
        missing = np.flatnonzero(np.isinf(self.coefficients.sd))
        cov[missing], cov[:, missing] = np.nan, np.nan
        cov[missing, missing] = np.inf
        return cov

    def mode(self, sigma: float, scale: float) -> Array:
        from ..penalised.lasso import solve_lasso

        reduced = self.reduced
        problem, A, z = reduced.problem, reduced.A / sigma, reduced.z / sigma
        lam = np.full(A.shape[1], 2 / problem.prior.multiplier(sigma, scale))
        if reduced.gaussians:
            A, z, lam[0] = np.vstack([np.eye(1, len(lam)), A]), np.r_[0.0, z], 0.0
        return reduced.coefficients(solve_lasso(A, z, lam).coef)

    def predict(self, H: Array, weights: Array) -> tuple[Empirical, Empirical]:
        if self.reduced.problem.has_intercept:
            H = np.column_stack([np.ones(len(H)), H])
        base, loadings, free = self.reduced.along(H)
        centre, variance = base + loadings @ self.centre, self.variance(loadings)

        def with_noise(noise: Array) -> Empirical:
            width = np.sqrt(variance + self.noise_variance * noise**2)
            scaled = np.column_stack([loadings, noise]) / np.where(width > 0, width, 1.0)[:, None]
            tail, table = self.tail(loadings, noise), self._table
            return Empirical(
                centre,
                width,
                tail,
                lambda some: (scaled[some] @ table).astype(np.float32),
                table.shape[1],
            )

        return with_noise(free), with_noise(np.sqrt(free**2 + 1 / weights))

    def variance(self, loadings: Array) -> Array:
        """Of each combination of x."""
        return np.sum(self.spread(loadings) ** 2, axis=1)

    def tail(self, loadings: Array | None = None, noise: Array | float = 0.0) -> Array:
        """The order from which loadingsᵀx + σ·noise·e has no moments; by default, each x_j."""
        tails = self.reduced.problem.tails
        tail = np.full(len(self.centre if loadings is None else loadings), tails.seen)
        if tails.unseen <= 2:
            tail[self.reduced.unseen(loadings)] = min(tails.seen, tails.unseen)
        if loadings is not None:
            tail[~loadings.any(axis=1)] = np.inf
        elif self.reduced.gaussians:
            tail[0] = np.inf
        return np.where(noise > 0, np.minimum(tail, tails.sigma), tail)

    @cached_property
    def _table(self) -> Array:
        """Rows of draws: of each x_j less its mean, and last of σ·e, with e spread evenly."""
        x, sigma = self.sample
        order = np.argsort(sigma, kind="stable")
        noise = sigma[order] * special.ndtri(even_levels(len(sigma), (math.sqrt(5) - 1) / 2))
        return np.vstack([(x[order] - self.centre).T, noise])


def even_levels(count: int, turn: float) -> Array:
    """(i + ½)/count for each i, in the well-mixed order of the multiples of an irrational."""
    return (np.argsort(np.argsort(np.arange(count) * turn % 1)) + 0.5) / count

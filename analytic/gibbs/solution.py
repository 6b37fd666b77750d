"""What the exact and the sampled posteriors of a `Reduced` problem share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from scipy import special

from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from ..order_statistics import places_of_ranks
from ..psis import reweigh, reweigh_in_two_stages, scaled_draws
from ..solution import LOO_DRAWS, LeftOut, Solution, without_missing_moments
from .reduced import Reduced

_BLOCK_CELLS = 1 << 18
# Fewer draws than this, over all the quantities, are sorted in less time than Numba takes to load.
_MAX_SORTED = 1 << 23
_LOO_CHAINS = 4
# Leave-one-out has two stages past this many rows, and this many for each coefficient.
_TALL_ROWS, _TALL_RATIO = 10_000, 200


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
    _quantiles: dict[float, Array] = field(default_factory=dict, init=False, repr=False)

    @property
    def mean(self) -> Array:
        return np.where(self.tail > 1, self.centre, np.nan)

    @property
    def sd(self) -> Array:
        return np.where(self.tail > 2, self.width, np.inf)

    def quantiles(self, levels: Sequence[float]) -> Array:
        if new := [level for level in levels if level not in self._quantiles]:
            self._quantiles.update(zip(new, self._read_quantiles(new), strict=True))
        return np.array([self._quantiles[level] for level in levels])

    def _read_quantiles(self, levels: Sequence[float]) -> Array:
        places = np.clip(np.asarray(levels) * self.draws - 0.5, 0, self.draws - 1)
        neighbours = np.array([np.floor(places), np.ceil(places)], np.intp)
        ranks = np.unique(neighbours)
        below, above = np.searchsorted(ranks, neighbours)

        def of_block(some: slice) -> Array:
            values = self.standardised(some)
            if self.draws * len(self.centre) > _MAX_SORTED:
                values = np.take_along_axis(values, places_of_ranks(values, ranks), axis=1)
            else:
                values = np.sort(values)[:, ranks]
            return values[:, below] + places % 1 * (values[:, above] - values[:, below])

        return self.centre + self.width * self._by_block(of_block).T

    def above(self, thresholds: Array) -> Array:
        def of_block(some: slice) -> Array:
            deviations = self.standardised(some) * self.width[some, None]
            return np.mean(deviations > (thresholds - self.centre)[some, None], axis=1)

        return self._by_block(of_block)

    def above_zero(self) -> Array:
        return self.above(np.zeros(len(self.centre)))

    def _by_block(self, work: Callable[[slice], Array]) -> Array:
        size = max(1, _BLOCK_CELLS // self.draws)
        starts = range(0, max(1, len(self.centre)), size)
        return np.concatenate(in_parallel(work, (slice(at, at + size) for at in starts)))


class ReducedSolution(Solution):
    """From the posterior of x and σ to that of the coefficients and of predictions."""

    reduced: Reduced

    @property
    def problem(self) -> Problem:
        return self.reduced.problem

    @property
    @abstractmethod
    def centre(self) -> Array:
        """E x."""

    @property
    @abstractmethod
    def noise_variance(self) -> float:
        """E σ²."""

    @abstractmethod
    def covariance_root(self, loadings: Array) -> Array:
        """loadings·S, where SSᵀ is the covariance of x."""

    @property
    @abstractmethod
    def sample(self) -> tuple[Array, Array]:
        """Representative draws of x and σ, for the quantiles of predictions."""

    @cached_property
    def cov(self) -> Array:
        reduced = self.reduced
        root = self.covariance_root(reduced.change(np.eye(len(self.centre))).T)
        cov = root @ root.T
        cov[np.ix_(reduced.free, reduced.free)] += self.noise_variance * (
            reduced.noise @ reduced.noise.T
        )
        return without_missing_moments(cov, self.coefficients.sd)

    def leave_one_out(
        self, chunks: Callable[[], Iterable[Rows]], seed: int = 0, pit: bool = False
    ) -> LeftOut:
        """By Pareto-smoothed importance sampling."""
        draws, parts = self.draw(_LOO_CHAINS, LOO_DRAWS // _LOO_CHAINS, seed), []
        beta = draws.beta.reshape(LOO_DRAWS, -1)
        beta = np.pad(beta, [(0, 0), (int(not self.problem.has_intercept), 0)])
        tall = self.problem.stats.n > max(_TALL_ROWS, _TALL_RATIO * beta.shape[1])
        method = reweigh_in_two_stages if tall else reweigh
        work = partial(method, scaled_draws(beta, draws.sigma.ravel()), calibration=pit)
        with progress("Leaving out each row", self.problem.stats.n) as advance:
            for batch in (batch for chunk in chunks() for batch in chunk.blocks(8192)):
                parts += in_parallel(work, batch.blocks(512 if tall else 128))
                advance(len(batch))
        return LeftOut(*np.concatenate(parts, axis=1))

    def _combinations(self, C: Array, noises: Sequence[Array]) -> list[Empirical]:
        base, loadings, free = self.reduced.combination_terms(C)
        centre, variance = base + loadings @ self.centre, self.variance(loadings)

        def with_noise(noise: Array) -> Empirical:
            width = np.sqrt(variance + self.noise_variance * noise**2)
            scaled = np.column_stack([loadings, noise]) / np.where(width > 0, width, 1.0)[:, None]
            tail, table = self.tail(loadings, noise), self._centred_draws
            return Empirical(
                centre,
                width,
                tail,
                lambda some: (scaled[some] @ table).astype(np.float32),
                table.shape[1],
            )

        return [with_noise(np.sqrt(free**2 + noise)) for noise in noises]

    def variance(self, loadings: Array) -> Array:
        """The posterior variance of each combination loadingsᵀx."""
        return np.sum(self.covariance_root(loadings) ** 2, axis=1)

    def tail(self, loadings: Array | None = None, noise: Array | float = 0.0) -> Array:
        """The order from which loadingsᵀx + σ·noise·e has no moments; by default, each x_j."""
        tails = self.problem.tails
        tail = np.full(len(self.centre if loadings is None else loadings), tails.identified)
        if tails.unidentified <= 2:
            tail[self.reduced.unidentified(loadings)] = min(tails.identified, tails.unidentified)
        if loadings is not None:
            tail[~loadings.any(axis=1)] = np.inf
        else:
            tail[~self.reduced.powers.any(axis=1)] = np.inf
        return np.where(noise > 0, np.minimum(tail, tails.sigma), tail)

    @cached_property
    def _centred_draws(self) -> Array:
        """Draws of each x_j − E x_j by row, and last of σ·e, with e a stratified normal sample."""
        x, sigma = self.sample
        order = np.argsort(sigma, kind="stable")
        noise = sigma[order] * special.ndtri(even_levels(len(sigma), (math.sqrt(5) - 1) / 2))
        return np.vstack([(x[order] - self.centre).T, noise])


def even_levels(count: int, multiplier: float) -> Array:
    """Stratified uniforms (i + ½)/count, ordered as the multiples of `multiplier` mod 1 are."""
    return (np.argsort(np.argsort(np.arange(count) * multiplier % 1)) + 0.5) / count

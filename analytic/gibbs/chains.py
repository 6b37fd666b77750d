"""Markov chains that run the compiled sweep, side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from twinreg.common.progress import progress
from twinreg.common.threads import all_cores, in_parallel, stop_if_abandoned
from twinreg.common.types import Array

from . import sweeps
from .scale_moves import ScalePriors
from .target import Target

_CALL_WORK = 5e8
_CALL_CELLS = 1 << 20


class Record(NamedTuple):
    """x; its mean given v, σ and τ; and (log σ, log κ). Each is (…, draw, entry)."""

    x: Array
    means: Array
    points: Array


@dataclass(eq=False)
class Walker:
    """One chain's x and (log σ, log κ), and the part of the posterior that it may explore."""

    target: Target
    priors: ScalePriors
    state: tuple[Array, Array]
    rng: np.random.Generator

    @property
    def work(self) -> float:
        """The rough cost of a sweep. Unlike seconds, it is the same on every machine."""
        q, k = self.target.columns.shape
        return k * k * (q + k) / 2 + (20 * k + 2000) * q + 2e4

    def walk(self, draws: int, thin: int = 1, done: Callable[[float], object] = float) -> Record:
        """Keep every `thin`th sweep, returning to Python often."""
        most = int(max(1, min(_CALL_WORK / self.work, _CALL_CELLS // len(self.state[0]))))
        kept = self._blank(draws)
        for start in range(0, draws * thin, most):
            stop_if_abandoned()
            count = min(most, draws * thin - start)
            some = self._blank(count)
            self.state = sweeps.run(self.target, self.priors, self.state, self.rng, *some)
            for whole, part in zip(kept, some, strict=True):
                whole[start // thin : (start + count) // thin] = part[(-start - 1) % thin :: thin]
            done(count)
        return kept

    def _blank(self, draws: int) -> Record:
        q = len(self.state[0])
        return Record(*(np.empty((draws, width)) for width in (q, q, 2)))


@dataclass(frozen=True, eq=False)
class Sampler:
    """Chains, each with one walker in every region of (σ, τ). As a rule there is one region.

    Attributes:
        shares: each region's posterior probability.
        share_error: the error of those, as one over the root of an effective sample size.
    """

    chains: Sequence[Sequence[Walker]]
    shares: Sequence[float] = (1.0,)
    share_error: float = 0.0

    def walk(self, draws: int, thin: int = 1) -> Record:
        def of_chain(walkers: Sequence[Walker]) -> Record:
            first, *others = [walker.walk(draws, thin, done) for walker in walkers]
            if others:
                regions = walkers[0].rng.choice(len(walkers), draws, p=self.shares)
                for region, other in enumerate(others, 1):
                    for whole, part in zip(first, other, strict=True):
                        whole[regions == region] = part[regions == region]
            return first

        with progress("Gibbs sampling", draws * thin * len(self.chains) * len(self.shares)) as done:
            return each_chain(of_chain, self.chains)

    def fork(self, chains: int, seed: int) -> "Sampler":
        """Any number of new chains, from where these stand."""
        forks = [
            [replace(walker, rng=rng) for walker in self.chains[i % len(self.chains)]]
            for i, rng in enumerate(np.random.default_rng([seed, 1]).spawn(chains))
        ]
        return replace(self, chains=forks)


def each_chain[T](job: Callable[[T], Record], chains: Sequence[T]) -> Record:
    """The chains' records, stacked. BLAS always has one thread, so that it rounds one way."""
    if len(chains) > 1:
        records = in_parallel(job, chains)
    else:
        with all_cores():
            records = [job(chains[0])]
    return Record(*map(np.stack, zip(*records, strict=True)))

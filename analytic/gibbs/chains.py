"""Markov chains that run the compiled Gibbs sweep in parallel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from twinreg.common.progress import progress
from twinreg.common.threads import all_cores, in_parallel, stop_if_abandoned
from twinreg.common.types import Array

from . import sweeps
from .gaussian_step import Buffers
from .mixing import Mixing
from .scale_moves import ScalePriors
from .target import State, Target, Widths

_CALL_WORK = 5e8
_CALL_CELLS = 1 << 20


class Trace(NamedTuple):
    """Draws of x, of E[x | v, σ, τ], of (log σ, log κ) and of v. Each is (…, draw, entry).

    v has no entries unless it is part of the state.
    """

    x: Array
    means: Array
    points: Array
    v: Array


@dataclass(eq=False)
class Chain:
    """One Markov chain. `priors` may bound its scales."""

    target: Target
    mixing: Mixing
    widths: Widths
    priors: ScalePriors
    state: State
    rng: np.random.Generator

    @property
    def work(self) -> float:
        """Approximate operations per sweep. Unlike seconds, they do not depend on the machine."""
        target, (q, k) = self.target, self.target.columns.shape
        factorisations = 4 if len(target.collapsed_moves) and not target.proportional else 1
        factorisations += 6 * target.collapsed_variances
        return factorisations * k * k * (q + k) / 2 + target.passes * (20 * k + 2000) * q + 2e4

    def sample(self, draws: int, thin: int = 1, done: Callable[[float], object] = float) -> Trace:
        """Keep every `thin`th sweep. Compiled calls are short, so that Ctrl-C is noticed."""
        per_call = int(max(1, min(_CALL_WORK / self.work, _CALL_CELLS // len(self.state[0]))))
        kept, buffers = self._empty_trace(draws), self._buffers()
        self.state = State(*map(np.copy, self.state))  # Forked chains start from the same arrays.
        for start in range(0, draws * thin, per_call):
            stop_if_abandoned()
            count = min(per_call, draws * thin - start)
            place = Trace(*(whole[start // thin : (start + count) // thin] for whole in kept))
            batch = place if thin == 1 else self._empty_trace(count)
            model = self.target, self.mixing, self.widths, self.priors
            sweeps.run(*model, self.state, buffers, self.rng, *batch)
            if thin > 1:
                for whole, part in zip(place, batch, strict=True):
                    whole[:] = part[(-start - 1) % thin :: thin]
            done(count)
        return kept

    def _buffers(self) -> Buffers | None:
        target, (q, k) = self.target, self.target.columns.shape
        if len(target.gram) and not (len(target.collapsed_moves) or self.mixing.keeps_variances):
            return None
        return np.empty((q, k)), np.zeros((k, k)), np.zeros((k, k))

    def _empty_trace(self, draws: int) -> Trace:
        q = len(self.state[0])
        return Trace(
            *(np.empty((draws, width)) for width in (q, q, 2, q * self.mixing.keeps_variances))
        )


@dataclass(frozen=True, eq=False)
class Sampler:
    """Parallel chains, stratified by mode of (σ, τ). Usually there is only one mode.

    Attributes:
        chains: indexed by [chain][mode].
        mode_weights: each mode's posterior probability.
        weight_error: their Monte Carlo error, 1/√(effective size of the importance sample).
    """

    chains: Sequence[Sequence[Chain]]
    mode_weights: Sequence[float] = (1.0,)
    weight_error: float = 0.0

    @property
    def target(self) -> Target:
        """The one that every chain has."""
        return self.chains[0][0].target

    def retarget(self, **changes: Any) -> None:
        """Change these fields of it."""
        target = self.target._replace(**changes)
        for by_mode in self.chains:
            for chain in by_mode:
                chain.target = target

    def sample(self, draws: int, thin: int = 1) -> Trace:
        """Draws by chain. Each is taken from a mode chosen with its posterior probability."""

        def of_chain(by_mode: Sequence[Chain]) -> Trace:
            first, *others = [chain.sample(draws, thin, done) for chain in by_mode]
            if others:
                modes = by_mode[0].rng.choice(len(by_mode), draws, p=self.mode_weights)
                for mode, other in enumerate(others, 1):
                    for whole, part in zip(first, other, strict=True):
                        whole[modes == mode] = part[modes == mode]
            return first

        total = draws * thin * len(self.chains) * len(self.mode_weights)
        with progress("Gibbs sampling", total) as done:
            return each_chain(of_chain, self.chains)

    def fork(self, chains: int, seed: int) -> "Sampler":
        """A sampler with this many chains, started from the current states."""
        forks = [
            [replace(chain, rng=rng) for chain in self.chains[i % len(self.chains)]]
            for i, rng in enumerate(np.random.default_rng([seed, 1]).spawn(chains))
        ]
        return replace(self, chains=forks)


def each_chain[T](job: Callable[[T], Trace], chains: Sequence[T]) -> Trace:
    """Run `job` on each chain and stack the traces. One BLAS thread keeps rounding repeatable."""
    if len(chains) > 1:
        traces = in_parallel(job, chains)
    else:
        with all_cores():
            traces = [job(chains[0])]
    return Trace(*map(np.stack, zip(*traces, strict=True)))

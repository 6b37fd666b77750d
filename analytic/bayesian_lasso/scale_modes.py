"""Separate modes of (σ, τ): each is sampled on its own and weighted by its evidence.

A prior in conflict with the data gives two modes, between which a chain would seldom move: in one
the effects are real, and in the other they are all noise.
"""

from dataclasses import replace

import numpy as np

from twinreg.common.types import Array

from ..gibbs.chains import Chain, Sampler, Trace, each_chain
from ..gibbs.reduced import Reduced
from ..gibbs.target import State
from .evidence import importance_sample
from .expectation_propagation import propagate

_NEGLIGIBLE_WEIGHT = 1e-6
_EARLY_SWEEPS = [1, 5]
_REMOTE_SDS = 7.0
_REMOTE_DROP = 12.0


def stratify_by_mode(
    reduced: Reduced, warmed: list[Chain], trace: Trace, seed: int
) -> Sampler | None:
    """A sampler with one stratum for each mode that the warm-up `trace` reveals, if several."""
    logs, sweeps = reduced.log_scales(trace.points), trace.x.shape[1]
    found = _disjoint_chains(reduced, logs) or _remote_early_draw(reduced, logs, trace)
    if found is None:
        return None
    axis, cuts, starts = found
    edges, bounded = np.r_[-np.inf, cuts, np.inf], []
    for mode, (chain, sweep) in enumerate(starts):
        bounds = warmed[chain].priors.bounds.copy()
        bounds[axis] = edges[mode : mode + 2]
        state = State(trace.x[chain, sweep], warmed[chain].state.v, trace.points[chain, sweep])
        priors = warmed[chain].priors._replace(bounds=bounds)
        bounded.append(replace(warmed[chain], priors=priors, state=state, rng=warmed[mode].rng))

    pilot = each_chain(lambda chain: chain.sample(sweeps), bounded)
    points, log_weights = importance_sample(reduced, pilot.x, pilot.points, seed)
    weights = np.exp(log_weights - log_weights.max())
    modes = np.searchsorted(cuts, reduced.log_scales(points)[:, axis])
    mode_weights = np.bincount(modes, weights / weights.sum(), len(bounded))
    kept = np.flatnonzero(mode_weights > _NEGLIGIBLE_WEIGHT)
    sampler = Sampler(
        chains=[[replace(bounded[i], rng=chain.rng) for i in kept] for chain in warmed],
        mode_weights=(mode_weights[kept] / mode_weights[kept].sum()).tolist(),
        weight_error=float(np.linalg.norm(weights) / weights.sum()) if len(kept) > 1 else 0.0,
    )
    sampler.sample(sweeps)
    return sampler


# Which of log σ and log τ to cut, the cut points, and a (chain, sweep) to start each mode from.
type _Partition = tuple[int, Array, list[tuple[int, int]]]


def _disjoint_chains(reduced: Reduced, logs: Array) -> _Partition | None:
    """Cut between chains whose second halves do not overlap."""
    late = logs[:, logs.shape[1] // 2 :]
    for axis in np.flatnonzero(reduced.unknown):
        order = np.argsort(late[..., axis].min(axis=1))
        low = late[order[1:], :, axis].min(axis=1)
        reached = np.maximum.accumulate(late[order[:-1], :, axis].max(axis=1))
        if (gaps := low > reached).any():
            firsts = order[np.r_[True, gaps]]
            return int(axis), ((low + reached) / 2)[gaps], [(chain, -1) for chain in firsts]
    return None


def _remote_early_draw(reduced: Reduced, logs: Array, trace: Trace) -> _Partition | None:
    """Cut off an early draw that is far from the later ones but has non-negligible density."""
    if not reduced.unknown.any():
        return None
    late = np.concatenate(logs[:, logs.shape[1] // 2 :])
    centre, sd = late.mean(axis=0), np.where(reduced.unknown, late.std(axis=0), np.inf)
    chains, early = np.nonzero(
        (abs(logs[:, _EARLY_SWEEPS] - centre) > _REMOTE_SDS * sd).any(axis=2)
    )
    if not len(chains):
        return None
    chains, sweeps = np.r_[0, chains], np.r_[-1, np.take(_EARLY_SWEEPS, early)]
    candidates = np.vstack([centre, logs[chains, sweeps][1:]])
    fit = propagate(reduced, reduced.points(candidates), trace.x[chains, sweeps], 0.3)
    log_densities = fit.log_likelihood + reduced.log_prior(candidates)
    best = 1 + log_densities[1:].argmax()
    if log_densities[best] < log_densities[0] - _REMOTE_DROP:
        return None
    axis = int(np.argmax(abs(candidates[best] - centre) / sd))
    side = 1 if candidates[best, axis] > centre[axis] else -1
    inner = int(np.argmin(side * logs[:, -1, axis]))
    starts = [(inner, -1), (chains[best], sweeps[best])]
    return axis, (candidates[best, [axis]] + centre[axis]) / 2, starts[::side]

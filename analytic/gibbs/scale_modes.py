"""Modes of σ and τ that a chain would seldom cross, fenced off and weighed by their evidence.

A prior in conflict with the data makes two: the effects are real, or they are all noise.
"""

from dataclasses import replace

import numpy as np

from twinreg.common.types import Array

from ..bayesian_lasso.evidence import weighted_points
from ..bayesian_lasso.expectation_propagation import propagate
from ..bayesian_lasso.reduced import Reduced
from .chains import Record, Sampler, Walker, each_chain

_NEGLIGIBLE_SHARE = 1e-6
_EARLY_SWEEPS = [1, 5]
_REMOTE_SDS = 7.0
_REMOTE_DROP = 12.0


def by_region(reduced: Reduced, walkers: list[Walker], record: Record, seed: int) -> Sampler:
    """The sampler to go on with, from the record of the warm-up."""
    logs, sweeps = reduced.log_scales(record.points), record.x.shape[1]
    found = _apart(reduced, logs) or _left_behind(reduced, logs, record)
    if found is None:
        return Sampler([[walker] for walker in walkers])
    axis, cuts, visits = found
    fences, fenced = np.r_[-np.inf, cuts, np.inf], []
    for region, (chain, sweep) in enumerate(visits):
        bounds = walkers[chain].priors.bounds.copy()
        bounds[axis] = fences[region : region + 2]
        state = record.x[chain, sweep], record.points[chain, sweep]
        priors = walkers[chain].priors._replace(bounds=bounds)
        fenced.append(Walker(walkers[chain].target, priors, state, walkers[region].rng))

    tour = each_chain(lambda walker: walker.walk(sweeps), fenced)
    points, log_weights = weighted_points(reduced, tour.x, tour.points, seed)
    weights = np.exp(log_weights - log_weights.max())
    regions = np.searchsorted(cuts, reduced.log_scales(points)[:, axis])
    shares = np.bincount(regions, weights / weights.sum(), len(fenced))
    kept = np.flatnonzero(shares > _NEGLIGIBLE_SHARE)
    sampler = Sampler(
        chains=[[replace(fenced[i], rng=chain.rng) for i in kept] for chain in walkers],
        shares=(shares[kept] / shares[kept].sum()).tolist(),
        share_error=float(np.linalg.norm(weights) / weights.sum()) if len(kept) > 1 else 0.0,
    )
    sampler.walk(sweeps)
    return sampler


# Which of log σ and log τ to cut, where, and a (chain, sweep) in each region.
type _Division = tuple[int, Array, list[tuple[int, int]]]


def _apart(reduced: Reduced, logs: Array) -> _Division | None:
    """Cuts between chains whose later halves do not overlap."""
    late = logs[:, logs.shape[1] // 2 :]
    for axis in np.flatnonzero(reduced.unknown):
        order = np.argsort(late[..., axis].min(axis=1))
        low = late[order[1:], :, axis].min(axis=1)
        reached = np.maximum.accumulate(late[order[:-1], :, axis].max(axis=1))
        if (gaps := low > reached).any():
            firsts = order[np.r_[True, gaps]]
            return int(axis), ((low + reached) / 2)[gaps], [(chain, -1) for chain in firsts]
    return None


def _left_behind(reduced: Reduced, logs: Array, record: Record) -> _Division | None:
    """A cut before a place where some chain began: far from the rest, yet not without mass."""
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
    places = np.vstack([centre, logs[chains, sweeps][1:]])
    fit = propagate(reduced, reduced.points(places), record.x[chains, sweeps], 0.3)
    heights = fit.log_likelihood + reduced.log_prior(places)
    best = 1 + heights[1:].argmax()
    if heights[best] < heights[0] - _REMOTE_DROP:
        return None
    axis = int(np.argmax(abs(places[best] - centre) / sd))
    side = 1 if places[best, axis] > centre[axis] else -1
    inner = int(np.argmin(side * logs[:, -1, axis]))
    visits = [(inner, -1), (chains[best], sweeps[best])]
    return axis, (places[best, [axis]] + centre[axis]) / 2, visits[::side]

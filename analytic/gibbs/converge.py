"""Running the Gibbs sampler until it has told enough, within bounds on memory and work."""

import math
from dataclasses import dataclass

import numpy as np

from twinreg.common.errors import warn

from ..bayesian_lasso.reduced import Reduced
from .chains import Record, Sampler
from .effective_size import effective_size
from .slow_directions import find_ridges
from .warm_up import CHAINS, warm_up

ENOUGH = 4000
# Estimators of the effective size differ, and the others should pass ENOUGH too.
_MARGIN = 1.1
MAX_CELLS = 1 << 25
MAX_SWEEPS = 500_000
_MAX_WORK = 5e11
# A chain this short costs no more than its overheads, so small problems get more than they need.
_CHEAP_WORK = 2.5e8
_SLOW = 0.1
_MAX_RETUNINGS = 3


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run. `effective` is its smallest effective size, from `sweeps` in all chains."""

    sampler: Sampler
    record: Record
    effective: float
    sweeps: int


def converge(reduced: Reduced, seed: int) -> Run:
    """Sample until the smallest effective size passes ENOUGH, thinning what memory cannot hold."""
    sampler = warm_up(reduced, seed)
    work = sampler.chains[0][0].work
    room = int(np.clip(MAX_CELLS // (CHAINS * reduced.A.shape[1]), 100, 16_000))
    enough = min(ENOUGH, CHAINS * room // 3)
    most = min(MAX_SWEEPS, int(max(25_000, _MAX_WORK / work / CHAINS)))
    length, thin = min(room, int(np.clip(_CHEAP_WORK / work, 1300, 5000))), 1
    for retunings in range(_MAX_RETUNINGS + 1):
        record = sampler.walk(length)
        effective = _smallest_size(reduced, record)
        if effective > _SLOW * CHAINS * length or retunings == _MAX_RETUNINGS:
            break
        if not _follow_ridges(reduced, sampler, record):
            break
    while effective < enough * _MARGIN and length * thin < most:
        growth = np.clip(1.05 * enough * _MARGIN / effective, 1.1, 8)
        wanted = min(math.ceil(growth * length), most // thin + 1)
        skip = math.ceil(wanted / room)
        record, thin = Record(*(part[:, skip - 1 :: skip] for part in record)), thin * skip
        length = math.ceil(wanted / skip)
        more = sampler.walk(length - record.x.shape[1], thin)
        record = Record(*(np.hstack(parts) for parts in zip(record, more, strict=True)))
        effective = _smallest_size(reduced, record)
    if not effective >= enough:
        warn(
            f"The Gibbs sampler did not converge: {CHAINS * length * thin:,} sweeps are worth only "
            f"{effective:,.0f} independent draws, short of {enough:,}, so the results are rough. "
            "The prior may be far too narrow for these data: try Laplace.learned()."
        )
    elif effective < ENOUGH:
        warn(
            f"With {reduced.A.shape[1]:,} columns, the Gibbs draws that fit in memory are worth "
            f"{effective:,.0f} independent ones, not the usual {ENOUGH:,}. mcse allows for that."
        )
    return Run(sampler, record, effective, CHAINS * length * thin)


def _follow_ridges(reduced: Reduced, sampler: Sampler, record: Record) -> bool:
    """Give every walker the ridges that these draws show. False if it has them already."""
    x, points = np.concatenate(record.x), np.concatenate(record.points)
    ridges = find_ridges(reduced, x, np.exp(points[:, 1]))
    if set(ridges.members) == set(sampler.chains[0][0].target.ridges.members):
        return False
    for walkers in sampler.chains:
        for walker in walkers:
            walker.target = walker.target._replace(ridges=ridges)
    sampler.walk(record.x.shape[1] // 10)
    return True


def _smallest_size(reduced: Reduced, record: Record) -> float:
    """Over every coefficient, σ and τ. Where a fourth moment may be missing, ranks are judged."""
    tails, (k, q) = reduced.problem.tails, reduced.A.shape
    heavy = min(tails.sigma, tails.identified, tails.unidentified if k < q else math.inf) <= 8
    free = (record.x - record.x[0, 0]) @ reduced.coupling.T
    scales = reduced.log_scales(record.points)[..., reduced.unknown]
    return float(effective_size(np.dstack([record.x, free, scales]), heavy).min())

"""Running the Gibbs sampler to a target effective sample size (ESS), in bounded memory and time."""

import math
from dataclasses import dataclass

import numpy as np

from twinreg.common.errors import warn

from .chains import Sampler, Trace
from .effective_size import effective_size
from .mixing import Mixing
from .reduced import Reduced
from .slow_directions import find_slow_directions
from .warm_up import CHAINS, Stratify, overrelax, warm_up

TARGET_ESS = 4000
# Estimators of the ESS differ, and the others should reach the target too.
_MARGIN = 1.1
MAX_CELLS = 1 << 25
MAX_SWEEPS = 500_000
_MAX_WORK = 5e11
# This much work takes a few hundredths of a second, so small problems exceed the target.
_CHEAP_WORK = 2.5e8
# Below this the moves are changed. Over-relaxation is given up sooner, since it omits some.
_MIN_ESS_PER_DRAW, _MIN_RELAXED_ESS_PER_DRAW = 0.1, 0.2
_MAX_RETUNINGS = 4


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run. `ess` is the smallest effective sample size; `sweeps` counts all chains."""

    sampler: Sampler
    trace: Trace
    ess: float
    sweeps: int


def converge(reduced: Reduced, mixing: Mixing, seed: int, stratify: Stratify | None = None) -> Run:
    """Sample until the smallest ESS reaches TARGET_ESS, thinning if the draws exceed MAX_CELLS."""
    sampler = warm_up(reduced, mixing, seed, stratify)
    work = sampler.chains[0][0].work
    max_length = int(np.clip(MAX_CELLS // (CHAINS * reduced.A.shape[1]), 100, 16_000))
    required_ess = min(TARGET_ESS, CHAINS * max_length // 3)
    max_sweeps = min(MAX_SWEEPS, int(max(25_000, _MAX_WORK / work / CHAINS)))
    length, thin = min(max_length, int(np.clip(_CHEAP_WORK / work, 1300, 5000))), 1
    for retunings in range(_MAX_RETUNINGS + 1):
        trace = sampler.sample(length)
        ess = _smallest_ess(reduced, sampler, trace)
        least = _MIN_RELAXED_ESS_PER_DRAW if sampler.target.relaxation else _MIN_ESS_PER_DRAW
        if ess > least * CHAINS * length or retunings == _MAX_RETUNINGS:
            break
        if not _retune(reduced, mixing, sampler, trace):
            break
    if sampler.target.relaxation and ess < required_ess * _MARGIN:
        overrelax(reduced, sampler, trace)  # These draws fit its references better.
    while ess < required_ess * _MARGIN and length * thin < max_sweeps:
        growth = np.clip(1.05 * required_ess * _MARGIN / ess, 1.1, 8)
        wanted = min(math.ceil(growth * length), max_sweeps // thin + 1)
        skip = math.ceil(wanted / max_length)
        trace, thin = Trace(*(part[:, skip - 1 :: skip] for part in trace)), thin * skip
        length = math.ceil(wanted / skip)
        more = sampler.sample(length - trace.x.shape[1], thin)
        trace = Trace(*(np.hstack(parts) for parts in zip(trace, more, strict=True)))
        ess = _smallest_ess(reduced, sampler, trace)
    if not ess >= required_ess:
        cause = "Some columns may explain the same effect, and the chains have not weighed each."
        if mixing.log_concave:
            cause = "The prior may be far too narrow for these data: try Laplace.learned()."
        warn(
            f"The Gibbs sampler did not converge: {CHAINS * length * thin:,} sweeps are worth only "
            f"{ess:,.0f} independent draws, short of {required_ess:,}, so the results are rough. "
            + cause
        )
    elif ess < TARGET_ESS:
        warn(
            f"With {reduced.A.shape[1]:,} columns, the Gibbs draws that fit in memory are worth "
            f"{ess:,.0f} independent ones, not the usual {TARGET_ESS:,}. mcse allows for that."
        )
    return Run(sampler, trace, ess, CHAINS * length * thin)


def _retune(reduced: Reduced, mixing: Mixing, sampler: Sampler, trace: Trace) -> bool:
    """Adapt the moves of chains that mix slowly, from their draws. False if none changes."""
    if sampler.target.relaxation:
        sampler.retarget(pass_chance=1.0, references=np.empty((0, 3)), relaxation=0.0)
    elif mixing.keeps_variances:
        if sampler.target.collapsed_variances:
            return False
        sampler.retarget(collapsed_variances=True)
    else:
        found = find_slow_directions(reduced, np.concatenate(trace.x), np.concatenate(trace.points))
        if set(found.members) == set(sampler.target.slow_directions.members):
            return False
        sampler.retarget(slow_directions=found)
    sampler.sample(trace.x.shape[1] // 10)
    return True


def _smallest_ess(reduced: Reduced, sampler: Sampler, trace: Trace) -> float:
    """The smallest ESS of the coefficients, σ and τ; of their ranks if tails are heavy.

    Over-relaxation helps their means at the cost of their spreads, so then those count too.
    """
    tails, (k, q) = reduced.problem.tails, reduced.A.shape
    heavy = min(tails.sigma, tails.identified, tails.unidentified if k < q else math.inf) <= 8
    free = (trace.x - trace.x[0, 0]) @ reduced.coupling.T
    scales = reduced.log_scales(trace.points)[..., reduced.unknown]
    folded = bool(sampler.target.relaxation)
    parts = trace.x, np.dstack([free, scales])
    return float(min(effective_size(x, heavy, folded).min() for x in parts if x.size))

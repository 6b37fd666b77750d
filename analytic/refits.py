"""The problems that are left when some rows are taken out, for a leave-out that must refit."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.problem.noise.ar1 import Autocorrelation
from twinreg.problem.problem import Problem
from twinreg.problem.propriety import impropriety
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats

_BLOCK_ROWS = 1 << 16


class Removal(NamedTuple):
    """A set of rows, and the problem without it unless that is improper or fits exactly."""

    code: int
    rows: Rows
    problem: Problem | None


def removals(
    problem: Problem, chunks: Callable[[], Iterable[Rows]], codes: np.ndarray, chosen: np.ndarray
) -> Iterator[Removal]:
    """For each chosen set, after one pass that holds only the rows of those sets.

    Args:
        codes: each row's set, numbered from 0.
        chosen: a mask over the sets.
    """
    if not chosen.any():
        return
    # A series has statistics only as a whole.
    held = chosen[codes] | isinstance(problem.noise, Autocorrelation)
    rest, rows = _split(problem, chunks(), held)
    with progress("Refitting without influential rows", int(chosen.sum())) as advance:
        codes = codes[held]
        for code in np.flatnonzero(chosen):
            own = codes == code
            parts = rest if own.all() else [*rest, statistics(problem, rows[~own])]
            yield Removal(int(code), rows[own], with_statistics(problem, parts))
            advance(1)


def statistics(problem: Problem, rows: Rows) -> SufficientStats:
    """Of other rows, in the form of the problem's own."""
    stats = compute_stats(rows, problem.stats.category)
    if not problem.noise:
        return stats
    return replace(stats, noise=problem.noise.stated.statistics([rows], stats.shift))


def with_statistics(problem: Problem, parts: list[SufficientStats]) -> Problem | None:
    """The same priors on the parts' rows, or None if the posterior is improper or the fit exact."""
    if not parts:
        return None
    problem = replace(problem, stats=_merged(parts))
    return None if impropriety(problem) or problem.noise_free else problem


def _merged(parts: list[SufficientStats]) -> SufficientStats:
    """Each part's noise is independent of the others'."""
    stats, noises = SufficientStats.merge(parts), [part.noise for part in parts if part.noise]
    return replace(stats, noise=sum(noises[1:], noises[0])) if noises else stats


def _split(
    problem: Problem, chunks: Iterable[Rows], held: np.ndarray
) -> tuple[list[SufficientStats], Rows]:
    """The statistics of the rows that are not held, if there are any, and the held rows."""
    rest: list[SufficientStats] = []
    picked, start = [], 0
    for block in (block for chunk in chunks for block in chunk.blocks(_BLOCK_ROWS)):
        mask = held[start : start + len(block)]
        start += len(block)
        picked.append(block[mask])
        if not mask.all():
            rest = [_merged([*rest, statistics(problem, block[~mask] if mask.any() else block)])]
    return rest, Rows.join(picked)

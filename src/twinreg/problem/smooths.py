"""The prior of smooths: each one's curved columns are a Gaussian block with a scale of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from twinreg.common.errors import InputError
from twinreg.problem.priors.blocks import SIGMA, Block
from twinreg.problem.priors.by_term import ByTerm, unspaced
from twinreg.problem.priors.gaussian import GAUSSIAN, Normal
from twinreg.problem.priors.groups import default_sd_prior
from twinreg.problem.priors.prior import Columns, Prior
from twinreg.problem.priors.scales import Known, ScalePrior
from twinreg.problem.priors.shapes import Diagonal
from twinreg.problem.problem import Problem
from twinreg.problem.stats.sufficient import SufficientStats

# For each smooth, the positions of its curved columns among those of H.
type Smooths = Mapping[str, Sequence[int]]


def straight_columns(p: int, smooths: Smooths) -> np.ndarray:
    """The positions of the columns of H that are not a smooth's curved ones."""
    return np.setdiff1d(np.arange(p), [j for columns in smooths.values() for j in columns])


def without_curves(columns: Columns, smooths: Smooths) -> Columns:
    """The design that the slopes' prior is applied to."""
    if not smooths:
        return columns
    kept = straight_columns(columns.stats.p, smooths)
    terms = {
        term: np.searchsorted(kept, own).tolist()
        for term, own in columns.terms().items()
        if np.isin(own, kept).all()
    }
    names, stats = [columns.names[j] for j in kept], columns.stats.of_columns(kept)
    return columns._replace(
        names=names, chosen=np.arange(len(kept)), stats=stats, terms=lambda: terms
    )


def split_prior(prior: Prior | None, smooths: Smooths) -> tuple[Prior | None, dict[str, Prior]]:
    """The prior of the other slopes, and those that it states for smooths."""
    names = {unspaced(name): name for name in smooths}
    if not (names and isinstance(prior, ByTerm)):
        return prior, {}
    rest = {key: x for key, x in prior.priors.items() if unspaced(key) not in names}
    own = {names[unspaced(key)]: x for key, x in prior.priors.items() if key not in rest}
    return ByTerm(rest) if rest else None, own


def with_smooths(
    straight: Problem,
    stats: SufficientStats,
    names: Sequence[str],
    smooths: Smooths,
    stated: Mapping[str, Prior],
) -> Problem:
    """From the Problem of the other columns, that of the whole design."""
    if not smooths:
        return straight
    first = int(straight.has_intercept)
    places = np.append(np.arange(first), first + straight_columns(stats.p, smooths))
    blocks = [replace(block, columns=places[block.columns]) for block in straight.blocks]
    scales = dict(straight.scale_priors)
    for name, columns in smooths.items():
        scale, prior = f"sd({name})", stated.get(name)
        scales[scale] = default_sd_prior(stats, name) if prior is None else _sd_of(prior, name)
        multipliers = (scale, SIGMA) if prior and prior.relative else (scale,)
        zeros = np.zeros(len(columns))
        blocks.append(
            Block(first + np.array(columns), GAUSSIAN, zeros, Diagonal(zeros + 1), multipliers)
        )
    blocks[first:] = sorted(filter(len, blocks[first:]), key=lambda block: not block.family.proper)
    origin = None if straight.origin is None else stats.x_mean
    return Problem(stats, tuple(names), bool(first), tuple(blocks), scales, origin)


def _sd_of(prior: Prior, name: str) -> ScalePrior:
    if isinstance(prior, Normal) and prior.mean == 0 and not prior.standardize:
        if isinstance(prior.sd, ScalePrior):
            return prior.sd
        if isinstance(prior.sd, float) and prior.sd < np.inf:
            return Known(prior.sd)
    raise InputError(
        f"The prior of {name!r} must be Normal(sd=…), with a number or a scale prior, not "
        f"{prior!r:.60}. For a spline with no penalty, write cr(x, df=5)."
    )

"""From the priors as stated and the data's statistics to a Problem."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from twinreg.common.errors import InputError
from twinreg.problem.grouped import with_groups
from twinreg.problem.noise.model import NoiseColumns
from twinreg.problem.priors.blocks import SIGMA, Block
from twinreg.problem.priors.by_term import REST, ByTerm
from twinreg.problem.priors.gaussian import GAUSSIAN, Normal, flat_block
from twinreg.problem.priors.groups import Grouping
from twinreg.problem.priors.prior import Columns, Prior, Terms
from twinreg.problem.priors.shapes import Diagonal
from twinreg.problem.problem import Problem
from twinreg.problem.propriety import impropriety
from twinreg.problem.smooths import Smooths, split_prior, with_smooths, without_curves
from twinreg.problem.solvable import require_solvable
from twinreg.problem.stated import StatedPriors
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.problem.stats.system import collinearity_message


class Structure(NamedTuple):
    """What a formula's design has beside plain columns."""

    groupings: Sequence[Grouping] = ()
    smooths: Smooths = MappingProxyType({})
    noise_columns: NoiseColumns = NoiseColumns()


def formulate(
    stated: StatedPriors,
    stats: SufficientStats,
    names: Sequence[str],
    repeated_rows: Callable[[], Iterable[object]] = tuple,
    terms: Callable[[], Terms] = dict,
    structure: Structure | None = None,
) -> Problem:
    """The Problem, unless it is improper or unsupported.

    `repeated_rows` gives the labels of any rows that repeat, in case an error has to name them.
    """
    if not names and stated.intercept is None:
        raise InputError("The model has no coefficients: give it a predictor or an intercept.")
    groupings, smooths, noise_columns = structure = structure or Structure()
    columns = slope_columns(stated, stated.columns(stats, names, terms), structure)
    problem = apply_priors(stated.for_slopes(smooths), columns)
    problem = with_smooths(problem, stats, names, smooths, split_prior(stated.prior, smooths)[1])
    problem = with_groups(problem, groupings, stated.group_prior)
    if stated.noise is not None:
        noise = stated.noise.apply(stats, problem.has_intercept, problem.sigma, noise_columns)
        problem = replace(problem, noise=noise)
    require_solvable(problem, stated)
    if (refusal := impropriety(problem, repeated_rows)) is not None:
        raise InputError(refusal)
    return problem


def slope_columns(stated: StatedPriors, columns: Columns, structure: Structure) -> Columns:
    """What the slopes' prior covers: all but the smooths' curved columns.

    The weak prior is worth one independent row, and all the rows of a few groups or of one series
    may be worth little more. So as a default beside such structure, it has n times the variance.
    """
    structured = structure.groupings or structure.smooths or stated.noise
    if structured and stated.prior != Normal.weak():
        columns = columns._replace(widening=math.sqrt(columns.stats.n))
    return without_curves(columns, structure.smooths)


def apply_priors(stated: StatedPriors, columns: Columns) -> Problem:
    """The blocks are the intercept, the slopes with a proper prior, and the flat slopes."""
    stats, intercept = columns.stats, stated.intercept
    blocks, scales = stated.slopes_prior(columns).apply(columns)
    flat = np.arange(stats.p + columns.intercept) >= columns.intercept
    for block in blocks:
        flat[block.columns] = False
    if flat.any() or not blocks:
        blocks.append(flat_block(np.flatnonzero(flat)))
    if isinstance(intercept, Normal):
        mean, sd = np.array([intercept.mean]), Diagonal(np.array([intercept.sd]))
        multipliers = (SIGMA,) if intercept.relative else ()
        blocks.insert(0, Block(np.arange(1), GAUSSIAN, mean, sd, multipliers))
    elif intercept is not None:
        blocks.insert(0, flat_block(np.arange(1)))
    scales = {SIGMA: columns.sigma} | scales
    origin = stats.x_mean if isinstance(intercept, Normal) and intercept.at_means else None
    return Problem(stats, tuple(columns.names), columns.intercept, tuple(blocks), scales, origin)


def cautions(
    stated: StatedPriors, prior: Prior, columns: Columns, problem: Problem
) -> Iterator[str]:
    """What the user should be warned of. `prior` is that of `columns`, with the default chosen."""
    stats, system = columns.stats, columns.stats.system(columns.intercept)
    rest = prior.priors.get(REST) if isinstance(prior, ByTerm) else prior
    if (weak := rest == Normal.weak()) and not system.full_rank:
        yield (
            f"{collinearity_message(columns.names, system.collinear(), columns.intercept)} "
            "The data cannot separate their effects, so these intervals come from the prior. "
            "The others are unharmed."
        )
    if not weak and stated.uses_default(columns):
        yield (
            f"{stats.p:,} columns leave {'too few' if problem.residual_df else 'no'} residual "
            f"degrees of freedom in {stats.n:,} rows, so the default prior is Normal.learned(). It "
            "predicts well, but shrinks single effects towards 0."
        )
    if problem.noise_free:
        yield (
            "The fit is exact: the response is a linear function of the columns. The result is "
            "the limit σ → 0, with no uncertainty and no evidence."
        )

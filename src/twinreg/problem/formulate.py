"""From the priors as stated and the data's statistics to a Problem."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.limits import MAX_COEFFICIENT_ORDERS, MAX_MIXED_COLUMNS, MAX_ORDERS
from twinreg.problem.grouped import with_groups
from twinreg.problem.noise.model import NoiseColumns
from twinreg.problem.priors.blocks import SCALE, SIGMA, Block
from twinreg.problem.priors.by_term import REST, ByTerm
from twinreg.problem.priors.gaussian import FLAT, GAUSSIAN, Normal, flat_block
from twinreg.problem.priors.groups import Grouping
from twinreg.problem.priors.prior import Columns, Prior, Terms
from twinreg.problem.priors.shapes import Diagonal
from twinreg.problem.problem import Problem
from twinreg.problem.propriety import impropriety
from twinreg.problem.smooths import Smooths, split_prior, with_smooths, without_curves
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
    """The Problem, unless its posterior is improper. `repeated_rows` names those for a refusal."""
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
    if problem.multilevel:
        _require_solvable_multilevel(problem, stated)
    elif problem.family not in (FLAT, GAUSSIAN):
        _require_one_mixture(problem, stated)
    elif not (
        problem.scale_multiplies_all if stated.maximises_evidence else problem.shares_multiplier
    ):
        _require_solvable_mix(problem)
    _require_comparable_sizes(problem)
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


def _require_one_mixture(problem: Problem, stated: StatedPriors) -> None:
    """The samplers take one block that is not Gaussian, beside any flat or Gaussian ones."""
    titles = [block.family.title for block in problem.proper_blocks if block.family != GAUSSIAN]
    if len(titles) > 1:
        raise InputError(
            f"One model cannot hold both of these {' and '.join(dict.fromkeys(titles))} priors. "
            "Terms that are not flat or Normal must have one kind of prior, with the same "
            "relative=, and with scales that are all numbers or all one learned scale."
        )
    if stated.maximises_evidence and SCALE not in problem.slopes.scale_names:
        raise InputError(
            f"A Normal prior's sd cannot be 'evidence' beside the {titles[0]} prior. "
            "Give it a number or a scale prior."
        )


def require_few_columns(count: int, stated: StatedPriors, grouped: bool) -> None:
    """For a multilevel problem. It needs no statistics, which are slow to find for such designs."""
    if count > MAX_MIXED_COLUMNS:
        raise InputError(
            f"With {_multilevel_parts(stated, grouped)}, the design can have at most "
            f"{MAX_MIXED_COLUMNS:,} columns, not {count:,}. Write a category with many levels as "
            "(1 | g)."
        )


def _multilevel_parts(stated: StatedPriors, grouped: bool) -> str:
    if stated.noise is not None:
        return type(stated.noise).__name__
    return "group effects" if grouped else "smooths or several learned scales"


def _require_solvable_multilevel(problem: Problem, stated: StatedPriors) -> None:
    these = _multilevel_parts(stated, bool(problem.groups))
    for family in {block.family for block in problem.proper_blocks} - {GAUSSIAN}:
        sharing = ' For terms to share one learned scale, give its prior to "." and name the rest.'
        raise InputError(
            f"The {family.title} prior cannot be used with {these}. Use Normal(…), "
            f"Normal.learned() or Flat().{sharing * (not (problem.groups or problem.noise))}"
        )
    if stated.maximises_evidence:
        raise InputError(
            f"A scale of 'evidence' cannot be used with {these}. Use Normal.learned(), which "
            "integrates over it."
        )
    require_few_columns(problem.stats.p, stated, bool(problem.groups))
    if problem.noise_free:
        raise InputError(
            f"The columns fit all {problem.stats.n:,} rows exactly, so σ is 0, which is not "
            f"supported with {these}. Use fewer columns or a smaller k, or give sigma as a number."
        )


def _require_solvable_mix(problem: Problem) -> None:
    """For blocks that differ in multiplier."""
    mix = "a learned scale stands beside a fixed prior, or priors differ in relative="
    if problem.stats.p > MAX_MIXED_COLUMNS:
        raise InputError(
            f"Where {mix}, the design can have at most {MAX_MIXED_COLUMNS:,} columns, not "
            f"{problem.stats.p:,}. Give all the slopes one prior and leave the intercept flat, or "
            "write a category with many levels as (1 | g)."
        )
    # Each σ has its own rounding error, which past this makes the density too rough to integrate.
    rss, squares = problem.system.rss, problem.stats.sums_of_squares(problem.flat_intercept)[-1]
    tiny = not problem.system.exact and rss < 1e-22 * problem.residual_df * squares
    if tiny and problem.sigma.lower_index < math.inf:
        raise InputError(
            f"The fit is exact to about ten digits, which is not supported where {mix}. "
            "Use one prior, or give sigma as a number or as SqrtInverseGamma(a, b)."
        )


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
    if stated.prior is None and not weak:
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


@np.errstate(divide="ignore", over="ignore")
def _require_comparable_sizes(problem: Problem) -> None:
    """The solvers square these lengths, all in the response's units, and their ratios."""
    stats = problem.stats
    lengths = np.log10(stats.sums_of_squares(problem.has_intercept)) / 2
    response, ones = lengths[-1], math.log10(stats.total_weight) / 2
    columns = np.append([ones] * problem.has_intercept, lengths[:-1])
    orders = {
        n: math.log10(x.typical) if x.proper else response for n, x in problem.scale_priors.items()
    }
    sizes = np.array([response, orders[SIGMA]])
    for block in problem.proper_blocks:
        kappa = sum(orders[name] for name in block.scale_names if np.isfinite(orders[name]))
        sizes = np.append(sizes, np.log10(block.shape.widths) + kappa + columns[block.columns])
        if block.slab:
            kappa = sum(orders[name] for name in block.slab.scale_names)
            sizes = np.append(sizes, np.log10(block.slab.widths) + kappa + columns[block.columns])
    sizes, means = sizes[np.isfinite(sizes)], np.log10(np.abs(problem.prior_mean)) + columns
    if len(sizes) and max(sizes.max(), means.max(initial=-np.inf)) - sizes.min() > MAX_ORDERS:
        raise InputError(
            f"The priors, σ and the data differ in size by more than {MAX_ORDERS} orders of "
            "magnitude. State the priors in the data's units, or use Flat() for no prior."
        )
    extremes = [sizes.min(), sizes.max()] if len(sizes) else []
    coefficients = np.subtract.outer(extremes, columns[np.isfinite(columns)])
    if (np.abs(coefficients) > MAX_COEFFICIENT_ORDERS).any():
        raise InputError(
            "The priors, σ and the data put a coefficient or its sd more than "
            f"{MAX_COEFFICIENT_ORDERS} orders of magnitude from 1: change units."
        )

"""Refusals of models that have a posterior, but that the solvers do not support."""

import math

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.limits import MAX_COEFFICIENT_ORDERS, MAX_MIXED_COLUMNS, MAX_ORDERS
from twinreg.problem.priors.blocks import SCALE, SIGMA
from twinreg.problem.priors.gaussian import FLAT, GAUSSIAN
from twinreg.problem.problem import Problem
from twinreg.problem.stated import StatedPriors


def require_solvable(problem: Problem, stated: StatedPriors) -> None:
    if problem.multilevel:
        _require_solvable_multilevel(problem, stated)
    elif problem.family not in (FLAT, GAUSSIAN):
        _require_one_mixture(problem, stated)
    elif not (
        problem.scale_multiplies_all if stated.maximises_evidence else problem.shares_multiplier
    ):
        _require_solvable_mix(problem)
    _require_comparable_sizes(problem)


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
    """The limit for a multilevel problem, which can be checked before the rows are read."""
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


@np.errstate(divide="ignore", over="ignore")
def _require_comparable_sizes(problem: Problem) -> None:
    """Compare the norms that the data, σ and each prior give the response, as powers of 10.

    The solvers square those norms and their ratios, which must not overflow.
    """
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

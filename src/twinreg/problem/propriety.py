"""Whether a posterior can be normalised, and if not, why."""

from collections.abc import Callable, Iterable

from twinreg.common.errors import listing
from twinreg.problem.priors.gaussian import GAUSSIAN
from twinreg.problem.problem import Problem
from twinreg.problem.stats.system import collinearity_message


def impropriety(
    problem: Problem, repeated_rows: Callable[[], Iterable[object]] = tuple
) -> str | None:
    """Why the posterior cannot be normalised, unless it can or has a limit σ → 0."""
    n = problem.stats.n
    if problem.marginal_df < 0:
        return (
            f"The posterior is improper: {n - problem.marginal_df:,} coefficients have a flat "
            f"prior, but there are only {n:,} rows. Use a proper prior, such as Normal.learned()."
        )
    if not problem.flat_system.full_rank:
        columns = problem.flat_slopes.copy()
        columns[problem.flat_slopes] = problem.flat_system.collinear()
        collinear = collinearity_message(problem.names, columns, problem.has_intercept)
        return (
            f"{collinear} Under a flat prior the posterior is improper: "
            "drop a column, or use a proper prior, such as the default."
        )
    if problem.sigma.upper_index + problem.marginal_df <= 0:
        return (
            f"The posterior is improper: too few rows ({n:,}) to estimate σ as well. "
            "Give sigma as a number, or a proper prior such as HalfNormal(s)."
        )
    return _why_no_limit(problem, repeated_rows) if problem.noise_free else None


def _why_no_limit(problem: Problem, repeated_rows: Callable[[], Iterable[object]]) -> str | None:
    """Why a posterior with unbounded mass at σ = 0 has no useful limit there, if it has none."""
    n = problem.stats.n
    remedy = "give sigma as a number or as SqrtInverseGamma(a, b)"
    if problem.residual_df == 0:
        cause = "the prior mean fits"
        if not problem.prior_mean_fits:
            cause = "the columns can fit"
            remedy = (
                "use relative=True in a proper prior on the slopes, put a proper prior on sigma, "
                "such as HalfNormal(s), or give sigma as a number"
            )
        return (
            f"The posterior is improper: {cause} all {n:,} rows exactly, so nothing keeps σ from "
            f"0. To mend that, {remedy}."
        )
    if not problem.shares_multiplier:
        return (
            "The fit is exact, so σ is 0. That limit is not supported where a learned scale stands "
            f"beside a fixed prior, or priors differ in relative=. Use one prior, or {remedy}."
        )
    if problem.system.full_rank:
        return None
    if len(problem.coef_names) >= n and 2 * problem.residual_df <= n:
        rows = list(repeated_rows())
        which = f"rows {listing(rows)} repeat" if rows else "some rows repeat or combine"
        return (
            f"The posterior is improper: {which} one another exactly, which says that σ is 0. "
            f"Drop the repeats, or {remedy}."
        )
    if problem.family == GAUSSIAN and not problem.merged_prior.relative and problem.scale.known:
        return None  # The unidentified directions keep their prior.
    collinear = collinearity_message(
        problem.names, problem.system.collinear(), problem.has_intercept
    )
    return (
        f"The posterior is improper: the fit is exact, so σ is 0. {collinear} "
        f"Drop a column, or {remedy}."
    )

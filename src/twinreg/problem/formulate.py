"""From the model as stated to a Problem, or to the reason why there is none."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twinreg.common.errors import InputError, is_number, listing, positive
from twinreg.common.limits import MAX_ORDERS
from twinreg.problem.applied import apply_prior
from twinreg.problem.priors.coefficients import EVIDENCE, Flat, Laplace, Normal, Prior
from twinreg.problem.priors.scales import Jeffreys, ScalePrior
from twinreg.problem.problem import Problem
from twinreg.problem.stats.sufficient import SufficientStats


@dataclass(frozen=True)
class StatedPriors:
    """The priors as the user gave them. A `prior` of None is the default, chosen from the data."""

    prior: Prior | None
    intercept: Flat | Normal | None
    sigma: float | ScalePrior

    @staticmethod
    def of(prior: Any, intercept: Any, sigma: Any) -> "StatedPriors":
        """Check everything that can be checked without the data."""
        if not isinstance(prior, Flat | Normal | Laplace | None):
            raise InputError(f"prior must be Flat(), Normal(…) or Laplace(…), not {prior!r:.60}.")
        if sigma is None:
            sigma = Jeffreys()
        elif is_number(sigma):
            sigma = positive("sigma", sigma)
        elif not isinstance(sigma, ScalePrior):
            raise InputError(
                f"sigma must be a number or a prior such as HalfNormal(1), not {sigma!r:.60}."
            )
        return StatedPriors(prior, _intercept(intercept), sigma)._compatible()

    def _compatible(self) -> "StatedPriors":
        prior, intercept = self.prior, self.intercept
        if not isinstance(intercept, Normal) or isinstance(prior, Flat):
            return self
        if learns_scale(prior):
            raise InputError(
                "A Normal intercept cannot stand beside a learned scale: "
                "leave the intercept flat, or give the scale as a number."
            )
        if intercept.relative != (prior is not None and prior.relative):
            raise InputError(
                "A Normal intercept must have the same relative= as the slopes' prior."
            )
        return self


def _width(prior: Prior | None) -> Any:
    if isinstance(prior, Normal):
        return prior.var if prior.sd is None else prior.sd
    return prior.scale if isinstance(prior, Laplace) else None


def learns_scale(prior: Prior | None) -> bool:
    return isinstance(_width(prior), ScalePrior) or maximises_evidence(prior)


def maximises_evidence(prior: Prior | None) -> bool:
    return bool(_width(prior) == EVIDENCE)


def _intercept(given: Any) -> Flat | Normal | None:
    if isinstance(given, bool | np.bool_):
        return Flat() if given else None
    if isinstance(given, Flat | None):
        return given
    if isinstance(given, Normal) and not given.standardize:
        width = _width(given)
        if isinstance(width, float) and isinstance(given.mean, float):
            sd = math.sqrt(width) if given.sd is None else width
            return Flat() if sd == math.inf else Normal(given.mean, sd, relative=given.relative)
    raise InputError(
        f"intercept must be Flat(), None, or Normal(mean, sd) with two numbers, not {given!r:.80}."
    )


@dataclass(frozen=True)
class Formulation:
    """A Problem, the slopes' prior that it applies, and what the user should be told."""

    problem: Problem
    prior: Prior
    warnings: tuple[str, ...]


def formulate(
    stated: StatedPriors,
    stats: SufficientStats,
    names: Sequence[str],
    repeated_rows: Callable[[], Iterable[object]] = tuple,
) -> Formulation:
    """Apply the priors to the data. `repeated_rows` names those rows, if a refusal needs them."""
    intercept, names = stated.intercept, tuple(names)
    if not names and intercept is None:
        raise InputError("The model has no coefficients: give it a predictor or an intercept.")
    prior, warnings = stated.prior, []
    if prior is None:
        prior = default_prior(stats, intercept is not None)
        if prior != Normal.weak():
            _require_flat_intercept(intercept)
            spare = stats.n - stats.system(intercept is not None).rank - (intercept is not None)
            warnings.append(
                f"{len(names):,} columns leave {'too few' if spare else 'no'} residual degrees of "
                f"freedom in {stats.n:,} rows, so the default prior is Normal.learned(). It "
                "predicts well, but shrinks single effects towards 0."
            )
    applied = apply_prior(prior, stats, names, intercept is not None, stated.sigma)
    if applied.family == "flat" and isinstance(intercept, Normal):
        applied = replace(applied, relative=intercept.relative)
    problem = Problem(stats, names, applied, intercept, stated.sigma)
    _require_comparable_sizes(problem)
    if (refusal := impropriety(problem, repeated_rows)) is not None:
        raise InputError(refusal)
    if prior == Normal.weak() and not problem.system.full_rank:
        warnings.append(
            f"{_dependence(problem, problem.system.collinear())} The data cannot separate their "
            "effects, so these intervals come from the prior. The others are unharmed."
        )
    if problem.noise_free:
        warnings.append(
            "The fit is exact: the response is a linear function of the columns. The result is "
            "the limit σ → 0, with no uncertainty and no evidence."
        )
    return Formulation(problem, prior, tuple(warnings))


def default_prior(stats: SufficientStats, intercept: bool) -> Normal:
    """`weak()`, unless the columns leave it no residual degrees of freedom to speak of."""
    system, n = stats.system(intercept), stats.n
    # Rows that repeat exactly are spare in name only, so more of them are overlooked.
    few = n - system.rank - intercept < n / (2 if system.exact else 10)
    saturated = stats.p + intercept >= n and system.rank > 0 and few
    return Normal.learned() if saturated else Normal.weak()


def _require_flat_intercept(intercept: Flat | Normal | None) -> None:
    if isinstance(intercept, Normal):
        raise InputError(
            "With this many columns the default prior is Normal.learned(), and a Normal intercept "
            "cannot stand beside a learned scale: leave the intercept flat, or state a prior."
        )


def _typical(value: float | ScalePrior) -> Any:
    return value.typical if isinstance(value, ScalePrior) else value


@np.errstate(divide="ignore", over="ignore")
def _require_comparable_sizes(problem: Problem) -> None:
    """The solvers square these lengths, all in the response's units, and their ratios."""
    prior, stats, intercept = problem.prior, problem.stats, problem.intercept
    lengths = np.log10(stats.sums_of_squares(problem.has_intercept)) / 2
    columns, response, proper = lengths[:-1], lengths[-1], ~prior.flat
    sigma, scale = _typical(problem.sigma), _typical(prior.scale)
    noise = response if sigma is None else math.log10(sigma)
    unit = noise if prior.relative and np.isfinite(noise) else 0.0
    root = prior.root if prior.root.ndim == 1 else np.abs(prior.root).max(axis=1)
    widths = np.log10(root[proper]) + math.log10(scale) + unit + columns[proper]
    sizes, means = np.append(widths, [response, noise]), np.log10(np.abs(prior.mean)) + columns
    if isinstance(intercept, Normal):
        level = math.log10(stats.total_weight) / 2
        sizes = np.append(sizes, level + math.log10(intercept.sd) + unit)
        means = np.append(means, level + np.log10(abs(intercept.mean)))
    orders = sizes[np.isfinite(sizes)]
    if len(orders) and max(orders.max(), means.max(initial=-np.inf)) - orders.min() > MAX_ORDERS:
        raise InputError(
            f"The priors, σ and the data differ in size by more than {MAX_ORDERS} orders of "
            "magnitude. State the priors in the data's units, or use Flat() for no prior."
        )


def _dependence(problem: Problem, columns: np.ndarray) -> str:
    names = [problem.names[j] for j in np.flatnonzero(columns)]
    if len(names) == 1:
        return f"Column {listing(names)} is {'constant' if problem.has_intercept else 'zero'}."
    return f"Columns {listing(names)} are exactly collinear."


def impropriety(
    problem: Problem, repeated_rows: Callable[[], Iterable[object]] = tuple
) -> str | None:
    """Why the posterior cannot be normalised, unless it can or has a limit σ → 0."""
    n, sigma = problem.stats.n, problem.sigma
    if problem.marginal_df < 0:
        return (
            f"The posterior is improper: {n - problem.marginal_df:,} coefficients have a flat "
            f"prior, but there are only {n:,} rows. Use a proper prior, such as "
            "Normal.learned()."
        )
    if not problem.flat_part.full_rank:
        columns = problem.prior.flat.copy()
        columns[problem.prior.flat] = problem.flat_part.collinear()
        return (
            f"{_dependence(problem, columns)} Under a flat prior the posterior is improper: "
            "drop a column, or use a proper prior, such as the default."
        )
    if isinstance(sigma, ScalePrior) and sigma.upper_index + problem.marginal_df <= 0:
        return (
            f"The posterior is improper: too few rows ({n:,}) to estimate σ as well. "
            "Give sigma as a number, or a proper prior such as HalfNormal(s)."
        )
    return _collapse(problem, repeated_rows) if problem.noise_free else None


def _collapse(problem: Problem, repeated_rows: Callable[[], Iterable[object]]) -> str | None:
    prior, n = problem.prior, problem.stats.n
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
    if problem.system.full_rank:
        return None
    if len(problem.coef_names) >= n and 2 * problem.residual_df <= n:
        rows = list(repeated_rows())
        which = f"rows {listing(rows)} repeat" if rows else "some rows repeat or combine"
        return (
            f"The posterior is improper: {which} one another exactly, which says that σ is 0. "
            f"Drop the repeats, or {remedy}."
        )
    if (
        prior.family == "gaussian"
        and not prior.relative
        and not isinstance(prior.scale, ScalePrior)
    ):
        return None
    return (
        f"The posterior is improper: the fit is exact, so σ is 0. "
        f"{_dependence(problem, problem.system.collinear())} Drop a column, or {remedy}."
    )

"""Several fits to the same rows, by evidence and by leave-one-out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from twinreg import analytic
from twinreg.analytic.exact.fractional import log_fractional_evidence
from twinreg.common.errors import InputError, warn
from twinreg.common.types import Array
from twinreg.problem.noise.sigma_by import LevelSigmas
from twinreg.problem.priors.by_term import ByTerm
from twinreg.problem.priors.gaussian import Normal
from twinreg.workflow.comparison.loo import standard_error, warn_of_doubtful_rows
from twinreg.workflow.fitting.solved import SolvedModel


def compare(fits: Mapping[str, SolvedModel], data: Any = None) -> pd.DataFrame:
    """A table of `log_evidence`, `probability`, `elpd`, `elpd_diff` and `dse`, by model name.

    `probability` gives the models equal prior probability. If no prior was stated it comes from
    the fractional evidence, as `attrs["note"]` says. Where improper priors differ it is NaN,
    with the reason in a warning and in `attrs["reason"]`. `elpd_diff` is
    against the best model, so it is 0 or less, and `dse` is its standard error. If the responses
    are different transforms of one column, every density is put on that column's scale.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise InputError('compare takes a dict of Posteriors by name, such as {"a": post_a, …}.')
    for name, post in fits.items():
        if not isinstance(post, SolvedModel):
            raise InputError(f"{name!r} is not a Posterior: call solve() on a Regression.")
    rows = {name: post.model.rows(data) for name, post in fits.items()}
    responses = {
        name: np.concatenate([c.response for c in rows[name].chunks(sparse=True)]) for name in fits
    }
    one_response = _first_mismatch(responses) is None
    jacobians: dict[str, Any] = dict.fromkeys(fits, 0.0)
    if not one_response:
        raw = {name: rows[name].raw_response() for name in fits}
        if (other := _first_mismatch({name: raw[name][0] for name in fits})) is not None:
            first = next(iter(fits))
            raise InputError(
                f"{first!r} and {other!r} were fitted to different rows or responses "
                f"({len(responses[first]):,} and {len(responses[other]):,} rows). Fit every model "
                "to the same rows, in the same order: those that are complete for all."
            )
        jacobians = {name: raw[name][1] for name in fits}

    pointwise = []
    for name, post in fits.items():
        found = post.left_out(rows[name])
        warn_of_doubtful_rows(rows[name], found, f" for {name!r}")
        pointwise.append(found.log_density + jacobians[name])
    elpd = np.sum(pointwise, axis=1)
    best = int(np.nan_to_num(elpd, nan=-np.inf).argmax())
    evidence = np.array(
        [post.solution.log_evidence + np.sum(jacobians[name]) for name, post in fits.items()]
    )

    reason, scores = _why_no_probability(fits, one_response), evidence
    one_sigma = len({post.problem.sigma for post in fits.values()}) == 1
    defaults = all(map(_has_default_priors, fits.values()))
    fractional = len(fits) > 1 and one_response and one_sigma and defaults
    if fractional and any(post.problem.multilevel for post in fits.values()):
        # With one set of predictors, every model can have the same default prior.
        fractional = len({tuple(post.model.columns.names) for post in fits.values()}) > 1
    if fractional:
        reason, scores = _fractional_evidence(fits)
    widenings = {post.model.columns.widening for post in fits.values() if _has_weak_prior(post)}
    if widened := reason is None and not fractional and len(widenings) > 1:
        reason, scores = _evidence_when_widened(fits, max(widenings), evidence)
    odds = np.exp(scores - scores.max()) if reason is None else np.full(len(fits), np.nan)
    table = pd.DataFrame(
        {
            "log_evidence": evidence,
            "probability": odds / odds.sum(),
            "elpd": elpd,
            "elpd_diff": elpd - elpd[best],
            "dse": [standard_error(values - pointwise[best]) for values in pointwise],
        },
        index=pd.Index(list(fits), name="model", tupleize_cols=False),
    )
    if reason is not None:
        table.attrs["reason"] = f"There is no probability: {reason}."
        warn(table.attrs["reason"])
    elif fractional:
        table.attrs["note"] = (
            "No prior was stated, so probability comes from the fractional evidence, not from "
            "log_evidence."
        )
        table.attrs["log_fractional_evidence"] = dict(zip(fits, scores.tolist(), strict=True))
    elif widened:
        table.attrs["note"] = "For probability, every model has the widest of their weak priors."
    return table


def _has_default_priors(post: SolvedModel) -> bool:
    stated = post.model.stated
    return stated.prior is None and not isinstance(stated.intercept, Normal)


def _has_weak_prior(post: SolvedModel) -> bool:
    prior = post.model.prior
    parts = prior.priors.values() if isinstance(prior, ByTerm) else [prior]
    return bool(post.model.columns.names) and Normal.weak() in parts


def _evidence_when_widened(
    fits: Mapping[str, SolvedModel], widening: float, evidence: Array
) -> tuple[str | None, Array]:
    """Each model's log evidence with its weak prior as wide as the widest.

    The first result is None, or else the reason why these cannot be compared.
    """
    scores = evidence.copy()
    for k, (name, post) in enumerate(fits.items()):
        if _has_weak_prior(post) and post.model.columns.widening < widening:
            if post.model.stated.prior is not None:
                return (
                    f"the weak prior of {name!r} is narrower than the default beside group "
                    "effects, smooths or a noise model. State the same priors in every model"
                ), evidence
            blocks = list(post.problem.blocks)
            slopes = post.problem.slopes
            blocks[blocks.index(slopes)] = replace(slopes, shape=slopes.shape.scaled(widening))
            wider = analytic.solve(replace(post.problem, blocks=tuple(blocks)), post.seed)
            scores[k] += wider.log_evidence - post.solution.log_evidence
    return None, scores


def _fractional_evidence(fits: Mapping[str, SolvedModel]) -> tuple[str | None, Array]:
    """Each model's log fractional evidence, at the least training fraction that suits them all.

    The first result is None, or else the reason why there is none.
    """
    problems = {name: post.problem for name, post in fits.items()}
    n, undefined = next(iter(problems.values())).stats.n, np.full(len(fits), np.nan)
    # Training takes a row for each coefficient, and enough more to make σ's posterior proper.
    extra = max(1 + max(0.0, -x.sigma.upper_index) for x in problems.values())
    for name, problem in problems.items():
        if problem.multilevel:
            return (
                f"no prior was stated, and {name!r} has group effects, smooths or a noise model, "
                "which have no fractional evidence. Compare by elpd, or state the slopes' prior"
            ), undefined
        if problem.residual_df <= extra:
            return (
                f"no prior was stated, and {name!r} has too few residual degrees of freedom "
                f"({problem.residual_df}) for fractional evidence. Compare by elpd, or state priors"
            ), undefined
        if problem.noise_free:
            return f"{name!r} fits exactly, so it has no evidence", undefined
    fraction = (n - min(problem.residual_df for problem in problems.values()) + extra) / n
    return None, np.array([log_fractional_evidence(x, fraction) for x in problems.values()])


def _first_mismatch(values: Mapping[str, Array]) -> str | None:
    """The name of an array that differs from the first."""
    first = next(iter(values.values()))
    for name, other in values.items():
        if other.shape != first.shape or (np.abs(other - first) > 1e-14 * np.abs(first)).any():
            return name
    return None


def _improper_parts(post: SolvedModel) -> dict[str, Any]:
    """Each improper prior by description, with its column's mean square if it is on a slope.

    Its arbitrary constant cancels only against the same prior, on a column in the same units.
    """
    problem, parts = post.problem, dict[str, Any]()
    if not problem.sigma.proper:
        for name in problem.noise.names if isinstance(problem.noise, LevelSigmas) else ["σ"]:
            parts[f"{type(problem.sigma).__name__}() on {name}"] = 1.0
    if problem.flat_intercept:
        parts["a flat intercept"] = 1.0
    per_weight = problem.stats.sums_of_squares(centred=False) / problem.stats.total_weight
    for j in np.flatnonzero(problem.flat_slopes):
        parts[f"a flat prior on {problem.names[j]!r}"] = per_weight[j]
    return parts


def _why_no_probability(fits: Mapping[str, SolvedModel], one_response: bool) -> str | None:
    parts = {name: _improper_parts(post) for name, post in fits.items()}
    remedy = "Compare by elpd, or use proper priors"
    for name, post in fits.items():
        if post.solution.no_evidence:
            return f"for {name!r}, {post.solution.no_evidence}"
        if np.isnan(post.solution.log_evidence):
            return f"{name!r} fits exactly, so it has no evidence"
        for part, units in parts[name].items():
            if not one_response:
                return (
                    f"{part} is improper, and its arbitrary constant differs between transforms "
                    f"of the response. {remedy}"
                )
            for other in fits:
                if not np.isclose(parts[other].get(part, np.nan), units, rtol=1e-8, atol=0):
                    return (
                        f"{name!r} has {part}, an improper prior that {other!r} does not share, "
                        f"so the ratio of their evidences is arbitrary. {remedy}"
                    )
    return None

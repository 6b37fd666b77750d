"""The findings in sentences.

Each compares the line at two values of one predictor. The comparison is made through the design
itself, so it stays true under transforms, interactions and any coding of the levels.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.formula.expressions import Call, Column, columns_in
from twinreg.workflow.diagnosis.residuals import Residuals
from twinreg.workflow.diagnosis.verdicts import joined
from twinreg.workflow.data.predictors import Predictors, shown_value
from twinreg.workflow.display.rounding import rounded, width_of
from twinreg.workflow.fitting.solved import SolvedModel

MAX_PREDICTORS = 8
MAX_CONDITIONS = 4
_MAX_SENTENCES = 6
_LEVELS = (0.025, 0.5, 0.975)
_LOG_OF_BASE = {np.log: 1.0, np.log2: math.log(2), np.log10: math.log(10)}

type DesignAt = Callable[[Sequence[Any]], Array]
"""A row [H, offset] of the design for each value of one predictor."""


@dataclass(frozen=True, eq=False)
class Contrast:
    """A contrast: `change` is the difference between two design rows that `subject` describes."""

    subject: str
    change: Array


def signal_to_noise(post: SolvedModel) -> Array:
    """|median| / width of the 95% interval for each slope; in an exact fit, |slope| × column sd."""
    low, median, high = post.solution.coefficients.quantiles(_LEVELS)[:, post.design.intercept :]
    if post.problem.noise_free:
        return np.abs(median) * post.problem.stats.spreads(post.design.intercept)
    return np.abs(median) / (high - low)


def leading_predictors(post: SolvedModel, predictors: Predictors) -> list[str]:
    """All the predictors in order or, if there are many, those with the strongest evidence."""
    names = [name for name in post.design.predictors if predictors.columns(name)]
    if len(names) <= MAX_PREDICTORS:
        return names
    strength = signal_to_noise(post)
    return sorted(names, key=lambda name: -strength[list(predictors.columns(name))].max())[
        :MAX_PREDICTORS
    ]


def about(post: SolvedModel, predictors: Predictors, name: str) -> list[str]:
    """Sentences that describe the association with one predictor."""
    try:
        notes, comparisons = _comparisons(predictors, name)
    except InputError:  # As when log(a − b) has no value once a is moved alone.
        comparisons = []
    if not (comparisons := [c for c in comparisons if c.change.any()]):
        return [f"No one comparison sums up {name}: see its coefficients."]
    changes = np.array([c.change for c in comparisons])
    quantiles, shown = _quantiles(post, changes), np.arange(len(changes))
    if len(shown) > _MAX_SENTENCES:
        strength = np.abs(quantiles[1]) / np.maximum(quantiles[2] - quantiles[0], 1e-100)
        shown = np.sort(np.argsort(-strength, kind="stable")[:_MAX_SENTENCES])
        notes.append(f"Of the many comparisons for {name}, these {len(shown)} stand out most.")
    unidentified = _unidentified(post, changes)
    return notes + [
        _sentence(post, comparisons[k].subject, quantiles[:, k], unidentified[k]) for k in shown
    ]


def _comparisons(predictors: Predictors, name: str) -> tuple[list[str], list[Contrast]]:
    levels, partners = predictors.levels(name), predictors.partners(name)
    if partners and name not in predictors.design.levels:
        low, high = (
            predictors.with_values({name: predictors.quantile(name, level)}) for level in (0, 1)
        )
        if np.allclose(high - low, high[0] - low[0], rtol=1e-9, atol=0):  # As in I(a + b).
            partners = []
    notes, comparisons = [], []
    if partners:
        notes.append(f"The association with {name} is allowed to depend on {joined(partners)}.")
    for opening, design_at in _conditions(predictors, name, partners):
        found = (
            _by_level(predictors, name, levels, design_at)
            if levels
            else _by_number(predictors, name, design_at)
        )
        for subject, change in found:
            subject = opening + subject if opening else subject[0].upper() + subject[1:]
            comparisons.append(Contrast(subject, change))
    return notes, comparisons


def _conditions(
    predictors: Predictors, name: str, partners: list[str]
) -> Iterator[tuple[str, DesignAt]]:
    """Where to compare: anywhere, at some values of the one partner, or else on average."""

    def averaged(values: Sequence[Any]) -> Array:
        return np.array([predictors.with_values({name: value}).mean(axis=0) for value in values])

    if not partners:
        yield "", partial(predictors.along, name, at={})
    elif values := partner_values(predictors, partners):
        for value in values:
            opening = f"Where {partners[0]} is {shown_value(value)}, "
            yield opening, partial(predictors.along, name, at={partners[0]: value})
    else:
        yield "On average over the rows, ", averaged


def partner_values(predictors: Predictors, partners: list[str]) -> list[Any]:
    """The few levels or the quartiles of a predictor's only partner, or else nothing."""
    if len(partners) != 1:
        return []
    if levels := predictors.levels(partners[0]):
        return levels if len(levels) <= MAX_CONDITIONS else []
    return list(
        dict.fromkeys(predictors.rounded_quantile(partners[0], level) for level in (0.25, 0.75))
    )


def _by_level(
    predictors: Predictors, name: str, levels: list[Any], design_at: DesignAt
) -> Iterator[tuple[str, Array]]:
    if len(levels) > 200:  # The design of every level at once would be large.
        common = {*predictors.frame[name].value_counts().index[:200]}
        levels = [levels[0], *(level for level in levels[1:] if level in common)]
    baseline, *others = design_at(levels)
    for level, row in zip(levels[1:], others, strict=True):
        yield (
            f"having {name} = {shown_value(level)} rather than {shown_value(levels[0])}",
            row - baseline,
        )


def _by_number(
    predictors: Predictors, name: str, design_at: DesignAt
) -> Iterator[tuple[str, Array]]:
    quantile_levels = (0, 0.02, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.98, 1)
    values = sorted({predictors.quantile(name, share) for share in quantile_levels})
    if len(values) < 3:  # Most rows have one value.
        distinct = sorted(predictors.frame[name].unique())
        values = sorted({distinct[0], distinct[len(distinct) // 2], distinct[-1]})
    if len(values) < 2:  # Constant in these rows, as a rare flag can be.
        if name in predictors.design.names and len(predictors.columns(name)) == 1:
            change = np.append(np.equal(predictors.design.names, name), 0.0)
            if name not in columns_in(*predictors.design.offsets):
                yield f"an increase of 1 in {name}", change
        return
    H, dated = design_at(values), isinstance(values[0], pd.Timestamp)
    x = np.array([(v - values[0]) / pd.Timedelta(days=1) if dated else v for v in values], float)
    if (slope := _slope(x, H)) is not None:
        step = 1.0 if 1 <= np.ptp(x) < 500 else 10 ** math.floor(math.log10(np.ptp(x) / 2))
        unit = "" if not dated else " day" if step == 1 else " days"
        yield f"an increase of {shown_value(step)}{unit} in {name}", step * slope
    elif x[0] > 0 and (slope := _slope(np.log(x), H)) is not None:
        factor = next((factor for factor in (2.0, 1.1) if x[-1] >= factor * x[0]), 1.01)
        words = "a doubling of" if factor == 2 else f"a {factor - 1:.0%} increase in"
        yield f"{words} {name}", math.log(factor) * slope
    else:
        stops = sorted({predictors.rounded_quantile(name, share) for share in (0.1, 0.5, 0.9)})
        stops = stops if len(stops) > 1 else [values[0], values[-1]]
        changes = np.diff(design_at(stops), axis=0)
        for (start, end), change in zip(pairwise(map(shown_value, stops)), changes, strict=True):
            yield f"a move along the curve for {name} from {start} to {end}", change


def _slope(x: Array, H: Array) -> Array | None:
    """dH/dx, if it is the same all along."""
    slope = (H[-1] - H[0]) / (x[-1] - x[0])
    gaps = np.abs(H - H[0] - np.outer(x - x[0], slope)).max(axis=0)
    return slope if (gaps <= 1e-7 * np.ptp(H, axis=0) + 1e-14 * np.abs(H[0])).all() else None


def is_rounding(post: SolvedModel, changes: Array) -> np.ndarray:
    """Which changes in the response are too small to be told from 0 in an exact fit."""
    stats = post.problem.stats
    return np.abs(changes) <= stats.rounding(centred=False)[-1] / math.sqrt(stats.total_weight)


def _quantiles(post: SolvedModel, changes: Array) -> Array:
    """Posterior quantiles of cᵀβ + offset, for each row [c, offset] of `changes`."""
    combinations = np.pad(changes[:, :-1], [(0, 0), (int(post.problem.has_intercept), 0)])
    found = changes[:, -1] + post.solution.combinations(combinations).quantiles(_LEVELS)
    return np.where(is_rounding(post, found), 0.0, found) if post.problem.noise_free else found


def _unidentified(post: SolvedModel, changes: Array) -> np.ndarray:
    """Which contrasts the data do not identify. Wide data get one general note instead."""
    problem = post.problem
    if problem.system.full_rank or len(problem.coef_names) > problem.stats.n:
        return np.zeros(len(changes), bool)
    moved = changes[:, :-1] + problem.has_intercept * problem.stats.x_mean
    return np.isinf(post.model.leverage_limit.leverage(moved))


def _logged(design: Design) -> float | None:
    """log b, if the response is the logarithm to base b of one column."""
    outcome = design.outcome
    if isinstance(outcome, Call) and isinstance(outcome.arguments[0], Column):
        return next((v for f, v in _LOG_OF_BASE.items() if outcome.function is f), None)
    return None


def _amounts(quantiles: Array, unit: str = "") -> list[str]:
    width = width_of(quantiles[0], quantiles[2])
    return [rounded(value, width).replace("-", "−") + unit for value in quantiles]


def estimate(quantiles: Array, unit: str = "") -> str:
    low, median, high = _amounts(quantiles, unit)
    return median if low == high else f"{median} (95% interval {low} to {high})"


def _sentence(post: SolvedModel, subject: str, quantiles: Array, unidentified: bool) -> str:
    response, unit, base = post.design.response, "", _logged(post.design)
    if unidentified:
        return f"{subject} cannot be told apart from a change in other columns."
    if base is not None and base * np.abs(quantiles).max() < 10:
        response, unit = str(post.design.response_column), "%"
        quantiles = 100 * np.expm1(base * quantiles)
    if not quantiles.any():
        return f"{subject} is associated with no change in {response}."
    if quantiles[0] <= 0 <= quantiles[2]:
        return (
            f"{subject} has no clear association with {response}: the difference is "
            f"{estimate(quantiles, unit)}."
        )
    direction, size = ("higher", quantiles) if quantiles[1] > 0 else ("lower", -quantiles[::-1])
    return f"{subject} is associated with {response} {direction} by {estimate(size, unit)}."


def overall(post: SolvedModel, rows: Residuals | None) -> list[str]:
    """Sentences on the mean (if there are no slopes), the variance explained, and σ."""
    response, sentences = post.design.response, []
    modelled = response + " less its offset" * bool(post.design.offsets)
    if not post.design.names:
        mean = estimate(post.solution.coefficients.quantiles(_LEVELS)[:, 0])
        sentences.append(f"The {'weighted ' * post.design.weighted}mean of {modelled} is {mean}.")
    elif rows is not None and np.isfinite(rows.predicted).all() and np.ptp(rows.rows.y) > 0:
        y, w = rows.rows.y, rows.rows.w
        errors = rows.rows.response - rows.predicted
        share = 1 - w @ errors**2 / (w @ (y - np.average(y, weights=w)) ** 2)
        amount = "over 99%" if share > 0.99 else f"about {share:.0%}" if share > 0.005 else "none"
        sentences.append(
            f"Predicting each row from the others, the model accounts for {amount} of the "
            f"variance of {modelled}."
        )
    if post.problem.noise_free:
        return [*sentences, f"The model gives {response} exactly, with nothing left over."]
    sigma = estimate(post.solution.sigma.quantile(np.array(_LEVELS)))
    if post.problem.sigma.known:
        sigma += ", which was given and not estimated"
    which = "A row of weight 1 scatters" if post.design.weighted else "Single rows scatter"
    return [
        *sentences,
        f"{which} around the fit with a standard deviation in {response} of {sigma}.",
    ]

"""Whether rows that share a value, in any column of the table, have alike residuals."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from twinreg.common.rows import GroupRows
from twinreg.common.types import Array
from twinreg.formula.expressions import columns_in
from twinreg.workflow.diagnosis import remedies
from twinreg.workflow.diagnosis.remedies import Remedy, quoted
from twinreg.workflow.diagnosis.sample import Sample, ranks
from twinreg.workflow.diagnosis.verdicts import (
    FALSE_ALARM_RATE,
    MIN_SD_ERROR,
    SLIGHT,
    Along,
    Check,
    joined,
)
from twinreg.workflow.diagnosis.working_model import WorkingModel, beta_tails, by_level

# With fewer levels, a column is an omitted predictor and not a sample of groups.
MIN_GROUPS = 5
_MAX_SLOPES = 3


class Clusters(NamedTuple):
    """Effects that the model lacks: one for each level, on the intercept or on a `slope`.

    Attributes:
        along: the column whose values are the levels.
        G: the effects' sparse design.
        crossed: a predictor. There is then an effect for each pair of levels, as in a split plot.
    """

    along: Along
    G: Any
    slope: str | None = None
    crossed: str | None = None


def _candidates(sample: Sample) -> Iterator[Clusters]:
    design, numbers = sample.post.design, {x.name for x in sample.numbers}
    varying = {
        formula.name: (columns_in(*formula.factors), grouping.has_intercept)
        for formula, grouping in zip(design.group_formulas, design.groupings, strict=True)
    }
    for name in sample.table:
        if not 1 < sample.counts[name] < len(sample) or name in design.levels:
            continue
        if _is_measurement(sample, name):
            continue
        along = sample.category(name)
        codes = along.values.astype(np.int64)
        if not (shared := _in_repeated_level(codes)).any() or _recodes_response(
            codes, sample.residuals.rows.response
        ):
            continue
        columns, has_intercept = varying.get(name, ((), False))
        if not has_intercept:
            yield Clusters(along, by_level(GroupRows(codes, shared, 0)))
            continue
        for x in [x for x in sample.numbers if x.name not in columns][:_MAX_SLOPES]:
            within = x.values - pd.Series(x.values).groupby(codes).transform("mean").to_numpy()
            if within.std() > 1e-6 * x.values.std():
                Z = (within / within.std())[:, None] * shared
                yield Clusters(along, by_level(GroupRows(codes, Z, 0)), x.name)
        for other in [x for x in sample.predictors if x not in {*numbers, *columns}][:_MAX_SLOPES]:
            cells = pd.factorize(codes * sample.counts[other] + sample.category(other).values)[0]
            if cells.max() > codes.max() and (Z := _in_repeated_level(cells)).any():
                yield Clusters(along, by_level(GroupRows(cells, Z, 0)), crossed=other)


def _in_repeated_level(codes: np.ndarray) -> Array:
    """A column with 1 for each row whose level has another. All 0 if under a tenth do."""
    shared = (codes >= 0) & (np.bincount(codes + 1)[codes + 1] > 1)
    return (shared * float(shared.mean() >= 0.1))[:, None]


def _is_measurement(sample: Sample, name: str) -> bool:
    """Whether it has fractions and few ties. Such ties come from rounding, not from groups."""
    column = sample.table[name]
    return (
        column.dtype.kind == "f"
        and sample.counts[name] > len(sample) / 4
        and (column % 1 > 0).any()
    )


def _recodes_response(codes: np.ndarray, y: Array) -> bool:
    """Whether the levels are the response's values, or adjoining ranges of it."""
    order = np.lexsort([y, codes])
    starts = np.flatnonzero(np.diff(codes[order], prepend=-2))
    low, high = y[order][starts], y[order][np.roll(starts, -1) - 1]
    gaps, widths = np.sort(low)[1:] - high[np.argsort(low)][:-1], high - low
    return not widths.any() or bool((gaps >= 0).all() and np.median(gaps) < widths.mean() / 2)


def _between_levels(model: WorkingModel, G: Any) -> tuple[float, float, float]:
    """The share of the squared residuals that lies between levels, its mean by chance, and P(≥)."""
    lengths = (G := model.T @ G).power(2).sum(axis=0)
    weights = 1 / np.where(lengths > 0, lengths, np.inf)

    def between(errors: Array) -> Any:
        return (
            weights
            @ (G.T @ errors) ** 2
            / np.maximum(np.einsum("i...,i...", errors, errors), 1e-300)
        )

    null = between(model.simulated)
    seen = min(between(model.residual[: len(model)]), 1 - 1e-9)
    return seen, float(null.mean()), beta_tails(between(model.winsorised), null)[1]


def _without_trend(sample: Sample, model: WorkingModel, clusters: Clusters) -> WorkingModel:
    """The model with a polynomial in a numeric column, lest a trend be taken for groups."""
    name = clusters.along.name
    in_model = clusters.slope or clusters.crossed
    if sample.table[name].dtype.kind != "f" or in_model or sample.counts[name] < 3:
        return model
    x = ranks(clusters.along.values) / len(sample) - 0.5
    return model.with_columns(x[:, None] ** np.arange(1, 2 if sample.counts[name] < 8 else 4))


def clustering(sample: Sample, model: WorkingModel) -> Check:
    """A one-way analysis of the residuals' variance, against residuals simulated from the model."""
    tests = [(clusters, *_between_levels(model, clusters.G)) for clusters in _candidates(sample)]
    if not (tests := [test for test in tests if test[2] > 1e-9]):
        return Check(
            "clustering",
            "not run",
            "No column divides the rows into groups that the model does not already allow for.",
        )
    limit = FALSE_ALARM_RATE / len(tests)
    judged = [
        _judged(sample, model, clusters, share, by_chance)
        for clusters, share, by_chance, p in tests
        if p < limit
        and _between_levels(_without_trend(sample, model, clusters), clusters.G)[2] < limit
    ]
    if bad := [check for check in judged if check.mended]:
        return min(bad, key=lambda check: check.mended.bic if check.mended else 0.0)
    names = [*dict.fromkeys(test[0].along.name for test in tests)]
    which = names[0] if len(names) == 1 else f"any of {joined(names, 3)}"
    text = f"Rows that share a value of {which} are no more alike than chance allows."
    return judged[0] if judged else Check("clustering", "good", text)


def _judged(
    sample: Sample, model: WorkingModel, clusters: Clusters, share: float, by_chance: float
) -> Check:
    """The verdict, from how far the effects would widen a coefficient's interval.

    An estimate bᵀy has the variance σ²(‖b‖² + γ‖Gᵀb‖²), where γ is the effects' variance over σ²,
    by ANOVA. The fit states σ²‖b‖²·inflation, since its own σ includes the effects.
    """
    post, name, G = sample.post, clusters.along.name, model.T @ clusters.G
    lengths = G.power(2).sum(axis=0)
    F = share / (1 - share) * (1 - by_chance) / by_chance
    gamma, inflation = max(F - 1, 0.0) / lengths[lengths > 0].mean(), (1 - by_chance) / (1 - share)
    few = sample.counts[name] < MIN_GROUPS
    kept = np.flatnonzero(~post.is_basis)[few and post.problem.has_intercept :]
    B = model.loadings[:, [0] if sample.is_wide else kept]
    extra = np.sum((G.T @ B[: len(model)]) ** 2, axis=0) / np.maximum(np.sum(B**2, axis=0), 1e-300)
    factors = np.append(np.sqrt((1 + gamma * extra) / inflation), 1.0)
    text = f"Rows that share a value of {name} have alike residuals"
    if clusters.slope:
        text = f"The slope along {clusters.slope} differs between the levels of {name}"
    elif clusters.crossed:
        text = f"Rows that share both {name} and {clusters.crossed} have alike residuals"
    text += f", which accounts for {max(1 - 1 / inflation, 0.01):.0%} of the residual variance"
    along = None if clusters.slope or clusters.crossed else clusters.along
    if factors.max() < MIN_SD_ERROR:
        return Check("clustering", "good", f"{text}: {SLIGHT}", along)
    what = "the mean" if sample.is_wide else sample.coefficient(int(kept[factors.argmax()]))
    text += (
        f". The rows are not independent, so the interval for {what} should be about "
        f"{factors.max():.1f} times as wide."
    )
    mended, remedy = model.with_groups(clusters.G * gamma**0.5), _remedy(sample, clusters, few)
    return Check("clustering", "bad", text, along, remedy=remedy, mended=mended)


def _remedy(sample: Sample, clusters: Clusters, few: bool) -> Remedy:
    post, name = sample.post, clusters.along.name
    g, call = quoted(name), remedies.multilevel(post)
    if clusters.crossed is not None:
        return remedies.with_term(call, f"(1 | {g}:{quoted(clusters.crossed)})")
    if clusters.slope is not None:
        x, call = quoted(clusters.slope), remedies.for_more_effects(post, call, name)
        both = remedies.with_term(call, f"(1 + {x} | {g})", [f"(1 | {g})"])
        replaced = both.formula.count("|") == call.formula.count("|")
        return both if replaced else remedies.with_term(call, f"(0 + {x} | {g})")
    if few:  # Where a predictor is constant within each level, a category would be collinear.
        codes = clusters.along.values
        indicators = 1.0 * (codes[:, None] == np.unique(codes)[1:])
        added = sample.model.new_directions(indicators).shape[1] + (name in sample.predictors)
        if added == indicators.shape[1]:
            call = remedies.for_other_columns(post, Remedy.unchanged(post), [name])
            return remedies.with_term(call, g if sample.is_text(name) else f"C({g})", [g])
    return remedies.with_term(call, f"(1 | {g})")

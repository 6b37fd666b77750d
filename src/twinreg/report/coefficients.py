"""The report's coefficients: their table, forest plots and densities."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from twinreg.plots.coefficients import forest
from twinreg.plots.densities import prior_posterior
from twinreg.plots.look import MAX_NAMED
from twinreg.report import figures
from twinreg.report.figures import Picture
from twinreg.report.wording import is_rounding
from twinreg.workflow.display.facts import coefficient_table
from twinreg.workflow.display.rounding import rounded, width_of
from twinreg.workflow.fitting.solved import SolvedModel, signal_to_noise, summary_table

_MAX_TABLE_ROWS = 2000
_ROWS_SHOWN = 20
_MAX_DENSITIES = 6


def section(post: SolvedModel, leading: Sequence[str]) -> dict[str, Any]:
    """The template's variables. Of many coefficients, the `leading` predictors' are shown first."""
    problem, summary = post.problem, summary_table(post)
    heading, *lines = _table(post, summary)
    first, names = int(problem.has_intercept), problem.coef_names
    clearest = first + np.argsort(-signal_to_noise(post), kind="stable")
    slopes = [j for j in clearest if not post.is_basis[j]]
    # In order of interest: some of the leading predictors' slopes, and then the clearest.
    terms = (term for term, reads in post.design.term_predictors.items() if {*reads} <= {*leading})
    own = {first + j for term in terms for j in post.design.term_columns[term]}
    favoured = [j for j in slopes if j in own][: _ROWS_SHOWN // 2]
    order, many = [*dict.fromkeys([*favoured, *slopes]), *range(first)], len(slopes) > MAX_NAMED
    shown = sorted({*range(first), *order[: _ROWS_SHOWN if many else None]})
    kept = sorted({*range(first), *order[: _MAX_TABLE_ROWS - first]})
    compared = [j for j in order if j >= first or not slopes or not problem.flat[j]]
    densities = [
        figures.picture(partial(prior_posterior, post, names[j]), names[j], (3.7, 2.0))
        for j in ([] if problem.noise_free else sorted(compared[:_MAX_DENSITIES]))
    ]
    return {
        "coefficients": len(order),
        "table": [heading, *(lines[j] for j in shown)],
        "full_table": [heading, *(lines[j] for j in kept)] if many else [],
        "heavy_tails": not np.isfinite(summary["sd"]).all(),
        "forests": _forests(post, [names[j] for j in shown if j >= first or not slopes], many),
        "densities": densities,
        "more_densities": len(compared) > len(densities),
    }


def _table(post: SolvedModel, summary: pd.DataFrame) -> list[list[str]]:
    """A heading and a row for each coefficient, with medians if they differ from the means."""
    problem, cells = post.problem, coefficient_table(summary).replace({"nan": "–", "inf": "∞"})
    widths = np.asarray(width_of(summary["lower"], summary["upper"]))
    if not ((summary["mean"] - summary["median"]).abs() <= 0.1 * widths).all():
        cells.insert(1, "median", list(map(rounded, summary["median"], widths)))
    if problem.noise_free:
        steps = [1.0] * problem.has_intercept + list(problem.stats.spreads(centred=False))
        nonzero = ~is_rounding(post, summary["mean"].to_numpy() * steps)
        cells = cells["mean"].where(nonzero, "0").to_frame("value")
    return [["", *cells.columns], *map(list, cells.itertuples())]


def _forests(post: SolvedModel, names: list[str], many: bool) -> list[Picture]:
    if not names:
        return []
    standardize = len(names) > 1
    caption = "Medians, with 50% and 95% intervals."
    if standardize:
        caption += (
            f" To put them all in the units of {post.design.response}, each slope is multiplied "
            "by its column’s standard deviation, unless that holds only 0 and 1."
        )
    draw = partial(forest, post, standardize=standardize)
    pictures = [figures.picture(partial(draw, names), caption, (4.4, 0.75 + 0.23 * len(names)))]
    if many:
        caption = "All the slopes in their order, with 95% intervals."
        pictures.append(figures.picture(draw, caption, (4.4, 3.0)))
    return pictures

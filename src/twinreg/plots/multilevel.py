"""Group effects and smooths."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from twinreg.common.errors import InputError, equal_tails, suggestion
from twinreg.formula.expressions import columns_in
from twinreg.plots import curves, look, profiles
from twinreg.workflow.data.predictors import Predictors, shown_value
from twinreg.workflow.estimates.groups import factor_named, group_effects
from twinreg.workflow.fitting.quantities import Linear
from twinreg.workflow.fitting.solved import SolvedModel

MAX_LEVELS_DRAWN = 500


def caterpillar(
    post: SolvedModel,
    factor: str | None = None,
    coef: str | None = None,
    *,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each level's departure from the population, in order, as a median and an interval.

    Past 40 levels they run left to right without names. Past 500, evenly spaced ranks are drawn.

    Args:
        factor: a grouping factor, which may be left out if there is only one.
        coef: a column whose effect varies by it, by default the first.
    """
    look.require(post, SolvedModel, "a Posterior")
    levels, grouping = [0.5, *equal_tails(prob)], post.design.groupings[factor_named(post, factor)]
    if (coef := grouping.columns[0] if coef is None else coef) not in grouping.columns:
        raise InputError(
            f"{coef!r:.60} does not vary by {grouping.name!r}. "
            f"{suggestion(str(coef), grouping.columns)}"
        )
    effects, q = group_effects(post, factor).quantities, len(grouping.columns)
    assert isinstance(effects, Linear)
    own = np.arange(grouping.columns.index(coef), len(effects), q)
    ranks = np.unique(np.linspace(0, len(own) - 1, MAX_LEVELS_DRAWN).round().astype(int))
    if len(ranks) < len(own):
        own = own[np.argsort(effects.combinations.mean[own])[ranks]]
    terms = [(g, rows[own]) for g, rows in effects.terms]
    quantiles = Linear(post, effects.C[own], effects.constant[own], terms).quantiles(levels)
    order = np.argsort(quantiles[0], kind="stable")
    median, low, high = quantiles[:, order]
    title = f"{look.text(coef, 20)}: departure from the population"
    if len(own) > look.MAX_NAMED:
        ax, width = look.axes(ax), min(2.0, 200 / len(own))
        ax.axhline(0, **look.GUIDE)
        ax.vlines(1 + ranks, low, high, look.BLUE, linewidth=width, alpha=0.4)
        ax.plot(1 + ranks, median, color=look.BLUE)
        ax.set(xlabel=f"rank among the levels of {look.text(grouping.name, 20)}", ylabel=title)
        return ax
    ax, places = look.axes(ax, (6.0, 1.0 + 0.2 * len(own))), ranks[::-1]
    ax.axvline(0, **look.GUIDE)
    ax.hlines(places, low, high, look.BLUE, linewidth=1.2)
    ax.plot(median, places, "o", color=look.BLUE, markersize=4)
    look.rows_of(ax, [grouping.levels[k] for k in own[order[::-1]] // q], most=20)
    ax.set(xlabel=title, ylabel=look.text(grouping.name, 20))
    return ax


def smooth(
    post: SolvedModel,
    term: str | None = None,
    *,
    data: Any = None,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A smooth with its straight part, less its mean over the rows, with its band.

    The points are partial residuals. With `by=`, there is a curve for each of the 6 commonest
    levels, or for a number's two quartiles.

    Args:
        term: the smooth as written, or its column. By default the first.
        data: the fitted table, which a loaded Posterior needs.
    """
    look.require(post, SolvedModel, "a Posterior")
    tails, (name, by) = equal_tails(prob), _columns_of(post, term)
    predictors, first = Predictors.of(post.model.rows(data)), post.problem.has_intercept
    beta, ax = post.solution.coefficients.mean, look.axes(ax)
    if by is None:
        drawn = [(None, profiles.along(predictors, name, {}))]
    else:
        values = predictors.levels(by) or profiles.quartiles(predictors, by)
        values = profiles.commonest(values, predictors.frame[by], len(look.COLOURS))
        drawn = list(profiles.along_by(predictors, name, by, values))
    for (level, profile), colour in zip(drawn, look.COLOURS, strict=False):
        centre, rows = profile.held.mean(axis=0), profile.rows
        grid, at_rows = (
            Linear(post, np.pad(x[:, :-1], [(0, 0), (int(first), 0)]), x[:, -1])
            for x in (profile.H - centre, profile.held - centre)
        )
        low, high = grid.quantiles(tails)
        label = "" if level is None else look.entry(shown_value(level))
        ax.fill_between(profile.grid, low, high, color=colour, alpha=0.3, linewidth=0)
        ax.plot(profile.grid, grid.constant + grid.C @ beta, color=colour, label=label, zorder=3)
        residuals = rows.y - post.problem.with_ones(rows.H) @ beta - curves.group_part(post, rows)
        heights = at_rows.constant + at_rows.C @ beta + residuals
        look.points(ax, profile.x, heights, colour if by else look.INK, total=profile.total)
    if isinstance(profile.grid, pd.DatetimeIndex):
        look.dated(ax)
    ax.set(xlabel=look.text(name), ylabel=f"{look.text(post.design.response, 22)}, less its mean")
    look.legend(ax, title=None if by is None else look.text(by, 20), title_fontsize="small")
    return ax


def _columns_of(post: SolvedModel, term: str | None) -> tuple[str, str | None]:
    """The columns x and g of s(x, by=g). The second is None without `by`."""
    if not (smooths := post.design.smooths):
        raise InputError("This fit has no smooth. Add a term such as s(x).")
    for label, (curve, *by) in smooths.items():
        name = columns_in(curve)[0]
        if term is None or term == name or str(term).replace(" ", "") == label.replace(" ", ""):
            return name, next(iter(columns_in(*by)), None)
    raise InputError(f"{term!r:.60} is no smooth of this fit. {suggestion(str(term), smooths)}")

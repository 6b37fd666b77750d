"""The fit along one predictor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from twinreg.analytic.solution import Combinations
from twinreg.common.errors import InputError, equal_tails, whole
from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.predictors import MAX_POINTS, Predictors, shown_value
from twinreg.workflow.fitting.solved import SolvedModel
from twinreg.workflow.penalised.fit import Fit

_GRID = 200
MAX_LEVELS_SHOWN = 20
_FITTED = "twinreg fit"


@dataclass(frozen=True, eq=False)
class Profile:
    """The design `H` along a `grid` of one predictor, and the rows that are shown beside it.

    Attributes:
        H: with the offset as a last column, as in `held`.
        levels: the names of the places on the grid, for a categorical.
        x: each row's position on the axis.
        held: each row's design with the other predictors held as on the grid.
        total: the number of rows that these were selected from, or 0 if none is left out.
    """

    name: str
    grid: Any
    H: Array
    levels: list[Any] | None
    x: Any
    rows: Rows
    held: Array
    total: int = 0


def fit(
    result: SolvedModel | Fit,
    x: Any = None,
    *,
    basis: Callable[[Any], Any] | None = None,
    at: Mapping[str, Any] | None = None,
    data: Any = None,
    prob: float = 0.95,
    curves: int = 0,
    span: tuple[Any, Any] | None = None,
    label: str | None = None,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """The data and the fit, with a Posterior's bands for the line and for a new observation.

    The other predictors are held at their median or commonest level, and each point is moved by
    what the fit says that this changes. The line is the population's, so any group effects are
    taken out of the points. After a weighted fit, the new observation has the median weight. A
    second call on the same axes takes the next colour.

    Args:
        result: a Posterior, or a Fit from `least_squares`, `ridge` or `lasso`.
        x: a predictor's name, by default the first. With `basis`, the raw value of each row.
        basis: what made the columns from `x`, as in `Regression(basis(x), y)`.
        at: values for other predictors. A level here also selects the points.
        data: the fitted table or `(X, y)`. A Fit needs it, and so does a loaded Posterior.
        curves: how many lines to draw from the posterior.
        span: the ends of the line, by default those of the data.
        label: names the line in the legend.
    """
    look.require(result, SolvedModel | Fit, "a Posterior or a Fit")
    equal_tails(prob)
    if span is not None and np.shape(span) != (2,):
        raise InputError(f"span must be the two ends of the line, not {span!r:.60}.")
    curves, seed = whole("curves", curves, least=0), whole("seed", seed, least=0)
    if isinstance(result, SolvedModel):
        source = result.model.rows(data)
    elif data is None:
        raise InputError("A Fit does not keep its rows: pass the table, or (X, y), as data=.")
    else:
        source = Dataset.under(result.design, data)
    if basis is not None:
        profile = _through_basis(source, x, basis, span)
    elif x is not None and not isinstance(x, str):
        raise InputError("x must be a predictor's name. Raw values go with basis=.")
    elif not source.design.predictors:
        raise InputError("The fit has no predictor to be drawn along: use forest.")
    else:
        name = source.design.predictors[0] if x is None else x
        profile = along(Predictors.of(source), name, at or {}, span)
    ax = look.axes(ax)
    draw(ax, result, profile, prob, label, curves, seed, colour_points=profile.total > 0)
    look.legend(ax)
    return ax


def along(
    predictors: Predictors, name: str, at: Mapping[str, Any], span: Any = None, among: Any = None
) -> Profile:
    """The profile along one predictor. `among` marks the rows that may be shown, by default all."""
    column = predictors.frame[predictors.checked_name(name)]
    shown = np.ones(len(column), bool) if among is None else np.array(among)
    for other, value in at.items():
        if predictors.levels(predictors.checked_name(other)) is not None:
            shown &= (predictors.frame[other] == value).to_numpy()
    total = 0 if shown.all() else len(shown)
    grid: Any
    if (levels := predictors.levels(name)) is not None and (
        span is None or name in predictors.design.levels
    ):
        if len(levels) > MAX_LEVELS_SHOWN:
            common = {*column.value_counts().index[:MAX_LEVELS_SHOWN]}
            levels = [level for level in levels if level in common]
        places = pd.Index(levels).get_indexer(column)
        shown &= places >= 0
        H = predictors.along(name, levels, at)
        grid, x = np.arange(len(levels)), places[shown]
        return Profile(name, grid, H, levels, x, predictors.rows[shown], H[x], total)
    observed = column[shown] if shown.any() else column
    start, end = (observed.min(), observed.max()) if span is None else span
    if pd.api.types.is_datetime64_any_dtype(column):
        grid = pd.date_range(start, end, periods=_GRID)
    else:
        grid = np.linspace(start, end, _GRID)
    H = predictors.along(name, [*grid, *column[shown]], at)
    return Profile(
        name, grid, H[:_GRID], None, column[shown], predictors.rows[shown], H[_GRID:], total
    )


def _through_basis(data: Dataset, x: Any, basis: Callable[[Any], Any], span: Any) -> Profile:
    if x is None or isinstance(x, str) or np.squeeze(x).ndim > 1:
        raise InputError("With basis=, x must hold one number for each row.")
    name, raw, rows = getattr(x, "name", None) or "x", np.asarray(x, float), data.rows
    rows = rows[:: -(-len(rows) // MAX_POINTS)]
    mismatch = InputError("basis(x) does not give the columns that were fitted.")
    if rows.source_positions.max() >= len(raw):
        raise mismatch
    start, end = (np.nanmin(raw), np.nanmax(raw)) if span is None else span
    grid = np.linspace(start, end, _GRID)
    observed = raw.ravel()[rows.source_positions]
    H, rebuilt = (
        np.asarray(basis(values.reshape(-1, *raw.shape[1:])), float).reshape(len(values), -1)
        for values in (grid, observed)
    )
    if (
        rebuilt.shape != rows.H.shape
        or (abs(rebuilt - rows.H) > 1e-6 * abs(rebuilt).max(axis=0)).any()
    ):
        raise mismatch
    offset = np.median(rows.offset)
    H, held = (np.column_stack([part, np.full(len(part), offset)]) for part in (H, rows.H))
    return Profile(name, grid, H, None, observed, rows, held)


def group_part(post: Any, rows: Rows) -> Array:
    """Z·E b: what a Posterior's group effects add to each row."""
    if not (rows.groups and len(rows)):
        return np.zeros(len(rows))
    nothing = np.zeros((len(rows), len(post.problem.coef_names)))
    return np.asarray(post.multilevel.mixture_of(Combinations.at_rows(nothing, rows.groups)).mean)


def _noise_levels(post: SolvedModel, profile: Profile) -> GroupRows | None:
    """Under SigmaBy, each place's level if its points share one. None pools the levels' σ."""
    if (noise := profile.rows.noise) is None or post.design.noise_time is not None:
        return None
    places = np.arange(len(profile.grid))
    found = [np.unique(noise.codes)] * len(places)
    if profile.levels is not None:
        found = [np.unique(noise.codes[profile.x == place]) for place in places]
    if any(len(codes) != 1 for codes in found):
        return None
    return GroupRows(np.concatenate(found), np.zeros((len(places), 0)), noise.levels)


def draw(
    ax: Axes,
    result: SolvedModel | Fit,
    profile: Profile,
    prob: float = 0.95,
    label: object = None,
    curves: int = 0,
    seed: int = 0,
    colour_points: bool = False,
) -> None:
    """Draw one line and its bands. With `colour_points`, the points take the line's colour."""
    earlier = sum(line.get_gid() == _FITTED for line in ax.lines)
    colour, first = look.COLOURS[earlier % len(look.COLOURS)], int(result.design.intercept)
    grid, rows, discrete = profile.grid, profile.rows, profile.levels is not None
    if discrete:
        grid = grid + 0.11 * earlier
    H, offset = profile.H[:, :-1], profile.H[:, -1]

    def line(beta: Array) -> Array:
        return (beta[..., first:] @ H.T + first * beta[..., :1] + offset).T

    if isinstance(result, Fit):
        beta = result.coef.to_numpy()
    else:
        beta = result.solution.coefficients.quantiles([0.5])[0]
        beta = np.where(np.isnan(mean := result.solution.coefficients.mean), beta, mean)
        weight = np.full(len(grid), np.median(rows.w) if len(rows) else 1.0)
        noise = _noise_levels(result, profile)
        predictions = result.solution.predict_rows(Rows(H, offset, weight, noise=noise))
        for marginals, what, alpha, width in zip(
            predictions, ("the line", "a new observation"), (0.4, 0.14), (4.0, 12.0), strict=True
        ):
            low, high = offset + marginals.quantiles(equal_tails(prob))
            named = f"{100 * prob:g}% for {what}" if label is None and not earlier else ""
            if discrete:
                alpha = 1.0 if what == "the line" else 0.2
                ax.vlines(grid, low, high, colour, linewidth=width, alpha=alpha, label=named)
            else:
                ax.fill_between(
                    grid, low, high, color=colour, alpha=alpha, linewidth=0, label=named
                )
        if curves:
            sampled = result.solution.draw(1, curves, seed).beta[0]
            ax.plot(grid, line(sampled), color=colour, linewidth=0.6, alpha=0.5)
    style: dict[str, Any] = {"marker": "_", "markersize": 18, "linestyle": ""} if discrete else {}
    named = "" if label is None else look.entry(label)
    ax.plot(grid, line(beta), color=colour, gid=_FITTED, label=named, zorder=3, **style)

    x = profile.x
    if discrete:
        x = grid[x] - 0.22 + np.random.default_rng(0).uniform(-0.1, 0.1, len(x))
        ax.set_xticks(
            profile.grid, [look.text(shown_value(level), 18) for level in profile.levels or ()]
        )
        ax.set_xlim(-0.6, len(grid) - 0.4)
        if len(grid) * max(len(label.get_text()) for label in ax.get_xticklabels()) > 36:
            ax.tick_params(axis="x", labelrotation=90 if len(grid) > 6 else 20, labelsize="small")
    elif isinstance(grid, pd.DatetimeIndex):
        look.dated(ax)
    own = np.column_stack([rows.H, rows.offset])
    partial_residuals = rows.response + (profile.held - own) @ np.append(beta[first:], 1.0)
    if grouped := isinstance(result, SolvedModel) and bool(result.problem.groups):
        partial_residuals -= group_part(result, rows)
    look.points(
        ax,
        x,
        partial_residuals,
        colour if colour_points else look.INK,
        total=profile.total,
        zorder=2,
    )
    response = look.text(result.design.response, 22)
    adjusted = grouped or not np.allclose(profile.held, own, rtol=1e-9, atol=0)
    ax.set(xlabel=look.text(profile.name), ylabel=f"{response}, adjusted" if adjusted else response)

"""The fit along one predictor."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from twinreg.analytic.solution import Combinations
from twinreg.common.errors import InputError, equal_tails, whole
from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.plots.profiles import Profile, along, through_basis
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.predictors import Predictors, shown_value
from twinreg.workflow.fitting.solved import SolvedModel
from twinreg.workflow.penalised.fit import Fit

_FITTED = "twinreg fit"  # Marks a fitted line, so that the next on its axes takes a new colour.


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
    look.require(at, Mapping | None, "a dict of values as at=")
    curves, seed = whole("curves", curves, least=0), whole("seed", seed, least=0)
    if isinstance(result, SolvedModel):
        source = result.model.rows(data)
    elif data is None:
        raise InputError("A Fit does not keep its rows: pass the table, or (X, y), as data=.")
    else:
        source = Dataset.under(result.design, data)
    if basis is not None:
        profile = through_basis(source, x, basis, span)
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


def central_coefficients(post: SolvedModel) -> Array:
    """Each coefficient's posterior mean, or its median if it has no mean."""
    mean = post.solution.coefficients.mean
    if np.isfinite(mean).all():
        return mean
    return np.where(np.isfinite(mean), mean, post.solution.coefficients.quantiles([0.5])[0])


def group_part(post: Any, rows: Rows) -> Array:
    """What the group effects add to each row, at their posterior mean: Z E[b]."""
    if not (rows.groups and len(rows)):
        return np.zeros(len(rows))
    zeros = np.zeros((len(rows), len(post.problem.coef_names)))
    return np.asarray(post.multilevel.mixture_of(Combinations.at_rows(zeros, rows.groups)).mean)


def _noise_levels(post: SolvedModel, profile: Profile) -> GroupRows | None:
    """Under SigmaBy, the level at each place on the grid. None if some place has several."""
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
    colour, first = look.colour(earlier), int(result.design.intercept)
    grid, rows, discrete = profile.grid, profile.rows, profile.levels is not None
    if discrete:
        grid = grid + 0.11 * earlier
    H, offset = profile.H[:, :-1], profile.H[:, -1]

    def line(beta: Array) -> Array:
        return (beta[..., first:] @ H.T + first * beta[..., :1] + offset).T

    if isinstance(result, Fit):
        beta = result.coef.to_numpy()
    else:
        beta = central_coefficients(result)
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
                ax.fill_between(grid, low, high, color=colour, alpha=alpha, lw=0, label=named)
        if curves:
            sampled = result.solution.draw(1, curves, seed).beta[0]
            ax.plot(grid, line(sampled), color=colour, linewidth=0.6, alpha=0.5)
    style: dict[str, Any] = {"marker": "_", "markersize": 18, "linestyle": ""} if discrete else {}
    named = "" if label is None else look.entry(label)
    ax.plot(grid, line(beta), color=colour, gid=_FITTED, label=named, zorder=3, **style)

    x = profile.x
    if profile.levels is not None:
        x = grid[x] - 0.22 + np.random.default_rng(0).uniform(-0.1, 0.1, len(x))
        names = [look.text(shown_value(level), 18) for level in profile.levels]
        ax.set_xticks(profile.grid, names)
        ax.set_xlim(-0.6, len(grid) - 0.4)
        if len(grid) * max(map(len, names)) > 36:
            ax.tick_params(axis="x", labelrotation=90 if len(grid) > 6 else 20, labelsize="small")
    elif isinstance(grid, pd.DatetimeIndex):
        look.dated(ax)
    own = np.column_stack([rows.H, rows.offset])
    partial_residuals = rows.response + (profile.held - own) @ np.append(beta[first:], 1.0)
    if grouped := isinstance(result, SolvedModel) and bool(result.problem.groups):
        partial_residuals -= group_part(result, rows)
    ink = colour if colour_points else look.INK
    look.points(ax, x, partial_residuals, ink, total=profile.total, zorder=2)
    response = look.text(result.design.response, 22)
    adjusted = grouped or not np.allclose(profile.held, own, rtol=1e-9, atol=0)
    ax.set(xlabel=look.text(profile.name), ylabel=f"{response}, adjusted" if adjusted else response)

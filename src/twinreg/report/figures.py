"""The report's pictures, each small enough for a phone and held in the page itself."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.plots import curves, look
from twinreg.plots.coefficients import MAX_NAMED
from twinreg.plots.multilevel import caterpillar
from twinreg.problem.noise.ar1 import RHO, Autocorrelation, in_time_order
from twinreg.report.comparisons import partner_values
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.predictors import Predictors, shown_value
from twinreg.workflow.diagnosis.influence import cooks_distances
from twinreg.workflow.diagnosis.residuals import Diagnostics, Residuals
from twinreg.workflow.diagnosis.sample import groups_along
from twinreg.workflow.diagnosis.verdicts import Along, Check
from twinreg.workflow.draws.simulation import replicate
from twinreg.workflow.fitting.solved import SolvedModel

PANEL = (3.7, 2.7)
_STYLE = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "twinreg", "axes.linewidth": 0.6}
_REPLICATES_SHOWN, _MAX_CATERPILLARS, _LAGS = 30, 6, 12


@dataclass(frozen=True)
class Picture:
    uri: str
    caption: str


def picture(draw: Callable[..., Any], caption: str, size: tuple[float, float] = PANEL) -> Picture:
    """What `draw(ax=…)` draws, whatever the user's own matplotlib settings are."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser sets the text, in fonts that have the letters which matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, svg = Figure(size, layout="constrained"), io.BytesIO()
        draw(ax=look.axes(figure.add_subplot()))
        figure.savefig(svg, format="svg", dpi=170, metadata={"Date": None, "Creator": None})
    uri = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return Picture(uri, caption)


def effect(post: SolvedModel, predictors: Predictors, name: str) -> Picture:
    """The fit along one predictor: once, or for each value of the one that it interacts with."""
    partners = predictors.partners(name)
    values = partner_values(predictors, partners[0]) if len(partners) == 1 else []

    def draw(ax: Axes) -> None:
        if not values:
            curves.draw(ax, post, curves.along(predictors, name, {}))
        for k, value in enumerate(values):
            column, among = predictors.frame[partners[0]], None
            if predictors.levels(partners[0]) is None:
                among = np.argmin([abs(column - other) for other in values], axis=0) == k
            profile = curves.along(predictors, name, {partners[0]: value}, among=among)
            curves.draw(ax, post, profile, label=shown_value(value), colour_points=True)
        if values:
            look.legend(ax, title=look.text(partners[0], 20), title_fontsize="small")

    caption = f"{post.design.response} against {name}"
    if len(predictors.levels(name) or ()) > curves.MAX_LEVELS_SHOWN:
        caption += ", for its commonest levels"
    return picture(draw, caption + (f", by {partners[0]}." if values else "."))


def of_structure(post: SolvedModel, diagnostics: Diagnostics | None) -> list[Picture]:
    """Each set of group effects, and the noise model."""
    effects = [(grouping, x) for grouping in post.design.groupings for x in grouping.columns]
    pictures = []
    for grouping, column in effects[:_MAX_CATERPILLARS]:
        count = len(grouping.levels)
        size = PANEL if count > MAX_NAMED else (PANEL[0], max(2.0, 0.8 + 0.14 * count))
        caption = f"{column} for each level of {grouping.name}, with 95% intervals."
        pictures.append(picture(partial(caterpillar, post, grouping.name, column), caption, size))
    if not isinstance(noise := post.problem.noise, Autocorrelation | None):
        caption = f"σ for each level of {post.design.noise_by}, with 95% intervals."
        size = PANEL[0], max(1.6, 0.8 + 0.16 * len(noise.names))
        pictures.append(picture(partial(_level_sigmas, post), caption, size))
    elif noise and diagnostics:
        caption = "The residuals’ correlation at each lag, and the fitted ρ to that power."
        caption += " Taking out group effects lowers the bars." * bool(effects)
        pictures.append(picture(partial(_correlogram, post, noise, diagnostics.sample), caption))
    return pictures


def _level_sigmas(post: SolvedModel, ax: Axes) -> None:
    assert post.problem.noise is not None
    marginals = map(post.solution.marginal, post.problem.noise.names)
    low, median, high = np.array([x.quantile(np.array([0.025, 0.5, 0.975])) for x in marginals]).T
    ax.hlines(np.arange(len(low)), low, high, look.BLUE, linewidth=1.2)
    ax.plot(median, np.arange(len(low)), "o", color=look.BLUE, markersize=4)
    look.rows_of(ax, post.design.structure.noise_columns.levels, most=20)
    ax.set(xlabel="σ", xlim=(0, None))


def _correlogram(post: SolvedModel, noise: Autocorrelation, seen: Residuals, ax: Axes) -> None:
    assert seen.rows.noise is not None
    order, gaps = in_time_order(seen.rows.noise)
    errors = (np.sqrt(seen.rows.w) * (seen.rows.response - seen.fitted))[order]
    # Each series starts too long after the last for any lag to join them.
    times = np.minimum(noise.steps(gaps), _LAGS + 1).cumsum().round()
    lags, found = np.arange(1, _LAGS + 1), np.full(_LAGS, np.nan)
    for lag in lags:
        later = np.searchsorted(times, times + lag).clip(max=len(times) - 1)
        if (paired := times[later] == times + lag).sum() >= 5:
            found[lag - 1] = np.mean((errors * errors[later])[paired]) / np.mean(errors**2)
    ax.axhline(0, color=look.GREY, linewidth=0.8)
    ax.vlines(lags, 0, found, look.INK, linewidth=3, label="residuals")
    rho = post.solution.median_scales[RHO]
    ax.plot(lags, rho**lags, "o-", color=look.BLUE, markersize=3, label="AR(1)")
    ax.set(xlabel=f"steps of {look.text(noise.stated.time, 20)}", ylabel="correlation")
    look.legend(ax)


def of_check(
    check: Check, post: SolvedModel, diagnostics: Diagnostics, data: Dataset
) -> list[Picture]:
    rows = diagnostics.sample.defined
    if check.verdict == "not run":
        return []
    if check.key == "predictive":
        return [
            picture(
                lambda ax: _replicates(ax, post, diagnostics.sample.rows),
                f"The response, and {_REPLICATES_SHOWN} data sets simulated from the fit.",
            ),
            picture(
                lambda ax: _normal_qq(ax, rows),
                "Residuals against Normal quantiles. They should follow the line.",
            ),
        ]
    if check.key == "calibration":
        caption = (
            "How far each level of probability is off. By chance, 99% of points lie in the band."
        )
        return [picture(lambda ax: _calibration(ax, rows), caption)]
    if check.key == "influence":
        caption = "Rows far from 0 fit badly; those on the right pull most. ◆ is past a limit."
        return [picture(lambda ax: _influence(ax, post, diagnostics, data), caption)]
    if (pairs := check.pairs) is not None:
        caption = "Each residual against the one before it. They should show no slope."
        return [picture(lambda ax: _lagged(ax, rows, *pairs), caption)]
    if (along := check.along) is None:
        return []
    if check.key == "clustering":
        caption = f"Residuals by {along.name}, in order of their means, which should lie near 0."
        return [picture(lambda ax: _clusters(ax, rows, along), caption)]
    sizes = check.key == "spread"
    caption = (
        f"{'Sizes of residuals' if sizes else 'Residuals'}, with group means that should lie level."
    )
    return [picture(lambda ax: _pattern(ax, post, rows, along, sizes), caption)]


def _standardised(rows: Residuals) -> Array:
    return rows.errors / (np.sqrt(np.mean(rows.errors**2)) or 1.0)


def _replicates(ax: Axes, post: SolvedModel, rows: Rows) -> None:
    draws = post.solution.with_effects(
        post.solution.draw(1, _REPLICATES_SHOWN, post.seed), post.seed
    )
    replicated = replicate(post.problem, draws, rows, np.random.default_rng([post.seed, 2]))[0]
    ends = np.quantile(np.vstack([replicated, rows.response]), [0.001, 0.999], axis=1)
    edges = np.linspace(ends.min(), ends.max(), int(np.clip(1.2 * len(rows) ** 0.5, 8, 40)))
    middles = (edges[1:] + edges[:-1]) / 2
    for y in replicated:
        ax.plot(
            middles, np.histogram(y, edges)[0], color=look.SKY, linewidth=0.6, label="simulated"
        )
    ax.plot(
        middles, np.histogram(rows.response, edges)[0], color=look.INK, linewidth=1.8, label="data"
    )
    ax.set(xlabel=look.text(post.design.response), ylabel="rows", ylim=(0, None))
    look.legend(ax)


def _normal_qq(ax: Axes, rows: Residuals) -> None:
    expected = special.ndtri((np.arange(len(rows)) + 0.5) / len(rows))
    ax.axline((0, 0), slope=1, color=look.BLUE, linewidth=1)
    look.points(ax, expected, np.sort(_standardised(rows)), alpha=0.7)
    ax.set(xlabel="Normal quantile", ylabel="standardised residual")


def _pattern(ax: Axes, post: SolvedModel, rows: Residuals, along: Along, sizes: bool) -> None:
    errors = np.abs(_standardised(rows)) if sizes else _standardised(rows)
    name, values, levels = along
    jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(values)) if levels else 0
    ax.axhline(errors.mean() if sizes else 0, color=look.GREY, linewidth=0.8)
    look.points(ax, values + jitter, errors)
    means = np.array(
        [[values[group].mean(), errors[group].mean()] for group in groups_along(along)]
    )
    ax.plot(*means.T, "o" if levels else "o-", color=look.RED, markersize=4)
    ax.set(xlabel=look.text(name), ylabel="size of residual" if sizes else "standardised residual")
    if levels:
        ax.set_xticks(range(len(levels)), [look.text(level, 12) for level in levels])
        ax.tick_params(axis="x", labelrotation=90 * (len(levels) > 4))
    elif post.design.kinds.get(name) == "date":
        look.dated(ax)
    else:
        ax.locator_params(axis="x", nbins=5)


def _lagged(ax: Axes, rows: Residuals, earlier: np.ndarray, later: np.ndarray) -> None:
    errors = _standardised(rows)
    ax.axhline(0, color=look.GREY, linewidth=0.8)
    look.points(ax, errors[earlier], errors[later])
    slope = errors[earlier] @ errors[later] / (errors[earlier] @ errors[earlier] or 1.0)
    ax.axline((0, 0), slope=float(slope), color=look.RED, linewidth=1.2)
    ax.set(xlabel="the residual before", ylabel="standardised residual")


def _clusters(ax: Axes, rows: Residuals, along: Along) -> None:
    errors, codes = _standardised(rows), np.unique(along.values, return_inverse=True)[1]
    means = np.bincount(codes, errors) / np.bincount(codes)
    places = 1 + np.argsort(np.argsort(means))
    ax.axhline(0, color=look.GREY, linewidth=0.8)
    look.points(ax, places[codes], errors)
    ax.plot(np.sort(places), np.sort(means), color=look.RED)
    ax.set(
        xlabel=f"rank among the values of {look.text(along.name, 20)}",
        ylabel="standardised residual",
    )
    ax.locator_params(axis="x", integer=True, nbins=5)


def _calibration(ax: Axes, rows: Residuals) -> None:
    levels, pit = np.linspace(0, 1, 201), np.sort(special.ndtr(rows.z))
    half_width = 100 * 2.576 * np.sqrt(levels * (1 - levels) / len(pit))
    gap = 100 * (np.searchsorted(pit, levels, side="right") / len(pit) - levels)
    ax.fill_between(100 * levels, -half_width, half_width, color=look.BLUE, alpha=0.15, linewidth=0)
    ax.axhline(0, color=look.GREY, linewidth=0.8)
    ax.plot(100 * levels, gap, color=look.INK, linewidth=1.2)
    ax.set(xlabel="predicted percentile", ylabel="% of rows below, less expected")


def _influence(ax: Axes, post: SolvedModel, diagnostics: Diagnostics, data: Dataset) -> None:
    n, rows = post.problem.stats.n, diagnostics.extremes
    distances, limit = cooks_distances(diagnostics, n)
    ax.axhline(0, color=look.GREY, linewidth=0.8)
    look.points(ax, diagnostics.sample.leverage, diagnostics.sample.z)
    if rows is not diagnostics.sample:
        look.points(ax, rows.leverage, rows.z, s=5, alpha=0.3)
    marked = diagnostics.is_outlier | (distances > limit)
    look.points(ax, rows.leverage[marked], rows.z[marked], look.RED, marker="D", s=22, alpha=1)
    ax.margins(y=0.12)
    for i in sorted({np.nan_to_num(values).argmax() for values in (distances, np.abs(rows.z))}):
        label = look.text(data.labels(rows.rows.source_positions[[i]])[0], 16)
        at = rows.leverage[i], rows.z[i]
        side, shift = ("right", -4) if at[0] > rows.leverage.max() / 2 else ("left", 4)
        ax.annotate(label, at, (shift, 3), textcoords="offset points", ha=side, size="small")
    ax.set(xlabel="leverage", ylabel="leave-one-out z", xlim=(0, None))
    ax.locator_params(axis="x", nbins=4)

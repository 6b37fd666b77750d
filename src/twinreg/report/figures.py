"""The report's pictures, each small enough for a phone and held in the page itself."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from twinreg.analytic.solution import Draws
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.plots import curves, look
from twinreg.problem.priors.blocks import SIGMA
from twinreg.report.findings import partner_values
from twinreg.report.patterns import groups_along
from twinreg.workflow.diagnosis.predictive import cooks_distances
from twinreg.workflow.diagnosis.residuals import Diagnostics, Residuals
from twinreg.workflow.diagnosis.verdicts import Check
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.predictors import Predictors, shown_value
from twinreg.workflow.draws.simulation import replicate
from twinreg.workflow.fitting.solved import SolvedModel

PANEL = (3.7, 2.7)
_STYLE = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "twinreg", "axes.linewidth": 0.6}
_REPLICATES_SHOWN = 30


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
    values = partner_values(predictors, partners)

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


def of_check(
    check: Check, post: SolvedModel, diagnostics: Diagnostics, data: Dataset
) -> list[Picture]:
    rows = diagnostics.sample.defined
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
    if (along := check.along) is None:
        return []
    sizes = check.key == "spread"
    caption = (
        f"{'Sizes of residuals' if sizes else 'Residuals'}, with group means that should lie level."
    )
    return [picture(lambda ax: _pattern(ax, post, rows, *along, sizes), caption)]


def _standardised(rows: Residuals) -> Array:
    return rows.errors / (np.sqrt(np.mean(rows.errors**2)) or 1.0)


def _replicates(ax: Axes, post: SolvedModel, rows: Rows) -> None:
    drawn = post.solution.draw(1, _REPLICATES_SHOWN, post.seed)
    draws = Draws(drawn.beta[0], {SIGMA: drawn.sigma[0]})
    replicated = replicate(post.problem, draws, rows, np.random.default_rng([post.seed, 2]))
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


def _pattern(
    ax: Axes, post: SolvedModel, rows: Residuals, name: str, values: Array, sizes: bool
) -> None:
    errors = np.abs(_standardised(rows)) if sizes else _standardised(rows)
    groups = groups_along(values)
    ax.axhline(errors.mean() if sizes else 0, color=look.GREY, linewidth=0.8)
    look.points(ax, values, errors)
    means = np.array([[values[group].mean(), errors[group].mean()] for group in groups])
    ax.plot(*means.T, "o-", color=look.RED, markersize=4)
    ax.set(xlabel=look.text(name), ylabel="size of residual" if sizes else "standardised residual")
    ax.locator_params(axis="x", nbins=5)
    if post.design.kinds.get(name) == "date":
        look.dated(ax)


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

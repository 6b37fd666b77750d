"""Pictures that fit a phone and are held in the page itself, and those that show the model."""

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

from twinreg.plots import curves, look, profiles
from twinreg.plots.multilevel import caterpillar
from twinreg.problem.noise.ar1 import RHO, Autocorrelation, in_time_order
from twinreg.report.comparisons import partner_values
from twinreg.report.wording import QUANTILES
from twinreg.workflow.data.predictors import Predictors, shown_value
from twinreg.workflow.diagnosis.residuals import Diagnostics, Residuals
from twinreg.workflow.fitting.solved import SolvedModel

PANEL = (3.7, 2.7)
_STYLE = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "twinreg", "axes.linewidth": 0.6}
_MAX_CATERPILLARS, _LAGS = 6, 12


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
            return curves.draw(ax, post, profiles.along(predictors, name, {}))
        for value, profile in profiles.along_by(predictors, name, partners[0], values):
            curves.draw(ax, post, profile, label=shown_value(value), colour_points=True)
        look.legend(ax, title=look.text(partners[0], 20), title_fontsize="small")

    caption = f"{post.design.response} against {name}"
    if len(predictors.levels(name) or ()) > profiles.MAX_LEVELS_SHOWN:
        caption += ", for its commonest levels"
    return picture(draw, caption + (f", by {partners[0]}." if values else "."))


def of_structure(post: SolvedModel, diagnostics: Diagnostics | None) -> list[Picture]:
    """Each set of group effects, and the noise model."""
    effects = [(grouping, x) for grouping in post.design.groupings for x in grouping.columns]
    pictures = []
    for grouping, column in effects[:_MAX_CATERPILLARS]:
        count = len(grouping.levels)
        size = PANEL if count > look.MAX_NAMED else (PANEL[0], max(2.0, 0.8 + 0.14 * count))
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
    low, median, high = np.array([x.quantile(np.array(QUANTILES)) for x in marginals]).T
    ax.hlines(np.arange(len(low)), low, high, look.BLUE, linewidth=1.2)
    ax.plot(median, np.arange(len(low)), "o", color=look.BLUE, markersize=4)
    look.rows_of(ax, post.design.structure.noise_columns.levels, most=20)
    ax.set(xlabel="σ", xlim=(0, None))


def _correlogram(post: SolvedModel, noise: Autocorrelation, sample: Residuals, ax: Axes) -> None:
    rows = sample.rows
    assert rows.noise is not None
    order, gaps = in_time_order(rows.noise)
    errors = (np.sqrt(rows.w) * (rows.response - sample.fitted))[order]
    # Each series starts too long after the last for any lag to join them.
    times = np.minimum(noise.steps(gaps), _LAGS + 1).cumsum().round()
    lags, found = np.arange(1, _LAGS + 1), np.full(_LAGS, np.nan)
    for lag in lags:
        later = np.searchsorted(times, times + lag).clip(max=len(times) - 1)
        if (paired := times[later] == times + lag).sum() >= 5:
            found[lag - 1] = np.mean((errors * errors[later])[paired]) / np.mean(errors**2)
    ax.axhline(0, **look.GUIDE)
    ax.vlines(lags, 0, found, look.INK, linewidth=3, label="residuals")
    rho = post.solution.median_scales[RHO]
    ax.plot(lags, rho**lags, "o-", color=look.BLUE, markersize=3, label="AR(1)")
    ax.set(xlabel=f"steps of {look.text(noise.stated.time, 20)}", ylabel="correlation")
    look.legend(ax)

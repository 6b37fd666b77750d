"""The pictures that go with each check."""

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.report.figures import Picture, picture
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.diagnosis.influence import cooks_distances
from twinreg.workflow.diagnosis.residuals import Diagnostics, Residuals
from twinreg.workflow.diagnosis.sample import groups_along
from twinreg.workflow.diagnosis.verdicts import Along, Check
from twinreg.workflow.draws.simulation import replicate
from twinreg.workflow.fitting.solved import SolvedModel

_REPLICATES_SHOWN = 30


def of_check(
    check: Check, post: SolvedModel, diagnostics: Diagnostics, data: Dataset
) -> list[Picture]:
    rows = diagnostics.sample.defined
    if check.verdict == "not run":
        return []
    if check.key == "predictive":
        simulated = f"The response, and {_REPLICATES_SHOWN} data sets simulated from the fit."
        normal = "Residuals against Normal quantiles. They should follow the line."
        return [
            picture(lambda ax: _replicates(ax, post, diagnostics.sample.rows), simulated),
            picture(lambda ax: _normal_qq(ax, rows), normal),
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
    shown = "Sizes of residuals" if sizes else "Residuals"
    caption = f"{shown}, with group means that should lie level."
    return [picture(lambda ax: _pattern(ax, post, rows, along, sizes), caption)]


def _standardised(rows: Residuals) -> Array:
    return rows.errors / (np.sqrt(np.mean(rows.errors**2)) or 1.0)


def _replicates(ax: Axes, post: SolvedModel, rows: Rows) -> None:
    draws = post.solution.draw(1, _REPLICATES_SHOWN, post.seed)
    draws = post.solution.with_effects(draws, post.seed)
    replicated = replicate(post.problem, draws, rows, np.random.default_rng([post.seed, 2]))[0]
    ends = np.quantile(np.vstack([replicated, rows.response]), [0.001, 0.999], axis=1)
    edges = np.linspace(ends.min(), ends.max(), int(np.clip(1.2 * len(rows) ** 0.5, 8, 40)))
    middles = (edges[1:] + edges[:-1]) / 2
    *simulated, observed = (np.histogram(y, edges)[0] for y in (*replicated, rows.response))
    for counts in simulated:
        ax.plot(middles, counts, color=look.SKY, linewidth=0.6, label="simulated")
    ax.plot(middles, observed, color=look.INK, linewidth=1.8, label="data")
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
    ax.axhline(errors.mean() if sizes else 0, **look.GUIDE)
    look.points(ax, values + jitter, errors)
    means = np.array([[values[x].mean(), errors[x].mean()] for x in groups_along(along)])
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
    ax.axhline(0, **look.GUIDE)
    look.points(ax, errors[earlier], errors[later])
    slope = errors[earlier] @ errors[later] / (errors[earlier] @ errors[earlier] or 1.0)
    ax.axline((0, 0), slope=float(slope), color=look.RED, linewidth=1.2)
    ax.set(xlabel="the residual before", ylabel="standardised residual")


def _clusters(ax: Axes, rows: Residuals, along: Along) -> None:
    errors, codes = _standardised(rows), np.unique(along.values, return_inverse=True)[1]
    means = np.bincount(codes, errors) / np.bincount(codes)
    places = 1 + np.argsort(np.argsort(means))
    ax.axhline(0, **look.GUIDE)
    look.points(ax, places[codes], errors)
    ax.plot(np.sort(places), np.sort(means), color=look.RED)
    ax.set_xlabel(f"rank among the values of {look.text(along.name, 20)}")
    ax.set_ylabel("standardised residual")
    ax.locator_params(axis="x", integer=True, nbins=5)


def _calibration(ax: Axes, rows: Residuals) -> None:
    levels, pit = np.linspace(0, 1, 201), np.sort(special.ndtr(rows.z))
    half_width = 100 * 2.576 * np.sqrt(levels * (1 - levels) / len(pit))
    gap = 100 * (np.searchsorted(pit, levels, side="right") / len(pit) - levels)
    ax.fill_between(100 * levels, -half_width, half_width, color=look.BLUE, alpha=0.15, linewidth=0)
    ax.axhline(0, **look.GUIDE)
    ax.plot(100 * levels, gap, color=look.INK, linewidth=1.2)
    ax.set(xlabel="predicted percentile", ylabel="% of rows below, less expected")


def _influence(ax: Axes, post: SolvedModel, diagnostics: Diagnostics, data: Dataset) -> None:
    n, rows = post.problem.stats.n, diagnostics.extremes
    distances, limit = cooks_distances(diagnostics, n)
    ax.axhline(0, **look.GUIDE)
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

"""Choosing λ, and choosing between models."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.workflow.display.rounding import probability
from twinreg.workflow.penalised.cross_validation import CrossValidation
from twinreg.workflow.penalised.fit import Fit
from twinreg.workflow.penalised.risk import Risk


def _lam_axes(ax: Axes | None, lams: Array, ylabel: str) -> tuple[Axes, np.ndarray]:
    """Axes with λ on a log scale (symlog if some λ is 0), and the order that sorts λ."""
    ax, positive = look.axes(ax), lams[lams > 0]
    if len(positive) == len(lams):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
    ax.set(xlabel="λ", ylabel=ylabel, xmargin=0.02)
    return ax, np.argsort(lams)


def _mark_choices(ax: Axes, cv: CrossValidation) -> None:
    ax.axvline(cv.best, color=look.INK, linewidth=1, label=f"best, λ = {look.number(cv.best)}")
    within = f"within 1 se, λ = {look.number(cv.best_1se)}"
    ax.axvline(cv.best_1se, color=look.INK, linewidth=1, linestyle=":", label=within)


def cross_validation(cv: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """The held-out error over λ, with one standard error either side, and both choices of λ."""
    look.require(cv, CrossValidation, "the result of cross_validate")
    ax, order = _lam_axes(ax, cv.lams, "held-out mean squared error")
    lams, mse, se = cv.lams[order], cv.mse[order], cv.se[order]
    ax.fill_between(lams, mse - se, mse + se, color=look.BLUE, alpha=0.2, linewidth=0)
    ax.plot(lams, mse, color=look.BLUE, marker="o" if len(lams) < 20 else "")
    if 0 < 20 * mse.min() < mse.max():
        ax.set_yscale("log")
        ax.set_ylim(bottom=mse.min() / 3)
    _mark_choices(ax, cv)
    look.legend_below(ax)
    return ax


def path(cv: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """Each slope over λ, with the largest named. Standardised, if the penalty was."""
    look.require(cv, CrossValidation, "the result of cross_validate")
    fit = cv.fit
    ax, order = _lam_axes(ax, cv.lams, "slope" + " × sd of its column" * fit.procedure.standardize)
    slopes = cv.path.to_numpy()[order, int(fit.design.intercept) :]
    lams, slopes = cv.lams[order], slopes * fit.procedure.spreads(fit.stats)
    largest = np.argsort(-np.abs(slopes).max(axis=0), kind="stable")
    named, rest = np.split(largest, [2 * len(look.COLOURS) if len(largest) <= 10 else 6])
    ax.axhline(0, **look.GUIDE)
    if len(rest):
        ax.plot(lams, slopes[:, rest], color=look.GREY, linewidth=0.6, alpha=0.5)
    for k, j in enumerate(named):
        dashes, name = "-" if k < len(look.COLOURS) else "--", look.entry(fit.design.names[j])
        ax.plot(lams, slopes[:, j], dashes, color=look.colour(k), label=name)
    _mark_choices(ax, cv)
    look.legend(ax, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def risk(risk: Risk, *, bayes: bool = False, ax: Axes | None = None) -> Axes:
    """Ridge's squared bias, variance and their sum over λ. `bayes` adds the Bayes risk."""
    look.require(risk, Risk, "the result of risk")
    if np.size(risk.lam) < 2:
        raise InputError("A curve needs several values of λ: give risk an array as lam.")
    ax, order = _lam_axes(ax, risk.lam, "expected squared error")
    lams, best = risk.lam[order], np.argmin(risk.mse)
    ax.plot(lams, risk.bias2[order], "--", color=look.RED, label="bias²")
    ax.plot(lams, risk.variance[order], "-.", color=look.BLUE, label="variance")
    ax.plot(lams, risk.mse[order], color=look.INK, linewidth=2, label="their sum")
    if bayes:
        ax.plot(lams, risk.bayes_risk[order], ":", color=look.GREEN, label="Bayes risk")
    least = f"least, λ = {look.number(risk.lam[best])}"
    ax.plot(risk.lam[best], risk.mse[best], "o", color=look.INK, label=least)
    if 0 < 3 * risk.mse[order[0]] < risk.mse.max():  # A large bias would hide the minimum.
        ax.set_ylim(top=3 * risk.mse[order[0]])
    ax.set_ylim(bottom=0)
    look.legend(ax)
    return ax


def comparison(table: pd.DataFrame, by: str = "elpd", *, ax: Axes | None = None) -> Axes:
    """How far each model is behind the best.

    Args:
        table: from `compare`.
        by: `"elpd"`, with one and two standard errors of the difference, or `"log_evidence"`,
            with each model's probability.
    """
    if not {"elpd_diff", "dse", "log_evidence", "probability"} <= {*getattr(table, "columns", ())}:
        raise InputError("This plot takes the table from compare.")
    if by not in ("elpd", "log_evidence"):
        raise InputError(f"by must be 'elpd' or 'log_evidence', not {by!r:.60}.")
    if by == "log_evidence" and table["probability"].isna().any():
        reason = table.attrs.get("reason", "")
        raise InputError(f"These evidences cannot be compared: use by='elpd'. {reason}")
    ax, positions = look.axes(ax, (6.0, 1.0 + 0.32 * len(table))), np.arange(len(table))
    fractional = table.attrs.get("log_fractional_evidence") if by == "log_evidence" else None
    scores = table[by] if fractional is None else pd.Series([fractional[i] for i in table.index])
    behind = (scores - scores.max()).to_numpy()
    ax.axvline(0, **look.GUIDE)
    if by == "elpd":
        for errors, width in ((2, 1.0), (1, 3.0)):
            margin = errors * table["dse"].to_numpy()
            ax.hlines(positions, behind - margin, behind + margin, look.BLUE, linewidth=width)
        ax.set_xlabel("elpd less the best, ± 1 and 2 se")
    else:
        ax.hlines(positions, behind, 0, look.BLUE, linewidth=1)
        for k, text in enumerate(map(probability, table["probability"])):
            ax.annotate(text, (0, k), (8, 0), textcoords="offset points", va="center", size="small")
        evidence = "fractional evidence" if fractional else "evidence"
        ax.set_xlabel(f"log {evidence} less the best, and probability")
    ax.scatter(behind, positions, color=np.where(behind == 0, look.RED, look.BLUE), zorder=3)
    look.rows_of(ax, list(table.index))
    return ax


def descent(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """How far the objective is above its last value, at each step of the subgradient solver."""
    if not isinstance(fit, Fit) or fit.history is None:
        raise InputError("This plot takes the result of lasso(…, method='subgradient').")
    ax, excess = look.axes(ax), fit.history - fit.history[-1]
    steps = np.flatnonzero(excess > 1e-14 * fit.history[0])  # The rest is rounding.
    ax.plot(steps, excess[steps], color=look.BLUE, marker="o" if len(steps) < 30 else "")
    ax.set(xlabel="step", ylabel="objective above its last value")
    ax.set_yscale("log" if len(steps) else "linear")
    return ax

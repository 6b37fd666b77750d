"""The forest plot: intervals for coefficients or other quantities."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from twinreg.common.errors import InputError, equal_tails, suggestion
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.workflow.estimates.estimates import Estimates
from twinreg.workflow.fitting.solved import SolvedModel


def _column_scales(stats: SufficientStats) -> Array:
    """Each column's sd, or 1 for a column of 0s and 1s, whose variance is mean·(1 − mean)."""
    variance, mean = stats.sums_of_squares(centred=True)[:-1] / stats.total_weight, stats.x_mean
    return np.where(np.isclose(variance, mean * (1 - mean), rtol=1e-9, atol=0), 1, variance**0.5)


def require_coefficient(name: Any, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"{name!r:.60} is no coefficient. {suggestion(str(name), known)}")


def chosen_names(one: SolvedModel | Estimates, coefs: str | Sequence[str] | None) -> list[str]:
    """`coefs` as a list. By default all the quantities, or the slopes outside any smooth."""
    if coefs is not None:
        return [coefs] if isinstance(coefs, str) else list(coefs)
    if isinstance(one, Estimates):
        return one.labels
    names = list(compress(one.problem.coef_names, ~one.is_basis))
    return names[one.problem.has_intercept :] or names


def _intervals(
    one: SolvedModel | Estimates, levels: list[float], standardize: bool
) -> tuple[Sequence[str], Array]:
    """The names of all the coefficients or quantities, and their quantiles."""
    look.require(one, SolvedModel | Estimates, "a Posterior or Estimates")
    if isinstance(one, Estimates):
        if standardize:
            raise InputError("standardize is for a Posterior's coefficients, not for Estimates.")
        return one.labels, one.quantities.quantiles(levels)
    values = one.solution.coefficients.quantiles(levels)
    if standardize:
        values[:, one.problem.has_intercept :] *= _column_scales(one.problem.stats)
    return one.problem.coef_names, values


def forest(
    post: SolvedModel | Estimates | Mapping[str, SolvedModel | Estimates],
    coefs: Sequence[str] | None = None,
    *,
    prob: float = 0.95,
    standardize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Medians, with central intervals of 50% and `prob`. Past 40, they run left to right.

    Args:
        post: a Posterior or an Estimates, or several by name.
        coefs: by default the slopes outside any smooth's basis, or an Estimates' `labels`.
        standardize: multiply each slope by its column's sd, unless that holds only 0 and 1.
    """
    fits = dict(post) if isinstance(post, Mapping) else {"": post}
    levels = [0.5, 0.25, 0.75, *equal_tails(prob)]
    intervals = {label: _intervals(one, levels, standardize) for label, one in fits.items()}
    names = list(dict.fromkeys(x for one in fits.values() for x in chosen_names(one, coefs)))
    if not names:
        raise InputError("There is nothing to draw: give at least one fit and one coefficient.")
    known = dict.fromkeys(name for own, _ in intervals.values() for name in own)
    for name in names:
        require_coefficient(name, known)
    title = "difference per sd, or per level" if standardize else "coefficient"
    null: float | None = 0.0
    prior_only: set[str] = set()
    estimates = [one for one in fits.values() if isinstance(one, Estimates)]
    for one in estimates:
        title, null = look.text(one.heading, 60), one.null
        prior_only.update(compress(one.labels, one.prior_only))
    upright = len(names) > look.MAX_NAMED
    height = 3.8 if upright else 1.0 + len(names) * (0.16 + 0.12 * len(fits))
    ax = look.axes(ax, (7.5 if estimates else 6.0, height))
    place_of = {name: k for k, name in enumerate(names)}
    if null is not None:
        (ax.axhline if upright else ax.axvline)(null, **look.GUIDE)
    for k, (label, (own, values)) in enumerate(intervals.items()):
        places = np.array([place_of.get(name, np.nan) for name in own])
        shown, colour = ~np.isnan(places), look.colour(k)
        places = places[shown] + 0.6 * ((k + 0.5) / len(fits) - 0.5)
        median, q1, q3, low, high = values[:, shown]
        style: dict[str, Any] = {"color": colour, "label": look.entry(label) or None}
        if upright:
            width = min(2.0, 300 / len(names))
            ax.vlines(places, low, high, colour, linewidth=width, alpha=0.35, rasterized=True)
            ax.plot(places, median, ".", markersize=3, rasterized=len(names) > 500, **style)
        else:
            ax.hlines(places, low, high, colour, linewidth=1.2)
            ax.hlines(places, q1, q3, colour, linewidth=3.5)
            ax.plot(median, places, look.MARKERS[k % 6], markerfacecolor="white", **style)
    names = [f"{name} (prior only)" if name in prior_only else name for name in names]
    if upright:
        ticks = np.linspace(0, len(names) - 1, 6).astype(int)
        ax.set_xticks(ticks, [look.text(names[j], 12) for j in ticks], size="small")
        ax.set_ylabel(title)
    else:
        look.rows_of(ax, names, most=56 if estimates else 36)
        ax.set_xlabel(title)
    look.legend(ax)
    return ax

"""Two coefficients: the ellipses of equal error, and the disc or the diamond that they touch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from twinreg.common.errors import InputError, positive
from twinreg.common.types import Array
from twinreg.plots import curves, look
from twinreg.problem.priors.gaussian import L2, Normal
from twinreg.problem.priors.laplace import L1, Laplace
from twinreg.problem.priors.values import in_column_order
from twinreg.problem.stats.system import LeastSquaresSystem
from twinreg.workflow.fitting.solved import SolvedModel
from twinreg.workflow.penalised.estimators import lasso, least_squares, ridge
from twinreg.workflow.penalised.fit import Fit


def contours(result: Fit | SolvedModel, *, ax: Axes | None = None) -> Axes:
    """For two slopes: the ellipses of equal RSS, one of which touches the penalty's level set.

    The point of contact is a Fit's coefficients, or a Posterior's mode. The limits depend on the
    data alone, so they stay put as the penalty changes.
    """
    look.require(result, SolvedModel | Fit, "a Fit or a Posterior")
    names, intercept = result.design.names, result.design.intercept
    if len(names) != 2:
        raise InputError(f"contours needs exactly two slopes, and this fit has {len(names):,}.")
    if isinstance(result, Fit):
        stats, found = result.stats, result.coef.to_numpy()[-2:]
        spreads, penalty = result.procedure.spreads(stats), result.penalty
    elif result.problem.groups or result.problem.noise or result.design.smooths:
        raise InputError("contours shows the plain RSS, so it takes no groups, smooths or noise=.")
    elif intercept and not result.problem.flat_intercept:
        raise InputError("A Normal intercept is a third penalised coefficient: leave it flat.")
    else:
        stats, scales = result.problem.stats, result.solution.median_scales
        found, spreads = result.solution.mode(scales)[-2:], np.ones(2)
        penalty = result.problem.penalty(scales)
    system, ax = stats.system(intercept), look.axes(ax, (4.6, 4.4))
    best = system.solution if system.full_rank else np.linalg.lstsq(system.R, system.z)[0]
    centre = in_column_order("center", getattr(penalty, "center", 0.0), names) / spreads
    # A grid through the centre and the solution keeps the diamond's corners sharp.
    x, y = np.sort(np.column_stack([_window(ax, centre, best), centre, found]))
    grid = np.stack(np.meshgrid(x, y), axis=-1)
    ax.axhline(0, color=look.GREY, linewidth=0.6)
    ax.axvline(0, color=look.GREY, linewidth=0.6)

    # Square roots of the RSS above its least, whose even levels are evenly spaced ellipses.
    error, touching = _distance(system, grid), float(_distance(system, found))
    if (step := float(_distance(system, centre)) / 4) > 0:
        ax.contour(
            x, y, error, step * np.arange(1, 6), colors=look.BLUE, linewidths=0.6, alpha=0.35
        )
    if touching > 1e-6 * step:
        ax.contour(x, y, error, [touching], colors=look.BLUE, linewidths=1.8)
    if penalty is not None and (budget := float(penalty.cost(found * spreads, names))) > 0:
        cost = penalty.cost(grid * spreads, names)
        ax.contourf(x, y, cost, [-budget, budget], colors=look.RED, alpha=0.18)
        ax.contour(x, y, cost, [budget], colors=look.RED, linewidths=1.8)
    kind = "mode" if isinstance(result, SolvedModel) else result.procedure.title
    ax.plot(*best, "+", color=look.BLUE, markersize=9, markeredgewidth=2, label="least squares")
    ax.plot(*found, "o", color=look.INK, label=f"{kind} ({found[0]:z.3g}, {found[1]:z.3g})")
    ax.set(xlabel=look.text(names[0]), ylabel=look.text(names[1]))
    right, up = best > centre  # The legend takes a corner between the penalty's and the data's.
    look.legend(ax, loc=f"{'upper' if up else 'lower'} {'left' if right else 'right'}")
    return ax


def _window(ax: Axes, centre: Array, best: Array) -> Array:
    """A square around the penalty's centre and least squares, so that a disc looks round."""
    reach = float(np.linalg.norm(best - centre)) or float(np.abs(centre).max()) or 1.0
    x, y = (centre + 0.4 * (best - centre))[:, None] + 1.45 * reach * np.linspace(-1, 1, 500)
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]], aspect="equal")
    return np.array([x, y])


def _distance(system: LeastSquaresSystem, beta: Array) -> Array:
    return np.linalg.norm(beta @ system.R.T - system.z, axis=-1)


def _level_and_slope(x: Array) -> Array:
    return np.column_stack([np.ones(len(x)), x])


def prior_scale(
    x: Any,
    y: Any,
    prior: Normal | Laplace,
    sigma: float,
    *,
    basis: Callable[[Any], Any] = _level_and_slope,
    ax: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Three panels for a slider: a prior's penalty, the contours that it meets, and the fit.

    Both coefficients are penalised, and no limit moves with the prior's scale.

    Args:
        prior: `Normal(sd=…)` or `Laplace(scale=…)`, with one number.
        sigma: the noise, taken as known.
        basis: makes two columns from `x`; by default, those of a line's level and slope.
        ax: three axes.
    """
    look.require(prior, Normal | Laplace, "a Normal or Laplace prior")
    penalty: L1 | L2 = prior.penalty(positive("sigma", sigma))
    X = np.asarray(basis(np.asarray(x, float)), float)
    if X.shape[1:] != (2,) or not isinstance(penalty.lam, float):
        raise InputError("prior_scale needs a basis of two columns, and a prior with one scale.")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(11.0, 3.7), layout="constrained").subplots(1, 3)
    if np.shape(ax) != (3,):  # type: ignore[arg-type]
        raise InputError("ax must hold three axes, as from pyplot.subplots(1, 3).")
    left, middle, right = (look.axes(one) for one in ax)
    free = least_squares(X, y, intercept=False)
    if isinstance(penalty, L1):
        shrunk, formula = lasso(X, y, penalty, intercept=False), "λ|β|, λ = 2σ²/b"
    else:
        shrunk, formula = ridge(X, y, penalty, intercept=False), "λβ², λ = σ²/α"

    reach = 1.3 * float(np.abs(free.coef).max()) or 1.0
    beta = np.linspace(-reach, reach, 401)
    single = type(penalty)(penalty.lam) if np.ndim(getattr(penalty, "center", 0)) else penalty
    left.plot(beta, single.cost(beta[:, None], ["β"]), color=look.RED, linewidth=2)
    explained = float(np.sum((X @ free.coef.to_numpy()) ** 2)) or 1.0
    left.set(xlabel="β", ylabel="penalty", xlim=(-reach, reach), ylim=(0, explained))
    left.set_title(f"{formula} = {look.number(penalty.lam)}", size="medium")

    contours(shrunk, ax=middle)
    labels = ("level", "slope") if basis is _level_and_slope else ("β₁", "β₂")
    middle.set(xlabel=labels[0], ylabel=labels[1])
    middle.set_title(f"β ~ {prior}", size="medium")

    for result, label in ((free, "least squares"), (shrunk, shrunk.procedure.kind)):
        curves.fit(result, x, basis=basis, data=(X, y), label=label, ax=right)
    low, high = min(0.0, np.min(y)), max(0.0, np.max(y))
    right.set_ylim(low - 0.15 * (high - low), high + 0.15 * (high - low))
    right.set_title("the fit", size="medium")
    look.legend(right, loc="upper left")
    return ax

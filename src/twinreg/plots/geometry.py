"""Two coefficients: the ellipses of equal error, and the disc or the diamond that they touch."""

import numpy as np
from matplotlib.axes import Axes

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.problem.priors.values import in_column_order
from twinreg.problem.stats.system import LeastSquaresSystem
from twinreg.workflow.fitting.solved import SolvedModel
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
    if penalty is not None and (level := float(penalty.cost(found * spreads, names))) > 0:
        cost = penalty.cost(grid * spreads, names)
        ax.contourf(x, y, cost, [-level, level], colors=look.RED, alpha=0.18)
        ax.contour(x, y, cost, [level], colors=look.RED, linewidths=1.8)
    kind = "mode" if isinstance(result, SolvedModel) else result.procedure.title
    ax.plot(*best, "+", color=look.BLUE, markersize=9, markeredgewidth=2, label="least squares")
    ax.plot(*found, "o", color=look.INK, label=f"{kind} ({found[0]:z.3g}, {found[1]:z.3g})")
    ax.set(xlabel=look.text(names[0]), ylabel=look.text(names[1]))
    look.legend_below(ax)
    return ax


def _window(ax: Axes, centre: Array, best: Array) -> Array:
    """A square around the penalty's centre and least squares, so that a disc looks round."""
    distance = float(np.linalg.norm(best - centre)) or float(np.abs(centre).max()) or 1.0
    x, y = (centre + 0.4 * (best - centre))[:, None] + 1.45 * distance * np.linspace(-1, 1, 500)
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]], aspect="equal")
    return np.array([x, y])


def _distance(system: LeastSquaresSystem, beta: Array) -> Array:
    return np.linalg.norm(beta @ system.R.T - system.z, axis=-1)

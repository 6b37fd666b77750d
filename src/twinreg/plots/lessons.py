"""Pictures for teaching: projection, bases, repeated estimates, learning and subgradients."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from twinreg.common.errors import InputError, positive, whole
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.problem.priors.gaussian import Normal
from twinreg.problem.stated import StatedPriors
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.fitting.model import ModelAndData
from twinreg.workflow.fitting.solved import SolvedModel
from twinreg.workflow.penalised.estimators import least_squares

# From (along the first column, across it in the plane, out of the plane) to the page.
_VIEW = np.array([[1.0, 0.0], [0.45, 0.4], [0.0, 1.0]])
_PROBS = np.array([0.5, 0.9, 0.99])
_LINES = 12


def projection(H: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """y, its projection on the plane of H's two columns, and the residual.

    For any number of rows these vectors span three dimensions, which are drawn to scale.
    """
    if np.shape(H)[1:] != (2,):
        raise InputError("projection needs a design of exactly two columns.")
    coef = least_squares(H, y, intercept=False, missing="raise").coef.to_numpy()
    R = np.linalg.qr(np.column_stack([H, y]).astype(float), mode="r")
    R = np.pad(R * np.where(np.diag(R) < 0, -1, 1)[:, None], ((0, 3 - len(R)), (0, 0)))
    first, second, response = R.T
    fitted, origin, ax = R[:, :2] @ coef, np.zeros(3), look.axes(ax)
    inside = np.array([origin, first, second, fitted])
    margin = 0.2 * np.ptp(inside, axis=0).max()
    (left, near, _), (right, far, _) = inside.min(axis=0) - margin, inside.max(axis=0) + margin
    plane = np.array([[left, near, 0], [right, near, 0], [right, far, 0], [left, far, 0]])
    ax.fill(*(plane @ _VIEW).T, color=look.BLUE, alpha=0.1, linewidth=0, label="every Hβ")
    for tip, name, colour in (
        (first, "h₀", look.GREY),
        (second, "h₁", look.GREY),
        (fitted, "ŷ", look.BLUE),
        (response, "y", look.INK),
    ):
        arrow = {"arrowstyle": "-|>", "color": colour, "linewidth": 1.8, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", tip @ _VIEW, (0, 0), arrowprops=arrow)
        gap = (-16, 2) if tip is second else (6, 0)
        ax.annotate(name, tip @ _VIEW, gap, textcoords="offset points", color=colour, size=13)
    ax.plot(*(np.array([fitted, response]) @ _VIEW).T, "--", color=look.RED, label="residual")
    ax.set_aspect("equal")
    ax.set_axis_off()
    look.legend(ax, loc="upper left")
    return ax


def basis(
    basis: Callable[[Any], Any], span: tuple[float, float], *, ax: Axes | None = None
) -> Axes:
    """Each column of a basis of one input, between the ends of `span`."""
    if not callable(basis) or np.shape(span) != (2,):
        raise InputError("Give a basis, such as Polynomial(3), and a span, such as (-1, 1).")
    ax, grid = look.axes(ax), np.linspace(*span, 300)
    ax.set_prop_cycle(color=look.COLOURS)
    ax.plot(grid, np.asarray(basis(grid)))
    ax.set(xlabel="x", ylabel="h(x)")
    return ax


def estimates(repeated: Mapping[str, Any], truth: Any, *, ax: Axes | None = None) -> Axes:
    """Where estimates of two coefficients fall over many data sets, around the truth.

    Args:
        repeated: for each estimator's name, one row of two estimates for each data set.
    """
    look.require(repeated, Mapping, "a dict of estimates by name")
    if np.shape(truth) != (2,) or any(np.shape(one)[1:] != (2,) for one in repeated.values()):
        raise InputError("estimates needs two coefficients, in the truth and in every row.")
    ax = look.axes(ax, (4.6, 4.4))
    for k, (name, one) in enumerate(repeated.items()):
        first, second = np.asarray(one).T
        look.points(ax, first, second, look.colour(k), label=look.entry(name))
    ax.plot(*truth, "+", color=look.INK, markersize=12, markeredgewidth=2, label="truth")
    ax.set(xlabel="β₁", ylabel="β₂", aspect="equal")
    look.legend(ax)
    return ax


def narrowing(
    x: Any,
    y: Any,
    prior: Normal,
    sigma: float,
    counts: Sequence[int],
    *,
    truth: Any = None,
    seed: int = 0,
    ax: Any = None,
) -> Any:
    """A line's posterior after the first few points: one column of two panels for each count.

    Above are the regions that hold 50%, 90% and 99%, and below are lines drawn from it.

    Args:
        prior: `Normal(sd=…)` with one number, on both the level and the slope.
        sigma: the noise, taken as known.
        counts: how many points each column has seen. 0 shows the prior.
        truth: a level and a slope to mark.
        ax: two rows of axes.
    """
    look.require(prior, Normal, "a Normal prior")
    penalty = prior.penalty(positive("sigma", sigma))
    if not isinstance(penalty.lam, float) or penalty.lam == 0:
        raise InputError("narrowing needs a prior with one finite sd.")
    x, y = np.asarray(x, float), np.asarray(y, float)
    if not len(counts) or max(whole("counts", count, least=0) for count in counts) > len(x):
        raise InputError(f"counts must hold some numbers from 0 to {len(x):,}.")
    if ax is None:
        figure = look.figure((2.2 * len(counts), 4.8))
        ax = figure.subplots(2, len(counts), sharex="row", sharey="row", squeeze=False)
    if np.shape(ax) != (2, len(counts)):
        raise InputError("ax must hold two rows of axes, with one column for each count.")
    X, ends = np.column_stack([np.ones(len(x)), x]), np.array([x.min(), x.max()])
    normals = np.random.default_rng(whole("seed", seed, least=0)).standard_normal((2, _LINES))
    for count, above, below in zip(counts, *ax, strict=True):
        mean, root = np.ones(2) * penalty.center, np.eye(2) * sigma / np.sqrt(penalty.lam)
        if count:
            data = Dataset.open(X[:count], y[:count], intercept=False)
            model = ModelAndData.of(StatedPriors.of(prior, None, sigma), data)
            solution = SolvedModel(model, seed).solution
            mean, root = solution.coefficients.mean, np.linalg.cholesky(solution.cov)
        _ellipses(look.axes(above), mean, root)
        above.set(xlabel="level", aspect="equal")
        above.set_title(f"n = {count:,}" if count else "prior", size="medium")
        if truth is not None:
            above.plot(*truth, "+", color=look.RED, markersize=8, markeredgewidth=1.5)
        levels, slopes = mean[:, None] + root @ normals
        lines = levels + np.outer(ends, slopes)
        look.axes(below).plot(ends, lines, color=look.BLUE, linewidth=0.8, alpha=0.5)
        look.points(below, x[:count], y[:count], zorder=3)
        below.set_xlabel("x")
    ax[0][0].set_ylabel("slope")
    ax[1][0].set_ylabel("y")
    return ax


def _ellipses(ax: Axes, mean: Array, root: Array) -> None:
    """A Gaussian in two dimensions holds 1 − exp(−r²/2) within r standard deviations."""
    angles = np.linspace(0, 2 * np.pi, 200)
    unit = root @ np.array([np.cos(angles), np.sin(angles)])
    for radius in np.sqrt(-2 * np.log1p(-_PROBS)):
        ax.fill(*(mean[:, None] + radius * unit), color=look.BLUE, alpha=0.25, linewidth=0)


def subgradients(lam: float = 1.0, *, ax: Axes | None = None) -> Axes:
    """λ|β|, and some of the lines through its corner that stay below it."""
    lam, ax, beta = positive("lam", lam), look.axes(ax), np.array([-1.0, 0.0, 1.0])
    lines = np.outer(beta, np.linspace(-lam, lam, 9))
    ax.plot(beta, lines, color=look.BLUE, linewidth=0.8, label="slopes from −λ to λ")
    ax.plot(beta, lam * np.abs(beta), color=look.RED, linewidth=2.5, label="λ|β|")
    ax.set(xlabel="β", ylabel="penalty")
    look.legend(ax, loc="lower center")
    return ax

"""One prior on two coefficients, seen four ways: density, penalty, posterior and fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes

from twinreg.common.errors import InputError, equal_tails, positive
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.problem.priors.penalties import Penalty
from twinreg.problem.priors.prior import Prior
from twinreg.problem.stated import StatedPriors
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.fitting.model import ModelAndData
from twinreg.workflow.fitting.solved import SolvedModel

SHARES = (0.5, 0.95)
_NAMES = ("β₁", "β₂")
_STEPS = np.linspace(-1, 1, 241)


def _level_and_slope(x: Array) -> Array:
    return np.column_stack([np.ones(len(x)), x])


@dataclass(frozen=True, eq=False)
class Panels:
    """The numbers that `prior_scale` draws.

    Attributes:
        beta: values of the second coefficient, at which `density` and `cost` are given.
        prior, likelihood, posterior: outlines of the smallest regions that hold `SHARES`.
        x: inputs, at which the lines and the mean line's 95% `band` are given.
        limits: the ends of both axes, for each panel. Only the density's top moves with the prior.
    """

    penalty: Penalty
    beta: Array
    density: Array
    cost: Array
    prior: list[Array]
    likelihood: list[Array]
    posterior: list[Array]
    least_squares: Array
    mode: Array
    mean: Array
    x: Array
    least_squares_line: Array
    mode_line: Array
    mean_line: Array
    band: Array
    limits: Array


def panels(
    x: Any, y: Any, prior: Any, sigma: float, basis: Callable[[Any], Any] = _level_and_slope
) -> Panels:
    """Solve the model, and evaluate everything that is drawn of it."""
    look.require(prior, Prior, "a prior with a penalty, such as Normal(sd=1)")
    penalty = prior.penalty(sigma := positive("sigma", sigma))
    x, y = np.asarray(x, float), np.asarray(y, float)
    H = np.asarray(basis(x), float)
    if H.shape[1:] != (2,) or not isinstance(penalty.lam, float) or penalty.lam == 0:
        raise InputError("prior_scale needs a basis of two columns, and a prior with one scale.")
    data = Dataset.open(H, y, intercept=False, missing="raise")
    post = SolvedModel(ModelAndData.of(StatedPriors.of(prior, None, sigma), data), 0)
    system, solution = post.problem.stats.system(False), post.solution
    if not system.full_rank:
        raise InputError("prior_scale needs two columns that are not collinear.")
    best, centre = system.solution, post.problem.prior_mean
    best_sd = sigma * np.linalg.norm(np.linalg.inv(system.R), axis=1)
    mode, mean = solution.mode(solution.median_scales), solution.coefficients.mean

    def log_prior(beta: Array) -> Array:
        return -penalty.cost(beta, _NAMES) / (2 * sigma**2)

    def log_likelihood(beta: Array) -> Array:
        return -np.sum((beta @ system.R.T - system.z) ** 2, axis=-1) / (2 * sigma**2)

    def along_second(offsets: Array) -> Array:
        return centre + np.outer(offsets, [0, 1])

    # The prior is symmetric, and a grid in the logarithm of the distance suits any width.
    logs = np.log(best_sd[1]) + np.linspace(-30, 30, 1201)
    masses = 2 * np.exp(log_prior(along_second(np.exp(logs))) + logs) * (logs[1] - logs[0])
    prior_sd = np.sqrt(np.average(np.exp(2 * logs), weights=masses))

    low = np.minimum(centre - 2 * best_sd, best - 3 * best_sd)
    high = np.maximum(centre + 2 * best_sd, best + 3 * best_sd)
    plane = (low + high)[:, None] / 2 + np.array([-0.55, 0.55]) * np.max(high - low)
    half_width = np.abs(plane[1] - centre[1]).max()
    line = along_second(half_width * _STEPS * np.abs(_STEPS))  # Densest at the prior's peak.
    inputs = x.min() + np.ptp(x) * np.linspace(-0.04, 1.04, 21)
    rows = np.asarray(basis(inputs), float)
    heights = np.array([min(0.0, y.min()) - sigma, max(0.0, y.max()) + sigma])
    explained = max(-2 * sigma**2 * float(log_likelihood(centre)), sigma**2)
    density = np.exp(log_prior(line)) / masses.sum()
    return Panels(
        penalty=penalty,
        beta=line[:, 1],
        density=density,
        cost=penalty.cost(line, _NAMES),
        prior=_regions(log_prior, centre, np.full(2, prior_sd)),
        likelihood=_regions(log_likelihood, best, best_sd),
        posterior=_regions(
            lambda beta: log_prior(beta) + log_likelihood(beta), mode, np.diag(solution.cov) ** 0.5
        ),
        least_squares=best,
        mode=mode,
        mean=mean,
        x=inputs,
        least_squares_line=rows @ best,
        mode_line=rows @ mode,
        mean_line=rows @ mean,
        band=solution.combinations(rows).quantiles(list(equal_tails(0.95))),
        limits=np.array(
            [
                [line[[0, -1], 1], [0, max(3 / half_width, 1.05 * density.max())]],
                [line[[0, -1], 1], [0, explained]],
                plane,
                [inputs[[0, -1]], heights],
            ]
        ),
    )


def _regions(log_density: Callable[[Array], Array], mode: Array, sd: Array) -> list[Array]:
    """The highest-density outlines of a log-concave density, from a grid through its mode."""
    first, second = mode[:, None] + 7 * sd[:, None] * _STEPS
    logs = log_density(np.stack(np.meshgrid(first, second), axis=-1))
    descending = np.sort(logs, axis=None)[::-1]
    mass = np.cumsum(np.exp(descending - descending[0]))
    outlines = contour_generator(first, second, logs)
    levels = np.interp(SHARES, mass / mass[-1], descending)
    pieces = ([np.asarray(piece) for piece in outlines.lines(level)] for level in levels)
    return [max(each, key=len) for each in pieces]


def prior_scale(
    x: Any,
    y: Any,
    prior: Prior,
    sigma: float,
    *,
    basis: Callable[[Any], Any] = _level_and_slope,
    ax: Any = None,
) -> Sequence[Axes]:
    """Four panels for a slider: a prior's density, its penalty, the posterior, and the fit.

    Both coefficients have the prior. The contours hold 50% and 95%.

    Args:
        prior: a `Normal`, `Laplace` or `ElasticNet`, with one number for each width.
        sigma: the noise, taken as known.
        basis: makes two columns from `x`; by default, those of a line's level and slope.
        ax: four axes.
    """
    view = panels(x, y, prior, sigma, basis)
    if ax is None:
        ax = look.figure((8.0, 7.0)).subplots(2, 2, height_ratios=(1, 1.7))
    if np.size(ax) != 4:
        raise InputError("ax must hold four axes, as from pyplot.subplots(2, 2).")
    density, cost, plane, fit = axes = [look.axes(one) for one in np.ravel(ax)]
    names = ("level", "slope") if basis is _level_and_slope else _NAMES

    density.plot(view.beta, view.density, color=look.RED, linewidth=2)
    density.set(xlabel=names[1], ylabel="density")
    cost.plot(view.beta, view.cost, color=look.RED, linewidth=2)
    cost.set(xlabel=names[1], ylabel="penalty")

    plane.axhline(0, color=look.GREY, linewidth=0.6)
    plane.axvline(0, color=look.GREY, linewidth=0.6)
    for prior_region, likely, probable in zip(
        view.prior, view.likelihood, view.posterior, strict=True
    ):
        plane.plot(*prior_region.T, "--", color=look.RED, linewidth=1.2, label="prior")
        plane.plot(*likely.T, ":", color=look.GREY, label="likelihood")
        plane.fill(*probable.T, color=look.BLUE, alpha=0.25, linewidth=0, label="posterior")
    plane.plot(*view.least_squares, "+", color=look.GREY, markersize=9, label="least squares")
    plane.plot(*view.mode, "o", color=look.INK, markersize=5, label="mode")
    plane.plot(*view.mean, "D", color=look.BLUE, markersize=8, fillstyle="none", label="mean")
    plane.set(xlabel=names[0], ylabel=names[1], aspect="equal")

    fit.fill_between(view.x, *view.band, color=look.BLUE, alpha=0.25, linewidth=0, label="95% band")
    fit.plot(view.x, view.least_squares_line, ":", color=look.GREY, label="least squares")
    fit.plot(view.x, view.mean_line, color=look.BLUE, linewidth=2, label="mean")
    fit.plot(view.x, view.mode_line, "--", color=look.INK, linewidth=1.2, label="mode")
    look.points(fit, x, y)
    fit.set(xlabel="x", ylabel="y")

    titles = (f"prior: {prior}", f"penalty: {view.penalty}", "posterior", "fit")
    for one, title, (xlim, ylim) in zip(axes, titles, view.limits, strict=True):
        one.set(xlim=xlim, ylim=ylim)
        one.set_title(title, size="medium")
        look.legend_below(one)
    return axes

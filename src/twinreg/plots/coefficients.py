"""The coefficients: their intervals, their priors, and draws laid over their posterior."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage, special

from twinreg.common.errors import InputError, equal_tails, suggestion
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.problem.priors.blocks import SCALE, SIGMA
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.workflow.estimates.estimates import Estimates
from twinreg.workflow.fitting.solved import SolvedModel
from twinreg.workflow.twin_check.agreement import coefficients, posterior_group

MAX_NAMED = 40
_PROBS = (0.99, 0.9, 0.5)


def _position(post: SolvedModel, name: Any) -> int:
    names = post.problem.coef_names
    if name not in names:
        raise InputError(f"{name!r:.60} is no coefficient. {suggestion(str(name), names)}")
    return names.index(name)


def _chosen(post: SolvedModel, coefs: str | Sequence[str] | None) -> list[str]:
    look.require(post, SolvedModel, "a Posterior")
    return _shown(post, coefs)


def _column_scales(stats: SufficientStats) -> Array:
    """Each column's sd, or 1 for a column of 0s and 1s, whose variance is mean·(1 − mean)."""
    variance, mean = stats.sums_of_squares(centred=True)[:-1] / stats.total_weight, stats.x_mean
    return np.where(np.isclose(variance, mean * (1 - mean), rtol=1e-9, atol=0), 1, variance**0.5)


def _shown(one: SolvedModel | Estimates, coefs: str | Sequence[str] | None) -> list[str]:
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
    names = list(dict.fromkeys(name for one in fits.values() for name in _shown(one, coefs)))
    if not names:
        raise InputError("There is nothing to draw: give at least one fit and one coefficient.")
    known = dict.fromkeys(name for own, _ in intervals.values() for name in own)
    for name in (name for name in names if name not in known):
        raise InputError(f"{name!r:.60} is no coefficient. {suggestion(str(name), known)}")
    title = "difference per sd, or per level" if standardize else "coefficient"
    null: float | None = 0.0
    prior_only: set[str] = set()
    for one in (asked := [one for one in fits.values() if isinstance(one, Estimates)]):
        title, null = look.text(one.heading, 60), one.null
        prior_only.update(compress(one.labels, one.prior_only))
    upright = len(names) > MAX_NAMED
    height = 3.8 if upright else 1.0 + len(names) * (0.16 + 0.12 * len(fits))
    ax, place_of = (
        look.axes(ax, (7.5 if asked else 6.0, height)),
        {name: k for k, name in enumerate(names)},
    )
    if null is not None:
        (ax.axhline if upright else ax.axvline)(null, color=look.GREY, linewidth=0.8)
    for k, (label, (own, values)) in enumerate(intervals.items()):
        places = np.array([place_of.get(name, np.nan) for name in own])
        shown, colour = ~np.isnan(places), look.COLOURS[k % len(look.COLOURS)]
        places, values = places[shown] + 0.6 * ((k + 0.5) / len(fits) - 0.5), values[:, shown]
        style: dict[str, Any] = {"color": colour, "label": look.entry(label) or None}
        if upright:
            width = min(2.0, 300 / len(names))
            ax.vlines(
                places, values[3], values[4], colour, linewidth=width, alpha=0.35, rasterized=True
            )
            ax.plot(places, values[0], ".", markersize=3, rasterized=len(names) > 500, **style)
        else:
            ax.hlines(places, values[3], values[4], colour, linewidth=1.2)
            ax.hlines(places, values[1], values[2], colour, linewidth=3.5)
            ax.plot(values[0], places, look.MARKERS[k % 6], markerfacecolor="white", **style)
    names = [f"{name} (prior only)" if name in prior_only else name for name in names]
    if upright:
        ticks = np.linspace(0, len(names) - 1, 6).astype(int)
        ax.set_xticks(ticks, [look.text(names[j], 12) for j in ticks], size="small")
        ax.set_ylabel(title)
    else:
        look.rows_of(ax, names, most=56 if asked else 36)
        ax.set_xlabel(title)
    look.legend(ax)
    return ax


def _density(post: SolvedModel, name: str, at_means: bool = False) -> tuple[Array, Array]:
    """One coefficient's density, as the slope of its distribution function."""
    if post.problem.noise_free:
        raise InputError("The fit is exact, so its posterior is a point, with no density to draw.")
    scores = np.linspace(-3.3, 3.3, 67 if post.problem.multilevel else 265)  # Those cost far more.
    selector = np.eye(1, len(post.problem.coef_names), _position(post, name))
    if at_means:
        selector[0, 1:] = post.problem.origin
    values = post.solution.combinations(selector).quantiles(special.ndtr(scores).tolist())[:, 0]
    slope = np.gradient(values, scores)
    if post.solution.chains is not None:
        slope = ndimage.gaussian_filter1d(slope, 5, mode="nearest")
    density = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi) / slope
    visible = density > 0.005 * density.max()
    return values[visible], density[visible]


def _prior_density(post: SolvedModel, name: str, values: Array) -> Array:
    """Averaged over the scale's prior. A relative prior has σ at its posterior median."""
    block = post.problem.block_of(j := _position(post, name))
    own = next((one for one in block.scale_names if one != SIGMA), SCALE)
    scale = post.problem.scale_priors.get(own, post.problem.scale)
    scales, weights = np.array([scale.typical]), np.ones(1)
    if not scale.known:
        logs = np.log(scale.typical) + np.linspace(-16, 16, 641)
        scales, weights = np.exp(logs), special.softmax(scale.log_density_of_log(logs))
    theta = {SIGMA: post.solution.sigma.median(), own: scales}
    kappa, rho = block.multiplier(theta), block.slab_precision(theta)
    if block.slab:
        rho = rho[..., np.argmax(block.columns == j)]
    widths = block.shape.widths[block.columns == j] * np.broadcast_to(kappa, scales.shape)
    xi = (values[:, None] - post.problem.prior_mean[j]) / widths
    return np.exp(block.family.log_density(xi, rho)) @ (weights / widths)


def _as_density(ax: Axes, name: str) -> None:
    ax.set(xlabel=look.text(name), yticks=[], ylim=(0, None))
    ax.spines["left"].set_visible(False)
    ax.locator_params(axis="x", nbins=5)
    look.legend(ax)


def prior_posterior(post: SolvedModel, coef: str | None = None, *, ax: Axes | None = None) -> Axes:
    """One coefficient's prior and posterior densities; by default, the first slope's."""
    name = label = _chosen(post, coef)[0]
    # Where the prior is on the line at the means, that is what is drawn.
    if at_means := _position(post, name) == 0 and post.problem.origin is not None:
        label += ", at the columns' means"
    values, density = _density(post, name, at_means)
    ax, width = look.axes(ax), np.ptp(values)
    ax.fill_between(values, density, color=look.BLUE, alpha=0.25, linewidth=0)
    ax.plot(values, density, color=look.BLUE, label="posterior")
    if not post.problem.flat[_position(post, name)]:
        grid = np.linspace(values[0] - width, values[-1] + width, 400)
        prior = _prior_density(post, name, grid)
        ax.plot(grid, prior, "--", color=look.RED, label="prior", linewidth=1.8)
        ax.set_ylim(top=1.08 * np.clip(prior.max(), density.max(), 2 * density.max()))
    else:
        ax.plot([], [], "--", color=look.RED, label="prior: flat")
    _as_density(ax, label)
    return ax


def twins(
    post: SolvedModel,
    draws: Any,
    coefs: str | Sequence[str] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A sampler's draws laid over the analytic posterior.

    Args:
        draws: a DataTree with `beta`, as `agree` takes it.
        coefs: one name, for a histogram and the density; or two, for a scatter and the regions
            that hold 50%, 90% and 99%. By default the first slope.
    """
    names = _chosen(post, coefs)[: 1 if coefs is None else None]
    if len(names) not in (1, 2) or len({*names}) < len(names):
        raise InputError("coefs must name one coefficient, or two different ones.")
    places, (values, density) = [_position(post, name) for name in names], _density(post, names[0])
    beta = coefficients(posterior_group(draws)["beta"], post.problem.coef_names)
    sampled = beta[..., places].reshape(-1, len(names)).T
    ax = look.axes(ax)
    if len(names) == 1:
        counts, edges = np.histogram(sampled[0], 40, (values[0], values[-1]))
        heights = counts / np.diff(edges) / sampled.shape[1]
        ax.stairs(heights, edges, fill=True, color=look.ORANGE, alpha=0.55, label="draws")
        ax.plot(values, density, color=look.BLUE, linewidth=2, label="analytic")
        _as_density(ax, names[0])
        return ax
    look.points(ax, sampled[0], sampled[1], look.ORANGE, label="draws", alpha=0.45)
    _regions(ax, post, places)
    ax.plot([], [], color=look.BLUE, label="analytic: 50%, 90%, 99%")
    ax.set(xlabel=look.text(names[0]), ylabel=look.text(names[1]))
    look.legend(ax)
    return ax


def _regions(ax: Axes, post: SolvedModel, places: list[int]) -> None:
    """Contours of highest density, from the analytic twin's own draws."""
    count = 20_000 if post.solution.chains is not None or post.problem.multilevel else 400_000
    count = max(4000, min(count, 8_000_000 // len(post.problem.coef_names)))
    pairs = post.solution.draw(1, count, post.seed).beta[0][:, places]
    centre, edges = np.median(pairs, axis=0), np.linspace(-8, 8, 321)
    # Whitened, so that the grid resolves the density however strong the correlation.
    centred = pairs - centre
    u, v = (centred / np.median(abs(centred), axis=0)).T
    for _ in range(4):  # Far draws are left out, since heavy tails have no covariance.
        radii = np.hypot(u, v)
        core = centred[radii <= np.quantile(radii, 0.99)]
        root = np.linalg.qr(core, mode="r") / np.sqrt(len(core))
        u, v = np.linalg.solve(root.T, centred.T)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    if post.solution.elliptical:
        angles = np.linspace(0, 2 * np.pi, 200)  # A Gaussian's or a t's contours are ellipses.
        ellipse = np.column_stack([np.cos(angles), np.sin(angles)]) @ root
        for radius in np.quantile(np.hypot(u, v), _PROBS):
            ax.plot(*(centre + radius * ellipse).T, color=look.BLUE)
        return
    counts = np.histogram2d(u, v, bins=(edges, edges))[0]
    middles = (edges[1:] + edges[:-1]) / 2
    x, y = (centre + np.stack(np.meshgrid(middles, middles, indexing="ij"), -1) @ root).T
    for prob in _PROBS:  # The fewer draws lie near a contour, the more it is smoothed.
        density = ndimage.gaussian_filter(counts, 28 * count ** (-1 / 6) / (1 - prob) ** 0.25)
        falling = np.argsort(-density, axis=None)
        edge = falling.take(
            np.searchsorted(counts.flat[falling].cumsum(), prob * count), mode="clip"
        )
        ax.contour(x, y, density.T, [density.flat[edge]], colors=look.BLUE)

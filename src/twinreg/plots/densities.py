"""A coefficient's posterior density, beside its prior or under a sampler's draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage, special

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.plots import look
from twinreg.plots.coefficients import chosen_names, require_coefficient
from twinreg.problem.priors.blocks import SCALE, SIGMA
from twinreg.workflow.fitting.solved import SolvedModel
from twinreg.workflow.twin_check.agreement import coefficients, posterior_group

_PROBS = (0.99, 0.9, 0.5)


def _position(post: SolvedModel, name: Any) -> int:
    require_coefficient(name, post.problem.coef_names)
    return post.problem.coef_names.index(name)


def _density(post: SolvedModel, name: str, at_means: bool = False) -> tuple[Array, Array]:
    """One coefficient's density, as the slope of its distribution function."""
    if post.problem.noise_free:
        raise InputError("The fit is exact, so its posterior is a point, with no density to draw.")
    # Quantiles are taken at even Normal scores. A multilevel fit's cost far more, so it has fewer.
    scores = np.linspace(-3.3, 3.3, 67 if post.problem.multilevel else 265)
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
    """Averaged over the scale's prior. In a prior relative to σ, σ is its posterior median."""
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
    look.require(post, SolvedModel, "a Posterior")
    name = label = chosen_names(post, coef)[0]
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
    look.require(post, SolvedModel, "a Posterior")
    names = chosen_names(post, coefs)[: 1 if coefs is None else None]
    if len(names) not in (1, 2) or len({*names}) < len(names):
        raise InputError("coefs must name one coefficient, or two different ones.")
    places, (values, density) = [_position(post, name) for name in names], _density(post, names[0])
    beta = coefficients(posterior_group(draws)["beta"], post.problem.coef_names)
    sampled = beta[..., places].reshape(-1, len(names)).T
    source = "analytic" if post.solution.chains is None else "Gibbs estimate"
    ax = look.axes(ax)
    if len(names) == 1:
        counts, edges = np.histogram(sampled[0], 40, (values[0], values[-1]))
        heights = counts / np.diff(edges) / sampled.shape[1]
        ax.stairs(heights, edges, fill=True, color=look.ORANGE, alpha=0.55, label="draws")
        ax.plot(values, density, color=look.BLUE, linewidth=2, label=source)
        _as_density(ax, names[0])
        return ax
    look.points(ax, sampled[0], sampled[1], look.ORANGE, label="draws", alpha=0.45)
    _regions(ax, post, places)
    ax.plot([], [], color=look.BLUE, label=f"{source}: 50%, 90%, 99%")
    ax.set(xlabel=look.text(names[0]), ylabel=look.text(names[1]))
    look.legend_below(ax)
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
        order = np.argsort(-density, axis=None)
        edge = order.take(np.searchsorted(counts.flat[order].cumsum(), prob * count), mode="clip")
        ax.contour(x, y, density.T, [density.flat[edge]], colors=look.BLUE)

"""Where σ and τ typically lie, and how far they move: the origin and units of the coordinates."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.problem import Problem

from .coordinates import Frame, Peak, Rotation, Terms

type ScalePair = tuple[float, float]

# A peak this far below the highest, in log density, would not get one draw in a million.
_NEGLIGIBLE = 16.0


class Summit(NamedTuple):
    height: float
    scales: ScalePair


def summits(problem: Problem, rotation: Rotation, near: ScalePair | None = None) -> list[Summit]:
    """The modes of (σ, τ), highest first, from `near` or from what data and priors suggest."""
    unknown = np.array([not problem.sigma.known, not problem.scale.known])
    axes = np.eye(2)[unknown]

    def climb(start: ScalePair) -> Summit:
        if not unknown.any():
            return Summit(0.0, start)
        # Steps are in logarithms from the start, so the search is the same in any units.
        top = optimize.minimize(
            lambda x: -_height(problem, rotation, np.log(start) + x @ axes),
            np.zeros(len(axes)),
            method="Nelder-Mead",
            options={
                "initial_simplex": np.eye(len(axes) + 1, len(axes)),
                "xatol": 0.01 / math.sqrt(problem.stats.n),
                "fatol": math.inf,
            },
        )
        sigma, scale = start * np.exp(top.x @ axes)
        return Summit(-top.fun, (float(sigma), float(scale)))

    return sorted(map(climb, [near] if near else _guesses(problem, rotation)), reverse=True)


def frame_at(problem: Problem, rotation: Rotation, found: list[Summit]) -> Frame:
    """A frame about the highest summit, and about another if a valley parts the two."""
    prior, (sigma, scale) = problem.proper, found[0].scales
    both = not (problem.sigma.known or problem.scale.known)
    tied, rss = float(both and not prior.relative), problem.system.rss / sigma**2
    d, c = rotation.d * (_kappa(problem, sigma, scale) / sigma), rotation.c / sigma
    terms = Terms(tied, float(prior.relative), rss, problem.marginal_df)

    def height(logs: Array) -> float:
        return _height(problem, rotation, np.log([sigma, scale]) + logs)

    def peak_at(logs: Array) -> Peak:
        start = Peak(logs[0], logs[1] - tied * logs[0])
        return _fitted(problem, Frame(terms, start, start, d, c), height)

    first = peak_at(np.zeros(2))
    for other in found[1:]:
        path = np.linspace(0, np.log(other.scales) - np.log([sigma, scale]), 33)
        heights = np.array([height(logs) for logs in path])
        if other.height > max(heights[0] - _NEGLIGIBLE, heights.min() + 0.5):
            ratios = path @ [prior.relative - 1, 1]
            second, valley = peak_at(path[-1]), ratios[heights.argmin()]
            odds = other.height + second.log_weight - heights[0] - first.log_weight
            chances = special.expit([-odds, odds])
            # Each peak gives up its share within a small part of the way to the valley.
            side = np.sign(ratios[-1]) * 6 / min(abs(valley), abs(ratios[-1] - valley))
            first, second = (
                peak._replace(side=sign * side, log_weight=peak.log_weight - np.log(chance))
                for peak, sign, chance in zip((first, second), (1, -1), chances, strict=True)
            )
            terms = terms._replace(cut=-special.ndtri(chances[1]), valley=valley)
            return Frame(terms, first, second, d, c)
    return Frame(terms, first, first, d, c)


def _fitted(problem: Problem, frame: Frame, height: Callable[[Array], float]) -> Peak:
    """The frame's first peak, with steps that suit the curvature there."""

    def curvature(peak: Peak, direction: list[int], h: float = 0.01) -> float:
        u = np.outer([-h, 0, h], [*direction, 0])
        logs = np.hstack(frame._replace(first=peak).log_scales(u, np)[:2])
        return float(np.dot([-1, 2, -1], [height(point) for point in logs])) / h**2

    peak, steps = frame.first, np.zeros(2)
    if not problem.sigma.known:
        stiffness = max(curvature(peak, [1, 0]), 1.0)
        # The likelihood's share of the curvature in log σ. The rest is the priors'.
        share = 2 * frame.misfit(peak.t, np)[0] * np.exp(-2 * peak.log_sigma) / stiffness
        peak = peak._replace(follow=min(share, 1.0))
        coupling = (curvature(peak, [1, 1]) - curvature(peak, [1, -1])) / 4
        peak, steps[0] = peak._replace(lean=-coupling / stiffness), stiffness**-0.5
    if not problem.scale.known:
        steps[1] = max(curvature(peak, [0, 1]), 1.0) ** -0.5
    log_jacobian = np.log(steps[steps > 0]).sum()
    return peak._replace(sigma_step=steps[0], t_step=steps[1], log_weight=log_jacobian)


@np.errstate(all="ignore")
def _height(problem: Problem, rotation: Rotation, logs: Array) -> float:
    """The log density of (log σ, log τ), were the prior Gaussian: c_i ~ N(0, σ² + d_i²κ²)."""
    sigma, scale = np.exp(logs)
    sd = np.hypot(sigma, rotation.d * _kappa(problem, sigma, scale))
    total = -np.sum(np.log(sd) + (rotation.c / sd) ** 2 / 2)
    total -= problem.residual_df * logs[0] + problem.system.rss / sigma / sigma / 2
    total += problem.sigma.log_density_of_log(logs[0]) + problem.scale.log_density_of_log(logs[1])
    return float(total) if np.isfinite(total) else -math.inf


def _guesses(problem: Problem, rotation: Rotation) -> list[ScalePair]:
    """What the prior expects, and what the data say if the columns explain all or nothing."""
    rss, explained = problem.system.rss, float(rotation.c @ rotation.c)
    noise = [rss / max(problem.residual_df, 1), (rss + explained) / max(problem.marginal_df, 1)]
    kappa = np.linalg.norm(rotation.c / rotation.d) / math.sqrt(max(len(rotation.d), 1))

    def options(prior: ScalePrior, *from_data: float) -> list[float]:
        from_prior = [prior.typical] if prior.proper else []
        return from_prior if prior.known else [float(x) for x in (*from_data, *from_prior) if x]

    return [
        (sigma, scale)
        for sigma in options(problem.sigma, *np.sqrt(noise))
        for scale in options(problem.scale, kappa / _kappa(problem, sigma, 1.0))
    ]


def _kappa(problem: Problem, sigma: float, scale: float) -> float:
    return float(problem.proper.multiplier({SIGMA: sigma, SCALE: scale}))

"""Where σ and τ typically lie, and how far they move: the origin and units of the coordinates."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize

from twinreg.models.coordinates import Frame, Rotation, Steps
from twinreg.problem.problem import Problem
from twinreg.problem.rows import Array
from twinreg.problem.scales import ScalePrior

type Scales = tuple[float, float]


def typical_scales(problem: Problem, rotation: Rotation, near: Scales | None = None) -> Scales:
    """The (σ, τ) of the highest peak that is found from `near`, or from the data and the priors."""
    unknown = np.array([isinstance(x, ScalePrior) for x in (problem.sigma, problem.prior.scale)])
    starts = [near] if near else _guesses(problem, rotation)
    if not unknown.any():
        return starts[0]
    axes = np.eye(2)[unknown]

    def climb(start: Scales) -> tuple[float, Scales]:
        # Steps are in logarithms from the start, so the search is the same in any units.
        peak = optimize.minimize(
            lambda x: -_height(problem, rotation, np.log(start) + x @ axes),
            np.zeros(len(axes)),
            method="Nelder-Mead",
            options={
                "initial_simplex": np.eye(len(axes) + 1, len(axes)),
                "xatol": 0.01 / math.sqrt(problem.summary.n),
                "fatol": math.inf,
            },
        )
        sigma, scale = start * np.exp(peak.x @ axes)
        return peak.fun, (float(sigma), float(scale))

    return min(map(climb, starts))[1]


def frame_at(problem: Problem, rotation: Rotation, sigma: float, scale: float) -> Frame:
    """A frame with its origin at (σ, τ), and steps that suit the curvature there."""
    prior = problem.prior
    noisy, learned = isinstance(problem.sigma, ScalePrior), isinstance(prior.scale, ScalePrior)
    d, c = rotation.d * (prior.multiplier(sigma, scale) / sigma), rotation.c / sigma
    tied, rss = noisy and learned and not prior.relative, problem.system.rss / sigma**2
    steps = Steps(1.0, 1.0, 0.0, float(tied), float(prior.relative), rss, problem.free_rows)

    def along(axis: int, steps: Steps) -> Callable[[float], float]:
        def height(x: float) -> float:
            moved = Frame(steps, d, c).log_scales(x * np.eye(2)[axis], np)
            return _height(problem, rotation, np.log([sigma, scale]) + np.concatenate(moved[:2]))

        return height

    sigma_step = _width(along(0, steps)) if noisy else 0.0
    # The likelihood's share of the curvature in log σ: the rest is the priors'.
    share = 2 * (rss + float(np.sum(c**2 / (1 + d**2)))) * sigma_step**2
    steps = steps._replace(sigma_step=sigma_step, follow=min(share, 1.0))
    return Frame(steps._replace(scale_step=_width(along(1, steps)) if learned else 0.0), d, c)


def _width(height: Callable[[float], float], h: float = 0.01) -> float:
    curvature = (2 * height(0.0) - height(h) - height(-h)) / h**2
    return 1 / math.sqrt(max(curvature, 1.0))


@np.errstate(all="ignore")
def _height(problem: Problem, rotation: Rotation, logs: Array) -> float:
    """The log density of (log σ, log τ), were the prior Gaussian: c_i ~ N(0, σ² + d_i²κ²)."""
    sigma, scale = np.exp(logs)
    sd = np.hypot(sigma, rotation.d * problem.prior.multiplier(sigma, scale))
    total = -np.sum(np.log(sd) + (rotation.c / sd) ** 2 / 2)
    total -= problem.spare_rows * logs[0] + problem.system.rss / sigma / sigma / 2
    for prior, t in zip((problem.sigma, problem.prior.scale), logs, strict=True):
        if isinstance(prior, ScalePrior):
            total += prior.log_density_of_log(t)
    return float(total) if np.isfinite(total) else -math.inf


def _guesses(problem: Problem, rotation: Rotation) -> list[Scales]:
    """What the prior expects, and what the data say if the columns explain all or nothing."""
    rss, explained = problem.system.rss, float(rotation.c @ rotation.c)
    noise = [rss / max(problem.spare_rows, 1), (rss + explained) / max(problem.free_rows, 1)]
    kappa = np.linalg.norm(rotation.c / rotation.d) / math.sqrt(max(len(rotation.d), 1))

    def options(prior: float | ScalePrior, *from_data: float) -> list[float]:
        if not isinstance(prior, ScalePrior):
            return [prior]
        return [float(x) for x in (*from_data, prior.typical) if x]

    return [
        (sigma, scale)
        for sigma in options(problem.sigma, *np.sqrt(noise))
        for scale in options(problem.prior.scale, kappa / problem.prior.multiplier(sigma, 1.0))
    ]

"""The modes of (σ, τ) and the curvature there, which set the coordinates' origin and units."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.problem import Problem

from .coordinates import Constants, ModeScaling, Rotation, ScaleMap

type ScalePair = tuple[float, float]
type LogDensity = Callable[[Array], float]

# A mode this far below the highest, in log density, would not get one draw in a million.
_NEGLIGIBLE = 16.0


class ScaleMode(NamedTuple):
    log_density: float
    scales: ScalePair


def find_modes(
    problem: Problem,
    rotation: Rotation,
    near: ScalePair | None = None,
    exact: LogDensity | None = None,
) -> list[ScaleMode]:
    """The modes of (σ, τ), highest first, searched from `near` or else from several guesses.

    `exact` is their log density, if the rotation only approximates it.
    """
    log_density = exact or partial(_log_density, problem, rotation)
    unknown = np.array([not problem.sigma.known, not problem.scale.known])
    axes = np.eye(2)[unknown]

    def maximise(start: ScalePair) -> ScaleMode:
        if not unknown.any():
            return ScaleMode(0.0, start)
        # Steps are in logarithms from the start, so the search is the same in any units.
        top = optimize.minimize(
            lambda x: -log_density(np.log(start) + x @ axes),
            np.zeros(len(axes)),
            method="Nelder-Mead",
            options={
                "initial_simplex": np.eye(len(axes) + 1, len(axes)),
                "xatol": 0.01 / math.sqrt(problem.stats.n),
                "fatol": math.inf,
            },
        )
        sigma, scale = start * np.exp(top.x @ axes)
        return ScaleMode(-top.fun, (float(sigma), float(scale)))

    return sorted(map(maximise, [near] if near else _guesses(problem, rotation)), reverse=True)


def fit_scale_map(
    problem: Problem, rotation: Rotation, modes: list[ScaleMode], exact: LogDensity | None = None
) -> ScaleMap:
    """The map about the highest mode, and about a second if low density separates them."""
    prior, (sigma, scale) = problem.merged_prior, modes[0].scales
    both = not (problem.sigma.known or problem.scale.known)
    tied, rss = float(both and not prior.relative), problem.system.rss / sigma**2
    d, c = rotation.d * (_kappa(problem, sigma, scale) / sigma), rotation.c / sigma
    constants = Constants(tied, float(prior.relative), rss, problem.marginal_df)

    def log_density(logs: Array) -> float:
        logs = np.log([sigma, scale]) + logs
        return exact(logs) if exact else _log_density(problem, rotation, logs)

    def mode_at(logs: Array) -> ModeScaling:
        start = ModeScaling(logs[0], logs[1] - tied * logs[0])
        return _scaled_to_curvature(problem, ScaleMap(constants, start, start, d, c), log_density)

    first = mode_at(np.zeros(2))
    for other in modes[1:]:
        path = np.linspace(0, np.log(other.scales) - np.log([sigma, scale]), 33)
        log_densities = np.array([log_density(logs) for logs in path])
        if other.log_density > max(log_densities[0] - _NEGLIGIBLE, log_densities.min() + 0.5):
            # With one multiplier, log(κ/σ) tells the modes apart; else the scale that moves most.
            moves = np.abs(path[-1]) / np.maximum([first.sigma_step, first.t_step], 1e-9)
            of_sigma, of_scale = np.eye(2)[moves.argmax()] if exact else (prior.relative - 1, 1)
            across = path @ [of_sigma, of_scale]
            second, antimode = mode_at(path[-1]), across[log_densities.argmin()]
            log_odds = other.log_density + second.log_weight - log_densities[0] - first.log_weight
            probs = special.expit([-log_odds, log_odds])
            # The logistic gate switches over a small part of the distance to the antimode.
            gate_slope = np.sign(across[-1]) * 6 / min(abs(antimode), abs(across[-1] - antimode))
            first, second = (
                mode._replace(
                    gate_slope=sign * gate_slope, log_weight=mode.log_weight - np.log(prob)
                )
                for mode, sign, prob in zip((first, second), (1, -1), probs, strict=True)
            )
            constants = constants._replace(
                threshold=-special.ndtri(probs[1]),
                of_sigma=of_sigma,
                of_scale=of_scale,
                antimode=antimode,
            )
            return ScaleMap(constants, first, second, d, c)
    return ScaleMap(constants, first, first, d, c)


def _scaled_to_curvature(
    problem: Problem, scale_map: ScaleMap, log_density: LogDensity
) -> ModeScaling:
    """The first mode, with steps and slopes from the curvature of the log density there."""

    def curvature(mode: ModeScaling, direction: list[int], h: float = 0.01) -> float:
        u = np.outer([-h, 0, h], [*direction, 0])
        logs = np.hstack(scale_map._replace(first=mode).log_scales(u, np)[:2])
        return float(np.dot([-1, 2, -1], [log_density(point) for point in logs])) / h**2

    mode, steps = scale_map.first, np.zeros(2)
    if not problem.sigma.known:
        sigma_curvature = max(curvature(mode, [1, 0]), 1.0)
        # The likelihood's share of the curvature in log σ. The rest is the priors'.
        rss = scale_map.penalised_rss(mode.t, np)[0]
        share = 2 * rss * np.exp(-2 * mode.log_sigma) / sigma_curvature
        mode = mode._replace(rss_slope=min(share, 1.0))
        coupling = (curvature(mode, [1, 1]) - curvature(mode, [1, -1])) / 4
        mode, steps[0] = mode._replace(t_slope=-coupling / sigma_curvature), sigma_curvature**-0.5
    if not problem.scale.known:
        steps[1] = max(curvature(mode, [0, 1]), 1.0) ** -0.5
    log_jacobian = np.log(steps[steps > 0]).sum()
    return mode._replace(sigma_step=steps[0], t_step=steps[1], log_weight=log_jacobian)


@np.errstate(all="ignore")
def _log_density(problem: Problem, rotation: Rotation, logs: Array) -> float:
    """The log density of (log σ, log τ), were the prior Gaussian: c_i ~ N(0, σ² + d_i²κ²)."""
    sigma, scale = np.exp(logs)
    sd = np.hypot(sigma, rotation.d * _kappa(problem, sigma, scale))
    total = -np.sum(np.log(sd) + (rotation.c / sd) ** 2 / 2)
    total -= problem.residual_df * logs[0] + problem.system.rss / sigma / sigma / 2
    total += problem.sigma.log_density_of_log(logs[0]) + problem.scale.log_density_of_log(logs[1])
    return float(total) if np.isfinite(total) else -math.inf


def _guesses(problem: Problem, rotation: Rotation) -> list[ScalePair]:
    """Starting values: from the priors, and from the columns explaining all or none of y."""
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
    return float(problem.merged_prior.multiplier({SIGMA: sigma, SCALE: scale}))

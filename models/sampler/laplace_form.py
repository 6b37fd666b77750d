"""The fast form of the Laplace prior, β_j = L_jj·δ_j, with p(δ_j) = exp(−|δ_j|/κ)/2κ.

A rotation does change this prior, so the fast form rotates back to the columns to evaluate it, and
a gradient costs O(p·rank). Its coordinates come from a Gaussian approximation to the prior.
"""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.common.errors import warn
from twinreg.common.types import Array
from twinreg.problem.priors.laplace import LAPLACE
from twinreg.problem.problem import Problem

from .coordinates import N_SCALE, Coordinates, Rotation
from .flat_directions import FlatDirections
from .latent_form import LatentForm
from .likelihood import Inputs, likelihood_data, observe
from .scale_modes import ScalePair, find_modes, fit_scale_map

_MAX_ROUNDS = 30
# Modes this close in log density should both appear in a few thousand draws.
_CLOSE = 7.0


def coordinates(problem: Problem) -> Coordinates:
    """The coordinates of a Gaussian approximation to the prior, at the posterior's highest mode.

    With σ unknown and a prior that is not relative, there can be two: large slopes and little
    noise, or slopes near zero and much noise.
    """
    directions = FlatDirections.of(problem)
    score, shrunk = _gaussian_approximation(problem, directions, np.zeros(len(directions.prior)))
    if problem.merged_prior.relative or problem.sigma.known or problem.system.exact:
        return shrunk
    d, c, V = Rotation.of(directions.design, directions.target)
    near = (np.sqrt(problem.system.rss / problem.stats.n), shrunk.scale)
    unshrunk_score, unshrunk = _gaussian_approximation(
        problem, directions, (V @ (c / d) / shrunk.scale) ** 2, near
    )
    if abs(score - unshrunk_score) < _CLOSE and not 0.5 < unshrunk.sigma / shrunk.sigma < 2:
        warn(
            f"The prior and the data conflict, which gives modes near σ = {unshrunk.sigma:.3g} and "
            f"{shrunk.sigma:.3g}, and NUTS may keep to one. Widen the prior, or use relative=True."
        )
    return unshrunk if unshrunk_score > score else shrunk


def _gaussian_approximation(
    problem: Problem, directions: FlatDirections, squares: Array, near: ScalePair | None = None
) -> tuple[float, Coordinates]:
    """Fit δ_j ~ N(0, (κω_j)²), with ω_j⁴ = 2 + E(δ_j/κ)², starting from those mean `squares`.

    For an unidentified δ_j, that is the Laplace prior's own variance. For one far from zero, the
    log prior then has the Laplace prior's gradient, 1/κ. The score returned is a lower bound
    on the log density of (log σ, log τ), from |x| ≤ x²/2ω² + ω²/2.
    """
    laplace = _is_laplace(problem)
    updated = np.where(laplace, (2 + squares.clip(2)) ** 0.25, 1.0)
    for _ in range(_MAX_ROUNDS):
        widths = updated
        rotation = Rotation.of(directions.design * widths, directions.target)
        log_density, near = mode = find_modes(problem, rotation, near)[0]
        scale_map = fit_scale_map(problem, rotation, [mode])
        kept = scale_map.d**2 / (1 + scale_map.d**2)
        mean, variance = rotation.V @ (kept * scale_map.c / scale_map.d), 1 - rotation.V**2 @ kept
        updated = np.where(laplace, (2 + widths**2 * (mean**2 + variance.clip(0))) ** 0.25, 1.0)
        if np.allclose(updated, widths, rtol=0.01):
            break
    score = log_density + np.sum(np.log(widths) - widths**2 / 2)
    return float(score), Coordinates(directions, widths, rotation.V, scale_map, *mode.scales)


def fast_data(problem: Problem, coordinates: Coordinates) -> Inputs:
    laplace = _is_laplace(problem)
    q, k = coordinates.V.shape
    prior = {"rates": laplace * coordinates.widths, "normal": 1.0 - laplace}
    rotation = {"V": coordinates.V, "unidentified": np.array(float(k < q))}
    return likelihood_data(problem, coordinates) | prior | rotation


def fast_model(data: Inputs, size: int) -> pm.Model:
    with pm.Model() as model:
        V, unidentified, rates, normal = (
            pm.Data(x, data[x]) for x in ("V", "unidentified", "rates", "normal")
        )
        u = pm.Flat("u", shape=size)
        end = N_SCALE + V.shape[0]
        a = u[N_SCALE:end] @ V
        identified = observe(data, u, a, rest=u[end:])
        standard = V @ (identified - unidentified * a) + unidentified * u[N_SCALE:end]
        pm.Potential("slopes", -pt.sum(rates * pt.abs(standard) + normal * standard**2 / 2))
    return model


def unrotate(coordinates: Coordinates, u: Array) -> Array:
    """The fast model's draws already lie along the columns."""
    return u


class LatentLaplace(LatentForm):
    """For a slab, or blocks that differ in multiplier: p(λ) ∝ λ·exp(−λ²/2)/√(1 + (λκ/c)²)."""

    def log_prior(self, log_local: Any, log_ratio: Any) -> Any:
        tilt = pt.softplus(2 * (log_local + log_ratio)) / 2 + log_normaliser(log_ratio)
        return 2 * log_local - pt.exp(2 * log_local) / 2 - tilt

    def log_conditional(self, log_local: Any, xi: Any, xp: Any) -> Any:
        local = xp.exp(log_local)
        return log_local - (local - xp.abs(xi) / local) ** 2 / 2


LATENT_LAPLACE = LatentLaplace()


def log_normaliser(log_ratio: Any) -> Any:
    """log E exp(−ρξ²/2) for a standard Laplace ξ, given log √ρ."""
    # For small ρ the gradient of erfcx cancels, so the series in ρ takes over.
    rho, t = pt.exp(2 * pt.minimum(log_ratio, 0.0)), pt.exp(-pt.maximum(log_ratio, -7.0)) / 2**0.5
    exact = pt.log(math.sqrt(math.pi) * t * pt.erfcx(t))
    return pt.switch(log_ratio < -6.0, rho * (2.5 * rho - 1), exact)


def _is_laplace(problem: Problem) -> np.ndarray:
    """Which of the δ_j have a Laplace prior. The others' is Gaussian."""
    return problem.in_family(LAPLACE)[problem.merged_prior.columns]

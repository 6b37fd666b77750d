"""The fast form of the Laplace prior, β_j = root_j·δ_j, with p(δ_j) = exp(−|δ_j|/κ)/2κ.

A rotation does change this prior, so the fast form turns back to the columns to evaluate it, and a
gradient costs O(p·rank). Its coordinates come from a Gaussian prior that pulls about as hard.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.common.errors import warn
from twinreg.common.types import Array
from twinreg.problem.priors.laplace import LAPLACE
from twinreg.problem.problem import Problem

from .coordinates import HEAD, Coordinates, Rotation
from .flat_directions import FlatDirections
from .likelihood import Inputs, likelihood_data, observe
from .scale_modes import ScalePair, frame_at, summits

_MAX_ROUNDS = 30
# Modes this close in log density both deserve some of a few thousand draws.
_CLOSE = 7.0


def coordinates(problem: Problem) -> Coordinates:
    """Those of a Gaussian stand-in for the prior, fitted about the posterior's highest mode.

    With σ unknown and a prior that is not relative, there can be two: large slopes and little
    noise, or slopes near zero and much noise.
    """
    split = FlatDirections.of(problem)
    score, shrunk = _stand_in(problem, split, np.zeros(len(split.prior)))
    if problem.proper.relative or problem.sigma.known or problem.system.exact:
        return shrunk
    d, c, V = Rotation.of(split.design, split.target)
    near = (np.sqrt(problem.system.rss / problem.stats.n), shrunk.scale)
    rival, loose = _stand_in(problem, split, (V @ (c / d) / shrunk.scale) ** 2, near)
    if abs(score - rival) < _CLOSE and not 0.5 < loose.sigma / shrunk.sigma < 2:
        warn(
            f"The prior and the data conflict, which gives modes near σ = {loose.sigma:.3g} and "
            f"{shrunk.sigma:.3g}, and NUTS may keep to one. Widen the prior, or use relative=True."
        )
    return loose if rival > score else shrunk


def _stand_in(
    problem: Problem, split: FlatDirections, squares: Array, near: ScalePair | None = None
) -> tuple[float, Coordinates]:
    """Fit δ_j ~ N(0, (κω_j)²), with ω_j⁴ = 2 + E(δ_j/κ)², starting from those mean `squares`.

    Where the data are silent, that is the Laplace prior's own variance. Where they hold δ_j far
    from zero, it pulls with the Laplace prior's constant force, 1/κ. The score is a lower bound
    on the log density of (log σ, log τ), from |x| ≤ x²/2ω² + ω²/2.
    """
    laplace = _is_laplace(problem)
    better = np.where(laplace, (2 + squares.clip(2)) ** 0.25, 1.0)
    for _ in range(_MAX_ROUNDS):
        widths = better
        rotation = Rotation.of(split.design * widths, split.target)
        height, near = summit = summits(problem, rotation, near)[0]
        frame = frame_at(problem, rotation, [summit])
        kept = frame.d**2 / (1 + frame.d**2)
        mean, variance = rotation.V @ (kept * frame.c / frame.d), 1 - rotation.V**2 @ kept
        better = np.where(laplace, (2 + widths**2 * (mean**2 + variance.clip(0))) ** 0.25, 1.0)
        if np.allclose(better, widths, rtol=0.01):
            break
    score = height + np.sum(np.log(widths) - widths**2 / 2)
    return float(score), Coordinates(split, widths, rotation.V, frame, *summit.scales)


def fast_data(problem: Problem, coordinates: Coordinates) -> Inputs:
    laplace = _is_laplace(problem)
    q, k = coordinates.V.shape
    prior = {"rates": laplace * coordinates.widths, "normal": 1.0 - laplace}
    rotation = {"V": coordinates.V, "unseen": np.array(float(k < q))}
    return likelihood_data(problem, coordinates) | prior | rotation


def fast_model(data: Inputs, size: int) -> pm.Model:
    with pm.Model() as model:
        V, unseen, rates, normal = (pm.Data(x, data[x]) for x in ("V", "unseen", "rates", "normal"))
        u = pm.Flat("u", shape=size)
        end = HEAD + V.shape[0]
        a = u[HEAD:end] @ V
        seen = observe(data, u, a, rest=u[end:])
        standard = V @ (seen - unseen * a) + unseen * u[HEAD:end]
        pm.Potential("slopes", -pt.sum(rates * pt.abs(standard) + normal * standard**2 / 2))
    return model


def unrotate(coordinates: Coordinates, u: Array) -> Array:
    """The fast model's draws already lie along the columns."""
    return u


def _is_laplace(problem: Problem) -> np.ndarray:
    """Which of the δ_j have a Laplace prior. The others' is Gaussian."""
    return problem.in_family(LAPLACE)[problem.proper.columns]

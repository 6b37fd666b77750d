"""What follows from draws of the parameters: predictions, densities, and draws of the prior.

Draws may have any leading axes, such as (chain, draw), and results keep them.
"""

import math

import numpy as np

from twinreg.analytic.solution import Draws
from twinreg.common.errors import listing
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.coefficients import Flat, Normal
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.problem import Problem

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def regression_line(problem: Problem, beta: Array, rows: Rows) -> Array:
    """β₀ + Hβ, with the rows along the last axis."""
    line = np.tensordot(beta[..., int(problem.has_intercept) :], rows.H.T, axes=1)
    if problem.has_intercept:
        line += beta[..., :1]
    return line


def pointwise_log_likelihood(problem: Problem, draws: Draws, rows: Rows) -> Array:
    """log N(y_i | β₀ + h_iᵀβ, σ²/w_i) for each row."""
    sigma = draws.sigma[..., None]
    values = regression_line(problem, draws.beta, rows)
    values -= rows.y
    values /= sigma
    values *= values
    values *= -rows.w / 2
    values += np.log(rows.w) / 2 - _LOG_ROOT_TWO_PI
    values -= np.log(sigma)
    return values


def replicate(problem: Problem, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
    """A new y at each row, for each draw."""
    y = rng.standard_normal((*draws.sigma.shape, len(rows)))
    y *= draws.sigma[..., None]
    y /= np.sqrt(rows.w)
    y += regression_line(problem, draws.beta, rows)
    return y


def proper_coefficients(problem: Problem) -> np.ndarray:
    """Which coefficients have a proper prior, the intercept first."""
    intercept = [isinstance(problem.intercept, Normal)] * problem.has_intercept
    return np.append(intercept, ~problem.prior.flat) > 0


def is_drawn(prior: float | ScalePrior) -> bool:
    """Whether σ or τ varies among draws of the prior."""
    return isinstance(prior, ScalePrior) and prior.proper


def prior_draws(
    problem: Problem, size: int | tuple[int, ...], rng: np.random.Generator, sigma: float
) -> Draws:
    """Draws of the prior's proper part, with the rest as `held_fixed` says.

    Args:
        sigma: where to hold σ if its prior is improper.
    """
    prior, intercept = problem.prior, problem.intercept

    def positive(stated: float | ScalePrior) -> Array:
        if not isinstance(stated, ScalePrior):
            return np.full(size, stated)
        return stated.draw(rng, size) if stated.proper else np.full(size, sigma)

    sigmas, scales = positive(problem.sigma), positive(prior.scale)
    shape = (*sigmas.shape, len(prior.mean))
    xi = rng.laplace(size=shape) if prior.family == "laplace" else rng.standard_normal(shape)
    spread = xi @ prior.root.T if prior.root.ndim == 2 else xi * np.where(prior.flat, 0, prior.root)
    beta = prior.mean + prior.multiplier(sigmas, scales)[..., None] * spread
    if prior.flat.any():
        beta[..., prior.flat] = problem.flat_part.solution
    if intercept is not None:
        first = problem.intercept_for(beta)
        if isinstance(intercept, Normal):
            first = rng.normal(intercept.mean, prior.multiplier(sigmas, intercept.sd), size)
        beta = np.concatenate([first[..., None], beta], axis=-1)
    return Draws(beta, sigmas, scales)


def held_fixed(problem: Problem, sigma: float) -> str:
    """What `prior_draws` does not draw, in a sentence."""
    parts = []
    if isinstance(problem.intercept, Flat):
        parts.append("the intercept puts the line through the means of the data")
    if flat := [problem.names[j] for j in np.flatnonzero(problem.prior.flat)]:
        parts.append(f"the slopes of {listing(flat)} stay at their least-squares values")
    if isinstance(problem.sigma, ScalePrior) and not problem.sigma.proper:
        parts.append(f"sigma stays at {sigma:.4g}, its posterior median")
    if not parts:
        return "Nothing: every prior is proper."
    return f"An improper prior has no draws, so {'; '.join(parts)}."


def log_prior(problem: Problem, draws: Draws) -> dict[str, Array]:
    """The log prior density of `beta` (given σ and τ), `sigma` and `scale`, unless constant."""
    densities = {}
    if proper_coefficients(problem).any():
        densities["beta"] = log_prior_of_beta(problem, draws)
    for name, prior in varying_scale_priors(problem).items():
        densities[name] = log_prior_of_scale(prior, getattr(draws, name))
    return densities


def varying_scale_priors(problem: Problem) -> dict[str, ScalePrior]:
    """The priors of `sigma` and `scale`, where they have one whose density is not constant."""
    priors = {"sigma": problem.sigma, "scale": problem.prior.scale}
    return {name: x for name, x in priors.items() if isinstance(x, ScalePrior) and x != Flat()}


def log_prior_of_scale(prior: ScalePrior, values: Array) -> Array:
    return prior.log_density_of_log(np.log(values)) - np.log(values)


def log_prior_of_beta(problem: Problem, draws: Draws) -> Array:
    prior, intercept, proper = problem.prior, problem.intercept, ~problem.prior.flat
    kappa = prior.multiplier(draws.sigma, draws.scale)
    gap = (draws.beta[..., int(problem.has_intercept) :] - prior.mean)[..., proper]
    if prior.root.ndim == 2:
        delta = np.linalg.solve(prior.root, gap.reshape(kappa.size, -1).T).T.reshape(gap.shape)
        log_volume = np.linalg.slogdet(prior.root).logabsdet
    else:
        delta, log_volume = gap / prior.root[proper], np.log(prior.root[proper]).sum()
    xi = delta / kappa[..., None]
    each = np.abs(xi) + math.log(2) if prior.family == "laplace" else xi**2 / 2 + _LOG_ROOT_TWO_PI
    total = -each.sum(axis=-1) - log_volume - proper.sum() * np.log(kappa)
    if isinstance(intercept, Normal):
        sd = prior.multiplier(draws.sigma, intercept.sd)
        total -= ((draws.beta[..., 0] - intercept.mean) / sd) ** 2 / 2 + np.log(sd)
        total -= _LOG_ROOT_TWO_PI
    return total

"""Predictions and log densities from draws of the parameters, and draws from the prior.

Draws may have any leading axes, such as (chain, draw), and results keep them.
"""

import math

import numpy as np

from twinreg.analytic.solution import Draws, group_line
from twinreg.common.errors import listing
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.hyperpriors import LKJ, Arcsine, hyperpriors, with_sigma
from twinreg.problem.problem import Problem
from twinreg.workflow.draws.group_effects import draws_from, hyperparameter_values

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def regression_line(problem: Problem, beta: Array, rows: Rows) -> Array:
    """β₀ + Hβ + offset, with the rows along the last axis."""
    slopes = beta[..., int(problem.has_intercept) :]
    line = slopes.reshape(math.prod(beta.shape[:-1]), -1) @ rows.H.T  # H may be sparse.
    line = line.reshape(*beta.shape[:-1], len(rows))
    if problem.has_intercept:
        line += beta[..., :1]
    if rows.observed is not None:
        line += rows.offset
    return line


def line_with_groups(problem: Problem, draws: Draws, rows: Rows) -> Array:
    """`regression_line` plus Zb. The draws must hold any effects: see `Solution.with_effects`."""
    line = regression_line(problem, draws.beta, rows)
    for effects, group in zip(draws.group_effects, rows.groups, strict=True):
        line += group_line(effects, group)
    return line


def pointwise_log_likelihood(problem: Problem, draws: Draws, rows: Rows) -> Array:
    """log p(y_i | the parameters, the other rows), which is N(line_i, σ²/w_i) if independent."""
    sigma = draws.sigma[..., None]
    values = line_with_groups(problem, draws, rows)
    values -= rows.response
    if problem.noise and rows.noise:
        near = problem.noise.neighbours(rows.noise)
        P = problem.noise.precision(draws.scales, rows.noise, near)
        values = np.vecdot(P, (values * np.sqrt(rows.w))[..., near]) / P[..., 0] / np.sqrt(rows.w)
        sigma = sigma / np.sqrt(P[..., 0])
    values /= sigma
    values *= values
    values *= -rows.w / 2
    values += np.log(rows.w) / 2 - _LOG_ROOT_TWO_PI
    values -= np.log(sigma)
    return values


def standard_noise(problem: Problem, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
    """N(0, R) at the rows. If they name no series or level, each has the noise's mean variance."""
    if problem.noise and rows.noise:
        return problem.noise.draw(draws.scales, rows.noise, rng)
    errors = rng.standard_normal((*draws.sigma.shape, len(rows)))
    return errors * np.sqrt(problem.noise.variance(draws.scales)) if problem.noise else errors


def replicate(problem: Problem, draws: Draws, rows: Rows, rng: np.random.Generator) -> Array:
    """A new y at each row, for each draw."""
    y = standard_noise(problem, draws, rows, rng)
    y *= draws.sigma[..., None]
    y /= np.sqrt(rows.w)
    y += line_with_groups(problem, draws, rows)
    return y


def prior_draws(
    problem: Problem, size: tuple[int, ...], rng: np.random.Generator, sigma: float
) -> Draws:
    """Draws of the prior's proper part, with the rest as `held_fixed` says.

    `with_prior_effects` adds any group effects.

    Args:
        sigma: where to hold σ if its prior is improper.
    """
    theta = {
        name: prior.draw(rng, size) if prior.proper else np.full(size, sigma)
        for name, prior in hyperpriors(problem).items()
    }
    scales = with_sigma(problem, theta)
    beta = np.empty((*size, len(problem.coef_names)))
    for block in reversed(problem.proper_blocks):
        beta[..., block.columns] = block.draw(scales, rng)
    slopes = beta[..., problem.has_intercept :]
    if problem.flat_slopes.any():
        slopes[..., problem.flat_slopes] = problem.flat_system.solution
    if problem.flat_intercept:
        beta[..., 0] = problem.intercept_for(slopes)
    return draws_from(problem, problem.from_origin(beta), scales)


def held_fixed(problem: Problem, sigma: float) -> str:
    """What `prior_draws` does not draw, in a sentence."""
    parts = []
    if problem.flat_intercept:
        parts.append("the intercept puts the line through the means of the data")
    if flat := [problem.names[j] for j in np.flatnonzero(problem.flat_slopes)]:
        parts.append(f"the slopes of {listing(flat)} stay at their least-squares values")
    if not problem.sigma.proper:
        parts.append(f"sigma stays at {sigma:.4g}, its posterior median")
    if not parts:
        return "Nothing: every prior is proper."
    return f"An improper prior has no draws, so {'; '.join(parts)}."


def log_prior(problem: Problem, draws: Draws, name: str) -> Array:
    """The log prior density of one of the `hyperpriors`, or of `beta` given the scales."""
    if name == "beta":
        beta = problem.to_origin(draws.beta)
        return np.sum([b.log_density(beta, draws.scales) for b in problem.proper_blocks], axis=0)
    prior, values = hyperpriors(problem)[name], hyperparameter_values(problem, draws)[name]
    if isinstance(prior, LKJ | Arcsine):
        return prior.log_density(values)
    return prior.log_density_of_log(t := np.log(values)) - t

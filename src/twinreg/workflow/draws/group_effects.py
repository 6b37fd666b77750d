"""What group effects add to draws: hyperparameters by name, and the effects' own prior."""

from dataclasses import replace

import numpy as np

from twinreg.analytic.solution import Draws
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.hyperpriors import group_root, root_parameters
from twinreg.problem.priors.blocks import Scales
from twinreg.problem.priors.gaussian import GAUSSIAN
from twinreg.problem.problem import Problem


def draws_from(problem: Problem, beta: Array, theta: Scales) -> Draws:
    """`Draws` from β, σ and a value for each of the problem's `hyperpriors`."""
    roots = tuple(group_root(block, theta) for block in problem.groups)
    return Draws(beta, theta, roots)


def hyperparameter_values(problem: Problem, draws: Draws) -> dict[str, Array]:
    """Each hyperparameter's draws by name: both as reported, and as its prior is stated."""
    values = dict(draws.scales)
    for block, root in zip(problem.groups, draws.group_roots, strict=True):
        values |= block.hyperparameters(root) | root_parameters(block, root)
    return values


def with_prior_effects(problem: Problem, draws: Draws, rng: np.random.Generator) -> Draws:
    """The draws, with effects from the prior: b = T·root·ξ for each level, where ξ ~ N(0, I)."""
    effects = []
    for block, root in zip(problem.groups, draws.group_roots, strict=True):
        shape = (*draws.sigma.shape, *block.dimensions)
        effects.append(rng.standard_normal(shape) @ (block.shape @ root).mT)
    return replace(draws, group_effects=tuple(effects))


def with_new_levels(problem: Problem, draws: Draws, rows: Rows, seed: int) -> Draws:
    """The draws, with effects from N(0, Σ) for each level of these rows that was not fitted."""
    effects = list(draws.group_effects)
    for g, group in enumerate(rows.groups):
        *shape, seen, q = effects[g].shape
        if (count := int(group.codes.max(initial=0)) + 1 - seen) > 0:
            standard = np.random.default_rng([seed, 6, g]).standard_normal((*shape, count, q))
            unseen = standard @ (problem.groups[g].shape @ draws.group_roots[g]).mT
            effects[g] = np.concatenate([effects[g], unseen], axis=-2)
    return replace(draws, group_effects=tuple(effects))


def effects_log_prior(problem: Problem, draws: Draws, g: int) -> Array:
    """Σ log N(b_level; 0, Σ) over the levels of one grouping factor."""
    half, effects = problem.groups[g].shape @ draws.group_roots[g], draws.group_effects[g]
    standard = GAUSSIAN.log_density(np.linalg.solve(half, effects.mT)).sum(axis=(-2, -1))
    return standard - effects.shape[-2] * np.linalg.slogdet(half).logabsdet

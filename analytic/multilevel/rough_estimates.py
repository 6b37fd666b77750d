"""What is known of the hyperparameters before any integration: rough values, and their tails."""

import math

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.noise.sigma_by import LevelSigmas
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.problem import Problem

from .elimination import Elimination
from .hyperparameters import Coordinates
from .population import Population


def starting_points(
    problem: Problem, coordinates: Coordinates, elimination: Elimination, population: Population
) -> list[Array]:
    """One or two values of x from which to search for modes.

    The method of moments gives one: with r the residuals of least squares, a level's
    (Σ w z r)²/Σ w z² has mean σ² + s² Σ w z². In the other, any scale whose prior is far narrower
    than its estimate has the prior's typical value, where there may be a second mode.
    """
    rss, df = problem.system.rss, max(problem.residual_df, 1)
    total = (rss or problem.stats.sums_of_squares(centred=True)[-1] or 1.0) / df
    squares = {}
    for g, (own, with_columns) in enumerate(elimination.sums):
        for j in range(own.shape[1]):
            sizes, sums = own[:, j, j], with_columns[:, j, -1]
            seen = sizes > 0
            squares[g, j] = rss * np.sum(sums[seen] ** 2 / sizes[seen]), seen.sum(), sizes.sum()
    explained, levels, _ = np.sum([[0, 0, 0], *squares.values()], axis=0)
    variance = (rss - explained) / (df - levels) if explained < rss and levels < df else total / 4
    if problem.sigma.known:
        variance = problem.sigma.typical**2
    logs = np.zeros(coordinates.size)
    for key, k in coordinates.of_sd.items():
        between, count, size = squares[key]
        excess = max(between - count * variance, math.sqrt(count + 1) * variance)
        logs[k] = math.log(excess / size) / 2 if size else math.log(coordinates.priors[k].typical)
    for name, k in coordinates.of_scale.items():
        of_noise = name == SIGMA or name not in problem.scale_priors
        logs[k] = math.log(variance) / 2 if of_noise else math.log(coordinates.priors[k].typical)
    narrowed = logs.copy()
    for k, prior in coordinates.priors.items():
        if prior.proper and 5 * prior.typical < math.exp(logs[k]):
            narrowed[k] = math.log(prior.typical)
    return [coordinates.from_logs(x) for x in np.unique([logs, narrowed], axis=0)]


def tail_indices(
    problem: Problem, coordinates: Coordinates, elimination: Elimination, population: Population
) -> dict[int, float]:
    """For each unknown scale, by its position in x, the order from which it has no moments.

    That is its prior's order, plus the number of directions of y whose variance grows with it and
    which the columns with a flat prior do not span.
    """
    ranks, flat = dict[int, int](), population.flat_span

    def flat_within(gram: Array) -> int:
        """How many flat directions lie in a subspace, from the Gram matrix of Q's projection."""
        return int((np.linalg.eigvalsh(flat.T @ gram @ flat) > 1 - 1e-9).sum())

    for (g, j), k in coordinates.of_sd.items():
        own, with_columns = elimination.sums[g]
        seen = own[:, j, j] > 0
        sums = with_columns[seen, j, :-1]
        ranks[k] = len(sums) - flat_within(sums.T / own[seen, j, j] @ sums)
    for name, k in coordinates.of_scale.items():
        blocks = zip(problem.proper_blocks, population.ranks, strict=True)
        widened = sum(rank for block, rank in blocks if name in block.scale_names)
        ranks[k] = problem.marginal_df if name == SIGMA else widened
    if isinstance(problem.noise, LevelSigmas) and problem.stats.noise:
        parts = zip(problem.stats.noise.components.items(), elimination.noise_grams, strict=True)
        for ((level, _), part), gram in parts:
            k = coordinates.of_scale[problem.noise.names[int(level)]]
            ranks[k] = part.count - flat_within(gram[:-1, :-1])
    return {k: prior.upper_index + ranks[k] for k, prior in coordinates.priors.items()}

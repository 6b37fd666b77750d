"""The Gaussian posterior of β and b given θ, as a map from standard normals.

Each of b and `Gram`'s d is its prior's root Λ times v, so the log density is −½‖A[v, −1]‖²
for some A. Completing the square leaves the likelihood of θ. Functions that take `xp` work on NumPy
arrays with any leading axes, and on PyTensor's symbols.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from twinreg.common.types import Array
from twinreg.problem.hyperpriors import group_root
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.problem import Problem

from .gram import Gram


class Conditional:
    """At some values of θ.

    Attributes:
        log_likelihood: log p(y | θ), up to a constant.
    """

    def __init__(self, problem: Problem, gram: Gram, theta: Scales, xp: Any = np) -> None:
        self._problem, self._gram, self._xp = problem, gram, xp
        weights, log_det_noise = _noise_precision(problem, theta, xp)
        self._roots = [group_root(block, theta, xp) for block in problem.groups]
        self._steps: list[tuple[Any, Any, Any]] = []
        dense, log_det = _weighted(weights, gram.dense), 0.0

        if gram.largest is not None:  # One column of the root at a time, for all levels at once.
            levels, q = _weighted(weights, gram.levels), gram.levels.shape[2]
            for j in range(q):
                column = self._roots[gram.largest][..., None, :, j]
                row: Any = sum(column[..., i, None] * levels[..., i, :] for i in range(q))
                pivot = xp.sqrt(1 + (row[..., :q] * column).sum(axis=-1))
                row = row / pivot[..., None]
                if j + 1 < q:
                    levels = levels - row[..., :q, None] * row[..., None, :]
                dense = dense - row[..., q:].mT @ row[..., q:]
                log_det += xp.log(pivot).sum(axis=-1)
                self._steps.append((column, row, pivot))

        # A flat coefficient has no κ, and σ serves as its unit.
        one = theta[SIGMA] ** 0
        kappas = [b.multiplier(theta) if b.family.proper else theta[SIGMA] for b in problem.blocks]
        entries = xp.concatenate(
            [
                *(x[..., None] for x in (0 * one, one, *(kappa * one for kappa in kappas))),
                *(
                    self._roots[g][..., j, :]
                    for g in gram.others
                    for j in range(len(problem.groups[g].shape))
                ),
            ],
            axis=-1,
        )
        self._Lambda, self._kappa = entries[..., gram.places], entries[..., gram.kappa_places]
        prior = gram.prior_rows(self._kappa)
        precision = self._Lambda.mT @ dense @ self._Lambda + prior.mT @ prior
        self._factor = xp.linalg.cholesky(precision)
        diagonal = self._factor.diagonal(axis1=-2, axis2=-1)
        self._log_det = log_det + xp.log(diagonal[..., :-1]).sum(axis=-1)
        of_flat = int(problem.flat.sum()) * xp.log(theta[SIGMA])
        self.log_likelihood = of_flat - log_det_noise - self._log_det - diagonal[..., -1] ** 2 / 2

    @property
    def log_jacobian(self) -> Any:
        """Of `transform`, up to a constant."""
        total = self._xp.log(self._kappa).sum(axis=-1) - self._log_det
        for block, root in zip(self._problem.groups, self._roots, strict=True):
            log_det = self._xp.log(root.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)
            total += len(block.grouping.levels) * log_det
        return total

    def transform(self, z: Any) -> tuple[Any, list[Any]]:
        """β, and each factor's effects as (level, column), from a standard normal for each."""
        problem, gram, xp = self._problem, self._gram, self._xp
        start = gram.dense.shape[-1] - 1
        upper, mean = self._factor[..., :-1, :-1].mT, self._factor[..., -1, :-1]
        solve = np.linalg.solve if xp is np else pt.linalg.solve_triangular
        v = solve(upper, (mean + z[..., :start])[..., None])
        values = (self._Lambda[..., :-1, :-1] @ v)[..., 0]

        effects, end = {}, 0
        for g in gram.others:
            count, q = problem.groups[g].dimensions
            effects[g] = values[..., end + np.arange(count * q).reshape(count, q)]
            end += count * q
        if gram.largest is not None:
            (count, q), b = problem.groups[gram.largest].dimensions, 0.0
            for column, row, pivot in reversed(self._steps):
                explained = xp.sum(row[..., q:-1] * values[..., None, :], axis=-1)
                residual = row[..., -1] - explained - xp.sum(row[..., :q] * b, axis=-1)
                own = z[..., start : (start := start + count)]
                b = b + column * ((residual + own) / pivot)[..., None]
            effects[gram.largest] = b
        beta = gram.origin + values[..., end:] @ gram.basis.T
        return beta, [effects[g] @ block.shape.T for g, block in enumerate(problem.groups)]


def _weighted(weights: Any, components: Array) -> Any:
    total = weights @ components.reshape(len(components), -1)
    return total.reshape((*weights.shape[:-1], *components.shape[1:]))


def _noise_precision(problem: Problem, theta: Scales, xp: Any) -> tuple[Any, Any]:
    """The weight of each component in the noise's precision, and ½ log det of its covariance."""
    noise, stats, sigma = problem.noise, problem.stats.noise, theta[SIGMA]
    weights, log_det = noise.coefficients(theta, stats, xp) if noise and stats else (1.0, 0.0)
    return weights / sigma[..., None] ** 2, log_det + problem.stats.n * xp.log(sigma)

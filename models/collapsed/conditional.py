"""The Gaussian posterior of β and b given θ, as a map from standard normals.

Each of b and d is its prior's root Λ times v, so the log density is −½‖A[v, −1]‖² for some A.
Completing the square leaves the likelihood of θ. Functions that take `xp` work on NumPy arrays
with any leading axes, and on PyTensor's symbols.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from twinreg.problem.hyperpriors import group_root
from twinreg.problem.noise.ar1 import EARLIER, FIRST, LATER, RHO, Autocorrelation
from twinreg.problem.noise.sigma_by import LevelSigmas
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.problem import Problem

from ..noise import steps_of, transition
from .gram import Gram


class Conditional:
    """At some values of θ.

    Attributes:
        log_likelihood: log p(y | θ), up to a constant.
        log_jacobian: of `transform`, up to a constant.
    """

    def __init__(self, problem: Problem, gram: Gram, theta: Scales, xp: Any = np) -> None:
        self._problem, self._gram, self._xp = problem, gram, xp
        weights, log_det_noise = _noise_precision(problem, theta, xp)
        self._roots = [group_root(block, theta, xp) for block in problem.groups]
        self._steps: list[tuple[Any, Any, Any]] = []
        dense, log_det = xp.tensordot(weights, gram.dense, 1), 0.0

        if gram.largest is not None:  # One column of the root at a time, for all levels at once.
            levels, q = xp.tensordot(weights, gram.levels, 1), gram.levels.shape[2]
            for j in range(q):
                column = self._roots[gram.largest][..., None, :, j]
                row = xp.sum(column[..., None] * levels, axis=-2)
                pivot = xp.sqrt(1 + xp.sum(row[..., :q] * column, axis=-1))
                row = row / pivot[..., None]
                levels = levels - row[..., :q, None] * row[..., None, :]
                dense = dense - row[..., q:].mT @ row[..., q:]
                log_det += xp.sum(xp.log(pivot), axis=-1)
                self._steps.append((column, row, pivot))

        self._Lambda, kappa = self._prior_root(theta)
        m, p = gram.dense.shape[-1], len(problem.flat)
        # The prior's rows: v_j + centre_j/κ_j where it is proper. The last keeps the factor real.
        proper = np.concatenate([np.ones(m - p - 1), ~problem.flat, [1.0]])
        shifts = (gram.centre / kappa) @ np.eye(p, m, m - p - 1)
        prior = np.diag(proper) - shifts[..., None] * np.eye(m)[-1]
        precision = self._Lambda.mT @ dense @ self._Lambda + prior.mT @ prior
        self._factor = xp.linalg.cholesky(precision)
        diagonal = xp.diagonal(self._factor, axis1=-2, axis2=-1)
        log_det += xp.sum(xp.log(diagonal[..., :-1]), axis=-1)

        of_flat = int(problem.flat.sum()) * xp.log(theta[SIGMA])
        self.log_likelihood = of_flat - log_det_noise - log_det - diagonal[..., -1] ** 2 / 2
        self.log_jacobian = xp.sum(xp.log(kappa), axis=-1) - log_det
        for block, root in zip(problem.groups, self._roots, strict=True):
            logs = xp.log(xp.diagonal(root, axis1=-2, axis2=-1))
            self.log_jacobian += len(block.grouping.levels) * xp.sum(logs, axis=-1)

    def _prior_root(self, theta: Scales) -> tuple[Any, Any]:
        """Λ for the dense columns, and each coefficient's κ. σ serves for a flat one."""
        problem, xp, one = self._problem, self._xp, self._xp.ones_like(theta[SIGMA])
        kappas = [b.multiplier(theta) if b.family.proper else theta[SIGMA] for b in problem.blocks]
        entries = [0 * one, one, *(kappa * one for kappa in kappas)]
        of_blocks = np.zeros(len(problem.flat), int)
        for k, block in enumerate(problem.blocks):
            of_blocks[block.columns] = 2 + k
        places, start = np.zeros(self._gram.dense.shape[1:], int), 0
        for g in self._gram.others:
            count, q = len(problem.groups[g].grouping.levels), len(problem.groups[g].shape)
            own = slice(start, start := start + count * q)
            numbers = len(entries) + np.arange(q * q).reshape(q, q)
            places[own, own] = np.kron(np.eye(count, dtype=int), numbers)
            entries += [self._roots[g][..., i, j] for i in range(q) for j in range(q)]
        places[start:, start:] = np.diag(np.append(of_blocks, 1))
        values = xp.stack(entries, axis=-1)
        return values[..., places], values[..., of_blocks]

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
            count, q = len(problem.groups[g].grouping.levels), len(problem.groups[g].shape)
            effects[g] = values[..., end + np.arange(count * q).reshape(count, q)]
            end += count * q
        if gram.largest is not None:
            (count, q), b = gram.levels.shape[1:3], 0.0
            for column, row, pivot in reversed(self._steps):
                explained = xp.sum(row[..., q:-1] * values[..., None, :], axis=-1)
                residual = row[..., -1] - explained - xp.sum(row[..., :q] * b, axis=-1)
                own = z[..., start : (start := start + count)]
                b = b + column * ((residual + own) / pivot)[..., None]
            effects[gram.largest] = b
        beta = gram.origin + values[..., end:] @ gram.basis.T
        return beta, [effects[g] @ block.shape.T for g, block in enumerate(problem.groups)]


def _noise_precision(problem: Problem, theta: Scales, xp: Any) -> tuple[Any, Any]:
    """The weight of each component in the noise's precision, and ½ log det of its covariance."""
    noise, stats, sigma = problem.noise, problem.stats.noise, theta[SIGMA][..., None]
    if stats is None:
        return sigma**-2.0, problem.stats.n * xp.log(theta[SIGMA])
    kinds, gaps = np.array([*stats.components]).T
    counts = np.array([part.count for part in stats.components.values()], float)
    if isinstance(noise, LevelSigmas):
        shares, variance = 1.0, xp.stack([theta[noise.names[int(k)]] for k in kinds], axis=-1) ** 2
    elif isinstance(noise, Autocorrelation):
        steps = steps_of(noise, np.where(kinds == FIRST, np.inf, gaps))
        phi, variance = transition(theta[RHO][..., None], steps, xp)
        shares = xp.where(kinds <= LATER, 1 - phi, xp.where(kinds == EARLIER, phi * (phi - 1), phi))
        variance, counts = variance * sigma**2, counts * (kinds <= LATER)
    else:
        raise NotImplementedError(f"{noise!r} has no fast form.")
    return shares / variance, xp.sum(counts * xp.log(variance), axis=-1) / 2

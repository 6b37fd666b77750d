"""The population's coefficients given θ, once the group effects are integrated out.

Write β = β̂ + F·v, where β̂ = μ + F·û is a least-squares solution and μ is the prior mean. F makes
the prior independent: each v_j is flat, or N(−û_j, κ_j²). That is ridge regression on a few rows,
solved for each θ by Cholesky.
"""

import math
from typing import NamedTuple

import numpy as np

from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from ..kernels import vectorised
from . import batched
from .hyperparameters import Theta
from .triangular import backward, factor_in_place, forward


class Gaussian(NamedTuple):
    """v ~ N(mean, σ²(LLᵀ)⁻¹) for each θ, with L = `factor`, and the evidence log p(y | θ).

    `misfit` is the penalised sum of squares at the mean, over σ².
    """

    mean: Array
    factor: Array
    log_evidence: Array
    misfit: Array


class Population:
    """The parts of that ridge regression that do not depend on θ.

    Attributes:
        origin, basis: β̂ and F.
        design: G, such that X·F = Q·G.
        residual_length: √RSS, from least squares.
        ranks: for each proper block, how many directions it adds to those of the flat columns.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, flat = problem, problem.flat
        X, y = problem.at_origin.compressed_rows()
        self.flat_span, triangle = np.linalg.qr(X[:, flat])
        F, G = np.zeros((len(flat), len(flat))), np.zeros_like(X)
        F[np.ix_(flat, flat)], G[:, flat] = triangular_inverse(triangle), self.flat_span
        self.ranks = []
        for block in problem.proper_blocks:
            own = X[:, block.columns] @ block.shape.matrix
            overlap = self.flat_span.T @ own
            own -= self.flat_span @ overlap
            rotation = np.linalg.svd(own)[2].T
            F[:, block.columns] = -F[:, flat] @ overlap @ rotation
            F[np.ix_(block.columns, block.columns)] = block.shape.matrix @ rotation
            G[:, block.columns] = own @ rotation
            self.ranks.append(np.linalg.matrix_rank(own) if own.size else 0)
        lengths = np.where(G.any(axis=0), np.linalg.norm(G, axis=0), 1.0)
        if len(G) < len(flat):  # Rounding error in an unidentified direction must not be scaled up.
            for block in problem.proper_blocks:
                lengths[block.columns] = lengths[block.columns].max()
        self._least_squares = np.linalg.lstsq(G / lengths, y - X @ problem.prior_mean)[0] / lengths
        self.origin = problem.from_origin(problem.prior_mean + F @ self._least_squares)
        self.basis, self.design = problem.from_origin(F.T).T, np.ascontiguousarray(G)
        self.residual_length = math.sqrt(problem.system.rss)
        self._constant = problem.stats.sum_log_weights / 2 - np.log(np.abs(np.diag(triangle))).sum()
        self._constant -= problem.marginal_df * math.log(2 * math.pi) / 2

    def given(self, theta: Theta, log_det: Array, factor: Array) -> Gaussian:
        """The posterior of v at each θ, from ½ log det V and the factor of [Q, e]ᵀV⁻¹[Q, e].

        Those have a first axis for θ, which has length 1 if V is the same for all.
        """
        problem, sigma, fitted = self._problem, theta.sigma, self._least_squares
        ridge = np.zeros((len(sigma), len(fitted)))
        for block in problem.proper_blocks:
            ridge[:, block.columns] = (sigma / block.multiplier(theta.scales))[:, None]
        mean, L, squares = _ridge_posteriors(
            np.ascontiguousarray(factor), self.design, self.residual_length, ridge, fitted
        )
        misfit = squares / sigma**2
        log_det = log_det + batched.log_det(L) - np.log(ridge[:, ~problem.flat]).sum(axis=1)
        log_scale = problem.marginal_df * np.log(sigma)
        return Gaussian(mean, L, self._constant - log_scale - log_det - misfit / 2, misfit)

    def moments(self, given: Gaussian, sigma: Array, C: Array) -> tuple[Array, Array]:
        """The mean and variance of cᵀβ for each row c of C, as (θ, combination)."""
        on_v = C @ self.basis
        variance = sigma[:, None] ** 2 * batched.squared_lengths(
            given.factor, np.ascontiguousarray(on_v.T)
        )
        return C @ self.origin + given.mean @ on_v.T, variance


@vectorised
def _ridge_posteriors(
    factors: Array, design: Array, residual_length: float, ridge: Array, offset: Array
) -> tuple[Array, Array, Array]:
    """Minimise ‖z − Av‖² + ‖ridge·(offset + v)‖², where [A, z] = Fᵀ·diag(design, residual_length).

    Gives v, the Cholesky factor of AᵀA + ridge², and the minimum. One factor F may serve every θ.
    """
    count, size = ridge.shape
    v, L, squares = np.empty((count, size)), np.empty((count, size, size)), np.zeros(count)
    A, gram = np.zeros((factors.shape[1], size)), np.empty((size, size))
    z, pull = np.empty(len(A)), np.empty(size)
    for t in range(count):
        if t < len(factors):
            np.dot(factors[t, :-1].T, design, A)
            np.dot(A.T, A, gram)
            pull[:] = 0.0
            for i in range(len(A)):
                z[i] = residual_length * factors[t, -1, i]
                for j in range(size):
                    pull[j] += z[i] * A[i, j]
        own, mean = L[t], v[t]
        for i in range(size):
            for j in range(i + 1):
                own[i, j] = gram[i, j]
            own[i, i] += ridge[t, i] ** 2
            mean[i] = pull[i] - ridge[t, i] ** 2 * offset[i]
        factor_in_place(own)
        forward(own, mean, mean)
        backward(own, mean, mean)
        for i in range(len(A)):
            line = 0.0
            for j in range(size):
                line += A[i, j] * mean[j]
            squares[t] += (z[i] - line) ** 2
        for j in range(size):
            squares[t] += (ridge[t, j] * (offset[j] + mean[j])) ** 2
    return v, L, squares

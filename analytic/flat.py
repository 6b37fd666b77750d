"""The flat prior, by algebra.

    p(β) = 1        y | β ~ N(Hβ, σ²)

Given σ the posterior is N(β̂, σ²(HᵀH)⁻¹), where β̂ is least squares. Under Jeffreys' prior on σ
it is Student t with n − p degrees of freedom, so its intervals are the classical ones.
"""

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from .exact.posterior import GaussianMixture
from .solution import Solution


def posterior(H: Array, y: Array, sigma: float) -> tuple[Array, Array]:
    """The posterior mean and covariance of β given σ, as the textbook writes them."""
    cov = sigma**2 * np.linalg.inv(H.T @ H)
    mean = cov @ H.T @ y / sigma**2
    return mean, cov


def solve(problem: Problem, seed: int) -> Solution:
    """The same posterior without forming HᵀH: the Gaussian solution with nothing to shrink."""
    return GaussianMixture(problem)

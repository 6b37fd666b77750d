"""Group effects, by algebra.

    b ~ N(0, Σ)        y | β, b ~ N(Hβ + Zb, σ²)

Given σ and Σ, this is a Gaussian prior on more columns. With a flat prior on β, the posterior of
(β, b) is N(m, C), with C = σ²(AᵀA + Λ)⁻¹ and m = (AᵀA + Λ)⁻¹Aᵀy, where A = [H, Z], and Λ is σ²Σ⁻¹
for b and 0 for β. These are Henderson's equations. For Σ = τ²I, m is ridge at λ = σ²/τ² on b alone.
"""

import numpy as np
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from .multilevel.posterior import Multilevel
from .solution import Solution


def posterior(H: Array, Z: Array, y: Array, sigma: float, group_cov: Array) -> tuple[Array, Array]:
    """The posterior mean and covariance of (β, b) given σ and Σ, as the textbook writes them."""
    A = np.hstack([H, Z])
    penalty = linalg.block_diag(np.zeros((H.shape[1],) * 2), sigma**2 * np.linalg.inv(group_cov))
    inverse = np.linalg.inv(A.T @ A + penalty)
    return inverse @ A.T @ y, sigma**2 * inverse


def solve(problem: Problem, seed: int) -> Solution:
    """The same posterior without a dense Z, mixed over whatever is unknown of σ and Σ."""
    return Multilevel(problem, seed)

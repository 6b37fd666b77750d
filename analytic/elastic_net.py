"""The elastic net prior, by the Laplace prior's algebra.

    p(β_j) ∝ exp(−|β_j|/b − β_j²/2s²)        y | β ~ N(Hβ, σ²)

The Gaussian factor is the likelihood of one more row for each slope, (σ/s)·β_j ≈ 0. So the
posterior is the Laplace prior's for those longer data, and is Gaussian given latent variances:

    p(v_j) ∝ exp(−v_j/2)/√(b²v_j + s²)        β_j | v_j ~ N(0, 1/(1/b²v_j + 1/s²))
"""

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from . import laplace
from .solution import Solution


def posterior(h: Array, y: Array, sigma: float, b: float, s: float) -> tuple[float, float]:
    """The posterior mean and variance of a single coefficient, whose column is h."""
    return laplace.posterior(np.append(h, sigma / s), np.append(y, 0.0), sigma, b)


def mode(h: Array, y: Array, sigma: float, b: float, s: float) -> float:
    """Its mode: ridge, soft-thresholded. That is the elastic net at λ₁ = 2σ²/b and λ₂ = σ²/s²."""
    return laplace.mode(np.append(h, sigma / s), np.append(y, 0.0), sigma, b)


def solve(problem: Problem, seed: int) -> Solution:
    """Exact or sampled where the Laplace prior is. Its solver takes s as the block's slab."""
    return laplace.solve(problem, seed)

"""The Gaussian prior, by algebra.

    β ~ N(μ, Σ)        y | β ~ N(Hβ, σ²)

The posterior is N(m, C), with C = (Σ⁻¹ + HᵀH/σ²)⁻¹ and m = C(Σ⁻¹μ + Hᵀy/σ²). For Σ = αI and
μ = 0, m = (HᵀH + λI)⁻¹Hᵀy, which is ridge at λ = σ²/α.
"""

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from .exact.best_scale import maximise_evidence
from .exact.posterior import GaussianMixture
from .solution import Solution


def posterior(
    H: Array, y: Array, sigma: float, prior_mean: Array, prior_cov: Array
) -> tuple[Array, Array]:
    """The posterior mean and covariance of β given σ, as the textbook writes them."""
    prior_precision = np.linalg.inv(prior_cov)
    cov = np.linalg.inv(prior_precision + H.T @ H / sigma**2)
    mean = cov @ (prior_precision @ prior_mean + H.T @ y / sigma**2)
    return mean, cov


def solve(problem: Problem, seed: int) -> Solution:
    """The same posterior from an SVD or QR factor, mixed over σ and the scale if unknown."""
    return GaussianMixture(problem)


def best_scale(problem: Problem) -> float:
    """The τ that maximises the evidence, with σ integrated over its prior."""
    return maximise_evidence(problem)

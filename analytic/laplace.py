"""The Laplace prior, by algebra where there is any.

    p(β_j) = exp(−|β_j|/b)/2b        y | β ~ N(Hβ, σ²)

It is not conjugate, but the posterior is Gaussian within each orthant, so it is exact where the
orthants can be summed. It is also Gaussian given one latent variance for each coefficient, which
gives a Gibbs sampler for every other case:

    v_j ~ Exponential(mean 2)        β_j | v_j ~ N(0, b²v_j)
"""

import numpy as np
from scipy import special

from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from .bayesian_lasso.best_scale import maximise_evidence
from .bayesian_lasso.orthants import exact
from .gibbs.reduced import reduce
from .solution import Solution


def posterior(h: Array, y: Array, sigma: float, b: float) -> tuple[float, float]:
    """The posterior mean and variance of a single coefficient, whose column is h.

    On each side of zero it is a truncated Gaussian, centred on least squares less ±s²/b.
    """
    estimate, s = h @ y / (h @ h), sigma / np.sqrt(h @ h)
    sign = np.array([1.0, -1.0])
    centre = estimate - sign * s**2 / b
    log_mass = special.log_ndtr(sign * centre / s)
    weight = special.softmax(log_mass - sign * estimate / b)
    hazard = np.exp(-((centre / s) ** 2) / 2 - log_mass) / np.sqrt(2 * np.pi)
    means = centre + sign * s * hazard
    mean = weight @ means
    return mean, weight @ (s**2 + centre * means) - mean**2


def mode(h: Array, y: Array, sigma: float, b: float) -> float:
    """Its mode: least squares, soft-thresholded. That is the lasso at λ = 2σ²/b."""
    estimate, threshold = h @ y / (h @ h), sigma**2 / (b * (h @ h))
    return np.sign(estimate) * max(abs(estimate) - threshold, 0.0)


def solve(problem: Problem, seed: int) -> Solution:
    """Exact for known σ and scale with orthogonal columns or two of them; otherwise sampled."""
    reduced = reduce(problem)
    if (solution := exact(reduced)) is not None:
        return solution
    from .bayesian_lasso.sampled import gibbs  # Only this needs Numba.

    return gibbs(reduced, seed)


def best_scale(problem: Problem) -> float:
    """The τ that maximises the evidence, with σ integrated over its prior."""
    return maximise_evidence(reduce(problem.given(scale=1.0)))

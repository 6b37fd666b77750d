"""The mode of the coefficients, from the textbook model's own gradient.

With σ and τ known, the log density is quadratic (with a kink, within each orthant). So
Newton's method is exact, and needs no tolerance that would depend on units.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg, optimize

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.priors.gaussian import GAUSSIAN
from twinreg.problem.problem import Problem

from .log_density import INTERPRETED, in_coordinates, log_density_at
from .sampler import blockwise, gaussian_form
from .sampler.coordinates import Point

# The first step reaches the mode, and the second removes its rounding error.
_NEWTON_STEPS = 2
_JUST_ABOVE_ZERO = 1e-300


def smooth_mode(model: pm.Model, problem: Problem) -> Array:
    """In whitened coordinates the Hessian is −I, so a Newton step is the gradient itself."""
    coordinates = (gaussian_form if problem.shares_multiplier else blockwise).coordinates(problem)
    gradient = in_coordinates(model, coordinates).compile_dlogp(mode=INTERPRETED)
    u = np.zeros(coordinates.size)
    for _ in range(_NEWTON_STEPS):
        u += gradient({"u": u})
    return coordinates.point(u).beta


def kinked_mode(model: pm.Model, problem: Problem) -> Array:
    """Split β = β⁺ − β⁻, so that the kink becomes the bounds β⁺, β⁻ ≥ 0. The Hessian is −AᵀA."""
    known = {name: prior.typical for name, prior in problem.scale_priors.items()}
    A, kinked = problem.compressed_rows()[0] / known[SIGMA], problem.in_family(problem.family)
    for block in (block for block in problem.blocks if block.family == GAUSSIAN):
        rows = np.zeros((len(block), len(kinked)))
        rows[:, block.columns] = block.shape.solve(np.eye(len(block))).T / block.multiplier(known)
        A = np.vstack([A, rows])
    if slab := problem.slopes.slab:
        A = np.vstack([A, np.eye(len(kinked))[problem.slopes.columns] / slab.at(known)[:, None]])
    likelihood, prior = (_gradient(model, x) for x in (model.observed_RVs, model.free_RVs))
    rate = np.where(kinked, -prior(np.full(len(kinked), _JUST_ABOVE_ZERO)), 0.0)

    def smooth(beta: Array) -> Array:
        """The gradient without the kink's part, which a zero has as if it were just above."""
        beta = np.where(kinked & (beta == 0), _JUST_ABOVE_ZERO, beta)
        return likelihood(beta) + (prior(beta) + rate * np.sign(beta))

    # Profile out the coefficients whose prior is smooth.
    beta, f = _newton(smooth, A, np.zeros(len(kinked)), ~kinked), int((~kinked).sum())
    R = np.linalg.qr(np.hstack([A[:, ~kinked], A[:, kinked]]), mode="r")
    slope = smooth(beta)
    leftover = linalg.solve_triangular(R[:f, :f], slope[~kinked], trans="T")
    profile_gradient = slope[kinked] - leftover @ R[:f, f:]
    linear_terms = np.append(profile_gradient - rate[kinked], -profile_gradient - rate[kinked])
    plus, minus = np.split(_bounded_maximum(np.hstack([R[f:, f:], -R[f:, f:]]), linear_terms), 2)
    beta[kinked] = plus - minus

    signs = np.sign(beta) * kinked
    beta = _newton(lambda b: smooth(b) - rate * signs, A, beta, ~kinked | (signs != 0))
    return np.where(beta * signs < 0, 0.0, beta)


def _gradient(model: pm.Model, terms: list[Any]) -> Callable[[Array], Array]:
    """The gradient in β of some terms of the log density."""
    beta = pt.dvector("coefficients")
    total = log_density_at(model, Point(beta, {}), terms)
    gradient = pt.grad(total, beta, disconnected_inputs="ignore")
    return pm.compile([beta], gradient, mode=INTERPRETED, on_unused_input="ignore")


def _newton(gradient: Callable[[Array], Array], A: Array, beta: Array, free: np.ndarray) -> Array:
    triangle = np.linalg.qr(A[:, free], mode="r")
    for _ in range(_NEWTON_STEPS):
        beta[free] += linalg.cho_solve((triangle, False), gradient(beta)[free])
    return beta


def _bounded_maximum(B: Array, g: Array) -> Array:
    """The x ≥ 0 that maximises gᵀx − ‖Bx‖²/2, where B may be wide.

    If w ≥ 0 minimises ‖Bw‖² + (gᵀw − 1)², then x = w/(1 − gᵀw) meets the optimality conditions.
    That is non-negative least squares, whose active-set method gives exact zeros.
    """
    if not (g > 0).any():
        return np.zeros(len(g))
    lengths = np.linalg.norm(B, axis=0)
    unit = np.max(g[g > 0] / lengths[g > 0])
    stacked = np.vstack([B, g / unit])
    lengths = np.linalg.norm(stacked, axis=0)
    last = np.eye(1, len(stacked), len(B))[0]
    w = optimize.nnls(stacked / lengths, last, maxiter=100 * len(g))[0] / lengths
    return unit * w / (1 - stacked[-1] @ w)

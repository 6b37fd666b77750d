"""The flat prior, by algebra.

    p(β) = 1        y | β ~ N(Hβ, σ²)

Given σ the posterior is N(β̂, σ²(HᵀH)⁻¹), where β̂ is least squares. Under Jeffreys' prior on σ
it is Student t with n − p degrees of freedom, so its intervals are the classical ones.
"""

from twinreg.problem.problem import Problem

from .gaussian import GaussianSolution


def solve(problem: Problem, seed: int = 0) -> GaussianSolution:
    """The Gaussian solution in which every direction is flat, so that nothing is shrunk."""
    return GaussianSolution(problem)

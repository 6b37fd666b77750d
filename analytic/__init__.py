"""Twin one: the posterior by algebra. Plain arrays in and out."""

from twinreg.problem.priors.gaussian import GAUSSIAN
from twinreg.problem.problem import Problem

from .recentred import Recentred
from .solution import Solution


def solve(problem: Problem, seed: int) -> Solution:
    """The posterior, from the module of the problem's family."""
    if problem.multilevel:
        from . import groups  # Its kernels need Numba.

        return groups.solve(problem, seed)
    # Without noise the mode is the whole posterior, and every family has the Gaussian's limit.
    family = GAUSSIAN if problem.noise_free else problem.family
    solution: Solution = family.module_in(__name__).solve(problem.at_origin, seed)
    return solution if problem.origin is None else Recentred(problem, solution)


def best_scale(problem: Problem) -> float:
    """The τ that maximises the evidence, with σ integrated over its prior."""
    return float(problem.family.module_in(__name__).best_scale(problem.at_origin))

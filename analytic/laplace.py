"""The Laplace prior, p(β_j) = exp(−|β_j|/b)/2b, which is not conjugate.

Its posterior is Gaussian within each orthant, so it is exact where the orthants can be summed.
It is also Gaussian given one latent variance for each coefficient, which gives a Gibbs sampler
for every other case:

    v_j ~ Exponential(mean 2),    β_j | v_j ~ N(0, b²v_j),    y | β ~ N(Hβ, σ²/w).
"""

from twinreg.problem.problem import Problem

from .bayesian_lasso.best_scale import search
from .bayesian_lasso.orthants import exact
from .bayesian_lasso.reduced import reduce
from .solution import Solution


def solve(problem: Problem, seed: int) -> Solution:
    """Exact for known σ and scale with orthogonal columns or two of them; otherwise sampled."""
    reduced = reduce(problem)
    if (posterior := exact(reduced)) is not None:
        return posterior
    from .gibbs.posterior import gibbs

    return gibbs(reduced, seed)


def best_scale(problem: Problem) -> float:
    """The τ that maximises the evidence, with σ integrated over its prior."""
    return search(reduce(problem.with_scale(1.0)))

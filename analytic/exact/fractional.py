"""O'Hagan's fractional evidence, which needs no width for the coefficients' prior."""

import math

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from .quadrature import integrate


def log_fractional_evidence(problem: Problem, fraction: float) -> float:
    """log ∫L / ∫Lᵇ for b = `fraction`, under flat coefficients and the problem's own prior on σ.

    The priors' arbitrary constants cancel. With k = rank X, under Jeffreys' prior on σ it is
    log Γ((n−k)/2) − log Γ((nb−k)/2) − ½n(1−b) log RSS, plus terms in n, b and the weights.
    """
    stats, sigma, rss = problem.stats, problem.sigma, problem.system.rss
    rank = stats.n - problem.residual_df

    def log_integral(power: float) -> float:
        def log_density(s: Array) -> Array:  # Of s = log σ, with the coefficients integrated out.
            misfit = np.exp(np.minimum(np.log(power * rss / 2) - 2 * s, 650.0)) if rss else 0.0
            return (rank - power * stats.n) * s - misfit + sigma.log_density_of_log(s)

        log_scale = stats.sum_log_weights - stats.n * math.log(2 * math.pi)
        constant = power * log_scale - rank * math.log(power)
        bracket = [math.log(sigma.typical)] if sigma.proper else []
        if sigma.known:
            return constant / 2 + float(log_density(np.array(bracket[0])))
        bracket += [math.log(rss / stats.n) / 2] if rss else []
        return constant / 2 + integrate(log_density, bracket).log_integral

    return log_integral(1.0) - log_integral(fraction)

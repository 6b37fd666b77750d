"""The Gaussian prior, in PyMC.

    β ~ N(μ, κ²Σ)        y | β ~ N(Hβ, σ²)

The multiplier κ is the scale τ, or τσ for a relative prior. Nothing is solved here: NUTS finds the
posterior that `analytic/gaussian.py` writes down.
"""

import pymc as pm

from twinreg.problem.priors.shapes import Diagonal
from twinreg.problem.problem import Problem

from .mode import smooth_mode
from .sampler import blockwise, gaussian_form
from .scales import scale_variables
from .variables import Data, coefficients, correlated_normal, mean, noise_sd, width, with_offset


def model(problem: Problem, data: Data, likelihood: bool = True) -> pm.Model:
    prior = problem.slopes
    with pm.Model(coords=data.coords) as model:
        X, response, weights = data.variables()
        sigma, kappa = scale_variables(problem)
        if isinstance(prior.shape, Diagonal):
            slopes = pm.Normal.dist(mu=mean(prior), sigma=width(prior, kappa), shape=len(prior))
        else:
            slopes = correlated_normal(prior, kappa)
        beta = coefficients(problem, slopes)
        if likelihood:
            sd = noise_sd(sigma, weights)
            pm.Normal("y", mu=with_offset(X @ beta), sigma=sd, observed=response, dims="obs")
    return model


fast_form, general_form, find_mode = gaussian_form, blockwise, smooth_mode

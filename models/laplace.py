"""The Laplace prior, in PyMC.

    p(β_j) = exp(−|β_j|/b_j)/2b_j        y | β ~ N(Hβ, σ²)

To a sampler this is one word away from the Gaussian model. To algebra it is not, which is why
`analytic/laplace.py` needs orthants and latent variances.
"""

import pymc as pm

from twinreg.problem.problem import Problem

from .mode import kinked_mode
from .sampler import laplace_form
from .scales import scale_variables
from .variables import Data, coefficients, noise_sd, width, with_offset


def model(problem: Problem, data: Data, likelihood: bool = True) -> pm.Model:
    prior = problem.slopes
    with pm.Model(coords=data.coords) as model:
        X, response, weights = data.variables()
        sigma, kappa = scale_variables(problem)
        slopes = pm.Laplace.dist(mu=0.0, b=width(prior, kappa), shape=len(prior))
        beta = coefficients(problem, slopes)
        if likelihood:
            sd = noise_sd(sigma, weights)
            pm.Normal("y", mu=with_offset(X @ beta), sigma=sd, observed=response, dims="obs")
    return model


fast_form, general_form, find_mode = laplace_form, laplace_form.LATENT_LAPLACE, kinked_mode

"""The flat prior, in PyMC.

    p(β) = 1        y | β ~ N(Hβ, σ²)

It adds nothing to the log density, so the mode is least squares. It has no draws of its own.
"""

import pymc as pm

from twinreg.problem.problem import Problem

from .mode import smooth_mode
from .sampler import blockwise, gaussian_form
from .scales import scale_variables
from .variables import Data, coefficients, noise_sd, with_offset


def model(problem: Problem, data: Data, likelihood: bool = True) -> pm.Model:
    with pm.Model(coords=data.coords) as model:
        X, response, weights = data.variables()
        sigma, _ = scale_variables(problem)
        slopes = pm.Flat.dist(shape=len(problem.slopes))
        beta = coefficients(problem, slopes)
        if likelihood:
            sd = noise_sd(sigma, weights)
            pm.Normal("y", mu=with_offset(X @ beta), sigma=sd, observed=response, dims="obs")
    return model


# The only proper prior here is a Normal intercept.
fast_form, general_form, find_mode = gaussian_form, blockwise, smooth_mode

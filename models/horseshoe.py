"""The horseshoe prior, in PyMC.

    λ_j ~ HalfCauchy(1)        β_j | λ_j ~ N(0, 1/(1/τ²λ_j² + 1/c²))        y | β ~ N(Hβ, σ²)

As written, each λ_j and β_j make a funnel. `sample` takes the same density in other coordinates.
"""

from typing import Any

import pymc as pm
import pytensor.tensor as pt

from twinreg.problem.priors.blocks import LOCAL_SCALE
from twinreg.problem.problem import Problem

from .sampler.latent_form import LatentForm
from .scales import scale_variables
from .variables import Data, coefficients, noise_sd, slab, width, with_offset


def model(problem: Problem, data: Data, likelihood: bool = True) -> pm.Model:
    prior = problem.slopes
    with pm.Model(coords={**data.coords, "shrunk": problem.slope_names}) as model:
        X, response, weights = data.variables()
        sigma, kappa = scale_variables(problem)
        unbounded = width(prior, kappa) * pm.HalfCauchy(LOCAL_SCALE, 1.0, dims="shrunk")
        sds = unbounded / pt.sqrt(1 + (unbounded / slab(prior)) ** 2)
        beta = coefficients(problem, pm.Normal.dist(mu=0.0, sigma=sds, shape=len(prior)))
        if likelihood:
            sd = noise_sd(sigma, weights)
            pm.Normal("y", mu=with_offset(X @ beta), sigma=sd, observed=response, dims="obs")
    return model


class LatentHorseshoe(LatentForm):
    keeps_local_scales = True

    def log_prior(self, log_local: Any, log_ratio: Any) -> Any:
        return log_local - pt.softplus(2 * log_local)


fast_form = general_form = LatentHorseshoe()

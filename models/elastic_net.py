"""The elastic net prior, in PyMC.

    p(β_j) = exp(−|β_j|/b − β_j²/2s²)/2bZ        y | β ~ N(Hβ, σ²)

Z depends on b/s, so it matters wherever b is learned.
"""

from typing import Any

import pymc as pm
import pytensor.tensor as pt

from twinreg.problem.priors.elastic_net import ELASTIC_NET
from twinreg.problem.problem import Problem

from .mode import kinked_mode
from .sampler.laplace_form import LATENT_LAPLACE, log_normaliser
from .scales import scale_variables
from .variables import Data, coefficients, noise_sd, slab, width, with_offset


def model(problem: Problem, data: Data, likelihood: bool = True) -> pm.Model:
    prior = problem.slopes
    with pm.Model(coords=data.coords) as model:
        X, response, weights = data.variables()
        sigma, kappa = scale_variables(problem)
        slopes = pm.CustomDist.dist(
            width(prior, kappa),
            slab(prior),
            logp=_log_density,
            random=_draw,
            shape=len(prior),
            class_name="ElasticNet",
        )
        beta = coefficients(problem, slopes)
        if likelihood:
            sd = noise_sd(sigma, weights)
            pm.Normal("y", mu=with_offset(X @ beta), sigma=sd, observed=response, dims="obs")
    return model


def _log_density(beta: Any, b: Any, s: Any) -> Any:
    return -pt.abs(beta) / b - (beta / s) ** 2 / 2 - pt.log(2 * b) - log_normaliser(pt.log(b / s))


def _draw(b: Any, s: Any, rng: Any = None, size: Any = None) -> Any:
    return b * ELASTIC_NET.draw(rng, tuple(size), (b / s) ** 2)


fast_form = general_form = LATENT_LAPLACE
find_mode = kinked_mode

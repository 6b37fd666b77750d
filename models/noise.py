"""The likelihood under each noise model, in PyMC. With e = √w·(y − line):

    by default    e_i ~ N(0, σ²)
    SigmaBy       e_i ~ N(0, σ_k²), in level k
    AR1           e_t | e_s ~ N(φe_s, σ²(1 − φ²)/(1 − ρ²)), with φ = ρ^(t − s)

In AR1, s is the row before t in its series. At the first row φ = 0, so the series is stationary.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from twinreg.common.rows import Rows
from twinreg.problem.noise.ar1 import RHO, Autocorrelation, in_time_order
from twinreg.problem.noise.model import NoiseBlock
from twinreg.problem.noise.sigma_by import LevelSigmas
from twinreg.problem.priors.blocks import SIGMA, Scales

from .variables import noise_sd


def observe(noise: NoiseBlock | None, line: Any, theta: Scales, weights: Any, response: Any) -> Any:
    """Add `y` to the current model, which holds `row_data`."""
    model = pm.modelcontext(None)
    match noise:
        case None:
            y = pm.Normal.dist(line, noise_sd(theta[SIGMA], weights))
        case LevelSigmas():
            sigmas = pt.stack([theta[name] for name in noise.names])
            y = pm.Normal.dist(line, noise_sd(sigmas[model["noise_level"]], weights))
        case Autocorrelation():
            sd = noise_sd(theta[SIGMA], weights)
            y = _ar1(line, sd, theta[RHO], model["time_order"], model["time_steps"])
        case _:
            raise NotImplementedError(f"{noise.stated!r} has no form in PyMC.")
    return model.register_rv(y, "y", observed=response, dims=("obs",))


def row_data(noise: NoiseBlock | None, rows: Rows) -> dict[str, np.ndarray]:
    """Each row's level; or the rows in time order, and in that order the steps since the last."""
    if rows.noise is None:
        return {}
    if not isinstance(noise, Autocorrelation):
        return {"noise_level": rows.noise.codes}
    order, gaps = in_time_order(rows.noise)
    return {"time_order": order, "time_steps": noise.steps(np.where(np.isinf(gaps), 0.0, gaps))}


def _transition(rho: Any, steps: Any) -> tuple[Any, Any]:
    """φ, and the variance of e_t given e_s in units of σ². A series starts where `steps` is 0."""
    phi = (steps > 0) * rho ** pt.where(steps > 0, steps, 1.0)
    return phi, (1 - phi) * (1 + phi) / ((1 - rho) * (1 + rho))


def _ar1(line: Any, sd: Any, rho: Any, order: Any, steps: Any) -> Any:
    """Its log density is each row's given the one before, and its draws are whole new series."""

    def logp(y: Any, line: Any, sd: Any, rho: Any, order: Any, steps: Any) -> Any:
        (phi, variance), e = _transition(rho, steps), ((y - line) / sd)[order]
        in_order = pm.logp(pm.Normal.dist(phi * pt.roll(e, 1), pt.sqrt(variance)), e)
        return pt.zeros_like(in_order)[order].set(in_order) - pt.log(sd)

    def dist(line: Any, sd: Any, rho: Any, order: Any, steps: Any, _: Any) -> Any:
        phi, variance = _transition(rho, steps)
        e = pytensor.scan(
            lambda phi, innovation, before: phi * before + innovation,
            sequences=[phi, pm.Normal.dist(0.0, pt.sqrt(variance))],
            outputs_info=pt.zeros(()),
            return_updates=False,
        )
        return line + sd * pt.zeros_like(line)[order].set(e)

    return pm.CustomDist.dist(line, sd, rho, order, steps, dist=dist, logp=logp, class_name="AR1")

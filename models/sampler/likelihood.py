"""The fast form's likelihood, from the sufficient statistics: a gradient costs the same for any n.

Every number enters as `pm.Data`, so a model that is compiled once serves many problems.
"""

import math
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.common.types import Array
from twinreg.problem.priors.scales import LogDensityForm, ScalePrior
from twinreg.problem.problem import Problem

from .coordinates import Constants, Coordinates, ModeScaling, ScaleMap

type Inputs = dict[str, Array]


def likelihood_data(problem: Problem, coordinates: Coordinates) -> Inputs:
    scale_map = coordinates.scale_map
    sigma = in_units(problem.sigma, coordinates.sigma)
    scale = in_units(problem.scale, coordinates.scale)
    numbers = [*scale_map.constants, *scale_map.first, *scale_map.second, *sigma, *scale]
    return {"d": scale_map.d, "c": scale_map.c, "numbers": np.array(numbers, float)}


def observe(data: Inputs, u: Any, a: Any, rest: Any) -> Any:
    """Add all but the coefficients' prior to the current model, and return Vᵀδ/κω.

    Args:
        u: all the coordinates.
        a: those of the identified directions.
        rest: those that are simply N(0, 1).
    """
    numbers = pm.Data("numbers", data["numbers"])  # One vector compiles faster than its entries.
    entries = (numbers[i] for i in range(len(data["numbers"])))

    def take(kind: Any) -> Any:
        return kind(*islice(entries, len(kind._fields)))

    constants, first, second, of_sigma, of_scale = map(
        take, (Constants, ModeScaling, ModeScaling, LogDensityForm, LogDensityForm)
    )
    scale_map = ScaleMap(constants, first, second, pm.Data("d", data["d"]), pm.Data("c", data["c"]))
    log_sigma, log_scale, log_kappa = (x[0] for x in scale_map.log_scales(u, pt))
    identified, log_jacobian = scale_map.identified(a, log_sigma, log_kappa, pt)

    residuals = scale_map.c - scale_map.d * pt.exp(log_kappa) * identified
    rss = constants.rss + pt.sum(residuals**2)
    pm.Potential("y", -constants.marginal_df * log_sigma - rss * pt.exp(-2 * log_sigma) / 2)
    pm.Potential("sigma", log_density_of(of_sigma, log_sigma))
    pm.Potential("scale", log_density_of(of_scale, log_scale))
    pm.Potential(
        "coordinates", log_jacobian + scale_map.auxiliary(u, rest, log_sigma, log_scale, pt)
    )
    return identified


def in_units(prior: ScalePrior, unit: float) -> LogDensityForm:
    """The form of the prior of x/unit. Without a weight or a tail, its location has no effect."""
    form = prior.form
    return (
        form._replace(location=form.location - math.log(unit)) if form.weight or form.tail else form
    )


def log_density_of(form: LogDensityForm, t: Any) -> Any:
    u = t - form.location
    return form.slope * u - form.weight * pt.exp(form.power * u) - form.tail * pt.softplus(2 * u)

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

from .coordinates import Coordinates, Frame, Peak, Terms

type Inputs = dict[str, Array]


def likelihood_data(problem: Problem, coordinates: Coordinates) -> Inputs:
    frame = coordinates.frame
    sigma = _in_units(problem.sigma, coordinates.sigma)
    scale = _in_units(problem.scale, coordinates.scale)
    numbers = [*frame.terms, *frame.first, *frame.second, *sigma, *scale]
    return {"d": frame.d, "c": frame.c, "numbers": np.array(numbers, float)}


def observe(data: Inputs, u: Any, a: Any, rest: Any) -> Any:
    """Add all but the coefficients' prior to the current model, and return Vᵀδ/κω.

    Args:
        u: all the coordinates.
        a: those of the directions that the data see.
        rest: those that are N(0, 1) as they stand.
    """
    numbers = pm.Data("numbers", data["numbers"])  # One vector compiles faster than its entries.
    entries = (numbers[i] for i in range(len(data["numbers"])))

    def take(kind: Any) -> Any:
        return kind(*islice(entries, len(kind._fields)))

    terms, first, second, of_sigma, of_scale = map(
        take, (Terms, Peak, Peak, LogDensityForm, LogDensityForm)
    )
    frame = Frame(terms, first, second, pm.Data("d", data["d"]), pm.Data("c", data["c"]))
    log_sigma, log_scale, log_kappa = (x[0] for x in frame.log_scales(u, pt))
    seen, log_jacobian = frame.seen(a, log_sigma, log_kappa, pt)

    residuals = frame.c - frame.d * pt.exp(log_kappa) * seen
    rss = terms.rss + pt.sum(residuals**2)
    pm.Potential("y", -terms.marginal_df * log_sigma - rss * pt.exp(-2 * log_sigma) / 2)
    pm.Potential("sigma", _log_density(of_sigma, log_sigma))
    pm.Potential("scale", _log_density(of_scale, log_scale))
    pm.Potential("coordinates", log_jacobian + frame.auxiliary(u, rest, log_kappa - log_sigma, pt))
    return seen


def _in_units(prior: ScalePrior, unit: float) -> LogDensityForm:
    """The form of the prior of x/unit. Without a weight or a tail, its location has no effect."""
    form = prior.form
    return (
        form._replace(location=form.location - math.log(unit)) if form.weight or form.tail else form
    )


def _log_density(form: LogDensityForm, t: Any) -> Any:
    u = t - form.location
    return form.slope * u - form.weight * pt.exp(form.power * u) - form.tail * pt.softplus(2 * u)

"""The fast form's likelihood, which reads the SufficientStats: a gradient costs the same for any n.

Every number enters as `pm.Data`, so a model that is compiled once serves many problems.
"""

from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from ..scales import Shape
from .coordinates import Coordinates, Frame, Peak, Terms

type Data = dict[str, Array]


def likelihood_data(problem: Problem, coordinates: Coordinates) -> Data:
    frame = coordinates.frame
    sigma = Shape.of(problem.sigma, coordinates.sigma)
    scale = Shape.of(problem.prior.scale, coordinates.scale)
    numbers = [*frame.terms, *frame.first, *frame.second, *sigma, *scale]
    return {"d": frame.d, "c": frame.c, "numbers": np.array(numbers, float)}


def observe(data: Data, u: Any, a: Any, rest: Any) -> Any:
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

    terms, first, second, of_sigma, of_scale = map(take, (Terms, Peak, Peak, Shape, Shape))
    frame = Frame(terms, first, second, pm.Data("d", data["d"]), pm.Data("c", data["c"]))
    log_sigma, log_scale, log_kappa = (x[0] for x in frame.log_scales(u, pt))
    seen, log_jacobian = frame.seen(a, log_sigma, log_kappa, pt)

    residuals = frame.c - frame.d * pt.exp(log_kappa) * seen
    rss = terms.rss + pt.sum(residuals**2)
    pm.Potential("y", -terms.marginal_df * log_sigma - rss * pt.exp(-2 * log_sigma) / 2)
    pm.Potential("sigma", of_sigma.log_density(log_sigma))
    pm.Potential("scale", of_scale.log_density(log_scale))
    pm.Potential("coordinates", log_jacobian + frame.auxiliary(u, rest, log_kappa - log_sigma, pt))
    return seen

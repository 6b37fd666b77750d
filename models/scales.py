"""The priors of σ and of the scale τ, in PyMC."""

import math
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.priors.gaussian import Flat
from twinreg.problem.priors.scales import (
    Exponential,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Jeffreys,
    Known,
    ScalePrior,
    SqrtInverseGamma,
)
from twinreg.problem.problem import Problem


def scale_variables(problem: Problem) -> tuple[Any, Any]:
    """Add the problem's scales to the current model. Returns σ, and the slopes' multiplier κ."""
    scales = {name: _positive_variable(name, prior) for name, prior in problem.scale_priors.items()}
    return scales[SIGMA], problem.slopes.multiplier(scales)


def _positive_variable(name: str, prior: ScalePrior) -> Any:
    """Data if it is known, and otherwise a random variable."""
    match prior:
        case Known(value):
            return pm.Data(name, value)
        case HalfNormal(s):
            return pm.HalfNormal(name, sigma=as_float64(s))
        case HalfCauchy(s):
            return pm.HalfCauchy(name, beta=as_float64(s))
        case HalfStudentT(nu, s):
            return pm.HalfStudentT(name, nu=as_float64(nu), sigma=as_float64(s))
        case Exponential(rate):
            return pm.Exponential(name, lam=as_float64(rate))
        case SqrtInverseGamma(a, b):
            # Not a function of a variable for its square, which our draws would not hold.
            return pm.CustomDist(
                name,
                as_float64(a),
                as_float64(b),
                dist=lambda a, b, size: pt.sqrt(pm.InverseGamma.dist(a, b, size=size)),
                support_point=lambda x, size, a, b: pt.sqrt(b / a),
                default_transform=pm.distributions.transforms.log,
                class_name="SqrtInverseGamma",
            )
        case Jeffreys():
            # As a Potential, it would make PyMC warn that posterior predictive draws are biased.
            return pm.CustomDist(
                name,
                logp=lambda x: pt.switch(x > 0, -pt.log(x), -math.inf),
                support_point=lambda x, size: pt.ones_like(x),
                default_transform=pm.distributions.transforms.log,
                class_name="Jeffreys",
            )
        case Flat():
            return pm.HalfFlat(name)
    raise NotImplementedError(f"{prior!r} has no form in PyMC.")


def as_float64(number: float | Array) -> Any:
    """PyTensor would store a round number in single precision, and take its logarithm there."""
    return pt.constant(number, dtype="float64")

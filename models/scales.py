"""The priors of σ, of the scale τ and of the other hyperparameters, in PyMC."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.common.types import Array
from twinreg.problem.hyperpriors import LKJ, Arcsine, Hyperprior, KnownCorrelation
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.priors.gaussian import Flat
from twinreg.problem.priors.scales import (
    Exponential,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Jeffreys,
    Known,
    SqrtInverseGamma,
)
from twinreg.problem.problem import Problem
from twinreg.problem.variable_names import variable_name


def scale_variables(problem: Problem) -> tuple[Any, Any]:
    """Add the problem's scales to the current model. Returns σ, and the slopes' multiplier κ."""
    scales = {name: hyperparameter(name, prior) for name, prior in problem.scale_priors.items()}
    return scales[SIGMA], problem.slopes.multiplier(scales)


def hyperparameter(name: str, prior: Hyperprior) -> Any:
    """Data if it is known, and otherwise a random variable."""
    name = variable_name(name)
    match prior:
        case Known(value) | KnownCorrelation(value):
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
        case LKJ(a):
            # One partial correlation. `pm.LKJCorr` would put a matrix's 0s and 1s among the draws.
            return pm.CustomDist(
                name,
                as_float64(a),
                dist=lambda a, size: 2 * pm.Beta.dist(a, a, size=size) - 1,
                support_point=lambda x, *_: pt.zeros_like(x),
                default_transform=pm.distributions.transforms.Interval(-1.0, 1.0),
                class_name="LKJ",
            )
        case Arcsine(low, high):
            return pm.CustomDist(
                name,
                as_float64(low),
                as_float64(high),
                dist=lambda low, high, size: pt.sin(pm.Uniform.dist(low, high, size=size)),
                logp=lambda x, low, high: (
                    pm.logp(pm.Uniform.dist(low, high), pt.arcsin(x)) - pt.log1p(-x * x) / 2
                ),
                support_point=lambda x, size, low, high: pt.sin((low + high) / 2),
                default_transform=pm.distributions.transforms.Interval(*np.sin([low, high])),
                class_name="Arcsine",
            )
    raise NotImplementedError(f"{prior!r} has no form in PyMC.")


def as_float64(number: float | Array) -> Any:
    """PyTensor would store a round number in single precision, and take its logarithm there."""
    return pt.constant(number, dtype="float64")

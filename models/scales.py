"""The priors of σ and of the scale τ, in PyMC."""

import math
from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt

from twinreg.problem.priors import scales
from twinreg.problem.priors.coefficients import Flat
from twinreg.problem.priors.scales import ScalePrior


def positive_variable(name: str, prior: float | ScalePrior) -> Any:
    """Add σ or τ to the current model: as data if it is known, else as a random variable."""
    match prior:
        case scales.HalfNormal(s):
            return pm.HalfNormal(name, sigma=_double(s))
        case scales.HalfCauchy(s):
            return pm.HalfCauchy(name, beta=_double(s))
        case scales.HalfStudentT(nu, s):
            return pm.HalfStudentT(name, nu=_double(nu), sigma=_double(s))
        case scales.Exponential(rate):
            return pm.Exponential(name, lam=_double(rate))
        case scales.SqrtInverseGamma(a, b):
            # Not a function of a variable for its square, which our draws would not hold.
            return pm.CustomDist(
                name,
                _double(a),
                _double(b),
                dist=lambda a, b, size: pt.sqrt(pm.InverseGamma.dist(a, b, size=size)),
                support_point=lambda x, size, a, b: pt.sqrt(b / a),
                default_transform=pm.distributions.transforms.log,
                class_name="SqrtInverseGamma",
            )
        case scales.Jeffreys():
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
    return pm.Data(name, prior)


def _double(number: float) -> Any:
    """PyTensor would store a round number in single precision, and take its logarithm there."""
    return pt.constant(number, dtype="float64")


class Shape(NamedTuple):
    """Any scale prior as five numbers, so that one compiled model serves them all.

    Up to a constant, t = log(x/unit) has the log density

        slope·v − wall·exp(power·v) − tail·log(1 + exp(2v)),   where v = t − knee.
    """

    knee: Any = 0.0
    slope: Any = 0.0
    wall: Any = 0.0
    power: Any = 0.0
    tail: Any = 0.0

    @staticmethod
    def of(prior: float | ScalePrior, unit: float) -> "Shape":
        match prior:
            case scales.HalfNormal(s):
                return Shape(math.log(s / unit), slope=1.0, wall=0.5, power=2.0)
            case scales.HalfCauchy(nu=nu, s=s) | scales.HalfStudentT(nu=nu, s=s):
                return Shape(math.log(s * nu**0.5 / unit), slope=1.0, tail=(nu + 1) / 2)
            case scales.Exponential(rate):
                return Shape(-math.log(rate * unit), slope=1.0, wall=1.0, power=1.0)
            case scales.SqrtInverseGamma(a, b):
                return Shape(math.log(b**0.5 / unit), slope=-2 * a, wall=1.0, power=-2.0)
            case Flat():
                return Shape(slope=1.0)
        return Shape()  # Jeffreys' prior is flat in t, and a known value has no density.

    def log_density(self, t: Any) -> Any:
        v = t - self.knee
        return self.slope * v - self.wall * pt.exp(self.power * v) - self.tail * pt.softplus(2 * v)

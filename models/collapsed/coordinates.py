"""The coordinates u of a multilevel model: first one for each unknown of θ, then β and b.

θ's are measured from its mode, in units of its posterior's width. Given θ, the rest are exactly
N(0, I). So there is no funnel, however many or few rows a group has.
"""

import math
from typing import Any

import numpy as np
from scipy import optimize

from twinreg.common.types import Array
from twinreg.problem.hyperpriors import LKJ, Arcsine, hyperpriors, with_sigma
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.priors.scales import LogDensityForm
from twinreg.problem.problem import Problem
from twinreg.problem.variable_names import FactorNames

from ..sampler.coordinates import Point, fitted_skews, skewed
from .conditional import Conditional
from .gram import Gram, rough_sigma

# How far the mode is looked for, in the logarithm of a scale and in artanh of a correlation.
_FURTHEST_SCALE, _FURTHEST_CORRELATION = 30.0, 8.0


class CollapsedCoordinates:
    """x holds the logarithm of each scale, artanh of each correlation, and a logit of arcsin ρ.

    x = mode + step·skewed(u).

    Attributes:
        unknown: the prior of each coordinate of x, by name.
    """

    target_accept = 0.95

    def __init__(self, problem: Problem) -> None:
        self.problem, self.gram, self._priors = problem, Gram.of(problem), hyperpriors(problem)
        self.unknown = {name: prior for name, prior in self._priors.items() if not prior.known}
        self.size = len(self.unknown) + len(problem.flat) + problem.effect_count
        forms = [_form(prior) for prior in self.unknown.values()]
        self._forms = LogDensityForm(*np.array(forms, float).reshape(-1, 5).T)
        self._mode = self._find_mode() if forms else np.zeros(0)
        left, right = (
            np.array([self._distance(side * axis) for axis in np.eye(len(forms))])
            for side in (-1, 1)
        )
        self._step = (left + right) / 6
        self._skew = fitted_skews(left, right)

    def _x(self, u: Any, xp: Any) -> tuple[Any, Any]:
        """x, and its log Jacobian."""
        v, log_jacobian = skewed(u[..., : len(self.unknown)], self._skew, xp)
        return self._mode + self._step * v, log_jacobian

    def _theta(self, x: Any, xp: Any) -> tuple[dict[str, Any], Any]:
        """θ by name, and its log Jacobian."""
        one, total = xp.ones(x.shape[:-1]) if xp is np else xp.ones(()), 0.0
        theta = {name: prior.typical * one for name, prior in self._priors.items() if prior.known}
        for k, (name, prior) in enumerate(self.unknown.items()):
            theta[name], log_slope = _constrained(prior, x[..., k], xp)
            total += log_slope
        return with_sigma(self.problem, theta, xp), total

    @np.errstate(all="ignore")
    def _log_density_of_x(self, x: Array) -> Array:
        """It is NaN where double precision fails, far out in the tails."""
        form, t = self._forms, x - self._forms.location
        prior = form.slope * t - form.weight * np.exp(form.power * t)
        prior -= form.tail * np.logaddexp(0.0, 2 * t)
        try:
            given = Conditional(self.problem, self.gram, self._theta(x, np)[0])
        except np.linalg.LinAlgError:
            return np.full(x.shape[:-1], np.nan)
        return prior.sum(axis=-1) + given.log_likelihood

    def log_density(self, u: Array) -> Array:
        """Of the first coordinates, up to a constant: θ's, and any number of the others."""
        (x, log_jacobian), others = self._x(u, np), u[..., len(self.unknown) :]
        return self._log_density_of_x(x) + log_jacobian - np.vecdot(others, others) / 2

    def point(self, u: Any, xp: Any = np) -> Point:
        """Its correction is for θ, β and b as they are, with no logarithms."""
        x, of_x = self._x(u, xp)
        theta, of_theta = self._theta(x, xp)
        given = Conditional(self.problem, self.gram, theta, xp)
        beta, effects = given.transform(u[..., len(self.unknown) :])
        names = [FactorNames.of(block.grouping).effects for block in self.problem.groups]
        correction = of_x + of_theta + given.log_jacobian
        return Point(beta, theta, correction, dict(zip(names, effects, strict=True)))

    def _finite_log_density(self, x: Array) -> float:
        """The log density of x, kept finite for the searches below."""
        return float(np.fmax(self._log_density_of_x(x), -1e30))

    def _find_mode(self) -> Array:
        """The higher of two searches: from each scale's typical value, and from far below it."""
        problem, starts = self.problem, []
        sigmas = {SIGMA, *(problem.noise.names if problem.noise else ())}
        for name, prior in self.unknown.items():
            if isinstance(prior, LKJ | Arcsine):
                starts.append([0.0, 0.0, _FURTHEST_CORRELATION])
            elif name in sigmas:
                starts.append([*[math.log(rough_sigma(problem))] * 2, _FURTHEST_SCALE])
            else:
                starts.append([*np.log([prior.typical, prior.typical / 30]), _FURTHEST_SCALE])
        *both, furthest = np.array(starts).T

        def search(start: Array) -> Array:
            # Steps are taken from the start, so the search is the same in any units.
            # asinh keeps a step into the density's steep side from ending it.
            base, n = self._finite_log_density(start), problem.stats.n
            return (
                start
                + optimize.minimize(
                    lambda step: (
                        n * math.asinh((base - self._finite_log_density(start + step)) / n)
                    ),
                    0 * start,
                    method="L-BFGS-B",
                    bounds=optimize.Bounds(-furthest, furthest),
                    options={"eps": 1e-6, "ftol": 1e-6 / n, "gtol": 1e-3},
                ).x
            )

        return max(map(search, both), key=self._finite_log_density)

    def _distance(self, direction: Array) -> float:
        """How far from the mode the density has fallen as N(0, 1)'s has at 3."""
        floor = self._finite_log_density(self._mode) - 4.5

        def excess(log_distance: float) -> float:
            return self._finite_log_density(self._mode + math.exp(log_distance) * direction) - floor

        if excess(limit := math.log(_FURTHEST_SCALE)) > 0:
            return _FURTHEST_SCALE
        return math.exp(optimize.bisect(excess, -40.0, limit, xtol=0.02))


def _form(prior: Any) -> LogDensityForm:
    """The density of x. For both kinds of correlation it is a power of sech x."""
    if isinstance(prior, LKJ | Arcsine):
        power = 2 * prior.a if isinstance(prior, LKJ) else 2.0
        return LogDensityForm(slope=power, tail=power)
    return prior.form


def _constrained(prior: Any, x: Any, xp: Any) -> tuple[Any, Any]:
    """A hyperparameter and the logarithm of its slope in x, up to a constant."""
    if isinstance(prior, LKJ):
        return xp.tanh(x), -2 * xp.log(xp.cosh(x))
    if isinstance(prior, Arcsine):
        angle = prior.low + (prior.high - prior.low) * (1 + xp.tanh(x)) / 2
        return xp.sin(angle), xp.log(xp.cos(angle)) - 2 * xp.log(xp.cosh(x))
    return xp.exp(x), x

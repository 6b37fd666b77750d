"""The posterior density of the hyperparameters, and the integral over it."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from ..exact.quadrature import moment_order
from ..integration.importance import ImportanceSample
from ..integration.integral import Integral, SinglePoint
from ..integration.interpolation import Interpolant, interpolate
from ..integration.laplace_approximation import Peak, find_peak
from ..integration.lattice import MAX_DIMENSIONS, Lattice
from .elimination import MAX_SIGNAL, Elimination
from .hyperparameters import Coordinates, Theta
from .population import Gaussian, Population
from .rough_estimates import starting_points, tail_indices

_BATCH_CELLS = 1 << 18
# In the units of `Elimination.work`: from where repeats are looked for, and values interpolated.
_WORTH_SHARING, _WORTH_INTERPOLATING = 3e3, 1e5


class Density:
    """p(y, x), with the coefficients and group effects integrated out."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.coordinates = problem, Coordinates(problem)
        self.elimination, self.population = Elimination(problem), Population(problem)
        self._interpolant: tuple[Interpolant, Array, Array, Array] | None = None
        self._rows = len(self.population.design) + 1

    @cached_property
    def tails(self) -> dict[int, float]:
        """By a scale's position in x, the order from which its moments do not exist."""
        return tail_indices(self.problem, self.coordinates, self.elimination, self.population)

    @np.errstate(all="ignore")
    def __call__(self, x: Array) -> Array:
        """The logarithm. It is −inf where double precision fails, far out in the tails."""

        def log_evidence(theta: Theta, given: Gaussian) -> Array:
            usable = self.elimination.signal(theta).max(axis=1) < MAX_SIGNAL
            return np.where(usable, given.log_evidence, np.nan)

        found = self.each(x, log_evidence) + self.coordinates.log_prior(x)
        return np.where(np.isfinite(found), found, -np.inf)

    def each(self, x: Array, measure: Callable[..., Array], *beside: Array) -> Array:
        """measure(θ, the population's `Gaussian`, any rows beside x), in batches joined up."""

        @np.errstate(all="ignore")
        def of_batch(start: int) -> Array:
            theta = self.coordinates.theta(batch := x[start : start + size])
            eliminated = self._eliminated(batch[:, : self.coordinates.costly])
            own = (rows[start : start + size] for rows in beside)
            return measure(theta, self.population.given(theta, *eliminated), *own)

        size = max(1, _BATCH_CELLS // (len(self.problem.flat) + 1) ** 2)
        return np.concatenate(in_parallel(of_batch, range(0, max(1, len(x)), size)))

    def _signal(self, x: Array) -> Array:
        return self.elimination.signal(self.coordinates.theta(x))

    def _eliminated(self, costly: Array) -> tuple[Array, Array]:
        """½ log det V and the factor of [Q, e]ᵀV⁻¹[Q, e], from the costly coordinates."""
        if not costly.shape[1]:
            return self._constant
        if self._interpolant is None:
            return self._exactly(costly)
        polynomial, centre, low, high = self._interpolant
        v = np.arcsinh(costly - centre)
        log_det, factor = _unpacked(polynomial(v.clip(low, high)), self._rows)
        if (outside := ((v < low) | (v > high)).any(axis=1)).any():
            log_det[outside], factor[outside] = self._exactly(costly[outside])
        return log_det, factor

    @cached_property
    def _constant(self) -> tuple[Array, Array]:
        return self._exactly(np.zeros((1, 0)))

    def _exactly(self, costly: Array) -> tuple[Array, Array]:
        elimination, place = self.elimination, np.arange(len(costly))
        if elimination.work > _WORTH_SHARING and len(costly) > 1:
            costly, place = np.unique(costly, axis=0, return_inverse=True)
        x = np.zeros((len(costly), self.coordinates.size))
        x[:, : costly.shape[1]] = costly
        theta = self.coordinates.theta(x)

        @np.errstate(all="ignore")
        def of_batch(start: int) -> tuple[Array, Array]:
            log_det, factor = elimination(theta.select(slice(start, start + size)))
            return log_det, factor[:, -self._rows :, -self._rows :].copy()

        size = 1 + int(min(_BATCH_CELLS / elimination.cells, 1e7 / elimination.work))
        parts = in_parallel(of_batch, range(0, max(1, len(x)), size))
        log_det, factor = map(np.concatenate, zip(*parts, strict=True))
        return log_det[place], factor[place]

    def integrate(self, seed: int) -> Integral:
        """By quadrature over up to three scales, and otherwise by importance sampling."""
        coordinates = self.coordinates
        if not coordinates.size:
            self._require_noise(np.zeros((1, 0)), np.ones(1))
            return SinglePoint(self)
        starts = starting_points(self.problem, coordinates, self.elimination, self.population)
        peak = max((find_peak(self, start) for start in starts), key=lambda found: found[1])[0]
        self._require_noise(peak.mode[None], np.ones(1))
        if self.elimination.work > _WORTH_INTERPOLATING and coordinates.costly:
            self._interpolate_near(peak)
        integral: Integral
        if coordinates.size > MAX_DIMENSIONS or coordinates.has_correlations:
            integral = ImportanceSample(self, peak, seed)
        else:
            integral = Lattice(self, peak, self.log_moments)
        self._require_noise(integral.x, integral.weights)
        return integral

    def log_moments(self, x: Array) -> Array:
        """The logs of 1, of each scale's square if that has a mean, and of AR1's variance."""
        logs, noise = x @ self.coordinates.to_logs, self.problem.noise
        found = [np.zeros(len(x)), *(moment_order(t) * logs[:, k] for k, t in self.tails.items())]
        if noise and self.coordinates.of_rho is not None:
            found.append(np.log(noise.variance(self.coordinates.theta(x).scales)[:, 0]))
        return np.column_stack(found)

    def _require_noise(self, x: Array, weights: Array) -> None:
        """Refuse a posterior with mass where a σ is too small to compute with, or 0."""
        shares = weights @ (self._signal(x) > MAX_SIGNAL / 100)
        if shares[-1] > 1e-4:
            raise InputError(
                "One level's σ is 0, or under 1e-5 of another's. Give sigma a prior that keeps it "
                "from 0, such as SqrtInverseGamma(a, b), or fit that level apart."
            )
        if shares.max() > 1e-4:
            name = self.problem.groups[int(shares.argmax())].grouping.name
            remedy = "a larger number" if self.problem.sigma.known else "a number"
            raise InputError(
                f"The effects of {name!r} can fit the response almost exactly, which leaves no "
                f"noise beside them. Fit one row for each level, or give sigma as {remedy}."
            )

    def _interpolate_near(self, peak: Peak) -> None:
        """Replace most eliminations by a polynomial, if a few of them determine one."""
        centre, sd = (x[: self.coordinates.costly] for x in (peak.mode, peak.sd))
        # The wider a log sd's posterior, the longer its tail towards 0.
        low, high = -np.minimum(7 * sd * (1 + 10 * sd), 3.5), np.minimum(7 * sd, 2.3)
        # The last row of the factor is the residual's, whose logarithm counts once for each row.
        effects = np.ones((self._rows, self._rows))
        effects[-1], effects[-1, -1] = math.sqrt(self.problem.stats.n), self.problem.stats.n
        # The last term kept may move the log density by this. The next is smaller by about the sd.
        tolerances = max(1e-3, 4e-4 / sd.max()) / np.append(effects[np.tril_indices(self._rows)], 1)

        def packed(v: Array) -> Array:
            return _packed(*self._exactly(centre + np.sinh(v)))

        budget = min(50 * len(centre) ** 2, 3000, int(1e8 / len(tolerances)))
        if polynomial := interpolate(packed, low, high, tolerances, budget):
            self._interpolant = polynomial, centre, low, high


def _packed(log_det: Array, factor: Array) -> Array:
    """As unconstrained numbers: the log of the diagonal, and each column over its diagonal."""
    diagonal = np.einsum("tjj->tj", factor)
    free = factor / diagonal[:, None]
    np.einsum("tjj->tj", free)[:] = np.log(diagonal)
    return np.column_stack([free[:, *np.tril_indices(factor.shape[1])], log_det])


def _unpacked(packed: Array, size: int) -> tuple[Array, Array]:
    factor = np.zeros((len(packed), size, size))
    factor[:, *np.tril_indices(size)] = packed[:, :-1]
    diagonal = np.exp(np.einsum("tjj->tj", factor))
    np.einsum("tjj->tj", factor)[:] = 1.0
    return packed[:, -1], factor * diagonal[:, None]

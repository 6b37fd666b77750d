"""The posterior density of the hyperparameters, and the integral over it."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.errors import InputError, warn
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.problem import Problem

from ..exact.quadrature import moment_order
from ..integration.importance import TARGET_SIZE, ImportanceSample
from ..integration.integral import Integral, SinglePoint
from ..integration.interpolation import Interpolant, interpolate
from ..integration.laplace_approximation import Peak, find_peaks
from ..integration.lattice import MAX_DIMENSIONS, Lattice
from .elimination import MAX_SIGNAL, Elimination
from .hyperparameters import Coordinates, Theta
from .population import Gaussian, Population
from .rough_estimates import starting_points, tail_indices

_BATCH_CELLS, _KEPT_CELLS = 1 << 18, 1 << 21
# Above these values of `Elimination.work`, eliminations are reused, and are interpolated.
_WORTH_SHARING, _WORTH_INTERPOLATING = 3e3, 1e5
# Above this cost, in the same units, draws interpolate the whole density.
_COSTLY = 1e4
# The offsets of a scale's logarithm from a known mode, at which other modes are looked for.
_SCAN = np.arange(-6.0, 15.0)


class Density:
    """p(y, x), with the coefficients and group effects integrated out."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.coordinates = problem, Coordinates(problem)
        self.elimination, self.population = Elimination(problem), Population(problem)
        self._interpolant: tuple[Interpolant, Array, Array, Array] | None = None
        self._rows = len(self.population.design) + 1
        # The importance sampler's eliminations are kept, since every mixture needs them again.
        self._sampling, self._sampled = False, dict[bytes, tuple[float, Array]]()

    @cached_property
    def tails(self) -> dict[int, float]:
        """By a scale's position in x, the order from which its moments do not exist."""
        return tail_indices(self.problem, self.coordinates, self.elimination, self.population)

    @property
    def is_costly(self) -> bool:
        """Whether the density takes much longer to evaluate than an interpolating polynomial."""
        eliminates = self.coordinates.costly > 0 and self._interpolant is None
        return eliminates * self.elimination.work + len(self.problem.flat) ** 2 * 10 > _COSTLY

    @np.errstate(all="ignore")
    def __call__(self, x: Array) -> Array:
        """log p(y, x). It is −inf where double precision fails, far out in the tails."""
        found = self._evidence_and_misfit(x)[0] + self.coordinates.log_prior(x)
        return np.where(np.isfinite(found), found, -np.inf)

    def _evidence_and_misfit(self, x: Array) -> Array:
        def both(theta: Theta, given: Gaussian) -> Array:
            usable = self.elimination.signal(theta).max(axis=1, keepdims=True) < MAX_SIGNAL
            return np.where(usable, np.column_stack([given.log_evidence, given.misfit]), np.nan)

        return self.each(x, both).T

    def each(self, x: Array, measure: Callable[..., Array], *beside: Array) -> Array:
        """Call measure(θ, the `Gaussian` given θ, *beside) on batches of x, and concatenate.

        Each array in `beside` has a row for each x, and is cut into the same batches.
        """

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
        packed = polynomial(v.clip(low, high))
        log_det, factor = packed[:, -1], _unpacked(packed, self._rows)
        if (outside := ((v < low) | (v > high)).any(axis=1)).any():
            log_det[outside], factor[outside] = self._exactly(costly[outside])
        return log_det, factor

    @cached_property
    def _constant(self) -> tuple[Array, Array]:
        return self._exactly(np.zeros((1, 0)))

    def _exactly(self, costly: Array) -> tuple[Array, Array]:
        """`_eliminated` without interpolation. Unless they are cheap, repeats are computed once."""
        if self.elimination.work <= _WORTH_SHARING or not len(costly):
            return self._eliminations(costly)
        keys = [x.tobytes() for x in costly]
        new = {key: k for k, key in enumerate(keys) if key not in self._sampled}
        found = {}
        if new:
            values = zip(*self._eliminations(costly[[*new.values()]]), strict=True)
            found = dict(zip(new, values, strict=True))
        if self._sampling and len(self._sampled) * self._rows**2 < _KEPT_CELLS:
            self._sampled |= found
        log_det, factor = zip(*(found.get(key) or self._sampled[key] for key in keys), strict=True)
        return np.array(log_det), np.array(factor)

    def _eliminations(self, costly: Array) -> tuple[Array, Array]:
        elimination = self.elimination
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
        return log_det, factor

    def integrate(self, seed: int) -> Integral:
        """By quadrature over up to three scales, and otherwise by importance sampling."""
        coordinates = self.coordinates
        if not coordinates.size:
            self._require_noise(np.zeros((1, 0)), np.ones(1))
            return SinglePoint(self)
        starts = starting_points(self.problem, coordinates, self.elimination, self.population)
        peak, *others = find_peaks(self, starts, self._other_starts)
        self._require_noise(peak.mode[None], np.ones(1))
        if self.elimination.work > _WORTH_INTERPOLATING and coordinates.costly:
            self._interpolate_near(peak)
        integral: Integral | None = None
        # A lattice that spans several modes costs as much as one with another dimension.
        if coordinates.size + bool(others) <= MAX_DIMENSIONS and not coordinates.has_correlations:
            lattice = Lattice(self, peak, self.log_moments)
            integral = lattice if all(map(lattice.covers, others)) else None
        if integral is None:
            self._sampling = True
            integral = ImportanceSample(self, [peak, *others], seed)
            self._sampling = False
        self._require_noise(integral.x, integral.weights)
        if integral.effective_size < TARGET_SIZE:
            warn(
                f"The {coordinates.size} hyperparameters are hard to integrate over: the sample is "
                f"worth only {integral.effective_size:,.0f} independent draws. See mcse, or "
                "simplify the model, as with (x || g)."
            )
        return integral

    def _other_starts(self, mode: Array) -> Array:
        """The local maxima along each scale's axis through a mode, with σ at its best.

        A large scale can be a second mode, at which σ is smaller: a smooth that follows a fast
        cycle, or group effects that leave a slope to the variation within the groups.
        """
        coordinates, axes = self.coordinates, np.eye(len(mode))
        scanned = [k for name, k in coordinates.of_scale.items() if name != SIGMA]
        if self.elimination.work < _WORTH_INTERPOLATING or self._larger_effects_fit_better(mode):
            scanned += coordinates.of_sd.values()
        x = (mode + _SCAN[:, None] * axes[scanned, None]).reshape(-1, len(mode))
        if not len(x):
            return x
        log_evidence, misfit = self._evidence_and_misfit(x)
        if coordinates.of_sigma is not None:
            # If σ and all the scales grow by eˢ, the evidence goes as exp(−ms − e⁻²ˢ·misfit/2).
            m = max(self.problem.marginal_df, 1)
            s = np.log(np.maximum(misfit / m, 1e-12)) / 2
            x += np.outer(s, coordinates.stretch)
            log_evidence += (misfit - m) / 2 - m * s
        with np.errstate(all="ignore"):
            heights = (log_evidence + coordinates.log_prior(x)).reshape(-1, len(_SCAN))
        padded = np.pad(heights, [(0, 0), (1, 1)], constant_values=-np.inf)
        tops = (heights > padded[:, :-2]) & (heights > padded[:, 2:]) & (np.abs(_SCAN) > 1)
        return x[tops.ravel()]

    def _larger_effects_fit_better(self, mode: Array) -> bool:
        """Whether unshrunk group effects lower the misfit by more than a χ² for their number."""
        larger = mode + 8.0 * np.isin(range(len(mode)), [*self.coordinates.of_sd.values()])
        before, after = self._evidence_and_misfit(np.array([mode, larger]))[1]
        effects = sum(own[..., 0].size for own, _ in self.elimination.sums)
        return bool(before - after > effects + 3 * math.sqrt(2 * effects))

    def log_moments(self, x: Array) -> Array:
        """The logs of the functions whose means the nodes must resolve, as (x, function).

        They are 1, each scale to the power `moment_order`, and AR1's marginal variance over σ².
        """
        logs, noise = x @ self.coordinates.to_logs, self.problem.noise
        found = [np.zeros(len(x)), *(moment_order(t) * logs[:, k] for k, t in self.tails.items())]
        if noise and self.coordinates.of_rho is not None:
            found.append(np.log(noise.variance(self.coordinates.theta(x).scales)[:, 0]))
        return np.column_stack(found)

    def _require_noise(self, x: Array, weights: Array) -> None:
        """Refuse a posterior with mass where a σ is too small to compute with, or 0."""
        shares = weights @ (self._signal(x) > MAX_SIGNAL / 100)
        if shares[-1] > 1e-4:
            assert self.problem.noise is not None
            scales = self.coordinates.theta(x).scales
            name = max(
                self.problem.noise.names, key=lambda k: weights @ (scales[SIGMA] / scales[k])
            )
            cause = ", as where group effects can fit its rows exactly" * bool(self.problem.groups)
            raise InputError(
                f"{name} may be 0, or under 1e-5 of another level's σ{cause}. Give sigma a "
                "prior that keeps it from 0, such as SqrtInverseGamma(a, b)."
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
        sensitivity = np.ones((self._rows, self._rows))
        sensitivity[-1], sensitivity[-1, -1] = math.sqrt(self.problem.stats.n), self.problem.stats.n
        # The last term kept may move the log density by this. The next is smaller by about the sd.
        allowed = max(1e-3, 4e-4 / sd.max())
        tolerances = allowed / np.append(sensitivity[np.tril_indices(self._rows)], 1)

        def packed(v: Array) -> Array:
            return _packed(*self._exactly(centre + np.sinh(v)))

        budget = min(50 * len(centre) ** 2, 3000, int(1e8 / len(tolerances)))
        if polynomial := interpolate(packed, low, high, tolerances, budget):
            self._interpolant = polynomial, centre, low, high


def _packed(log_det: Array, factor: Array) -> Array:
    """Each factor's lower triangle as unconstrained numbers, followed by its `log_det`.

    A diagonal entry becomes its logarithm, and the rest of its column is divided by it.
    """
    diagonal = np.einsum("tjj->tj", factor)
    free = factor / diagonal[:, None]
    np.einsum("tjj->tj", free)[:] = np.log(diagonal)
    return np.column_stack([free[:, *np.tril_indices(factor.shape[1])], log_det])


@kernel
def _unpacked(packed: Array, size: int) -> Array:
    """The factors that `_packed` was given."""
    found, diagonal = np.zeros((len(packed), size, size)), np.empty(size)
    for t in range(len(packed)):
        for i in range(size):
            row = packed[t, i * (i + 1) // 2 :]
            for j in range(i):
                found[t, i, j] = row[j] * diagonal[j]
            found[t, i, i] = diagonal[i] = np.exp(row[i])
    return found

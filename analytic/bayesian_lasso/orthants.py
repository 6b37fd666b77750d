"""The exact posterior for known σ and τ, where the sum over orthants can be done."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.priors.elastic_net import log_normaliser

from ..gibbs.reduced import Reduced, graded
from ..gibbs.solution import ReducedSolution, even_levels
from ..marginals import PointMass
from ..solution import Draws
from .mode import mode
from .orthogonal import Orthogonal
from .pair import Pair

# Columns whose cosine is at most this count as orthogonal.
_MAX_COSINE = 1e-11
_BAND_POINTS = 8192


def exact(reduced: Reduced) -> "Orthants | None":
    """The exact posterior, for orthogonal columns or for two of full rank."""
    if reduced.unknown.any():
        return None
    known = {name: prior.typical for name, prior in reduced.problem.scale_priors.items()}
    sigma, kappa = known[SIGMA], reduced.problem.slopes.multiplier(known)
    A, z = reduced.A * (kappa / sigma), reduced.z / sigma
    nonempty = np.isfinite(reduced.lengths)
    if reduced.inverse_slabs.any():
        small = nonempty.all() and A.shape[1] <= max(2, len(A))
        return exact(_with_slab_as_rows(reduced, known)) if small else None
    if nonempty.sum() <= len(A):
        unit = (reduced.A / reduced.lengths)[:, nonempty]
        if (np.abs(np.triu(unit.T @ unit, 1)) <= _MAX_COSINE).all():
            return Orthants(reduced, kappa, Orthogonal(A, reduced.least_squares / kappa))
    return Orthants(reduced, kappa, Pair(A, z)) if A.shape == (2, 2) else None


def _with_slab_as_rows(reduced: Reduced, known: Scales) -> Reduced:
    """The same posterior under a plain Laplace prior, with a row x_j/c_j ≈ 0 for each slab."""
    point = reduced.point_at(known)
    rho = reduced.slab_precisions(point)
    rows = np.diag(known[SIGMA] * np.sqrt(rho) / reduced.multipliers(point))
    longer, padded = np.vstack([reduced.A, rows]), np.pad(reduced.z, (0, len(rows)))
    A, z = graded(longer, padded)
    residual = padded - longer @ np.linalg.solve(A, z)
    return replace(
        reduced,
        A=A,
        z=z,
        rss=reduced.rss + residual @ residual,
        log_constant=reduced.log_constant - log_normaliser(rho).sum(),
        blocks=(replace(reduced.blocks[-1], slab=None),),
    )


@dataclass(frozen=True, eq=False)
class Orthants(ReducedSolution):
    """The exact posterior. `density` is that of x/κ."""

    reduced: Reduced
    kappa: float
    density: Orthogonal | Pair

    @property
    def method(self) -> str:
        return self.density.method

    def mode(self, scales: Scales) -> Array:
        return mode(self.reduced, scales)

    def marginal(self, scale: str) -> PointMass:
        return PointMass(self.problem.scale_priors[scale].typical)

    @property
    def centre(self) -> Array:
        return self.kappa * self.density.mean

    @property
    def noise_variance(self) -> float:
        return self.problem.sigma.typical**2

    def covariance_root(self, loadings: Array) -> Array:
        return self.kappa * self.density.covariance_root(loadings)

    @cached_property
    def coefficients(self) -> "Coefficients":
        return Coefficients(self)

    def combinations(self, C: Array) -> "Combinations":
        return Combinations(self, *self.reduced.combination_terms(C))

    @property
    def log_evidence(self) -> float:
        reduced, sigma = self.reduced, self.problem.sigma.typical
        misfit = reduced.rss / sigma**2 / 2
        return reduced.log_constant - reduced.df * math.log(sigma) - misfit + self.density.log_mass

    def draw(self, chains: int, draws: int, seed: int) -> Draws:
        rng, shape = np.random.default_rng(seed), (chains, draws)
        levels = rng.uniform(np.finfo(float).tiny, 1, (chains * draws, len(self.centre)))
        x = self.kappa * self.density.transform(levels).reshape(*shape, -1)
        scales = {name: prior.draw(rng, shape) for name, prior in self.problem.scale_priors.items()}
        return Draws(self.reduced.draw_coefficients(x, scales[SIGMA], rng), scales)

    @cached_property
    def sample(self) -> tuple[Array, Array]:
        """Quasi-random draws of x, and σ: a Latin hypercube, with a lattice on four axes."""
        q, count = len(self.centre), _BAND_POINTS
        levels = np.tile(even_levels(count, 0.0)[:, None], q)
        levels = np.random.default_rng(0).permuted(levels, axis=0)
        for j, multiplier in enumerate([1 / count, 2**0.5, 3**0.5, 7**0.5][:q]):
            levels[:, j] = even_levels(count, multiplier)
        sigma = np.full(count, self.problem.sigma.typical)
        return self.kappa * self.density.transform(levels), sigma


class Combinations:
    """The exact marginals of base + loadingsᵀx + σ·noise·e, where e is standard normal."""

    def __init__(self, posterior: Orthants, base: Array, loadings: Array, noise: Array) -> None:
        self._density, self._loadings = posterior.density, posterior.kappa * loadings
        self._base, self._noise = base, posterior.problem.sigma.typical * noise
        self.mean = base + loadings @ posterior.centre
        self.sd = np.sqrt(posterior.variance(loadings) + self._noise**2)

    def _cdf(self, i: int) -> Callable[[float], float]:
        """The CDF of one combination, standardised."""
        sd = self.sd[i]
        return self._density.centred_cdf(self._loadings[i] / sd, self._noise[i] / sd)

    def quantiles(self, levels: Sequence[float]) -> Array:
        at = np.asarray(levels)
        found = np.tile(self.mean, (len(at), 1))
        rising, falling = self._density.quantiles(at), self._density.quantiles(1 - at)
        for i in np.flatnonzero(self.sd).tolist():
            loading = self._loadings[i]
            # One x_j alone has a kink, at which inverting its characteristic function is slow.
            if np.count_nonzero(loading) == 1 and not self._noise[i]:
                found[:, i] = self._base[i] + np.where(loading > 0, rising, falling) @ loading
            else:
                cdf = self._cdf(i)
                found[:, i] += self.sd[i] * np.array([_invert(cdf, level) for level in at])
        return found

    def above(self, thresholds: Array) -> Array:
        found = (self.mean > thresholds).astype(float)
        for i in np.flatnonzero(self.sd).tolist():
            found[i] = 1 - self._cdf(i)((thresholds[i] - self.mean[i]) / self.sd[i])
        return np.clip(found, 0, 1)

    def above_zero(self) -> Array:
        return self.above(np.zeros(len(self.mean)))


class Coefficients:
    """The exact marginals. A free coefficient is a combination of x, plus Gaussian noise."""

    def __init__(self, posterior: Orthants) -> None:
        self._density, self._reduced = density, reduced = posterior.density, posterior.reduced
        self._units = posterior.kappa * reduced.widths
        noise = np.linalg.norm(reduced.noise, axis=1)
        self._free = Combinations(posterior, reduced.fit, -reduced.coupling, noise)
        self.mean = reduced.coefficients(posterior.centre)
        self.sd = reduced.join(self._units * density.sd, self._free.sd)

    def quantiles(self, levels: Sequence[float]) -> Array:
        shrunk = self._units * self._density.quantiles(np.asarray(levels))
        return self._reduced.join(shrunk, self._free.quantiles(levels))

    def above_zero(self) -> Array:
        return np.clip(self._reduced.join(self._density.above_zero, self._free.above_zero()), 0, 1)


def _invert(cdf: Callable[[float], float], level: float) -> float:
    return optimize.brentq(lambda x: cdf(x) - level, -100, 100, xtol=1e-12)

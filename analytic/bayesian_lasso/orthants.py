"""The exact posterior for known σ and τ, where the sum over orthants can be done."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA

from ..marginals import PointMass
from ..solution import Draws
from .orthogonal import Orthogonal
from .pair import Pair
from .reduced import Reduced
from .solution import LaplaceSolution, even_levels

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
    if nonempty.sum() <= len(A):
        unit = (reduced.A / reduced.lengths)[:, nonempty]
        if (np.abs(np.triu(unit.T @ unit, 1)) <= _MAX_COSINE).all():
            return Orthants(reduced, kappa, Orthogonal(A, reduced.least_squares / kappa))
    return Orthants(reduced, kappa, Pair(A, z)) if A.shape == (2, 2) else None


@dataclass(frozen=True, eq=False)
class Orthants(LaplaceSolution):
    """The exact posterior. `density` is that of x/κ."""

    reduced: Reduced
    kappa: float
    density: Orthogonal | Pair

    @property
    def method(self) -> str:
        return self.density.method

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
        """A Latin hypercube, whose first axes are those of a lattice."""
        q, count = len(self.centre), _BAND_POINTS
        levels = np.tile(even_levels(count, 0.0)[:, None], q)
        levels = np.random.default_rng(0).permuted(levels, axis=0)
        for j, multiplier in enumerate([1 / count, 2**0.5, 3**0.5, 7**0.5][:q]):
            levels[:, j] = even_levels(count, multiplier)
        return self.kappa * self.density.transform(levels), np.full(
            count, self.problem.sigma.typical
        )


class Coefficients:
    """The exact marginals. A free coefficient is a combination of x, plus Gaussian noise."""

    def __init__(self, posterior: Orthants) -> None:
        self._density, self._reduced = density, reduced = posterior.density, posterior.reduced
        self._units = posterior.kappa * reduced.widths
        self._noise = posterior.problem.sigma.typical * np.linalg.norm(reduced.noise, axis=1)
        self._loadings = -posterior.kappa * reduced.coupling
        self._free_sd = np.sqrt(posterior.variance(reduced.coupling) + self._noise**2)
        self.mean = reduced.coefficients(posterior.centre)
        self.sd = reduced.join(self._units * density.sd, self._free_sd)

    @cached_property
    def _free_cdfs(self) -> list[Callable[[float], float]]:
        """The CDF of each free coefficient, standardised."""
        parts = zip(self._loadings, self._noise, self._free_sd, strict=True)
        return [self._density.centred_cdf(loading / sd, noise / sd) for loading, noise, sd in parts]

    def quantiles(self, levels: Sequence[float]) -> Array:
        found = [[_invert(cdf, level) for cdf in self._free_cdfs] for level in levels]
        free = self.mean[self._reduced.free] + self._free_sd * np.array(found)
        return self._reduced.join(self._units * self._density.quantiles(np.asarray(levels)), free)

    def above_zero(self) -> Array:
        zeros = -self.mean[self._reduced.free] / self._free_sd
        free = [1 - cdf(zero) for cdf, zero in zip(self._free_cdfs, zeros, strict=True)]
        return np.clip(self._reduced.join(self._density.above_zero, np.array(free)), 0, 1)


def _invert(cdf: Callable[[float], float], level: float) -> float:
    return optimize.brentq(lambda x: cdf(x) - level, -100, 100, xtol=1e-12)

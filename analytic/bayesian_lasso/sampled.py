"""The Gibbs sampler's steps for a Laplace prior, with or without a slab, and its posterior."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Scales

from ..gibbs.chains import Trace
from ..gibbs.converge import converge
from ..gibbs.overrelaxation import relax
from ..gibbs.posterior import Gibbs
from ..gibbs.reduced import Reduced
from . import two_piece
from .evidence import estimate_log_evidence
from .mode import mode
from .scale_modes import stratify_by_mode

_latent_variance = kernel(two_piece.latent_variance)
# Below this |ξ|, log v is too far from normal to over-relax.
_MIN_RELAXED = 0.15


class LaplaceMixing(NamedTuple):
    """p(ξ) = exp(−|ξ| − ρξ²/2)/(2Z(ρ)), as a scale mixture of Gaussians.

    ξ | v ~ N(0, 1/(1/v + ρ)), and p(v) ∝ exp(−v/2)/√(1 + ρv).
    """

    keeps_variances: bool = False
    log_concave: bool = True

    def draw_variance(self, xi: float, v: float, alpha: float, rng: np.random.Generator) -> float:
        """Exactly, or by a Metropolis step that treats t = log(v/|ξ|) as normal.

        Its density is ∝ exp(t/2 − |ξ|·cosh t), with variance s² ≈ 1/(|ξ| + ½) and mean s²/2.
        """
        size = abs(float(xi))
        if not (alpha and size > _MIN_RELAXED and v > 0):
            return _latent_variance(size, rng.standard_normal(), rng.random())
        sd = 1 / np.sqrt(size + 0.5)
        old = np.log(v / size) / sd - sd / 2
        new = relax(old, alpha, rng)
        moved = v * np.exp(sd * (new - old))
        gain = (new - old) * (sd + new + old) + (v - moved) * (1 - size / v * size / moved)
        return moved if gain > -2 * rng.standard_exponential() else v

    def draw_coefficient(
        self, centre: float, width: float, v: float, rho: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Exactly, with v integrated out (Hans)."""
        if rho:
            kept = 1 / (1 + rho * width**2)
            centre, width = centre * kept, width * np.sqrt(kept)
        return width * draw_two_piece(centre / width, width, rng), math.nan

    def log_kernel(self, xi: float, v: float, rho: float) -> float:
        return -abs(xi) - rho * xi * xi / 2

    def log_tilt(self, v: float, rho: float) -> float:
        return -np.log1p(rho * v) / 2

    def log_normaliser(self, rho: float) -> float:
        if rho < 1e-3:  # exp(t²) would overflow, so the series from Laplace's moments takes over.
            return np.log1p(-rho * (1 - 3 * rho * (1 - 5 * rho * (1 - 7 * rho))))
        t = 1 / np.sqrt(2 * rho)
        return np.log(np.sqrt(math.pi) * t * math.erfc(t)) + t * t


@kernel(forceinline=True)
def draw_two_piece(centre: float, rate: float, rng: np.random.Generator) -> float:
    """A draw from p(t) ∝ exp(−(t − centre)²/2 − rate·|t|), by rejection. Over 1/3 are accepted."""
    sign, c = math.copysign(1.0, centre), abs(centre) - rate
    while c > 0:  # The heavier side's Gaussian lies above the other side.
        t = c + rng.standard_normal()
        if t > 0 or rng.standard_exponential() > -2 * rate * t:
            return sign * t
    peak = 2 / (np.sqrt(c * c + 4) - c)
    while True:  # Robert's exponential bound on the heavier side, mirrored.
        t, flip = peak * rng.standard_exponential(), rng.random() < 0.5
        if rng.standard_exponential() > (t - peak) ** 2 / 2 + flip * 2 * abs(centre) * t:
            return -sign * t if flip else sign * t


class LaplaceGibbs(Gibbs):
    """The sampled posterior, with the lasso for its mode and importance sampling for p(y)."""

    def variances(self, trace: Trace) -> Array:
        rng, shape = np.random.default_rng([self.seed, 4]), trace.x.shape
        sizes = np.abs(trace.x) / self.reduced.multipliers(trace.points)
        return two_piece.latent_variance(sizes, rng.standard_normal(shape), rng.random(shape))

    def mode(self, scales: Scales) -> Array:
        return mode(self.reduced, scales)

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        trace = self.run.trace
        return estimate_log_evidence(self.reduced, trace.x, trace.points, self.seed)

    @property
    def log_evidence(self) -> float:
        return self._evidence[0]

    @property
    def log_evidence_se(self) -> float:
        return self._evidence[1]


def gibbs(reduced: Reduced, seed: int) -> LaplaceGibbs:
    return LaplaceGibbs(reduced, converge(reduced, LaplaceMixing(), seed, stratify_by_mode), seed)

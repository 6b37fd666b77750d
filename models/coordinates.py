"""The coordinates u in which NUTS moves: about N(0, I), whatever the data's units.

Coordinates only set the sampler's speed. Any smooth, invertible choice gives the same posterior
once its Jacobian is counted, so nothing here has to be exact.

u[0] and u[1] set σ and τ. Then come the coefficients with a proper prior, then the flat ones.
Functions that take `xp` work on NumPy arrays of draws and on PyTensor's symbols alike.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from twinreg.models.flat import Split
from twinreg.problem.rows import Array


class Rotation(NamedTuple):
    """design = U diag(d) Vᵀ, which leaves independent observations c_i ~ N(d_i (Vᵀδ)_i, σ²)."""

    d: Array
    c: Array
    V: Array

    @staticmethod
    def of(design: Array, target: Array) -> "Rotation":
        if design.size == 0:
            return Rotation(np.zeros(0), np.zeros(0), design.T)
        # Jacobi's SVD keeps the small singular values of columns in very different units.
        d, V, U, work, _, failed = linalg.lapack.dgejsv(design.T, joba=2, jobr=0, jobp=0)
        if failed:
            raise np.linalg.LinAlgError("The SVD of the design did not converge.")
        return Rotation(d * (work[0] / work[1]), target @ U, V)


class Steps(NamedTuple):
    """How u[0] and u[1] move σ and τ, which are measured in units of their typical values.

    Attributes:
        sigma_step, scale_step: about the posterior sd of each logarithm; 0 for a known value.
        follow: how closely σ follows the residuals as κ/σ changes. This straightens the L-shaped
            ridge of wide data, along which either noise or signal explains y.
        tied: 1 if u[1] moves τ/σ, and 0 if it moves τ.
        relative: 1 if κ = τσ, and 0 if κ = τ.
    """

    sigma_step: Any
    scale_step: Any
    follow: Any
    tied: Any
    relative: Any
    rss: Any
    free_rows: Any


class Frame(NamedTuple):
    """The numbers behind the coordinates, in units where the typical σ and κ are 1."""

    steps: Steps
    d: Any
    c: Any

    def log_scales(self, u: Any, xp: Any) -> tuple[Any, Any, Any]:
        """log σ, log τ and log κ, each with a last axis of length 1."""
        steps = self.steps
        t = steps.scale_step * u[..., 1, None]
        drift = xp.log(self._misfit(xp.exp(t), xp) / self._misfit(1.0, xp)) / 2
        log_sigma = steps.sigma_step * u[..., 0, None] + steps.follow * drift
        log_scale = t + steps.tied * log_sigma
        return log_sigma, log_scale, log_scale + steps.relative * log_sigma

    def _misfit(self, ratio: Any, xp: Any) -> Any:
        left = xp.sum(self.c**2 / (1 + (self.d * ratio) ** 2), axis=-1, keepdims=True)
        return self.steps.rss + left + 1e-30  # Never 0, even with nothing to fit.

    def seen(self, a: Any, log_sigma: Any, log_kappa: Any, xp: Any) -> tuple[Any, Any]:
        """Vᵀδ/κ from its coordinates a, and the logarithm of that map's Jacobian.

        A direction that the data see well is centred on them, with a width of σ/d. One that they
        barely see is non-centred, with a width of κ. So neither makes a funnel with σ or κ.
        """
        signal = self.d * xp.exp(log_kappa - log_sigma)
        width = 1 / xp.sqrt(1 + signal**2)
        centre = signal * width**2 * self.c * xp.exp(-log_sigma)
        return centre + width * a, xp.sum(xp.log(width), axis=-1)

    def idle(self, u: Any, rest: Any, xp: Any) -> Any:
        """N(0, 1) for `rest`, and for the coordinate of a known σ or τ."""
        known = [1 - xp.sign(self.steps.sigma_step), 1 - xp.sign(self.steps.scale_step)]
        squares = known[0] * u[..., 0] ** 2 + known[1] * u[..., 1] ** 2
        return -(squares + xp.sum(rest**2, axis=-1)) / 2


class Point(NamedTuple):
    """The parameters at some coordinates.

    Attributes:
        delta: δ, as `Split` defines it.
        correction: what turns the log density of (δ, β_flat, log σ, log τ) into that of u.
    """

    beta: Any
    delta: Any
    sigma: Any
    scale: Any
    correction: Any


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The map from u to the parameters of one problem.

    Attributes:
        widths: ω, where N(0, (κω_j)²) stands in for the prior of δ_j. V rotates δ/ω.
        sigma, scale: the typical σ and τ, or their known values.
    """

    split: Split
    widths: Array
    V: Array
    frame: Frame
    sigma: float
    scale: float

    @property
    def size(self) -> int:
        return 2 + len(self.split.flat)

    def point(self, u: Any, xp: Any = np) -> Point:
        split, frame, (q, k) = self.split, self.frame, self.V.shape
        log_sigma, log_scale, log_kappa = frame.log_scales(u, xp)
        sigma, scale = self.sigma * xp.exp(log_sigma), self.scale * xp.exp(log_scale)
        standard, noise = u[..., 2 : 2 + q], u[..., 2 + q : self.size]
        correction = frame.idle(u, u[..., self.size :], xp)
        correction += q * log_kappa[..., 0] + (self.size - 2 - q) * log_sigma[..., 0]
        if k:
            a = standard @ self.V
            seen, log_jacobian = frame.seen(a, log_sigma, log_kappa, xp)
            standard = seen @ self.V.T + (standard - a @ self.V.T if k < q else 0.0)
            correction += log_jacobian
        delta = (scale * sigma if frame.steps.relative else scale) * self.widths * standard
        parts = [split.proper(delta)] if q else []
        if split.flat.any():
            parts.append(split.flat_given(delta, sigma * noise))
        order = np.argsort(np.argsort(split.flat, kind="stable"))
        beta = xp.concatenate(parts, axis=-1)[..., order] if parts else delta
        return Point(beta, delta, sigma[..., 0], scale[..., 0], correction)

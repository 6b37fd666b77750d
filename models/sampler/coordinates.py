"""The coordinates u in which NUTS moves: about N(0, I), whatever the data's units.

Coordinates only set the sampler's speed. Any smooth, invertible choice gives the same posterior
once its Jacobian is counted, so nothing here has to be exact.

The first three set σ and τ. Then come the coefficients with a proper prior, then the flat ones.
Functions that take `xp` work on NumPy arrays of draws and on PyTensor's symbols alike.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA, Scales

from .flat_directions import FlatDirections

HEAD = 3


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


class Peak(NamedTuple):
    """A mode of (log σ, t), where t is log τ or log(τ/σ), and how u[0] and u[1] move about it.

    Attributes:
        sigma_step, t_step: about the posterior sd of each; 0 for a known value.
        follow: how closely σ follows the residuals as t moves. This straightens the L-shaped
            ridge of wide data, along which either noise or signal explains y.
        lean: the slope of log σ on t that is left after that.
        side, log_weight: see `Frame.auxiliary`.
    """

    log_sigma: Any
    t: Any
    sigma_step: Any = 1.0
    t_step: Any = 1.0
    follow: Any = 0.0
    lean: Any = 0.0
    side: Any = 0.0
    log_weight: Any = 0.0


class Terms(NamedTuple):
    """What both peaks share.

    Attributes:
        tied: 1 if t = log(τ/σ), and 0 if t = log τ.
        relative: 1 if κ = τσ, and 0 if κ = τ.
        cut: the value of u[2] above which the second peak is taken.
        valley: log(κ/σ) between the peaks.
    """

    tied: Any
    relative: Any
    rss: Any
    marginal_df: Any
    cut: Any = 1e9
    valley: Any = 0.0


class Frame(NamedTuple):
    """The numbers behind the coordinates, in units where σ and κ are 1 at the first peak."""

    terms: Terms
    first: Peak
    second: Peak
    d: Any
    c: Any

    def _peak(self, u: Any, xp: Any) -> Peak:
        above = u[..., 2, None] > self.terms.cut
        return Peak(*(xp.where(above, b, a) for a, b in zip(self.first, self.second, strict=True)))

    def log_scales(self, u: Any, xp: Any) -> tuple[Any, Any, Any]:
        """log σ, log τ and log κ, each with a last axis of length 1."""
        peak = self._peak(u, xp)
        move = peak.t_step * u[..., 1, None]
        drift = xp.log(self.misfit(peak.t + move, xp) / self.misfit(peak.t, xp)) / 2
        ridge = peak.log_sigma + peak.follow * drift + peak.lean * move
        log_sigma = ridge + peak.sigma_step * u[..., 0, None]
        log_scale = peak.t + move + self.terms.tied * log_sigma
        return log_sigma, log_scale, log_scale + self.terms.relative * log_sigma

    def misfit(self, log_ratio: Any, xp: Any) -> Any:
        """The penalised residual sum of squares at a given log(κ/σ)."""
        shrunk = self.c**2 / (1 + (self.d * xp.exp(log_ratio)) ** 2)
        return self.terms.rss + xp.sum(shrunk, axis=-1, keepdims=True) + 1e-30  # Never 0.

    def seen(self, a: Any, log_sigma: Any, log_kappa: Any, xp: Any) -> tuple[Any, Any]:
        """Vᵀδ/κ from its coordinates a, and the logarithm of that map's Jacobian.

        A direction that the data see well is centred on them, with a width of σ/d. One that they
        barely see is non-centred, with a width of κ. So neither makes a funnel with σ or κ.
        """
        signal = self.d * xp.exp(log_kappa - log_sigma)
        width = 1 / xp.sqrt(1 + signal**2)
        centre = signal * width**2 * self.c * xp.exp(-log_sigma)
        return centre + width * a, xp.sum(xp.log(width), axis=-1)

    def auxiliary(self, u: Any, rest: Any, log_ratio: Any, xp: Any) -> Any:
        """The log density of coordinates that stand for no parameter, and the peak's Jacobian.

        `rest`, u[2] and the coordinate of a known σ or τ are N(0, 1). Where prior and data
        conflict there can be two peaks, with a valley that NUTS would never cross. So u[2]
        chooses one, and the two share each point of the posterior in logistic proportions that
        add up to 1. Dividing by the chance of the choice leaves the posterior as it was.
        """
        peak = self._peak(u, xp)
        share = -xp.logaddexp(0.0, peak.side * (log_ratio - self.terms.valley))
        squares = (1 - xp.sign(self.first.sigma_step)) * u[..., 0] ** 2 + u[..., 2] ** 2
        squares += (1 - xp.sign(self.first.t_step)) * u[..., 1] ** 2 + xp.sum(rest**2, axis=-1)
        return (share + peak.log_weight)[..., 0] - squares / 2


class Point(NamedTuple):
    """The parameters at some coordinates.

    Attributes:
        scales: σ and τ by name.
        delta: δ, as `FlatDirections` defines it.
        correction: what turns the log density of (δ, β_flat, log σ, log τ) into that of u.
    """

    beta: Any
    scales: Scales
    delta: Any = None
    correction: Any = None

    def select(self, which: Any) -> "Point":
        """Some of the draws."""
        scales = {name: values[which] for name, values in self.scales.items()}
        return Point(self.beta[which], scales, self.delta[which], self.correction[which])


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The map from u to the parameters of one problem.

    Attributes:
        widths: ω, where N(0, (κω_j)²) stands in for the prior of δ_j. V rotates δ/ω.
        sigma, scale: the typical σ and τ, or their known values.
    """

    split: FlatDirections
    widths: Array
    V: Array
    frame: Frame
    sigma: float
    scale: float

    @property
    def size(self) -> int:
        return HEAD + len(self.split.flat)

    def point(self, u: Any, xp: Any = np) -> Point:
        split, frame, (q, k) = self.split, self.frame, self.V.shape
        log_sigma, log_scale, log_kappa = frame.log_scales(u, xp)
        sigma, scale = self.sigma * xp.exp(log_sigma), self.scale * xp.exp(log_scale)
        standard, noise = u[..., HEAD : HEAD + q], u[..., HEAD + q : self.size]
        correction = frame.auxiliary(u, u[..., self.size :], log_kappa - log_sigma, xp)
        correction += q * log_kappa[..., 0] + (self.size - HEAD - q) * log_sigma[..., 0]
        if k:
            a = standard @ self.V
            seen, log_jacobian = frame.seen(a, log_sigma, log_kappa, xp)
            standard = seen @ self.V.T + (standard - a @ self.V.T if k < q else 0.0)
            correction += log_jacobian
        delta = (scale * sigma if frame.terms.relative else scale) * self.widths * standard
        parts = [split.proper(delta)] if q else []
        if split.flat.any():
            parts.append(split.flat_given(delta, sigma * noise))
        order = np.argsort(np.argsort(split.flat, kind="stable"))
        beta = xp.concatenate(parts, axis=-1)[..., order]
        return Point(beta, {SIGMA: sigma[..., 0], SCALE: scale[..., 0]}, delta, correction)

"""The coordinates u in which NUTS moves: about N(0, I), whatever the data's units.

Coordinates affect only the sampler's speed. Any smooth, invertible choice gives the same posterior
once its Jacobian is counted, so nothing here has to be exact.

The first three set σ and τ. Then come the coefficients with a proper prior, then the flat ones.
Functions that take `xp` work on NumPy arrays of draws and on PyTensor's symbols alike.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA, Scales

from .flat_directions import FlatDirections

# The number of leading coordinates: one for σ, one for τ, and one that chooses a mode.
N_SCALE = 3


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


class ModeScaling(NamedTuple):
    """A mode of (log σ, t), where t is log τ or log(τ/σ), and how u[0] and u[1] are scaled there.

    Attributes:
        sigma_step, t_step: roughly the posterior sd of each; 0 for a known value.
        rss_slope: the slope of log σ on ½ log(penalised RSS) as t varies. This straightens the
            L-shaped posterior of wide data, in which either noise or signal explains y.
        t_slope: the remaining slope of log σ on t.
        gate_slope: the slope of the logistic function that splits the posterior between
            two modes, or 0 if there is one. See `ScaleMap.auxiliary`.
        log_weight: the log Jacobian of the steps, minus the log probability of choosing this mode.
    """

    log_sigma: Any
    t: Any
    sigma_step: Any = 1.0
    t_step: Any = 1.0
    rss_slope: Any = 0.0
    t_slope: Any = 0.0
    gate_slope: Any = 0.0
    log_weight: Any = 0.0


class Constants(NamedTuple):
    """Constants that do not depend on the mode.

    Attributes:
        tied: 1 if t = log(τ/σ), and 0 if t = log τ.
        relative: 1 if κ = τσ, and 0 if κ = τ.
        threshold: the value of u[2] above which the second mode is used.
        of_sigma, of_scale: the weights on log σ and log τ of a sum that separates the modes.
        antimode: that sum where the density between the modes is lowest.
    """

    tied: Any
    relative: Any
    rss: Any
    marginal_df: Any
    threshold: Any = 1e9
    of_sigma: Any = 0.0
    of_scale: Any = 0.0
    antimode: Any = 0.0


class ScaleMap(NamedTuple):
    """The map from u to σ, τ and Vᵀδ, in units where σ and κ are 1 at the first mode.

    Attributes:
        first, second: the modes. They are the same if there is only one.
        d, c: as in `Rotation`.
    """

    constants: Constants
    first: ModeScaling
    second: ModeScaling
    d: Any
    c: Any

    def _chosen_mode(self, u: Any, xp: Any) -> ModeScaling:
        above = u[..., 2, None] > self.constants.threshold
        return ModeScaling(
            *(xp.where(above, b, a) for a, b in zip(self.first, self.second, strict=True))
        )

    def log_scales(self, u: Any, xp: Any) -> tuple[Any, Any, Any]:
        """log σ, log τ and log κ, each with a last axis of length 1."""
        mode = self._chosen_mode(u, xp)
        t_offset = mode.t_step * u[..., 1, None]
        rss_ratio = self.penalised_rss(mode.t + t_offset, xp) / self.penalised_rss(mode.t, xp)
        drift = xp.log(rss_ratio) / 2
        expected_log_sigma = mode.log_sigma + mode.rss_slope * drift + mode.t_slope * t_offset
        log_sigma = expected_log_sigma + mode.sigma_step * u[..., 0, None]
        log_scale = mode.t + t_offset + self.constants.tied * log_sigma
        return log_sigma, log_scale, log_scale + self.constants.relative * log_sigma

    def penalised_rss(self, log_ratio: Any, xp: Any) -> Any:
        """The penalised residual sum of squares at a given log(κ/σ)."""
        shrunk = self.c**2 / (1 + (self.d * xp.exp(log_ratio)) ** 2)
        return self.constants.rss + xp.sum(shrunk, axis=-1, keepdims=True) + 1e-30  # Never 0.

    def identified(self, a: Any, log_sigma: Any, log_kappa: Any, xp: Any) -> tuple[Any, Any]:
        """Vᵀδ/κ from its coordinates a, and the logarithm of that map's Jacobian.

        A well identified direction is centred on its estimate, with a width of σ/d. A weakly
        identified one is non-centred, with a width of κ. So neither makes a funnel with σ or κ.
        """
        signal = self.d * xp.exp(log_kappa - log_sigma)
        width = 1 / xp.sqrt(1 + signal**2)
        centre = signal * width**2 * self.c * xp.exp(-log_sigma)
        return centre + width * a, xp.sum(xp.log(width), axis=-1)

    def auxiliary(self, u: Any, rest: Any, log_sigma: Any, log_scale: Any, xp: Any) -> Any:
        """The log density of the auxiliary coordinates, plus the chosen mode's log Jacobian.

        `rest`, u[2] and the coordinate of a known σ or τ are N(0, 1). Where prior and data conflict
        there can be two modes, between which NUTS would never move. So u[2] chooses one, and each
        point of the posterior is split between them in logistic proportions that add up to 1.
        Dividing by the probability of the choice leaves the posterior unchanged.
        """
        mode = self._chosen_mode(u, xp)
        across = self.constants.of_sigma * log_sigma + self.constants.of_scale * log_scale
        log_gate = -xp.logaddexp(0.0, mode.gate_slope * (across - self.constants.antimode))
        squares = (1 - xp.sign(self.first.sigma_step)) * u[..., 0] ** 2 + u[..., 2] ** 2
        squares += (1 - xp.sign(self.first.t_step)) * u[..., 1] ** 2 + xp.sum(rest**2, axis=-1)
        return (log_gate + mode.log_weight)[..., 0] - squares / 2


class Point(NamedTuple):
    """The parameters at some coordinates.

    Attributes:
        scales: σ and τ by name.
        correction: what turns the log density of (δ, β_flat, log σ, log τ) into that of u.
        effects: any group effects, by their variables' names.
    """

    beta: Any
    scales: Scales
    correction: Any = None
    effects: Mapping[str, Any] = {}

    def select(self, which: Any) -> "Point":
        """Some of the draws."""
        scales, effects = ({n: x[which] for n, x in d.items()} for d in (self.scales, self.effects))
        return Point(self.beta[which], scales, self.correction[which], effects)

    @staticmethod
    def join(parts: Sequence["Point"]) -> "Point":
        """All the parts' draws."""
        beta, scales, correction, effects = zip(*parts, strict=True)
        named = [{n: np.concatenate([x[n] for x in d]) for n in d[0]} for d in (scales, effects)]
        return Point(np.concatenate(beta), named[0], np.concatenate(correction), named[1])


class AnyCoordinates(Protocol):
    """What the sampler needs of a map from u to the parameters."""

    @property
    def target_accept(self) -> float: ...

    @property
    def size(self) -> int: ...

    def point(self, u: Any, xp: Any = np) -> Point: ...


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The map from u to the parameters of one problem.

    Attributes:
        widths: ω, where N(0, (κω_j)²) approximates the prior of δ_j. V rotates δ/ω.
        sigma, scale: the typical σ and τ, or their known values.
    """

    directions: FlatDirections
    widths: Array
    V: Array
    scale_map: ScaleMap
    sigma: float
    scale: float

    @property
    def size(self) -> int:
        return N_SCALE + len(self.directions.flat)

    @property
    def target_accept(self) -> float:
        """With few rows, the density of log σ has a steep side, which needs shorter steps."""
        return 0.9 if self.scale_map.first.sigma_step > 0.25 else 0.8

    def point(self, u: Any, xp: Any = np) -> Point:
        directions, scale_map, (q, k) = self.directions, self.scale_map, self.V.shape
        log_sigma, log_scale, log_kappa = scale_map.log_scales(u, xp)
        sigma, scale = self.sigma * xp.exp(log_sigma), self.scale * xp.exp(log_scale)
        standard, noise = u[..., N_SCALE : N_SCALE + q], u[..., N_SCALE + q : self.size]
        correction = scale_map.auxiliary(u, u[..., self.size :], log_sigma, log_scale, xp)
        correction += q * log_kappa[..., 0] + (self.size - N_SCALE - q) * log_sigma[..., 0]
        if k:
            a = standard @ self.V
            identified, log_jacobian = scale_map.identified(a, log_sigma, log_kappa, xp)
            standard = identified @ self.V.T + (standard - a @ self.V.T if k < q else 0.0)
            correction += log_jacobian
        delta = (scale * sigma if scale_map.constants.relative else scale) * self.widths * standard
        beta = directions.coefficients(delta, sigma * noise, xp)
        return Point(beta, {SIGMA: sigma[..., 0], SCALE: scale[..., 0]}, correction)


def skewed(u: Any, skews: Array, xp: Any) -> tuple[Any, Any]:
    """u + skew·(√(1 + u²) − 1), which stretches a log scale's steep side; and its log Jacobian."""
    length = xp.sqrt(1 + u**2)
    return u + skews * (length - 1), xp.log1p(skews * u / length).sum(axis=-1)


def fitted_skews(left: Array, right: Array) -> Array:
    """From the distances either side of the mode at which the density has fallen as at 3 sds."""
    return np.clip(1.4 * (right - left) / (right + left), -0.8, 0.8)

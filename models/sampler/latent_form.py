"""The fast form of any scale mixture: δ_j ~ N(0, 1/(1/κ²λ_j² + 1/c_j²)), given a local scale λ_j.

NUTS moves in log σ, log τ and each log λ_j. Given those, δ is Gaussian, and its coordinates are
whitened exactly, which leaves no funnel. So each block may have its own multiplier, and a gradient
costs O(p·rank²).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import LOCAL_SCALE, SCALE, SIGMA
from twinreg.problem.priors.scales import LogDensityForm
from twinreg.problem.problem import Problem

from .coordinates import Point
from .flat_directions import FlatDirections
from .likelihood import Inputs, in_units, log_density_of

_BLOCK_CELLS = 1 << 21
# This form is slow to compile, so all small models share one size.
_MIN_SIZE = 64
# A log(κ/c) that stands for no slab.
_NO_SLAB = -150.0


class Layout(NamedTuple):
    """The model in units of a typical σ and τ. Vectors have an entry for each δ_j.

    Attributes:
        design, target: those of `FlatDirections`, in units of σ and of each multiplier.
        steps: how far a unit of u[0] and of u[1] moves log σ and log τ; 0 for a known one.
        mixed: 1 where δ_j has a local scale, and 0 where it is Gaussian.
        log_local: a typical log λ_j.
        powers: of σ and τ in the multiplier κ_j, as two rows.
        log_ratio, ratio_powers: log(κ_j/c_j), and likewise its powers.
    """

    design: Any
    target: Any
    steps: Any
    mixed: Any
    log_local: Any
    powers: Any
    log_ratio: Any
    ratio_powers: Any

    def unpack(self, u: Any, xp: Any) -> tuple[Any, Any, Any, Any]:
        """(log σ, log τ), and each log λ_j, log(κ_j/c_j) and log prior sd."""
        logs, log_local = self.steps * u[..., :2], u[..., 2 : 2 + self.mixed.shape[0]]
        log_local, log_ratio = log_local + self.log_local, self.log_ratio + logs @ self.ratio_powers
        bounded = log_local - xp.logaddexp(0.0, 2 * (log_local + log_ratio)) / 2
        return logs, log_local, log_ratio, logs @ self.powers + self.mixed * bounded

    def factor(self, logs: Any, log_sds: Any, xp: Any) -> tuple[Any, Any]:
        """B = design·diag(sds)/σ, and L, where target/σ ~ N(0, LLᵀ) for LLᵀ = I + BBᵀ."""
        B = self.design * xp.exp(log_sds - logs[..., :1])[..., None, :]
        return B, xp.linalg.cholesky(xp.eye(self.target.shape[0]) + B @ B.mT)

    def auxiliary(self, u: Any, xp: Any) -> Any:
        """The log density of the coordinates of known scales and of Gaussians' λ, all N(0, 1)."""
        unused = xp.concatenate([1 - xp.sign(self.steps), 1 - self.mixed])
        return -(u[..., : unused.shape[0]] ** 2 @ unused) / 2


class LatentForm(ABC):
    """A family's subclass gives the density of its local scales.

    Attributes:
        keeps_local_scales: whether the textbook model has them as variables.
    """

    keeps_local_scales = False

    @abstractmethod
    def log_prior(self, log_local: Any, log_ratio: Any) -> Any:
        """log p(log λ) up to a constant, given log(κ/c), for PyTensor's symbols."""

    def log_conditional(self, log_local: Any, xi: Any, xp: Any) -> Any:
        """log p(log λ | ξ), if the textbook model integrates λ out."""
        return 0.0 * xi

    def coordinates(self, problem: Problem) -> "LatentCoordinates":
        directions = FlatDirections.of(problem.unscaled)
        sigma, scale, sizes = _typical(problem, directions)
        blocks = [problem.block_of(j) for j in directions.prior.columns]
        powers = np.array(
            [[name in b.scale_names for b in blocks] for name in (SIGMA, SCALE)], float
        )
        units = np.exp(np.log([sigma, scale]) @ powers)
        slopes, mixed = problem.slopes, np.isin(directions.prior.columns, problem.slopes.columns)
        log_ratio, ratio_powers = np.full(len(blocks), _NO_SLAB), np.zeros_like(powers)
        if slopes.slab:
            log_ratio[mixed] = np.log(slopes.slab_precision({SIGMA: sigma, SCALE: scale})) / 2
            ratio_powers = mixed * (powers - [[SIGMA in slopes.slab.scale_names], [0]])
        local = np.where(mixed, np.maximum(sizes / units, 1.0), 1.0)
        padding = (0, int(not len(directions.target)))  # So that there is at least one row.
        design = np.pad(directions.design * units / sigma, (padding, (0, 0)))
        target = np.pad(directions.target / sigma, padding)
        # With rows in decreasing order of size, the Cholesky factor of I + BBᵀ is accurate.
        rotation = linalg.qr(design * local, pivoting=True)[0]
        sigma_step = (1 + 2 * problem.residual_df) ** -0.5
        steps = np.array([sigma_step * (not problem.sigma.known), 1.0 - problem.scale.known])
        layout = Layout(
            *(rotation.T @ design, target @ rotation, steps, 1.0 * mixed, np.log(local)),
            *(powers, log_ratio, ratio_powers),
        )
        return LatentCoordinates(self, directions, layout, sigma, scale, units)

    def fast_data(self, problem: Problem, coordinates: "LatentCoordinates") -> Inputs:
        numbers = [problem.system.rss / coordinates.sigma**2, problem.marginal_df]
        numbers += in_units(problem.sigma, coordinates.sigma)
        numbers += in_units(problem.scale, coordinates.scale)
        return coordinates.layout._asdict() | {"numbers": np.array(numbers, float)}

    def fast_model(self, data: Inputs, size: int) -> pm.Model:
        with pm.Model() as model:
            layout = Layout(*(pm.Data(name, data[name]) for name in Layout._fields))
            numbers, u = pm.Data("numbers", data["numbers"]), pm.Flat("u", shape=size)
            rss, df, *forms = (numbers[i] for i in range(len(data["numbers"])))
            logs, log_local, log_ratio, log_sds = layout.unpack(u, pt)
            L = layout.factor(logs, log_sds, pt)[1]
            whitened = pt.linalg.solve_triangular(L, layout.target, lower=True, b_ndim=1)
            squares = (rss + pt.sum(whitened**2)) * pt.exp(-2 * logs[0])
            pm.Potential("y", -df * logs[0] - pt.sum(pt.log(pt.diagonal(L))) - squares / 2)
            pm.Potential(SIGMA, log_density_of(LogDensityForm(*forms[:5]), logs[0]))
            pm.Potential(SCALE, log_density_of(LogDensityForm(*forms[5:]), logs[1]))
            pm.Potential(LOCAL_SCALE, layout.mixed @ self.log_prior(log_local, log_ratio))
            whitened_rest = pt.sum(u[2 + layout.mixed.shape[0] :] ** 2)
            pm.Potential("coordinates", layout.auxiliary(u, pt) - whitened_rest / 2)
        return model

    def unrotate(self, coordinates: "LatentCoordinates", u: Array) -> Array:
        """The fast model's draws are already in these coordinates."""
        return u


@dataclass(frozen=True, eq=False)
class LatentCoordinates:
    """u holds σ and τ, then each λ_j, each δ_j and each flat coefficient.

    Attributes:
        sigma, scale, units: the typical σ and τ, and each multiplier there.
    """

    form: LatentForm
    directions: FlatDirections
    layout: Layout
    sigma: float
    scale: float
    units: Array
    target_accept: float = 0.95

    @property
    def size(self) -> int:
        """Any beyond those used are N(0, 1)."""
        return max(self._used, _MIN_SIZE)

    @property
    def _used(self) -> int:
        return 2 + len(self.units) + len(self.directions.flat)

    def point(self, u: Any, xp: Any = np) -> Point:
        layout, q = self.layout, len(self.units)
        logs, log_local, _, log_sds = layout.unpack(u, xp)
        inputs = logs, log_sds, u[..., 2 + q : 2 + 2 * q]
        if u.ndim == 1:
            standard, log_det = self._conditional(*inputs, xp)
        else:  # A few draws at a time, since each has its own matrices.
            count = min(len(u), 1 + len(u) * layout.design.size // _BLOCK_CELLS)
            blocks = zip(*(np.array_split(part, count) for part in inputs), strict=True)
            parts = [self._conditional(a, b, c, np) for a, b, c in blocks]
            standard, log_det = map(np.concatenate, zip(*parts, strict=True))
        sigma, scale = self.sigma * xp.exp(logs[..., 0]), self.scale * xp.exp(logs[..., 1])
        noise = sigma[..., None] * u[..., 2 + 2 * q : self._used]
        beta = self.directions.coefficients(self.units * xp.exp(log_sds) * standard, noise, xp)

        xi = xp.exp(log_sds - logs @ layout.powers) * standard
        correction = layout.auxiliary(u, xp) - xp.sum(u[..., self._used :] ** 2, axis=-1) / 2
        correction += xp.sum(log_sds, axis=-1) - log_det + (self._used - 2 - 2 * q) * logs[..., 0]
        correction += self.form.log_conditional(log_local, xi, xp) @ layout.mixed
        scales = {SIGMA: sigma, SCALE: scale}
        if self.form.keeps_local_scales:
            scales[LOCAL_SCALE] = xp.exp(log_local[..., np.flatnonzero(layout.mixed)])
        return Point(beta, scales, correction)

    def _conditional(self, logs: Any, log_sds: Any, white: Any, xp: Any) -> tuple[Any, Any]:
        """δ over its prior sds, and minus the log Jacobian of the map to it from `white`.

        Its covariance I − Bᵀ(LLᵀ)⁻¹B has the square root I − BᵀL⁻ᵀ(L + I)⁻¹B, of determinant 1/|L|.
        """
        B, L = self.layout.factor(logs, log_sds, xp)
        white, solve = white[..., None], xp.linalg.solve
        target = (self.layout.target * xp.exp(-logs[..., :1]))[..., None]
        inner = solve(L, target) - solve(L + np.eye(len(self.layout.target)), B @ white)
        log_det = xp.sum(xp.log(xp.diagonal(L, axis1=-2, axis2=-1)), axis=-1)
        return (white + B.mT @ solve(L.mT, inner))[..., 0], log_det


def _typical(problem: Problem, directions: FlatDirections) -> tuple[float, float, Array]:
    """Rough values of σ and τ, and of each |δ_j| from least squares."""
    design, target, system = directions.design, directions.target, problem.system
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = math.inf
    sizes = np.abs(np.linalg.lstsq(design / lengths, target)[0]) / lengths
    variance = float(system.rss + target @ target) / max(problem.marginal_df, 1) / 4
    if not system.exact:
        variance = system.rss / problem.residual_df
    sigma = problem.sigma.typical if problem.sigma.known or not variance else math.sqrt(variance)
    scale = problem.scale.typical
    for block in problem.proper_blocks:
        own = np.median(sizes[np.isin(directions.prior.columns, block.columns)])
        if SCALE in block.scale_names and own and not problem.scale.known:
            scale = math.sqrt(scale * own / sigma**block.relative)
    return sigma, scale, sizes

"""A problem with one scale mixture, and its conjugate coefficients integrated out."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA, Block, Scales
from twinreg.problem.priors.gaussian import GAUSSIAN
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.priors.shapes import Shape, block_diagonal
from twinreg.problem.problem import Problem
from twinreg.problem.stats.system import LeastSquaresSystem

from ..linear_algebra import project_out

# An empty column's likelihood is as flat as one of this width, to rounding.
FLAT_WIDTH = 1e20


@dataclass(frozen=True, eq=False)
class Reduced:
    """p(y | x, σ) = exp(log_constant) σ^(−df) exp(−(‖z − Ax‖² + rss)/2σ²), x_j = κξ_j.

    The coefficients are β[shrunk] = mean + Lx and β[free] = fit − coupling·x + σ·noise·e,
    where e is standard normal.

    Attributes:
        A: (k, q), of full row rank. Its rows come from a pivoted QR and so fall in size, which
            lets Cholesky factor I + A·diag·Aᵀ accurately whatever the columns' units.
        blocks: those of x. The last is the scale mixture. Any before it are Gaussian, with a width
            that is no known multiple of σ, and may have another multiplier in place of κ.
    """

    problem: Problem
    A: Array
    z: Array
    rss: float
    df: int
    log_constant: float
    blocks: tuple[Block, ...]
    shrunk: np.ndarray
    mean: Array
    shape: Shape
    free: np.ndarray
    fit: Array
    coupling: Array
    noise: Array

    @property
    def priors(self) -> tuple[ScalePrior, ScalePrior]:
        """The priors of σ and τ."""
        return self.problem.sigma, self.problem.scale

    @property
    def widths(self) -> Array:
        return self.shape.widths

    @property
    def relative(self) -> bool:
        """Whether κ = τσ. Otherwise κ = τ."""
        return self._scaled_block.relative

    @property
    def _scaled_block(self) -> Block:
        """The block whose multiplier is κ."""
        return next((b for b in self.blocks if SCALE in b.scale_names), self.blocks[-1])

    @property
    def n_gaussian(self) -> int:
        """How many leading x_j are Gaussian."""
        return sum(map(len, self.blocks[:-1]))

    @cached_property
    def powers(self) -> np.ndarray:
        """For each x_j, the powers of σ and κ in its multiplier."""
        rows = [
            (0, 1) if block is self._scaled_block else (int(block.relative), 0)
            for block in self.blocks
        ]
        return np.repeat(rows, list(map(len, self.blocks)), axis=0)

    @cached_property
    def inverse_slabs(self) -> Array:
        """1/c_j, where the slab of x_j is c_j·σ^slab_power, and 0 for no slab."""
        block = self.blocks[-1]
        inverse = block.shape.widths / (block.slab.widths if block.slab else np.inf)
        return np.pad(inverse, (self.n_gaussian, 0))

    @property
    def slab_power(self) -> int:
        slab = self.blocks[-1].slab
        return int(slab is not None and SIGMA in slab.scale_names)

    @property
    def proportional(self) -> bool:
        """Whether the unknown scales leave the ratios of the prior's widths as they are."""
        kappa_varies = self.unknown[1] or (self.unknown[0] and self.relative)
        return not (self.blocks[-1].slab or (self.n_gaussian and kappa_varies))

    def multipliers(self, points: Array) -> Array:
        """Of each x_j, at points (log σ, log κ) along the last axis."""
        return np.exp(points @ self.powers.T)

    def slab_precisions(self, points: Array) -> Array:
        """Each ρ_j, likewise."""
        log_ratio = points @ (self.powers[-1] - [self.slab_power, 0])
        return (np.exp(log_ratio)[..., None] * self.inverse_slabs) ** 2

    def prior_sds(self, points: Array, v: Array) -> Array:
        """Of each x_j given the latent variances, likewise."""
        standard = 1 / np.sqrt(1 / v + self.slab_precisions(points))
        standard[..., : self.n_gaussian] = 1.0
        return self.multipliers(points) * standard

    def point_at(self, scales: Scales) -> Array:
        return self.points(np.log([scales[SIGMA], scales.get(SCALE, 1.0)]))

    @property
    def unknown(self) -> np.ndarray:
        """Whether each of σ and τ is unknown."""
        return np.array([not prior.known for prior in self.priors])

    def log_scales(self, points: Array) -> Array:
        """(log σ, log τ) from points (log σ, log κ)."""
        return points - points[..., :1] * [0, self.relative]

    def points(self, log_scales: Array) -> Array:
        """(log σ, log κ) from (log σ, log τ)."""
        return log_scales + log_scales[..., :1] * [0, self.relative]

    def log_prior(self, log_scales: Array) -> Array:
        """The log density of the unknown ones of (log σ, log τ)."""
        total = np.zeros(log_scales.shape[:-1])
        for i in np.flatnonzero(self.unknown):
            total += self.priors[i].log_density_of_log(log_scales[..., i])
        return total

    @property
    def extreme_sigmas(self) -> Array:
        """Rough estimates of σ: at the least-squares x, and at x = 0."""
        sigma, total = self.problem.sigma, float(self.rss + self.z @ self.z)
        if sigma.known or not total:
            return np.full(2, sigma.typical if sigma.proper else 1.0)
        whole, df = total / max(1, self.df), self.df - len(self.z)
        return np.sqrt([self.rss / df if df > 0 and self.rss else whole / 100, whole])

    @cached_property
    def least_squares(self) -> Array:
        """A least-squares x: if not unique, the one of minimum norm for unit-length columns."""
        return self._unit_solve(self.z) / self.lengths

    @cached_property
    def lengths(self) -> Array:
        """The length of each column of A, and inf for an empty one."""
        lengths = np.linalg.norm(self.A, axis=0)
        return np.where(lengths > 0, lengths, np.inf)

    @cached_property
    def _row_space(self) -> tuple[Array, Array]:
        return np.linalg.qr((self.A / self.lengths).T)

    def _unit_solve(self, z: Array) -> Array:
        if not self.A.any():
            return np.zeros(self.A.shape[1])
        basis, triangle = self._row_space
        return basis @ linalg.solve_triangular(triangle, z, trans="T", check_finite=False)

    def unidentified(self, loadings: Array | None = None) -> np.ndarray:
        """Which combinations of x (by default, which x_j) the data leave undetermined."""
        basis, empty = self._row_space[0], np.isinf(self.lengths)
        if loadings is None:
            return empty | (1 - np.sum(basis**2, axis=1) > 1e-13 * len(basis))
        scaled = loadings / self.lengths
        outside = np.linalg.norm(scaled - scaled @ basis @ basis.T, axis=1)
        return (outside > 1e-7 * np.linalg.norm(scaled, axis=1)) | loadings[:, empty].any(axis=1)

    def combination_terms(self, C: Array) -> tuple[Array, Array, Array]:
        """For each row c, the terms of cᵀβ = base + loadingsᵀx + σ·width·e."""
        shrunk, free = C[:, self.shrunk], C[:, self.free]
        base = shrunk @ self.mean + free @ self.fit
        loadings = self.shape.loadings(shrunk) - free @ self.coupling
        return base, loadings, np.linalg.norm(free @ self.noise, axis=1)

    def join(self, shrunk: Array, free: Array) -> Array:
        """One array over all the coefficients, along the last axis."""
        joined, columns = np.concatenate([free, shrunk], axis=-1), np.r_[self.free, self.shrunk]
        return joined if (np.diff(columns) > 0).all() else joined[..., np.argsort(columns)]

    def change(self, x: Array) -> Array:
        """The change in E[β | x] for a given change in x."""
        return self.join(self.shape.apply(x), x @ -self.coupling.T)

    def coefficients(self, x: Array) -> Array:
        """E[β | x]."""
        beta = self.change(x)
        beta += self.join(self.mean, self.fit)
        return beta

    def draw_coefficients(
        self, x: Array, sigma: Array, rng: np.random.Generator, relaxation: float = 0.0
    ) -> Array:
        """β given each x and σ, by chain and draw. With `relaxation`, e is a moving average."""
        beta = self.coefficients(x)
        normal = rng.standard_normal((*sigma.shape, len(self.free)))
        if relaxation:
            normal = (normal + relaxation * np.roll(normal, 1, axis=1)) / math.hypot(1, relaxation)
        beta[..., self.free] += sigma[..., None] * (normal @ self.noise.T)
        return beta


def reduce(problem: Problem) -> Reduced:
    """Project out the coefficients whose prior is flat, or Gaussian with a width in units of σ."""
    problem.require_families(GAUSSIAN, problem.family)
    stats, system, sigma = problem.stats, problem.system, problem.sigma
    table, rounding = np.column_stack(problem.compressed_rows()), system.rounding
    if problem.has_intercept:
        rounding = np.append(np.finfo(float).eps * table[0, 0], rounding)
    rss, rows, log_constant = system.rss, stats.n, stats.sum_log_weights / 2
    gaussian = []
    for block in (block for block in problem.blocks if block.family == GAUSSIAN):
        if (sigma.known or block.relative) and SCALE not in block.scale_names:
            # Each prior acts as one more observation.
            factor = 1.0 if block.relative else sigma.typical
            weights = factor * block.shape.solve(np.eye(len(block))).T
            extra = np.zeros((len(block), table.shape[1]))
            extra[:, block.columns], extra[:, -1] = weights, weights @ block.mean
            # Householder QR is more accurate with the larger rows first.
            larger = np.abs(weights).max() > np.abs(table[:, block.columns]).max()
            table = np.vstack([extra, table] if larger else [table, extra])
            rows += len(block)
            log_constant += len(block) * math.log(factor) - block.shape.log_det
        else:
            gaussian.append(block)

    blocks = (*gaussian, problem.slopes)
    shrunk = np.concatenate([block.columns for block in blocks])
    shape = block_diagonal([block.shape for block in blocks])
    free = np.setdiff1d(np.arange(len(problem.coef_names)), shrunk)
    mean = problem.prior_mean[shrunk]
    table[:, -1] -= table[:, shrunk] @ mean
    triangle, fit, rest = project_out(table[:, free], table[:, np.append(shrunk, -1)])
    A, z = rest[:, :-1], rest[:, -1]
    # Projecting out more than a flat intercept may lower the rank.
    if len(problem.blocks) > 1 + problem.flat_intercept:
        A = np.where(np.linalg.norm(A, axis=0) > rounding[shrunk], A, 0.0)
        left = LeastSquaresSystem.reduce(np.column_stack([A, z]), rounding[np.append(shrunk, -1)])
        A, z, rss = left.R, left.z, rss + left.rss
    A, z = graded(shape.loadings(A), z)
    rows -= len(free)
    log_constant -= np.log(np.abs(np.diag(triangle))).sum() + rows * math.log(math.tau) / 2
    return Reduced(
        problem=problem,
        A=A,
        z=z,
        rss=rss,
        df=rows,
        log_constant=float(log_constant),
        blocks=blocks,
        shrunk=shrunk,
        mean=mean,
        shape=shape,
        free=free,
        fit=fit[:, -1],
        coupling=shape.loadings(fit[:, :-1]),
        noise=triangular_inverse(triangle),
    )


def graded(A: Array, z: Array) -> tuple[Array, Array]:
    """The same system rotated by a pivoted QR, so that its rows decrease in size."""
    if not len(A):  # One row of zeros changes nothing, and avoids empty matrices.
        return np.zeros((1, A.shape[1])), np.zeros(1)
    rotation, triangle, order = linalg.qr(A, mode="economic", pivoting=True, check_finite=False)
    return triangle[:, np.argsort(order)], z @ rotation

"""A Laplace Problem with every coefficient that is Gaussian, given the rest, integrated out."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.priors.coefficients import Normal
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.problem import Problem
from twinreg.problem.stats.system import LeastSquaresSystem


@dataclass(frozen=True, eq=False)
class Reduced:
    """p(y | x, σ) = exp(log_constant) σ^(−rows) exp(−(‖z − Ax‖² + rss)/2σ²), x_j ~ Laplace(κ).

    The coefficients are β[shrunk] = shift + root·x and β[free] = fit − pull·x + σ·noise·e, where
    e is standard normal.

    Attributes:
        A: (k, q), of full row rank. Its rows come from a pivoted QR and so fall in size, which
            lets Cholesky factor I + A·diag·Aᵀ accurately whatever the columns' units.
        gaussians: 1 if x₀ is standard normal instead, else 0. It is then a Normal intercept whose
            width is no known multiple of σ.
    """

    problem: Problem
    A: Array
    z: Array
    rss: float
    rows: int
    log_constant: float
    gaussians: int
    shrunk: np.ndarray
    shift: Array
    root: Array
    free: np.ndarray
    fit: Array
    pull: Array
    noise: Array

    @property
    def priors(self) -> tuple[Any, Any]:
        """For σ and for τ, a number or a prior."""
        return self.problem.sigma, self.problem.prior.scale

    @property
    def unknown(self) -> np.ndarray:
        """Whether each of σ and τ has a prior."""
        return np.array([isinstance(prior, ScalePrior) for prior in self.priors])

    def log_scales(self, points: Array) -> Array:
        """(log σ, log τ) from points (log σ, log κ)."""
        return points - points[..., :1] * [0, self.problem.prior.relative]

    def points(self, log_scales: Array) -> Array:
        """(log σ, log κ) from (log σ, log τ)."""
        return log_scales + log_scales[..., :1] * [0, self.problem.prior.relative]

    def log_prior(self, log_scales: Array) -> Array:
        """The log density of the unknown ones of (log σ, log τ)."""
        total = np.zeros(log_scales.shape[:-1])
        for i in np.flatnonzero(self.unknown):
            total += self.priors[i].log_density_of_log(log_scales[..., i])
        return total

    @property
    def extreme_sigmas(self) -> Array:
        """Roughly σ if least squares is right, and σ if x is zero."""
        sigma, total = self.problem.sigma, float(self.rss + self.z @ self.z)
        if not isinstance(sigma, ScalePrior) or not total:
            return np.full(2, getattr(sigma, "typical", sigma) or 1.0)
        whole, spare = total / max(1, self.rows), self.rows - len(self.z)
        return np.sqrt([self.rss / spare if spare > 0 and self.rss else whole / 100, whole])

    @cached_property
    def least_squares(self) -> Array:
        """An x that fits best: the shortest on columns of length 1, where there are many."""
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

    def unseen(self, loadings: Array | None = None) -> np.ndarray:
        """Which combinations of x (by default, which x_j) the data leave undetermined."""
        basis, empty = self._row_space[0], np.isinf(self.lengths)
        if loadings is None:
            return empty | (1 - np.sum(basis**2, axis=1) > 1e-13 * len(basis))
        scaled = loadings / self.lengths
        outside = np.linalg.norm(scaled - scaled @ basis @ basis.T, axis=1)
        return (outside > 1e-7 * np.linalg.norm(scaled, axis=1)) | loadings[:, empty].any(axis=1)

    def along(self, H: Array) -> tuple[Array, Array, Array]:
        """For each row h, the terms of hᵀβ = base + loadingsᵀx + σ·width·e."""
        shrunk, free = H[:, self.shrunk], H[:, self.free]
        base = shrunk @ self.shift + free @ self.fit
        loadings = shrunk * self.root - free @ self.pull
        return base, loadings, np.linalg.norm(free @ self.noise, axis=1)

    def join(self, shrunk: Array, free: Array) -> Array:
        """One array over all the coefficients, along the last axis."""
        joined = np.empty((*shrunk.shape[:-1], len(self.shrunk) + len(self.free)))
        joined[..., self.shrunk], joined[..., self.free] = shrunk, free
        return joined

    def change(self, x: Array) -> Array:
        """The change in E[β | x] that a change in x brings."""
        return self.join(x * self.root, -x @ self.pull.T)

    def coefficients(self, x: Array) -> Array:
        """E[β | x]."""
        return self.join(self.shift, self.fit) + self.change(x)

    def draw_coefficients(self, x: Array, sigma: Array, rng: np.random.Generator) -> Array:
        """β given each x and σ."""
        beta = self.coefficients(x)
        normal = rng.standard_normal((*sigma.shape, len(self.free)))
        beta[..., self.free] += sigma[..., None] * (normal @ self.noise.T)
        return beta


def reduce(problem: Problem) -> Reduced:
    """Project the flat columns and the intercept out of the least-squares problem."""
    stats, system, intercept = problem.stats, problem.system, problem.intercept
    table = np.column_stack([system.R, system.z])
    root, rounding, rss, rows = problem.prior.root, system.rounding, system.rss, stats.n
    log_constant, gaussians, centre = stats.sum_log_weights / 2, 0, 0.0
    if problem.has_intercept:
        means = math.sqrt(stats.total_weight) * np.r_[1.0, stats.x_mean, stats.y_mean]
        table = np.vstack([means, np.column_stack([np.zeros(len(table)), table])])
        root, rounding = np.r_[np.inf, root], np.r_[np.finfo(float).eps * means[0], rounding]
    if isinstance(intercept, Normal):
        if isinstance(problem.sigma, ScalePrior) and not problem.prior.relative:
            root[0], gaussians, centre = intercept.sd, 1, intercept.mean
            table[0, -1] -= table[0, 0] * centre
        else:  # The prior is worth one more row.
            weight = (1.0 if problem.prior.relative else problem.sigma) / intercept.sd
            row = weight * np.r_[1.0, np.zeros(stats.p), intercept.mean]
            table = np.vstack([row, table] if weight > table[0, 0] else [table, row])
            rows, log_constant = rows + 1, log_constant + math.log(weight)

    free, shrunk = np.flatnonzero(np.isinf(root)), np.flatnonzero(np.isfinite(root))
    count, rest = len(free), table[:, np.append(shrunk, -1)]
    rotation, triangle = np.linalg.qr(table[:, free], mode="complete")
    top, rest = np.split(rotation.T @ rest, [count])
    noise = linalg.solve_triangular(triangle[:count], np.eye(count))
    A, z = rest[:, :-1], rest[:, -1]
    if problem.prior.flat.any() or isinstance(intercept, Normal):
        A = np.where(np.linalg.norm(A, axis=0) > rounding[shrunk], A, 0.0)
        left = LeastSquaresSystem.reduce(np.column_stack([A, z]), rounding[np.append(shrunk, -1)])
        A, z, rss = left.R, left.z, rss + left.rss
    A, z = _graded(A * root[shrunk], z)
    log_constant += np.log(np.abs(np.diag(noise))).sum() - (rows - count) * math.log(math.tau) / 2
    return Reduced(
        problem=problem,
        A=A,
        z=z,
        rss=rss,
        rows=rows - count,
        log_constant=float(log_constant),
        gaussians=gaussians,
        shrunk=shrunk,
        shift=np.where(shrunk == 0, centre, 0.0),
        root=root[shrunk],
        free=free,
        fit=noise @ top[:, -1],
        pull=noise @ top[:, :-1] * root[shrunk],
        noise=noise,
    )


def _graded(A: Array, z: Array) -> tuple[Array, Array]:
    if not len(A):  # One empty row changes nothing, and spares every matrix a size of 0.
        return np.zeros((1, A.shape[1])), np.zeros(1)
    rotation, triangle, order = linalg.qr(A, mode="economic", pivoting=True, check_finite=False)
    return triangle[:, np.argsort(order)], z @ rotation

"""The conditional posterior where the blocks of the prior have different multipliers.

With the flat columns projected out and β = mean + Lξ, the data say u ~ N(Gξ, σ²), and the prior
says ξ_j ~ N(0, κ_j²). That is least squares on G stacked under diag(σ/κ_j), solved by QR.

One block, the one with the scale τ, is left out of the diagonal. What the QR factor leaves of its
columns is a problem with one multiplier, as in `SVDForm`. So each σ costs one factor and one SVD,
and each τ beside it only O(p).
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA, Scales
from twinreg.problem.priors.gaussian import GAUSSIAN
from twinreg.problem.problem import Problem

from ..linear_algebra import differ_in_size, jacobi_svd
from .conditional import Conditional, Moments, RowDiagnostics
from .svd_form import SVDForm

_LAPACK_BLOCK = 16


class _Factor(NamedTuple):
    """The problem at one value of the scales other than τ.

    Attributes:
        log_det: Σ log(R_jj κ_j/σ), over the triangle R of the other blocks.
        d, u: with those blocks integrated out, u_i ~ N(d_i γ_i, σ²), where γ rotates τ's block.
        whitener: the map from the data to this u.
        offset, basis, other: ξ = offset + basis·γ + σ·other·e, with e standard normal.
    """

    log_det: float
    d: Array
    u: Array
    whitener: Array = np.empty(0)
    offset: Array = np.empty(0)
    basis: Array = np.empty(0)
    other: Array = np.empty(0)


class QRForm(Conditional):
    """For any Gaussian blocks, unless the posterior is the limit σ → 0.

    For each ξ_j, `_block` says which proper block it is in, and `_in_svd` whether that is τ's.
    `_rank` is how many directions of τ's block the data identify.
    """

    def __init__(self, problem: Problem) -> None:
        problem.require_families(GAUSSIAN)
        self.problem, self._unscaled = problem, SVDForm(problem.unscaled)
        self.directions, self._prior = self._unscaled.directions, problem.unscaled.merged_prior
        blocks = problem.proper_blocks
        self._block = np.array([blocks.index(problem.block_of(j)) for j in self._prior.columns])
        self._in_svd = np.array([SCALE in block.scale_names for block in blocks])[self._block]
        self._flat_or_in_svd = problem.flat.copy()
        self._flat_or_in_svd[self._prior.columns] = self._in_svd
        self._rank = problem.span(self._flat_or_in_svd).rank - int(problem.flat.sum())
        # A last row of zeros keeps LAPACK from an empty matrix.
        self._G = np.pad(self.directions.rotated_design, ((0, 1), (0, 0)))
        self._u = np.append(self.directions.u, 0.0)
        self._factors: dict[tuple[bytes, bool], _Factor] = {}

    def _ridges(self, theta: Scales) -> Array:
        """σ/κ, as (θ, block)."""
        return np.column_stack(
            [theta[SIGMA] / block.multiplier(theta) for block in self.problem.proper_blocks]
        )

    def _runs(
        self, theta: Scales, whole: bool = True
    ) -> Iterator[tuple[slice, _Factor, Array, Array]]:
        """For each run of θ that shares a factor: its slice, the factor, σ and τ's σ/κ."""
        ridges, sigma = self._ridges(theta), theta[SIGMA]
        has_scale = np.zeros(ridges.shape[1], bool)
        has_scale[self._block] = self._in_svd
        ridge = ridges[:, has_scale] if has_scale.any() else np.ones((len(sigma), 1))
        ridges[:, has_scale] = 0.0
        starts = [0, *1 + np.flatnonzero((ridges[1:] != ridges[:-1]).any(axis=1))]
        for start, end in zip(starts, [*starts[1:], len(sigma)], strict=True):
            if (key := (ridges[start].tobytes(), whole)) not in self._factors:
                self._factors[key] = self._factor(ridges[start, self._block[~self._in_svd]], whole)
            run = slice(start, end)
            yield run, self._factors[key], sigma[run, None], ridge[run]

    def _factor(self, ridge: Array, whole: bool) -> _Factor:
        """At this σ/κ of the other blocks. Unless `whole`, it has only what the evidence needs."""
        G, in_svd, q = self._G, self._in_svd, int(self._in_svd.sum())
        rest = np.column_stack([G[:, in_svd], self._u, np.eye(len(G), whole * len(G))])
        size = min(_LAPACK_BLOCK, len(ridge))
        R, *reflections, _ = lapack.dtpqrt(0, size, np.diag(ridge), G[:, ~in_svd])
        top = np.zeros((len(ridge), rest.shape[1]))
        top, rest, _ = lapack.dtpmqrt(0, *reflections, top, rest, trans="T")
        A, full = rest[:, :q], whole or len(G) > q
        U, singular, Vt = jacobi_svd(A, full) if differ_in_size(A) else np.linalg.svd(A, full)
        d, u = np.zeros((2, max(len(G), q)))
        d[: self._rank], u[: len(G)] = singular[: self._rank], rest[:, q] @ U
        log_det = float(np.log(np.abs(np.diag(R)) / ridge).sum())
        if not whole:
            return _Factor(log_det, d, u)
        found = np.zeros((len(in_svd), len(in_svd) + 1))
        found[in_svd, :q] = Vt.T
        found[~in_svd] = linalg.solve_triangular(
            R, np.column_stack([-top[:, :q] @ Vt.T, top[:, q], np.eye(len(R))]), check_finite=False
        )
        whitener = U.T @ rest[:, q + 1 : -1]
        return _Factor(log_det, d, u, whitener, found[:, q], found[:, :q], found[:, q + 1 :])

    @np.errstate(over="ignore")
    def log_evidence(self, theta: Scales) -> Array:
        """From u_i ~ N(0, σ² + κ²d_i²), the triangle, and the residuals."""
        sigma, r = theta[SIGMA], self._rank
        log_det, squares = np.empty((2, len(sigma)))
        for run, factor, _, ridge in self._runs(theta, whole=False):
            inflation = 1 + np.minimum(factor.d[:r] / ridge, 1e150) ** 2
            log_det[run] = factor.log_det + np.log(inflation).sum(axis=1) / 2
            squares[run] = (1 / inflation) @ factor.u[:r] ** 2 + factor.u[r:] @ factor.u[r:]
        misfit = np.minimum((squares + self.directions.rss) / sigma / sigma, 1e280)
        constant = self.directions.log_constant
        return constant - self.problem.marginal_df * np.log(sigma) - log_det - misfit / 2

    def log_scale_estimates(self, sigma: float) -> tuple[Array, Array]:
        """For each direction of τ's block, the log τ at which κd is σ, and max(σ, |u|)."""
        theta = {SIGMA: np.array([sigma]), SCALE: np.ones(1)}
        _, factor, _, ridge = next(self._runs(theta, whole=False))
        seen = factor.d > 0
        halved = np.log(ridge[0]) - np.log(factor.d[seen])
        return halved, halved + np.log(np.maximum(np.abs(factor.u[seen]), sigma)) - np.log(sigma)

    @staticmethod
    def _shrink(factor: _Factor, sigma: Array, ridge: Array) -> tuple[Array, Array]:
        """The posterior mean and variance of γ, as (θ, direction)."""
        d, u = (x[: factor.basis.shape[1]] for x in (factor.d, factor.u))
        length = np.hypot(d, ridge)
        return d / length * u / length, (sigma / length) ** 2

    def moments(self, theta: Scales, C: Array) -> Moments:
        offset, on_proper, on_flat = self.directions.split(C)
        on_xi, unidentified = self._prior.shape.loadings(on_proper), self._unidentified(C)
        mean, variance = np.empty((2, len(theta[SIGMA]), len(C)))
        for run, factor, sigma, ridge in self._runs(theta):
            loadings, other = on_xi @ factor.basis, on_xi @ factor.other
            loadings[~unidentified, self._rank :] = 0.0  # A huge τ would magnify their rounding.
            means, variances = self._shrink(factor, sigma, ridge)
            mean[run] = offset + on_xi @ factor.offset + means @ loadings.T
            variance[run] = variances @ (loadings**2).T + sigma**2 * np.vecdot(other, other)

        tail, decay = np.full(len(C), np.inf), self.problem.decay
        for block in self.problem.proper_blocks:
            orders = decay.tail(block.scale_names, [SIGMA]), decay.tail(block.scale_names)
            tail[C[:, block.columns].any(axis=1) & (tail > orders[0])] = orders[0]
            if SCALE in block.scale_names:
                tail[unidentified & (tail > orders[1])] = orders[1]
        flat = np.vecdot(on_flat, on_flat)
        return Moments(mean, variance, tail).plus_noise(flat, theta[SIGMA], decay.tail([SIGMA]))

    @cached_property
    def _null_space(self) -> tuple[Array, Array]:
        """The lengths of the flat columns and τ's, and their null space in those units."""
        X = self.problem.compressed_rows()[0][:, self._flat_or_in_svd]
        lengths = np.where(X.any(axis=0), np.linalg.norm(X, axis=0), 1.0)
        return lengths, np.linalg.svd(X / lengths)[2][self._rank + self.problem.flat.sum() :]

    def _unidentified(self, C: Array) -> np.ndarray:
        """Which combinations have a variance that grows without limit in τ."""
        lengths, null_space = self._null_space
        C = C[:, self._flat_or_in_svd] / lengths
        return np.linalg.norm(C @ null_space.T, axis=1) > 1e-9 * np.linalg.norm(C, axis=1)

    def coefficient_moments(self, theta: Scales, which: slice) -> Moments:
        return self.moments(theta, np.eye(len(self.problem.flat))[which])

    def covariance(self, theta: Scales, weights: Array, variance_weights: Array) -> Array:
        identity = np.eye(len(self.problem.flat))
        _, on_proper, on_flat = self.directions.split(identity)
        on_xi, identified = self._prior.shape.loadings(on_proper), ~self._unidentified(identity)
        means = self.moments(theta, identity).mean
        between = (means - weights @ means).T * np.sqrt(weights)
        cov = between @ between.T + variance_weights @ theta[SIGMA] ** 2 * (on_flat @ on_flat.T)
        for run, factor, sigma, ridge in self._runs(theta):
            share = variance_weights[run]
            within = on_xi @ factor.basis * np.sqrt(share @ self._shrink(factor, sigma, ridge)[1])
            within[identified, self._rank :] = 0.0
            other = on_xi @ factor.other
            cov += within @ within.T + share @ sigma**2 * (other @ other.T)
        return cov

    def row_diagnostics(self, theta: Scales, rows: Rows) -> RowDiagnostics:
        """As in `SVDForm`: those of least squares, plus what shrinkage leaves unfitted."""
        U, least = self._unscaled.least_squares_rows(rows)
        slack, residual = np.empty((2, len(theta[SIGMA]), len(rows)))
        r = self._rank
        for run, factor, _, ridge in self._runs(theta):
            whitened, u = factor.whitener @ U.T, factor.u[: len(factor.whitener)]
            unfitted = (ridge / np.hypot(factor.d[:r], ridge)) ** 2
            slack[run] = unfitted @ whitened[:r] ** 2 + (whitened[r:] ** 2).sum(axis=0)
            residual[run] = (unfitted * u[:r]) @ whitened[:r] + u[r:] @ whitened[r:]
        return RowDiagnostics(least.slack + slack.T, least.residual + residual.T, least.rss_share)

    def draw(self, theta: Scales, rng: np.random.Generator) -> Array:
        """No two θ share a factor here, so τ's block joins the diagonal and needs no SVD."""
        sigma, p = theta[SIGMA], len(self._block)
        data = np.linalg.qr(np.column_stack([self._G, self._u]), mode="r")
        xi = sigma[:, None] * rng.standard_normal((len(sigma), p))
        for i, ridges in enumerate(self._ridges(theta)):
            diagonal = np.diag(np.append(ridges[self._block], 0.0))
            R = lapack.dtpqrt(len(data), min(_LAPACK_BLOCK, p), diagonal, data)[0]
            xi[i] = lapack.dtrtrs(R[:p, :p], R[:p, p] + xi[i])[0]
        change = self.directions.with_flat(self._prior.shape.apply(xi), sigma, rng)
        return change + self.directions.split(np.eye(change.shape[1]))[0]

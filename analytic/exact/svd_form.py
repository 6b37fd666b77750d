"""The conditional posterior where the prior has one scale: after one SVD, each θ costs O(p).

Along the `Directions`, with λ = σ²/κ², the posterior of γ_i is

    N(d_i u_i/(d_i² + λ), σ²/(d_i² + λ)),

which is ridge regression on orthogonal columns.
"""

import numpy as np

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.priors.gaussian import GAUSSIAN
from twinreg.problem.problem import Problem

from .conditional import Conditional, Moments, RowDiagnostics
from .directions import Decomposition, Directions

_CACHED_CELLS = 1 << 14


class SVDForm(Conditional):
    """For Gaussian blocks; or for any in an exact fit, whose limit does not depend on them."""

    def __init__(self, problem: Problem) -> None:
        if not problem.noise_free:
            problem.require_families(GAUSSIAN)
        self.problem, self.directions = problem, Directions(problem)

    @property
    def sparse_cells(self) -> int:
        return 0 if self.directions.any_unidentified else len(self.problem.coef_names)

    def kappa(self, theta: Scales) -> Array:
        return np.broadcast_to(self.problem.merged_prior.multiplier(theta), theta[SIGMA].shape)

    def _lam(self, theta: Scales) -> Array:
        sigma = theta[SIGMA]
        return np.divide(sigma, self.kappa(theta), np.zeros(len(sigma)), where=sigma > 0) ** 2

    def shrink(self, theta: Scales) -> tuple[Array, Array]:
        """The posterior mean and variance of γ, as (θ, direction)."""
        d, u = self.directions.d, self.directions.u
        inverse = 1 / (d**2 + self._lam(theta)[:, None])
        return d * u * inverse, theta[SIGMA][:, None] ** 2 * inverse

    def evidence_terms(self, log_ratio: Array) -> tuple[Array, Array]:
        """Σ log(1 + r²d²) and Σ u²/(1 + r²d²), at each log r, where r = κ/σ."""
        d, u = self.directions.d, self.directions.u
        size = max(1, (1 << 18) // max(1, len(d)))
        points, log_d = log_ratio.ravel(), np.log(d)
        log_det, squares = np.empty_like(points), np.empty_like(points)
        for start in range(0, len(points), size):
            some = slice(start, start + size)
            exponent = 2 * (points[some, None] + log_d)
            signal = np.exp(np.minimum(exponent, 600.0))
            log_det[some] = np.maximum(np.log1p(signal), exponent).sum(axis=1)
            squares[some] = (1 / (1 + signal)) @ u**2
        return log_det.reshape(log_ratio.shape), squares.reshape(log_ratio.shape)

    def log_evidence(self, theta: Scales) -> Array:
        """From u_i ~ N(0, σ² + κ²d_i²), and the residuals."""
        sigma, directions = theta[SIGMA], self.directions
        log_det, squares = self.evidence_terms(np.log(self.kappa(theta)) - np.log(sigma))
        deviance = log_det + (squares + directions.rss) / sigma**2
        return directions.log_constant - self.problem.marginal_df * np.log(sigma) - deviance / 2

    def moments(self, theta: Scales, C: Array) -> Moments:
        return self.moments_of(theta, self.directions.combinations(C))

    def coefficient_moments(self, theta: Scales, which: slice) -> Moments:
        some = Decomposition(*(part[which] for part in self.directions.coefficients))
        return self.moments_of(theta, some)

    def moments_of(self, theta: Scales, of: Decomposition) -> Moments:
        (means, variances), tails = self.shrink(theta), self.problem.tails
        variance = variances @ (of.loadings**2).T
        if of.unidentified.any():
            variance += np.outer(self.kappa(theta) ** 2, of.unidentified)
        tail = np.where(
            of.unidentified > 0, min(tails.unidentified, tails.identified), tails.identified
        )
        given = Moments(of.offset + means @ of.loadings.T, variance, tail)
        return given.plus_noise(of.flat, theta[SIGMA], tails.sigma)

    def covariance(self, theta: Scales, weights: Array, variance_weights: Array) -> Array:
        (means, variances), loadings = self.shrink(theta), self.directions.coefficients.loadings
        within = loadings * np.sqrt(variance_weights @ variances)
        between = loadings @ ((means - weights @ means).T * np.sqrt(weights))
        squares = (float(variance_weights @ x**2) for x in (theta[SIGMA], self.kappa(theta)))
        cov = self.directions.other_covariance(*squares)
        cov += within @ within.T + between @ between.T
        return cov

    def least_squares_rows(self, rows: Rows) -> tuple[Array, RowDiagnostics]:
        """These rows of U, and their diagnostics without any shrinkage."""
        directions, root = self.directions, np.sqrt(rows.w)
        line = directions.combinations(self.problem.with_ones(rows.H))
        U = line.loadings * root[:, None] / directions.d
        flat_slack, (slack, residual, share) = 1 - rows.w * line.flat, np.zeros((3, len(rows)))
        if self.problem.residual_df:  # Otherwise least squares leaves neither.
            slack = np.maximum(flat_slack - np.einsum("ij,ij->i", U, U), 0)
            residual = root * (rows.y - line.offset) - U @ directions.u
            if directions.rss > 0:
                share = np.minimum(residual**2 / (slack + 1e-9) / directions.rss, 1)
        share = np.where(flat_slack < 1e-6, np.inf, share)
        return U, RowDiagnostics(slack[:, None], residual[:, None], share)

    def row_diagnostics(self, theta: Scales, rows: Rows) -> RowDiagnostics:
        """Those of least squares, plus what shrinkage leaves unfitted, so that nothing cancels."""
        (U, least), lam = self.least_squares_rows(rows), self._lam(theta)
        unfitted = lam / (self.directions.d[:, None] ** 2 + lam)
        slack, residual = U**2 @ unfitted, (U * self.directions.u) @ unfitted
        return least._replace(slack=slack + least.slack, residual=residual + least.residual)

    def draw(self, theta: Scales, rng: np.random.Generator) -> Array:
        count, k = len(theta[SIGMA]), len(self.directions.d)
        gamma, size = rng.standard_normal((count, k)), 1 + _CACHED_CELLS // (1 + k)
        for some in (slice(start, start + size) for start in range(0, count, size)):
            means, variances = self.shrink({name: x[some] for name, x in theta.items()})
            gamma[some] = means + np.sqrt(variances) * gamma[some]
        return self.directions.complete(gamma, theta[SIGMA], self.kappa(theta), rng)

"""The conditional posterior under flat slopes or the weak prior, straight from least squares.

The weak prior N(0, S(HᵀWH)⁻¹) shrinks every slope by one factor. Given σ, with s = S/(S + σ²),

    β ~ N(s·β̂, s·σ²(HᵀWH)⁻¹),

and a flat prior has s = 1. So where a category is absorbed, no matrix of levels × levels is needed.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.priors.weak import WeakShape
from twinreg.problem.problem import Problem
from twinreg.problem.stats.absorbed import AbsorbedSystem, Estimated

from .conditional import RowDiagnostics
from .directions import Decomposition, Directions
from .svd_form import SVDForm

_BLOCK_CELLS = 1 << 20


class _TwoDirections(Directions):
    """Every singular value is √S, so any rotation of the identified directions will do.

    The first is taken along u. In all the others u is 0, so a combination's marginal depends only
    on the norm of its loadings there, and one direction stands for them. A flat prior has neither.
    """

    def __init__(self, problem: Problem, system: AbsorbedSystem, width: float) -> None:
        self._problem, self._system, self._width = problem, system, width
        stats, length = problem.stats, float(np.linalg.norm(system.whitened_response))
        self.d, self.u = np.full(2, width), np.array([length, 0.0])
        log_det = 0.5 * problem.has_intercept * math.log(stats.total_weight)
        if width == math.inf:
            self.d, self.u, log_det = np.zeros(0), np.zeros(0), system.log_det
        self.rss = 0.0 if system.exact else system.rss
        self.any_unidentified = not system.full_rank
        log_scale = stats.sum_log_weights - problem.marginal_df * math.log(2 * math.pi)
        self.log_constant = log_scale / 2 - log_det

    def combinations(self, C: Any) -> Decomposition:
        return self._combinations(self._system.estimated(C))

    @cached_property
    def coefficients(self) -> Decomposition:
        return self._combinations(self._system.of_coefficients)

    def _combinations(self, of: Estimated) -> Decomposition:
        stats, none = self._problem.stats, np.zeros((len(of.ones), 0))
        offset, flat = of.ones * stats.y_mean, of.ones**2 / stats.total_weight
        if not len(self.d):
            return Decomposition(offset + of.estimate, none, of.unidentified, flat + of.variance)
        along = of.estimate / (self.u[0] or 1.0)
        loadings = np.column_stack([along, np.sqrt(np.maximum(of.variance - along**2, 0))])
        unidentified = self._width**2 * of.unidentified / stats.n
        return Decomposition(offset, self._width * loadings, unidentified, flat)


class _WithoutRow(_TwoDirections):
    """For a refit that leaves out one row but keeps the weak prior. It predicts that row only.

    The row's own direction comes first, and its singular value is √S/√(1 + v·wW/(W + w)). There w
    is its weight, W the others' total, and σ²v the variance that their slopes give the line at it.
    """

    def __init__(self, problem: Problem, system: AbsorbedSystem, width: float, row: Rows) -> None:
        super().__init__(problem, system, width)
        of, w = system.estimated(problem.with_ones(row.H)), float(row.w[0])
        w /= 1 + problem.has_intercept * w / problem.stats.total_weight
        self.d[0] /= math.sqrt(1 + w * of.variance[0])
        along = of.estimate[0] / math.sqrt(of.variance[0] or math.inf)
        self.u = np.array([along, math.sqrt(max(self.u[0] ** 2 - along**2, 0))])

    def _combinations(self, of: Estimated) -> Decomposition:
        loadings = np.outer(np.sqrt(of.variance), [self.d[0], 0.0])
        return super()._combinations(of)._replace(loadings=loadings)


class AbsorbedForm(SVDForm):
    """`width` is √S, or inf for flat slopes."""

    def __init__(
        self, problem: Problem, system: AbsorbedSystem, width: float, left_out: Rows | None = None
    ) -> None:
        self.problem, self._system, self._width = problem, system, width
        if left_out is None:
            self.directions = _TwoDirections(problem, system, width)
        else:
            self.directions = _WithoutRow(problem, system, width, left_out)

    @staticmethod
    def of(problem: Problem, left_out: Rows | None = None) -> "AbsorbedForm | None":
        """None unless a category is absorbed, and the prior is one of those two.

        `left_out` is a row that the prior was made from, but that the statistics leave out.
        """
        system, blocks = problem.system, problem.proper_blocks
        if not isinstance(system, AbsorbedSystem):
            return None
        if not blocks:
            return AbsorbedForm(problem, system, math.inf)
        if len(blocks) > 1 or not isinstance(shape := blocks[0].shape, WeakShape):
            return None
        fitted = shape.design.system
        same = fitted is system if left_out is None else fitted.rank == system.rank
        return AbsorbedForm(problem, system, shape.width, left_out) if same else None

    @property
    def sparse_cells(self) -> int:
        return len(self._system.scatter.origin)

    def evidence_terms(self, log_ratio: Array) -> tuple[Array, Array]:
        log_det, squares = super().evidence_terms(log_ratio)
        if self._width < math.inf:  # For the directions beyond the first two.
            each = np.logaddexp(0, 2 * (log_ratio + math.log(self._width)))
            log_det += (self._system.rank - 2) * each
        return log_det, squares

    def least_squares_rows(self, rows: Rows) -> tuple[Array, RowDiagnostics]:
        """A level's only row is fitted exactly. Counts find it without rounding error."""
        (U, least), scatter = super().least_squares_rows(rows), self._system.scatter
        alone = scatter.counts[scatter.category.codes(rows.H)] == 1
        least.slack[alone] = least.residual[alone] = 0.0
        return U, least._replace(alone=alone)

    def _shrinkage(self, theta: Scales) -> Array:
        return 1 / (1 + self._lam(theta) / self._width**2)

    @cached_property
    def _unidentified(self) -> Array:
        """Rows whose Gram matrix is the prior's covariance in the null space."""
        return self._system.null_space.T * (self._width / math.sqrt(self.problem.stats.n))

    def _with_intercept(self, slopes: Array) -> Array:
        """Changes in the slopes, with the change that they bring to any intercept put first."""
        if not self.problem.has_intercept:
            return slopes
        return np.column_stack([-slopes @ self.problem.stats.x_mean, slopes])

    def covariance(self, theta: Scales, weights: Array, variance_weights: Array) -> Array:
        system, s, noise = self._system, self._shrinkage(theta), theta[SIGMA] ** 2
        root = np.vstack(
            [
                system.slopes_from(np.eye(system.noise_size))
                * math.sqrt(variance_weights @ (s * noise)),
                system.solution * math.sqrt(weights @ (s - weights @ s) ** 2),
                self._unidentified * math.sqrt(variance_weights.sum()),
            ]
        )
        root = self._with_intercept(root)
        cov, stats = root.T @ root, self.problem.stats
        cov[0, 0] += self.problem.has_intercept * (variance_weights @ noise) / stats.total_weight
        return cov

    def draw(self, theta: Scales, rng: np.random.Generator) -> Array:
        problem, system, sigma, s = self.problem, self._system, theta[SIGMA], self._shrinkage(theta)
        beta = np.empty((len(s), len(problem.coef_names)))
        size = 1 + _BLOCK_CELLS // beta.shape[1]
        for some in (slice(start, start + size) for start in range(0, len(s), size)):
            whitened = rng.standard_normal((len(s[some]), system.noise_size))
            whitened *= (sigma * np.sqrt(s))[some, None]
            slopes = system.slopes_from(whitened + s[some, None] * system.whitened_response)
            if count := len(self._unidentified):
                slopes += rng.standard_normal((len(slopes), count)) @ self._unidentified
            beta[some] = self._with_intercept(slopes)
        if problem.has_intercept:
            error = sigma * rng.standard_normal(len(s)) / math.sqrt(problem.stats.total_weight)
            beta[:, 0] += problem.stats.y_mean + error
        return beta

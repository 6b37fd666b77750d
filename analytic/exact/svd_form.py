"""The one decomposition after which every σ and every scale costs O(p).

Let κ be the prior's multiplier. Project out the columns with a flat prior, whiten the others by
the prior's root, and take the SVD of what is left. The model falls apart into

    k seen directions   γ_i ~ N(0, κ²), observed as u_i ~ N(d_i γ_i, σ²)
    unseen directions   which keep their prior, N(0, κ²)
    flat directions     N(least squares, σ²), given the others
    spare rows          with sum of squares `rss`, which speak of σ alone.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.priors.coefficients import Flat, Normal
from twinreg.problem.problem import Problem

from ..linear_algebra import accurate_svd


@dataclass(frozen=True, eq=False)
class Combinations:
    """P linear combinations of the coefficients, each equal to

    offset + loadings · γ + N(0, κ²·unseen) + N(0, σ²·flat).
    """

    offset: Array
    loadings: Array
    unseen: Array
    flat: Array


class SVDForm:
    """A Problem with a flat or Gaussian prior, in the coordinates above."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        R, z, mean, root = _unknowns(problem)
        self._flat = np.isinf(root) if root.ndim == 1 else np.zeros(len(root), bool)
        f = int(self._flat.sum())
        self._mean, self._root = mean[~self._flat], root[~self._flat]
        triangle = R if f == len(mean) else np.zeros((0, 0))
        if 0 < f < len(mean):
            Q, triangle = np.linalg.qr(R[:, self._flat], mode="complete")
            R, z, triangle = Q.T @ R[:, ~self._flat], Q.T @ z, triangle[:f]
        elif f:
            R = R[:, :0]
        self._flat_inverse = linalg.lapack.dtrtri(triangle)[0] if f else triangle
        # The flat unknowns' least squares, and how it falls as the others rise. Both are solved
        # for: multiplying by the inverse would cost the fitted values their digits.
        self._flat_fit = linalg.solve_triangular(triangle, z[:f], check_finite=False)
        self._coupling = linalg.solve_triangular(triangle, R[:f], check_finite=False)

        U, self.d, self._Vt = accurate_svd(self._whiten(R[f:]))
        self.u = (z[f:] - R[f:] @ self._mean) @ U
        self.rss = 0.0 if problem.system.exact else problem.system.rss
        self.any_unseen = len(self.d) < len(self._mean)
        self.any_proper = len(self._mean) > 0
        self._anchor = None
        if root.ndim == 2 and not self.any_unseen and self._prior_reaches_least_squares():
            self._anchor = linalg.solve_triangular(R, z, check_finite=False) - mean

        stats = problem.stats
        self._free_intercept = isinstance(problem.intercept, Flat)
        self.log_constant = (
            0.5 * (stats.sum_log_weights - problem.marginal_df * math.log(2 * math.pi))
            - 0.5 * self._free_intercept * math.log(stats.total_weight)
            - float(np.log(np.abs(np.diag(triangle))).sum())
        )

    def _prior_reaches_least_squares(self) -> bool:
        """If so, means are measured from there, where a dense root's rounding does least harm."""
        return not self.problem.prior.relative and bool((np.abs(self.u) < 10 * self.d).all())

    def _whiten(self, rows: Array) -> Array:
        return rows * self._root if self._root.ndim == 1 else rows @ self._root

    def misfit(self, log_ratio: Array) -> tuple[Array, Array]:
        """Σ log(1 + r²d²) and Σ u²/(1 + r²d²), at each log r, where r = κ/σ."""
        size = max(1, (1 << 18) // max(1, len(self.d)))
        flat, log_d = log_ratio.ravel(), np.log(self.d)
        log_det, squares = np.empty_like(flat), np.empty_like(flat)
        for start in range(0, len(flat), size):
            some = slice(start, start + size)
            exponent = 2 * (flat[some, None] + log_d)
            signal = np.exp(np.minimum(exponent, 600.0))
            log_det[some] = np.maximum(np.log1p(signal), exponent).sum(axis=1)
            squares[some] = (1 / (1 + signal)) @ self.u**2
        return log_det.reshape(log_ratio.shape), squares.reshape(log_ratio.shape)

    def _parts(self, ones: Array, H: Array) -> tuple[Array, Array, Array]:
        """For ones·β₀ + Hβ: the offset, and the weights on the proper and the flat unknowns."""
        stats, offset = self.problem.stats, np.zeros(len(H))
        if self._free_intercept:
            shift = stats.shift[:-1] if ones.all() else np.outer(ones, stats.shift[:-1])
            H = H - shift
            H -= stats.offset[:-1] if ones.all() else np.outer(ones, stats.offset[:-1])
            offset = ones * stats.y_mean
        elif self.problem.has_intercept:
            H = np.column_stack([ones, H])
        H_flat = H[:, self._flat]
        if self._flat.any():
            H = H[:, ~self._flat] - H_flat @ self._coupling
        offset = offset + H_flat @ self._flat_fit + H @ self._mean
        on_flat = H_flat @ self._flat_inverse
        if self._free_intercept:
            on_flat = np.column_stack([on_flat, ones / math.sqrt(stats.total_weight)])
        return offset, H, on_flat

    @cached_property
    def _basis(self) -> Array:
        """The seen directions, as changes in the unknowns that have a proper prior."""
        return (self._Vt * self._root).T if self._root.ndim == 1 else self._root @ self._Vt.T

    def _unseen_part(self, on_proper: Array) -> Array:
        whitened = self._whiten(on_proper)
        rest = whitened - (whitened @ self._Vt.T) @ self._Vt
        small = np.flatnonzero(_squares(rest) < 1e-12 * _squares(whitened))
        if not len(small):
            return rest
        rest[small] -= (rest[small] @ self._Vt.T) @ self._Vt
        # What is left is rounding only if it is negligible in each column's own units too.
        whole, left = whitened[small], rest[small]
        rounding = _squares(left) < 1e-24 * _squares(whole)
        rounding &= _squares(left / self._units) < 1e-18 * _squares(whole / self._units)
        rest[small[rounding]] = 0.0
        return rest

    @cached_property
    def _units(self) -> Array:
        """The lengths of the whitened columns, as shares of the longest."""
        R = _unknowns(self.problem)[0][:, ~self._flat]
        lengths = np.sqrt(_squares(self._whiten(R).T))
        return np.where(lengths > 0, lengths / max(lengths.max(), 1e-300), 1.0)

    def combinations(self, H: Array, ones: Array | None = None) -> Combinations:
        """ones·β₀ + Hβ for each row of H. By default, the regression line there."""
        offset, on_proper, on_flat = self._parts(np.ones(len(H)) if ones is None else ones, H)
        loadings, unseen = on_proper @ self._basis, np.zeros(len(H))
        if self._anchor is not None:
            offset += on_proper @ self._anchor - loadings @ (self.u / self.d)
        if self.any_unseen:
            total = _squares(self._whiten(on_proper))
            unseen = total - _squares(loadings)
            cancelled = unseen < 1e-4 * total
            unseen[cancelled] = _squares(self._unseen_part(on_proper[cancelled]))
        return Combinations(offset, loadings, unseen, _squares(on_flat))

    def _selectors(self, which: np.ndarray) -> tuple[Array, Array]:
        """The `H` and `ones` that pick out some coefficients."""
        first = int(self.problem.has_intercept)
        picks = np.zeros((len(which), self.problem.stats.p + first))
        picks[np.arange(len(which)), which] = 1.0
        return picks[:, first:], picks[:, 0] if first else np.zeros(len(which))

    @cached_property
    def coefficients(self) -> Combinations:
        """Each coefficient by itself, without a p × p matrix."""
        count = len(self.problem.coef_names)
        proper = np.flatnonzero(~self._flat) + self._free_intercept
        found = Combinations(np.zeros(count), np.zeros((count, len(self.d))), *np.zeros((2, count)))
        found.offset[proper], found.loadings[proper] = self._mean, self._basis
        if self._anchor is not None:
            found.offset[proper] += self._anchor - self._basis @ (self.u / self.d)
        direct = np.zeros(count, bool)
        direct[proper] = True
        if self.any_unseen:
            total = self._root**2 if self._root.ndim == 1 else _squares(self._root)
            found.unseen[proper] = total - _squares(self._basis)
            direct[proper] = found.unseen[proper] > 1e-4 * total
        rest = self.combinations(*self._selectors(np.flatnonzero(~direct)))
        for field in fields(found):
            getattr(found, field.name)[~direct] = getattr(rest, field.name)
        refinement = self.problem.stats.refinement
        if refinement is not None and not self.any_proper and len(refinement.coef) == count:
            found.offset[:] = refinement.coef
        return found

    def loose_cov(self, sigma_squared: float, kappa_squared: float) -> Array:
        """The coefficients' covariance from the flat and the unseen directions."""
        H, ones = self._selectors(np.arange(len(self.problem.coef_names)))
        _, on_proper, on_flat = self._parts(ones, H)
        cov = sigma_squared * (on_flat @ on_flat.T)
        if self.any_unseen:
            unseen = self._unseen_part(on_proper)
            cov += kappa_squared * (unseen @ unseen.T)
        return cov

    def draw(self, gamma: Array, sigma: Array, kappa: Array, rng: np.random.Generator) -> Array:
        """Coefficients with these seen directions, and the others drawn given σ and κ."""
        size = len(gamma)
        if self.any_unseen:
            whitened = kappa[:, None] * rng.standard_normal((size, len(self._mean)))
            whitened += (gamma - whitened @ self._Vt.T) @ self._Vt
            change = whitened * self._root if self._root.ndim == 1 else whitened @ self._root.T
        else:
            change = gamma @ self._basis.T
        if self._flat.any():
            noise = sigma[:, None] * rng.standard_normal((size, len(self._flat_fit)))
            proper, change = change, np.empty((size, len(self._flat)))
            change[:, ~self._flat] = proper
            change[:, self._flat] = noise @ self._flat_inverse.T - proper @ self._coupling.T
        if self._free_intercept:
            stats = self.problem.stats
            level = sigma * rng.standard_normal(size) / math.sqrt(stats.total_weight)
            change = np.column_stack([level - change @ stats.x_mean, change])
        change += self.coefficients.offset
        return change


def _unknowns(problem: Problem) -> tuple[Array, Array, Array, Array]:
    """R, z, the prior mean and its root: for the slopes, led by the intercept if it is Normal."""
    system, prior, intercept = problem.system, problem.prior, problem.intercept
    if not isinstance(intercept, Normal):
        return system.R, system.z, prior.mean, prior.root
    stats = problem.stats
    length = math.sqrt(stats.total_weight)
    R = linalg.block_diag(length, system.R)
    R[0, 1:] = length * stats.x_mean
    sd = intercept.sd / prior.scale
    root = np.append(sd, prior.root) if prior.root.ndim == 1 else linalg.block_diag(sd, prior.root)
    return (
        R,
        np.append(length * stats.y_mean, system.z),
        np.append(intercept.mean, prior.mean),
        root,
    )


def _squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)

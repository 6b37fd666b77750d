"""The coordinates in which a Gaussian posterior is independent, whatever σ and κ are.

Project out the columns with a flat prior, multiply the others by the prior's shape L, and take
the SVD of the result, U diag(d) Vᵀ. With β = mean + Lξ, the model falls apart into

    identified directions     γ = Vᵀξ, with γ_i ~ N(0, κ²), observed as u_i ~ N(d_i γ_i, σ²)
    unidentified directions   the rest of ξ, which keep their prior, N(0, κ²)
    flat directions           N(least squares, σ²), given the others
    residuals                 with the sum of squares `rss`, which inform only σ.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from twinreg.common.indicators import CentredProduct, is_sparse
from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array
from twinreg.problem.priors.shapes import Diagonal
from twinreg.problem.problem import Problem

from ..linear_algebra import accurate_svd, project_out


class Decomposition(NamedTuple):
    """Linear combinations of the coefficients, each written as

    offset + loadings · γ + N(0, κ²·unidentified) + N(0, σ²·flat).
    """

    offset: Array
    loadings: Array
    unidentified: Array
    flat: Array


class Directions:
    """d and u for a Problem, and the maps between β and the directions above.

    A flat intercept is projected out by centring, which keeps its digits at any origin.

    Attributes:
        log_constant: the terms of log p(y | θ) that do not depend on θ.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._prior = problem, problem.merged_prior
        self._centred = problem.flat_intercept
        stats, system = problem.stats, problem.system
        R, z = (system.R, system.z) if self._centred else problem.compressed_rows()
        self._flat = flat = problem.flat[self._centred :]

        F = R[:, flat]
        triangle, self._coupling, self._design = project_out(F, R[:, ~flat] if flat.any() else R)
        _, self._flat_fit, target = project_out(F, z)
        self._flat_inverse = triangular_inverse(triangle)

        self._U, self.d, self._Vt = accurate_svd(self._prior.shape.loadings(self._design))
        self.u = (target - self._design @ self._prior.mean) @ self._U
        self.rss = 0.0 if system.exact else system.rss
        self.any_unidentified = len(self.d) < len(self._prior)
        self.log_constant = (
            0.5 * (stats.sum_log_weights - problem.marginal_df * math.log(2 * math.pi))
            - 0.5 * self._centred * math.log(stats.total_weight)
            - float(np.log(np.abs(np.diag(triangle))).sum())
        )

        # Where a dense prior shrinks little, means are measured from least squares, γ = u/d, and
        # not from the prior mean, γ = 0. The rounding error of L then touches only the shrinkage.
        self._to_least_squares = None
        dense = not (isinstance(self._prior.shape, Diagonal) or self._prior.relative or flat.any())
        if dense and not self.any_unidentified and (np.abs(self.u) < 10 * self.d).all():
            estimate = linalg.solve_triangular(self._design, target, check_finite=False)
            self._to_least_squares = estimate - self._prior.mean

    @property
    def rotated_design(self) -> Array:
        """G, where u ~ N(Gξ, σ²). Unlike diag(d) Vᵀ, it keeps the digits of every column."""
        return self._U.T @ self._prior.shape.loadings(self._design)

    def combinations(self, C: Array) -> Decomposition:
        """cᵀβ for each row c of C. It may be sparse if every direction is identified."""
        if is_sparse(C):
            at_centre, product = self._of_sparse_rows
            found, k = product(C) + at_centre, 1 + len(self.d)
            none = np.zeros(len(found))
            return Decomposition(found[:, 0], found[:, 1:k], none, _squares(found[:, k:]))
        offset, on_proper, on_flat = self.split(C)
        loadings, unidentified = on_proper @ self._basis, np.zeros(len(C))
        if self._to_least_squares is not None:
            offset += on_proper @ self._to_least_squares - loadings @ (self.u / self.d)
        if self.any_unidentified:
            total = _squares(self._prior.shape.loadings(on_proper))
            unidentified = total - _squares(loadings)
            cancelled = unidentified < 1e-4 * total
            unidentified[cancelled] = _squares(self._unidentified_part(on_proper[cancelled]))
        return Decomposition(offset, loadings, unidentified, _squares(on_flat))

    @cached_property
    def coefficients(self) -> Decomposition:
        """Each coefficient by itself, without a p × p matrix."""
        count, proper = len(self._problem.coef_names), self._prior.columns
        found = Decomposition(
            np.zeros(count), np.zeros((count, len(self.d))), *np.zeros((2, count))
        )
        found.offset[proper], found.loadings[proper] = self._prior.mean, self._basis
        if self._to_least_squares is not None:
            found.offset[proper] += self._to_least_squares - self._basis @ (self.u / self.d)
        done = ~self._problem.flat
        if self.any_unidentified:
            total = self._prior.shape.widths**2
            found.unidentified[proper] = total - _squares(self._basis)
            done[proper] = found.unidentified[proper] > 1e-4 * total
        selectors = np.zeros((count - done.sum(), count))
        selectors[np.arange(len(selectors)), ~done] = 1.0
        for whole, part in zip(found, self.combinations(selectors), strict=True):
            whole[~done] = part
        refinement = self._problem.stats.refinement
        if refinement is not None and not len(proper) and len(refinement.coef) == count:
            found.offset[:] = refinement.coef
        return found

    def other_covariance(self, sigma_squared: float, kappa_squared: float) -> Array:
        """The coefficients' covariance from the flat and the unidentified directions."""
        _, on_proper, on_flat = self.split(np.eye(len(self._problem.coef_names)))
        cov = sigma_squared * (on_flat @ on_flat.T)
        if self.any_unidentified:
            unidentified = self._unidentified_part(on_proper)
            cov += kappa_squared * (unidentified @ unidentified.T)
        return cov

    def complete(self, gamma: Array, sigma: Array, kappa: Array, rng: np.random.Generator) -> Array:
        """β for each γ, with the flat and unidentified directions drawn given σ and κ."""
        size = len(gamma)
        if self.any_unidentified:
            xi = kappa[:, None] * rng.standard_normal((size, len(self._prior)))
            xi += (gamma - xi @ self._Vt.T) @ self._Vt
            change = self._prior.shape.apply(xi)
        else:
            change = gamma @ self._basis.T
        change = self.with_flat(change, sigma, rng)
        change += self.coefficients.offset
        return change

    def with_flat(self, change: Array, sigma: Array, rng: np.random.Generator) -> Array:
        """Changes in the proper coefficients, joined by those of the flat ones, drawn given σ."""
        size = len(change)
        if self._flat.any():
            noise = sigma[:, None] * rng.standard_normal((size, len(self._flat_fit)))
            proper, change = change, np.empty((size, len(self._flat)))
            change[:, ~self._flat] = proper
            change[:, self._flat] = noise @ self._flat_inverse.T - proper @ self._coupling.T
        if self._centred:
            stats = self._problem.stats
            level = sigma * rng.standard_normal(size) / math.sqrt(stats.total_weight)
            change = np.column_stack([level - change @ stats.x_mean, change])
        return change

    def split(self, C: Array) -> tuple[Array, Array, Array]:
        """cᵀβ = offset + on_properᵀ(β[proper] − mean) + σ·on_flatᵀe, with e standard normal."""
        stats, offset = self._problem.stats, np.zeros(len(C))
        if self._centred:
            ones = C[:, :1]
            times = 1.0 if (ones == 1).all() else ones  # Predictions need no outer product.
            C = C[:, 1:] - times * stats.shift[:-1]
            C -= times * stats.offset[:-1]
            offset = ones[:, 0] * stats.y_mean
        of_flat = C[:, self._flat]
        on_proper = C[:, ~self._flat] - of_flat @ self._coupling if self._flat.any() else C
        offset = offset + of_flat @ self._flat_fit + on_proper @ self._prior.mean
        on_flat = of_flat @ self._flat_inverse
        if self._centred:
            on_flat = np.column_stack([on_flat, ones / math.sqrt(stats.total_weight)])
        return offset, on_proper, on_flat

    @cached_property
    def _of_sparse_rows(self) -> tuple[Array, CentredProduct]:
        """[offset, loadings, on_flat] is linear in c: its value at the means, and its change."""
        problem, stats = self._problem, self._problem.stats
        centre = problem.with_ones(problem.has_intercept * stats.x_mean[None])
        at_centre, each = (
            np.column_stack([of.offset, of.loadings, self.split(C)[2]])
            for of, C in [
                (self.combinations(centre), centre),
                (self.coefficients, np.eye(centre.size)),
            ]
        )
        spreads = np.append([0.0] * problem.has_intercept, stats.spreads(centred=True))
        return at_centre, CentredProduct(centre[0], spreads, each)

    @cached_property
    def _basis(self) -> Array:
        """LV: the change in the proper coefficients that each identified direction brings."""
        return self._prior.shape.apply(self._Vt).T

    def _unidentified_part(self, on_proper: Array) -> Array:
        """The weights on ξ, projected on the complement of V."""
        on_xi = self._prior.shape.loadings(on_proper)
        rest = on_xi - (on_xi @ self._Vt.T) @ self._Vt
        small = np.flatnonzero(_squares(rest) < 1e-12 * _squares(on_xi))
        if not len(small):
            return rest
        rest[small] -= (rest[small] @ self._Vt.T) @ self._Vt
        # What is left is rounding only if it is negligible in each column's own units too.
        whole, left = on_xi[small], rest[small]
        rounding = _squares(left) < 1e-24 * _squares(whole)
        rounding &= _squares(left / self._units) < 1e-18 * _squares(whole / self._units)
        rest[small[rounding]] = 0.0
        return rest

    @cached_property
    def _units(self) -> Array:
        """The lengths of the columns for ξ before any projection, as shares of the longest."""
        columns = self._problem.compressed_rows()[0][self._centred :, self._prior.columns]
        lengths = np.sqrt(_squares(self._prior.shape.loadings(columns).T))
        return np.where(lengths > 0, lengths / max(lengths.max(), 1e-300), 1.0)


def _squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)

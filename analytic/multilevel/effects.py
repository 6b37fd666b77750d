"""The joint posterior of the group effects and the population's coefficients, given θ.

Everything but the largest factor's effects is gathered in r = [the other factors' effects, G·v,
−‖residual‖, v]. The first three parts multiply the columns that `Elimination` has.
"""

from functools import cached_property

import numpy as np

from twinreg.common.types import Array

from ..solution import Combinations
from . import batched
from .density import Density
from .hyperparameters import Theta
from .kernels import Loadings, combine, draw_levels


class Effects:
    """At some values of θ, each of which takes a factorisation."""

    def __init__(self, density: Density, theta: Theta) -> None:
        self.theta, self._blocks = theta, density.problem.groups
        self._elimination, self._population = density.elimination, density.population
        crossed, (log_det, factor) = density.elimination.crossed, density.elimination(theta)
        self._given = self._population.given(theta, log_det, factor[:, crossed:, crossed:])
        self._triangle, self._border = factor[:, :crossed, :crossed], factor[:, crossed:, :crossed]
        self._levels, self._precision = self._elimination.largest_at(theta)

    def _r(self, v: Array, residual: float, noise: Array | float = 0.0) -> Array:
        """From v as (θ, any, coefficient), with `noise` for the other factors' effects."""
        last = np.full((*v.shape[:2], 1), -residual)
        fitted = np.concatenate([v @ self._population.design.T, last], axis=2)
        others = batched.solve(self._triangle, noise - fitted @ self._border, transposed=True)
        return np.concatenate([others, fitted, v], axis=2)

    @cached_property
    def _r_moments(self) -> tuple[Array, Array]:
        """The mean of r, and its covariance in units of σ²."""
        given, crossed = self._given, self._elimination.crossed
        half = self._r(batched.solve(given.factor, np.eye(given.mean.shape[1]), True), 0.0)
        cov = half.mT @ half
        cov[:, :crossed, :crossed] += batched.inverse_gram(self._triangle)
        mean = self._r(given.mean[:, None], self._population.residual_length)[:, 0]
        return np.ascontiguousarray(mean), cov

    def moments(self, of: Combinations, size: int = 1) -> tuple[Array, Array]:
        """For consecutive sets of `size`: the means as (θ, set, member), and their covariances.

        The effects of a level that the fit has not seen are those of the prior.
        """
        elimination, count = self._elimination, len(of.C)
        on_v = of.C @ self._population.basis
        columns = [np.broadcast_to(elimination.size + np.arange(on_v.shape[1]), on_v.shape)]
        on_columns, levels, on_levels, unseen = [on_v], [], [], []
        for g, rows in of.terms:
            z, seen = (
                rows.Z @ self._blocks[g].shape,
                rows.codes < len(self._blocks[g].grouping.levels),
            )
            codes = np.where(seen, rows.codes, 0)
            if g == elimination.largest:
                levels.append(codes)
                on_levels.append(z * seen[:, None])
            else:
                columns.append(elimination.places[g][codes])
                on_columns.append(z * seen[:, None])
            if not seen.all():
                unseen.append((rows.codes, (z * ~seen[:, None]) @ self.theta.roots[g]))
        parts: tuple[np.ndarray, ...] = (
            np.stack(levels or [np.zeros(count, np.int64)], axis=1),
            np.stack(on_levels or [np.zeros((count, self._precision.shape[1]))], axis=1),
            np.hstack(columns),
            np.hstack(on_columns),
        )
        loadings = Loadings(
            *(np.ascontiguousarray(x.reshape(-1, size, *x.shape[1:])) for x in parts)
        )
        mean, cov = combine(self._levels, self._precision, *self._r_moments, loadings)
        cov *= self.theta.sigma[:, None, None, None] ** 2
        for codes, half in unseen:
            half, codes = half.reshape(*mean.shape, -1), codes.reshape(-1, size)
            cov += half @ half.mT * (codes[:, :, None] == codes[:, None])
        return mean + (of.C @ self._population.origin).reshape(-1, size), cov

    def draw(self, beta: Array, rng: np.random.Generator) -> list[Array]:
        """For each θ and β, one draw of each factor's effects, as (θ, level, column)."""
        elimination, population, sigma = self._elimination, self._population, self.theta.sigma
        v = np.linalg.solve(population.basis, (beta - population.origin).T).T
        noise = sigma[:, None, None] * rng.standard_normal((len(v), 1, elimination.crossed))
        r = np.ascontiguousarray(self._r(v[:, None], population.residual_length, noise)[:, 0])
        largest = rng.standard_normal((len(v), *self._levels.own.shape[1:3]))
        largest *= sigma[:, None, None]
        draw_levels(self._levels, self._precision, r, largest)
        return [
            (largest if g == elimination.largest else r[:, elimination.places[g]]) @ block.shape.T
            for g, block in enumerate(self._blocks)
        ]

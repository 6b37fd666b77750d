"""The joint posterior of the group effects and the population's coefficients, given θ.

`Elimination` takes one Cholesky factor for the columns [Z of all factors but the largest, Q, e].
Their coefficients are r = [those factors' effects, G·v, −‖residual‖], with G and v as in
`population`. The posterior is a chain of Gaussians, each with a mean linear in what it is given:
v; those effects given v; and each level of the largest factor given r.
"""

from functools import cached_property

import numpy as np

from twinreg.common.types import Array

from ..solution import Combinations
from . import batched
from .combinations import Coefficients, Loadings, combine
from .density import Density
from .hyperparameters import Theta
from .levels import draw_levels


class Effects:
    """That posterior at some values of θ, each of which takes a factorisation."""

    def __init__(self, density: Density, theta: Theta) -> None:
        self.theta, self._blocks = theta, density.problem.groups
        self._elimination, self._population = density.elimination, density.population
        crossed, (log_det, factor) = density.elimination.crossed, density.elimination(theta)
        self._given = self._population.given(theta, log_det, factor[:, crossed:, crossed:])
        self._triangle, self._border = factor[:, :crossed, :crossed], factor[:, crossed:, :crossed]
        self._levels, self._precision = self._elimination.largest_at(theta)

    def _fitted(self, v: Array, residual: Array | float) -> Array:
        """The coefficients of [Q, e], from v as (θ, any, coefficient)."""
        last = np.broadcast_to(-np.reshape(residual, (-1, 1)), (*v.shape[:2], 1))
        return np.concatenate([v @ self._population.design.T, last], axis=2)

    @cached_property
    def _moments(self) -> Coefficients:
        given, count = self._given, self._given.mean.shape[1]
        v = np.hstack([given.mean[:, None], batched.solve(given.factor, np.eye(count), True)])
        fitted = self._fitted(v, self._population.residual_length * np.eye(count + 1)[0])
        slopes = -batched.solve(self._triangle, self._border, transposed=True).mT
        dense = np.concatenate([v, fitted], axis=2).mT
        parts = dense, slopes, batched.inverse_gram(self._triangle)
        return Coefficients(*map(np.ascontiguousarray, parts))

    def moments(self, of: Combinations, size: int = 1) -> tuple[Array, Array]:
        """For consecutive sets of `size`: the means as (θ, set, member), and their covariances.

        The effects of a level that the fit has not seen are those of the prior.
        """
        elimination, count = self._elimination, len(of.C)
        levels, on_levels, unseen = [], [], []
        columns, on_columns = [np.zeros((count, 0), np.int64)], [np.zeros((count, 0))]
        for g, rows in of.terms:
            block = self._blocks[g]
            z, seen = rows.Z @ block.shape, rows.codes < len(block.grouping.levels)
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
            of.C @ self._population.basis,
            np.array(levels, np.int64).reshape(len(levels), count).T,
            np.reshape(on_levels, (len(levels), count, self._precision.shape[1])).swapaxes(0, 1),
            np.hstack(columns),
            np.hstack(on_columns),
        )
        loadings = Loadings(
            *(np.ascontiguousarray(x.reshape(count // size, size, *x.shape[1:])) for x in parts)
        )
        mean, cov = combine(self._levels, self._precision, self._moments, loadings)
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
        fitted = self._fitted(v[:, None], population.residual_length)
        others = batched.solve(self._triangle, noise - fitted @ self._border, transposed=True)
        r = np.hstack([others[:, 0], fitted[:, 0]])
        largest = rng.standard_normal((len(v), *self._levels.own.shape[1:3]))
        largest *= sigma[:, None, None]
        draw_levels(self._levels, self._precision, r, largest)
        return [
            (largest if g == elimination.largest else r[:, elimination.places[g]]) @ block.shape.T
            for g, block in enumerate(self._blocks)
        ]

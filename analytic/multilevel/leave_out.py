"""Leaving out a row, or all the rows of a level, with the hyperparameters integrated again.

Given θ, let some rows have residuals e and hat matrix h, both weighted. From the other rows they
are predicted with error (I − h)⁻¹e and covariance σ²(I − h)⁻¹. Dividing each node's weight by that
density gives the posterior of θ without them. Rows that would move it far are refitted.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.problem import Problem
from twinreg.problem.stats.accumulate import compute_stats

from ..exact.leave_one_out import refit, refit_unreliable_rows
from ..exact.quadrature import log_sum_exp
from ..solution import Combinations, LeftOut, Solution
from . import batched
from .effects import Effects

_BLOCK_CELLS = 1 << 19
# For a larger set, a refit costs less than its hat matrix at every node.
_MAX_SET_CELLS = 1 << 23


class Reweighted(NamedTuple):
    """Nodes, and how far their weights may change: 1 + the new weights' χ² divergence."""

    effects: Effects
    weights: Array
    max_inflation: float


@dataclass(frozen=True, eq=False)
class LeavingOut:
    solution: Solution
    nodes: Reweighted
    solve: Callable[[Problem], Solution]

    def each_row(self, chunks: Callable[[], Iterable[Rows]]) -> LeftOut:
        size, parts = 1 + _BLOCK_CELLS // len(self.nodes.weights), []
        with progress("Leaving out each row", self.solution.problem.stats.n) as advance:
            for batch in (batch for chunk in chunks() for batch in chunk.blocks(16 * size)):
                first, *others = batch.blocks(size)  # The first fills caches that threads share.
                parts += [self._reweight(first), *in_parallel(self._reweight, others)]
                advance(len(batch))
        found = LeftOut(*np.concatenate(parts, axis=1))
        solution = self.solution
        return refit_unreliable_rows(
            found,
            solution.problem,
            solution.log_evidence,
            chunks,
            lambda fit, lost: self.solve(fit),
        )

    def each_set(self, rows: Rows, codes: np.ndarray) -> LeftOut:
        """`codes` number the sets from 0. The mean and the PIT are NaN."""
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        starts, found = np.cumsum(sizes) - sizes, np.full((4, len(sizes)), np.nan)
        with progress("Leaving out each level", len(sizes)) as advance:
            for size in np.unique(sizes):
                sets, cells = np.flatnonzero(sizes == size), len(self.nodes.weights) * size**2
                for some in np.array_split(
                    sets, min(len(sets), 1 + len(sets) * cells // _BLOCK_CELLS)
                ):
                    members = rows[order[starts[some, None] + np.arange(size)].ravel()]
                    if cells <= _MAX_SET_CELLS:
                        found[:2, some] = self._reweight(members, size)[:2]
                    for code in some[np.isnan(found[0, some])]:
                        found[:2, code] = self._refitted(rows, codes == code, found[1, code])
                    advance(len(some))
        return LeftOut(*found)

    def _refitted(self, rows: Rows, chosen: np.ndarray, fitted: float) -> tuple[float, float]:
        """Both densities are ratios of evidences: with the rows left out, or counted twice."""
        problem, log_evidence = self.solution.problem, self.solution.log_evidence
        without = refit(problem, [compute_stats(rows[~chosen])], self.solve)
        if math.isnan(fitted):
            twice = refit(problem, [problem.stats, compute_stats(rows[chosen])], self.solve)
            fitted = twice.log_evidence - log_evidence if twice else math.nan
        return log_evidence - without.log_evidence if without else math.nan, fitted

    @np.errstate(all="ignore")
    def _reweight(self, rows: Rows, size: int = 1) -> Array:
        """The fields of `LeftOut` for consecutive sets, with a NaN density where it is unreliable.

        The mean and the PIT hold for sets of one row.
        """
        effects, weights, max_inflation = self.nodes
        X = self.solution.problem.with_ones(rows.H)
        mean, cov = effects.moments(Combinations.at_rows(X, rows.groups), size)
        unit = np.sqrt(rows.w).reshape(-1, size) / effects.theta.sigma[:, None, None]
        z = ((rows.y.reshape(-1, size) - mean) * unit).reshape(-1, 1, size)
        hat = (cov * unit[..., None] * unit[..., None, :]).reshape(-1, size, size)
        constant = np.log(unit).sum(axis=2) - size * math.log(2 * math.pi) / 2

        def log_density(sign: int) -> tuple[Array, Array, Array]:
            L = batched.cholesky(np.eye(size) + sign * hat)
            score = batched.solve(L, z)[:, 0]
            value = -sign * batched.log_det(L) - np.vecdot(score, score) / 2
            last, score = (x.reshape(constant.shape).T for x in (L[:, -1, -1], score[:, -1]))
            return (constant + value.reshape(constant.shape)).T, score, last

        held_out, score, root_slack = log_density(-1)
        log_mass = np.log(weights) - held_out
        left_out = -log_sum_exp(log_mass)
        mass = np.exp(log_mass + left_out[:, None])
        reliable = (mass**2 @ (1 / weights) < max_inflation) & (
            np.vecdot(mass, root_slack**-2) < 1e6
        )
        return np.array(
            [
                np.where(reliable, left_out, np.nan),
                log_sum_exp(np.log(weights) + log_density(1)[0]),
                rows.y[::size] - np.vecdot(mass, score / root_slack / unit[..., 0].T),
                np.vecdot(mass, special.ndtr(score)),
            ]
        )

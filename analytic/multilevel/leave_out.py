"""Leaving out a row, or all the rows of a level, with the hyperparameters integrated again.

Given θ, scale the rows by √w/σ. Let e be the residuals, V the posterior covariance of the line and
P = R⁻¹. A set I of rows is predicted from the others with the precision M = (P − PVP)_II, and the
error M⁻¹(Pe)_I. For independent noise these are the usual 1 − h and e/(1 − h). Dividing each node's
weight by that density gives the posterior of θ without the set. One that moves it far is refitted.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from twinreg.common.errors import InputError
from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.noise.ar1 import Autocorrelation
from twinreg.problem.problem import Problem
from twinreg.problem.propriety import impropriety
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats

from ..exact.quadrature import log_sum_exp
from ..solution import Combinations, LeftOut, Solution
from . import batched
from .effects import Effects

_BLOCK_CELLS = 1 << 19
# For a larger set, a refit costs less than its covariance at every node.
_MAX_SET_CELLS = 1 << 23


class Nodes(NamedTuple):
    effects: Effects
    weights: Array


class Refit(NamedTuple):
    """A fit to other rows: its evidence, and its nodes with the whole fit's Gaussians on them."""

    log_evidence: float
    nodes: Callable[[], Nodes]


class _Given(NamedTuple):
    """As (set, θ). The last three are for sets of one row."""

    held_out: Array
    fitted: Array
    error: Array
    score: Array
    slack: Array


@dataclass(frozen=True, eq=False)
class LeavingOut:
    """`max_inflation` limits how far the weights may change: 1 + their χ² divergence."""

    solution: Solution
    nodes: Nodes
    max_inflation: float
    solve: Callable[[Problem], Refit]

    def each_row(self, chunks: Callable[[], Iterable[Rows]]) -> LeftOut:
        problem, parts = self.solution.problem, []
        serial = isinstance(problem.noise, Autocorrelation)
        with progress("Leaving out each row", problem.stats.n) as advance:
            for rows in [Rows.join([*chunks()])] if serial else chunks():
                parts.append(self._reweight_all(rows, np.arange(len(rows))[:, None], advance))
        found = LeftOut(*np.hstack(parts))
        if len(unreliable := np.flatnonzero(np.isnan(found.log_density))):
            rows = Rows.join([*chunks()])
            found.mean[unreliable] = found.pit[unreliable] = np.nan
            with progress("Refitting influential rows", len(unreliable)) as advance:
                for i in unreliable:
                    if without := self._refit(rows[np.arange(len(rows)) != i]):
                        found.log_density[i] = self.solution.log_evidence - without.log_evidence
                        effects, weights = without.nodes()
                        given = self._given(effects, rows, self._neighbours(rows)[None, [i]])
                        found.mean[i] = rows.y[i] - given.error[0] @ weights
                        found.pit[i] = special.ndtr(given.score[0]) @ weights
                    advance(1)
        return found

    def each_set(self, rows: Rows, codes: np.ndarray) -> LeftOut:
        """`codes` number the sets from 0. The mean and the PIT are NaN."""
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        starts, found = np.cumsum(sizes) - sizes, LeftOut(*np.full((4, len(sizes)), np.nan))
        with progress("Leaving out each level", len(sizes)) as advance:
            for size in np.unique(sizes[len(self.nodes.weights) * sizes**2 <= _MAX_SET_CELLS]):
                some = np.flatnonzero(sizes == size)
                values = self._reweight_all(
                    rows, order[starts[some, None] + np.arange(size)], advance
                )
                found.log_density[some], found.fitted_log_density[some] = values[:2]
        whole, unreliable = self.solution.log_evidence, np.flatnonzero(np.isnan(found.log_density))
        with progress("Refitting influential levels", len(unreliable)) as advance:
            for code in unreliable:  # Each density is a ratio of evidences.
                if without := self._refit(rows[codes != code]):
                    found.log_density[code] = whole - without.log_evidence
                if math.isnan(found.fitted_log_density[code]) and (
                    twice := self._refit(rows[codes == code], self.solution.problem.stats)
                ):
                    found.fitted_log_density[code] = twice.log_evidence - whole
                advance(1)
        return found

    def _refit(self, rows: Rows, beside: SufficientStats | None = None) -> Refit | None:
        """Under the same priors, unless the posterior is improper."""
        problem, own = self.solution.problem, compute_stats(rows)
        stats = beside + own if beside else own
        if problem.noise:
            noise = problem.noise.stated.statistics([rows], stats.shift)
            stats = replace(stats, noise=beside.noise + noise if beside and beside.noise else noise)
        problem = replace(problem, stats=stats)
        try:
            return None if impropriety(problem) or problem.noise_free else self.solve(problem)
        except InputError:
            return None

    def _neighbours(self, rows: Rows) -> np.ndarray:
        noise = self.solution.problem.noise
        return (
            noise.neighbours(rows.noise) if noise and rows.noise else np.arange(len(rows))[:, None]
        )

    def _reweight_all(
        self, rows: Rows, sets: np.ndarray, advance: Callable[[float], None]
    ) -> Array:
        """The fields of `LeftOut`, for sets of rows as (set, member)."""
        neighbours = self._neighbours(rows)[sets]
        size = 1 + _BLOCK_CELLS // (len(self.nodes.weights) * neighbours[0].size ** 2)
        blocks = [neighbours[start : start + size] for start in range(0, len(sets), size)]
        parts = [self._reweight(rows, blocks[0])]  # This fills the caches that threads share.
        for start in range(1, len(blocks), 16):
            parts += in_parallel(partial(self._reweight, rows), blocks[start : start + 16])
            advance(16 * size)
        return np.hstack(parts)

    @np.errstate(all="ignore")
    def _reweight(self, rows: Rows, neighbours: np.ndarray) -> Array:
        """The density is NaN where it is unreliable."""
        effects, weights = self.nodes
        given = self._given(effects, rows, neighbours)
        log_mass = np.log(weights) - given.held_out
        log_density = -log_sum_exp(log_mass)
        mass = np.exp(log_mass + log_density[:, None])
        reliable = mass**2 @ (1 / weights) < self.max_inflation
        reliable &= np.vecdot(mass, 1 / given.slack) < 1e6
        return np.array(
            [
                np.where(reliable, log_density, np.nan),
                log_sum_exp(np.log(weights) + given.fitted),
                rows.y[neighbours[:, 0, 0]] - np.vecdot(mass, given.error),
                np.vecdot(mass, special.ndtr(given.score)),
            ]
        )

    @np.errstate(all="ignore")
    def _given(self, effects: Effects, rows: Rows, neighbours: np.ndarray) -> _Given:
        """`neighbours` is as the noise model's, but (set, member, slot)."""
        problem, theta, (sets, size, slots) = self.solution.problem, effects.theta, neighbours.shape
        near, shape = rows[neighbours.ravel()], (len(theta.sigma), *neighbours.shape)
        lines = Combinations.at_rows(problem.with_ones(near.H), near.groups)
        mean, cov = effects.moments(lines, size * slots)
        P = np.ones(shape)
        if problem.noise and rows.noise:
            P = problem.noise.precision(theta.scales, rows.noise, neighbours.reshape(-1, slots))
        P, unit = P.reshape(shape), (np.sqrt(near.w) / theta.sigma[:, None]).reshape(shape)
        pull = np.vecdot(P * unit, (near.y - mean.reshape(len(P), -1)).reshape(shape))
        hat = np.einsum(
            "tsia,tsiajb,tsjb->tsij", P * unit, cov.reshape(*shape, size, slots), P * unit
        )
        within = np.einsum(
            "tsia,siaj->tsij", P, 1.0 * (neighbours[..., None] == neighbours[:, None, None, :, 0])
        )

        def factored(A: Array) -> tuple[Array, Array, Array]:
            """½ log det A, L⁻¹·pull and the last of L's diagonal, for the Cholesky factor L."""
            L = batched.cholesky(A.reshape(-1, size, size))
            scores = batched.solve(L, pull.reshape(-1, 1, size)).reshape(pull.shape)
            return batched.log_det(L).reshape(-1, sets), scores, L[:, -1, -1].reshape(-1, sets)

        constant = np.log(unit[..., 0]).sum(axis=2) - size * math.log(2 * math.pi) / 2
        log_det, scores, root = factored(within - hat)
        held_out = constant + log_det - np.vecdot(scores, scores) / 2
        wider, fitted_scores, _ = factored(within + hat)
        fitted = (
            constant + 2 * factored(within)[0] - wider - np.vecdot(fitted_scores, fitted_scores) / 2
        )
        error = scores[..., -1] / root / unit[..., -1, 0]
        return _Given(
            *(x.T for x in (held_out, fitted, error, scores[..., -1], root**2 / P[..., -1, 0]))
        )

"""Leaving out a row, or all the rows of a level, with the hyperparameters integrated again.

Given θ, scale the rows by √w/σ. Let e be the residuals, V the posterior covariance of the line and
P = R⁻¹. A set I of rows is predicted from the others with the precision M = (P − PVP)_II, and the
error M⁻¹(Pe)_I. For independent noise these are the usual 1 − h and e/(1 − h). Dividing each node's
weight by that density gives the posterior of θ without the set. If that changes the weights of the
thinned nodes too much, all the nodes are used. If it changes those too much, the model is refitted.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from twinreg.common.errors import InputError
from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.noise.ar1 import Autocorrelation
from twinreg.problem.problem import Problem

from ..exact.quadrature import log_sum_exp
from ..kernels import vectorised
from ..refits import removals, statistics, with_statistics
from ..solution import Combinations, LeftOut
from .effects import Effects
from .triangular import factor_in_place, forward

_BLOCK_CELLS = 1 << 17
# For a larger set, a refit costs less than its covariance at every node.
_MAX_SET_CELLS = 1 << 23


@dataclass(frozen=True, eq=False)
class Nodes:
    """Weighted values of θ, with the `Effects` at them once those are needed.

    Attributes:
        max_inflation: how far leaving out may change the weights, as 1 + the χ² divergence.
    """

    weights: Array
    max_inflation: float
    factorise: Callable[[], Effects]

    @cached_property
    def effects(self) -> Effects:
        return self.factorise()


@dataclass(frozen=True, eq=False)
class LeavingOut:
    """The log densities of rows, or of sets of them, as predicted from the others.

    Attributes:
        rules: quadrature rules, the smallest first. Each takes the sets that the last could not.
        evidence_of: the log evidence of another problem.
    """

    problem: Problem
    log_evidence: float
    rules: Sequence[Nodes]
    evidence_of: Callable[[Problem], float]

    def each_row(self, chunks: Callable[[], Iterable[Rows]]) -> LeftOut:
        problem, parts = self.problem, []
        # The fit has already held a series in memory, to sort it.
        serial = isinstance(problem.noise, Autocorrelation)
        with progress("Leaving out each row", problem.stats.n) as advance:
            for rows in [Rows.join([*chunks()])] if serial else chunks():
                neighbours = self._neighbours(rows)[:, None]
                parts.append(self._by_each_rule(rows, neighbours, advance))
        held_out, fitted = np.hstack(parts)
        for i, _, smaller in removals(problem, chunks, np.arange(len(fitted)), np.isnan(held_out)):
            held_out[i] = -self._log_bayes_factor(smaller)
        return LeftOut.of_densities(held_out, fitted)

    def each_set(self, rows: Rows, codes: np.ndarray) -> LeftOut:
        """Leave out each set of rows that share a code. `codes` number the sets from 0."""
        problem, neighbours = self.problem, self._neighbours(rows)
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        starts, found = np.cumsum(sizes) - sizes, np.full((2, len(sizes)), np.nan)
        with progress("Leaving out each level", len(sizes)) as advance:
            for size in np.unique(sizes):
                some = np.flatnonzero(sizes == size)
                members = order[starts[some, None] + np.arange(size)]
                found[:, some] = self._by_each_rule(rows, neighbours[members], advance)
        held_out, fitted = found
        for code, own, smaller in removals(problem, lambda: [rows], codes, np.isnan(held_out)):
            held_out[code] = -self._log_bayes_factor(smaller)
            if math.isnan(fitted[code]):
                twice = with_statistics(problem, [problem.stats, statistics(problem, own)])
                fitted[code] = self._log_bayes_factor(twice)
        return LeftOut.of_densities(held_out, fitted)

    def _log_bayes_factor(self, other: Problem | None) -> float:
        """The log evidence of other rows, less that of the fitted ones. NaN if they have none."""
        try:
            return math.nan if other is None else self.evidence_of(other) - self.log_evidence
        except InputError:
            return math.nan

    def _neighbours(self, rows: Rows) -> np.ndarray:
        if self.problem.noise and rows.noise:
            return self.problem.noise.neighbours(rows.noise)
        return np.arange(len(rows))[:, None]

    def _by_each_rule(
        self, rows: Rows, neighbours: np.ndarray, advance: Callable[[float], None]
    ) -> Array:
        """Each set's log density when held out, or NaN if it needs a refit, and when fitted.

        `neighbours` is as the noise model's, but (set, member, slot).
        """
        found, waiting = np.full((2, len(neighbours)), np.nan), np.arange(len(neighbours))
        for nodes in self.rules:
            if not len(waiting) or len(nodes.weights) * neighbours.shape[1] ** 2 > _MAX_SET_CELLS:
                break
            size = 1 + _BLOCK_CELLS // (len(nodes.weights) * neighbours[0].size ** 2)
            blocks = np.split(waiting, range(size, len(waiting), size))
            # The first block goes alone, to fill the caches that threads share.
            for batch in [blocks[:1], *(blocks[k : k + 64] for k in range(1, len(blocks), 64))]:
                parts = in_parallel(
                    partial(self._reweight, nodes, rows), (neighbours[some] for some in batch)
                )
                found[:, np.concatenate(batch)] = values = np.hstack(parts)
                advance(np.isfinite(values[0]).sum())
            waiting = np.flatnonzero(np.isnan(found[0]))
        return found

    @np.errstate(all="ignore")
    def _reweight(self, nodes: Nodes, rows: Rows, neighbours: np.ndarray) -> Array:
        held_out, fitted, slack = self._given(nodes.effects, rows, neighbours)
        log_weights = np.log(nodes.weights)[:, None]
        log_density = -log_sum_exp(log_weights - held_out, axis=0)
        mass = np.exp(log_weights - held_out + log_density)
        reliable = (1 / nodes.weights) @ mass**2 < nodes.max_inflation
        reliable &= (mass / slack).sum(axis=0) < 1e6
        return np.array(
            [np.where(reliable, log_density, np.nan), log_sum_exp(log_weights + fitted, axis=0)]
        )

    def _given(self, effects: Effects, rows: Rows, neighbours: np.ndarray) -> tuple[Array, ...]:
        """As (θ, set): the log density when held out and when fitted, and the last row's 1 − h."""
        problem, theta, (_, size, slots) = self.problem, effects.theta, neighbours.shape
        near, shape = rows[neighbours.ravel()], (len(theta.sigma), *neighbours.shape)
        lines = Combinations.at_rows(problem.with_ones(near.H), near.groups)
        mean, cov = effects.moments(lines, size * slots)
        P = np.ones(shape)
        if problem.noise and rows.noise:
            P = problem.noise.precision(theta.scales, rows.noise, neighbours.reshape(-1, slots))
        P, unit = P.reshape(shape), (np.sqrt(near.w) / theta.sigma[:, None]).reshape(shape)
        errors = (near.y - mean.reshape(len(P), -1)).reshape(shape)
        held_out, fitted, slack = _set_densities(
            *map(np.ascontiguousarray, (P, unit, neighbours, errors, cov))
        )
        constant = np.log(unit[..., 0]).sum(axis=2) - size * math.log(2 * math.pi) / 2
        return constant + held_out, constant + fitted, slack


@vectorised
def _set_densities(
    P: Array, unit: Array, neighbours: NDArray[np.int64], errors: Array, cov: Array
) -> tuple[Array, Array, Array]:
    """What `LeavingOut._given` gives, less the densities' constants.

    Args:
        P, unit, errors: R⁻¹, √w/σ and e at each member's `neighbours`, as (θ, set, member, slot).
        cov: the line's covariance between all those rows.
    """
    nodes, sets, size, slots = P.shape
    held_out, fitted, slack = (
        np.empty((nodes, sets)),
        np.empty((nodes, sets)),
        np.empty((nodes, sets)),
    )
    within, narrower, wider = np.empty((size, size)), np.empty((size, size)), np.empty((size, size))
    scaled, pull, score = np.empty((size, slots)), np.empty(size), np.empty(size)
    for t in range(nodes):
        for s in range(sets):
            for i in range(size):
                pull[i] = 0.0
                for a in range(slots):
                    scaled[i, a] = P[t, s, i, a] * unit[t, s, i, a]
                    pull[i] += scaled[i, a] * errors[t, s, i, a]
                for j in range(i + 1):
                    precision = hat = 0.0
                    for a in range(slots):
                        if neighbours[s, i, a] == neighbours[s, j, 0]:
                            precision += P[t, s, i, a]
                        for b in range(slots):
                            between = cov[t, s, i * slots + a, j * slots + b]
                            hat += scaled[i, a] * between * scaled[j, b]
                    within[i, j] = precision
                    narrower[i, j], wider[i, j] = precision - hat, precision + hat
            factor_in_place(within)
            factor_in_place(narrower)
            factor_in_place(wider)
            held_out[t, s] = fitted[t, s] = 0.0
            forward(narrower, pull, score)
            forward(wider, pull, pull)
            for i in range(size):
                held_out[t, s] += np.log(narrower[i, i]) - score[i] ** 2 / 2
                fitted[t, s] += np.log(within[i, i] ** 2 / wider[i, i]) - pull[i] ** 2 / 2
            slack[t, s] = narrower[-1, -1] ** 2 / P[t, s, -1, 0]
    return held_out, fitted, slack

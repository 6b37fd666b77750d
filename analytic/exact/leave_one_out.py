"""Exact leave-one-out for flat and Gaussian priors.

At a node θ, a row with residual e and leverage h is predicted from the others with error
e/(1 − h) and variance σ²/(1 − h). Dividing each node's weight by that density gives the
posterior of θ without the row, and the sum of these is 1/p(y_i | the others).
A row that would move that posterior off the nodes, or whose 1 − h cancels, is refitted.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from twinreg.common.indicators import dense
from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Scales
from twinreg.problem.problem import Problem

from ..refits import removals
from ..solution import LeftOut, Solution
from .conditional import Conditional, Integrator, Nodes
from .mixture import Mixture, standard_cdf_and_pdf, student_log_density
from .quadrature import DROP, log_sum_exp, with_neighbours

# In rows × nodes.
_WORTH_FEWER_NODES = 1 << 21
# The χ² divergence between the weights with and without a row, up to which a Gauss rule serves.
_SLIGHT_DIVERGENCE = 2e-3


def exact_leave_one_out(
    conditional: Conditional,
    integrator: Integrator,
    chunks: Callable[[], Iterable[Rows]],
    solve: Callable[[Problem, Rows], Solution],
) -> LeftOut:
    """One pass over the rows, and more only if some are refitted, by `solve(others, row)`."""
    problem, reweight, parts = conditional.problem, _Reweighting(conditional, integrator), []
    with progress("Leaving out each row", problem.stats.n) as advance:
        for chunk in chunks():
            for batch in chunk.blocks(64 * reweight.block_rows):
                parts += in_parallel(reweight, batch.blocks(reweight.block_rows))
                advance(len(batch))
    found = LeftOut(*np.concatenate(parts, axis=1))
    if (unreliable := np.isnan(found.log_density)).any() and problem.flat_slopes.any():
        needed = _needed_for_propriety(problem, chunks())
        found.mean[needed] = found.pit[needed] = math.nan
        unreliable[needed] = False
    for i, row, smaller in removals(problem, chunks, np.arange(len(unreliable)), unreliable):
        found.mean[i] = found.pit[i] = math.nan
        if smaller is not None:
            refit = solve(smaller, row)
            # A ratio of evidences holds however far out the row lies.
            found.log_density[i] = integrator.log_evidence - refit.log_evidence
            new = cast(Mixture, refit.predict(dense(row.H), row.w)[1])
            found.mean[i] = new.mean[0]
            found.pit[i] = replace(new, loc=row.y[0] - new.loc).above_zero()[0]
    return found


class _Rule(NamedTuple):
    """The nodes that matter, with each stretch as a node of its own.

    Attributes:
        theta: the values before any stretch, among which `node` is each one's position.
        at_edge: 1 where the weight is nearly negligible, and else 0.
    """

    theta: Scales
    node: np.ndarray
    sigma: Array
    log_weights: Array
    at_edge: Array
    df: float

    @staticmethod
    def of(nodes: Nodes) -> "_Rule":
        below_peak = nodes.log_weights.max() - nodes.log_weights
        kept = np.nonzero(with_neighbours(below_peak < DROP))
        distinct, node = np.unique(kept[0], return_inverse=True)
        return _Rule(
            {name: values[distinct] for name, values in nodes.theta.items()},
            node,
            nodes.sigma[kept[0]] * (1.0 if nodes.stretch is None else nodes.stretch[kept]),
            -below_peak[kept] - log_sum_exp(-below_peak[kept]),
            (below_peak[kept] > DROP - 5).astype(float),
            nodes.df,
        )


class _Reweighting:
    """For a block of rows, the fields of `LeftOut`, with a NaN density where it is unreliable.

    In a large table most rows hardly move θ, and for those the few prediction nodes are enough.
    """

    def __init__(self, conditional: Conditional, integrator: Integrator) -> None:
        self.conditional, problem = conditional, conditional.problem
        self.residual_df, self.mixed = problem.residual_df, not integrator.closed_form
        self.full = self.first = _Rule.of(integrator.nodes)
        many = self.mixed and problem.stats.n * len(self.full.sigma) > _WORTH_FEWER_NODES
        if many and integrator.prediction_nodes.weights.size < len(self.full.sigma) / 2:
            self.first = _Rule.of(integrator.prediction_nodes)
        self._cells = conditional.sparse_cells or problem.stats.p + 1
        self.block_rows = self._block_rows(self.first)

    def _block_rows(self, rule: _Rule) -> int:
        return max(16, min((1 << 16) // len(rule.sigma), (1 << 20) // self._cells))

    def _may_hide_a_mode(self, rss_share: Array) -> np.ndarray:
        """Rows with so much of the RSS that, without them, σ may have a mode off the nodes."""
        gain = -0.5 * (self.residual_df - 1) * np.log1p(-np.minimum(rss_share, 1 - 1e-16))
        return (rss_share > 0.1) & (gain > DROP / 2) & self.mixed

    def __call__(self, rows: Rows) -> Array:
        found = self._on(self.first, rows)
        if self.first is not self.full and (again := np.isnan(found[0])).any():
            blocks = rows[again].blocks(self._block_rows(self.full))
            found[:, again] = np.hstack([self._on(self.full, block) for block in blocks])
        return found

    @np.errstate(all="ignore")
    def _on(self, rule: _Rule, rows: Rows) -> Array:
        root, given = np.sqrt(rows.w), self.conditional.row_diagnostics(rule.theta, rows)
        unreliable = np.isinf(given.rss_share) | self._may_hide_a_mode(given.rss_share)
        slack, z = given.slack[:, rule.node], given.residual[:, rule.node] / rule.sigma
        square, unit = z**2 / slack, np.log(root)[:, None] - np.log(rule.sigma)

        if rule.df == math.inf:
            unit -= 0.5 * math.log(2 * math.pi)
            fitted = unit - 0.5 * (np.log(2 - slack) + z**2 / (2 - slack))
            held_out = unit + 0.5 * (np.log(slack) - square)
            below = special.ndtr(z / np.sqrt(slack))
        else:
            unit -= 0.5 * math.log(rule.df)
            fitted = unit - 0.5 * np.log(2 - slack)
            fitted += student_log_density(z**2 / (2 - slack) / rule.df, rule.df)
            left, df = 1 - square / rule.df, max(rule.df - 1, 1e-9)
            held_out = unit + 0.5 * np.log(slack / left) + student_log_density(1 / left - 1, df)
            below = standard_cdf_and_pdf(df)(
                np.nan_to_num(z * np.sqrt(df / (rule.df * slack * left)))
            )[0]
            unreliable |= (left.min(axis=1) < 1e-5) | (rule.df <= 1)

        log_mass = rule.log_weights - held_out
        log_density = -log_sum_exp(log_mass)
        mass = np.exp(log_mass + log_density[:, None])
        if rule is self.full:
            unreliable |= ~(mass @ rule.at_edge < 1e-10)
        else:
            slight = mass**2 @ np.exp(-rule.log_weights) < 1 + _SLIGHT_DIVERGENCE
            unreliable |= ~(slight & (given.slack.min(axis=1) > 0.5))
        if self.residual_df:
            unreliable |= ~(((mass / slack).sum(axis=1) < 1e6) | given.alone)
        return np.array(
            [
                np.where(unreliable, np.nan, log_density),
                log_sum_exp(rule.log_weights + fitted),
                rows.y - (mass * z / slack) @ rule.sigma / root,
                (mass * below).sum(axis=1),
            ]
        )


def _needed_for_propriety(problem: Problem, chunks: Iterable[Rows]) -> np.ndarray:
    """The rows that are the only ones to inform a coefficient with a flat prior.

    Each is the only nonzero in its column, or else the only row of an absorbed category's baseline.
    """
    scatter = problem.stats.absorbed if problem.flat.all() else None
    counts, position_sums, start = 0, 0, 0
    found = []
    for block in (block for chunk in chunks for block in chunk.blocks(1 << 14)):
        positions, nonzero = start + np.arange(len(block)), block.H != 0
        counts, position_sums = counts + nonzero.sum(axis=0), position_sums + positions @ nonzero
        start += len(block)
        if scatter is not None:
            found.append(positions[scatter.counts[scatter.category.codes(block.H)] == 1])
    return np.concatenate([np.asarray(position_sums)[(counts == 1) & problem.flat_slopes], *found])

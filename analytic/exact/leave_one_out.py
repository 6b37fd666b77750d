"""Exact leave-one-out for flat and Gaussian priors.

At a node θ, a row with residual e and leverage h is predicted from the others with error
e/(1 − h) and variance σ²/(1 − h). Dividing each node's weight by that density gives the
posterior of θ without the row, and the sum of these is 1/p(y_i | the others).
A row that would move that posterior off the nodes, or whose 1 − h cancels, is refitted.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import special

from twinreg.common.indicators import Indicators, dense
from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.problem import Problem
from twinreg.problem.propriety import impropriety
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats

from ..solution import LeftOut, Solution
from .conditional import Conditional, Integrator
from .mixture import Mixture, standard_cdf_and_pdf, student_log_density
from .quadrature import DROP, log_sum_exp, with_neighbours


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
    if unreliable.any():
        category = problem.stats.category
        rest, rows = _split(chunks(), unreliable, category)
        with progress("Refitting influential rows", len(rows)) as advance:
            for k, i in enumerate(np.flatnonzero(unreliable)):
                others, row = rows[np.arange(len(rows)) != k], rows[k : k + 1]
                stats = rest + ([compute_stats(others, category)] if len(others) else [])
                found.mean[i] = found.pit[i] = math.nan
                if (smaller := _if_proper(problem, stats)) is not None:
                    refit = solve(smaller, row)
                    # A ratio of evidences holds however far out the row lies.
                    found.log_density[i] = integrator.log_evidence - refit.log_evidence
                    new = cast(Mixture, refit.predict(dense(row.H), row.w)[1])
                    found.mean[i] = new.mean[0]
                    found.pit[i] = replace(new, loc=row.y[0] - new.loc).above_zero()[0]
                advance(1)
    return found


class _Reweighting:
    """For a block of rows, the fields of `LeftOut`, with a NaN density where it is unreliable."""

    def __init__(self, conditional: Conditional, integrator: Integrator) -> None:
        self.conditional, nodes, problem = conditional, integrator.nodes, conditional.problem
        self.df, self.residual_df = nodes.df, problem.residual_df
        self.mixed = not integrator.closed_form
        below_peak = nodes.log_weights.max() - nodes.log_weights
        kept = np.nonzero(with_neighbours(below_peak < DROP))
        self.at_edge = (below_peak[kept] > DROP - 5).astype(float)
        self.log_weights = -below_peak[kept] - log_sum_exp(-below_peak[kept])
        self.sigma = nodes.sigma[kept[0]] * (1.0 if nodes.stretch is None else nodes.stretch[kept])
        distinct, self.node = np.unique(kept[0], return_inverse=True)
        self.theta = {name: values[distinct] for name, values in nodes.theta.items()}
        cells = conditional.sparse_cells or problem.stats.p + 1
        self.block_rows = max(16, min((1 << 16) // len(self.sigma), (1 << 20) // cells))

    def _may_hide_a_mode(self, rss_share: Array) -> np.ndarray:
        """Rows with so much of the RSS that, without them, σ may have a mode off the nodes."""
        gain = -0.5 * (self.residual_df - 1) * np.log1p(-np.minimum(rss_share, 1 - 1e-16))
        return (rss_share > 0.1) & (gain > DROP / 2) & self.mixed

    @np.errstate(all="ignore")
    def __call__(self, rows: Rows) -> Array:
        root, given = np.sqrt(rows.w), self.conditional.row_diagnostics(self.theta, rows)
        unreliable = np.isinf(given.rss_share) | self._may_hide_a_mode(given.rss_share)
        slack, z = given.slack[:, self.node], given.residual[:, self.node] / self.sigma
        square, unit = z**2 / slack, np.log(root)[:, None] - np.log(self.sigma)

        if self.df == math.inf:
            unit -= 0.5 * math.log(2 * math.pi)
            fitted = unit - 0.5 * (np.log(2 - slack) + z**2 / (2 - slack))
            held_out = unit + 0.5 * (np.log(slack) - square)
            below = special.ndtr(z / np.sqrt(slack))
        else:
            unit -= 0.5 * math.log(self.df)
            fitted = unit - 0.5 * np.log(2 - slack)
            fitted += student_log_density(z**2 / (2 - slack) / self.df, self.df)
            left, df = 1 - square / self.df, max(self.df - 1, 1e-9)
            held_out = unit + 0.5 * np.log(slack / left) + student_log_density(1 / left - 1, df)
            below = standard_cdf_and_pdf(df)(
                np.nan_to_num(z * np.sqrt(df / (self.df * slack * left)))
            )[0]
            unreliable |= (left.min(axis=1) < 1e-5) | (self.df <= 1)

        log_mass = self.log_weights - held_out
        log_density = -log_sum_exp(log_mass)
        mass = np.exp(log_mass + log_density[:, None])
        unreliable |= ~(mass @ self.at_edge < 1e-10)
        if self.residual_df:
            unreliable |= ~(((mass / slack).sum(axis=1) < 1e6) | given.alone)
        return np.array(
            [
                np.where(unreliable, np.nan, log_density),
                log_sum_exp(self.log_weights + fitted),
                rows.y - (mass * z / slack) @ self.sigma / root,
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


def _split(
    chunks: Iterable[Rows], chosen: np.ndarray, category: Indicators | None
) -> tuple[list[SufficientStats], Rows]:
    """The sufficient statistics of the rows not chosen, if there are any, and the chosen rows."""
    rest: list[SufficientStats] = []
    picked, start = [], 0
    for block in (block for chunk in chunks for block in chunk.blocks(1 << 16)):
        mask = chosen[start : start + len(block)]
        start += len(block)
        picked.append(block[mask])
        if not mask.all():
            stats = compute_stats(block[~mask] if mask.any() else block, category)
            rest = [SufficientStats.merge([*rest, stats])]
    return rest, Rows.join(picked)


def _if_proper(problem: Problem, parts: list[SufficientStats]) -> Problem | None:
    """The same priors on other rows, or None if the posterior is improper or the fit exact."""
    if not parts:
        return None
    problem = replace(problem, stats=SufficientStats.merge(parts))
    return problem if impropriety(problem) is None and not problem.noise_free else None

"""Exact leave-one-out for flat and Gaussian priors.

At a node (σ, κ), a row with residual e and leverage h is predicted from the others with error
e/(1 − h) and variance σ²/(1 − h). Dividing each node's weight by that density gives the
posterior of σ and κ without the row, and the sum of these is 1/p(y_i | the others).
A row that would move that posterior off the nodes, or whose 1 − h cancels, is refitted.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.formulate import impropriety
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats

from ..gaussian import GaussianSolution
from .mixture import standard_cdf_and_pdf, student_log_density
from .quadrature import DROP, log_sum_exp, with_neighbours


class LeftOut(NamedTuple):
    """For each row. NaN where the other rows leave the posterior improper.

    Attributes:
        log_density: log p(y_i | the other rows).
        fitted_log_density: log p(y_i | all the rows).
        mean: the prediction from the other rows.
        pit: P(Y ≤ y_i | the other rows).
    """

    log_density: Array
    fitted_log_density: Array
    mean: Array
    pit: Array


def leave_one_out(solution: GaussianSolution, chunks: Callable[[], Iterable[Rows]]) -> LeftOut:
    """One pass over the rows, and a second only if some have to be refitted."""
    n = solution.problem.stats.n
    if solution.problem.noise_free:
        return LeftOut(*np.full((4, n), np.nan))
    reweigh = _Reweighting(solution)
    parts = []
    with progress("Leaving out each row", n) as advance:
        for chunk in chunks():
            for batch in chunk.blocks(64 * reweigh.block_rows):
                parts += in_parallel(reweigh, batch.blocks(reweigh.block_rows))
                advance(len(batch))
    found = LeftOut(*np.concatenate(parts, axis=1))
    if (unsure := np.isnan(found.log_density)).any():
        rest, rows = _split(chunks(), unsure)
        with progress("Refitting influential rows", len(rows)) as advance:
            for k, i in enumerate(np.flatnonzero(unsure)):
                others = rows[np.arange(len(rows)) != k]
                all_stats = rest + ([compute_stats(others)] if len(others) else [])
                refit = _refit(solution, all_stats, rows[k : k + 1])
                found.log_density[i], found.mean[i], found.pit[i] = refit
                advance(1)
    return found


class _Reweighting:
    def __init__(self, solution: GaussianSolution) -> None:
        self.spectrum, nodes = solution.spectrum, solution.hyper.nodes
        self.df, self.spare = nodes.df, solution.problem.residual_df
        self.mixed = not solution.hyper.closed_form
        depth = nodes.log_weights.max() - nodes.log_weights
        kept = np.nonzero(with_neighbours(depth < DROP))
        self.faint = (depth[kept] > DROP - 5).astype(float)
        self.log_weights = -depth[kept] - log_sum_exp(-depth[kept])
        self.sigma = nodes.sigma[kept[0]] * (1.0 if nodes.stretch is None else nodes.stretch[kept])
        ratios, self.ratio_of_node = np.unique(kept[0], return_inverse=True)
        lam = (nodes.sigma / nodes.kappa)[ratios] ** 2
        self.unfitted = lam / (self.spectrum.d[:, None] ** 2 + lam)
        self.block_rows = max(
            16,
            min((1 << 16) // len(self.sigma), (1 << 20) // (self.spectrum.problem.stats.p + 1)),
        )

    def _may_hide_a_mode(self, residual: Array, room: Array) -> np.ndarray:
        """Rows with so much of the RSS that, without them, σ may have a mode far from any node."""
        share = np.minimum(residual**2 / (room + 1e-9) / self.spectrum.rss, 1 - 1e-16)
        gain = -0.5 * (self.spare - 1) * np.log1p(-share)
        return (share > 0.1) & (gain > DROP / 2) & (self.mixed and self.spectrum.rss > 0)

    @np.errstate(all="ignore")
    def __call__(self, rows: Rows) -> Array:
        spectrum, root = self.spectrum, np.sqrt(rows.w)
        line = spectrum.combinations(rows.H)
        U = line.loadings * root[:, None] / spectrum.d
        flat_room = 1 - rows.w * line.flat
        room, error = U**2 @ self.unfitted, (U * spectrum.u) @ self.unfitted
        trouble = flat_room < 1e-6
        if self.spare:  # Otherwise least squares leaves neither, and these would be rounding.
            spare_room = np.maximum(flat_room - np.einsum("ij,ij->i", U, U), 0)
            residual = root * (rows.y - line.offset) - U @ spectrum.u
            room, error = room + spare_room[:, None], error + residual[:, None]
            trouble |= self._may_hide_a_mode(residual, spare_room)
        room, z = room[:, self.ratio_of_node], error[:, self.ratio_of_node] / self.sigma
        square, unit = z**2 / room, np.log(root)[:, None] - np.log(self.sigma)

        if self.df == math.inf:
            unit -= 0.5 * math.log(2 * math.pi)
            fitted = unit - 0.5 * (np.log(2 - room) + z**2 / (2 - room))
            held_out = unit + 0.5 * (np.log(room) - square)
            below = special.ndtr(z / np.sqrt(room))
        else:
            unit -= 0.5 * math.log(self.df)
            fitted = unit - 0.5 * np.log(2 - room)
            fitted += student_log_density(z**2 / (2 - room) / self.df, self.df)
            left, df = 1 - square / self.df, max(self.df - 1, 1e-9)
            held_out = unit + 0.5 * np.log(room / left) + student_log_density(1 / left - 1, df)
            below = standard_cdf_and_pdf(df)(
                np.nan_to_num(z * np.sqrt(df / (self.df * room * left)))
            )[0]
            trouble |= (left.min(axis=1) < 1e-5) | (self.df <= 1)

        log_mass = self.log_weights - held_out
        log_density = -log_sum_exp(log_mass)
        mass = np.exp(log_mass + log_density[:, None])
        trouble |= ~(mass @ self.faint < 1e-10)
        if self.spare:
            trouble |= ~((mass / room).sum(axis=1) < 1e6)
        return np.array(
            [
                np.where(trouble, np.nan, log_density),
                log_sum_exp(self.log_weights + fitted),
                rows.y - (mass * z / room) @ self.sigma / root,
                (mass * below).sum(axis=1),
            ]
        )


def _split(chunks: Iterable[Rows], chosen: np.ndarray) -> tuple[list[SufficientStats], Rows]:
    """The statistics of the rows that are not chosen, if any, and the chosen rows."""
    rest: list[SufficientStats] = []
    picked, start = [], 0
    for block in (block for chunk in chunks for block in chunk.blocks(1 << 16)):
        mask = chosen[start : start + len(block)]
        start += len(block)
        picked.append(block[mask])
        if not mask.all():
            rest = [
                SufficientStats.merge([*rest, compute_stats(block[~mask] if mask.any() else block)])
            ]
    return rest, Rows.join(picked)


def _refit(
    solution: GaussianSolution, others: list[SufficientStats], row: Rows
) -> tuple[float, ...]:
    """The density is a ratio of evidences, which holds however far out the row lies."""
    if others:
        problem = replace(solution.problem, stats=SufficientStats.merge(others))
        if impropriety(problem) is None and not problem.noise_free:
            refit = GaussianSolution(problem)
            new = refit.predict(row.H, row.w)[1]
            pit = replace(new, loc=row.y[0] - new.loc).above_zero()[0]
            return solution.log_evidence - refit.log_evidence, new.mean[0], pit
    return math.nan, math.nan, math.nan

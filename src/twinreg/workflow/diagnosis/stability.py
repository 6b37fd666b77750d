"""Checks of collinearity, and of sensitivity to the prior."""

from dataclasses import replace

import numpy as np

from twinreg.analytic import solve
from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.problem.problem import Problem
from twinreg.report.findings import signal_to_noise
from twinreg.workflow.diagnosis.verdicts import Check, joined
from twinreg.workflow.display.rounding import counted, rounded, width_of
from twinreg.workflow.fitting.solved import SolvedModel

MAX_INFLATION = 10.0
MAX_SHIFT = 0.5
MAX_WIDENING = 1.5
# A coefficient this many widths of its interval from 0 is known to within a tenth.
_WELL_DETERMINED = 5.0
_ROWS_SHOWN = 5


def _column_groups(problem: Problem, design: Design) -> tuple[Array, dict[str, list[int]]]:
    """A root of the columns' Gram matrix, and the columns of each predictor.

    x, x² and x·z are correlated by design, so the first two are grouped and the third is left out.
    Columns that add up to an intercept are treated as if there were one.
    """
    system, centred, redundant = problem.system, problem.stats.system(True), []
    if not (problem.has_intercept or centred.full_rank):
        system, redundant = centred, np.flatnonzero(centred.collinear())[:1].tolist()
    terms = design.term_predictors
    alone = {names[0] for names in terms.values() if len(names) == 1}
    groups: dict[str, list[int]] = {}
    for term, names in terms.items():
        columns = [j for j in design.term_columns[term] if j not in redundant]
        if columns and (len(names) == 1 or not alone.intersection(names)):
            groups.setdefault(" with ".join(sorted(names)), []).extend(columns)
    return system.R, groups


def _inflation(root: Array, groups: dict[str, list[int]]) -> dict[str, float]:
    """Variance inflation factors: for d columns, the d-th root of Fox and Monette's GVIF."""
    R = np.linalg.qr(root[:, np.concatenate(list(groups.values()))], mode="r")
    ends = np.cumsum([len(columns) for columns in groups.values()])[:-1]
    parts = zip(np.hsplit(R, ends), np.hsplit(triangular_inverse(R).T, ends), strict=True)
    logs = [2 * (_log_volume(own) + _log_volume(inverse)) / own.shape[1] for own, inverse in parts]
    return dict(zip(groups, np.exp(logs), strict=True))


def _log_volume(columns: Array) -> float:
    return float(np.log(np.abs(np.diag(np.linalg.qr(columns, mode="r")))).sum())


def collinearity(post: SolvedModel) -> Check:
    """How much the other predictors inflate the variance of each one's coefficients."""
    problem, system = post.problem, post.problem.system
    if len(problem.coef_names) > problem.stats.n:
        text = (
            f"{counted(problem.stats.n, 'row')} cannot separate {len(problem.coef_names):,} "
            "coefficients, so each one rests on the prior. Predictions for rows like these can "
            "still be good: see the leave-one-out check."
        )
        return Check("collinearity", "bad", text)
    if not system.full_rank:
        names = joined([problem.names[j] for j in np.flatnonzero(system.collinear())])
        text = (
            f"The data say nothing of {names} separately: each is constant or an exact combination "
            "of other columns, so its interval comes from the prior. Drop a column."
        )
        return Check("collinearity", "bad", text)
    root, groups = _column_groups(problem, post.design)
    if len(groups) < 2:
        return Check("collinearity", "good", "There are no separate predictors to be confused.")
    inflation, strength = _inflation(root, groups), signal_to_noise(post)
    order = sorted(inflation, key=lambda name: -inflation[name])
    table = [["predictor", "variance inflation"]]
    table += [[name, f"{inflation[name]:,.1f}"] for name in order[:_ROWS_SHOWN]]
    times = f"{inflation[order[0]] ** 0.5:,.1f} times as wide as with unrelated predictors"
    if not (high := [name for name in order if inflation[name] > MAX_INFLATION]):
        text = f"The predictors can be told apart. At worst, an interval is {times}."
        return Check("collinearity", "good", text, table=table)
    if problem.noise_free or all(strength[groups[name]].min() > _WELL_DETERMINED for name in high):
        text = f"Intervals are up to {times}, but the rows settle those coefficients even so."
        return Check("collinearity", "good", text, table=table)
    text = (
        f"The other predictors nearly determine {joined(high)}, so the data alone give intervals "
        f"up to {times}. The intervals allow for this and predictions are unharmed, but an "
        "unclear coefficient here does not show that its predictor is unimportant."
    )
    return Check("collinearity", "bad", text, table=table)


def _widened(problem: Problem, factor: float) -> Problem:
    return problem.with_proper_blocks(
        lambda block: replace(block, shape=block.shape.scaled(factor))
    )


def sensitivity(post: SolvedModel) -> Check:
    """Solve again with the coefficients' prior half and twice as wide."""
    if post.problem.flat.all():
        return Check("sensitivity", "good", "The coefficients’ prior is flat, so it has no scale.")
    half, double = (solve(_widened(post.problem, factor), post.seed) for factor in (0.5, 2.0))
    low, median, high = np.stack(
        [s.coefficients.quantiles([0.025, 0.5, 0.975]) for s in (half, post.solution, double)], 1
    )
    widths = np.asarray(width_of(low, high))
    shift = np.abs(median - median[1]).max(axis=0) / widths[1]
    widening = np.exp(np.abs(np.log(widths / widths[1])).max(axis=0))
    severity = np.maximum(shift / MAX_SHIFT, np.log(widening) / np.log(MAX_WIDENING))
    order, names = np.argsort(-severity, kind="stable"), post.problem.coef_names
    table = [["median", "half as wide", "as fitted", "twice as wide"]]
    for j in order[:_ROWS_SHOWN]:
        table.append([names[j], *(rounded(value, widths[1, j]) for value in median[:, j])])
    learned = not post.problem.scale.known
    found = (
        f"Making the {'prior on the scale τ' if learned else 'prior'} half or twice as wide moves "
        f"a coefficient by at most {max(shift.max(), 0.01):.2f} sd, and changes an interval’s "
        f"width by at most {max(widening.max() - 1, 0.01):.0%}."
    )
    if not (moved := [names[j] for j in order if severity[j] > 1]):
        return Check("sensitivity", "good", found, table=table)
    text = f"{found} What is said of {joined(moved)} depends on the prior, which needs a reason."
    return Check("sensitivity", "bad", text, table=table)

"""Checks of collinearity, and of sensitivity to the prior."""

from dataclasses import replace
from itertools import compress

import numpy as np

from twinreg.analytic import solve
from twinreg.analytic.solution import Combinations
from twinreg.common.linear_algebra import centre, triangular_inverse
from twinreg.common.linear_algebra import compress as compress_rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Block
from twinreg.problem.priors.gaussian import Normal
from twinreg.problem.problem import Problem
from twinreg.problem.stats.absorbed import AbsorbedSystem
from twinreg.problem.stats.level_scatter import LevelScatter
from twinreg.workflow.diagnosis import remedies
from twinreg.workflow.diagnosis.remedies import Remedy
from twinreg.workflow.diagnosis.verdicts import Check, joined
from twinreg.workflow.display.rounding import counted, rounded, width_of
from twinreg.workflow.fitting.solved import SolvedModel, signal_to_noise

MAX_INFLATION = 10.0
MAX_SHIFT = 0.5
MAX_WIDENING = 1.5
# A coefficient this many widths of its interval from 0 is known to within a tenth.
_WELL_DETERMINED = 5.0
_ROWS_SHOWN, _MAX_DROPPED = 5, 6
_LEVELS = (0.025, 0.5, 0.975)


def _column_groups(post: SolvedModel) -> tuple[Array, dict[str, list[int]]]:
    """A root of the Gram matrix of the columns outside any smooth, and those of each predictor.

    x, x² and x·z are correlated by design, so the first two are grouped and the third is left out.
    Columns that add up to an intercept are treated as if there were one.
    """
    straight, redundant = post.model.columns, []
    system, centred = (straight.stats.system(x) for x in (straight.intercept, True))
    if not (straight.intercept or centred.full_rank):
        system, redundant = centred, np.flatnonzero(centred.collinear())[:1].tolist()
    terms = {term: post.design.term_predictors[term] for term in straight.terms()}
    alone = {names[0] for names in terms.values() if len(names) == 1}
    groups: dict[str, list[int]] = {}
    for term, own in straight.terms().items():
        names, columns = terms[term], [j for j in own if j not in redundant]
        if columns and (len(names) == 1 or not alone.intersection(names)):
            groups.setdefault(" with ".join(sorted(names)), []).extend(columns)
    if isinstance(system, AbsorbedSystem) and straight.intercept:
        return _short_root(system.scatter), groups
    return system.R, groups


def _short_root(scatter: LevelScatter) -> Array:
    """A root with the same inflation factors, in which most of the category's columns are 0.

    They depend only on the part of the category's span that the other columns reach.
    """
    between = compress_rows(centre(scatter.means[:, :-1].copy(), scatter.weights)[1])
    others = np.vstack([between, scatter.within[:, :-1]])
    levels = np.zeros((len(others), scatter.category.levels))
    levels[: len(between), 1 : len(between) + 1] = np.eye(len(between))
    return scatter.in_order(others, levels)


def _inflation(root: Array, groups: dict[str, list[int]]) -> dict[str, float]:
    """Variance inflation factors: for d columns, the d-th root of Fox and Monette's GVIF."""
    filled = root.any(axis=0)
    kept = [np.compress(filled[columns], columns) for columns in groups.values()]
    R = np.linalg.qr(root[:, np.concatenate(kept)], mode="r")
    ends = np.cumsum([*map(len, kept)])[:-1]
    parts = np.hsplit(R, ends), np.hsplit(triangular_inverse(R).T, ends), groups.values()
    logs = [
        2 * (_log_volume(own) + _log_volume(inverse)) / len(columns)
        for own, inverse, columns in zip(*parts, strict=True)
    ]
    return dict(zip(groups, np.exp(logs), strict=True))


def _log_volume(columns: Array) -> float:
    return float(np.log(np.abs(np.diag(np.linalg.qr(columns, mode="r")))).sum())


def collinearity(post: SolvedModel) -> Check:
    """How much the other predictors inflate the variance of each one's coefficients."""
    problem, straight = post.problem, post.model.columns
    if (count := len(straight.names) + straight.intercept) > problem.stats.n:
        text = (
            f"{counted(problem.stats.n, 'row')} cannot separate {count:,} "
            "coefficients, so each one rests on the prior. Predictions for rows like these can "
            "still be good: see the leave-one-out check."
        )
        # Variance inflation is undefined, and a prior stated for such a design is there for this.
        stated = post.model.stated.for_slopes(post.design.structure.smooths)
        by_default = stated.uses_default(straight) or stated.prior == Normal.weak()
        return Check("collinearity", "bad" if by_default else "not run", text)
    if not (system := straight.stats.system(straight.intercept)).full_rank:
        collinear = np.flatnonzero(system.collinear()).tolist()
        names = joined([straight.names[j] for j in collinear])
        term = next((x for x, own in straight.terms().items() if collinear[-1] in own), "")
        text = (
            f"The data say nothing of {names} separately: each is constant or an exact combination "
            "of other columns, so its interval comes from the prior. Drop a column."
        )
        return Check("collinearity", "bad", text, remedy=remedies.without_terms(post, [term]))
    root, groups = _column_groups(post)
    if len(groups) < 2:
        return Check("collinearity", "good", "There are no separate predictors to be confused.")
    inflation, strength = _inflation(root, groups), signal_to_noise(post)
    strength = strength[~post.is_basis[problem.has_intercept :]]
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
    dropped = _redundant(root, groups, strength, high)
    text = (
        f"The other predictors nearly determine {joined(high)}, so the data alone give intervals "
        f"up to {times}. The intervals allow for this and predictions are unharmed, but an "
        "unclear coefficient here does not show that its predictor is unimportant. Drop "
        f"{joined(dropped)}, unless the others need that adjustment."
    )
    terms = [term for term, reads in post.design.term_predictors.items() if {*dropped} & {*reads}]
    return Check(
        "collinearity", "bad", text, table=table, remedy=remedies.without_terms(post, terms)
    )


def _redundant(
    root: Array, groups: dict[str, list[int]], strength: Array, high: list[str]
) -> list[str]:
    """The least clear of the inflated predictors, one after another until none is inflated."""
    kept, dropped = dict(groups), list[str]()
    while high and len(dropped) < _MAX_DROPPED:
        dropped.append(min(high, key=lambda name: strength[groups[name]].max()))
        del kept[dropped[-1]]
        high = [name for name, x in _inflation(root, kept).items() if x > MAX_INFLATION]
    return dropped


def _widened(problem: Problem, factor: float) -> Problem:
    def widen(block: Block) -> Block:
        slab = block.slab and block.slab._replace(widths=factor * block.slab.widths)
        return replace(block, shape=block.shape.scaled(factor), slab=slab)

    return problem.with_proper_blocks(widen)


def _quantiles_under(post: SolvedModel, factor: float) -> Array | None:
    """Of the coefficients, with their prior this much wider. None if it has no scale to change.

    A multilevel fit is not solved again. Given its median hyperparameters β is N(m, S), and adding
    D to the prior's precision makes that N(m − S′D(m − μ), S′), with S′ = (I + SD)⁻¹S.
    """
    problem = post.problem
    if not problem.multilevel:
        if problem.flat.all():
            return None
        if (reweighted := post.solution.quantiles_if_wider(factor, _LEVELS)) is not None:
            return reweighted
        return solve(_widened(problem, factor), post.seed).coefficients.quantiles(_LEVELS)
    learned, scales = {*problem.unknown_scales} - {SIGMA}, post.solution.median_scales
    identity = np.eye(len(problem.flat))
    D, to_prior = 0 * identity, problem.to_origin(identity)
    for block in problem.proper_blocks:
        if not (learned & {*block.scale_names} or post.is_basis[block.columns].any()):
            strength = block.strength(scales) / scales[SIGMA] ** 2 * (factor**-2 - 1)
            D[np.ix_(block.columns, block.columns)] = (
                np.diag(strength) if strength.ndim == 1 else strength
            )
    if not D.any():
        return None
    m, S = (x[0, 0] for x in post.multilevel.at_medians.moments(Combinations(identity), len(D)))
    sd = np.sqrt(np.diag(S))  # The system is solved in these units, to keep it well scaled.
    S, scaled = S / np.outer(sd, sd), sd[:, None] * to_prior
    after = np.linalg.solve(identity + S @ scaled @ D @ scaled.T, S)
    shift = -sd * (after @ scaled @ D @ (problem.to_origin(m) - problem.prior_mean))
    now = post.solution.coefficients.quantiles(_LEVELS)
    return now[1] + shift + (now - now[1]) * np.sqrt(np.diag(after))


def sensitivity(post: SolvedModel) -> Check:
    """The fit with the coefficients' prior half and twice as wide."""
    half, double = (_quantiles_under(post, factor) for factor in (0.5, 2.0))
    if half is None or double is None:
        text = "The coefficients’ prior is flat or learns its scale, so it has none to change."
        return Check("sensitivity", "good", text)
    now, shown = post.solution.coefficients.quantiles(_LEVELS), ~post.is_basis
    low, median, high = np.stack([half, now, double], 1)[..., shown]
    widths = np.asarray(width_of(low, high))
    shift = np.abs(median - median[1]).max(axis=0) / widths[1]
    widening = np.exp(np.abs(np.log(widths / widths[1])).max(axis=0))
    severity = np.maximum(shift / MAX_SHIFT, np.log(widening) / np.log(MAX_WIDENING))
    order, names = np.argsort(-severity, kind="stable"), [*compress(post.problem.coef_names, shown)]
    table = [["median", "half as wide", "as fitted", "twice as wide"]]
    for j in order[:_ROWS_SHOWN]:
        table.append([names[j], *(rounded(value, widths[1, j]) for value in median[:, j])])
    learned = not (post.problem.scale.known or post.problem.multilevel)
    found = (
        f"Making the {'prior on the scale τ' if learned else 'prior'} half or twice as wide moves "
        f"a coefficient by at most {max(shift.max(), 0.01):.2f} sd, and changes an interval’s "
        f"width by at most {max(widening.max() - 1, 0.01):.0%}."
    )
    if not (moved := [names[j] for j in order if severity[j] > 1]):
        return Check("sensitivity", "good", found, table=table)
    text = f"{found} What is said of {joined(moved)} depends on the prior, which needs a reason."
    problem, remedy = post.problem, None
    if problem.residual_df > 2 and problem.system.full_rank:
        text += " Compare with what the data say alone."
        remedy = Remedy.unchanged(post).with_options(prior="tr.Flat()")
        remedy = remedy.with_options(intercept=None) if problem.has_intercept else remedy
    return Check("sensitivity", "bad", text, table=table, remedy=remedy)

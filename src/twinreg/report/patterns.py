"""Checks for a pattern in the residuals: a curve, or a spread that changes."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special, stats

from twinreg.common.types import Array
from twinreg.report.residuals import Residuals
from twinreg.report.verdicts import ALARMS, Check
from twinreg.workflow.fitting.solved import SolvedModel

# A curve matters from this share of the residual variance, where it is a fifth of σ high.
MIN_CURVE = 0.04
MIN_SPREAD_RATIO = 1.5
_MAX_VARIABLES = 50
_MAX_PROJECTED = 500


class _Gain(NamedTuple):
    """From adding columns to a regression: the F test, and the adjusted share explained."""

    p: float
    share: float
    p_if_uneven: float


def _orthonormal(columns: Array, least: float = 1e-9) -> Array:
    U, lengths, _ = linalg.svd(columns, full_matrices=False, lapack_driver="gesvd")
    return U[:, lengths > least]


def _unit(columns: Array) -> Array:
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > 0, lengths, 1.0)


def _gain(base: Array, values: Array, extra: Array) -> _Gain:
    """`base` is orthonormal. The last test is Wald's, with the HC3 covariance."""
    extra, values = _unit(extra), values - base @ (base.T @ values)
    U = _orthonormal(extra - base @ (base.T @ extra), least=1e-6)
    added, spare = U.shape[1], len(values) - base.shape[1] - U.shape[1]
    if not added or spare < 2 or not values.any():
        return _Gain(1.0, 0.0, 1.0)
    b = U.T @ values
    rest = values - U @ b
    before, after = values @ values / (spare + added), max(rest @ rest, 1e-30 * (b @ b)) / spare
    room = np.maximum(1 - np.einsum("ij,ij->i", base, base) - np.einsum("ij,ij->i", U, U), 1e-6)
    scores = U * (rest / room)[:, None]
    wald = b @ np.linalg.pinv(scores.T @ scores) @ b if rest @ rest > 1e-20 * (b @ b) else np.inf
    p = special.fdtrc(added, spare, b @ b / added / after)
    return _Gain(p, 1 - after / before, special.chdtrc(added, wald))


def _line(post: SolvedModel, rows: Residuals) -> Array:
    """Values of the line that owe nothing to the residuals. A wide fit follows its own noise."""
    return rows.fitted if post.problem.residual_df > 0 else rows.predicted


def _variables(post: SolvedModel, rows: Residuals) -> list[tuple[str, Array]]:
    """The line, and the columns whose slopes are clearest. Those that are constant are left out."""
    spread, first = post.solution.coefficients, int(post.problem.has_intercept)
    clearest = np.argsort(-np.abs(spread.mean / spread.sd)[first:], kind="stable")
    found = [(post.problem.names[j], rows.rows.H[:, j]) for j in clearest[:_MAX_VARIABLES]]
    if len(found) > 1:
        found.insert(0, ("the fitted value", _line(post, rows)))
    return [(name, values) for name, values in found if np.ptp(values) > 0]


def _bends(values: Array) -> list[Array]:
    """A cubic, for a simple curve; and with enough rows a broken line, for a wiggle or a step."""
    x = (values - values.mean()) / values.std()
    bends = [np.column_stack([x * x, x * x * x])]
    if len(x) >= 60:
        knots = np.unique(np.quantile(x, np.linspace(0, 1, 11)[1:-1]))
        bends.append(np.maximum(x[:, None] - knots, 0))
    return bends


def shape(post: SolvedModel, rows: Residuals) -> Check:
    """Whether a curve in the fitted value, or in one column, explains what the model leaves."""
    variables = _variables(post, rows)
    curved = [(name, values) for name, values in variables if len(np.unique(values)) > 2]
    if not curved:
        return Check("shape", "not run", "No predictor takes enough values to show a curve.")
    root, intercept = np.sqrt(rows.rows.w)[:, None], post.problem.has_intercept
    if post.problem.residual_df > 0 and len(post.problem.names) <= _MAX_PROJECTED:
        H, errors = rows.rows.H, root[:, 0] * (rows.rows.y - rows.fitted)
    else:
        H, errors, curved = _line(post, rows)[:, None], rows.z, curved[:1]
        root = np.ones_like(root)
    columns = np.column_stack([np.ones(len(H)), H - H.mean(axis=0)]) if intercept else H
    base = _orthonormal(_unit(root * columns))
    tests = [(_gain(base, errors, root * bend), v) for v in curved for bend in _bends(v[1])]
    # Uneven spread can pass for a curve in the F test, but not in Wald's.
    real = [t for t in tests if t[0].p < ALARMS / len(tests) and t[0].p_if_uneven < 0.05]
    if not real:
        return Check("shape", "good", "The residuals show no curve beyond chance.", variables[0])
    gain, along = max(real, key=lambda test: test[0].share)
    found = f"A curve along {along[0]} would explain {gain.share:.0%} of the residual variance"
    if gain.share < MIN_CURVE:
        return Check(
            "shape", "good", f"{found}: more than chance, but too little to matter.", along
        )
    text = (
        f"{found}, so the line is too high in some places and too low in others. Try a "
        "polynomial or spline term, an interaction, or a transform of the response."
    )
    return Check("shape", "bad", text, along)


def groups_along(values: Array) -> list[np.ndarray]:
    """The rows in up to 8 groups of rising value, never splitting equal ones."""
    count = int(np.clip(np.sqrt(len(values)) / 2.5, 3, 8))
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) > count:
        codes = (count * (stats.rankdata(values) - 0.5) / len(values)).astype(int)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def _spread_ratio(values: Array, errors: Array) -> float:
    groups = [group for group in groups_along(values) if len(group) > 2]
    sizes = [np.abs(errors[group]).mean() for group in groups]
    return float(max(sizes) / max(min(sizes), 1e-6 * max(sizes))) if any(sizes) else 1.0


def spread(post: SolvedModel, rows: Residuals) -> Check:
    """Whether the size of the residuals follows the fitted value, a column or the weights."""
    variables, n = _variables(post, rows), len(rows)
    if np.ptp(rows.rows.w) > 0:
        variables.append(("the weight", rows.rows.w))
    if not variables:
        return Check("spread", "not run", "There is no predictor for the spread to follow.")
    # Ranks on both sides, so that one wild row cannot make a pattern.
    sizes = special.ndtri(stats.rankdata(np.abs(rows.errors)) / (n + 1))
    level, real = np.full((n, 1), n**-0.5), []
    for name, values in variables:
        place = stats.rankdata(values) / n - 0.5
        rising, bent = (_gain(level, sizes, place[:, None] ** powers).p for powers in ([1], [1, 2]))
        if min(rising / 0.6, bent / 0.2) < ALARMS / len(variables):  # A trend is the usual fault.
            real.append((_spread_ratio(values, rows.errors), (name, values)))
    if not real:
        text = "The residuals are as wide in one place as in another, within chance."
        return Check("spread", "good", text, variables[0])
    ratio, along = max(real, key=lambda test: test[0])
    times = f"{ratio:.1f}" if ratio < 100 else "over 100"
    found = f"Along {along[0]}, the residuals are {times} times as wide in one place as in another"
    if ratio < MIN_SPREAD_RATIO:
        return Check(
            "spread", "good", f"{found}: more than chance, but too little to matter.", along
        )
    remedy = "other weights" if post.design.weighted else "weights"
    text = (
        f"{found}, so intervals are too narrow in some places and too wide in others. Try "
        f"{remedy}, or a transform of the response such as its logarithm."
    )
    return Check("spread", "bad", text, along)

"""Checks for a pattern in the residuals: curvature, or heteroscedasticity."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special, stats

from twinreg.common.types import Array
from twinreg.workflow.diagnosis.residuals import Residuals
from twinreg.workflow.diagnosis.verdicts import FALSE_ALARM_RATE, Check
from twinreg.workflow.fitting.solved import SolvedModel

# A curve matters from this share of the residual variance, where its sd is a fifth of σ.
MIN_CURVE = 0.04
MIN_SPREAD_RATIO = 1.5
_MAX_VARIABLES = 50
_MAX_PROJECTED = 500


class _AddedColumnsTest(NamedTuple):
    """The result of adding columns to a regression.

    Attributes:
        p: the p-value of the F test.
        share: the adjusted partial R².
        p_robust: the p-value of Wald's test with the HC3 covariance.
    """

    p: float
    share: float
    p_robust: float


def _orthonormal(columns: Array, least: float = 1e-9) -> Array:
    U, lengths, _ = linalg.svd(columns, full_matrices=False, lapack_driver="gesvd")
    return U[:, lengths > least]


def _unit(columns: Array) -> Array:
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths > 0, lengths, 1.0)


def _test_added_columns(base: Array, values: Array, extra: Array) -> _AddedColumnsTest:
    """Test adding the columns `extra` to the regression of `values` on the orthonormal `base`."""
    extra, values = _unit(extra), values - base @ (base.T @ values)
    U = _orthonormal(extra - base @ (base.T @ extra), least=1e-6)
    added, residual_df = U.shape[1], len(values) - base.shape[1] - U.shape[1]
    if not added or residual_df < 2 or not values.any():
        return _AddedColumnsTest(1.0, 0.0, 1.0)
    b = U.T @ values
    rest = values - U @ b
    before, after = (
        values @ values / (residual_df + added),
        max(rest @ rest, 1e-30 * (b @ b)) / residual_df,
    )
    one_minus_leverage = np.maximum(
        1 - np.einsum("ij,ij->i", base, base) - np.einsum("ij,ij->i", U, U), 1e-6
    )
    scores = U * (rest / one_minus_leverage)[:, None]
    wald = b @ np.linalg.pinv(scores.T @ scores) @ b if rest @ rest > 1e-20 * (b @ b) else np.inf
    p = special.fdtrc(added, residual_df, b @ b / added / after)
    return _AddedColumnsTest(p, 1 - after / before, special.chdtrc(added, wald))


def _line(post: SolvedModel, rows: Residuals) -> Array:
    """Fitted values; or for wide data, whose fit follows the noise, leave-one-out predictions."""
    return rows.fitted if post.problem.residual_df > 0 else rows.predicted


def _variables(post: SolvedModel, rows: Residuals) -> list[tuple[str, Array]]:
    """The fitted value, and the columns with the largest |mean/sd|. Constant ones are left out."""
    marginals, first = post.solution.coefficients, int(post.problem.has_intercept)
    strongest = np.argsort(-np.abs(marginals.mean / marginals.sd)[first:], kind="stable")
    found = [(post.problem.names[j], rows.rows.H[:, j]) for j in strongest[:_MAX_VARIABLES]]
    if len(found) > 1 or post.design.offsets:
        found.insert(0, ("the fitted value", _line(post, rows)))
    return [(name, values) for name, values in found if np.ptp(values) > 0]


def _curve_bases(values: Array) -> list[Array]:
    """Bases for curvature: a cubic and, with enough rows, a linear spline."""
    x = (values - values.mean()) / values.std()
    bases = [np.column_stack([x * x, x * x * x])]
    if len(x) >= 60:
        knots = np.unique(np.quantile(x, np.linspace(0, 1, 11)[1:-1]))
        bases.append(np.maximum(x[:, None] - knots, 0))
    return bases


def shape(post: SolvedModel, rows: Residuals) -> Check:
    """Whether a curve in the fitted value, or in one column, explains what the model leaves."""
    variables = _variables(post, rows)
    curved = [(name, values) for name, values in variables if len(np.unique(values)) > 2]
    if not curved:
        return Check("shape", "not run", "No predictor takes enough values to show a curve.")
    root, intercept = np.sqrt(rows.rows.w)[:, None], post.problem.has_intercept
    if post.problem.residual_df > 0 and len(post.problem.names) <= _MAX_PROJECTED:
        H, errors = rows.rows.H, root[:, 0] * (rows.rows.response - rows.fitted)
    else:
        H, errors, curved = _line(post, rows)[:, None], rows.z, curved[:1]
        root = np.ones_like(root)
    columns = np.column_stack([np.ones(len(H)), H - H.mean(axis=0)]) if intercept else H
    base = _orthonormal(_unit(root * columns))
    tests = [
        (_test_added_columns(base, errors, root * basis), v)
        for v in curved
        for basis in _curve_bases(v[1])
    ]
    # Heteroscedasticity can pass for a curve in the F test, but not in the robust one.
    significant = [
        t for t in tests if t[0].p < FALSE_ALARM_RATE / len(tests) and t[0].p_robust < 0.05
    ]
    if not significant:
        return Check("shape", "good", "The residuals show no curve beyond chance.", variables[0])
    best, along = max(significant, key=lambda test: test[0].share)
    found = f"A curve along {along[0]} would explain {best.share:.0%} of the residual variance"
    if best.share < MIN_CURVE:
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
    # Ranks on both sides, so that one outlier cannot make a pattern.
    sizes = special.ndtri(stats.rankdata(np.abs(rows.errors)) / (n + 1))
    level, significant = np.full((n, 1), n**-0.5), []
    for name, values in variables:
        place = stats.rankdata(values) / n - 0.5
        p_linear, p_quadratic = (
            _test_added_columns(level, sizes, place[:, None] ** powers).p
            for powers in ([1], [1, 2])
        )
        if min(p_linear / 0.6, p_quadratic / 0.2) < FALSE_ALARM_RATE / len(
            variables
        ):  # A trend is the usual fault.
            significant.append((_spread_ratio(values, rows.errors), (name, values)))
    if not significant:
        text = "The residuals are as wide in one place as in another, within chance."
        return Check("spread", "good", text, variables[0])
    ratio, along = max(significant, key=lambda test: test[0])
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

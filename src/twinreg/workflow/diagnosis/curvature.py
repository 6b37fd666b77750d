"""Whether a curve or an interaction would explain what the model leaves."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from twinreg.common.types import Array
from twinreg.workflow.diagnosis import remedies
from twinreg.workflow.diagnosis.remedies import Remedy, quoted
from twinreg.workflow.diagnosis.sample import FITTED, Sample
from twinreg.workflow.diagnosis.verdicts import FALSE_ALARM_RATE, SLIGHT, Along, Check
from twinreg.workflow.diagnosis.working_model import WorkingModel

# A curve matters from this share of the residual variance, where its sd is a fifth of σ.
MIN_CURVE = 0.04
_MAX_CROSSED, _MAX_CROSSED_LEVELS = 5, 6


class AddedColumns(NamedTuple):
    """The result of adding columns to a regression.

    Attributes:
        p: the p-value of the F test.
        share: the adjusted partial R².
        gain: the fall in BIC.
        p_robust: the p-value of Wald's test with the HC3 covariance.
    """

    p: float = 1.0
    share: float = 0.0
    gain: float = 0.0
    p_robust: float = 1.0


def added_columns(model: WorkingModel, extra: Array) -> AddedColumns:
    U, values, n = model.new_directions(extra), model.residual, len(model)
    added, df = U.shape[1], model.df - U.shape[1]
    if not added or df < 2 or not values.any():
        return AddedColumns()
    rest = values - U @ (b := U.T @ values)
    before, after = values @ values, max(rest @ rest, 1e-30 * (b @ b))
    slack = np.maximum(1 - np.sum(model.base**2, axis=1) - np.sum(U**2, axis=1), 1e-6)
    # Group effects are absorbed and not in `base`, so the squares are scaled to their sum.
    scores = U * (rest / slack)[:, None] * np.sqrt((len(U) - model.base.shape[1]) / model.df)
    wald = b @ np.linalg.pinv(scores.T @ scores) @ b if after > 1e-20 * (b @ b) else np.inf
    return AddedColumns(
        special.fdtrc(added, df, b @ b / added / (after / df)),
        1 - after / df / (before / model.df),
        n * np.log(before / after) - added * np.log(n),
        special.chdtrc(added, wald),
    )


def _standard(values: Array) -> Array:
    return (values - values.mean()) / values.std()


def _curve_bases(values: Array) -> list[Array]:
    """A cubic and, with enough rows, linear splines in 10 pieces and in 25."""
    x = _standard(values)
    bases = [np.column_stack([x * x, x * x * x])]
    for pieces in (pieces for pieces in (10, 25) if len(x) >= 6 * pieces):
        knots = np.unique(np.quantile(x, np.linspace(0, 1, pieces + 1)[1:-1]))
        bases.append(np.maximum(x[:, None] - knots, 0))
    return bases


def shape(sample: Sample, model: WorkingModel) -> Check:
    """An F test of a curve in the fitted value, and in each predictor."""
    if not (variables := sample.continuous[: 1 if sample.is_wide else None]):
        return Check("shape", "not run", "No predictor takes enough values to show a curve.")
    tests = [(added_columns(model, x), v, x) for v in variables for x in _curve_bases(v.values)]
    # Uneven spread can pass for a curve in the F test, but not in the robust one.
    found = [t for t in tests if t[0].p < FALSE_ALARM_RATE / len(tests) and t[0].p_robust < 0.05]
    if not found:
        return Check("shape", "good", "The residuals show no curve beyond chance.", variables[0])
    large = [t for t in found if t[0].share >= MIN_CURVE]
    # A curve along one of the user's columns comes first, since it has a remedy.
    best, along, basis = max(large or found, key=lambda t: (t[1].name != FITTED, t[0].gain))
    text = f"A curve along {along.name} would explain {best.share:.0%} of the residual variance"
    if not large:
        return Check("shape", "good", f"{text}: {SLIGHT}", along)
    text += ", so the line is too high in some places and too low in others."
    advice, remedy, mended = _best_remedy(sample, model, along, best.gain, basis)
    return Check("shape", "bad", f"{text} {advice}", along, remedy=remedy, mended=mended)


def _best_remedy(
    sample: Sample, model: WorkingModel, along: Along, gain: float, basis: Array
) -> tuple[str, Remedy | None, WorkingModel]:
    """A smooth, an interaction or a log of the response: whichever lowers BIC most."""
    post, choices = sample.post, list[tuple[float, str, Remedy | None, Array]]()
    if along.name == FITTED:
        choices.append((0.0, "Try a transform of the response, or further terms.", None, basis))
    else:
        smooth = remedies.with_smooth(post, along.name)
        choices.append((gain, f"Let the line bend along {along.name}.", smooth, basis))
    if not sample.is_wide:
        if log := remedies.logged(post):
            advice = "The response’s logarithm is nearer to a straight line."
            choices.append((model.bic - model.bic_of_log, advice, log, basis))
        for (a, left), (b, right) in combinations(_crossed(sample).items(), 2):
            products = (left[:, :, None] * right[:, None]).reshape(len(left), -1)
            term = ":".join(_factor(sample, name) for name in (a, b))
            choices.append(
                (
                    added_columns(model, products).gain,
                    f"An interaction of {a} with {b} accounts for it best.",
                    remedies.with_term(Remedy.unchanged(post), term),
                    products,
                )
            )
    _, advice, remedy, columns = max(choices, key=lambda choice: choice[0])
    return advice, remedy, model.with_columns(columns)


def _crossed(sample: Sample) -> dict[str, Array]:
    """The columns of the clearest predictors, for products."""
    found = {}
    for name in sample.predictors[:_MAX_CROSSED]:
        if not sample.is_text(name):
            found[name] = _standard(sample.number(name).values)[:, None]
        elif (count := sample.counts[name]) <= _MAX_CROSSED_LEVELS:
            found[name] = 1.0 * (sample.category(name).values[:, None] == np.arange(1, count))
    return found


def _factor(sample: Sample, name: str) -> str:
    """A category as the formula has it, such as C(g), and a number as it is."""
    terms = sample.post.design.term_predictors
    own = (term for term, reads in terms.items() if reads == (name,) and term != name)
    return next(own, quoted(name)) if sample.is_text(name) else quoted(name)

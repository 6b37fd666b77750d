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
# An interaction must be larger, since the average effects are nearly right without it.
MIN_INTERACTION = 0.1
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
    slack = np.maximum(1 - np.sum(model.basis**2, axis=1) - np.sum(U**2, axis=1), 1e-6)
    # Group effects are absorbed and not in `basis`, so the squares are scaled to their sum.
    scores = U * (rest / slack)[:, None] * np.sqrt((len(U) - model.basis.shape[1]) / model.df)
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


class _Term(NamedTuple):
    """Columns that the model lacks: a curve along one variable, or the products of a `pair`."""

    test: AddedColumns
    columns: Array
    along: Along
    pair: tuple[str, str] | None = None


def shape(sample: Sample, model: WorkingModel) -> Check:
    """F tests of a curve in the fitted value and in each predictor, and of interactions."""
    variables = sample.continuous[: 1 if sample.is_wide else None]
    terms = [
        _Term(added_columns(model, x), x, v) for v in variables for x in _curve_bases(v.values)
    ]
    for (a, left), (b, right) in combinations(_crossed(sample).items(), 2):
        products = (left[:, :, None] * right[:, None]).reshape(len(left), -1)
        if (test := added_columns(model, products)).p < 1:
            terms.append(_Term(test, products, sample.fitted, (a, b)))
    if not terms:
        return Check("shape", "not run", "No predictor takes enough values to show a curve.")
    # Uneven spread can be mistaken for a curve in the F test, but not in the robust one.
    found = [
        x for x in terms if x.test.p < FALSE_ALARM_RATE / len(terms) and x.test.p_robust < 0.05
    ]
    if not found:
        text = "The residuals show no curve or interaction beyond chance."
        return Check("shape", "good", text, terms[0].along)
    large = [x for x in found if x.test.share >= (MIN_INTERACTION if x.pair else MIN_CURVE)]
    # A term in the user's own columns comes first, since it has a remedy.
    best = max(large or found, key=lambda x: (bool(x.pair) or x.along.name != FITTED, x.test.gain))
    what = f"A {'more flexible ' * (best.along.name in sample.smoothed.values())}curve"
    what += f" along {best.along.name}"
    if best.pair:
        what = f"An interaction of {' with '.join(best.pair)}"
    text = f"{what} would explain {best.test.share:.0%} of the residual variance"
    if not large:
        return Check("shape", "good", f"{text}: {SLIGHT}", best.along)
    text += ", so the line is too high in some places and too low in others."
    advice, remedy = _remedy(sample, model, best, terms)
    mended = model.with_columns(best.columns)
    return Check("shape", "bad", text + advice, best.along, remedy=remedy, mended=mended)


def _remedy(
    sample: Sample, model: WorkingModel, found: _Term, terms: list[_Term]
) -> tuple[str, Remedy | None]:
    """That term, another interaction, or a log of the response: whichever lowers BIC most."""
    post = sample.post
    writable = [x for x in terms if x.pair or (x is found and x.along.name != FITTED)]
    best = max(writable, key=lambda x: x.test.gain, default=None)
    gain = max(0.0, best.test.gain if best else 0.0)
    if (log := sample.log_remedy) and model.bic - model.bic_of_log > gain:
        return " The model suits the response’s logarithm better.", log
    if best is None or not (gain or best is found):
        return " Try a transform of the response, or further terms.", None
    if best.pair is None:
        return "", remedies.with_smooth(post, best.along.name)
    term = ":".join(_factor(sample, name) for name in best.pair)
    advice = f" An interaction of {' with '.join(best.pair)} accounts for it." * (best is not found)
    return advice, remedies.with_term(
        remedies.for_other_columns(post, Remedy.unchanged(post)), term
    )


def _crossed(sample: Sample) -> dict[str, Array]:
    """The columns of the clearest predictors, for products."""
    found = {}
    for name in sample.predictors[: 0 if sample.is_wide else _MAX_CROSSED]:
        if not sample.is_text(name):
            found[name] = _standard(sample.number(name).values)[:, None]
        elif (count := sample.counts[name]) <= _MAX_CROSSED_LEVELS:
            found[name] = 1.0 * (sample.category(name).values[:, None] == np.arange(1, count))
    return found


def _factor(sample: Sample, name: str) -> str:
    """A category as the formula has it, such as C(g), and a number as it is."""
    terms = sample.post.design.term_predictors
    own = (term for term, reads in terms.items() if reads == (name,) and term != name)
    is_bare = name in terms or not sample.is_text(name)
    return quoted(name) if is_bare else next(own, quoted(name))

"""Whether the noise is wider in some rows than in others, and what that does to the intervals."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from twinreg.common.limits import MAX_NOISE_LEVELS
from twinreg.common.types import Array
from twinreg.workflow.diagnosis import remedies
from twinreg.workflow.diagnosis.remedies import Remedy, literal
from twinreg.workflow.diagnosis.sample import FITTED, Sample, groups_along, ranks
from twinreg.workflow.diagnosis.verdicts import FALSE_ALARM_RATE, MIN_SD_ERROR, SLIGHT, Along, Check
from twinreg.workflow.diagnosis.working_model import WorkingModel

# From this ratio of sds, an interval for a new observation is wrong enough to matter.
MIN_SPREAD_RATIO = 1.5
_WEIGHT = "the weight"
_MAX_LEVELS = 30


class _Variances(NamedTuple):
    """Each row's variance over the mean square, from a model with `size` parameters."""

    along: Along
    values: Array
    size: int
    remedy: Remedy

    @property
    def bic(self) -> float:
        """Up to a constant. The fitted value counts one more parameter, so a column wins ties."""
        size = self.size + (self.along.name == FITTED)
        return float(np.log(self.values).sum() + size * np.log(len(self.values)))


def spread(sample: Sample, model: WorkingModel) -> Check:
    """Along the fitted value, each predictor and the weights."""
    numbers, w = {along.name for along in sample.numbers}, sample.residuals.rows.w
    few = (x for x in sample.predictors if x not in numbers and sample.counts[x] <= _MAX_LEVELS)
    variables = [*sample.continuous, *map(sample.category, few)]
    if not (variables := variables + [Along(_WEIGHT, w)] * bool(np.ptp(w) > 0)):
        return Check("spread", "not run", "There is no predictor for the spread to follow.")
    errors = model.residual[: len(model)] / np.sqrt(model.slack)
    # The tests use ranks, so that one outlier cannot make a pattern.
    quantiles = ranks(np.abs(errors)) / (len(errors) + 1)
    p_values = (
        _p_by_level(x, quantiles, model.slack) if x.levels else _p_along(x, quantiles)
        for x in variables
    )
    found = [*compress(variables, (p < FALSE_ALARM_RATE / len(variables) for p in p_values))]
    if not found:
        text = "The residuals are not clearly wider in one place than in another."
        return Check("spread", "good", text, variables[0])
    squares = np.maximum(errors**2 / np.mean(errors**2), 1e-12)
    fits = [min(_variances(sample, x, squares), key=lambda fit: fit.bic) for x in found]
    judged = [_judged(sample, model, errors, fit) for fit in sorted(fits, key=lambda fit: fit.bic)]
    return next((check for check in judged if check.verdict == "bad"), judged[0])


def _judged(sample: Sample, model: WorkingModel, errors: Array, fit: _Variances) -> Check:
    along = fit.along
    groups = [group for group in groups_along(along) if len(group) > 2] or [np.arange(len(errors))]
    sizes = np.array([np.abs(errors[group]).mean() for group in groups])
    ratio = sizes.max() / max(sizes.min(), 1e-6 * sizes.max(), 1e-300)
    times = f"{ratio:.2g}" if ratio < 99 else "over 100"
    text = f"Along {along.name}, the residuals are {times} times as wide in one place as in another"
    if along.levels:
        wide, narrow = (
            along.levels[along.values[groups[k][0]]] for k in (sizes.argmax(), sizes.argmin())
        )
        text = f"Where {along.name} is {wide}, residuals are {times} times as wide as at {narrow}"
    variances = np.ones(len(errors))
    for group in groups:
        variances[group] = np.mean(errors[group] ** 2) / np.mean(errors**2)
    name, factor = _worst_sd(sample, model, variances)
    wrong = max(factor, 1 / factor) >= MIN_SD_ERROR
    if not wrong and ratio < MIN_SPREAD_RATIO:
        return Check("spread", "good", f"{text}: {SLIGHT}", along)
    text += ". Intervals for a new observation are too narrow in some places and too wide in others"
    if wrong:
        change = f"{abs(factor - 1):.0%} {'wider' if factor > 1 else 'narrower'}"
        text += f", and that for {name} should be about {change}"
    remedy = fit.remedy
    mended = model.with_whitening(sparse.diags_array(fit.values**-0.5), fit.size)
    if (log := sample.log_remedy) and model.bic_of_log < mended.bic:
        remedy, text = log, f"{text}. The response’s logarithm is more even"
    return Check("spread", "bad", f"{text}.", along, remedy=remedy)


def _worst_sd(sample: Sample, model: WorkingModel, variances: Array) -> tuple[str, float]:
    """The slope whose true sd, √(Σ b²v), is furthest from the stated one, and their ratio."""
    post = sample.post
    slopes = np.flatnonzero(~post.is_basis)[post.problem.has_intercept :]
    if sample.is_wide or not len(slopes):
        return "", 1.0
    squares = model.loadings[:, slopes] ** 2
    factors = np.sqrt(
        1 + (variances - 1) @ squares[: len(model)] / np.maximum(squares.sum(0), 1e-300)
    )
    worst = int(np.abs(np.log(factors)).argmax())
    return sample.coefficient(int(slopes[worst])), float(factors[worst])


def _p_along(along: Along, quantiles: Array) -> float:
    """The p-value for a trend or a parabola in the Normal scores of the residuals' sizes.

    They are F tests on the variable's ranks. A trend is commoner, so it gets ¾ of the level.
    """
    n, sizes = len(quantiles), special.ndtri(quantiles)
    sizes, x = sizes - sizes.mean(), ranks(along.values) / n - 0.5
    found = []
    for powers, weight in (([1], 0.75), ([1, 2], 0.25)):
        X = x[:, None] ** powers
        fitted = (X := X - X.mean(axis=0)) @ np.linalg.lstsq(X, sizes)[0]
        share = min(fitted @ fitted / max(sizes @ sizes, 1e-300), 1.0)
        found.append(special.betaincc(len(powers) / 2, (n - 1 - len(powers)) / 2, share) / weight)
    return float(min(found))


def _p_by_level(along: Along, quantiles: Array, slack: Array) -> float:
    """Bartlett's test, on the Normal scores of the residuals' sizes."""
    codes, squares = along.values.astype(int), special.ndtri((1 + quantiles) / 2) ** 2
    df, sums = np.bincount(codes, slack), np.bincount(codes, slack * squares)
    df, sums = df[df > 0.9], sums[df > 0.9]
    if (k := len(df)) < 2:
        return 1.0
    statistic = df.sum() * np.log(sums.sum() / df.sum()) - df @ np.log(sums / df)
    correction = 1 + (np.sum(1 / df) - 1 / df.sum()) / (3 * (k - 1))
    return float(special.chdtrc(k - 1, max(statistic, 0.0) / correction))


def _variances(sample: Sample, along: Along, squares: Array) -> Iterator[_Variances]:
    """Models of the variance along one variable, each with the call that states it."""
    post, call = sample.post, Remedy.unchanged(sample.post)
    if along.levels:
        codes = along.values.astype(int)
        counts = np.bincount(codes)
        each = np.where(counts > 2, np.bincount(codes, squares) / counts, 1.0)
        if post.problem.noise is None and len(each) <= MAX_NOISE_LEVELS and counts.min() > 2:
            remedy = remedies.multilevel(post).with_options(
                noise=f"tr.SigmaBy({literal(along.name)})",
                sigma=None if post.problem.sigma.known else call.options.get("sigma"),
            )
        else:
            levels = sorted(sample.table[along.name].unique().tolist())
            weights = {level: float(f"{1 / v:.2g}") for level, v in zip(levels, each, strict=True)}
            column = f"{call.column(along.name)}.astype({type(levels[0]).__name__})"
            remedy = remedies.with_weights(post, f"{column}.map({weights})")
        yield _Variances(along, each[codes], len(each) - 1, remedy)
        return
    x, column = along.values, _expression(sample, call, along.name)
    if 0 < 2 * x.min() < x.max():  # Over a narrower range, a power is nearly an exponential.
        (power,), values = _log_linear(np.log(x)[:, None], squares)
        remedy = remedies.with_weights(post, f"({column} / {np.median(x):.3g}) ** {-power:z.3f}")
        if along.name == _WEIGHT and abs(power - 1) < 0.25 and not post.problem.sigma.known:
            remedy = call.with_options(weights=None)
        yield _Variances(along, values, 1, remedy)
    centre = round(float(x.mean()), 1 - int(np.floor(np.log10(x.std()))))
    for degree in (1, 2):
        slopes, values = _log_linear((x - centre)[:, None] ** np.arange(1, degree + 1), squares)
        u = f"({column} - {centre:.12g})".replace("- -", "+ ") if centre else column
        terms = (f"{-b:.3g} * {u}{power}" for b, power in zip(slopes, ("", " ** 2"), strict=False))
        remedy = remedies.with_weights(post, f"np.exp({' + '.join(terms).replace('+ -', '- ')})")
        yield _Variances(along, values, degree, remedy)


def _expression(sample: Sample, call: Remedy, name: str) -> str:
    """The Python that gives a variable in the units of `Sample.number`."""
    design = sample.post.design
    if name == FITTED:
        population = ", population=True" * bool(design.groupings)
        return f'post.predict({"X" if design.formula is None else "data"}{population})["mean"]'
    if name == _WEIGHT:
        return call.column(design.weights_column) if design.weights_column else "weights"
    if design.kinds[name] == "date":
        return (
            f"((pd.to_datetime({call.column(name)}, utc=True) - pd.Timestamp(0, tz='UTC')).dt.days)"
        )
    return call.column(name)


def _log_linear(X: Array, squares: Array) -> tuple[Array, Array]:
    """The slopes b and the fit of E e² = exp(a + Xb), by Fisher scoring with bounded steps."""
    scales = X.std(axis=0)
    X = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / np.where(scales > 0, scales, 1)])
    inverse, b = np.linalg.pinv(X), np.zeros(X.shape[1])
    for _ in range(50):
        step = inverse @ (squares * np.exp(-X @ b) - 1)
        b += step / max(1.0, np.abs(X @ step).max())
    values = np.exp(X @ b)
    values *= np.mean(squares / values)
    return b[1:] / np.where(scales > 0, scales, 1), values

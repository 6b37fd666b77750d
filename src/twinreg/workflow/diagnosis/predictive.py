"""Checks of the model's predictions: replicated data, and calibration."""

from typing import NamedTuple

import numpy as np
from scipy import special

from twinreg.analytic.solution import Draws
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA
from twinreg.workflow.comparison.loo import GOOD_K
from twinreg.workflow.diagnosis import remedies
from twinreg.workflow.diagnosis.residuals import Residuals
from twinreg.workflow.diagnosis.sample import Sample
from twinreg.workflow.diagnosis.verdicts import FALSE_ALARM_RATE, Check, joined
from twinreg.workflow.display.rounding import counted
from twinreg.workflow.draws.simulation import regression_line, replicate
from twinreg.workflow.fitting.solved import SolvedModel

REPLICATES = 1000
_BATCH_CELLS, _MAX_CELLS = 50_000, 1_000_000
MIN_MISCALIBRATION = 0.05
MIN_COVERAGE_GAP = 0.03
_HEAVY_TAILS = "heavier tails"


class _Statistic(NamedTuple):
    """How far it must be from its replicated values to matter, and what a low or high one means."""

    name: str
    least: float
    low: str
    high: str


_STATISTICS = (
    _Statistic(
        "residual sd, in units of σ",
        0.15,
        "residuals smaller than σ says",
        "residuals larger than σ says",
    ),
    _Statistic(
        "residual skewness", 0.5, "residuals skewed to the left", "residuals skewed to the right"
    ),
    _Statistic("residual excess kurtosis", 1.0, "lighter tails", _HEAVY_TAILS),
    _Statistic(
        "% of values well outside the data’s range",
        2.0,
        "bounds that the simulated values cross",
        "",
    ),
)


def _test_statistics(errors: Array, y: Array, noise: Array, rows: Rows) -> Array:
    """As (statistic, data set), from each set's residuals in units of σ, y, and noise sds."""
    size = np.sqrt(np.mean(errors * errors, axis=1))
    errors = errors - errors.mean(axis=1, keepdims=True)
    squares = errors * errors
    variance = np.maximum(squares.mean(axis=1), 1e-100)
    skewness = np.mean(squares * errors, axis=1) / variance**1.5
    kurtosis = np.mean(squares * squares, axis=1) / variance**2 - 3
    # The line's own uncertainty makes replicates wider than the rows that it was fitted to.
    margin = 2 * noise * np.sqrt(min(1, (rows.H.shape[1] + 1) / len(rows)))
    outside = 100 * np.mean(
        (y < rows.response.min() - margin) | (y > rows.response.max() + margin), axis=1
    )
    return np.array([size, skewness, kurtosis, np.broadcast_to(outside, size.shape)])


def _from_draws(post: SolvedModel, rows: Rows) -> tuple[Array, Array]:
    """The statistics of the data and of replicates, each with residuals from its own draw of β."""
    count = max(200, min(REPLICATES, _MAX_CELLS // len(rows)))
    batch = int(np.clip(_BATCH_CELLS // len(rows), 50, count))
    draws = post.solution.draw(-(-count // batch), batch, post.seed)
    rng, parts = np.random.default_rng([post.seed, 1]), []
    for beta, sigma in zip(draws.beta, draws.sigma, strict=True):
        line, noise = regression_line(post.problem, beta, rows), sigma[:, None] / np.sqrt(rows.w)
        both = rows.response[None], replicate(post.problem, Draws(beta, {SIGMA: sigma}), rows, rng)
        parts.append([_test_statistics((y - line) / noise, y, noise, rows) for y in both])
    observed, replicated = np.concatenate(parts, axis=2)
    return observed, replicated


def _from_working_model(sample: Sample) -> tuple[Array, Array]:
    """The same at the median hyperparameters, since each draw of group effects is costly."""
    model, seen, sigma = sample.model, sample.residuals, sample.post.solution.median_scales[SIGMA]
    errors, null = model.residual[: len(model)] / sigma, model.simulated.T
    errors, null = (x / np.sqrt(model.slack) for x in (errors, null))
    # New group effects could lie anywhere, so the range is judged with new noise alone.
    noise, rows = sigma / seen.roots, seen.rows
    observed = _test_statistics(errors[None], rows.response[None], noise, rows)
    return observed, _test_statistics(null, seen.fitted + noise * model.simulated.T, noise, rows)


def predictive(sample: Sample, rows: Rows) -> Check:
    """Whether the data stand out among data sets that are simulated from the fit."""
    post = sample.post
    multilevel = post.problem.multilevel
    observed, replicated = _from_working_model(sample) if multilevel else _from_draws(post, rows)
    table, faults = [["", "data", "95% of replicates"]], []
    for statistic, of_data, of_replicates in zip(_STATISTICS, observed, replicated, strict=True):
        low, high = np.quantile(of_replicates, [0.025, 0.975])
        table.append([statistic.name, f"{np.median(of_data):z.2f}", f"{low:z.2f} to {high:z.2f}"])
        gap = np.median(of_data) - np.median(of_replicates)
        p = min(np.mean(of_replicates >= of_data), np.mean(of_replicates <= of_data))
        if p < FALSE_ALARM_RATE / 4 and abs(gap) >= statistic.least:
            faults.append(statistic.high if gap > 0 else statistic.low)
    if not faults:
        text = (
            "Data simulated from the fit resemble the real data in spread, skew, tails and range."
        )
        return Check("predictive", "good", text, table=table)
    text = (
        f"Unlike data simulated from the fit, the real data have {joined(faults)}. "
        "Intervals for a new observation suffer most."
    )
    remedy = None
    if (log := sample.log_remedy) and sample.model.bic_of_log < sample.model.bic:
        text, remedy = f"{text} The response’s logarithm is nearer to a Normal.", log
    elif _HEAVY_TAILS in faults:
        text, remedy = f"{text} A Student t likelihood has such tails.", remedies.student_t(post)
    else:
        text += " A transform of the response, or another likelihood in PyMC, may suit better."
    return Check("predictive", "bad", text, table=table, remedy=remedy)


def calibration(sample: Residuals) -> Check:
    """Whether leave-one-out predictive intervals have their nominal coverage."""
    pit = special.ndtr(sample.defined.z)
    table, faults = [["interval", "rows held", "by chance"]], []
    for prob in (0.5, 0.8, 0.95):
        covered = int(np.sum(np.abs(pit - 0.5) <= prob / 2))
        below = special.bdtr(np.arange(len(pit) + 1), len(pit), prob)
        low, high = np.searchsorted(below, [0.005, 0.995]) / len(pit)
        table.append([f"{prob:.0%}", f"{covered / len(pit):.1%}", f"{low:.1%} to {high:.1%}"])
        least = MIN_COVERAGE_GAP if prob == 0.95 else 2 * MIN_MISCALIBRATION
        p = 2 * min(below[covered], 1 - below[covered - 1] * bool(covered))
        if p < FALSE_ALARM_RATE / 4 and abs(covered / len(pit) - prob) >= least:
            faults.append(f"{prob:.0%} intervals hold {covered / len(pit):.0%}")
    steps = np.arange(len(pit)) / len(pit) - np.sort(pit)
    gap = max(steps.max() + 1 / len(pit), -steps.min())  # Kolmogorov and Smirnov's statistic.
    large = not faults and gap >= MIN_MISCALIBRATION
    if large and 2 * special.smirnov(len(pit), gap) < FALSE_ALARM_RATE / 4:
        faults.append(f"its probabilities are off by up to {100 * gap:.0f} points")
    text = f"When each row is predicted from the others, 95% intervals hold {table[-1][1]} of them."
    if faults:
        text = (
            f"When each row is predicted from the others, {joined(faults)}. "
            "So the stated probabilities for a new observation should not be taken at face value."
        )
    if undefined := len(sample) - len(pit):
        text += f" {counted(undefined, 'row')} cannot be predicted from the others."
    if sample.pareto_k is not None and (doubtful := int(np.sum(~(sample.pareto_k <= GOOD_K)))):
        text += f" For {counted(doubtful, 'row')} this is rough (Pareto k above {GOOD_K:.1f})."
    return Check("calibration", "bad" if faults else "good", text, table=table)

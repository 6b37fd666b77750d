"""Checks of the model's predictions: replicated data, calibration, and single rows."""

import numpy as np
from scipy import special, stats

from twinreg.analytic.solution import Draws
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA
from twinreg.workflow.diagnosis.residuals import Diagnostics, Residuals, outlier_limit
from twinreg.workflow.diagnosis.verdicts import FALSE_ALARM_RATE, Check, joined
from twinreg.workflow.comparison.loo import GOOD_K
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.display.rounding import counted, rounded
from twinreg.workflow.draws.simulation import regression_line, replicate
from twinreg.workflow.fitting.solved import SolvedModel

REPLICATES = 1000
_BATCH = 50
# Each test statistic, and how far from its replicated values it must be to matter.
_TEST_STATISTICS = {
    "residual sd, in units of σ": 0.15,
    "residual skewness": 0.5,
    "residual excess kurtosis": 1.0,
    "% of values well outside the data’s range": 2.0,
}
_FAULTS = (
    ("residuals smaller than σ says", "residuals larger than σ says"),
    ("residuals skewed to the left", "residuals skewed to the right"),
    ("lighter tails", "heavier tails"),
    ("bounds that the simulated values cross", ""),
)
MIN_MISCALIBRATION = 0.05
MIN_COVERAGE_GAP = 0.03
MIN_OUTLIER_SHARE = 0.02


def _test_statistics(y: Array, line: Array, sigma: Array, rows: Rows) -> Array:
    """The test statistics of each data set (first axis), with residuals from its own draw of β."""
    errors = (y - line) * np.sqrt(rows.w) / sigma[:, None]
    size = np.sqrt(np.mean(errors * errors, axis=1))
    errors -= errors.mean(axis=1, keepdims=True)
    squares = errors * errors
    variance = np.maximum(squares.mean(axis=1), 1e-100)
    skewness = np.mean(squares * errors, axis=1) / variance**1.5
    kurtosis = np.mean(squares * squares, axis=1) / variance**2 - 3
    # The line's own uncertainty makes replicates wider than the rows that it was fitted to.
    margin = 2 * sigma[:, None] * np.sqrt(min(1, (rows.H.shape[1] + 1) / len(rows)) / rows.w)
    outside = 100 * np.mean(
        (y < rows.response.min() - margin) | (y > rows.response.max() + margin), axis=1
    )
    return np.array([size, skewness, kurtosis, np.broadcast_to(outside, size.shape)])


def predictive(post: SolvedModel, rows: Rows) -> Check:
    """Whether the data stand out among data sets that are simulated from the posterior."""
    draws = post.solution.draw(REPLICATES // _BATCH, _BATCH, post.seed)
    rng, parts = np.random.default_rng([post.seed, 1]), []
    for beta, sigma in zip(draws.beta, draws.sigma, strict=True):
        batch = Draws(beta, {SIGMA: sigma})
        line = regression_line(post.problem, batch.beta, rows)
        both = rows.response[None], replicate(post.problem, batch, rows, rng)
        parts.append([_test_statistics(y, line, batch.sigma, rows) for y in both])
    observed, replicated = np.concatenate(parts, axis=2)
    table, faults = [["", "data", "95% of replicates"]], []
    for (name, least), words, of_data, of_replicates in zip(
        _TEST_STATISTICS.items(), _FAULTS, observed, replicated, strict=True
    ):
        low, high = np.quantile(of_replicates, [0.025, 0.975])
        table.append([name, f"{np.median(of_data):z.2f}", f"{low:z.2f} to {high:z.2f}"])
        gap = np.median(of_data) - np.median(of_replicates)
        if (
            min(np.mean(of_replicates >= of_data), np.mean(of_replicates <= of_data))
            < FALSE_ALARM_RATE / 4
            and abs(gap) >= least
        ):
            faults.append(words[int(gap > 0)])
    if not faults:
        text = (
            "Data simulated from the fit resemble the real data in spread, skew, tails and range."
        )
        return Check("predictive", "good", text, table=table)
    remedy = (
        "A transform of the response, or another likelihood in the PyMC model, may suit better."
    )
    if (values := len(np.unique(rows.response))) <= 2:
        remedy = f"The response takes only {counted(values, 'value')}, which a Normal does not."
    text = (
        f"Unlike data simulated from the fit, the real data have {joined(faults)}. "
        f"Intervals for a new observation suffer most. {remedy}"
    )
    return Check("predictive", "bad", text, table=table)


def calibration(sample: Residuals) -> Check:
    """Whether leave-one-out predictive intervals have their nominal coverage."""
    pit = special.ndtr(sample.defined.z)
    table, faults = [["interval", "rows held", "by chance"]], []
    for prob in (0.5, 0.8, 0.95):
        covered = int(np.sum(np.abs(pit - 0.5) <= prob / 2))
        low, high = np.divide(stats.binom.interval(0.99, len(pit), prob), len(pit))
        table.append([f"{prob:.0%}", f"{covered / len(pit):.1%}", f"{low:.1%} to {high:.1%}"])
        least = MIN_COVERAGE_GAP if prob == 0.95 else 2 * MIN_MISCALIBRATION
        significant = stats.binomtest(covered, len(pit), prob).pvalue < FALSE_ALARM_RATE / 4
        if significant and abs(covered / len(pit) - prob) >= least:
            faults.append(f"{prob:.0%} intervals hold {covered / len(pit):.0%}")
    uniform = stats.kstest(pit, "uniform")
    if (
        not faults
        and uniform.pvalue < FALSE_ALARM_RATE / 4
        and uniform.statistic >= MIN_MISCALIBRATION
    ):
        faults.append(f"its probabilities are off by up to {100 * uniform.statistic:.0f} points")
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


def cooks_distances(diagnostics: Diagnostics, n: int) -> tuple[Array, float]:
    """z²h/(1 − h) per effective coefficient for each extreme row, and the limit for it.

    The limit is 1, or what chance gives a row of twice the mean leverage if that is more.
    """
    mean, rows = float(np.mean(diagnostics.sample.leverage)), diagnostics.extremes
    effective, usual = max(1.0, n * mean), min(2 * mean, (1 + mean) / 2)
    distances = rows.z**2 * rows.leverage / (1 - rows.leverage) / effective
    return distances, max(1.0, outlier_limit(n) ** 2 * usual / (1 - usual) / effective)


def _short(value: float) -> str:
    return f"{value:.2f}" if 0.01 <= value < 100 else f"{value:.0e}"


def influence(post: SolvedModel, diagnostics: Diagnostics, data: Dataset) -> Check:
    """Whether any rows are outliers, or have a large Cook's distance."""
    n, rows = post.problem.stats.n, diagnostics.extremes
    distances, limit = cooks_distances(diagnostics, n)
    labels = [str(label) for label in data.labels(rows.rows.source_positions)]
    severity = np.fmax(distances / limit, (rows.z / outlier_limit(n)) ** 2)
    order = np.argsort(-np.nan_to_num(severity, nan=-1.0), kind="stable")
    table = [["row", "actual", "predicted", "z", "leverage", "Cook"]]
    for i in order[: min(5, len(rows.defined))]:
        values = (
            rounded(y, post.solution.sigma.median())
            for y in (rows.rows.response[i], rows.predicted[i])
        )
        z = f"{rows.z[i]:z.1f}" if abs(rows.z[i]) < 8 else "over 8" if rows.z[i] > 0 else "below -8"
        table.append([labels[i], *values, z, *map(_short, (rows.leverage[i], distances[i]))])
    faults, notes = [], []
    if diagnostics.outliers:
        share = (
            f"{diagnostics.outlier_share:.0%}" if diagnostics.outlier_share >= 0.01 else "under 1%"
        )
        verb = "lies" if diagnostics.outliers == 1 else "lie"
        found = (
            f"{counted(diagnostics.outliers, 'row')} {verb} "
            f"further from the line than chance explains, with {share} of the squared error"
        )
        if diagnostics.outlier_share >= MIN_OUTLIER_SHARE:
            faults.append(f"{found}.")
        else:
            notes.append(f"{found}, which is too little to matter.")
    if strong := [labels[i] for i in order if distances[i] > limit]:
        which = f"row {strong[0]}" if len(strong) == 1 else f"any of rows {joined(strong)}"
        faults.append(f"Leaving out {which} moves the coefficients by more than their uncertainty.")
    if alone := [labels[i] for i in np.flatnonzero(np.isnan(rows.z))]:
        which = f"Row {alone[0]}" if len(alone) == 1 else f"Each of rows {joined(alone)}"
        faults.append(f"{which} decides a coefficient alone, so nothing can check it.")
    if faults:
        faults.append("Look for errors in such rows, and compare with a fit that leaves them out.")
    text = " ".join(faults + notes) or "No row lies too far out, or moves the fit much by itself."
    return Check("influence", "bad" if faults else "good", text, table=table)

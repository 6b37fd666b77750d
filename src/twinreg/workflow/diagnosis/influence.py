"""Outliers, rows that pull a coefficient, and groups of rows that mask each other."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from twinreg.common.types import Array
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.diagnosis import remedies
from twinreg.workflow.diagnosis.residuals import Diagnostics, Residuals, outlier_limit
from twinreg.workflow.diagnosis.robust import RobustFit, robust_fit
from twinreg.workflow.diagnosis.sample import Sample
from twinreg.workflow.diagnosis.verdicts import Check, joined
from twinreg.workflow.display.rounding import counted, rounded
from twinreg.workflow.fitting.solved import SolvedModel

MIN_OUTLIER_SHARE = 0.02
# In posterior sds.
MIN_PULL = 1.0
# A row is suspect if its own z is significant at the first level, and its distance from the robust
# fit at the second, corrected for the number of rows. Each is divided by max(3, number of slopes).
_OWN_LEVEL, _ROBUST_LEVEL = 0.015, 0.009
_MAX_DROPPED = 30
# Masked rows with this `separation` are a group of their own, and not the end of a curve.
_APART = 1.5


class _Pull(NamedTuple):
    """The slope that some rows move most: by how many posterior sds, and in words."""

    size: float
    words: str


def cooks_distances(diagnostics: Diagnostics, n: int) -> tuple[Array, float]:
    """z²h/(1 − h) per effective coefficient for each extreme row, and the limit for it.

    The limit is 1, or what chance gives a row of twice the mean leverage if that is more.
    """
    mean, rows = float(np.mean(diagnostics.sample.leverage)), diagnostics.extremes
    effective, usual = max(1.0, n * mean), min(2 * mean, (1 + mean) / 2)
    distances = rows.z**2 * rows.leverage / (1 - rows.leverage) / effective
    return distances, max(1.0, outlier_limit(n) ** 2 * usual / (1 - usual) / effective)


class _Slopes:
    """Turns a change in the least-squares slopes into one in the posterior's."""

    def __init__(self, sample: Sample, sds: Array) -> None:
        """`sds` are least squares', over σ. A prior shrinks a change as it shrinks the variance."""
        post = sample.post
        quantiles = post.solution.coefficients.quantiles([0.025, 0.5, 0.975])
        low, self.medians, high = quantiles[:, int(post.problem.has_intercept) :]
        self.names, self.sds = post.problem.names, (high - low) / (2 * 1.96)
        ratios = self.sds / np.maximum(sds * post.solution.sigma.median(), 1e-300)
        self.damping = np.minimum(ratios, 1.0) ** 2
        self.damping[list(sample.smoothed)] = 0.0

    def sizes(self, shifts: Array) -> Array:
        """In posterior sds."""
        return np.abs(np.nan_to_num(shifts) * self.damping / self.sds)

    def pull(self, shift: Array) -> _Pull:
        sizes = self.sizes(shift)
        j = int(sizes.argmax())
        ends = self.medians[j] - self.damping[j] * shift[j], self.medians[j]
        without, now = (rounded(value, self.sds[j]) for value in ends)
        change = f"from {without} to {now} ({sizes[j]:.1f} sd)"
        return _Pull(sizes[j], f"the coefficient of {self.names[j]} {change}")


def _shifts(sample: Sample, rows: Residuals) -> tuple[Array, _Slopes] | None:
    """As (row, slope), what each row adds to the estimates: b·e/(1 − h), for its loadings b."""
    problem = sample.post.problem
    if sample.is_wide or not problem.names:
        return None
    if np.isfinite(rows.z).sum() == len(sample) and len(rows) == problem.stats.n:
        B = sample.model.loadings[:, problem.has_intercept :]
        loadings = np.zeros((len(rows), B.shape[1]))
        loadings[np.isfinite(rows.z)], sds = B[: len(sample)], np.linalg.norm(B, axis=0)
    elif problem.multilevel or not problem.system.full_rank:
        return None
    else:
        inverse = linalg.inv(problem.system.R)
        H = rows.rows.H - problem.has_intercept * problem.stats.x_mean
        loadings = np.sqrt(rows.rows.w)[:, None] * H @ inverse @ inverse.T
        sds = np.linalg.norm(inverse, axis=1)
    return loadings * (rows.errors / np.sqrt(1 - rows.leverage))[:, None], _Slopes(sample, sds)


def influence(sample: Sample, diagnostics: Diagnostics, data: Dataset) -> Check:
    """Each row of the table alone, and the sample's rows in groups."""
    post, rows = sample.post, diagnostics.extremes
    distances, limit = cooks_distances(diagnostics, n := post.problem.stats.n)
    positions, examined = rows.rows.source_positions, sample.residuals.rows.source_positions
    severity = np.fmax(distances / limit, (rows.z / outlier_limit(n)) ** 2)
    order = np.argsort(-np.nan_to_num(severity, nan=-1.0), kind="stable")

    def named(some: np.ndarray, several: str) -> str:
        labels = [str(label) for label in data.labels(some)]
        return f"Row {labels[0]}" if len(labels) == 1 else f"{several} {joined(labels)}"

    faults, notes = _outliers(diagnostics)
    # A row can move its own level's effect, or the end of a smooth, and leave the slopes alone.
    local, past_cook = bool(post.problem.groups or post.design.smooths), distances > limit
    has_outliers, influential = bool(faults), past_cook & (diagnostics.is_outlier | (not local))
    dropped, mended, described = [*positions[influential]], None, 0
    if (found := _shifts(sample, rows)) is not None:
        shifts, slopes = found
        robust, sizes = robust_fit(sample.model), slopes.sizes(shifts).max(axis=1)
        suspect = robust is not None and _suspect(rows, examined, robust, shifts.shape[1])
        influential |= (past_cook | diagnostics.is_outlier | suspect) & (sizes >= MIN_PULL)
        dropped = [*positions[influential]]
        i = int(np.argmax(sizes * influential if influential.any() else sizes))
        moves = f"{named(positions[[i]], '')} moves {slopes.pull(shifts[i]).words}"
        if influential[i] and sizes[i] >= MIN_PULL:
            faults.append(f"{moves}, which is more than its uncertainty.")
            described = 1
        elif sizes[i] >= MIN_PULL / 2:
            notes.append(f"{moves}, which is the most, and could be chance.")
        if robust and (masked := robust.masked):
            pull = slopes.pull(masked.shift[post.problem.has_intercept :] * len(sample) / n)
            if pull.size >= MIN_PULL:
                dropped += [*examined[masked.rows]]
                if masked.separation >= _APART and len(masked.rows) <= _MAX_DROPPED:
                    indicators = np.arange(len(sample))[:, None] == masked.rows
                    mended = sample.model.with_columns(1.0 * indicators)
                faults.append(
                    f"{named(examined[masked.rows], 'Rows')} lie off the line of the others "
                    f"together, so that each hides the rest. They move {pull.words}."
                )
    if influential.sum() > described:
        which = named(positions[order[influential[order]]], "Each of rows")
        faults.append(f"{which} moves the fit by more than its uncertainty.")
    if (alone := np.isnan(rows.z)).any():
        dropped += [*positions[alone]]
        which = named(positions[alone], "Each of rows")
        faults.append(f"{which} decides a coefficient alone, so nothing can check it.")
    table = _table(post, rows, distances, order, data)
    if not faults:
        text = " ".join(["No row, or group of rows, lies far enough out to matter.", *notes])
        return Check("influence", "good", text, table=table)
    remedy, advice = remedies.student_t(post), "a fit with heavy tails"
    dropped = sorted({*map(int, dropped)})
    # Heavy tails do not discount a row of high leverage, and suit better where outliers are many.
    many_outliers = has_outliers and diagnostics.outliers > len(dropped)
    if 0 < len(dropped) <= _MAX_DROPPED and not many_outliers:
        remedy, advice = remedies.without_rows(post, dropped), "a fit that leaves them out"
    text = " ".join([*faults, f"Look for errors in such rows, and compare with {advice}."])
    return Check("influence", "bad", text, table=table, remedy=remedy, mended=mended)


def _suspect(rows: Residuals, examined: np.ndarray, robust: RobustFit, slopes: int) -> np.ndarray:
    """Which rows are far from both fits. The robust one is of the rows at `examined`."""
    count = max(3, slopes)
    far = examined[robust.p < _ROBUST_LEVEL / count / len(examined)]
    own = 2 * special.ndtr(-np.abs(rows.z)) < _OWN_LEVEL / count
    return np.isin(rows.rows.source_positions, far) & own


def _outliers(diagnostics: Diagnostics) -> tuple[list[str], list[str]]:
    """A sentence on any outliers: as a fault, or as a note."""
    if not (count := diagnostics.outliers):
        return [], []
    share = diagnostics.outlier_share
    amount = f"{share:.0%}" if share >= 0.01 else "under 1%"
    found = (
        f"{counted(count, 'row')} {'lies' if count == 1 else 'lie'} further from the line than "
        f"chance explains, with {amount} of the squared error."
    )
    return ([found], []) if share >= MIN_OUTLIER_SHARE else ([], [found])


def _table(
    post: SolvedModel, rows: Residuals, distances: Array, order: np.ndarray, data: Dataset
) -> list[list[str]]:
    table = [["row", "actual", "predicted", "z", "leverage", "Cook"]]
    sigma = post.solution.sigma.median()
    for i in order[: min(5, len(rows.defined))].tolist():
        label = str(data.labels(rows.rows.source_positions[[i]])[0])
        values = (rounded(y, sigma) for y in (rows.rows.response[i], rows.predicted[i]))
        z = f"{rows.z[i]:z.1f}" if abs(rows.z[i]) < 8 else "over 8" if rows.z[i] > 0 else "below -8"
        table.append([label, *values, z, *map(_short, (rows.leverage[i], distances[i]))])
    return table


def _short(value: float) -> str:
    return f"{value:.2f}" if 0.01 <= value < 100 else f"{value:.0e}"

"""The rows that the checks look at, each as the other rows predict it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from twinreg.problem.data.dataset import Dataset
from twinreg.problem.priors import Normal
from twinreg.problem.progress import progress
from twinreg.problem.rows import Array, Rows
from twinreg.workflow.loo import left_out
from twinreg.workflow.posterior import Posterior

MOST_ROWS = 5000
_MOST_EXTREMES = 100
_BLOCK_CELLS = 1 << 19
# The chance that a table with no outlier has a row past the limit.
OUTLIER_ALARMS = 0.002


@dataclass(frozen=True, eq=False)
class Residuals:
    """For some rows. z is NaN for a row of which the others say nothing.

    Attributes:
        fitted: the line, from all the rows.
        predicted: the line, from the other rows.
        z: Φ⁻¹ of P(Y ≤ y | the other rows), which is N(0, 1) if the model is right.
        leverage: h = w·Var(line)/σ², the share of a row's fitted value that is its own.
    """

    rows: Rows
    fitted: Array
    predicted: Array
    z: Array
    leverage: Array
    pareto_k: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def errors(self) -> Array:
        """√w (y − fitted)/√(1 − h), which all have the variance σ²."""
        return np.sqrt(self.rows.w * (1 - self.leverage)) * (self.rows.y - self.predicted)

    @cached_property
    def defined(self) -> "Residuals":
        kept = np.isfinite(self.z)
        parts = (self.fitted, self.predicted, self.z, self.leverage)
        fitted, predicted, z, leverage = (part[kept] for part in parts)
        return Residuals(self.rows[kept], fitted, predicted, z, leverage)


@dataclass(frozen=True, eq=False)
class Examined:
    """What the checks see of the data.

    Attributes:
        sample: all the rows, or `MOST_ROWS` of them at random.
        extremes: rows among which are the worst fitted and the most influential of all.
        outliers: how many of all the rows are further out than chance explains.
        outlier_share: their share of the sum of squared errors.
    """

    sample: Residuals
    extremes: Residuals
    outliers: int
    outlier_share: float


def outlier_limit(n: int) -> float:
    return float(-special.ndtri(OUTLIER_ALARMS / 2 / n))


def examine(post: Posterior, data: Dataset) -> Examined:
    if post.problem.summary.n > MOST_ROWS:
        return _in_one_pass(post, data)
    found, pareto_k = left_out(post, data)
    z = special.ndtri(np.clip(found.pit, 1e-16, 1 - 1e-16))
    fitted, leverage, _ = _line(post, data.rows)
    z[_alone(post, data.rows)] = np.nan
    every = Residuals(data.rows, fitted, found.mean, z, leverage, pareto_k)
    squares = every.defined.errors**2
    far = _far_out(every.defined)
    return Examined(every, every, int(far.sum()), squares[far].sum() / (squares.sum() or 1.0))


def _alone(post: Posterior, rows: Rows) -> np.ndarray:
    """Rows of leverage 1. A prior as wide as the default says no more of them than a flat one."""
    if post.statement.prior != Normal.weak():
        return np.zeros(len(rows), bool)
    return rows.w * post.statement.reach.leverage(rows.H) > 1 - 1e-8


def _far_out(rows: Residuals) -> np.ndarray:
    """Outliers inflate σ and so hide each other, which the median absolute deviation resists."""
    far = np.abs(rows.z) > outlier_limit(max(1, len(rows)))
    # This estimate of σ is 37% efficient.
    if (freedom := 0.37 * np.sum(1 - rows.leverage)) > 1:
        gaps = np.abs(rows.errors - np.median(rows.errors))
        limit = -special.stdtrit(freedom, OUTLIER_ALARMS / 2 / len(rows))
        far |= (gaps > limit * 1.4826 * np.median(gaps)) & (np.abs(rows.z) > 2)
    return far


def _line(post: Posterior, rows: Rows) -> tuple[Array, Array, Array]:
    """Each row's fitted value, its leverage, and its noise σ/√w."""
    parts = []
    for block in rows.blocks(1024):
        line, observation = post.solution.predict(block.H, block.w)
        noise = observation.sd**2 - line.sd**2
        parts.append([line.mean, np.minimum(line.sd**2 / noise, 1 - 1e-12), np.sqrt(noise)])
    fitted, leverage, noise = np.concatenate(parts, axis=1)
    return fitted, leverage, noise


def _given_sigma(post: Posterior, rows: Rows) -> Residuals:
    """Left out, a residual grows by 1/(1 − h). With this many rows, one row hardly moves σ."""
    fitted, leverage, noise = _line(post, rows)
    error = np.where(_alone(post, rows) | (leverage > 1 - 1e-8), np.nan, rows.y - fitted)
    error /= 1 - leverage
    return Residuals(rows, fitted, rows.y - error, error * np.sqrt(1 - leverage) / noise, leverage)


class _Highest:
    """The rows with the highest scores so far."""

    def __init__(self, most: int) -> None:
        self.most, self.scores, self.parts = most, np.zeros(0), list[Rows]()

    def offer(self, rows: Rows, scores: Array) -> None:
        better = scores > (self.scores.min() if len(self.scores) == self.most else -math.inf)
        if better.any():
            scores = np.append(self.scores, scores[better])
            kept = np.sort(np.argsort(-scores)[: self.most])
            self.scores, self.parts = scores[kept], [Rows.join([*self.parts, rows[better]])[kept]]


def _in_one_pass(post: Posterior, data: Dataset) -> Examined:
    """In memory that does not grow with the rows."""
    problem, rng = post.problem, np.random.default_rng(post.seed)
    beta, first = post.solution.coefficients.mean, int(problem.has_intercept)
    limit = outlier_limit(problem.summary.n) * post.sigma.median()
    sample, worst, strongest = map(_Highest, (MOST_ROWS, _MOST_EXTREMES, _MOST_EXTREMES))
    outliers, outlying, total = 0, 0.0, 0.0
    size = max(256, _BLOCK_CELLS // (problem.summary.p + 8))
    with progress("Checking each row", problem.summary.n) as advance:
        for rows in (block for chunk in data.chunks() for block in chunk.blocks(size)):
            h = np.minimum(rows.w * post.statement.reach.leverage(rows.H), 1 - 1e-6)
            squares = rows.w * (rows.y - rows.H @ beta[first:] - first * beta[0]) ** 2
            far = squares > limit**2
            outliers, outlying = outliers + int(far.sum()), outlying + squares[far].sum()
            total += squares.sum()
            sample.offer(rows, rng.random(len(rows)))
            worst.offer(rows, squares / (1 - h))
            strongest.offer(rows, squares * h / (1 - h) ** 2)
            advance(len(rows))
    extremes = Rows.join(worst.parts + strongest.parts)
    extremes = extremes[np.unique(extremes.source_positions, return_index=True)[1]]
    seen = (_given_sigma(post, rows) for rows in (sample.parts[0], extremes))
    return Examined(next(seen), next(seen), outliers, outlying / (total or 1.0))

"""Leave-one-out residuals, leverages and outliers, for the checks."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from twinreg.analytic import solve
from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Block
from twinreg.problem.priors.gaussian import GAUSSIAN, Normal
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.draws.simulation import regression_line
from twinreg.workflow.fitting.solved import SolvedModel

MAX_ROWS = 5000
_MAX_EXTREMES = 100
_BLOCK_CELLS = 1 << 19
# A histogram of |residual|/σ gives their median and their tail without keeping them.
_BINS, _BIN_WIDTH = 2000, 0.005
# The chance that a table with no outlier has a row past the limit.
_OUTLIER_FALSE_ALARM_RATE = 0.002


@dataclass(frozen=True, eq=False)
class Residuals:
    """Leave-one-out residuals of some rows. z is NaN for a row that the others cannot predict.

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
        return np.sqrt(self.rows.w * (1 - self.leverage)) * (self.rows.response - self.predicted)

    @cached_property
    def defined(self) -> "Residuals":
        kept = np.isfinite(self.z)
        parts = (self.fitted, self.predicted, self.z, self.leverage)
        fitted, predicted, z, leverage = (part[kept] for part in parts)
        return Residuals(self.rows[kept], fitted, predicted, z, leverage)


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """The residuals that the checks use, and a count of outliers over all rows.

    Attributes:
        sample: all the rows, or `MAX_ROWS` of them at random.
        extremes: rows among which are the worst fitted and the most influential of all.
        is_outlier: which of those are outliers.
        outliers: how many of all the rows are further out than chance explains.
        outlier_share: their share of the sum of squared errors.
    """

    sample: Residuals
    extremes: Residuals
    is_outlier: np.ndarray
    outliers: int
    outlier_share: float


def outlier_limit(n: int) -> float:
    """The |z| above which one of n rows is an outlier, with Bonferroni's correction."""
    return float(-special.ndtri(_OUTLIER_FALSE_ALARM_RATE / 2 / n))


def diagnose(post: SolvedModel, data: Dataset) -> Diagnostics:
    if post.problem.stats.n > MAX_ROWS:
        return _in_one_pass(post, data)
    found = post.left_out(data, pit=True)
    z = special.ndtri(np.clip(found.pit, 1e-16, 1 - 1e-16))
    fitted, leverage = _fitted(post, data.rows), _leverage(post, data.rows)
    z[_has_leverage_one(post, data.rows)] = np.nan
    predicted = found.mean + data.rows.offset
    every = Residuals(data.rows, fitted, predicted, z, leverage, found.pareto_k)
    is_outlier, squares = np.isfinite(z), every.errors**2
    total = squares[is_outlier].sum()
    is_outlier[is_outlier.copy()] = _outliers(every.defined)
    return Diagnostics(
        every, every, is_outlier, int(is_outlier.sum()), squares[is_outlier].sum() / (total or 1.0)
    )


def _has_leverage_one(post: SolvedModel, rows: Rows) -> np.ndarray:
    """Rows of leverage 1. The default prior is too wide to predict them, like a flat one."""
    if post.model.prior != Normal.weak():
        return np.zeros(len(rows), bool)
    return rows.w * post.model.leverage_limit.leverage(rows.H) > 1 - 1e-8


def _outliers(rows: Residuals) -> np.ndarray:
    """Outliers by z, or by the median absolute deviation, since they inflate σ and mask others."""
    is_outlier = np.abs(rows.z) > outlier_limit(max(1, len(rows)))
    # This estimate of σ is 37% efficient.
    if (df := 0.37 * np.sum(1 - rows.leverage)) > 1:
        gaps = np.abs(rows.errors - np.median(rows.errors))
        limit = -special.stdtrit(df, _OUTLIER_FALSE_ALARM_RATE / 2 / len(rows))
        is_outlier |= (gaps > limit * 1.4826 * np.median(gaps)) & (np.abs(rows.z) > 2)
    return is_outlier


def _fitted(post: SolvedModel, rows: Rows) -> Array:
    return regression_line(post.problem, post.solution.coefficients.mean, rows)


def _leverage(post: SolvedModel, rows: Rows) -> Array:
    """Leverages at the median σ and τ, with each prior replaced by a Normal of equal variance."""

    def as_gaussian(block: Block) -> Block:
        return replace(block, family=GAUSSIAN, shape=block.shape.scaled(block.family.variance**0.5))

    scales = post.solution.median_scales
    given = solve(post.problem.given(**scales).with_proper_blocks(as_gaussian), post.seed)
    sds = np.concatenate([given.predict(part.H, part.w)[0].sd for part in rows.blocks(1024)])
    return np.minimum(rows.w * (sds / scales[SIGMA]) ** 2, 1 - 1e-12)


def _given_sigma(post: SolvedModel, rows: Rows) -> Residuals:
    """Leave-one-out residuals e/(1 − h) at the median σ, which one row of many hardly moves."""
    fitted, leverage = _fitted(post, rows), _leverage(post, rows)
    noise = post.solution.sigma.median() / np.sqrt(rows.w)
    error = np.where(
        _has_leverage_one(post, rows) | (leverage > 1 - 1e-8), np.nan, rows.response - fitted
    )
    error /= 1 - leverage
    return Residuals(
        rows, fitted, rows.response - error, error * np.sqrt(1 - leverage) / noise, leverage
    )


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


def _in_one_pass(post: SolvedModel, data: Dataset) -> Diagnostics:
    """The diagnostics of a large table, in memory that does not grow with the rows."""
    problem, rng = post.problem, np.random.default_rng(post.seed)
    sigma = post.solution.sigma.median()
    sample, worst, strongest = map(_Highest, (MAX_ROWS, _MAX_EXTREMES, _MAX_EXTREMES))
    counts, sums = np.zeros((2, _BINS))
    size = max(256, _BLOCK_CELLS // (problem.stats.p + 8))
    with progress("Checking each row", problem.stats.n) as advance:
        for rows in (block for chunk in data.chunks() for block in chunk.blocks(size)):
            h = np.minimum(rows.w * post.model.leverage_limit.leverage(rows.H), 1 - 1e-6)
            squares = rows.w * (rows.response - _fitted(post, rows)) ** 2
            bins = np.minimum(np.sqrt(squares) / (sigma * _BIN_WIDTH), _BINS - 1).astype(int)
            counts += np.bincount(bins, minlength=_BINS)
            sums += np.bincount(bins, squares, _BINS)
            sample.offer(rows, rng.random(len(rows)))
            worst.offer(rows, squares / (1 - h))
            strongest.offer(rows, squares * h / (1 - h) ** 2)
            advance(len(rows))
    extremes = Rows.join(worst.parts + strongest.parts)
    extremes = extremes[np.unique(extremes.source_positions, return_index=True)[1]]
    drawn, furthest = _given_sigma(post, sample.parts[0]), _given_sigma(post, extremes)
    robust = 1.4826 * _BIN_WIDTH * (np.searchsorted(counts.cumsum(), counts.sum() / 2) + 0.5)
    edge = math.ceil(max(2.0, min(1.0, robust) * outlier_limit(problem.stats.n)) / _BIN_WIDTH)
    is_outlier = (
        np.sqrt(extremes.w) * np.abs(extremes.response - furthest.fitted)
        >= sigma * _BIN_WIDTH * edge
    )
    share = sums[edge:].sum() / (sums.sum() or 1.0)
    return Diagnostics(drawn, furthest, is_outlier, int(counts[edge:].sum()), share)

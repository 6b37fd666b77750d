"""Leave-one-out residuals, leverages and outliers, for the checks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from twinreg.analytic import solve
from twinreg.analytic.solution import Combinations
from twinreg.common.indicators import dense
from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Block
from twinreg.problem.priors.gaussian import GAUSSIAN, Normal
from twinreg.problem.priors.shapes import Diagonal
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.diagnosis.working_model import MAD_TO_SD, innovations
from twinreg.workflow.draws.simulation import regression_line
from twinreg.workflow.fitting.solved import SolvedModel

MAX_ROWS = 5000
QUICK_ROWS = 50_000
# Rows are sampled in runs, so that neighbours can be compared.
_RUN = 10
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
        fitted: the line with any group effects, from all the rows.
        predicted: the same from the other rows. Under AR1 it adds the forecast from the last row.
        z: Φ⁻¹ of P(Y ≤ y | the other rows), which is N(0, 1) if the model is right.
        leverage: h = w·Var(line)/σ², the share of a row's fitted value that is its own.
        roots: σ over the sd of each row's noise, which is √w unless there is a noise model.
    """

    rows: Rows
    fitted: Array
    predicted: Array
    z: Array
    leverage: Array
    roots: Array
    pareto_k: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def errors(self) -> Array:
        """√w (y − fitted)/√(1 − h), which all have the variance σ²."""
        return self.roots * np.sqrt(1 - self.leverage) * (self.rows.response - self.predicted)

    @cached_property
    def defined(self) -> "Residuals":
        return self[np.isfinite(self.z)]

    @property
    def _arrays(self) -> list[Array]:
        return [self.fitted, self.predicted, self.z, self.leverage, self.roots]

    def __getitem__(self, which: np.ndarray) -> "Residuals":
        return Residuals(self.rows[which], *(values[which] for values in self._arrays))

    @staticmethod
    def join(parts: Sequence["Residuals"]) -> "Residuals":
        arrays = map(np.concatenate, zip(*(part._arrays for part in parts), strict=True))
        return Residuals(Rows.join([part.rows for part in parts]), *arrays)


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """The residuals that the checks use, and a count of outliers over all rows.

    Attributes:
        sample: all the rows, or `MAX_ROWS` of them in random runs.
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


def diagnose(post: SolvedModel, data: Dataset, quick: bool = False) -> Diagnostics:
    """`quick` reads only the first rows of a large table, and reweights no draws."""
    if post.problem.stats.n > MAX_ROWS:
        chunks = [next(data.chunks())[:QUICK_ROWS]] if quick else data.chunks(sparse=True)
        return _in_one_pass(post, chunks)
    rows = data.rows
    # Leaving rows out of a multilevel fit exactly can take a refit for each.
    if post.problem.multilevel or (quick and post.solution.chains is not None):
        every = _given_scales(post, rows)
    else:
        found = post.left_out(data, pit=True)
        z = special.ndtri(np.clip(found.pit, 1e-16, 1 - 1e-16))
        z[_has_leverage_one(post, rows)] = np.nan
        lines = _fitted(post, rows), found.mean + rows.offset
        every = Residuals(rows, *lines, z, _leverage(post, rows), np.sqrt(rows.w), found.pareto_k)
    is_outlier, squares = np.isfinite(every.z), every.errors**2
    total = squares[is_outlier].sum()
    is_outlier[is_outlier.copy()] = _outliers(every.defined)
    return Diagnostics(
        every, every, is_outlier, int(is_outlier.sum()), squares[is_outlier].sum() / (total or 1.0)
    )


def _has_leverage_one(post: SolvedModel, rows: Rows) -> np.ndarray:
    """Rows of leverage 1. The default prior is too wide to predict them, like a flat one."""
    if post.model.prior != Normal.weak() or post.design.smooths:
        return np.zeros(len(rows), bool)
    return rows.w * post.model.leverage_limit.leverage(rows.H) > 1 - 1e-8


def _outliers(rows: Residuals) -> np.ndarray:
    """Outliers by z, or by the median absolute deviation, since they inflate σ and mask others."""
    is_outlier = np.abs(rows.z) > outlier_limit(max(1, len(rows)))
    # This estimate of σ is 37% efficient.
    if (df := 0.37 * np.sum(1 - rows.leverage)) > 1:
        gaps = np.abs(rows.errors - np.median(rows.errors))
        limit = -special.stdtrit(df, _OUTLIER_FALSE_ALARM_RATE / 2 / len(rows))
        is_outlier |= (gaps > limit * MAD_TO_SD * np.median(gaps)) & (np.abs(rows.z) > 2)
    return is_outlier


def _fitted(post: SolvedModel, rows: Rows) -> Array:
    return regression_line(post.problem, post.solution.coefficients.mean, rows)


def _leverage(post: SolvedModel, rows: Rows) -> Array:
    """Leverages at the median σ and τ, with each prior replaced by a Normal of like variance.

    A heavy-tailed prior is like no Normal. Its own posterior gives w·Var(line)/σ², which is ∂ŷ/∂y.
    """

    def as_gaussian(block: Block) -> Block:
        shape = block.shape.scaled(block.family.variance**0.5)
        if block.slab:
            bound = np.sqrt(1 + block.family.variance * block.slab_precision(scales))
            shape = Diagonal(shape.widths / bound)
        return replace(block, family=GAUSSIAN, shape=shape, slab=None)

    scales, given = post.solution.median_scales, post.solution
    if post.problem.family.tail_index == math.inf:
        given = solve(post.problem.given(**scales).with_proper_blocks(as_gaussian), post.seed)
    parts = ((x.H if given.sparse_cells else dense(x.H), x.w) for x in rows.blocks(1024))
    sds = np.concatenate([given.predict(*part)[0].sd for part in parts])
    return np.minimum(rows.w * (sds / scales[SIGMA]) ** 2, 1 - 1e-12)


def _given_scales(post: SolvedModel, rows: Rows) -> Residuals:
    """Leave-one-out residuals e/(1 − h), with the hyperparameters held at their medians.

    Under a noise model it is the whitened row, and so the innovation, that is left out.
    """
    roots, of_earlier, earlier = innovations(post, rows)
    sigma = post.solution.median_scales[SIGMA]
    if post.problem.multilevel:
        lines = Combinations.at_rows(post.problem.with_ones(rows.H), rows.groups)
        mean, cov = post.multilevel.at_medians.moments(lines)
        fitted, variance = mean.ravel() + rows.offset, roots**2 * cov.ravel()
        if of_earlier.any():
            pairs = np.column_stack([np.arange(len(rows)), earlier]).ravel()
            cov = post.multilevel.at_medians.moments(lines.select(pairs), 2)[1][0]
            both = np.column_stack([roots, -of_earlier])
            variance = np.einsum("ia,iab,ib->i", both, cov, both)
        leverage = np.clip(variance / sigma**2, 0, 1 - 1e-12)
    else:
        fitted, leverage = _fitted(post, rows), _leverage(post, rows)
    error = rows.response - fitted
    error = (error - of_earlier / roots * error[earlier]) / (1 - leverage)
    error[_has_leverage_one(post, rows) | (leverage > 1 - 1e-8)] = np.nan
    z = roots * error * np.sqrt(1 - leverage) / sigma
    return Residuals(rows, fitted, rows.response - error, z, leverage, roots)


def _screened(post: SolvedModel, rows: Rows) -> Residuals:
    """`_given_scales`, but with the leverages of least squares where those are far cheaper."""
    if post.problem.multilevel:
        return _given_scales(post, rows)
    h = np.minimum(rows.w * post.model.leverage_limit.leverage(rows.H), 1 - 1e-6)
    fitted, roots = _fitted(post, rows), np.sqrt(rows.w)
    error = (rows.response - fitted) / (1 - h)
    return Residuals(rows, fitted, rows.response - error, roots * error * np.sqrt(1 - h), h, roots)


def _with_dense_rows(found: Residuals) -> Residuals:
    return replace(found, rows=replace(found.rows, H=dense(found.rows.H)))


class _Highest:
    """The rows with the highest scores so far."""

    def __init__(self, most: int) -> None:
        self.most, self.scores, self.parts = most, np.zeros(0), list[Residuals]()

    def offer(self, rows: Residuals, scores: Array) -> None:
        better = scores > (self.scores.min() if len(self.scores) == self.most else -math.inf)
        if better.any():
            scores = np.append(self.scores, scores[better])
            kept = np.sort(np.argsort(-scores, kind="stable")[: self.most])
            self.scores = scores[kept]
            self.parts = [Residuals.join([*self.parts, rows[better]])[kept]]


def _in_one_pass(post: SolvedModel, chunks: Iterable[Rows]) -> Diagnostics:
    """The diagnostics of a large table, in memory that does not grow with the rows."""
    problem, rng = post.problem, np.random.default_rng(post.seed)
    sigma = post.solution.sigma.median()
    sample, worst, strongest = map(_Highest, (MAX_ROWS, _MAX_EXTREMES, _MAX_EXTREMES))
    counts, sums = np.zeros((2, _BINS))
    size = max(256, _BLOCK_CELLS // (post.design.row_cells(sparse=True) + 8))

    def squares_of(rows: Residuals) -> Array:
        """Squared residuals: studentised beside group effects, which shrink them unevenly."""
        return np.nan_to_num(rows.errors**2 * (1 if problem.groups else 1 - rows.leverage))

    with progress("Checking each row", problem.stats.n) as advance:
        for block in (block for chunk in chunks for block in chunk.blocks(size)):
            squares = squares_of(rows := _screened(post, block))
            bins = np.minimum(np.sqrt(squares) / (sigma * _BIN_WIDTH), _BINS - 1).astype(int)
            counts += np.bincount(bins, minlength=_BINS)
            sums += np.bincount(bins, squares, _BINS)
            sample.offer(rows, rng.random(1 + len(rows) // _RUN).repeat(_RUN)[: len(rows)])
            worst.offer(rows, standard := np.nan_to_num(rows.errors**2))
            strongest.offer(rows, standard * rows.leverage / (1 - rows.leverage))
            advance(len(rows))
    extremes = Residuals.join(worst.parts + strongest.parts)
    extremes = extremes[np.unique(extremes.rows.source_positions, return_index=True)[1]]
    # Outliers start at the bin `edge`: the limit, in units of the lesser of σ and a robust sd.
    robust = MAD_TO_SD * _BIN_WIDTH * (np.searchsorted(counts.cumsum(), counts.sum() / 2) + 0.5)
    edge = math.ceil(max(2.0, min(1.0, robust) * outlier_limit(problem.stats.n)) / _BIN_WIDTH)
    is_outlier = np.sqrt(squares_of(extremes)) >= sigma * _BIN_WIDTH * edge
    drawn = sample.parts[0]
    if not problem.multilevel:
        drawn, extremes = (_with_dense_rows(_given_scales(post, x.rows)) for x in (drawn, extremes))
    share = sums[edge:].sum() / (sums.sum() or 1.0)
    return Diagnostics(drawn, extremes, is_outlier, int(counts[edge:].sum()), share)

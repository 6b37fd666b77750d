"""Predictions at new or fitted rows: bands, the design matrix and residuals."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from twinreg.analytic.exact.mixture import Mixture
from twinreg.analytic.solution import Combinations, group_line
from twinreg.common.errors import InputError, equal_tails, listing, warn
from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.formula.new_rows import NewRows, encode
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.fitting.back_transformed import BackTransformed
from twinreg.workflow.fitting.quantities import Linear
from twinreg.workflow.fitting.response_scale import response_scale
from twinreg.workflow.fitting.solved import SolvedModel


class Bands:
    """The columns of a prediction: the regression line's, then a new observation's."""

    columns: ClassVar = ["mean", "mean_sd", "mean_lower", "mean_upper", "sd", "lower", "upper"]
    weighted_columns = slice(4, None)
    may_be_sparse = True

    def __init__(self, fit: SolvedModel, prob: float) -> None:
        self.fit, self.levels = fit, equal_tails(prob)
        cells = fit.solution.sparse_cells if self.may_be_sparse else 0
        self.sparse, self.block_rows = cells > 0, block_rows(cells or fit.problem.stats.p)

    def at(self, rows: Rows) -> list[Array]:
        """The values of `columns` at complete rows, whose `y` holds the offset."""
        offset, (line, observation) = rows.y, self.fit.solution.predict_rows(rows)
        of_line = [offset + line.mean, line.sd, *offset + line.quantiles(self.levels)]
        return [*of_line, observation.sd, *offset + observation.quantiles(self.levels)]


class BackTransformedBands(Bands):
    """The median and band of E y, then of a new y. Both depend on the row's weight."""

    columns: ClassVar = ["mean", "mean_lower", "mean_upper", "median", "lower", "upper"]
    weighted_columns = slice(None)
    may_be_sparse = False

    def __init__(self, fit: SolvedModel, prob: float) -> None:
        super().__init__(fit, prob)
        self._scale = response_scale(fit.design)
        self.block_rows = min(self.block_rows, 512)  # A row may mix thousands of nodes.

    def at(self, rows: Rows) -> list[Array]:
        fit, levels, offset, weights = self.fit, [0.5, *self.levels], rows.y, rows.w
        line = Linear(fit, fit.problem.with_ones(rows.H), offset)
        mu, observation = fit.solution.predict_rows(rows)
        # Where the observation's band is read from draws, exact ends would cost far more than it.
        sampled = not isinstance(observation, Mixture)
        expected = BackTransformed(fit, line, self._scale, 1 / weights, sampled)
        if fit.problem.multilevel:
            assert isinstance(mu, Mixture) and isinstance(observation, Mixture)
            variance = observation.scale**2 - mu.scale**2
            expected = replace(
                expected, nodes=(replace(mu, loc=mu.loc + offset[:, None]), variance)
            )
        new = self._scale.inverse(offset + observation.quantiles(levels))
        return [*expected.quantiles(levels), *new]


def block_rows(columns: int) -> int:
    """How many rows to predict at once: enough for BLAS, and few enough for the cache."""
    return max(64, min(4096, (1 << 18) // (columns + 1)))


def predictions(
    post: SolvedModel,
    new: Any,
    prob: float,
    weights: Any = None,
    back_transform: bool = False,
    population: bool = False,
    **read_options: Any,
) -> Iterator[pd.DataFrame]:
    """The rows of `Posterior.predict`, in pieces that need not all be in memory at once."""
    bands = (BackTransformedBands if back_transform else Bands)(post, prob)
    if post.design.noise_time is not None and not population:
        bands.weighted_columns = slice(None)  # A forecast depends on the weight too.
    size, leverage_limit = bands.block_rows, post.model.leverage_limit
    unweighted = 0

    def of_block(block: Rows) -> Array:
        has_weight, complete = block.w > 0, ~np.isnan(block.y)
        found = np.full((len(block), len(bands.columns) + 1), np.nan)
        if complete.any():
            block = replace(block, weights=np.where(has_weight, block.w, 1.0))
            block = block if complete.all() else block[complete]
            found[complete] = np.column_stack([*bands.at(block), leverage_limit.leverage(block.H)])
            found[:, :-1][~has_weight, bands.weighted_columns] = np.nan
        return found

    with progress("Predicting") as advance:
        for rows in rows_to_predict(post, new, weights, population, read_options, bands.sparse):
            w = weights_of(post, rows)
            whole = Rows(rows.H, rows.offset, w, groups=rows.groups, noise=rows.noise)
            blocks = list(whole.blocks(size)) or [whole]
            # The first block fills the solution's caches, which the threads then share.
            parts = [of_block(blocks[0])]
            for batch in range(1, len(blocks), 32):
                parts += in_parallel(of_block, blocks[batch : batch + 32])
                advance(32 * size)
            found = np.concatenate(parts)
            table = pd.DataFrame(found[:, :-1], rows.index, bands.columns)
            table["extrapolated"] = leverage_limit.exceeded_by(found[:, -1])
            if rows.groups:
                unseen = [group.codes >= group.levels for group in rows.groups]
                table["new_group"] = np.any(unseen, axis=0)
            unweighted += int((rows.complete & ~(w > 0)).sum())
            yield table
    warn_of_weights(unweighted, "band", _in_words(bands.columns[bands.weighted_columns]))


def design_matrix(fit: SolvedModel, new: Any, **read_options: Any) -> pd.DataFrame:
    """X, with a column for each coefficient. An incomplete row is NaN."""
    if new is None:
        parts = list(rows_to_predict(fit, None, None, True, read_options))
    else:
        parts = list(encode(fit.design, new, **read_options))
    X = fit.problem.with_ones(np.concatenate([rows.H for rows in parts]))
    X[~np.concatenate([rows.complete for rows in parts])] = np.nan
    return pd.DataFrame(X, joined_index(parts), list(fit.problem.coef_names), copy=False)


def residuals(fit: SolvedModel) -> pd.Series:
    """The response less the line's posterior mean, at the fitted rows."""
    data, line = _fitted(fit), mean_line(fit)
    chunks = data.chunks(sparse=True)
    parts = [pd.Series(x.y - line(x), data.labels(x.source_positions)) for x in chunks]
    return pd.concat(parts).rename("residual")


def mean_line(fit: SolvedModel) -> Callable[[Rows], Array]:
    """From fitted rows to X·E β + Z·E b, which leaves out any offset."""
    mean, effects = fit.solution.coefficients.mean, []
    for g, grouping in enumerate(fit.design.groupings):
        each = Combinations.of_effects(g, len(grouping.levels), len(grouping.columns), len(mean))
        effects.append(fit.multilevel.mixture_of(each).mean.reshape(len(grouping.levels), -1))
    return lambda rows: sum(
        map(group_line, effects, rows.groups), fit.problem.with_ones(rows.H) @ mean
    )


def rows_to_predict(
    fit: SolvedModel,
    new: Any,
    weights: Any,
    population: bool,
    read_options: dict[str, Any],
    sparse: bool = False,
) -> Iterator[NewRows]:
    """The rows of `new`, or the fitted ones if it is None.

    The `population` has no group effects and no forecast, but each level keeps its σ.
    """
    with_noise = not population or fit.design.noise_time is None
    if new is not None:
        return encode(fit.design, new, weights, not population, with_noise, sparse, **read_options)
    if given := [*["weights"] * (weights is not None), *read_options]:
        raise InputError(f"A table is needed for {listing(given)}: the fitted rows have their own.")
    data = _fitted(fit)

    def as_new(rows: Rows) -> NewRows:
        labels, complete = data.labels(rows.source_positions), np.ones(len(rows), bool)
        further = rows.groups * (not population), rows.noise if with_noise else None
        return NewRows(rows.H, rows.offset, complete, labels, rows.w, *further)

    return map(as_new, data.chunks(sparse))


def _fitted(fit: SolvedModel) -> Dataset:
    if fit.model.data is None or not fit.model.data.repeatable:
        raise InputError(
            "This needs the rows, which this fit does not hold. Pass the table, as in "
            "predict(table); residuals are the response less its `mean`."
        )
    return fit.model.rows()


def weights_of(fit: SolvedModel, rows: NewRows) -> Array:
    """Each row's precision. After a weighted fit there is no default."""
    if rows.weights is not None:
        return rows.weights
    return np.full(len(rows.offset), np.nan if fit.design.weighted else 1.0)


def joined_index(parts: list[NewRows]) -> pd.Index:
    return parts[0].index.append([rows.index for rows in parts[1:]])


def _in_words(names: list[str]) -> str:
    return listing(names).replace("'", "")


def warn_of_weights(count: int, part: str, results: str) -> None:
    if count:
        warn(
            f"A new observation's {part} needs its weight, so {results} are NaN in "
            f"{count:,} rows that have no positive one. Pass weights=, or the fitted column."
        )

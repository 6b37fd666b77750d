"""Checking the fast form against the raw rows, since both twins use the same `SufficientStats`."""

from collections.abc import Callable, Iterable

import numpy as np
import pymc as pm

from twinreg.common.progress import busy
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.problem import Problem

from .log_density import INTERPRETED, values_at
from .sampler.coordinates import Point
from .sampler.nuts import Run

_POINTS = 20
_BLOCK_CELLS = 1 << 21


def gap_on_rows(
    model: pm.Model,
    problem: Problem,
    run: Run,
    chunks: Iterable[Rows],
    more_data: Callable[[Rows], dict[str, np.ndarray]] = lambda _: {},
    whole: bool = False,
) -> tuple[float, float]:
    """The range of the difference between two log densities, and its tolerance for rounding.

    One is the density that NUTS sampled. The other is the textbook model's, times the Jacobian.
    They should differ by a constant.

    Args:
        more_data: the model's other `pm.Data`, for some rows.
        whole: whether chunks must not be cut into blocks.
    """
    sampled = run.statistics["lp"].ravel()
    chosen = np.linspace(0, len(sampled) - 1, _POINTS).astype(int)
    points = (run.with_effects or run.points.select)(chosen)
    size = problem.stats.n if whole else _BLOCK_CELLS // (len(problem.names) + 1) + 1
    data = (
        {"X": problem.with_ones(rows.H), "response": rows.y, "weights": rows.w} | more_data(rows)
        for chunk in chunks
        for rows in chunk.blocks(size)
    )
    with busy("Checking the density"):
        textbook = _log_density(model, points, data)
    gap = np.ptp(textbook + points.correction - sampled[chosen])

    rounding = problem.stats.rounding(problem.has_intercept)
    slopes = np.abs(points.beta[:, int(problem.has_intercept) :])
    in_residuals = np.max((rounding[-1] + slopes @ rounding[:-1]) / points.scales[SIGMA])
    # What group effects explain is subtracted from a sum of squares.
    squares = problem.multilevel * problem.system.rss / points.scales[SIGMA].min() ** 2
    return float(gap), float(1e-6 + 1e-12 * (np.abs(textbook).max() + squares) + 10 * in_residuals)


def _log_density(model: pm.Model, points: Point, blocks: Iterable[dict[str, np.ndarray]]) -> Array:
    """The textbook model's log density at each point, with the rows passed through in blocks."""
    values = [values_at(model, points.select(i)) for i in range(_POINTS)]
    prior, likelihood = (
        model.compile_fn(
            model.logp(terms), inputs=model.value_vars, mode=INTERPRETED, on_unused_input="ignore"
        )
        for terms in (model.free_RVs, model.observed_RVs)
    )
    total = np.array([prior(value) for value in values])
    for data in blocks:
        for name, column in data.items():  # `pm.set_data` loses track of `obs` in a cloned model.
            model[name].set_value(column.astype(model[name].dtype, copy=False))
        total += [likelihood(value) for value in values]
    return total

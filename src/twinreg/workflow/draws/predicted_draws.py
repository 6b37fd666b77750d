"""Joint draws at new or fitted rows."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from twinreg.common.rows import Rows
from twinreg.problem.noise.ar1 import Autocorrelation
from twinreg.workflow.draws.group_effects import with_new_levels
from twinreg.workflow.draws.simulation import line_with_groups, standard_noise
from twinreg.workflow.fitting.prediction import (
    joined_index,
    rows_to_predict,
    warn_of_weights,
    weights_of,
)
from twinreg.workflow.fitting.solved import SolvedModel, joint_draws


def predicted_draws(
    fit: SolvedModel,
    new: Any,
    count: int,
    noise: bool,
    seed: int,
    weights: Any,
    population: bool = False,
    **read_options: Any,
) -> xr.DataArray:
    """Draws of Xβ + Zb + offset, plus AR1's forecast. With `noise`, draws of a new observation."""
    problem = fit.problem
    parts = list(rows_to_predict(fit, new, weights, population, read_options, sparse=True))
    rows = Rows.join(
        [Rows(x.H, x.offset, weights_of(fit, x), groups=x.groups, noise=x.noise) for x in parts]
    )
    draws = joint_draws(fit, count, seed, len(rows), bool(rows.groups))
    model, rng = problem.noise, np.random.default_rng([seed, 5])
    draws = with_new_levels(problem, draws, rows, seed)
    values = line_with_groups(problem, draws, rows) + rows.y
    root = np.sqrt(np.where(rows.w > 0, rows.w, np.nan))
    errors, uses_weights = partial(standard_noise, problem, draws, rows), noise
    if isinstance(model, Autocorrelation) and rows.noise is not None:
        last, gaps = model.after_ends(problem.stats, rows.noise)
        residuals = np.sqrt(last.w) * (last.y - line_with_groups(problem, draws, last))
        values += model.correlation(draws.scales, gaps) * residuals / root
        errors, uses_weights = partial(model.draw_after, draws.scales, rows.noise, gaps), True
    if noise:
        values += errors(rng) * draws.sigma[..., None] / root
    if uses_weights:
        warn_of_weights(int((~np.isnan(rows.y) & np.isnan(root)).sum()), "noise", "the draws")
    index = joined_index(parts)
    obs = pd.RangeIndex(len(index)) if index.nlevels > 1 else index.rename("obs")
    coords = {"draw": np.arange(count), "obs": obs}
    return xr.DataArray(values[0], coords, ("draw", "obs"), fit.design.response)

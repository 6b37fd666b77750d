"""Joint draws at new or fitted rows."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from twinreg.analytic.solution import Draws, group_line
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.noise.ar1 import Autocorrelation
from twinreg.problem.problem import Problem
from twinreg.workflow.fitting.prediction import (
    design_frame,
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
    """Xβ + Zb + offset and any forecast of the noise, plus the rest of it if there is `noise`."""
    problem, parts = fit.problem, list(rows_to_predict(fit, new, weights, population, read_options))
    X = design_frame(fit, parts)
    rows = Rows.join(
        [Rows(x.H, x.offset, weights_of(fit, x), groups=x.groups, noise=x.noise) for x in parts]
    )
    draws = joint_draws(fit, count, seed, len(X), bool(rows.groups))
    values = rows.y + _line(problem, draws, rows, seed)
    root = np.sqrt(np.where(rows.w > 0, rows.w, np.nan))
    model, rng = problem.noise, np.random.default_rng([seed, 5])
    if forecast := isinstance(model, Autocorrelation) and rows.noise is not None:
        assert isinstance(model, Autocorrelation) and rows.noise is not None
        last, gaps = model.after_ends(problem.stats, rows.noise)
        residuals = np.sqrt(last.w) * (last.y - _line(problem, draws, last, seed))
        values += model.correlation(draws.scales, gaps) * residuals / root
        errors = model.draw_after(draws.scales, rows.noise, gaps, rng)
    elif model and rows.noise:
        errors = model.draw(draws.scales, rows.noise, rng)
    else:
        errors = rng.standard_normal(values.shape if noise else (1, 1, 1))
        errors = errors * np.sqrt(model.variance(draws.scales)) if model else errors
    if noise:
        values += errors * draws.sigma[..., None] / root
    if noise or forecast:
        warn_of_weights(int((X.notna().all(axis=1) & np.isnan(root)).sum()), "noise", "the draws")
    obs = pd.RangeIndex(len(X)) if X.index.nlevels > 1 else X.index.rename("obs")
    coords = {"draw": np.arange(count), "obs": obs}
    return xr.DataArray(values[0], coords, ("draw", "obs"), fit.design.response)


def _line(problem: Problem, draws: Draws, rows: Rows, seed: int) -> Array:
    """Xβ + Zb. The rows of one new level share its effects, which come from the population."""
    values = draws.beta @ problem.with_ones(rows.H).T
    for g, group in enumerate(rows.groups):
        seen = draws.group_effects[g]
        count = max(0, int(group.codes.max(initial=0)) + 1 - seen.shape[-2])
        standard = np.random.default_rng([seed, 6, g]).standard_normal(
            (*seen.shape[:2], count, group.Z.shape[1])
        )
        unseen = standard @ (problem.groups[g].shape @ draws.group_roots[g]).mT
        values += group_line(np.concatenate([seen, unseen], axis=-2), group)
    return values

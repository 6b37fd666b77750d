"""The PyMC twin, for a Regression."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr

from twinreg.analytic.solution import Draws
from twinreg.common.errors import InputError, warn, whole
from twinreg.common.limits import MAX_NUTS_DRAWS
from twinreg.common.types import Array
from twinreg.models.mode import find_mode
from twinreg.models.rows_check import density_gap
from twinreg.models.sampler import nuts
from twinreg.models.textbook import row_data, textbook_model
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.draws.datatree import Contents, row_labels
from twinreg.workflow.twin_check.agreement import MIN_ESS, Agreement, agree

if TYPE_CHECKING:
    from twinreg.regression import Regression


def to_pymc(reg: "Regression") -> pm.Model:
    data = _fitted_data(reg)
    rows = data.rows
    values = row_data(reg.problem, rows)
    if not reg.design.weighted:  # Or `pm.set_data` would need weights for every new X.
        del values["weights"]
    return textbook_model(reg.problem, values, row_labels(data, rows))


def find_map(reg: "Regression") -> Array:
    return find_mode(reg.problem)


def sample(reg: "Regression", **options: Any) -> xr.DataTree:
    """NUTS draws. The options are those of `Regression.sample`."""
    tree, run = _sample(reg, **options)
    if divergent := int(run.statistics["diverging"].sum()):
        warn(
            f"NUTS diverged in {divergent:,} of its draws, so they may be biased. "
            "Hold them against solve() with agree()."
        )
    return tree


def check(reg: "Regression", *, seed: int = 0, **options: Any) -> Agreement:
    """Solve, sample and compare; then hold the sampled density against the rows, if they are there.

    Unless `draws` is given, a run with too few effective draws is repeated at greater length.
    """
    post, options = reg.solve(seed), {"groups": (), "seed": seed, **options}
    tree, run = _sample(reg, **options)
    result = agree(post, tree)
    if result.ess < MIN_ESS and "draws" not in options:
        longer = int(np.clip(2 * MIN_ESS / max(result.ess, 1.0), 2, 10) * tree.posterior.draw.size)
        tree, run = _sample(reg, draws=longer, **options)
        result = agree(post, tree)
    if not reg.data.repeatable:
        return result
    gap, allowed = density_gap(reg.problem, run, reg.data.chunks())
    return replace(result, density_gap=gap, density_tolerance=allowed)


def _fitted_data(reg: "Regression") -> Dataset:
    if not reg.data.repeatable:
        raise InputError(
            "This needs the rows, but their source could be read only once. "
            "Give the Regression a list of frames, or a path."
        )
    return reg.solve().dataset()


def _sample(
    reg: "Regression",
    *,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    seed: int = 0,
    form: str = "summary",
    groups: Any = None,
) -> tuple[xr.DataTree, nuts.Run]:
    settings = nuts.Settings(
        whole("draws", draws),
        whole("chains", chains),
        nuts.TUNE if tune is None else whole("tune", tune),
        whole("seed", seed, least=0),
    )
    if (total := chains * (draws + settings.tune)) > MAX_NUTS_DRAWS:
        raise InputError(
            f"chains × (draws + tune) is {total:,}, and the limit is {MAX_NUTS_DRAWS:,}. "
            "Ask for fewer draws, or use solve().to_datatree()."
        )
    if form not in ("summary", "textbook"):
        raise InputError(f"form must be 'summary' or 'textbook', not {form!r}.")
    contents = Contents.of(reg.problem, chains * draws, groups, partial(_fitted_data, reg))
    if form == "summary":
        run = nuts.sample_summary(reg.problem, settings)
    else:
        run = nuts.sample_textbook(reg.problem, _fitted_data(reg).rows, settings)
    beta, sigma, scale = (
        values.reshape(chains, draws, *values.shape[1:])
        for values in (run.points.beta, run.points.sigma, run.points.scale)
    )
    return contents.tree(Draws(beta, sigma, scale), seed, run.statistics), run

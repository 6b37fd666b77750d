"""The PyMC twin, for a model and its data."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from twinreg import models
from twinreg.analytic.solution import Draws
from twinreg.common.errors import InputError, warn, whole
from twinreg.common.limits import MAX_NUTS_DRAWS
from twinreg.models.sampler import nuts
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.fitted_rows import obs_labels
from twinreg.workflow.draws.datatree import TreePlan
from twinreg.workflow.draws.group_effects import draws_from
from twinreg.workflow.fitting.model import ModelAndData
from twinreg.workflow.fitting.solved import SolvedModel
from twinreg.workflow.twin_check.agreement import MIN_ESS, Agreement, agree, require_checkable


def to_pymc(model: ModelAndData, likelihood: bool) -> pm.Model:
    data = _fitted_data(model)
    rows = data.rows
    # Only a weighted fit has weights, or `pm.set_data` would need them for every new X.
    rows = replace(rows, weights=rows.w if model.design.weighted else None)
    labels = obs_labels(data, rows.source_positions)
    return models.textbook_model(model.problem, rows, labels, likelihood)


def sample(model: ModelAndData, **options: Any) -> xr.DataTree:
    """NUTS draws. The options are those of `Regression.sample`."""
    tree, run = _sample(model, **options)
    if divergent := int(run.statistics["diverging"].sum()):
        warn(
            f"NUTS diverged in {divergent:,} of its draws, so they may be biased. "
            "Compare them with solve(), by agree()."
        )
    return tree


def check(model: ModelAndData, *, seed: int = 0, **options: Any) -> Agreement:
    """Solve, sample and compare; then check the sampled density on the rows, if they are there.

    Unless `draws` is given, a run with too few effective draws is repeated at greater length.
    """
    require_checkable(model.problem)
    post = SolvedModel(model, whole("seed", seed, least=0))
    options = {"groups": (), "seed": seed, "once": True, **options}
    tree, run = _sample(model, **options)
    result = agree(post, tree)
    if result.ess < MIN_ESS and "draws" not in options:
        longer = int(np.clip(2 * MIN_ESS / max(result.ess, 1.0), 2, 10) * tree.posterior.draw.size)
        tree, run = _sample(model, draws=longer, **options)
        result = agree(post, tree)
    if model.data is None or not model.data.repeatable:
        return result
    gap, allowed = models.density_gap(model.problem, run, model.data.chunks())
    return replace(result, density_gap=gap, density_tolerance=allowed)


def _fitted_data(model: ModelAndData) -> Dataset:
    if model.data is not None and not model.data.repeatable:
        raise InputError(
            "This needs the rows, but their source could be read only once. "
            "Give the Regression a list of frames, or a path."
        )
    return model.rows()


def _sample(
    model: ModelAndData,
    *,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    seed: int = 0,
    form: str = "summary",
    groups: Any = None,
    once: bool = False,
) -> tuple[xr.DataTree, nuts.Run]:
    settings = nuts.Settings(
        whole("draws", draws),
        whole("chains", chains),
        nuts.TUNE if tune is None else whole("tune", tune),
        whole("seed", seed, least=0),
        once,
    )
    if (total := chains * (draws + settings.tune)) > MAX_NUTS_DRAWS:
        raise InputError(
            f"chains × (draws + tune) is {total:,}, and the limit is {MAX_NUTS_DRAWS:,}. "
            "Ask for fewer draws, or use solve().to_datatree()."
        )
    if form not in ("summary", "textbook"):
        raise InputError(f"form must be 'summary' or 'textbook', not {form!r}.")
    plan = TreePlan.of(model.problem, chains * draws, groups, partial(_fitted_data, model))
    run = models.sample(
        model.problem, settings, _fitted_data(model).rows if form == "textbook" else None
    )
    scales = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in run.points.scales.items()}
    sampled = draws_from(model.problem, run.points.beta.reshape(chains, draws, -1), scales)
    return plan.tree(sampled, seed, partial(_with_effects, run), run.statistics), run


def _with_effects(run: nuts.Run, draws: Draws) -> Draws:
    assert run.with_effects is not None
    effects = run.with_effects(np.arange(draws.sigma.size)).effects.values()
    shaped = tuple(x.reshape(*draws.sigma.shape, *x.shape[1:]) for x in effects)
    return replace(draws, group_effects=shaped)

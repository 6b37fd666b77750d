"""Twin two: the same models in PyMC. Each call goes to the module of the problem's family.

A multilevel problem goes to `groups.py` and `collapsed/`, whatever its family.
"""

from collections.abc import Iterable
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pymc as pm

from twinreg.common.errors import InputError
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.problem import Problem

from . import groups
from .collapsed import twin as collapsed
from .log_density import in_coordinates
from .rows_check import gap_on_rows
from .sampler import nuts
from .scales import as_float64
from .variables import Data, with_offset


def _module(problem: Problem) -> ModuleType:
    if problem.noise_free:
        raise InputError(
            "The fit is exact, so σ's posterior is a point at 0, which the PyMC twin cannot "
            "sample. Give sigma as a number, or use solve()."
        )
    return problem.family.module_in(__name__)


def textbook_model(
    problem: Problem, rows: Rows, labels: Any = None, likelihood: bool = True
) -> pm.Model:
    """y ~ N(Xβ, σ²/w), with `beta` over `coef` and `y` over `obs`; or else the line, as `mu`."""
    if problem.multilevel:
        return groups.model(problem, rows, labels, likelihood)
    with _module(problem).model(problem, Data.of(problem, rows, labels), likelihood) as model:
        if not likelihood:
            pm.Deterministic("mu", with_offset(model["X"] @ model["beta"]), dims="obs")
    return model


def _compressed_model(problem: Problem) -> pm.Model:
    """The textbook model of a few rows that have the same likelihood for β."""
    data = Data(*problem.compressed_rows(), None, {"coef": problem.coef_names})
    return _module(problem).model(problem, data)


def _summary_model(problem: Problem) -> pm.Model:
    """The same, with the residuals' term, which makes it the likelihood for σ too."""
    with _compressed_model(problem) as model:
        sigma, root = model[SIGMA], as_float64(problem.system.rss**0.5)
        pm.Potential(
            "residuals", -problem.residual_df * pm.math.log(sigma) - (root / sigma) ** 2 / 2
        )
    return model


def sample(problem: Problem, settings: nuts.Settings, rows: Rows | None = None) -> nuts.Run:
    """NUTS on the textbook model of these rows, or without them on the sufficient statistics."""
    if problem.multilevel:
        return collapsed.sample(problem, settings, rows)
    module, shifted = _module(problem), problem.at_origin
    form = module.fast_form if problem.shares_multiplier else module.general_form
    if rows is None and hasattr(form, "fast_model"):
        run = nuts.sample_fast_form(shifted, form, settings)
    else:
        coordinates = form.coordinates(shifted)
        if rows is None:
            model = _summary_model(shifted)
        else:
            model = textbook_model(shifted, problem.rows_at_origin(rows))
        run = nuts.sample_model(in_coordinates(model, coordinates), coordinates, settings)
    return replace(run, points=run.points._replace(beta=problem.from_origin(run.points.beta)))


def find_mode(problem: Problem) -> Array:
    """The coefficients that maximise the textbook model's density."""
    if problem.multilevel:
        return collapsed.find_mode(problem)
    problem.family.require_mode()
    if problem.unknown_scales:
        unknown = "sigma" if not problem.sigma.known else "the prior's scale"
        raise InputError(
            f"find_map needs {unknown} as a number, not a prior. Give one, or use solve().mode, "
            "which sets it to its posterior median."
        )
    module, shifted = _module(problem), problem.at_origin
    return problem.from_origin(module.find_mode(_compressed_model(shifted), shifted))


def density_gap(problem: Problem, run: nuts.Run, chunks: Iterable[Rows]) -> tuple[float, float]:
    """How far the sampled log density is from the raw rows', and how far rounding may put it."""
    if problem.multilevel:
        return collapsed.density_gap(problem, run, chunks)
    placeholder = Rows(np.zeros((2, len(problem.names))), np.zeros(2), np.ones(2))
    return gap_on_rows(textbook_model(problem, placeholder), problem, run, chunks)

"""Group effects, in PyMC.

    Σ ~ its prior        b_level ~ N(0, Σ)        y | β, b ~ N(Hβ + Zb, σ²)

A smooth is a block of β whose sd is learned in the same way, and `noise.py` has the likelihood.
Nothing is solved here: `pm.sample` finds the posterior that `analytic/groups.py` writes down.
`Regression.sample` takes a quicker way to it, in `collapsed/`.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.common.errors import InputError
from twinreg.common.rows import Rows
from twinreg.problem.hyperpriors import group_root, hyperpriors, with_sigma
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.priors.groups import GroupBlock
from twinreg.problem.problem import Problem
from twinreg.problem.variable_names import FactorNames, variable_name

from . import noise
from .non_centred import ByRoot, BySd, normal_rows
from .scales import hyperparameter
from .variables import Data, block_prior, coefficients, with_offset


def model(problem: Problem, rows: Rows, labels: Any = None, likelihood: bool = True) -> pm.Model:
    require_density(problem)
    data = Data.of(problem, rows, labels)
    with pm.Model(coords=data.coords) as model:
        X, response, weights = data.variables()
        _add_structure_data(problem, rows)

        # θ: σ, each sd and correlation, and the noise's own hyperparameters.
        theta = {name: hyperparameter(name, prior) for name, prior in hyperpriors(problem).items()}
        theta = with_sigma(problem, theta, pt)
        _deterministic(SIGMA, theta[SIGMA])

        beta = coefficients(problem, block_prior(problem.slopes, theta), theta)
        line = with_offset(X @ beta)
        for block in problem.groups:
            names = FactorNames.of(block.grouping)
            Z, level, b = model[names.Z], model[names.level_index], _effects(block, theta)
            line += pt.sum(Z * b[level], axis=1)

        if likelihood:
            noise.observe(problem.noise, line, theta, weights, response)
        else:
            pm.Deterministic("mu", line, dims="obs")
    return model


def _effects(block: GroupBlock, theta: Scales) -> Any:
    """b ~ N(0, Σ) as (level, column), with Σ = T·root·rootᵀ·Tᵀ.

    The prior is on the root. T is I, or for the default prior it standardises the columns.
    """
    grouping, T, root = block.grouping, block.shape, group_root(block, theta, pt)
    half = T @ root
    sd = pt.sqrt(pt.sum(half**2, axis=1))
    for j, name in enumerate(grouping.sd_names):
        _deterministic(name, sd[j])
    for (i, j), name in zip(grouping.pairs, grouping.cor_names, strict=True):
        _deterministic(name, half[i] @ half[j] / (sd[i] * sd[j]))

    independent = not block.pairs and np.array_equal(T, np.diag(np.diag(T)))
    if independent:
        prior, transform = pm.Normal.dist(0, sd, shape=block.dimensions), BySd()
    else:
        prior, transform = normal_rows(len(grouping.levels), T, root), ByRoot(T)
    names = FactorNames.of(grouping)
    return pm.modelcontext(None).register_rv(
        prior, names.effects, dims=(names.level, names.column), default_transform=transform
    )


def require_density(problem: Problem) -> None:
    for block in problem.groups:
        if block.singular:
            raise InputError(
                f"The cov of {block.grouping.name!r} is singular, so its effects have no density "
                "for PyMC. Remove a column from its term, or use solve()."
            )


def _deterministic(name: str, value: Any) -> None:
    """Name a hyperparameter, unless it is a variable of the model already."""
    if (name := variable_name(name)) not in pm.modelcontext(None).named_vars:
        pm.Deterministic(name, value)


def structure_data(problem: Problem, rows: Rows) -> dict[str, np.ndarray]:
    """What the model reads of each row beside X, y and w, by the name of its `pm.Data`."""
    data = noise.row_data(problem.noise, rows)
    for block, group in zip(problem.groups, rows.groups, strict=True):
        names = FactorNames.of(block.grouping)
        data |= {names.level_index: group.codes, names.Z: group.Z}
    return data


def _add_structure_data(problem: Problem, rows: Rows) -> None:
    dims = {}
    for block in problem.groups:
        names = FactorNames.of(block.grouping)
        pm.modelcontext(None).add_coords(names.coords(block.grouping))
        dims[names.Z] = ("obs", names.column)
    for name, values in structure_data(problem, rows).items():
        pm.Data(name, values, dims=dims.get(name, "obs"))

"""The model as a textbook writes it: priors, then a Normal likelihood for every row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from twinreg.common.errors import InputError
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.coefficients import Normal
from twinreg.problem.problem import Problem

from .coefficients import coefficients
from .sampler.coordinates import Coordinates, Point
from .scales import positive_variable

# For a handful of evaluations, PyTensor's interpreter is done long before its compiler would be.
INTERPRETED = "FAST_COMPILE"


def require_noise(problem: Problem) -> None:
    if problem.noise_free:
        raise InputError(
            "The fit is exact, so σ's posterior is a point at 0, which the PyMC twin cannot "
            "sample. Give sigma as a number, or use solve()."
        )


def row_data(problem: Problem, rows: Rows) -> dict[str, Array]:
    """The values of the model's `pm.Data`. X is the design with its column of ones."""
    X = np.column_stack([np.ones(len(rows)), rows.H]) if problem.has_intercept else rows.H
    return {"X": X, "response": rows.y, "weights": rows.w}


def textbook_model(
    problem: Problem, data: dict[str, Array], labels: Sequence[Any] | None = None
) -> pm.Model:
    """y ~ N(Xβ, σ²/w), with `beta` over `coef` and `y` over `obs`."""
    require_noise(problem)
    coords = {"coef": problem.coef_names} | ({} if labels is None else {"obs": labels})
    with pm.Model(coords=coords) as model:
        X = pm.Data("X", data["X"], dims=("obs", "coef"))
        response = pm.Data("response", data["response"], dims="obs")
        weights = pm.Data("weights", data["weights"], dims="obs") if "weights" in data else 1.0

        sigma = positive_variable("sigma", problem.sigma)
        scale = positive_variable("scale", problem.prior.scale) if problem.prior.has_scale else 1.0
        beta = coefficients(model, problem, sigma, scale)
        pm.Normal("y", mu=X @ beta, sigma=sigma / pt.sqrt(weights), observed=response, dims="obs")
    return model


def values_at(model: pm.Model, problem: Problem, point: Point, xp: Any = np) -> dict[str, Any]:
    """The model's free variables at one point, on the scale on which PyMC samples them."""
    first, is_flat = int(problem.has_intercept), problem.prior.flat
    values = {
        "beta": lambda: point.beta,
        "intercept": lambda: point.beta[0],
        "slopes": lambda: point.beta[first + np.flatnonzero(~is_flat)],
        "flat_slopes": lambda: point.beta[first + np.flatnonzero(is_flat)],
        "delta": lambda: point.delta[int(isinstance(problem.intercept, Normal)) :],
        "sigma_log__": lambda: xp.log(point.sigma),
        "scale_log__": lambda: xp.log(point.scale),
    }
    return {variable.name: values[variable.name]() for variable in model.value_vars}


def log_density_at(
    model: pm.Model, problem: Problem, point: Point, terms: list[Any] | None = None
) -> Any:
    """The model's log density, or some of its terms, at a symbolic point."""
    values = values_at(model, problem, point, pt)
    swaps = {x: x.type.filter_variable(values[x.name]) for x in model.value_vars}
    return graph_replace(model.logp(terms), swaps, strict=False)


def in_coordinates(model: pm.Model, problem: Problem, coordinates: Coordinates) -> pm.Model:
    """The same log density, reached through coordinates that do not depend on units."""
    with pm.Model() as moved:
        point = coordinates.point(pm.Flat("u", shape=coordinates.size), pt)
        pm.Potential("textbook", log_density_at(model, problem, point))
        pm.Potential("coordinates", point.correction)
    return moved

"""The log density of a textbook model at given parameters."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from twinreg.problem.variable_names import variable_name

from .sampler.coordinates import AnyCoordinates, Point

# For a handful of evaluations, PyTensor's interpreter is done long before its compiler would be.
INTERPRETED = "FAST_COMPILE"


def values_at(model: pm.Model, point: Point, xp: Any = np) -> dict[str, Any]:
    """The model's free variables at one point, on the scale on which PyMC samples them."""
    values = {variable_name(name): x for name, x in point.scales.items()}
    values |= {"beta": point.beta, **point.effects}
    return {
        name: values[name] if name in values else xp.log(values[name.removesuffix("_log__")])
        for name in (variable.name for variable in model.value_vars)
    }


def log_density_at(model: pm.Model, point: Point, terms: list[Any] | None = None) -> Any:
    """The model's log density, or some of its terms, at a symbolic point."""
    values = values_at(model, point, pt)
    swaps = {x: x.type.filter_variable(values[x.name]) for x in model.value_vars}
    return graph_replace(model.logp(terms), swaps, strict=False)


def in_coordinates(model: pm.Model, coordinates: AnyCoordinates) -> pm.Model:
    """The same log density, reached through coordinates that do not depend on units."""
    with pm.Model() as moved:
        point = coordinates.point(pm.Flat("u", shape=coordinates.size), pt)
        pm.Potential("textbook", log_density_at(model, point))
        pm.Potential("coordinates", point.correction)
    return moved

"""What every textbook model has beside its slopes' prior: the data, and the rest of `beta`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Block
from twinreg.problem.priors.gaussian import FLAT, GAUSSIAN
from twinreg.problem.priors.penalties import shortest
from twinreg.problem.priors.shapes import Diagonal
from twinreg.problem.problem import Problem

from .scales import as_float64

_DIMS = {"slopes": "slope", "flat_slopes": "flat_slope"}


@dataclass(frozen=True, eq=False)
class Data:
    """The rows of a model. X is the design with its column of ones."""

    X: Array
    response: Array
    weights: Array | None
    coords: dict[str, Any]

    @staticmethod
    def of(problem: Problem, rows: Rows, labels: Any = None) -> "Data":
        coords = {"coef": problem.coef_names} | ({} if labels is None else {"obs": labels})
        return Data(problem.with_ones(rows.H), rows.y, rows.weights, coords)

    def variables(self) -> tuple[Any, Any, Any]:
        """Add them to the current model as `pm.Data`, which `pm.set_data` can replace."""
        return (
            pm.Data("X", self.X, dims=("obs", "coef")),
            pm.Data("response", self.response, dims="obs"),
            None if self.weights is None else pm.Data("weights", self.weights, dims="obs"),
        )


def noise_sd(sigma: Any, weights: Any) -> Any:
    """σ/√w."""
    return sigma if weights is None else sigma / pt.sqrt(weights)


def mean(block: Block) -> Any:
    """A block's prior mean. One number, where that serves, is printed with the model."""
    return as_float64(shortest(block.mean))


def width(block: Block, kappa: Any) -> Any:
    """κ times the width of each coefficient of a block."""
    widths = block.shape.widths
    if (widths == 1).all():
        return kappa
    return (
        kappa * as_float64(shortest(widths)) if block.scale_names else as_float64(shortest(widths))
    )


def coefficients(problem: Problem, slopes: Any) -> Any:
    """Add `beta` to the current model, given the unnamed distribution of `problem.slopes`.

    If every prior is proper, `beta` is itself the free variable. Were it a function of others,
    `pm.sample_posterior_predictive` would miss those in our draws and take them from the prior.
    """
    model = pm.modelcontext(None)
    parts = {
        block: slopes if block is problem.slopes else _other_prior(block, model)
        for block in problem.blocks
        if len(block)
    }
    if not problem.flat.any():
        return _joint(model, parts)
    beta = pt.concatenate([_named(model, problem, *part) for part in parts.items()])
    columns = np.concatenate([block.columns for block in parts])
    in_order = (np.diff(columns) > 0).all()
    return pm.Deterministic("beta", beta if in_order else beta[np.argsort(columns)], dims="coef")


def _other_prior(block: Block, model: pm.Model) -> Any:
    """The intercept's prior, or that of slopes which were left flat."""
    shape = () if block.name == "intercept" else len(block)
    if block.family == FLAT:
        return pm.Flat.dist(shape=shape)
    if block.family == GAUSSIAN:
        return pm.Normal.dist(mean(block), width(block, block.multiplier(model)), shape=shape)
    raise NotImplementedError(f"The {block.name} cannot have a {block.family.name} prior.")


def _named(model: pm.Model, problem: Problem, block: Block, prior: Any) -> Any:
    """A block as a free variable of its own."""
    if (dim := _DIMS.get(block.name)) is None:
        return model.register_rv(prior, block.name)[None]
    model.add_coord(dim, [problem.coef_names[j] for j in block.columns])
    if isinstance(block.shape, Diagonal):
        return model.register_rv(prior, block.name, dims=(dim,))
    return _in_units(block, model.register_rv(prior, "delta", dims=(dim,)))


def _in_units(block: Block, value: Any) -> Any:
    """The coefficients of a block, from the value of its variable."""
    if isinstance(block.shape, Diagonal):
        return pt.atleast_1d(value)
    return block.mean + block.shape.apply(value)


def _joint(model: pm.Model, parts: dict[Block, Any]) -> Any:
    """Independent blocks, in the order of the coefficients, as one free variable."""
    dense = [block for block in parts if not isinstance(block.shape, Diagonal)]
    if len(parts) == 1 and not dense and (only := next(iter(parts.values()))).ndim:
        return model.register_rv(only, "beta", dims=("coef",))

    def join(*values: Any) -> Any:
        return pt.concatenate([_in_units(*part) for part in zip(parts, values, strict=False)])

    def logp(beta: Any, *priors: Any) -> Any:
        total = -sum(block.shape.log_det for block in dense)
        for block, prior in zip(parts, priors, strict=True):
            value = beta[block.columns]
            if block in dense:
                value = block.shape.solve(np.eye(len(block))).T @ (value - block.mean)
            total += pm.logp(prior, value if prior.ndim else value[0]).sum()
        return total

    inputs = ",".join(f"(k{i})" if prior.ndim else "()" for i, prior in enumerate(parts.values()))
    return pm.CustomDist(
        "beta",
        *parts.values(),
        dist=join,
        logp=logp,
        support_point=lambda *_: pt.as_tensor(np.concatenate([block.mean for block in parts])),
        signature=f"{inputs}->(p)",
        class_name="Affine" if dense else "Joint",
        dims="coef",
    )

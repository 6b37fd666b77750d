"""What every textbook model has beside its slopes' prior: the data, and the rest of `beta`."""

from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Block, Scales
from twinreg.problem.priors.gaussian import FLAT, GAUSSIAN
from twinreg.problem.priors.penalties import shortest
from twinreg.problem.priors.shapes import Diagonal
from twinreg.problem.problem import Problem

from .scales import as_float64


@dataclass(frozen=True, eq=False)
class Data:
    """The rows of a model. X is the design with its column of ones."""

    X: Array
    response: Array
    weights: Array | None
    coords: dict[str, Any]
    offset: Array | None = None

    @staticmethod
    def of(problem: Problem, rows: Rows, labels: Any = None) -> "Data":
        coords = {"coef": problem.coef_names} | ({} if labels is None else {"obs": labels})
        offset = None if rows.observed is None else rows.offset
        return Data(problem.with_ones(rows.H), rows.response, rows.weights, coords, offset)

    def variables(self) -> tuple[Any, Any, Any]:
        """Add them to the current model as `pm.Data`, which `pm.set_data` can replace."""
        if self.offset is not None:
            pm.Data("offset", self.offset, dims="obs")
        return (
            pm.Data("X", self.X, dims=("obs", "coef")),
            pm.Data("response", self.response, dims="obs"),
            None if self.weights is None else pm.Data("weights", self.weights, dims="obs"),
        )


def with_offset(line: Any) -> Any:
    """The line plus the current model's offset, if it has one."""
    model = pm.modelcontext(None)
    return line + model["offset"] if "offset" in model.named_vars else line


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


def slab(block: Block) -> Any:
    """The c_j of a block that has a slab, from the scales of the current model."""
    assert block.slab is not None
    widths = as_float64(shortest(block.slab.widths))
    return reduce(mul, (pm.modelcontext(None)[name] for name in block.slab.scale_names), widths)


def correlated_normal(block: Block, kappa: Any) -> Any:
    """MvNormal(μ, L, κ) is μ + Lδ, with δ ~ N(0, κ²I).

    `pm.MvNormal` would form LLᵀ, which squares the condition number.
    """
    size = len(block)
    inverse, log_det = block.shape.solve(np.eye(size)).T, block.shape.log_det

    def dist(mu: Any, L: Any, kappa: Any, _: Any) -> Any:
        return mu + L @ pm.Normal.dist(0.0, kappa, shape=size)

    def logp(value: Any, mu: Any, _: Any, kappa: Any) -> Any:
        return pm.logp(pm.Normal.dist(0.0, kappa), inverse @ (value - mu)).sum() - log_det

    return pm.CustomDist.dist(
        mu := mean(block),
        block.shape.matrix,
        pt.as_tensor(kappa, dtype="float64"),
        dist=dist,
        logp=logp,
        support_point=lambda *_: pt.as_tensor(block.mean),
        signature=f"({'p' * mu.ndim}),(p,p),()->(p)",
        class_name="MvNormal",
    )


def coefficients(problem: Problem, slopes: Any, scales: Scales | None = None) -> Any:
    """Add `beta` to the current model, given the unnamed distribution of `problem.slopes`.

    `beta` is the free variable, and its named parts are functions of it. Our draws hold `beta`
    alone, and `pm.sample_posterior_predictive` would take any other free variable from its prior.
    """
    model = pm.modelcontext(None)
    parts = {
        block: slopes if block is problem.slopes else block_prior(block, scales or model)
        for block in problem.blocks
        if len(block)
    }
    if problem.flat.all():
        prior = pm.Flat.dist(shape=len(problem.flat))
    else:
        prior = next(iter(parts.values())) if len(parts) == 1 else _joint(problem, parts)
    beta = model.register_rv(prior, "beta", dims=("coef",))
    if problem.flat.any():
        _name_parts(model, problem, beta)
    return beta


def block_prior(block: Block, scales: Scales) -> Any:
    """The unnamed distribution of a flat or Gaussian block."""
    kappa = block.multiplier(scales)
    if block.family == FLAT:
        return pm.Flat.dist(shape=len(block))
    if block.family != GAUSSIAN:
        raise NotImplementedError(f"A {block.family.name} prior must be that of `problem.slopes`.")
    if isinstance(block.shape, Diagonal):
        return pm.Normal.dist(mean(block), width(block, kappa), shape=len(block))
    return correlated_normal(block, kappa)


def _joint(problem: Problem, parts: dict[Block, Any]) -> Any:
    """Independent blocks as one distribution, in the order of the coefficients."""
    order = np.argsort(np.concatenate([block.columns for block in parts]))

    def join(*values: Any) -> Any:
        return problem.from_origin(pt.concatenate(values[: len(parts)])[order])

    def logp(beta: Any, *priors: Any) -> Any:
        pairs, beta = zip(parts, priors, strict=True), problem.to_origin(beta)
        return sum(pm.logp(prior, beta[block.columns]).sum() for block, prior in pairs)

    return pm.CustomDist.dist(
        *parts.values(),
        dist=join,
        logp=logp,
        support_point=lambda *_: join(*(block.mean for block in parts)),
        signature=",".join(f"(k{i})" for i in range(len(parts))) + "->(p)",
        class_name="Joint",
    )


def _name_parts(model: pm.Model, problem: Problem, beta: Any) -> None:
    first, names = int(problem.has_intercept), np.array(problem.names)
    if problem.has_intercept:
        pm.Deterministic("intercept", beta[0])
    for dim, chosen in (("slope", ~problem.flat_slopes), ("flat_slope", problem.flat_slopes)):
        if chosen.any():
            model.add_coord(dim, names[chosen].tolist())
            pm.Deterministic(f"{dim}s", beta[first + np.flatnonzero(chosen)], dims=dim)

"""The variable `beta` of the textbook model, from the priors on its parts."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from twinreg.common.types import Array
from twinreg.problem.priors.coefficients import Flat, Normal
from twinreg.problem.problem import Problem

from . import flat, gaussian, laplace
from .sampler.flat_directions import proper_prior


def coefficients(model: pm.Model, problem: Problem, sigma: Any, scale: Any) -> Any:
    """Add `beta`, over `coef`.

    If every prior is proper, `beta` is itself the free variable. Were it a function of others,
    `pm.sample_posterior_predictive` would miss those in our draws and take them from the prior.
    """
    prior, intercept = problem.prior, problem.intercept
    kappa = prior.multiplier(sigma, scale)
    if isinstance(intercept, Flat) or prior.flat.any():
        return pm.Deterministic("beta", _in_parts(model, problem, sigma, kappa), dims="coef")
    mean, root = proper_prior(problem)
    if prior.family != "laplace":
        if root.ndim == 1:
            return gaussian.prior("beta", mean, root, kappa, "coef")
        return _joint(mean, root, kappa, normals=len(mean))
    if intercept is None:
        return laplace.prior("beta", root, kappa, "coef")
    return _joint(mean, root, kappa, normals=1)


def _in_parts(model: pm.Model, problem: Problem, sigma: Any, kappa: Any) -> Any:
    prior, intercept = problem.prior, problem.intercept
    columns = np.arange(len(problem.names))
    free, proper = columns[prior.flat], columns[~prior.flat]
    parts = []
    if isinstance(intercept, Flat):
        parts.append(pm.Flat("intercept")[None])
    elif isinstance(intercept, Normal):
        sd = prior.multiplier(sigma, np.float64(intercept.sd))
        parts.append(pm.Normal("intercept", mu=np.float64(intercept.mean), sigma=sd)[None])
    if len(proper):
        model.add_coord("slope", [problem.names[j] for j in proper])
        mean, root = prior.mean[proper], prior.root[proper]
        if prior.family == "laplace":
            parts.append(laplace.prior("slopes", root, kappa, "slope"))
        else:
            parts.append(gaussian.prior("slopes", mean, root, kappa, "slope"))
    if len(free):
        model.add_coord("flat_slope", [problem.names[j] for j in free])
        parts.append(flat.prior("flat_slopes", "flat_slope"))
    beta = pt.concatenate(parts)
    order = np.argsort(np.append([-1] * problem.has_intercept, [*proper, *free]))
    return beta[order] if len(proper) and len(free) else beta


def _joint(mean: Array, root: Array, kappa: Any, normals: int) -> Any:
    """β = mean + κ·root·ξ, where the first few ξ_j are standard Normal and the rest Laplace."""
    dense, count = root.ndim == 2, len(mean)
    inverse = np.linalg.inv(root) if dense else 1 / root
    log_det = np.linalg.slogdet(root).logabsdet if dense else np.log(root).sum()

    def standard() -> tuple[Any, Any]:
        return pm.Normal.dist(shape=normals), pm.Laplace.dist(0.0, 1.0, shape=count - normals)

    def dist(kappa: Any, size: Any) -> Any:
        xi = pt.concatenate(standard())
        return mean + kappa * (root @ xi if dense else root * xi)

    def logp(beta: Any, kappa: Any) -> Any:
        xi = (inverse @ (beta - mean) if dense else inverse * (beta - mean)) / kappa
        parts = zip(standard(), (xi[:normals], xi[normals:]), strict=True)
        return sum(pm.logp(*part).sum() for part in parts) - count * pt.log(kappa) - log_det

    return pm.CustomDist(
        "beta",
        pt.as_tensor(kappa, dtype="float64"),
        dist=dist,
        logp=logp,
        support_point=lambda *_: pt.as_tensor(mean),
        signature="()->(p)",
        class_name="MvNormal" if normals == count else "NormalAndLaplace",
        dims="coef",
    )

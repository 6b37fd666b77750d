"""The hyperparameters θ as independent numbers, each with a name and a prior."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from twinreg.common.types import Array
from twinreg.problem.noise.ar1 import RHO, Autocorrelation
from twinreg.problem.noise.sigma_by import LevelSigmas
from twinreg.problem.priors.blocks import SIGMA, Scales
from twinreg.problem.priors.groups import GroupBlock
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.problem import Problem


@dataclass(frozen=True)
class LKJ:
    """p(r) ∝ (1 − r²)^(a − 1), which is LKJ(a) for one correlation."""

    a: float
    known, proper = False, True

    def log_density(self, r: Array) -> Array:
        return special.xlog1py(self.a - 1, -r * r) - special.betaln(0.5, self.a)

    def draw(self, rng: np.random.Generator, size: Any) -> Array:
        return 2 * rng.beta(self.a, self.a, size) - 1


@dataclass(frozen=True)
class Arcsine:
    """arcsin ρ is uniform from `low` to `high`, so p(ρ) ∝ (1 − ρ²)^(−1/2)."""

    low: float
    high: float
    known, proper = False, True

    def log_density(self, rho: Array) -> Array:
        return -np.log1p(-rho * rho) / 2 - math.log(self.high - self.low)

    def draw(self, rng: np.random.Generator, size: Any) -> Array:
        return np.sin(rng.uniform(self.low, self.high, size))


@dataclass(frozen=True)
class KnownCorrelation:
    typical: float
    known, proper = True, True

    def draw(self, rng: np.random.Generator, size: Any) -> Array:
        return np.full(size, self.typical)


type Hyperprior = ScalePrior | LKJ | Arcsine | KnownCorrelation


def hyperpriors(problem: Problem) -> dict[str, Any]:
    """Each `Hyperprior` by name, known or not.

    Under LKJ(η) for q columns, the partial correlations are independent, and one that is given k
    earlier columns is LKJ(η + (q − 2 − k)/2). That is Lewandowski, Kurowicka and Joe's vine.
    """
    priors: dict[str, Hyperprior] = dict(problem.scale_priors)
    if isinstance(noise := problem.noise, LevelSigmas):
        priors = dict.fromkeys(noise.names, priors.pop(SIGMA)) | priors
    elif isinstance(noise, Autocorrelation):
        rho = noise.stated.rho
        priors[RHO] = Arcsine(*noise.angles) if rho is None else KnownCorrelation(rho)
    for block in problem.groups:
        sds, partials = _names(block)
        priors |= zip(sds, block.sd_priors, strict=True)
        for (i, _), name in partials.items():
            term = next(term for term in block.grouping.terms if i in term)
            priors[name] = LKJ((block.lkj or 1.0) + (len(term) - 2 - term.index(i)) / 2)
    return priors


@lru_cache(maxsize=16)  # A sampler asks at every step.
def _names(block: GroupBlock) -> tuple[list[str], dict[tuple[int, int], str]]:
    """Of a block's sds and partial correlations: a hyperparameter's own, where it is the same."""
    grouping = block.grouping
    as_written = np.allclose(block.shape, np.eye(len(block.shape)), rtol=0, atol=1e-12)
    prefix, firsts = "" if as_written else "standardised_", {term[0] for term in grouping.terms}
    partials = {
        pair: prefix + "partial_" * (pair[0] not in firsts) + name
        for pair, name in zip(block.pairs, grouping.cor_names, strict=False)
    }
    return [prefix + name for name in grouping.sd_names], partials


def with_sigma(problem: Problem, theta: Scales, xp: Any = np) -> dict[str, Any]:
    """θ with one σ, which is the geometric mean where each level has its own."""
    if not isinstance(problem.noise, LevelSigmas):
        return dict(theta)
    logs = [xp.log(theta[name]) for name in problem.noise.names]
    return {**theta, SIGMA: xp.exp(sum(logs) / len(logs))}


def group_root(block: GroupBlock, theta: Scales, xp: Any = np) -> Any:
    """diag(s)·L. Each partial correlation takes its share of what is left of a row's length."""
    (sds, partials), entries = _names(block), []
    for j, name in enumerate(sds):
        left = theta[name]
        row = [0 * left] * len(sds)
        for i in (i for i in range(j) if (i, j) in partials):
            r = theta[partials[i, j]]
            row[i], left = left * r, left * xp.sqrt((1 - r) * (1 + r))
        row[j] = left
        entries += [entry[..., None] for entry in row]
    return xp.concatenate(entries, axis=-1).reshape((*left.shape, len(sds), len(sds)))


def root_parameters(block: GroupBlock, root: Array) -> dict[str, Array]:
    """The inverse of `group_root`."""
    sds, partials = _names(block)
    found = {name: np.linalg.norm(root[..., j, :], axis=-1) for j, name in enumerate(sds)}
    for (i, j), name in partials.items():
        found[name] = root[..., j, i] / np.linalg.norm(root[..., j, i:], axis=-1)
    return found


def unknown_hyperparameters(problem: Problem) -> list[str]:
    """Those of `Problem.hyperparameter_names` that the priors leave uncertain."""
    priors, fixed = hyperpriors(problem), set[str]()
    for block in problem.groups:
        if not block.pairs and all(prior.known for prior in block.sd_priors):
            fixed.update(block.grouping.sd_names, block.grouping.cor_names)
    fixed.update(name for name, prior in priors.items() if prior.known)
    return [name for name in problem.hyperparameter_names if name not in fixed]

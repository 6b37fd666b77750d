"""The hyperparameters θ as independent numbers, each with a name and a prior."""

import math
from dataclasses import dataclass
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
    """Each `Hyperprior` by name, known or not."""
    priors: dict[str, Hyperprior] = dict(problem.scale_priors)
    if isinstance(noise := problem.noise, LevelSigmas):
        priors = dict.fromkeys(noise.names, priors.pop(SIGMA)) | priors
    elif isinstance(noise, Autocorrelation):
        rho = noise.stated.rho
        priors[RHO] = Arcsine(*noise.angles) if rho is None else KnownCorrelation(rho)
    for block in problem.groups:
        sds, partials = block.root_names
        priors |= zip(sds, block.sd_priors, strict=True)
        priors |= {name: LKJ(block.partial_lkj(i)) for (i, _), name in partials.items()}
    return priors


def with_sigma(problem: Problem, theta: Scales, xp: Any = np) -> dict[str, Any]:
    """θ with one σ, which is the geometric mean where each level has its own."""
    if not isinstance(problem.noise, LevelSigmas):
        return dict(theta)
    logs = [xp.log(theta[name]) for name in problem.noise.names]
    return {**theta, SIGMA: xp.exp(sum(logs) / len(logs))}


def group_root(block: GroupBlock, theta: Scales, xp: Any = np) -> Any:
    """diag(s)·L, where L_ji = r_ij·Π_{k<i} √(1 − r_kj²) for partial correlations r; r_jj = 1."""
    (sds, partials), entries = block.root_names, []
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
    sds, partials = block.root_names
    found = {name: np.linalg.norm(root[..., j, :], axis=-1) for j, name in enumerate(sds)}
    for (i, j), name in partials.items():
        found[name] = root[..., j, i] / np.linalg.norm(root[..., j, i:], axis=-1)
    return found


def known_hyperparameters(problem: Problem) -> dict[str, float]:
    """The values that the priors fix: of `hyperpriors`, and of the groups' reported ones."""
    known = {name: x.typical for name, x in hyperpriors(problem).items() if x.known}
    for block in problem.groups:
        if not block.pairs and all(prior.known for prior in block.sd_priors):
            root = np.diag([prior.typical for prior in block.sd_priors])
            known |= {name: float(x) for name, x in block.hyperparameters(root).items()}
    return known


def unknown_hyperparameters(problem: Problem) -> list[str]:
    """The rest of `Problem.hyperparameter_names`."""
    known = known_hyperparameters(problem)
    return [name for name in problem.hyperparameter_names if name not in known]

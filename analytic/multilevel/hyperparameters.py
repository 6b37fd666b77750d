"""The unknown hyperparameters θ as a vector x of real numbers, with its prior."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from twinreg.common.types import Array
from twinreg.problem.noise.ar1 import RHO, Autocorrelation
from twinreg.problem.noise.sigma_by import LevelSigmas
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.problem import Problem


class Theta(NamedTuple):
    """Some values of θ, along the first axis of each array.

    Attributes:
        scales: σ, the noise model's hyperparameters and the scales of the population's prior.
        roots: for each grouping factor, the root of its `GroupBlock`.
    """

    scales: dict[str, Array]
    roots: tuple[Array, ...]

    @property
    def sigma(self) -> Array:
        return self.scales[SIGMA]

    @property
    def relative_roots(self) -> list[Array]:
        return [root / self.sigma[:, None, None] for root in self.roots]

    def select(self, which: slice | np.ndarray) -> "Theta":
        scales = {name: values[which] for name, values in self.scales.items()}
        return Theta(scales, tuple(root[which] for root in self.roots))


class Coordinates:
    """The map from x to θ. In order, x holds:

    - log(s/σ) for each unknown group sd s, or log s if σ is known;
    - artanh of each partial correlation;
    - under AR1, half the logit of arcsin ρ within its range;
    - under SigmaBy, log(σ_k/σ) for all but the last level;
    - the logs of σ and the other scales, if unknown.

    Attributes:
        to_logs: x @ to_logs has the logarithm of each scale that has a prior, in place of ratios.
        of_sd, of_scale: the position there of each unknown sd, as (factor, column), and scale.
        priors: the prior of each of those, by that position.
        costly: how many of the first coordinates `Elimination` depends on.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, blocks, noise = problem, list(enumerate(problem.groups)), problem.noise
        sds = {(g, j): x for g, block in blocks for j, x in enumerate(block.sd_priors)}
        place = itertools.count()
        self.of_sd = {key: next(place) for key, prior in sds.items() if not prior.known}
        self._of_pair = {(g, *pair): next(place) for g, block in blocks for pair in block.pairs}
        learns_rho = isinstance(noise, Autocorrelation) and noise.stated.rho is None
        self.of_rho = next(place) if learns_rho else None
        sigmas = list(noise.names) if isinstance(noise, LevelSigmas) else [SIGMA]
        sigmas *= not problem.sigma.known
        others = [name for name in problem.unknown_scales if name != SIGMA]
        self.of_scale = {name: next(place) for name in sigmas + others}
        self.size = next(place)
        self.costly = self.size - len(others) - bool(sigmas)
        self.to_logs, self.of_sigma = np.eye(self.size), self.costly if sigmas else None
        if sigmas:
            ratios = [self.of_scale[name] for name in sigmas[:-1]]
            self.to_logs[self.of_sigma, [*self.of_sd.values(), *ratios]] = 1.0
            self.to_logs[ratios, self.of_sigma] = -1.0
            self.costly += len(self.of_sd) < len(sds)  # A known sd's ratio to σ moves with σ.
        self.priors: dict[int, ScalePrior] = {k: sds[key] for key, k in self.of_sd.items()}
        for name, k in self.of_scale.items():
            self.priors[k] = problem.scale_priors.get(name, problem.sigma)

    def direction(self, name: str) -> Array:
        """a, such that a scale or ρ is an increasing function of xᵀa. It is 0 for a known one."""
        if name in self.of_scale:
            return self.to_logs[:, self.of_scale[name]]
        return 1.0 * (np.arange(self.size) == {SIGMA: self.of_sigma, RHO: self.of_rho}.get(name))

    @property
    def has_correlations(self) -> bool:
        return bool(self._of_pair)

    def from_logs(self, logs: Array) -> Array:
        return logs @ np.linalg.inv(self.to_logs)

    @property
    def stretch(self) -> Array:
        """The direction in which σ and every sd grow alike. A relative prior grows with σ."""
        blocks = [block.scale_names for block in self._problem.proper_blocks]
        relative = {name for names in blocks if SIGMA in names for name in names} - {SIGMA}
        growing = self.priors.keys() - {self.of_scale.get(name) for name in relative}
        return self.from_logs(np.isin(range(self.size), [*growing]).astype(float))

    def theta(self, x: Array) -> Theta:
        logs = x @ self.to_logs

        def scale(place: int | None, prior: ScalePrior) -> Array:
            return np.full(len(x), prior.typical) if place is None else np.exp(logs[:, place])

        roots = []
        for g, block in enumerate(self._problem.groups):
            root = np.zeros((len(x), *block.shape.shape))
            for j, prior in enumerate(block.sd_priors):
                root[:, j, j] = scale(self.of_sd.get((g, j)), prior)
            for i, j in block.pairs:  # Each takes its share of what is left of row j's length.
                angle = x[:, self._of_pair[g, i, j]]
                root[:, j, i] = root[:, j, j] * np.tanh(angle)
                root[:, j, j] /= np.cosh(angle)
            roots.append(root)
        priors, noise = self._problem.scale_priors, self._problem.noise
        scales = {name: np.full(len(x), y.typical) for name, y in priors.items() if y.known}
        scales |= {name: np.exp(logs[:, k]) for name, k in self.of_scale.items()}
        if self.of_sigma is not None:
            scales[SIGMA] = np.exp(x[:, self.of_sigma])
        if isinstance(noise, Autocorrelation) and self.of_rho is None:
            scales[RHO] = np.full(len(x), noise.stated.rho)
        elif isinstance(noise, Autocorrelation):
            low, high = noise.angles
            scales[RHO] = np.sin(low + (high - low) * special.expit(2 * x[:, self.of_rho]))
        return Theta(scales, tuple(roots))

    def log_prior(self, x: Array) -> Array:
        """The density of x, with all constants."""
        logs, total = x @ self.to_logs, np.full(len(x), np.linalg.slogdet(self.to_logs).logabsdet)
        if self.of_rho is not None:
            total -= 2 * np.log(np.cosh(x[:, self.of_rho])) + math.log(2)
        for k, prior in self.priors.items():
            total += prior.log_density_of_log(logs[:, k])
        for (g, i, _), k in self._of_pair.items():
            a = self._problem.groups[g].partial_lkj(i)
            total -= 2 * a * np.log(np.cosh(x[:, k])) + (2 * a - 1) * math.log(2)
            total -= special.betaln(a, a)
        return total

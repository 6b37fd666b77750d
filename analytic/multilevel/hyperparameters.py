"""The unknown hyperparameters θ as a vector x of real numbers, with its prior."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.problem import Problem


class Theta(NamedTuple):
    """Some values of θ, along the first axis of each array.

    Attributes:
        scales: σ and the scales of the population's prior, by name.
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
    """x is log(s/σ) for each group sd s, artanh of each partial correlation, and the log scales.

    Eliminating the group effects depends only on the first `costly` coordinates.

    Attributes:
        of_sd, of_scale: the position in x of each unknown sd, as (factor, column), and scale.
        to_logs: x @ to_logs is x with log s in place of log(s/σ).
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, blocks = problem, list(enumerate(problem.groups))
        sds = {(g, j): x for g, block in blocks for j, x in enumerate(block.sd_priors)}
        unknown = [key for key, prior in sds.items() if not prior.known]
        pairs = [(g, *pair) for g, block in blocks for pair in block.pairs]
        self.of_sd = {key: k for k, key in enumerate(unknown)}
        self._of_pair = {key: k for k, key in enumerate(pairs, len(unknown))}
        self.costly = len(unknown) + len(pairs)
        scales = sorted(problem.unknown_scales, key=lambda name: name != SIGMA)
        self.of_scale = {name: k for k, name in enumerate(scales, self.costly)}
        self.size = self.costly + len(scales)
        self.to_logs = np.eye(self.size)
        if SIGMA in scales:
            self.to_logs[self.of_scale[SIGMA], : len(unknown)] = 1.0
            self.costly += len(unknown) < len(sds)  # A known sd's ratio to σ moves with σ.
        self.priors: dict[int, ScalePrior] = {k: sds[key] for key, k in self.of_sd.items()}
        self.priors |= {k: problem.scale_priors[name] for name, k in self.of_scale.items()}

    @property
    def has_correlations(self) -> bool:
        return bool(self._of_pair)

    def from_logs(self, logs: Array) -> Array:
        return logs @ np.linalg.inv(self.to_logs)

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
        priors = self._problem.scale_priors.items()
        return Theta({n: scale(self.of_scale.get(n), prior) for n, prior in priors}, tuple(roots))

    def log_prior(self, x: Array) -> Array:
        """The density of x, with all constants.

        Under LKJ(η) for q columns, the partial correlations are independent. One that is given k
        other columns is Beta(a, a) on (−1, 1), with a = η + (q − 2 − k)/2.
        """
        logs, total = x @ self.to_logs, np.zeros(len(x))
        for k, prior in self.priors.items():
            total += prior.log_density_of_log(logs[:, k])
        for (g, i, _), k in self._of_pair.items():
            block = self._problem.groups[g]
            term = next(term for term in block.grouping.terms if i in term)
            a = (block.lkj or 1.0) + (len(term) - 2 - term.index(i)) / 2
            total -= 2 * a * np.log(np.cosh(x[:, k])) + (2 * a - 1) * math.log(2)
            total -= special.betaln(a, a)
        return total

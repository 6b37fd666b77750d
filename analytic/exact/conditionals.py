"""From the posterior of each direction at each node to that of any combination of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.problem import TailIndices

from .mixture import Mixture
from .scale_posterior import Nodes
from .svd_form import Combinations

_BLOCK = 1024
_LEVELS = (1e-4, 0.025, 0.25, 0.75, 0.975, 1 - 1e-4)


@dataclass(frozen=True, eq=False)
class Conditionals:
    """The means and variances of the seen directions, as (node, direction)."""

    nodes: Nodes
    means: Array
    variances: Array
    tails: TailIndices
    any_unseen: bool

    def mixtures(self, of: Combinations, *noises: Array | float) -> list[Mixture]:
        """The posterior of some combinations, once for each σ²·noise that is added to them."""
        nodes, tails = self.nodes, self.tails
        loc = of.offset + self.means @ of.loadings.T
        variance = self.variances @ (of.loadings**2).T
        if of.unseen.any():
            variance += np.outer(nodes.kappa**2, of.unseen)
        tail = np.where(of.unseen > 0, min(tails.unseen, tails.seen), tails.seen)
        return [
            Mixture(
                nodes.weights,
                loc.T,
                np.sqrt(variance + np.outer(nodes.sigma**2, of.flat + noise)).T,
                nodes.df,
                nodes.stretch,
                np.where(of.flat + noise > 0, np.minimum(tail, tails.sigma), tail),
            )
            for noise in noises
        ]

    @cached_property
    def _probes(self) -> tuple[Combinations, Array, Array]:
        """The combinations that change most from node to node, with their quantiles and sd.

        They are the noise, an unseen direction, the best and the worst seen directions, and the
        combination whose mean moves furthest in units of its sd.
        """
        weights, loadings = self.nodes.totals, np.zeros((5, self.means.shape[1]))
        if loadings.size:
            x = np.log(self.nodes.kappa) - np.log(self.nodes.sigma)
            loadings[2, 0] = loadings[3, -1] = 1.0
            loadings[4] = (weights * (x - weights @ x)) @ self.means / (weights @ self.variances)
        probes = Combinations(np.zeros(5), loadings, np.eye(5)[1] * self.any_unseen, np.eye(5)[0])
        (mixture,) = self.mixtures(probes, 0.0)
        return probes, mixture.quantiles(_LEVELS), mixture.sd

    def matches(self, other: "Conditionals") -> bool:
        """Whether other nodes give the probes' quantiles and sds to nine digits."""
        probes, quantiles, sd = self._probes
        (mixture,) = other.mixtures(probes, 0.0)
        if not np.allclose(mixture.sd, sd, rtol=1e-9, atol=0):
            return False
        slack = 1e-10 * np.ptp(quantiles, axis=0) + 1e-15 * np.abs(quantiles)
        return bool((np.abs(mixture.quantiles(_LEVELS) - quantiles) <= slack).all())


class InBlocks:
    """The marginals of any number of combinations, of which only a few are held at a time."""

    def __init__(self, given: Conditionals, of: Combinations) -> None:
        self._given, self._of = given, of

    def _mixture(self, start: int) -> Mixture:
        some = [getattr(self._of, part.name)[start : start + _BLOCK] for part in fields(self._of)]
        return self._given.mixtures(Combinations(*some), 0.0)[0]

    def _each(self, measure: Callable[[Mixture], Array]) -> Array:
        starts = range(0, len(self._of.offset), _BLOCK)
        return np.hstack(in_parallel(lambda start: measure(self._mixture(start)), starts))

    @cached_property
    def _moments(self) -> Array:
        return self._each(lambda mixture: np.array([mixture.mean, mixture.sd]))

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def sd(self) -> Array:
        return self._moments[1]

    def quantiles(self, levels: Sequence[float]) -> Array:
        return self._each(lambda mixture: mixture.quantiles(levels))

    def above_zero(self) -> Array:
        return self._each(Mixture.above_zero)

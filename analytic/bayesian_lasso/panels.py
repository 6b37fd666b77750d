"""A log-concave density on the line, tabulated as Legendre series on adaptive panels."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre
from scipy import special
from scipy.optimize import elementwise

from twinreg.common.types import Array

_NODES, _WEIGHTS = legendre.leggauss(16)
_TO_SERIES = np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1)).T
# Where the log density is this far below its peak, the remaining mass is negligible.
DROP = 42.0
_TOLERANCE = 1e-12
_MAX_PANELS = 1000


class Panels:
    """The normalised density, with its moments, CDF and quantiles.

    Args:
        log_density: up to a constant. The bulk of its mass must include 0.
        width: a lower bound on the width of that bulk.
        kink: a point at which it is not smooth, which becomes the edge of a panel.

    Attributes:
        nodes, weights: a quadrature rule for expectations.
    """

    def __init__(self, log_density: Callable[[Array], Array], width: float, kink: float) -> None:
        top = float(log_density(np.zeros(1))[0])
        edges = np.array([0.0])
        for sign in (-1, 1):
            steps = sign * width * 2.0 ** np.arange(80)
            edges = np.append(edges, steps[: 1 + np.argmax(log_density(steps) < top - DROP)])
        edges = np.unique(np.append(edges, np.clip(kink, edges.min(), edges.max())))
        while True:
            self.edges, (self.nodes, weights) = edges, _rule(edges)
            values = np.exp(log_density(self.nodes.ravel()) - top).reshape(self.nodes.shape)
            mass, series = np.sum(values * weights), values @ _TO_SERIES
            rough = np.abs(series[:, -2:]).sum(axis=1) * np.diff(edges) > _TOLERANCE * mass
            edges = np.union1d(edges, (edges[:-1] + edges[1:])[rough] / 2)
            if not len(self.edges) < len(edges) < _MAX_PANELS:
                break
        self.log_mass = top + float(np.log(mass))
        self.weights, self._series = values * weights / mass, series.T / mass
        self._before = np.append(0.0, np.cumsum(self.weights.sum(axis=1)))
        self._integrals = legendre.legint(self._series, lbnd=-1) * np.diff(self.edges) / 2
        self.mean = float(np.sum(self.weights * self.nodes))
        self.variance = float(np.sum(self.weights * (self.nodes - self.mean) ** 2))

    def _locate(self, x: Array) -> tuple[np.ndarray, Array]:
        panel = np.clip(np.searchsorted(self.edges, x) - 1, 0, len(self.edges) - 2)
        low, high = self.edges[panel], self.edges[panel + 1]
        return panel, np.clip(2 * (x - low) / (high - low) - 1, -1, 1)

    def cdf(self, x: Array) -> Array:
        panel, t = self._locate(x)
        return self._before[panel] + legendre.legval(t, self._integrals[:, panel], tensor=False)

    def quantile(self, levels: Array) -> Array:
        def excess(x: Array, level: Array) -> Array:
            return self.cdf(x) - level

        levels = np.clip(levels, 1e-15, self._before[-1] - 1e-15)
        panel = np.searchsorted(self._before, levels)
        ends = self.edges[np.maximum(panel - 2, 0)], self.edges.take(panel + 1, mode="clip")
        return elementwise.find_root(excess, ends, args=(levels,), tolerances={"fatol": 1e-15}).x

    def cdf_with_noise(self, x: float, noise: float) -> float:
        """The distribution function after independent N(0, noise²) is added."""
        if not noise:
            return float(self.cdf(np.array(x)))
        near = np.clip(x + noise * np.linspace(-9, 9, 13), self.edges[0], self.edges[-1])
        nodes, weights = _rule(np.union1d(self.edges, near))
        panel, t = self._locate(nodes)
        density = legendre.legval(t, self._series[:, panel], tensor=False)
        return float(np.sum(weights * density * special.ndtr((x - nodes) / noise)))


def _rule(edges: Array) -> tuple[Array, Array]:
    half = np.diff(edges)[:, None] / 2
    return edges[:-1, None] + half * (1 + _NODES), half * _WEIGHTS

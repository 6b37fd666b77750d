"""The trapezoid rule in up to three dimensions, on a lattice that adapts to the density.

The lattice starts as a ball, and spreads wherever the density is not negligible. Its step along an
axis is halved until the density's Fourier transform is almost 0 near the Nyquist frequency.
Integrals are then exact to about the square of its size there, and quantiles to a fraction of it.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from twinreg.common.types import Array

from ..exact.quadrature import log_sum_exp, with_neighbours
from ..marginals import Marginal
from .integral import Function, Integral, Weighted
from .laplace_approximation import NEGLIGIBLE, LogDensity, Peak

MAX_DIMENSIONS = 3
_FIRST_STEP = 0.7
_HIGH_FREQUENCIES = 1e-3
_MAX_NODES = 200_000
_BINS_PER_STEP = 32


class Lattice(Integral):
    """Nodes at v = basis·index. The first coordinates depend only on the first indices.

    Args:
        tilts: from x to the logarithms of further factors, as (point, factor), whose integrals
            against the density must be covered too.
    """

    method = "quadrature"

    def __init__(
        self, log_density: LogDensity, peak: Peak, tilts: Callable[[Array], Array]
    ) -> None:
        super().__init__(log_density, peak)
        size, radius = len(peak.mode), math.ceil(math.sqrt(2 * NEGLIGIBLE) / _FIRST_STEP) + 1
        self._tilts, self._basis = tilts, _FIRST_STEP * peak.root
        self._corner = np.full(size, -radius)
        self._values = np.full((2 * radius + 1,) * size, np.nan)
        wanted = ((np.indices(self._values.shape) - radius) ** 2).sum(axis=0) <= radius**2
        while True:
            kept = self._spread(wanted)
            if (axis := self._unresolved_axis()) is None or kept.sum() > _MAX_NODES / 2:
                break
            wanted = self._halve_step(axis, kept)
        self.v, values = self._v(kept), self._values[kept]
        self.weights = special.softmax(values)
        self.log_total = float(log_sum_exp(values) + np.log(np.diag(self._basis)).sum())

    def covers(self, other: Peak) -> bool:
        """Whether the nodes reach another mode."""
        return bool(other.distance(self.x).min() < 2)

    def _v(self, mask: np.ndarray) -> Array:
        return (np.argwhere(mask) + self._corner) @ self._basis.T

    def _spread(self, wanted: np.ndarray) -> np.ndarray:
        """Evaluate the `wanted` nodes, then outwards until the density is negligible.

        Gives the mask of the nodes at which it is not.
        """
        while True:
            new = wanted & np.isnan(self._values)
            self._values[new] = self.peak.log_density(self.log_density, self._v(new))
            kept = ~np.isnan(self._values)
            tilted = self._values[kept][:, None] + self._tilts(self.peak.x(self._v(kept)))
            kept[kept] = (tilted > tilted.max(axis=0) - NEGLIGIBLE).any(axis=1)
            ends = [
                kept.swapaxes(0, k).reshape(n, -1).any(axis=1) for k, n in enumerate(kept.shape)
            ]
            if (margins := 6 * np.array([(x[:2].any(), x[-2:].any()) for x in ends])).any():
                self._values = np.pad(self._values, margins, constant_values=np.nan)
                self._corner, kept = self._corner - margins[:, 0], np.pad(kept, margins)
            wanted = with_neighbours(kept)
            if not np.isnan(self._values[wanted]).any():
                return kept
            wanted = with_neighbours(with_neighbours(wanted))

    def _unresolved_axis(self) -> int | None:
        weights = np.nan_to_num(np.exp(self._values - np.nanmax(self._values)))
        spectrum = np.abs(np.fft.fftn(weights)) / weights.sum()
        content = [
            spectrum.compress(np.abs(np.fft.fftfreq(length)) > 0.45, axis).max()
            for axis, length in enumerate(weights.shape)
        ]
        return int(np.argmax(content)) if max(content) > _HIGH_FREQUENCIES else None

    def _halve_step(self, axis: int, kept: np.ndarray) -> np.ndarray:
        """Halve the step along one axis. Gives the mask of the nodes to evaluate next."""
        self._values = self._values.repeat(2, axis)
        self._values.swapaxes(0, axis)[1::2] = np.nan
        self._corner[axis] *= 2
        self._basis[:, axis] /= 2
        return with_neighbours(kept.repeat(2, axis))

    def marginal(self, function: Function, direction: Array, tail: float) -> Marginal:
        """The CDF is that of the band-limited density through the nodes."""
        step = np.abs(direction @ self._basis).max() / _BINS_PER_STEP
        bins, shares = np.divmod(np.arcsinh(np.sinh(self.v) @ direction) / step, 1)
        first, count = int(bins.min()), int(np.ptp(bins)) + 2
        places = np.append(bins, bins + 1).astype(int) - first
        mass = np.bincount(places, np.ravel(self.weights * [1 - shares, shares]))
        offsets = np.arange(1 - count, count) * (math.pi / _BINS_PER_STEP)
        cdf = np.convolve(mass, 0.5 + special.sici(offsets)[0] / math.pi, "valid")
        along = np.sinh(step * (first + np.arange(count))) / (direction @ direction)
        points = function(self.peak.mode + np.outer(along, direction))
        return Weighted(function(self.x), self.weights, points, np.maximum.accumulate(cdf), tail)

    def propose(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Uniform within a node's cell."""
        chosen = rng.choice(len(self.v), count, p=self.weights)
        within = rng.uniform(-0.5, 0.5, (count, len(self._basis))) @ self._basis.T
        return self.v[chosen] + within, np.log(self.weights[chosen])

"""The modes of a log density and its curvature there, which centre and scale an integrator."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from twinreg.common.types import Array

# From points as (point, coordinate) to their log densities, which are −inf outside the support.
type LogDensity = Callable[[Array], Array]

_MAX_STEPS = 100
_LONGEST_STEP = 2.0
_WIDEST_SD = 1.5
NEGLIGIBLE = 15.0  # A node or a mode is left out if its log weight is this far below the largest.


@dataclass(frozen=True, eq=False)
class Peak:
    """x = mode + sinh(v), where v is roughly N(0, root·rootᵀ).

    The coordinates are logarithms, whose densities have exponential tails. sinh shortens those, and
    leaves a narrow density as it is. `root` is lower triangular.
    """

    mode: Array
    root: Array

    @property
    def sd(self) -> Array:
        return np.linalg.norm(self.root, axis=1)

    def x(self, v: Array) -> Array:
        return self.mode + np.sinh(v.clip(-6, 6))

    def v(self, x: Array) -> Array:
        return np.arcsinh(x - self.mode)

    def log_jacobian(self, v: Array) -> Array:
        return np.log(np.cosh(v.clip(-6, 6))).sum(axis=1)

    def log_density(self, of_x: LogDensity, v: Array) -> Array:
        """The log density of v, from that of x."""
        return of_x(self.x(v)) + self.log_jacobian(v)

    def distance(self, x: Array) -> Array:
        """The Mahalanobis distance of each point from the mode."""
        return np.linalg.norm(np.linalg.solve(self.root, (x - self.mode).T), axis=0)


def find_peaks(
    log_density: LogDensity, starts: Iterable[Array], others: Callable[[Array], Iterable[Array]]
) -> list[Peak]:
    """The modes whose mass is not negligible, in order of decreasing mass.

    `others` gives further starts from the first mode. It is called until that stays the same.
    """
    masses, heaviest = dict[Peak, float](), None
    while True:
        for peak, height in (find_peak(log_density, start) for start in starts):
            if all(max(x.distance(peak.mode), peak.distance(x.mode)) > 2 for x in masses):
                masses[peak] = height + np.log(np.diag(peak.root)).sum()
        peaks = sorted(masses, key=masses.__getitem__, reverse=True)
        if peaks[0] is heaviest:
            return [peak for peak in peaks if masses[peak] >= masses[heaviest] - NEGLIGIBLE]
        heaviest = peaks[0]
        starts = others(heaviest.mode)


def find_peak(log_density: LogDensity, start: Array) -> tuple[Peak, float]:
    """Newton's method, by finite differences, to a fraction of an sd. Gives the height too."""
    size, x = len(start), start
    first, second = np.triu_indices(size, 1)
    axes = np.eye(size)
    stencil = np.vstack([np.zeros(size), axes, -axes, axes[first] + axes[second]])
    values, h = log_density(x + (1e-2 * stencil)), 1e-2
    step, root = np.zeros(size), np.eye(size)
    for _ in range(_MAX_STEPS):
        if not np.isfinite(values).all():
            break
        here, both = values[0], values[2 * size + 1 :]
        up, down = values[1 : 2 * size + 1].reshape(2, -1)
        gradient, curvature = (up - down) / (2 * h), np.diag(2 * here - up - down)
        curvature[first, second] = curvature[second, first] = up[first] + up[second] - here - both
        precisions, directions = np.linalg.eigh(curvature / h**2)
        # Where the density is flat or convex, the step still has to climb.
        cov = directions / np.maximum(np.abs(precisions), _WIDEST_SD**-2) @ directions.T
        step, root = cov @ gradient, np.linalg.cholesky(cov)
        length = np.abs(step).max()
        if step @ gradient < 0.01 or (length < 0.03 and step @ gradient < 4):
            return Peak(x + step, root), float(here)
        step *= min(1.0, _LONGEST_STEP / length)
        for _ in range(12):
            if (tried := log_density(x + step + h * stencil))[0] > here:
                break
            step /= 3
        else:
            break
        x, values = x + step, tried
    return Peak(x, root), float(values[0])

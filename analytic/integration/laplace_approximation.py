"""The mode and curvature of a log density, which tell an integrator where to look."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twinreg.common.types import Array

# From points as (point, coordinate) to their log densities, which are −inf outside the support.
type LogDensity = Callable[[Array], Array]

_MAX_STEPS = 100
_LONGEST_STEP = 2.0
_WIDEST_SD = 1.5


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

    def log_density(self, of_x: LogDensity, v: Array) -> Array:
        """The density of v."""
        return of_x(self.x(v)) + np.log(np.cosh(v.clip(-6, 6))).sum(axis=1)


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
        here, (up, down), both = (
            values[0],
            values[1 : 2 * size + 1].reshape(2, -1),
            values[2 * size + 1 :],
        )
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

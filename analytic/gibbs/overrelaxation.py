"""Over-relaxation, which makes successive draws negatively correlated.

The step z ← αz + √(1 − α²)·e leaves a standard normal z as it is, for any |α| < 1 (Adler). That
serves the Gaussian x given v. A scale takes the step in the normal score of a distribution that was
fitted in the warm-up, and a Metropolis test corrects for the misfit.
"""

import math

import numpy as np
from scipy import special

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

# α. A mean then needs a third of the draws that it would if they were independent, and a variance
# 5/3 as many. Tail probabilities need about the same.
RELAXATION = -0.5
# Further out, a step might overflow. Slice sampling covers those tails.
_MAX_SCORE = 6.0
_BENDS = np.linspace(-0.5, 0.5, 50)  # Without 0.


def fit_reference(draws: Array) -> tuple[float, float, float]:
    """(a, b, λ) of the shifted lognormal a + b·exp(λz) whose Q–Q plot is straightest."""
    ordered = np.sort(draws, axis=None)
    shapes = np.exp(np.outer(_BENDS, special.ndtri((np.arange(draws.size) + 0.5) / draws.size)))
    means, sds = shapes.mean(axis=1), shapes.std(axis=1)
    covariances = shapes @ (ordered - ordered.mean()) / draws.size
    best = np.abs(covariances / sds).argmax()
    slope = covariances[best] / sds[best] ** 2
    return ordered.mean() - slope * means[best], slope, _BENDS[best]


@kernel(forceinline=True)
def relax(z: float, alpha: float, rng: np.random.Generator) -> float:
    return alpha * z + np.sqrt(1 - alpha * alpha) * rng.standard_normal()


@kernel
def propose(
    value: float, references: Array, which: int, alpha: float, rng: np.random.Generator
) -> tuple[float, float]:
    """A step from `value`, and the log of the reference's density before it over that after."""
    slope, bend = references[which, 1], references[which, 2]
    shape = (value - references[which, 0]) / slope
    z = np.log(shape) / bend if shape > 0 else math.inf
    moved = relax(z, alpha, rng)
    if not max(abs(z), abs(moved)) < _MAX_SCORE:
        return 0.0, -math.inf
    return slope * (np.exp(bend * moved) - shape), (moved - z) * (bend + (moved + z) / 2)

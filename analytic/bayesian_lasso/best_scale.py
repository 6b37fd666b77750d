"""The scale that maximises the evidence: found with EP, then rid of EP's bias by sampling."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from twinreg.common.progress import progress
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.priors.laplace import Laplace

from ..solution import no_best_scale
from .evidence import affordable
from .expectation_propagation import Propagated, batch_size, propagate
from .orthants import exact
from .reduced import Reduced

# A peak must stand this far above the limits at 0 and ∞ to be told from them.
_MIN_GAIN = 1e-4
_STEP = 1.0
_FURTHEST = 40
_NEGLIGIBLE = 14.0
_WORTH_THREADS = 4000
# Rules for log σ, in its own sd: Gauss and Hermite's where it is nearly normal, else a trapezoid
# on sinh(u), which reaches along a long tail.
_MANY_ROWS = 100
_HERMITE, _STEPS = special.roots_hermitenorm(5), 0.35 * np.arange(-11, 12)
_NORMAL_RULE = _HERMITE[0], _HERMITE[1] * np.exp(_HERMITE[0] ** 2 / 2)
_TAILED_RULE = np.sinh(_STEPS), 0.35 * np.cosh(_STEPS)


def maximise_evidence(reduced: Reduced) -> float:
    """Scan log τ between the data's landmarks and on while the evidence rises, then climb."""
    if not (reduced.A.any() and reduced.z.any()):
        raise no_best_scale("0", Laplace)
    solvable = exact(reduced) is not None
    with progress("Maximising the evidence") as done:
        profile = _Profile(reduced)

        def height(log_scale: float) -> float:
            done(1)
            if not solvable:
                return float(special.logsumexp(profile.at(log_scale)[1]))
            at = replace(reduced, problem=reduced.problem.given(scale=math.exp(log_scale)))
            return exact(at).log_evidence  # type: ignore[union-attr]

        grid, heights = _scan(reduced, height)
        inner = heights[1:-1]
        peaks = (inner >= heights[:-2]) & (inner >= heights[2:])
        peaks &= (inner - np.minimum(heights[:-2], heights[2:])) > _MIN_GAIN / 10
        climbs = [_climb(height, at, 1e-6 if solvable else 3e-4) for at in grid[1:-1][peaks]]
        top, best = max(climbs, default=(-math.inf, 0.0))
        if top < max(heights[0], heights[-1]) + _MIN_GAIN:
            raise no_best_scale("0" if heights[0] >= heights[-1] else "∞", Laplace)
        if not solvable:
            bend = (2 * top - height(best - 0.1) - height(best + 0.1)) / 0.1**2
            reach = 1 / math.sqrt(max(bend, 4.0))
            slope = (profile.bias(best - reach) - profile.bias(best + reach)) / (2 * reach)
            best += np.clip(slope / max(bend, _MIN_GAIN), -reach, reach)
    return math.exp(best)


def _scan(reduced: Reduced, height: Callable[[float], float]) -> tuple[Array, Array]:
    small = reduced.extreme_sigmas[0]
    ends = np.array([0.1 * small / reduced.lengths.min(), 3 * np.abs(reduced.least_squares).sum()])
    if reduced.relative:
        ends /= small
    low, high = np.sort(np.log(ends))
    grid = list(np.arange(low - _STEP, high + 2 * _STEP, _STEP))
    heights = [height(at) for at in grid]
    for outward in (_STEP, -_STEP):
        for _ in range(_FURTHEST):
            if heights[-1] < heights[-2] + _MIN_GAIN / 10:
                break
            grid.append(grid[-1] + outward)
            heights.append(height(grid[-1]))
        grid.reverse()
        heights.reverse()
    return np.array(grid), np.array(heights)


def _climb(height: Callable[[float], float], start: float, tolerance: float) -> tuple[float, float]:
    top = optimize.minimize_scalar(
        lambda step: -height(start + step), bounds=(-_STEP, _STEP), options={"xatol": tolerance}
    )
    return -top.fun, start + top.x


class _Profile:
    """EP's p(y | τ), by quadrature on log σ, from where it lay at the nearest τ seen."""

    def __init__(self, reduced: Reduced) -> None:
        self.reduced, self.size = reduced, batch_size(reduced)
        self.rule = _NORMAL_RULE if reduced.problem.residual_df >= _MANY_ROWS else _TAILED_RULE
        self.places: dict[float, tuple[float, float]] = {}

    def at(self, log_scale: float) -> tuple[Propagated, Array]:
        """The nodes, and the log of each one's share of the evidence."""
        extremes = np.log(self.reduced.extreme_sigmas)
        if not self.reduced.unknown[0]:
            return self._nodes(extremes[:1], log_scale)
        nearest = min(self.places, key=lambda other: abs(other - log_scale), default=math.inf)
        centre, width = self.places.get(
            nearest, (extremes[1], 1 / math.sqrt(self.reduced.rows + 1))
        )
        # σ may have a second mode where least squares puts it, so that is looked at too.
        for attempt in range(_FURTHEST):
            logs = centre + width * self.rule[0]
            probes = np.append(logs, extremes[: 2 * (attempt == 0)])
            fit, values = self._nodes(probes, log_scale)
            best, values = values.argmax(), values[: len(logs)]
            if not 0 < best < len(logs) - 1:
                centre, width = probes[best], min(3 * width, 0.5) if best < len(logs) else width
                continue
            near = slice(best - 1, best + 2)
            bend, slope, _ = np.polyfit((logs[near] - logs[best]) / width, values[near], 2)
            peak = logs[best] - width * slope / (2 * bend)
            # The nodes must resolve the peak, and reach to where there is no mass.
            reach = np.abs(logs - peak)[values > values[best] - _NEGLIGIBLE].max()
            wanted = min(max(width / math.sqrt(-2 * bend), reach / 14), 1.0)
            if abs(peak - centre) < 0.5 * width and 0.8 < wanted / width < 1.25:
                break
            centre, width = peak, wanted
        self.places[log_scale] = centre, width
        return fit, values + np.log(width * self.rule[1])

    def _nodes(self, log_sigmas: Array, log_scale: float) -> tuple[Propagated, Array]:
        reduced, logs = self.reduced, np.column_stack(np.broadcast_arrays(log_sigmas, log_scale))
        size = self.size if reduced.A.size < _WORTH_THREADS else min(self.size, 3)
        parts = np.array_split(reduced.points(logs), -(-len(logs) // size))
        guess = np.zeros(reduced.A.shape[1])
        fit = Propagated.join(in_parallel(lambda at: propagate(reduced, at, guess, 2e-3), parts))
        return fit, fit.log_likelihood + reduced.log_prior(logs)

    def bias(self, log_scale: float) -> float:
        """EP's log evidence less the true one. The noise is the same at every τ, and so cancels."""
        fit, shares = self.at(log_scale)
        count = affordable(self.reduced, 1)
        nodes = np.searchsorted(
            np.cumsum(special.softmax(shares)), (np.arange(count) + 0.5) / count
        )

        def log_ratios(start: int) -> Array:
            some = fit[nodes[start : start + self.size]]
            return some.log_estimates(np.random.default_rng(start)) - some.log_likelihood

        ratios = np.concatenate(in_parallel(log_ratios, range(0, count, self.size)))
        return math.log(count) - float(special.logsumexp(ratios))

"""The τ that maximises the evidence, by expectation propagation (EP) with a bias correction."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from twinreg.common.progress import progress
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.priors.laplace import Laplace

from ..gibbs.reduced import Reduced
from ..solution import no_best_scale
from .evidence import max_samples
from .expectation_propagation import EPApproximation, batch_size, propagate
from .orthants import exact

# A maximum counts only if its log evidence exceeds the limits at 0 and ∞ by this much.
_MIN_GAIN = 1e-4
_STEP = 1.0
_MAX_STEPS = 40
_NEGLIGIBLE = 14.0
_MIN_THREADED_CELLS = 4000
# Quadrature rules for standardised log σ: Gauss–Hermite where it is nearly normal, and otherwise
# the trapezoid rule on sinh(u), which covers a long tail.
_MANY_ROWS = 100
_HERMITE, _STEPS = special.roots_hermitenorm(5), 0.35 * np.arange(-11, 12)
_NORMAL_RULE = _HERMITE[0], _HERMITE[1] * np.exp(_HERMITE[0] ** 2 / 2)
_TAILED_RULE = np.sinh(_STEPS), 0.35 * np.cosh(_STEPS)


def maximise_evidence(reduced: Reduced) -> float:
    """argmax over τ of p(y | τ). Every local maximum on a grid of log τ is refined."""
    if not (reduced.A.any() and reduced.z.any()):
        raise no_best_scale("0", Laplace)
    has_exact = exact(reduced) is not None
    with progress("Maximising the evidence") as done:
        evidence = _EvidenceGivenScale(reduced)

        def log_evidence(log_scale: float) -> float:
            done(1)
            if not has_exact:
                return float(special.logsumexp(evidence.at(log_scale)[1]))
            at = replace(reduced, problem=reduced.problem.given(scale=math.exp(log_scale)))
            return exact(at).log_evidence  # type: ignore[union-attr]

        grid, log_evidences = _scan(reduced, log_evidence)
        inner = log_evidences[1:-1]
        peaks = (inner >= log_evidences[:-2]) & (inner >= log_evidences[2:])
        peaks &= (inner - np.minimum(log_evidences[:-2], log_evidences[2:])) > _MIN_GAIN / 10
        maxima = [
            _refine(log_evidence, at, 1e-6 if has_exact else 3e-4) for at in grid[1:-1][peaks]
        ]
        top, best = max(maxima, default=(-math.inf, 0.0))
        if top < max(log_evidences[0], log_evidences[-1]) + _MIN_GAIN:
            raise no_best_scale("0" if log_evidences[0] >= log_evidences[-1] else "∞", Laplace)
        if not has_exact:  # One bounded Newton step on EP's log evidence less its bias.
            curvature = (2 * top - log_evidence(best - 0.1) - log_evidence(best + 0.1)) / 0.1**2
            radius = 1 / math.sqrt(max(curvature, 4.0))
            slope = (evidence.bias(best - radius) - evidence.bias(best + radius)) / (2 * radius)
            best += np.clip(slope / max(curvature, _MIN_GAIN), -radius, radius)
    return math.exp(best)


def _scan(reduced: Reduced, log_evidence: Callable[[float], float]) -> tuple[Array, Array]:
    """A grid of log τ over the range that the data suggest, extended while the evidence rises."""
    small = reduced.extreme_sigmas[0]
    ends = np.array([0.1 * small / reduced.lengths.min(), 3 * np.abs(reduced.least_squares).sum()])
    if reduced.relative:
        ends /= small
    low, high = np.sort(np.log(ends))
    grid = list(np.arange(low - _STEP, high + 2 * _STEP, _STEP))
    log_evidences = [log_evidence(at) for at in grid]
    for outward in (_STEP, -_STEP):
        for _ in range(_MAX_STEPS):
            if log_evidences[-1] < log_evidences[-2] + _MIN_GAIN / 10:
                break
            grid.append(grid[-1] + outward)
            log_evidences.append(log_evidence(grid[-1]))
        grid.reverse()
        log_evidences.reverse()
    return np.array(grid), np.array(log_evidences)


def _refine(
    log_evidence: Callable[[float], float], start: float, tolerance: float
) -> tuple[float, float]:
    """The maximum within one grid step of `start`, and where it is."""
    top = optimize.minimize_scalar(
        lambda step: -log_evidence(start + step),
        bounds=(-_STEP, _STEP),
        options={"xatol": tolerance},
    )
    return -top.fun, start + top.x


class _EvidenceGivenScale:
    """EP's p(y | τ), by adaptive quadrature on log σ, warm-started from the nearest earlier τ."""

    def __init__(self, reduced: Reduced) -> None:
        self.reduced, self.size = reduced, batch_size(reduced)
        self.rule = _NORMAL_RULE if reduced.problem.residual_df >= _MANY_ROWS else _TAILED_RULE
        self.centre_and_width: dict[float, tuple[float, float]] = {}

    def at(self, log_scale: float) -> tuple[EPApproximation, Array]:
        """EP at each node, and the log of each node's term in the evidence."""
        extremes = np.log(self.reduced.extreme_sigmas)
        if not self.reduced.unknown[0]:
            return self._nodes(extremes[:1], log_scale)
        nearest = min(
            self.centre_and_width, key=lambda other: abs(other - log_scale), default=math.inf
        )
        centre, width = self.centre_and_width.get(
            nearest, (extremes[1], 1 / math.sqrt(self.reduced.df + 1))
        )
        # σ may have a second mode where least squares puts it, so that is tried too.
        for attempt in range(_MAX_STEPS):
            logs = centre + width * self.rule[0]
            probes = np.append(logs, extremes[: 2 * (attempt == 0)])
            fit, values = self._nodes(probes, log_scale)
            best, values = values.argmax(), values[: len(logs)]
            if not 0 < best < len(logs) - 1:
                centre, width = probes[best], min(3 * width, 0.5) if best < len(logs) else width
                continue
            near = slice(best - 1, best + 2)
            curvature, slope, _ = np.polyfit((logs[near] - logs[best]) / width, values[near], 2)
            peak = logs[best] - width * slope / (2 * curvature)
            # The nodes must resolve the peak and cover all the mass.
            radius = np.abs(logs - peak)[values > values[best] - _NEGLIGIBLE].max()
            wanted = min(max(width / math.sqrt(-2 * curvature), radius / 14), 1.0)
            if abs(peak - centre) < 0.5 * width and 0.8 < wanted / width < 1.25:
                break
            centre, width = peak, wanted
        self.centre_and_width[log_scale] = centre, width
        return fit, values + np.log(width * self.rule[1])

    def _nodes(self, log_sigmas: Array, log_scale: float) -> tuple[EPApproximation, Array]:
        reduced, logs = self.reduced, np.column_stack(np.broadcast_arrays(log_sigmas, log_scale))
        size = self.size if reduced.A.size < _MIN_THREADED_CELLS else min(self.size, 3)
        parts = np.array_split(reduced.points(logs), -(-len(logs) // size))
        guess = np.zeros(reduced.A.shape[1])
        fit = EPApproximation.join(
            in_parallel(lambda at: propagate(reduced, at, guess, 2e-3), parts)
        )
        return fit, fit.log_likelihood + reduced.log_prior(logs)

    def bias(self, log_scale: float) -> float:
        """EP's log evidence minus the true one. Common random numbers make it smooth in τ."""
        fit, log_terms = self.at(log_scale)
        count = max_samples(self.reduced, 1)
        nodes = np.searchsorted(
            np.cumsum(special.softmax(log_terms)), (np.arange(count) + 0.5) / count
        )

        def log_ratios(start: int) -> Array:
            some = fit[nodes[start : start + self.size]]
            return some.log_estimates(np.random.default_rng(start)) - some.log_likelihood

        ratios = np.concatenate(in_parallel(log_ratios, range(0, count, self.size)))
        return math.log(count) - float(special.logsumexp(ratios))

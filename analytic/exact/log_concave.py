"""Quadrature nodes and exact draws for many log-concave densities at once."""

from collections.abc import Callable

import numpy as np

from twinreg.common.types import Array

from .quadrature import DROP, log_series

_MAX_NODES = 1200


class LogConcave:
    """J densities on the line. `log_density` maps a (J, any) array of points to their values."""

    def __init__(self, log_density: Callable[[Array], Array], low: Array, high: Array) -> None:
        """Find each mode, which lies between `low` and `high`, by repeated grid refinement."""
        self.log_density = log_density
        fractions = np.linspace(0, 1, 13)
        each = np.arange(len(low))
        for _ in range(20):
            points = low[:, None] + (high - low)[:, None] * fractions
            values = log_density(points)
            best = np.clip(values.argmax(axis=1), 1, len(fractions) - 2)
            self.mode, self.peak = points[each, best], values[each, best]
            left, right = values[each, best - 1], values[each, best + 1]
            # The true peak is within `peak_error` of this one.
            self.peak_error = np.maximum(np.abs(self.peak - left), np.abs(self.peak - right))
            unresolved = self.peak_error > 0.02 + 1e-14 * np.abs(self.peak)
            if not unresolved.any():
                break
            low = np.where(unresolved, points[each, best - 1], low)
            high = np.where(unresolved, points[each, best + 1], high)
        self._spacing = (high - low) / (len(fractions) - 1)

    def _distance_to_drop(self, side: int, drop: float, tilt: float = 0.0) -> Array:
        """How far from the mode density · e^(tilt·s) has fallen by `drop`, to within 26%."""
        spacing = np.minimum(self._spacing, 0.1)[:, None]
        distances = np.minimum(spacing * 2 ** (np.arange(1, 37) / 3), 150.0)
        values = self.log_density(self.mode[:, None] + side * distances) + tilt * side * distances
        fallen = values < self.peak[:, None] - drop
        fallen[:, -1] = True
        return distances[np.arange(len(fallen)), fallen.argmax(axis=1)]

    def nodes(self, tilt: float) -> tuple[Array, Array]:
        """(J, S) points and log trapezoid weights, which also cover density · e^(tilt·s)."""
        left, right = self._distance_to_drop(-1, DROP), self._distance_to_drop(1, DROP, tilt)
        step = np.minimum(
            0.18, 0.5 * np.minimum(self._distance_to_drop(-1, 0.5), self._distance_to_drop(1, 0.5))
        )
        count = int(min(np.ceil((left + right) / step).max(), _MAX_NODES))
        step = (left + right) / count
        points = (self.mode - left)[:, None] + step[:, None] * np.arange(count + 1)
        values = self.log_density(points) + np.log(step)[:, None]
        values[:, -1] += log_series(values[:, -2] - values[:, -1] - tilt * step)
        return points, values

    def draw(self, rng: np.random.Generator) -> Array:
        """One draw from each, by rejection from a flat envelope with exponential tails."""
        ends = np.column_stack([-self._distance_to_drop(-1, 1.0), self._distance_to_drop(1, 1.0)])
        top = self.peak + self.peak_error
        fall = self.peak[:, None] - self.log_density(self.mode[:, None] + ends)
        decay = ends / fall
        sides = np.abs(decay) * np.exp(-fall)
        masses = np.column_stack([sides, ends[:, 1] - ends[:, 0]]).cumsum(axis=1)
        each = np.arange(len(top))
        drawn = np.full(len(top), np.nan)
        while (pending := np.isnan(drawn)).any():
            piece = (rng.random(len(top))[:, None] * masses[:, 2:] > masses).sum(axis=1)
            side, depth = np.minimum(piece, 1), rng.exponential(size=len(top))
            outside = ends[each, side] + decay[each, side] * depth
            point = self.mode + np.where(piece < 2, outside, rng.uniform(*ends.T))
            envelope = top - np.where(piece < 2, fall[each, side] + depth, 0)
            excess = envelope - self.log_density(point[:, None])[:, 0]
            drawn = np.where(pending & (excess < rng.exponential(size=len(top))), point, drawn)
        return drawn

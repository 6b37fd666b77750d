"""Two correlated columns: along any line the density is Gaussian in at most three pieces."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from twinreg.common.types import Array

from .panels import DROP, Panels
from .two_piece import TwoPiece

_NODES, _WEIGHTS = legendre.leggauss(32)


class Pair:
    """The density ∝ exp(−‖z − Ax‖²/2 − ‖x‖₁), for an invertible 2 × 2 A.

    It is written in d = x − mode, so that large constant terms cost no precision.
    """

    method = "quadrature"

    def __init__(self, A: Array, z: Array) -> None:
        self._A, self._mode = A, _mode(A, z)
        residual = z - A @ self._mode
        self._slope = residual @ A
        self._widths = 1 / (1 + np.linalg.norm(A, axis=0))
        self._marginals = first, second = [self._marginal(axis) for axis in np.eye(2)]
        self.sd = np.sqrt([first.variance, second.variance])
        log_peak = -residual @ residual / 2 - np.abs(self._mode).sum() - math.log(4)
        self.log_mass = float(log_peak + first.log_mass)

        given, first_deviation = self._second_given(first.nodes), first.nodes - first.mean
        # Not second.mean: under strong correlation, its error would not match the first's.
        self.mean = np.array([self._mode[0] + first.mean, np.sum(first.weights * given.mean)])
        second_deviation = given.mean - self.mean[1]
        slope = np.sum(first.weights * first_deviation * second_deviation) / first.variance
        rest = np.sum(
            first.weights * (given.variance + (second_deviation - slope * first_deviation) ** 2)
        )
        self._root = np.array([[self.sd[0], 0.0], [slope * self.sd[0], math.sqrt(rest)]])

    def covariance_root(self, loadings: Array) -> Array:
        return loadings @ self._root

    @property
    def above_zero(self) -> Array:
        return 1 - np.array([m.cdf(-at) for m, at in zip(self._marginals, self._mode, strict=True)])

    def quantiles(self, levels: Array) -> Array:
        return self._mode + np.column_stack(
            [marginal.quantile(levels) for marginal in self._marginals]
        )

    def transform(self, levels: Array) -> Array:
        """Independent draws, from uniform ones."""
        first = self._marginals[0].quantile(levels[:, 0])
        second = self._second_given(first).quantile(levels[:, 1])
        return np.column_stack([self._mode[0] + first, second])

    def centred_cdf(self, loading: Array, noise: float) -> Callable[[float], float]:
        """The CDF of loadingᵀ(x − mean) + noise·e, which has variance 1."""
        if not loading.any():
            return special.ndtr
        marginal = self._marginal(loading)
        return lambda x: marginal.cdf_with_noise(x + marginal.mean, noise)

    def _second_given(self, first: Array) -> TwoPiece:
        """The distribution of x₂ given d₁."""
        one, two = self._A.T
        centre = self._mode[1] + (self._slope[1] - first * (one @ two)) / (two @ two)
        return TwoPiece(centre, np.full_like(centre, 1 / np.linalg.norm(two)))

    def _log_density(self, d: Array) -> Array:
        outward = d * np.where(self._mode < 0, -1, 1)
        penalty = np.maximum(outward, -outward - 2 * np.abs(self._mode))
        return d @ self._slope - np.sum((d @ self._A.T) ** 2 / 2 + penalty, axis=-1)

    def _marginal(self, loading: Array) -> Panels:
        """The density of u = loadingᵀd, on the lines d = u·across + t·along."""
        extent = np.abs(loading) * self._widths
        axis = extent.argmax()
        across, along = np.eye(2)[axis] / loading[axis], np.array([-loading[1], loading[0]])
        moving = along != 0
        curvature = np.sum((self._A @ along) ** 2)
        coupling = (self._A @ along) @ (self._A @ across)

        def log_density(u: Array) -> Array:
            start = u[:, None] * across
            kinks = -(self._mode + start)[:, moving] / along[moving]
            ends = np.pad(np.sort(kinks), ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
            low, high = ends[:, :-1], ends[:, 1:]
            signs = np.where(low[:, :, None] >= kinks[:, None], 1.0, -1.0)
            slope = self._slope @ along - coupling * u[:, None] - signs @ np.abs(along[moving])
            peak = np.clip(slope / curvature, low, high)
            rate = np.abs(slope - curvature * peak)
            mass = _gaussian_integral(rate, curvature, peak - low)
            mass += _gaussian_integral(rate, curvature, high - peak)
            log_peaks = self._log_density(start[:, None] + peak[:, :, None] * along)
            return special.logsumexp(log_peaks, b=mass, axis=1)

        return Panels(log_density, extent[axis], -float(loading @ self._mode))


def _gaussian_integral(rate: Array, curvature: float, length: Array) -> Array:
    """∫ exp(−rate·t − curvature·t²/2) from 0 to `length`. A difference of erfs would cancel."""
    half = np.minimum(length, 2 * DROP / (rate + np.sqrt(rate**2 + 2 * DROP * curvature))) / 2
    t = half[..., None] * (1 + _NODES)
    return half * (np.exp(-t * (rate[..., None] + curvature * t / 2)) @ _WEIGHTS)


def _mode(A: Array, z: Array) -> Array:
    """The lasso solution: of all sign patterns, the one that best meets the KKT conditions."""
    candidates: list[tuple[float, int, Array]] = []
    for signs in map(np.array, product((0.0, 1.0, -1.0), repeat=2)):
        x, free = np.zeros(2), signs != 0
        basis, triangle = np.linalg.qr(A[:, free])
        x[free] = np.linalg.solve(triangle, z @ basis - np.linalg.solve(triangle.T, signs[free]))
        if (np.sign(x) == signs).all():
            gradient = np.abs((z - A @ x) @ A)[~free]
            candidates.append((max(gradient.max(initial=0.0), 1.0), len(candidates), x))
    return min(candidates)[-1]

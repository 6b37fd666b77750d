"""The flat or Gaussian posterior from the raw rows, with its algebra in 150 digits.

It shares no algebra with twinreg: the normal equations and an eigendecomposition in mpmath,
then a uniform grid over whichever of log σ and log τ are unknown.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import mpmath
import numpy as np
from scipy import special

import twinreg as tr
from twinreg.common.types import Array

mp = mpmath.mp.clone()
mp.dps = 150
_exactly = np.frompyfunc(mp.mpf, 1, 1)
FLAT, JEFFREYS = tr.Flat(), tr.Jeffreys()


class Grid(NamedTuple):
    sigma: Array
    scale: Array
    weights: Array
    log_integral: float


def _apply(function: Callable[[Any], Any], A: np.ndarray) -> np.ndarray:
    return np.array(function(mp.matrix(A.tolist())).tolist(), object) if A.size else A


def _gram(X: Array, y: Array, w: Array, copies: int) -> np.ndarray:
    """Of the weighted [1, X, y]."""
    A = _exactly(np.column_stack([np.ones(len(y)), X, y]))
    return (A.T * _exactly(w)) @ A * copies


def _prior(gram: np.ndarray, n: int, prior: Any, sigma: Any, intercept: Any) -> tuple[Any, ...]:
    """The documented meaning of the arguments: mean, which are flat, root of the rest, and τ."""
    p = len(gram) - 2
    scatter = (
        gram[1:, 1:] - (intercept is not None) * np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0]
    )
    mean, flat, root, scale = np.zeros(p), np.full(p, prior == FLAT), _exactly(np.eye(p)), 1.0
    if prior == tr.Normal.weak():
        total = scatter[p, p] + (0 if isinstance(sigma, tr.ScalePrior) else n * mp.mpf(sigma) ** 2)
        root = _apply(mp.cholesky, scatter[:p, :p] / total)
        root = _apply(mp.inverse, root).T
    elif prior != FLAT:
        mean = mean + prior.mean
        if isinstance(prior.sd, tuple):
            flat = np.isinf(prior.sd)
            root = root * np.where(flat, 1, prior.sd)
        else:
            scale = prior.sd
        if prior.standardize:
            root = root / np.array([mp.sqrt(square / n) for square in np.diag(scatter)[:p]])
    if intercept is not None:
        normal = isinstance(intercept, tr.Normal)
        mean, flat = np.append(intercept.mean if normal else 0, mean), np.append(not normal, flat)
        root = np.pad(root, (1, 0))
        root[0, 0] = mp.mpf(intercept.sd) / scale if normal else 1
    return _exactly(mean), flat, root[np.ix_(~flat, ~flat)], scale


class Exact:
    """The posterior given `copies` of each row. `held` is the (X, y, w) that the prior reads."""

    def __init__(
        self,
        X: Array,
        y: Array,
        weights: Array | None = None,
        prior: Any = FLAT,
        sigma: Any = JEFFREYS,
        intercept: Any = FLAT,
        copies: int = 1,
        held: tuple[Array, Array, Array] | None = None,
    ) -> None:
        w = np.ones(len(y)) if weights is None else weights
        gram, n = _gram(X, y, w, copies), len(y) * copies
        read = (gram, n) if held is None else (_gram(*held, 1), len(held[1]))
        mean, flat, root, scale = _prior(*read, prior, sigma, intercept)
        self._priors = sigma, scale
        self._relative = getattr(intercept if prior == FLAT else prior, "relative", False)
        self._first = int(intercept is None)
        G, b = gram[self._first : -1, self._first : -1], gram[self._first : -1, -1]
        total, b = gram[-1, -1] - 2 * mean @ b + mean @ G @ mean, b - G @ mean

        self._flat_cov = np.zeros(G.shape, object)
        self._flat_cov[np.ix_(flat, flat)] = _apply(mp.inverse, G[np.ix_(flat, flat)])
        self._offset = mean + self._flat_cov @ b
        basis = (np.eye(len(G), dtype=int) - self._flat_cov @ G)[:, ~flat] @ root
        squares = np.zeros(0, object)
        if basis.size:
            values, vectors = mp.eigsy(mp.matrix((basis.T @ G @ basis).tolist()))
            squares, basis = np.array(list(values)), basis @ np.array(vectors.tolist())
        seen = squares > 1e-110 * max(squares, default=0)
        self._basis, pull = basis, b @ basis * seen
        rss = total - b @ self._flat_cov @ b - sum(pull[seen] ** 2 / squares[seen])
        self._residual_df = n - int(flat.sum() + seen.sum())
        self._rss = float(rss) if rss > 1e-110 * total else 0.0
        self._squares, self._pull = (squares * seen).astype(float), pull.astype(float)

        log_det = mp.log(mp.det(mp.matrix(G[np.ix_(flat, flat)].tolist()))) if flat.any() else 0
        constant = copies * np.log(w).sum() - (n - flat.sum()) * np.log(2 * np.pi) - float(log_det)
        self._constant = constant / 2

    def log_joint(self, s: Array, t: Array) -> tuple[Array, float]:
        """Of log σ and log τ: a part that varies, and a constant that could swamp it."""
        value, constant = -self._residual_df * s, 0.0
        if self._rss:
            best = np.log(self._rss / self._residual_df) / 2
            value = -self._residual_df * (s - best + np.expm1(2 * (best - s)) / 2)
            constant = -self._residual_df * (best + 0.5)
        if len(s) == 1:
            value, constant = 0 * value, constant + value[0, 0]
        for square, pull in zip(self._squares, self._pull, strict=True):
            if square:
                variance = np.exp(2 * s) + square * np.exp(2 * (t + self._relative * s))
                value = value - (np.log(variance) + pull**2 / square / variance) / 2
        for prior, at in zip(self._priors, (s, t), strict=True):
            if isinstance(prior, tr.ScalePrior):
                value = value + prior.log_density_of_log(at)
        return value + 0 * (s + t), constant

    @cached_property
    def _grid(self) -> Grid:
        """Shrink a box around the mass and the second moments, and fill it finely."""
        unknown = [isinstance(prior, tr.ScalePrior) for prior in self._priors]
        box = [
            (-80.0, 80.0) if free else (np.log(prior),) * 2
            for prior, free in zip(self._priors, unknown, strict=True)
        ]
        for count in [101] * 6 + [501] if all(unknown) else [2001] * 4:
            axes = [np.linspace(*ends, count if ends[0] < ends[1] else 1) for ends in box]
            s, t = np.meshgrid(*axes, indexing="ij")
            values, constant = self.log_joint(s, t)
            tilted = [values + tilt for tilt in (0, 2 * s, 2 * (t + self._relative * s))]
            held = np.any([part >= part.max() - 35 for part in tilted], axis=0)
            box = [
                (axis[max(at.min() - 2, 0)], axis[min(at.max() + 2, len(axis) - 1)])
                for axis, at in zip(axes, np.nonzero(held), strict=True)
            ]
        cell = np.prod([np.ptp(axis) / (len(axis) - 1) for axis in axes if len(axis) > 1])
        total = special.logsumexp(values[held]) + np.log(cell) + constant
        return Grid(np.exp(s[held]), np.exp(t[held]), special.softmax(values[held]), total)

    @property
    def log_evidence(self) -> float:
        return self._constant + self._grid.log_integral

    def _moments(self, values: Array) -> tuple[float, float]:
        mean = self._grid.weights @ values
        return mean, np.sqrt(self._grid.weights @ (values - mean) ** 2)

    @property
    def sigma(self) -> tuple[float, float]:
        """The mean and sd."""
        return self._moments(self._grid.sigma)

    @property
    def scale(self) -> tuple[float, float]:
        return self._moments(self._grid.scale)

    def combinations(self, rows: Array) -> tuple[Array, Array]:
        """The means and sds of rows · coefficients."""
        rows = _exactly(rows)
        loadings = rows @ self._basis
        sigma, scale, weights, _ = self._grid
        shares = 1 / (self._squares + ((1 if self._relative else sigma) / scale)[:, None] ** 2)
        given, noise = self._pull * shares, weights * sigma**2
        centre = given[weights.argmax()] + weights @ (given - given[weights.argmax()])
        between = weights @ ((given - centre) @ loadings.T.astype(float)) ** 2
        of_flat = np.diag(rows @ self._flat_cov @ rows.T) * noise.sum()
        within = loadings**2 @ (noise @ shares) + of_flat
        mean = rows @ self._offset + loadings @ centre
        return mean.astype(float), np.sqrt(within.astype(float) + between)

    @property
    def coefficients(self) -> tuple[Array, Array]:
        return self.combinations(np.eye(len(self._offset)))

    def line(self, X: Array) -> tuple[Array, Array]:
        return self.combinations(np.column_stack([np.ones(len(X)), X])[:, self._first :])

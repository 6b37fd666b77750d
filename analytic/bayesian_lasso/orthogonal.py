"""Orthogonal columns make the coefficients independent, each a TwoPiece."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from twinreg.common.types import Array

from ..gibbs.reduced import FLAT_WIDTH
from .two_piece import TwoPiece

# A log-concave density has under e⁻³¹ of its mass further than this many sd from its mean.
_MAX_SDS = 32.0
_MAX_FREQUENCIES = 1 << 18
_BLOCK_CELLS = 1 << 18


class Orthogonal:
    """The density ∝ exp(−‖A(x − fit)‖²/2 − ‖x‖₁), for A with orthogonal columns."""

    method = "closed form"

    def __init__(self, A: Array, fit: Array) -> None:
        lengths = np.linalg.norm(A, axis=0)
        self._pieces = TwoPiece(fit, 1 / np.where(lengths > 0, lengths, 1 / FLAT_WIDTH))
        self.mean, self.sd = self._pieces.mean, np.sqrt(self._pieces.variance)
        self.above_zero = self._pieces.above
        self.log_mass = float(self._pieces.log_mass.sum())

    def covariance_root(self, loadings: Array) -> Array:
        return loadings * self.sd

    def quantiles(self, levels: Array) -> Array:
        return self._pieces.quantile(levels[:, None])

    def transform(self, levels: Array) -> Array:
        """Independent draws, from uniform ones."""
        return self._pieces.quantile(levels)

    def centred_cdf(self, loading: Array, noise: float) -> Callable[[float], float]:
        """The CDF of loadingᵀ(x − mean) + noise·e, of variance 1, by Gil-Pelaez inversion."""
        used = np.abs(loading * self.sd) > 1e-9
        if not used.any():
            return special.ndtr
        pieces = TwoPiece(self._pieces.centre[used], self._pieces.width[used])
        step, block_size = math.pi / _MAX_SDS, max(1, _BLOCK_CELLS // int(used.sum()))
        characteristic = np.ones(0, complex)
        while (done := len(characteristic)) < _MAX_FREQUENCIES:
            if done and not abs(characteristic[-32:]).max() > 1e-11:
                break
            t = step * (done + np.arange(min(block_size, done + 128)) + 0.5)
            product = pieces.characteristic(np.outer(t, loading[used])).prod(axis=1)
            characteristic = np.append(characteristic, product * np.exp(-((noise * t) ** 2) / 2))
        orders = np.arange(len(characteristic)) + 0.5
        terms = characteristic / (math.pi * orders)

        def cdf(x: float) -> float:
            if abs(x) > _MAX_SDS:
                return float(x > 0)
            return 0.5 - float((terms @ np.exp(-1j * step * x * orders)).imag)

        return cdf

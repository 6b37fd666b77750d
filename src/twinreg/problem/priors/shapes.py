"""The shape of a block's prior: a matrix L, where a Gaussian block has the covariance κ²LLᵀ."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from twinreg.common.types import Array


class Shape(ABC):
    """An invertible matrix L. The methods take vectors as the rows of their argument."""

    @property
    @abstractmethod
    def matrix(self) -> Array:
        """L."""

    @property
    def widths(self) -> Array:
        """The length of each row of L: a coefficient's prior sd, if ξ has variance 1 and κ = 1."""
        largest = np.abs(self.matrix).max(axis=1)  # Unscaled, the squares might overflow.
        return largest * np.linalg.norm(self.matrix / largest[:, None], axis=1)

    @property
    def log_det(self) -> float:
        return float(np.linalg.slogdet(self.matrix).logabsdet)

    def apply(self, xi: Any) -> Any:
        """Lξ. It takes PyTensor's symbols too."""
        return xi @ self.matrix.T

    def solve(self, beta: Array) -> Array:
        """L⁻¹β."""
        rows = beta.reshape(-1, beta.shape[-1])
        return np.linalg.solve(self.matrix, rows.T).T.reshape(beta.shape)

    def loadings(self, rows: Array) -> Array:
        """hᵀL: the weights on ξ of each combination hᵀβ."""
        return rows @ self.matrix

    def precision(self, factor: float) -> Array:
        """factor²·(LLᵀ)⁻¹, or its diagonal if the rest is zero."""
        half = factor * self.solve(np.eye(len(self.matrix)))
        return half @ half.T

    def marginal(self, chosen: NDArray[np.intp]) -> "Shape":
        """The shape of some coefficients of a Gaussian block: a factor of their part of LLᵀ."""
        return Dense(np.linalg.qr(self.matrix[chosen].T, mode="r").T)

    def scaled(self, factor: float) -> "Shape":
        return Dense(factor * self.matrix)

    def divided_by(self, units: Array) -> "Shape":
        """The shape of the β_j/units_j."""
        return Dense(self.matrix / units[:, None])


class Dense(Shape):
    """Correlated coefficients."""

    def __init__(self, matrix: Array) -> None:
        self._matrix = matrix

    @property
    def matrix(self) -> Array:
        return self._matrix


class Diagonal(Shape):
    """Independent coefficients: L = diag(widths), which is never formed for a fit."""

    def __init__(self, widths: Array) -> None:
        self._widths = widths

    @property
    def matrix(self) -> Array:
        return np.diag(self._widths)

    @property
    def widths(self) -> Array:
        return self._widths

    @property
    def log_det(self) -> float:
        return float(np.log(self._widths).sum())

    def apply(self, xi: Any) -> Any:
        return xi * self._widths

    def solve(self, beta: Array) -> Array:
        return beta / self._widths

    def loadings(self, rows: Array) -> Array:
        return rows * self._widths

    def precision(self, factor: float) -> Array:
        return (factor / self._widths) ** 2

    def scaled(self, factor: float) -> "Diagonal":
        return Diagonal(factor * self._widths)

    def divided_by(self, units: Array) -> "Diagonal":
        return Diagonal(self._widths / units)


def block_diagonal(shapes: Sequence[Shape], order: Any = slice(None)) -> Shape:
    """The shape of several independent blocks: one after another, and then put in `order`."""
    if len(shapes) == 1:
        return shapes[0]
    if all(isinstance(shape, Diagonal) for shape in shapes):
        return Diagonal(np.concatenate([[], *(shape.widths for shape in shapes)])[order])
    return Dense(linalg.block_diag(*(shape.matrix for shape in shapes))[order][:, order])

"""Residuals and their gradient in twice the working precision."""

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array


@kernel(forceinline=True)
def _halves(a: float) -> tuple[float, float]:
    """Veltkamp's split of a into two parts of 26 bits, whose products are exact."""
    scaled = 134217729.0 * a  # 2²⁷ + 1
    high = scaled - (scaled - a)
    return high, a - high


@kernel(forceinline=True)
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """(high + low) + ab, with both rounding errors collected in the low part."""
    product = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    product_error = ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2
    total = high + product
    added = total - high
    return total, low + (((high - (total - added)) + (product - added)) + product_error)


@kernel
def add_gradient(H: Array, y: Array, w: Array, coef: Array, high: Array, low: Array) -> None:
    """Add [1, H, r]ᵀW r to high + low, where r = y − coef[0] − H coef[1:]."""
    p = H.shape[1]
    row = np.ones(p + 2)
    for i in range(len(y)):
        row[1 : p + 1] = H[i]
        r, error = y[i], 0.0
        for j in range(p + 1):
            r, error = _add_product(r, error, -row[j], coef[j])
        row[p + 1] = r + error
        weighted, weighted_error = _add_product(0.0, w[i] * error, w[i], r)
        weighted, weighted_error = _add_product(weighted, 0.0, weighted_error, 1.0)
        for j in range(p + 2):
            high[j], low[j] = _add_product(high[j], low[j], row[j], weighted)
            low[j] += row[j] * weighted_error

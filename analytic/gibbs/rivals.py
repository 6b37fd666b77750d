"""Swaps between correlated columns, either of which may explain the same effect.

A prior with a spike at 0 gives each explanation a mode of its own. Passing between them through a
state that uses both columns is slow.
"""

import math

import numpy as np

from twinreg.common.types import Array

from ..kernels import vectorised
from .mixing import Mixing
from .reduced import Reduced
from .target import State, Widths, mixture_scales

_MIN_COSINE = 0.5
_PER_COLUMN = 8
_BLOCK_CELLS = 1 << 22


def find_rivals(reduced: Reduced) -> np.ndarray:
    """Pairs (i, j) with i < j, where one column is among the nearest to the other in angle."""
    unit = (reduced.A / reduced.lengths)[:, reduced.n_gaussian :]
    q, pairs = unit.shape[1], []
    count = min(_PER_COLUMN + 1, q)
    for block in np.array_split(np.arange(q), min(q, 1 + q * q // _BLOCK_CELLS)):
        cosines = np.abs(unit[:, block].T @ unit)
        nearest = np.argpartition(-cosines, count - 1, axis=1)[:, :count]
        close = np.take_along_axis(cosines, nearest, 1) > _MIN_COSINE
        close &= nearest != block[:, None]
        pairs.append(np.column_stack([block[close.nonzero()[0]], nearest[close]]))
    ordered = np.unique(np.sort(np.vstack(pairs), axis=1), axis=0)
    return np.ascontiguousarray(ordered + reduced.n_gaussian)


@vectorised
def swap_rivals(
    rivals: np.ndarray,
    columns: Array,
    mixing: Mixing,
    widths: Widths,
    state: State,
    residual: Array,
    rng: np.random.Generator,
) -> None:
    """For random pairs, propose that each column takes the other's part of the fit and its v.

    The swap is its own inverse, and its Jacobian is 1. Updates z − Ax too.
    """
    (x, v, point), (q, k) = state, columns.shape
    multiplier, g = mixture_scales(widths, point[0], point[1])
    precision = np.exp(-2 * point[0])
    # The number is random, or two duplicates, whose swap is always accepted, would alternate.
    for _ in range(int(rng.random() * (2 * min(len(rivals), q) + 1))):
        pair = int(rng.random() * len(rivals))
        a, b = rivals[pair, 0], rivals[pair, 1]
        aa, ab, bb, ar, br = 0.0, 0.0, 0.0, 0.0, 0.0
        for i in range(k):
            one, other = columns[a, i], columns[b, i]
            aa, ab, bb = aa + one * one, ab + one * other, bb + other * other
            ar, br = ar + one * residual[i], br + other * residual[i]
        ratio = math.copysign(np.sqrt(bb / aa), ab)
        xa, xb, va, vb = x[b] * ratio, x[a] / ratio, v[b] * ratio**2, v[a] / ratio**2
        da, db = xa - x[a], xb - x[b]
        change = precision * (da * ar + db * br - (da * da * aa + db * db * bb) / 2 - da * db * ab)
        for j, new_x, new_v in ((a, xa, va), (b, xb, vb)):
            rho = (g * widths.inverse_slabs[j]) ** 2
            change += mixing.log_kernel(new_x / multiplier, new_v, rho)
            change -= mixing.log_kernel(x[j] / multiplier, v[j], rho)
        if change > -rng.standard_exponential():
            x[a], x[b], v[a], v[b] = xa, xb, va, vb
            for i in range(k):
                residual[i] -= da * columns[a, i] + db * columns[b, i]

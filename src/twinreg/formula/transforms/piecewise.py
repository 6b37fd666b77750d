"""Piecewise cubics, evaluated a column at a time, which is how the design matrix is laid out."""

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

_BLOCK_ROWS = 2048


@kernel
def evaluate(x: Array, breaks: Array, cubics: Array, columns: Array) -> None:
    """Fill `columns`, as (column, row).

    `cubics` is (column, piece, power from the highest), about each piece's start. The first piece
    ends at the first break, and is about that.
    """
    for start in range(0, len(x), _BLOCK_ROWS):
        some = x[start : start + _BLOCK_ROWS]
        pieces, t = np.zeros(len(some), np.uint32), np.empty(len(some))
        for point in breaks:
            for i in range(len(some)):
                pieces[i] += some[i] >= point
        for i in range(len(some)):
            t[i] = some[i] - breaks[int(pieces[i]) - 1 if pieces[i] else 0]
        for j in range(len(cubics)):
            c, column = cubics[j], columns[j, start:]
            for i in range(len(some)):
                k, u = pieces[i], t[i]
                column[i] = ((c[k, 0] * u + c[k, 1]) * u + c[k, 2]) * u + c[k, 3]

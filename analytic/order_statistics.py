"""A few order statistics of each of many rows, in linear time."""

import math

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

_PER_BIN, _MAX_PER_BIN = 8, 256


def places_of_ranks(values: Array, ranks: np.ndarray) -> np.ndarray:
    """np.argsort(values)[:, ranks] for ascending ranks, up to the order of ties."""
    places, found = np.empty((len(values), len(ranks)), np.intp), np.zeros(len(values), bool)
    _by_histogram(values, values.min(axis=1), values.max(axis=1), ranks, places, found)
    if not found.all():
        places[~found] = np.argsort(values[~found])[:, ranks]
    return places


@kernel
def _by_histogram(
    values: Array, lows: Array, highs: Array, ranks: np.ndarray, places: np.ndarray, found: Array
) -> None:
    """Sort only the bins that hold these ranks. Skips a row if one of those is crowded."""
    count, n_bins = values.shape[1], values.shape[1] // _PER_BIN + 1
    bins, order = np.empty(count, np.uint32), np.empty(count, np.uint32)
    sizes, ends = np.empty(n_bins, np.int32), np.empty(n_bins, np.int32)
    for row in range(len(values)):
        line, low = values[row], lows[row]
        density = (n_bins - 1) / (highs[row] - low)
        if not 0 < density < math.inf:
            continue
        for i in range(count):
            bins[i] = np.int32((line[i] - low) * density)
        sizes[:], ends[:] = 0, 0
        for i in range(count):
            sizes[bins[i]] += 1
        at, below, largest = 0, 0, 0
        for rank in ranks:  # A bin that is needed fills `order` downwards from its end.
            while below + sizes[at] <= rank:
                at, below = at + 1, below + sizes[at]
            ends[at], largest = below + sizes[at], max(largest, sizes[at])
        if largest > _MAX_PER_BIN:
            continue
        sizes[:] = 0
        for i in range(count):
            end = ends[bins[i]]
            if end:
                sizes[bins[i]] += 1
                slot = end - sizes[bins[i]]
                while slot + 1 < end and line[order[slot + 1]] < line[i]:  # Insertion sort.
                    order[slot] = order[slot + 1]
                    slot += 1
                order[slot] = i
        for j in range(len(ranks)):
            places[row, j] = order[ranks[j]]
        found[row] = True

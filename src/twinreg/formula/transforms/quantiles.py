"""Exact quantiles of a stream, in a few passes and in memory that does not grow with the rows."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinreg.common.types import Array

MAX_BINS = 1 << 16
_BITS_PER_STEP = 4
_MAGNITUDE = np.int64(2**63 - 1)


@dataclass(frozen=True)
class _Histogram:
    """Counts in at most MAX_BINS bins. A value's bin is its sortable integer >> `dropped_bits`."""

    bins: NDArray[np.int64]
    counts: NDArray[np.int64]
    dropped_bits: int

    @staticmethod
    def of(bins: NDArray[np.int64], counts: NDArray[np.int64], dropped_bits: int) -> "_Histogram":
        """From sorted bins, which may repeat."""
        if len(bins):
            starts = np.flatnonzero(np.append(True, bins[1:] != bins[:-1]))
            bins, counts = bins[starts], np.add.reduceat(counts, starts)
        if len(bins) > MAX_BINS:
            # Neighbours stay apart until the highest bit in which they differ is dropped.
            differing = (bins[1:] ^ bins[:-1]).view(np.uint64)
            bits = int(np.partition(differing, -MAX_BINS)[-MAX_BINS]).bit_length()
            bits = min(-(-bits // _BITS_PER_STEP) * _BITS_PER_STEP, 63 - dropped_bits)
            return _Histogram.of(bins >> bits, counts, dropped_bits + bits)
        return _Histogram(bins, counts, dropped_bits)

    def __add__(self, other: "_Histogram") -> "_Histogram":
        bits = max(self.dropped_bits, other.dropped_bits)
        bins = np.concatenate([part.bins >> (bits - part.dropped_bits) for part in (self, other)])
        order = bins.argsort(kind="stable")
        return _Histogram.of(bins[order], np.append(self.counts, other.counts)[order], bits)


def quantiles(
    levels: Array, lower: float, upper: float, distinct: bool
) -> Generator[Any, Any, Array | None]:
    """np.quantile of the values within the bounds, or None if there are none.

    Each pass counts only within the bins that hold the wanted ranks, until a bin is one value.
    With `distinct`, repeats count once, provided that there are at most MAX_BINS values.
    """
    count = partial(_count, lower, upper)
    histogram = yield partial(count, None, 0), _Histogram.__add__
    if not len(histogram.bins):
        return None
    if distinct and histogram.dropped_bits == 0:
        return np.quantile(_flip(histogram.bins).view(np.float64), levels)
    place = levels * (histogram.counts.sum() - 1)
    ranks = np.concatenate([np.floor(place), np.ceil(place)]).astype(np.int64)
    while True:
        ends, bits = histogram.counts.cumsum(), histogram.dropped_bits
        found = ends.searchsorted(ranks, side="right")
        if bits == 0:
            below, above = _flip(histogram.bins[found]).view(np.float64).reshape(2, -1)
            return below + (above - below) * (place - np.floor(place))
        left_out = histogram.counts.copy()
        left_out[found] = 0
        ranks -= left_out.cumsum()[found]
        histogram = yield partial(count, histogram.bins[found], bits), _Histogram.__add__


def _count(lower: float, upper: float, within: Any, bits: int, x: Array) -> _Histogram:
    """The histogram of one chunk, inside the bounds and any bins `within`. + 0.0 turns −0 to 0."""
    keys = _flip((x[(lower <= x) & (x <= upper)] + 0.0).view(np.int64))
    if within is not None:
        keys = keys[np.isin(keys >> bits, within)]
    elif len(keys) > 4 * MAX_BINS and len((coarse := _unsorted(keys)).bins) > MAX_BINS:
        return _Histogram.of(coarse.bins, coarse.counts, coarse.dropped_bits)
    return _Histogram.of(np.sort(keys), np.ones(len(keys), np.int64), 0)


def _unsorted(keys: NDArray[np.int64]) -> _Histogram:
    """Counts in up to four million equal bins, which need no sort."""
    low, high = int(keys.min()), int(keys.max())
    bits = -(-max(0, (high - low).bit_length() - 22) // _BITS_PER_STEP) * _BITS_PER_STEP
    counts = np.bincount((keys >> bits) - (low >> bits))
    filled = np.flatnonzero(counts)
    return _Histogram(filled + (low >> bits), counts[filled], bits)


def _flip(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Between a float's bits and an integer that sorts as the float does. Its own inverse."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)

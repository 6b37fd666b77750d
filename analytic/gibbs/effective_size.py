"""The effective sample size of Markov chains."""

import numpy as np
from scipy import fft

from twinreg.common.threads import in_parallel
from twinreg.common.types import Array

_BLOCK_CELLS = 1 << 18


def effective_size(draws: Array, by_rank: bool = False) -> Array:
    """For each quantity in (chain, draw, quantity), by split chains and Geyer's monotone sequence.

    Chains that disagree give a small number, and a constant gives the number of draws.

    Args:
        by_rank: use the ranks, for draws whose variance may be infinite.
    """
    chains, length, count = draws.shape
    half, step = length // 2, max(1, _BLOCK_CELLS // (chains * length))

    def of_block(start: int) -> Array:
        block = draws[:, : 2 * half, start : start + step].transpose(2, 0, 1)
        series = np.array(block, order="C").reshape(len(block), -1)
        if by_rank:
            ranks = np.arange(series.shape[1]) * (np.ptp(series, axis=1, keepdims=True) > 0)
            np.put_along_axis(series, series.argsort(), ranks, axis=1)
        series -= series.mean(axis=1, keepdims=True)
        largest = np.abs(series).max(axis=1, keepdims=True)
        series /= np.where(largest > 0, largest, 1.0)
        return _of_centred(series.astype(np.float32).reshape(len(block), -1, half))

    return np.concatenate(in_parallel(of_block, range(0, count, step)))


def _of_centred(series: np.ndarray) -> Array:
    _, chains, length = series.shape
    means, lags = series.mean(axis=2, keepdims=True), length // 8 * 2
    padded = fft.next_fast_len(length + lags, real=True)
    power = (np.abs(fft.rfft(series - means, padded)) ** 2).mean(axis=1)
    covariance = fft.irfft(power, padded)[:, :lags] / length + means.var(axis=1, ddof=1)
    correlation = covariance / np.where(covariance[:, :1] > 0, covariance[:, :1], 1.0)
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
    return chains * length / np.maximum(2 * np.maximum(pairs, 0).sum(axis=1, dtype=float) - 1, 1)

"""The effective sample size of Markov chains."""

import numpy as np
from scipy import fft

from twinreg.common.threads import in_parallel
from twinreg.common.types import Array

_BLOCK_CELLS = 1 << 18
# Most autocorrelations die out within these lags, which cost less to sum than to transform.
_DIRECT_LAGS = 24


def effective_size(draws: Array, by_rank: bool = False, folded: bool = False) -> Array:
    """For each quantity in (chain, draw, quantity), by split chains and Geyer's monotone sequence.

    Chains that disagree give a small number, and a constant gives the number of draws.

    Args:
        by_rank: use the ranks, for draws whose variance may be infinite. The result is then at
            most the number of draws, since negative correlation helps a quantile less than a mean.
        folded: give that of the absolute deviations from the mean, where it is smaller.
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
        largest = np.maximum(series.max(axis=1), -series.min(axis=1))[:, None]
        series *= 1 / np.maximum(largest, np.finfo(float).tiny)
        halves = series.astype(np.float32).reshape(len(block), -1, half)
        times = _autocorrelation_time(halves)
        if folded:
            times = np.maximum(times, _autocorrelation_time(np.abs(halves)))
        return series.shape[1] / np.maximum(times, 1 if by_rank else 1 / np.log10(series.shape[1]))

    return np.concatenate(in_parallel(of_block, range(0, count, step)))


def _autocorrelation_time(series: np.ndarray) -> Array:
    """For each quantity in (quantity, chain, draw), and 1 for a constant."""
    length = series.shape[2]
    means, lags = series.mean(axis=2, keepdims=True), length // 8 * 2
    centred, between = series - means, means.var(axis=1, ddof=1)
    sums = np.zeros((len(series), lags), series.dtype)
    for lag in range(min(lags, _DIRECT_LAGS)):
        sums[:, lag] = np.vecdot(centred[..., lag:], centred[..., : length - lag]).mean(axis=1)

    def monotone_pairs() -> np.ndarray:
        covariance = sums / length + between
        return np.minimum.accumulate(covariance[:, ::2] + covariance[:, 1::2], axis=1)

    if lags > _DIRECT_LAGS and (slow := monotone_pairs()[:, _DIRECT_LAGS // 2 - 1] > 0).any():
        padded = fft.next_fast_len(length + lags, real=True)
        power = (np.abs(fft.rfft(centred[slow], padded)) ** 2).mean(axis=1)
        sums[slow] = fft.irfft(power, padded)[:, :lags]
    total = np.maximum(monotone_pairs(), 0).sum(axis=1, dtype=float)
    # Chains too short for any lag leave these slices empty, and so count as constant.
    variance = (sums[:, :1] / length + between[:, :lags]).sum(axis=1)
    return 2 * np.divide(total, variance, out=np.ones(len(total)), where=variance > 0) - 1

"""Training sets as merges of the other folds' statistics."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.stats.gram import gram_factor
from twinreg.problem.stats.sufficient import SufficientStats

# With fewer columns, QR is quick enough.
MIN_GRAM_COLUMNS = 64
_MAX_POOLED = 32


@dataclass(frozen=True)
class Fold:
    """The training set is made on demand, since all of them together may not fit in memory."""

    train: Callable[[], SufficientStats]
    test: SufficientStats


@dataclass(frozen=True, eq=False)
class WellConditioned(SufficientStats):
    """Statistics whose factor is the Cholesky factor of a well-conditioned `gram`."""

    gram: Array = field(kw_only=True)


class Pool:
    """The statistics of some parts, to be merged all together or all but one.

    A merge is a QR factorisation of the stacked parts. Adding Gram matrices is many times
    faster, and is done where the variance inflation shows that it keeps the digits.
    """

    def __init__(self, parts: Sequence[SufficientStats]) -> None:
        self._parts = list(parts)
        self._within: Array | None = None
        p = parts[0].p
        if p >= MIN_GRAM_COLUMNS and sum(part.n for part in parts) > 1.25 * p:
            halves = filter(None, [parts[::2], parts[1::2]])
            self._within = np.sum(in_parallel(lambda half: sum(map(_gram, half)), halves), axis=0)

    def merged(self, without: int | None = None) -> SufficientStats:
        parts = [part for i, part in enumerate(self._parts) if i != without]
        if self._within is None or len(parts) == 1:
            return SufficientStats.merge(parts)
        between = SufficientStats.merge(replace(part, factor=part.factor[:0]) for part in parts)
        gram = _gram(between)
        gram += self._within
        squares = np.diag(gram).copy()
        if without is not None:
            gram -= _gram(self._parts[without])
        if between.n <= len(gram) or (factor := gram_factor(gram, squares)) is None:
            return SufficientStats.merge(parts)
        totals = (between.n, between.sum_log_weights, between.total_weight)
        merged = WellConditioned(*totals, between.shift, between.offset, factor, gram=gram)
        # A column that varies only by its rounding error looks well conditioned once scaled.
        return replace(between, factor=factor) if merged.constant(True).any() else merged

    def folds(self, count: int | None = None) -> Iterator[list[Fold]]:
        """Each of the first `count` parts against all the others, in batches.

        Many parts are halved again and again, each half with the rest merged behind it, so that
        the work grows like K log K and not K².
        """
        tested = self._parts[:count]
        if len(tested) <= _MAX_POOLED:
            yield [Fold(partial(self.merged, i), part) for i, part in enumerate(tested)]
            return
        middle, behind = len(tested) // 2, self._parts[len(tested) :]
        left, right = tested[:middle], tested[middle:]
        for half, other in ((left, right), (right, left)):
            yield from Pool([*half, SufficientStats.merge([*other, *behind])]).folds(len(half))


def _gram(stats: SufficientStats) -> Array:
    return stats.factor.T @ stats.factor

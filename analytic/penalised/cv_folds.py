"""The sufficient statistics of each training set, merged from those of the other folds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add

import numpy as np

from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.stats.gram import gram_factor
from twinreg.problem.stats.sufficient import SufficientStats

# With fewer columns, QR is quick enough.
MIN_GRAM_COLUMNS = 64
_MAX_FOLDS_PER_BATCH = 32
# Up to this size in all, the parts' Gram matrices are kept, and not computed again for each fold.
_MAX_KEPT_CELLS = 1 << 25


@dataclass(frozen=True)
class Fold:
    """One split. `train` is computed on demand, since all training sets may not fit in memory."""

    train: Callable[[], SufficientStats]
    test: SufficientStats


@dataclass(frozen=True, eq=False)
class StatsWithGram(SufficientStats):
    """Statistics whose factor is the Cholesky factor of a well-conditioned `gram`."""

    gram: Array = field(kw_only=True)


class Partition:
    """The statistics of disjoint parts of the rows, to be merged in full or with one left out.

    A merge is a QR factorisation of the stacked parts. Summing their Gram matrices is many times
    faster, and is used where the sum is well conditioned.
    """

    def __init__(self, parts: Sequence[SufficientStats]) -> None:
        self._parts = list(parts)
        self._within_gram: Array | None = None
        self._grams: dict[int, Array] = {}
        p = parts[0].p
        if p >= MIN_GRAM_COLUMNS and sum(part.n for part in parts) > 1.25 * p:
            if len(parts) * p * p <= _MAX_KEPT_CELLS:
                self._grams = dict(enumerate(in_parallel(_gram, parts)))
            halves = [range(start, len(parts), 2) for start in (0, 1)[: len(parts)]]
            sums = in_parallel(lambda half: reduce(add, map(self._gram, half)), halves)
            self._within_gram = reduce(add, sums)

    def _gram(self, part: int) -> Array:
        return self._grams[part] if self._grams else _gram(self._parts[part])

    def merged(self, without: int | None = None) -> SufficientStats:
        """The statistics of all the parts but number `without`."""
        parts = [part for i, part in enumerate(self._parts) if i != without]
        if self._within_gram is None or len(parts) == 1:
            return SufficientStats.merge(parts)
        between = SufficientStats.merge(replace(part, scatter=part.factor[:0]) for part in parts)
        gram = _gram(between)
        gram += self._within_gram
        squares = np.diag(gram).copy()
        if without is not None:
            gram -= self._gram(without)
        if between.n <= len(gram) or (factor := gram_factor(gram, squares)) is None:
            return SufficientStats.merge(parts)
        totals = (between.n, between.sum_log_weights, between.total_weight)
        merged = StatsWithGram(*totals, between.shift, between.offset, factor, gram=gram)
        # A column that varies only by its rounding error looks well conditioned once scaled.
        return replace(between, scatter=factor) if merged.constant(True).any() else merged

    def folds(self, count: int | None = None) -> Iterator[list[Fold]]:
        """Each of the first `count` parts against all the others, in batches.

        Beyond one batch, the K parts are halved recursively, with everything outside a half merged
        into one part, so that the cost is O(K log K) and not O(K²).
        """
        tested = self._parts[:count]
        if len(tested) <= _MAX_FOLDS_PER_BATCH:
            yield [Fold(partial(self.merged, i), part) for i, part in enumerate(tested)]
            return
        middle, untested = len(tested) // 2, self._parts[len(tested) :]
        left, right = tested[:middle], tested[middle:]
        for half, other in ((left, right), (right, left)):
            yield from Partition([*half, SufficientStats.merge([*other, *untested])]).folds(
                len(half)
            )


def _gram(stats: SufficientStats) -> Array:
    return stats.factor.T @ stats.factor

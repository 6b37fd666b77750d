"""Assigning rows to groups, and computing each group's sufficient statistics in one pass."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats

type Indices = NDArray[np.int64]
# Given each chunk in turn, a Selector says which of its rows belong to each group.
type Selector = Callable[[Rows], Sequence[Indices]]

_LABELS_PER_BATCH = 1 << 14


def random_folds(count: int, seed: int) -> Selector:
    """Each run of `count` rows is a random permutation of the folds, so their sizes match."""
    rng = np.random.default_rng(seed)
    runs = np.tile(np.arange(count), (1 + _LABELS_PER_BATCH // count, 1))
    return _by_labels(lambda _: rng.permuted(runs, axis=1).ravel(), count)


def random_split(fraction: float, seed: int) -> Selector:
    """Training rows, then test rows: one at random from each run of about 1/fraction rows."""
    rng = np.random.default_rng(seed)
    minority = int(fraction <= 0.5)
    minority_fraction = min(fraction, 1 - fraction)
    per_batch = math.ceil(_LABELS_PER_BATCH * minority_fraction)

    def draw_batch(number: int) -> Indices:
        edges = np.round(
            (number * per_batch + np.arange(per_batch + 1)) / minority_fraction
        ).astype(np.int64)
        labels = np.full(edges[-1] - edges[0], 1 - minority)
        labels[rng.integers(edges[:-1], edges[1:]) - edges[0]] = minority
        return labels

    return _by_labels(draw_batch, 2)


def _by_labels(draw_batch: Callable[[int], Indices], count: int) -> Selector:
    """Labels are drawn in fixed batches, so a row's label does not depend on the chunk sizes."""
    unused, batches = np.zeros(0, np.int64), 0

    def select(chunk: Rows) -> list[Indices]:
        nonlocal unused, batches
        drawn, size = [unused], len(unused)
        while size < len(chunk):
            drawn.append(draw_batch(batches))
            batches, size = batches + 1, size + len(drawn[-1])
        labels, unused = np.split(np.concatenate(drawn), [len(chunk)])
        order = np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable")
        return np.split(order, np.cumsum(np.bincount(labels, minlength=count))[:-1])

    return select


def given_groups(groups: Sequence[Indices]) -> Selector:
    """Groups given by sorted positions in the source. Positions of dropped rows are ignored."""

    def select(chunk: Rows) -> list[Indices]:
        positions = chunk.source_positions
        first = positions.min()
        row_at = np.full(positions.max() - first + 1, -1)
        row_at[positions - first] = np.arange(len(chunk))
        ends = (first, first + len(row_at))
        found = (row_at[g[slice(*np.searchsorted(g, ends))] - first] for g in groups)
        return [rows[rows >= 0] for rows in found]

    return select


def stats_by_group(chunks: Iterable[Rows], select: Selector) -> dict[int, SufficientStats]:
    """The sufficient statistics of each group that has any rows."""
    found: dict[int, SufficientStats] = {}

    def add(chunk: Rows, member: tuple[int, Indices]) -> None:
        group, rows = member
        if len(rows):
            part = compute_stats(chunk[rows])
            found[group] = found[group] + part if group in found else part

    for chunk in filter(len, chunks):
        in_parallel(partial(add, chunk), enumerate(select(chunk)))
    return dict(sorted(found.items()))

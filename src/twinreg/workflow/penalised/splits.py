"""From `cv=` to the rows that are held out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from twinreg.analytic.penalised import scoring
from twinreg.analytic.penalised.cv_folds import Fold, Partition
from twinreg.analytic.penalised.fold_assignment import (
    Indices,
    Selector,
    given_groups,
    random_folds,
    random_split,
    stats_by_group,
)
from twinreg.analytic.penalised.procedure import Procedure
from twinreg.common.errors import InputError, is_number
from twinreg.common.types import Array
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.display.rounding import counted

# Past this many folds, the rows are counted before any memory is spent on the folds.
_MANY_FOLDS = 10_000
_SPLITS_PER_PASS = 32
_MIN_FRACTION = 1e-6


@dataclass(frozen=True)
class Splits:
    """A way of holding rows out.

    Attributes:
        total: the sufficient statistics of all the rows.
        folds: how many errors each λ gets.
        errors: those errors, given a procedure and decreasing values of λ.
    """

    title: str
    total: SufficientStats
    folds: int
    errors: Callable[[Procedure, Array], Iterator[scoring.FoldErrors]]


def split(data: Dataset, cv: Any, seed: int) -> Splits:
    """The splits that `cv` describes, in any form that `cross_validate` takes."""
    if isinstance(cv, str):
        if cv == "loo":
            return _leave_one_out(data)
    elif is_number(cv):
        if isinstance(cv, Integral) and int(cv) >= 2:
            return _k_folds(data, int(cv), seed)
        if _MIN_FRACTION <= cv <= 1 - _MIN_FRACTION:
            return _held_out(data, float(cv), seed)
    elif isinstance(cv, Iterable):
        return _given_splits(data, cv)
    raise InputError(
        "cv must be a number of folds (2 or more), 'loo', a held-out fraction such as 0.2, or "
        f"(train, test) indices such as splitter.split(X), not {cv!r:.60}."
    )


def _by_group(data: Dataset, select: Selector) -> dict[int, SufficientStats]:
    groups = stats_by_group(data.chunks(), select)
    return {group: data.with_precision(stats) for group, stats in groups.items()}


def _k_folds(data: Dataset, count: int, seed: int) -> Splits:
    parts = []
    if count <= _MANY_FOLDS or count <= (n := data.stats.n):
        parts = list(_by_group(data, random_folds(count, seed)).values())
        n = sum(part.n for part in parts)
    if n < count:
        raise InputError(f"{count:,} folds need {count:,} rows, but there are {n:,}: use cv='loo'.")
    return _from_partition(f"{count:,} folds", parts)


def _from_partition(title: str, parts: list[SufficientStats]) -> Splits:
    partition = Partition(parts)
    return Splits(
        title,
        partition.merged(),
        len(parts),
        lambda procedure, lams: scoring.fold_errors(procedure, partition.folds(), lams),
    )


def _leave_one_out(data: Dataset) -> Splits:
    _require_repeatable(data, "Leave-one-out")
    total = data.stats
    if total.n < 2:
        raise InputError("Leave-one-out needs at least 2 rows, but there is 1.")

    def errors(procedure: Procedure, lams: Array) -> Iterator[scoring.FoldErrors]:
        if procedure.kind == "ridge" and not procedure.standardize:
            return scoring.ridge_loo_errors(procedure, total, data.chunks, lams)
        return scoring.refitted_loo_errors(procedure, data.chunks, lams)

    return Splits("each row in turn", total, total.n, errors)


def _held_out(data: Dataset, fraction: float, seed: int) -> Splits:
    _require_repeatable(data, "A held-out split")
    parts = _by_group(data, random_split(fraction, seed))
    if len(parts) < 2:
        raise InputError(
            f"Holding out {fraction:g} of {sum(part.n for part in parts.values()):,} rows leaves "
            "none on one side: choose a fraction nearer 0.5, or cv='loo'."
        )
    select = partial(random_split, fraction, seed)
    return _one_split(data, parts[0] + parts[1], parts[0], parts[1], select)


def _one_split(
    data: Dataset,
    total: SufficientStats,
    train: SufficientStats,
    test: SufficientStats,
    selector: Callable[[], Selector],
) -> Splits:
    def errors(procedure: Procedure, lams: Array) -> Iterator[scoring.FoldErrors]:
        select = selector()
        rows = (chunk[select(chunk)[1]] for chunk in data.chunks() if len(chunk))
        return scoring.holdout_errors(procedure, train, rows, lams)

    return Splits(f"{counted(test.n, 'row')}, once", total, test.n, errors)


def _given_splits(data: Dataset, cv: Iterable[Any]) -> Splits:
    _require_repeatable(data, "Checking your splits")
    n = len(data.rows) if data.in_memory else data.stats.n
    size = n + data.dropped.incomplete + data.dropped.zero_weight
    pairs = [_checked_pair(number, pair, size) for number, pair in enumerate(cv)]
    if not pairs:
        raise InputError("cv holds no splits. A generator can be used only once: pass a list.")
    title = f"{len(pairs):,} given splits"
    if len(pairs) > 1 and _is_partition(pairs, size):
        parts = _by_group(data, given_groups([test for _, test in pairs]))
        if len(parts) > 1:
            return _from_partition(title, list(parts.values()))

    def batches() -> Iterator[list[Fold]]:
        for start in range(0, len(pairs), _SPLITS_PER_PASS):
            groups = [side for pair in pairs[start : start + _SPLITS_PER_PASS] for side in pair]
            parts = _by_group(data, given_groups(groups))
            for i in range(0, len(groups), 2):
                if i not in parts and i + 1 in parts:
                    raise InputError(f"Split {start + i // 2} has no usable training rows.")
            # Skip a split whose test rows were all dropped.
            if folds := [Fold(partial(parts.__getitem__, i - 1), parts[i]) for i in parts if i % 2]:
                yield folds

    if (first := next(batches(), None)) is None:
        raise InputError("No split has a usable test row: they are incomplete or have weight 0.")
    if len(pairs) == 1:
        train, test = first[0].train(), first[0].test
        return _one_split(data, data.stats, train, test, partial(given_groups, pairs[0]))

    def errors(procedure: Procedure, lams: Array) -> Iterator[scoring.FoldErrors]:
        folds = batches() if len(pairs) > _SPLITS_PER_PASS else [first]
        return scoring.fold_errors(procedure, folds, lams)

    return Splits(title, data.stats, len(pairs), errors)


def _is_partition(pairs: list[tuple[Indices, Indices]], size: int) -> bool:
    """Whether each row is tested once, against all the rows outside its fold."""
    tested = np.bincount(np.concatenate([test for _, test in pairs]), minlength=size)
    return bool((tested == 1).all()) and all(
        len(train) + len(test) == size and np.diff(train).all() for train, test in pairs
    )


def _checked_pair(number: int, pair: Any, size: int) -> tuple[Indices, Indices]:
    try:
        train, test = map(np.asarray, pair)
    except (TypeError, ValueError):
        raise InputError(
            f"Split {number} must be a pair (train, test), not {pair!r:.60}."
        ) from None
    train, test = (_positions(f"Split {number}", side, size) for side in (train, test))
    in_train = np.zeros(size, bool)
    in_train[train] = True
    if in_train[test].any():
        raise InputError(
            f"Split {number} has row {test[in_train[test]][0]} in both train and test, which "
            "would understate the error: keep them apart."
        )
    return train, test


def _positions(name: str, side: np.ndarray, size: int) -> Indices:
    if side.dtype == bool and side.shape == (size,):
        side = np.flatnonzero(side)
    if side.size == 0:
        raise InputError(f"{name} needs at least one row on each side.")
    if side.ndim != 1 or side.dtype.kind not in "iu" or side.min() < 0 or side.max() >= size:
        raise InputError(
            f"{name} must list row positions from 0 to {size - 1:,} (not index labels), "
            f"or be masks of {size:,} values."
        )
    return np.sort(side, kind="stable").astype(np.int64, copy=False)


def _require_repeatable(data: Dataset, what: str) -> None:
    if not data.repeatable:
        raise InputError(
            f"{what} reads the rows twice, but this source can be read only once: "
            "pass a list of frames or a file, or use a number of folds."
        )

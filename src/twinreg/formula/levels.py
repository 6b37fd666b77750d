"""The levels of a categorical factor: found in the fitted rows, then matched in new ones."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinreg.common.errors import InputError, listing
from twinreg.common.limits import MAX_LEVELS
from twinreg.formula.contrasts import Contrasts, Treatment
from twinreg.formula.transforms import Fitting
from twinreg.tables.labels import commonest_spellings, fold_case, label_of
from twinreg.tables.reading import Reading
from twinreg.tables.typed_chunk import TypedChunk

_FEW_LEVELS = 12
_QUANTITY = r"[-+<>~]? ?\d[\d.,:' ]*(?:\D{1,8}|\D{0,4}m[23])?"


class Categories:
    """A factor's levels, and the contrasts that code them."""

    usage = "C(x), C(x, contr.treatment('baseline')), C(x, contr.sum) or C(x, levels=['a', 'b'])"
    many_inputs = one_column = False

    def __init__(self, contrasts: Any = None, levels: Any = None) -> None:
        if not isinstance(levels, list | None):
            raise TypeError
        if not isinstance(contrasts, Treatment | Contrasts | None):
            raise TypeError
        self.base = contrasts.base if isinstance(contrasts, Treatment) else None
        self.contrasts = contrasts if isinstance(contrasts, Contrasts) else None
        self.levels = None if levels is None else list(dict.fromkeys(map(label_of, levels)))
        if levels is not None and not 0 < len(levels) <= MAX_LEVELS:
            raise InputError(f"list from 1 to {MAX_LEVELS:,} levels.")

    def fit(self, name: str, inferred: bool, reading: Reading) -> Fitting:
        """`inferred` means that the column is categorical only because it holds text."""
        levels = self.levels
        if levels is None:
            found = yield _LevelCounts.of, _LevelCounts.__add__
            if inferred:
                _refuse_quantities(found.counts)
            if reading.folds_case:
                kept = commonest_spellings(name, found.counts, requested=bool(reading.options.case))
                found.counts = Counter(kept.values())
            levels = found.in_order()
        if self.base is not None:
            j = _level_indices([self.base], levels, reading.folds_case)[0]
            if j < 0:
                raise InputError(f"the baseline {self.base!r} is none of {listing(levels)}.")
            levels = [levels[j], *levels[:j], *levels[j + 1 :]]
        return {"levels": levels}


def level_codes(
    name: str, labels: pd.Categorical, levels: list[str], typed: TypedChunk
) -> NDArray[Any]:
    """The index of each row's level. An unknown level is refused."""
    ignore_case = typed.reading.folds_case
    codes = _level_indices(labels.categories.tolist(), levels, ignore_case)[labels.codes]
    if (codes < 0).any():
        row = int(codes.argmin())
        raise InputError(
            f"{name!r} is {labels[row]!r} in {typed.where(row)}, a level that the model does not "
            f"know. Its levels are {listing(levels)}: use one of those, or fit again with this one."
        )
    return codes


def _level_indices(labels: list[str], levels: list[str], ignore_case: bool) -> NDArray[np.int64]:
    place = {level: j for j, level in enumerate(levels)}
    folded = {fold_case(level): j for j, level in enumerate(levels)} if ignore_case else {}
    if len(folded) < len(levels):
        folded = {}
    return np.array(
        [place.get(label, folded.get(fold_case(label), -1)) for label in labels], np.int64
    )


@dataclass
class _LevelCounts:
    """How often each label occurs, and the orders that the chunks declare (None for no order)."""

    counts: Counter[str]
    orders: set[tuple[str, ...] | None]

    def __post_init__(self) -> None:
        if len(self.counts) > MAX_LEVELS:
            raise InputError(
                f"it has more than {MAX_LEVELS:,} levels. Group them, or leave the column out."
            )

    @staticmethod
    def of(labels: pd.Categorical) -> "_LevelCounts":
        names = labels.categories.tolist()
        counts = np.bincount(labels.codes, minlength=len(names)).tolist()
        seen = Counter({name: count for name, count in zip(names, counts, strict=True) if count})
        return _LevelCounts(seen, {tuple(names) if labels.ordered else None})

    def __add__(self, other: "_LevelCounts") -> "_LevelCounts":
        orders = self.orders | other.orders
        return _LevelCounts(self.counts + other.counts, orders if len(orders) == 1 else {None})

    def in_order(self) -> list[str]:
        """The order that every chunk declares, else that of the numbers or of the text."""
        if declared := next(iter(self.orders)):
            return [level for level in declared if level in self.counts]
        levels = sorted(self.counts)
        try:
            return sorted(levels, key=lambda level: float(level.replace(",", ".")))
        except ValueError:
            return levels


def _refuse_quantities(counts: Counter[str]) -> None:
    """Refuse a text column whose labels are mostly numbers with a unit."""
    labels = pd.Series(sorted(counts), dtype="str")
    many = len(labels) > _FEW_LEVELS or (len(labels) > 3 and labels.str.match(r"\d+[.,]\d").any())
    if many and labels.str.fullmatch(_QUANTITY).mean() > 0.9:
        raise InputError(
            f"it holds quantities as text, such as {labels[0]!r}. Write them as plain numbers, or "
            "put the column in C() for categories."
        )

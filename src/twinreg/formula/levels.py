"""The levels of a categorical factor: found in the fitted rows, then matched in new ones."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from twinreg.common.errors import InputError, listing
from twinreg.common.limits import MAX_GROUP_LEVELS, MAX_LEVELS
from twinreg.formula.contrasts import Contrasts, Treatment
from twinreg.formula.transforms.transform import Fitting
from twinreg.tables.labels import commonest_spellings, fold_case, label_of
from twinreg.tables.reading import Reading
from twinreg.tables.typed_chunk import TypedChunk

_FEW_LEVELS = 12
# A number and perhaps a unit, such as "<5 mg" or "61.5 m2".
_QUANTITY = r"[-+<>~]? ?\d[\d.,:' ]*(?:\D{1,8}|\D{0,4}m[23])?"


class Categories:
    """A factor's levels, and the contrasts that code them."""

    usage = "C(x), C(x, contr.treatment('baseline')), C(x, contr.sum) or C(x, levels=['a', 'b'])"
    many_inputs = one_column = False
    most_levels = MAX_LEVELS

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
            found = yield partial(_LevelCounts.of, most=self.most_levels), _LevelCounts.__add__
            if inferred:
                _refuse_quantities(found.counts.index)
            if reading.folds_case:
                counts = Counter(found.counts.to_dict())
                kept = commonest_spellings(name, counts, requested=bool(reading.options.case))
                found.counts = found.counts[found.counts.index.isin({*kept.values()})]
            levels = found.in_order()
        if self.base is not None:
            j = level_indices([self.base], levels, reading.folds_case)[0]
            if j < 0:
                raise InputError(f"the baseline {self.base!r} is none of {listing(levels)}.")
            levels = [levels[j], *levels[:j], *levels[j + 1 :]]
        return {"levels": levels}


class GroupLevels(Categories):
    """The levels of a grouping factor, which has no baseline and may join several columns."""

    most_levels = MAX_GROUP_LEVELS


def level_codes(
    name: str, labels: pd.Categorical, levels: Sequence[str], typed: TypedChunk
) -> NDArray[Any]:
    """The index of each row's level. An unknown level is refused."""
    ignore_case = typed.reading.folds_case
    codes = level_indices(labels.categories, levels, ignore_case)[labels.codes]
    if (codes < 0).any():
        row = int(codes.argmin())
        raise InputError(
            f"{name!r} is {labels[row]!r} in {typed.where(row)}, a level that the model does not "
            f"know. Its levels are {listing(levels)}: use one of those, or fit again with this one."
        )
    return codes


def level_indices(labels: Any, levels: Sequence[str], ignore_case: bool) -> NDArray[np.int64]:
    """The position of each label among the levels, or −1."""
    texts, known = (pa.array(x, pa.large_string()) for x in (labels, levels))
    places = np.array(pc.index_in(texts, known).fill_null(-1), np.int64)
    if ignore_case and len(unknown := np.flatnonzero(places < 0)):
        folded = {fold_case(level): j for j, level in enumerate(levels)}
        if len(folded) == len(levels):
            places[unknown] = [folded.get(fold_case(labels[j]), -1) for j in unknown]
    return places


@dataclass
class _LevelCounts:
    """How often each label occurs, and the orders that the chunks declare (None for no order)."""

    counts: pd.Series
    orders: set[tuple[str, ...] | None]
    most: int

    def __post_init__(self) -> None:
        if len(self.counts) > self.most:
            raise InputError(
                f"it has more than {self.most:,} levels. Group them, or leave the column out."
            )

    @staticmethod
    def of(labels: pd.Categorical, most: int) -> "_LevelCounts":
        names = labels.categories.astype("str")
        counts = pd.Series(np.bincount(labels.codes, minlength=len(names)), names)
        return _LevelCounts(counts[counts > 0], {tuple(names) if labels.ordered else None}, most)

    def __add__(self, other: "_LevelCounts") -> "_LevelCounts":
        orders, both = self.orders | other.orders, pd.concat([self.counts, other.counts])
        codes, names = both.index.factorize()
        counts = pd.Series(np.bincount(codes, both.to_numpy()), names)
        return _LevelCounts(counts, orders if len(orders) == 1 else {None}, self.most)

    def in_order(self) -> list[str]:
        """The order that every chunk declares, else that of the numbers or of the text."""
        if declared := next(iter(self.orders)):
            seen = {*self.counts.index.tolist()}
            return [level for level in declared if level in seen]
        levels = self.counts.index.sort_values()
        with suppress(ValueError):
            numbers = levels.str.replace(",", ".").to_numpy(object).astype(float)
            levels = levels[np.argsort(numbers, kind="stable")]
        return levels.to_numpy(object).tolist()


def _refuse_quantities(found: pd.Index) -> None:
    """Refuse a text column whose labels are mostly numbers with a unit."""
    labels = found.sort_values()
    many = len(labels) > _FEW_LEVELS or (len(labels) > 3 and labels.str.match(r"\d+[.,]\d").any())
    if many and labels.str.fullmatch(_QUANTITY).mean() > 0.9:
        raise InputError(
            f"it holds quantities as text, such as {labels[0]!r}. Write them as plain numbers, or "
            "put the column in C() for categories."
        )

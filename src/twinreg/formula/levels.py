"""The levels of a category: learned from all the rows, then matched to any others."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from twinreg.common.errors import InputError, listing
from twinreg.common.limits import MAX_LEVELS
from twinreg.formula.transforms import Learning
from twinreg.tables.block import Block
from twinreg.tables.chunk import Notation
from twinreg.tables.labels import fold, label_of, spellings
from twinreg.tables.numerals import look_like_numbers

_FEW = 12
_QUANTITY = r"[-+<>~]? ?\d[\d.,:' ]*(?:\D{1,8}|\D{0,4}m[23])?"


class Categories:
    """Treatment coding: a column for each level but the baseline."""

    usage = "C(x), C(x, contr.treatment('baseline')) or C(x, levels=['a', 'b'])"
    many_inputs = one_column = False

    def __init__(self, contrasts: Any = None, levels: Any = None) -> None:
        if not (isinstance(contrasts, dict | None) and isinstance(levels, list | None)):
            raise TypeError
        base = (contrasts or {}).get("base")
        self.base = None if base is None else label_of(base)
        self.levels = None if levels is None else list(dict.fromkeys(map(label_of, levels)))
        if levels is not None and not 0 < len(levels) <= MAX_LEVELS:
            raise InputError(f"list from 1 to {MAX_LEVELS:,} levels.")

    def learn(self, name: str, inferred: bool, notation: Notation) -> Learning:
        """`inferred` means that only its contents make this column a category."""
        levels = self.levels
        if levels is None:
            census = yield _Census.of, _Census.__add__
            if inferred:
                _refuse_numbers(census.counts)
            if notation.folds_case:
                kept = spellings(name, census.counts, asked=bool(notation.options.case))
                census.counts = Counter(kept.values())
            levels = census.in_order()
        if self.base is not None:
            found = _find([self.base], levels, notation.folds_case)[0]
            if found < 0:
                raise InputError(f"the baseline {self.base!r} is none of {listing(levels)}.")
            levels = [levels[found], *levels[:found], *levels[found + 1 :]]
        return {"levels": levels}


def level_codes(name: str, labels: pd.Categorical, levels: list[str], block: Block) -> NDArray[Any]:
    """The number of each row's level. An unknown level is refused."""
    loosely = block.chunk.notation.folds_case
    codes = _find(labels.categories.tolist(), levels, loosely)[labels.codes]
    if (codes < 0).any():
        row = int(codes.argmin())
        raise InputError(
            f"{name!r} is {labels[row]!r} in {block.where(row)}, a level that the model does not "
            f"know. Its levels are {listing(levels)}: use one of those, or fit again with this one."
        )
    return codes


def _find(labels: list[str], levels: list[str], loosely: bool) -> NDArray[np.int64]:
    place = {level: j for j, level in enumerate(levels)}
    folded = {fold(level): j for j, level in enumerate(levels)} if loosely else {}
    if len(folded) < len(levels):
        folded = {}
    return np.array([place.get(label, folded.get(fold(label), -1)) for label in labels], np.int64)


@dataclass
class _Census:
    counts: Counter[str]
    orders: set[tuple[str, ...] | None]

    def __post_init__(self) -> None:
        if len(self.counts) > MAX_LEVELS:
            raise InputError(
                f"it has more than {MAX_LEVELS:,} levels. Group them, or leave the column out."
            )

    @staticmethod
    def of(labels: pd.Categorical) -> "_Census":
        names = labels.categories.tolist()
        counts = np.bincount(labels.codes, minlength=len(names)).tolist()
        seen = Counter({name: count for name, count in zip(names, counts, strict=True) if count})
        return _Census(seen, {tuple(names) if labels.ordered else None})

    def __add__(self, other: "_Census") -> "_Census":
        orders = self.orders | other.orders
        return _Census(self.counts + other.counts, orders if len(orders) == 1 else {None})

    def in_order(self) -> list[str]:
        """The order that every chunk declares, else that of the numbers or of the text."""
        if declared := next(iter(self.orders)):
            return [level for level in declared if level in self.counts]
        levels = sorted(self.counts)
        try:
            return sorted(levels, key=lambda level: float(level.replace(",", ".")))
        except ValueError:
            return levels


def _refuse_numbers(counts: Counter[str]) -> None:
    """Catch numbers that the first chunk did not show as such, and numbers with a unit."""
    labels = pd.Series(sorted(counts), dtype="str")
    numeric = look_like_numbers(pa.array(labels.tolist()))
    if 2 * sum(counts[label] for label in labels[numeric]) > counts.total():
        raise InputError(
            f"it holds numbers, but also {listing(labels[~numeric], most=3) or 'text'}. Correct "
            "that, or put the column in C() for categories."
        )
    measured = len(labels) > _FEW or (len(labels) > 3 and labels.str.match(r"\d+[.,]\d").any())
    if measured and labels.str.fullmatch(_QUANTITY).mean() > 0.9:
        raise InputError(
            f"it holds quantities as text, such as {labels[0]!r}. Write them as plain numbers, or "
            "put the column in C() for categories."
        )

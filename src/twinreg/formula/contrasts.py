"""How a category with k levels becomes k − 1 columns. The matrices are formulaic's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from twinreg.common.errors import InputError, is_number
from twinreg.common.types import Array
from twinreg.tables.labels import label_of

# Past this, formulaic's recurrence leaves the columns further than 10⁻⁹ from orthonormal.
MAX_POLYNOMIAL_LEVELS = 30


class Treatment:
    """An indicator for each level but the baseline, which `Categories` puts first."""

    usage = "contr.treatment('baseline')"

    def __init__(self, *given: Any, **named: Any) -> None:
        base, *others = (*given, *named.values()) or (None,)  # Any keyword: base, reference, ref.
        if others:
            raise TypeError
        self.base = None if base is None else label_of(base)


class Contrasts:
    """A coding with no baseline. A subclass's fields are the arguments of `contr.<name>`."""

    name: ClassVar[str]
    usage: ClassVar[str]

    def __post_init__(self) -> None:
        if not all(isinstance(value, bool) for value in vars(self).values()):
            raise TypeError

    def names(self, label: str, levels: Sequence[str]) -> list[str]:
        coding = self._formulaic()
        pattern = coding.get_factor_format(levels)
        return [pattern.format(name=label, field=x) for x in coding.get_coding_column_names(levels)]

    def matrix(self, levels: Sequence[str]) -> Array:
        """(k, k − 1): a row for each level. Every column sums to 0."""
        return self._formulaic().get_coding_matrix(levels).to_numpy()

    def _formulaic(self) -> Any:
        from formulaic.transforms.contrasts import ContrastsRegistry

        return getattr(ContrastsRegistry, self.name)(**vars(self))


@dataclass
class Sum(Contrasts):
    """A coefficient is a level less the mean of all the levels. The last level has none."""

    name, usage = "sum", "contr.sum"


@dataclass
class Helmert(Contrasts):
    """With `scale`, a level less the mean of those before it, or after it unless `reverse`."""

    reverse: bool = True
    scale: bool = False
    name, usage = "helmert", "contr.helmert(reverse=True, scale=False)"


@dataclass
class Difference(Contrasts):
    """A coefficient is a level less the one before it, or after it unless `backward`."""

    backward: bool = True
    name, usage = "diff", "contr.diff(backward=True)"


@dataclass
class Trend(Contrasts):
    """Orthonormal polynomials in the levels' scores, which by default are evenly spaced."""

    scores: list[float] | None = None
    name, usage = "poly", "contr.poly or contr.poly(scores=[1, 2, 5])"

    def __post_init__(self) -> None:
        if self.scores is not None and not all(map(is_number, self.scores)):
            raise TypeError

    def matrix(self, levels: Sequence[str]) -> Array:
        if len(levels) > MAX_POLYNOMIAL_LEVELS:
            raise InputError(
                f"contr.poly takes at most {MAX_POLYNOMIAL_LEVELS} levels. Use poly(x, degree)."
            )
        if self.scores is not None and not len(self.scores) == len({*self.scores}) == len(levels):
            raise InputError(f"give a different score for each of the {len(levels)} levels.")
        with np.errstate(all="ignore"):
            matrix = super().matrix(levels).astype(float)
            if not np.allclose(matrix.T @ matrix, np.eye(len(levels) - 1), rtol=0, atol=1e-6):
                raise InputError("the scores are too uneven for contr.poly. Use poly(x, degree).")
        return matrix


CONTRASTS: dict[str, type[Treatment | Contrasts]] = {
    "contr.treatment": Treatment,
    "contr.sum": Sum,
    "contr.helmert": Helmert,
    "contr.diff": Difference,
    "contr.poly": Trend,
    # patsy's names, which formulaic also takes.
    "Treatment": Treatment,
    "Sum": Sum,
    "Helmert": Helmert,
    "Diff": Difference,
    "Poly": Trend,
}

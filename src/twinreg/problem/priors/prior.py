"""What every prior on the slopes does: it checks its arguments, and becomes blocks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinreg.common.errors import InputError, listing, positive
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA, Block, Family, Slab
from twinreg.problem.priors.penalties import map_values
from twinreg.problem.priors.scales import Known, ScalePrior
from twinreg.problem.priors.shapes import Diagonal, Shape
from twinreg.problem.priors.values import freeze, in_column_order, numbers_in, show
from twinreg.problem.stats.sufficient import SufficientStats

EVIDENCE = "evidence"

# The positions among the columns of H of each term of a formula.
type Terms = Mapping[str, Sequence[int]]


class Columns(NamedTuple):
    """The slopes that a prior is applied to.

    Attributes:
        names, chosen: their names, and their positions among the columns of H.
        widening: a factor on the sd of the weak prior.
    """

    names: Sequence[str]
    chosen: NDArray[np.intp]
    stats: SufficientStats
    intercept: bool
    sigma: ScalePrior
    terms: Callable[[], Terms] = dict
    widening: float = 1.0


class Prior:
    """A prior on the slopes as the user states it. Subclasses are frozen dataclasses."""

    family: ClassVar[Family]
    relative: bool = False
    standardize: bool = False

    @property
    def _width(self) -> Any:
        """The width as stated: numbers, a scale prior or "evidence". None if there is none."""
        return None

    def _mean_and_shape(self, columns: Columns) -> tuple[Array, Shape]:
        """μ and L, before any standardising. An infinite width leaves a column flat."""
        return np.zeros(len(columns.names)), Diagonal(self._column_widths("scale", columns.names))

    def _slab(self, columns: Columns) -> Slab | None:
        """In the data's units. A prior that has one leaves no column flat."""
        return None

    def _units(self, columns: Columns) -> Array:
        """What the widths are divided by: the s_j if standardised, and otherwise 1."""
        if not self.standardize:
            return np.ones(len(columns.names))
        return column_spreads(columns.stats, columns.names, columns.intercept, columns.chosen)

    @property
    def maximises_evidence(self) -> bool:
        return bool(self._width == EVIDENCE)

    @property
    def learns_scale(self) -> bool:
        return self.maximises_evidence or isinstance(self._width, ScalePrior)

    @property
    def _scale(self) -> ScalePrior | None:
        """τ, where one width serves every column. An evidence scale is 1 until it is found."""
        width = 1.0 if self.maximises_evidence else self._width
        if isinstance(width, float) and math.isfinite(width):
            return Known(width)
        return width if isinstance(width, ScalePrior) else None

    def _column_widths(self, argument: str, names: Sequence[str]) -> Array:
        """Each column's width as stated, or 1 where the one width is `_scale`."""
        if self._scale is not None:
            return np.ones(len(names))
        width = math.inf if self._width is None else self._width
        return in_column_order(f"The prior's {argument}", width, names)

    def apply(self, columns: Columns) -> tuple[list[Block], dict[str, ScalePrior]]:
        """The blocks for the columns that are not left flat, and the priors of their scales."""
        positions = columns.chosen + columns.intercept
        mean, shape = self._mean_and_shape(columns)
        flat = np.isinf(shape.widths) if isinstance(shape, Diagonal) else np.zeros(len(mean), bool)
        if flat.all():
            return [], {}
        if self.standardize:
            shape = shape.divided_by(self._units(columns))
        if flat.any():
            shape = Diagonal(shape.widths[~flat])
        scales = {} if self._scale is None else {SCALE: self._scale}
        multipliers = (*scales, SIGMA) if self.relative else tuple(scales)
        block = Block(
            positions[~flat], self.family, mean[~flat], shape, multipliers, self._slab(columns)
        )
        return [block], scales

    def _strengths(self, sigma: float, widths: Any) -> Any:
        """λ for each of these widths, in the form in which they were given."""
        kappa, sigma = self._kappa(sigma), float(sigma)
        return map_values(widths, lambda each: self.family.strength(sigma, kappa, Diagonal(each)))

    def _kappa(self, sigma: float) -> float:
        """The multiplier of a prior whose penalty needs no data. Any other is refused."""
        sigma = positive("sigma", sigma)
        if self._needs_data:
            raise InputError(
                f"The penalty of {self!r:.80} depends on the data: read it from the Posterior, "
                "as post.penalty."
            )
        return sigma if self.relative else 1.0

    @property
    def _needs_data(self) -> bool:
        return self.standardize or self.learns_scale

    def _set_checked(self, **values: Any) -> None:
        """Check the switches, and store them and these values on the frozen dataclass."""
        for switch in (f.name for f in fields(self) if f.type is bool):  # type: ignore[arg-type]
            if not isinstance(value := getattr(self, switch), bool | np.bool_):
                raise InputError(f"{switch} must be True or False, not {value!r}.")
            values[switch] = bool(value)
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _width_text(self) -> tuple[str, str]:
        """The width as a formula, and a clause about τ if it has one."""
        if self.maximises_evidence:
            text, clause = "τ", ", τ maximising the evidence"
        elif self.learns_scale:
            text, clause = "τ", f", τ ~ {self._width}"
        else:
            text, clause = show(self._width), ""
        return text + self._units_text, clause

    @property
    def _units_text(self) -> str:
        return "·σ" * self.relative + "/sⱼ" * self.standardize

    def __repr__(self) -> str:
        given = [f.name for f in fields(self) if getattr(self, f.name) != f.default]  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in given)})"


def column_spreads(
    stats: SufficientStats, names: Sequence[str], intercept: bool, chosen: Any = slice(None)
) -> Array:
    """The s_j that `standardize=True` divides by. A constant column is refused."""
    spreads = stats.spreads(intercept)[chosen]
    if not spreads.all():
        constant = listing(names[j] for j in np.flatnonzero(spreads == 0).tolist())
        raise InputError(f"A constant column cannot be standardised: remove {constant}.")
    return spreads


def checked_width(name: str, value: Any) -> Any:
    if isinstance(value, ScalePrior):
        if not value.proper:
            raise InputError(
                f"{value!r} is for σ only: as {name} it makes the posterior improper. "
                "Use a proper scale prior, such as HalfCauchy(1)."
            )
        return value
    if isinstance(value, str):
        if value != EVIDENCE:
            raise InputError(f"{name} must be numbers, a scale prior or 'evidence', not {value!r}.")
        return value
    width = freeze(name, value)
    if not (numbers_in(width) > 0).all():
        raise InputError(f"{name} must be positive, not {show(width)}.")
    return width


def finite_width(name: str, value: Any, limit: str, learnable: bool = False) -> Any:
    """Finite numbers, or if `learnable` a scale prior. `limit` is what to use for infinity."""
    if isinstance(value, str) or (isinstance(value, ScalePrior) and not learnable):
        forms = "numbers or a scale prior, such as HalfCauchy(1)" if learnable else "numbers"
        raise InputError(f"{name} must be {forms}, not {value!r:.60}.")
    width = checked_width(name, value)
    if not isinstance(width, ScalePrior) and np.isinf(numbers_in(width)).any():
        raise InputError(
            f"{name} must be finite. Use {limit}, or give some terms their own prior, as in "
            'prior={"x": Flat(), ".": …}.'
        )
    return width

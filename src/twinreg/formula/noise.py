"""What a noise model reads: a time, and the levels that tell series or spreads apart."""

from dataclasses import dataclass

import numpy as np

from twinreg.common.rows import GroupRows
from twinreg.formula.evaluation import States, evaluate_numbers
from twinreg.formula.expressions import Call, Column, Expression
from twinreg.formula.groups import codes_of
from twinreg.formula.levels import GroupLevels
from twinreg.problem.noise.model import NoiseColumns
from twinreg.tables.reading import Kind
from twinreg.tables.typed_chunk import TypedChunk


@dataclass(frozen=True, eq=False)
class NoiseLayout:
    """`states` may still be empty, while only `factors` is read."""

    time: str | None
    by: str | None
    states: States

    @property
    def level_factors(self) -> list[Call]:
        if self.by is None:
            return []
        return [Call(f"noise by {self.by}", GroupLevels(), (Column(self.by, self.by),))]

    @property
    def _times(self) -> list[Column]:
        return [] if self.time is None else [Column(self.time, self.time)]

    @property
    def factors(self) -> list[Expression]:
        # As the argument of a function, a time that holds text is refused and not given levels.
        return [
            *self.level_factors,
            *(Call(f"I({x.label})", np.positive, (x,)) for x in self._times),
        ]

    def columns(self, kinds: dict[str, Kind]) -> NoiseColumns:
        levels = [x for factor in self.level_factors for x in self.states[factor.label]["levels"]]
        return NoiseColumns(levels, kinds.get(self.time or "") == "date")

    def rows(self, typed: TypedChunk, new_levels: dict[str, int] | None = None) -> GroupRows:
        """For complete rows. A series can be new, and is numbered in `new_levels`; a σ cannot."""
        times = [evaluate_numbers(time, typed, self.states) for time in self._times]
        Z = np.array(times).reshape(len(times), len(typed)).T
        for factor in self.level_factors:
            codes = codes_of(factor, typed, self.states, new_levels if times else None)
            return GroupRows(codes, Z, len(self.states[factor.label]["levels"]))
        return GroupRows(np.zeros(len(typed), np.int64), Z, 1)

"""What a noise model reads: a time, and the column whose levels each have a series or a σ."""

from dataclasses import dataclass

import numpy as np

from twinreg.common.rows import GroupRows
from twinreg.formula.evaluation import States, evaluate_numbers, levels_of
from twinreg.formula.expressions import Call, Column, Expression
from twinreg.formula.groups import codes_of
from twinreg.formula.levels import GroupLevels
from twinreg.problem.noise.model import NoiseColumns
from twinreg.tables.reading import Kind
from twinreg.tables.typed_chunk import TypedChunk


@dataclass(frozen=True, eq=False)
class NoiseLayout:
    """The columns of `AR1(time, by)` or `SigmaBy(by)`, and the design's `states`."""

    time: str | None
    by: str | None
    states: States

    @property
    def level_factors(self) -> list[Call]:
        if self.by is None:
            return []
        return [Call(f"noise by {self.by}", GroupLevels(), (Column(self.by, self.by),))]

    @property
    def factors(self) -> list[Expression]:
        if self.time is None:
            return [*self.level_factors]
        # Inside I(), a time that holds text is refused and not given levels.
        time = Call(f"I({self.time})", np.positive, (Column(self.time, self.time),))
        return [*self.level_factors, time]

    def columns(self, kinds: dict[str, Kind]) -> NoiseColumns:
        levels = [x for factor in self.level_factors for x in levels_of(factor, self.states)]
        return NoiseColumns(levels, kinds.get(self.time or "") == "date")

    def rows(self, typed: TypedChunk, new_levels: dict[str, int] | None = None) -> GroupRows:
        """Each complete row's level, and its time as Z. `new_levels` is as for `codes_of`."""
        if self.time is None:
            Z, new_levels = np.empty((len(typed), 0)), None  # A new level would have no σ.
        else:
            Z = np.array(evaluate_numbers(Column(self.time, self.time), typed, {}))[:, None]
        if self.by is None:
            return GroupRows(np.zeros(len(typed), np.int64), Z, 1)
        (factor,) = self.level_factors
        codes = codes_of(factor, typed, self.states, new_levels)
        return GroupRows(codes, Z, len(levels_of(factor, self.states)))

"""The group effects that the twin check compares: those of a few levels of each factor."""

from typing import Any, NamedTuple

import numpy as np

from twinreg.analytic.solution import Combinations
from twinreg.common.errors import InputError, listing
from twinreg.common.rows import GroupRows
from twinreg.common.types import Array
from twinreg.problem.problem import Problem
from twinreg.problem.variable_names import FactorNames

MAX_LEVELS = 12


class ChosenEffects(NamedTuple):
    """Every column's effect, at some `levels` of the problem's factor number `g`."""

    problem: Problem
    g: int
    levels: np.ndarray

    @staticmethod
    def of(problem: Problem, g: int) -> "ChosenEffects":
        """Levels spread from the one with fewest rows to the one with most."""
        assert problem.stats.groups is not None
        order = np.argsort(problem.stats.groups.factors[g].counts, kind="stable")
        places = np.linspace(0, len(order) - 1, min(len(order), MAX_LEVELS)).astype(int)
        return ChosenEffects(problem, g, order[places])

    @property
    def names(self) -> list[str]:
        factor, levels, columns, *_ = self.problem.groups[self.g].grouping
        return [f"{column} | {factor}[{levels[k]}]" for k in self.levels for column in columns]

    @property
    def combinations(self) -> Combinations:
        grouping = self.problem.groups[self.g].grouping
        q = len(grouping.columns)
        Z = np.tile(np.eye(q), (len(self.levels), 1))
        rows = GroupRows(self.levels.repeat(q), Z, len(grouping.levels))
        return Combinations(np.zeros((len(Z), len(self.problem.flat))), [(self.g, rows)])

    def read(self, posterior: Any) -> Array:
        """Their draws as (chain, draw, effect), matched by label."""
        grouping = self.problem.groups[self.g].grouping
        names = FactorNames.of(grouping)
        dims = ("chain", "draw", names.level, names.column)
        labels = {
            names.level: [grouping.levels[k] for k in self.levels],
            names.column: list(grouping.columns),
        }
        try:
            values = posterior[names.effects].sel(labels).transpose(*dims).to_numpy()
        except (KeyError, ValueError, TypeError):
            raise InputError(
                f"{names.effects!r} must have the dimensions {listing(dims)}, labelled with the "
                "fit's levels and columns, as from sample()."
            ) from None
        return values.reshape(*values.shape[:2], -1)

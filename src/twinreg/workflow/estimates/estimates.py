"""Estimates: some named quantities with their joint posterior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError, equal_tails, is_number, listing, warn
from twinreg.common.limits import MAX_DENSE_COLUMNS
from twinreg.problem.stats.system import collinearity_message
from twinreg.workflow.data.predictors import shown_value
from twinreg.workflow.display.facts import Facts, coefficient_table, title
from twinreg.workflow.display.printed import Printed
from twinreg.workflow.fitting.quantities import Linear, Quantities
from twinreg.workflow.fitting.solved import SUMMARY_COLUMNS, SolvedModel, joint_draws

_MAX_QUANTITIES, _MAX_MATRIX_CELLS = 50_000, 1 << 26


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Printed):
    """Some quantities with their joint posterior, as from `means` or `group_effects`.

    It is exact wherever the coefficients' posterior is. Back-transformed quantities need not have
    moments, so their `mean` is the posterior median and their `sd` is NaN.

    Attributes:
        index: the quantities' names.
        null: the value that means no effect: 0, or 1 for a ratio. Means have none.
    """

    quantities: Quantities
    index: pd.Index
    heading: str
    facts: Facts
    null: float | None = 0.0

    def __len__(self) -> int:
        return len(self.index)

    @property
    def labels(self) -> list[str]:
        """Each quantity's name as one text."""
        return _labels(self.index)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """`mean sd median lower upper p_positive`. For a ratio, the last is P(ratio > 1)."""
        of = self.quantities
        median, lower, upper = of.quantiles([0.5, *equal_tails(prob)])
        mean, sd = median, np.full(len(self), np.nan)
        if isinstance(of, Linear):
            mean, sd = of.constant + of.combinations.mean, of.combinations.sd
        columns = [mean, sd, median, lower, upper, of.above(self.null or 0.0)]
        return pd.DataFrame(np.column_stack(columns), self.index, SUMMARY_COLUMNS)

    def probability(self, above: float | None = None, below: float | None = None) -> pd.Series:
        """P(above < quantity ≤ below). Either end may be left out."""
        if above is None and below is None:
            raise InputError("Give a threshold: above=, below= or both.")
        low, high = _threshold("above", above, -math.inf), _threshold("below", below, math.inf)
        if low > high:
            raise InputError(f"Nothing is both above {low:g} and below {high:g}. Swap the two.")
        over_low, over_high = (
            self.quantities.above(end) if math.isfinite(end) else np.full(len(self), float(end < 0))
            for end in (low, high)
        )
        return pd.Series(np.maximum(over_low - over_high, 0), self.index, name="probability")

    def differences(self) -> "Estimates":
        """Row j less row i for each i < j, ordered by i and then j."""
        if len(self) < 2:
            raise InputError("differences() needs at least two quantities, and there is one.")
        require_room(self.quantities.fit, math.comb(len(self), 2))
        first, second = np.triu_indices(len(self), 1)
        index, facts = self.index, self.facts
        shared = [k for k in range(index.nlevels) if len(index.unique(k)) == 1]
        if 0 < len(shared) < index.nlevels:  # What every row has in common is said once.
            varying = [k for k in range(index.nlevels) if k not in shared]
            facts = [("of", _labels(index.droplevel(varying))[0]), *facts]
            index = index.droplevel(shared)
        names = list(index) if index.inferred_type == "string" else _labels(index)
        found = Estimates(
            self.quantities.differences(first, second),
            pd.Index([contrast(names[i], names[j]) for i, j in zip(first, second, strict=True)]),
            f"Differences between {self.heading[0].lower()}{self.heading[1:]}",
            facts,
        )
        return with_warnings(found)

    @property
    def cov(self) -> pd.DataFrame:
        """The posterior covariance."""
        if not isinstance(self.quantities, Linear):
            raise InputError("Back-transformed quantities need not have a cov. Use draws().")
        if len(self) > MAX_DENSE_COLUMNS:
            raise InputError(f"cov is limited to {MAX_DENSE_COLUMNS:,} quantities. Use draws().")
        return pd.DataFrame(self.quantities.cov, self.index, self.index)

    def draws(self, n: int = 4000, seed: int = 0) -> pd.DataFrame:
        """Joint draws, a column for each quantity. One `n` and `seed` give one set of β."""
        of = self.quantities
        draws = joint_draws(of.fit, n, seed, len(self), of.uses_group_effects)
        values = of.values(draws, slice(None))[0]
        return pd.DataFrame(values, pd.RangeIndex(n, name="draw"), self.index)

    @property
    def mcse(self) -> pd.Series:
        """The Monte Carlo error of `mean`, which is 0 where the posterior is exact."""
        return pd.Series(self.quantities.mcse, self.index, name="mcse")

    @property
    def prior_only(self) -> pd.Series:
        """Which quantities the data cannot determine, such as the mean of an empty cell."""
        return pd.Series(self.quantities.prior_only, self.index, name="prior_only")

    @property
    def method(self) -> str:
        """The fit's, or `"independent draws"` if an exact fit had to be sampled."""
        solution = self.quantities.fit.solution
        sampled_here = solution.chains is None and not self.quantities.exact
        return "independent draws" if sampled_here else solution.method

    @property
    def notes(self) -> list[str]:
        """What the user was warned of."""
        if not (marked := self.quantities.prior_only).any():
            return []
        columns = self.quantities.fit.model.columns
        names = listing(np.array(self.labels, dtype=object)[marked], most=4)
        cause = "There are more columns than rows."
        if len(columns.names) + columns.intercept <= columns.stats.n:
            cause = "A cell is empty, or a term is aliased. " + collinearity_message(
                columns.names,
                columns.stats.system(columns.intercept).collinear(),
                columns.intercept,
            )
        return [f"The data cannot determine {names}: only the prior does. {cause}"]

    def shown(self, prob: float) -> tuple[str, Facts, pd.DataFrame]:
        """The heading, facts and table that are printed."""
        summary = self.summary(prob).set_axis(self.labels)
        table = coefficient_table(summary, prob)
        if not isinstance(self.quantities, Linear):
            table = table.drop(columns="sd").rename(columns={"mean": "median"})
        if self.null is None:
            table = table.drop(columns="P(>0)")
        elif self.null:
            table = table.rename(columns={"P(>0)": f"P(>{self.null:g})"})
        exact = self.quantities.exact and self.quantities.fit.solution.effective_size == math.inf
        if not exact:
            table["mcse"] = [f"{error:.2g}" for error in self.quantities.mcse]
        if self.notes:
            table["note"] = np.where(self.quantities.prior_only, "prior only", "")
        method = self.method + ", exact" * exact
        facts = [("model", title(self.quantities.fit.design)), *self.facts, ("method", method)]
        return self.heading, facts + [("note", note) for note in self.notes], table

    def _shown(self) -> tuple[str, Facts, pd.DataFrame]:
        return self.shown(0.95)


def with_warnings(estimates: Estimates) -> Estimates:
    for note in estimates.notes:
        warn(note)
    return estimates


def contrast(first: str, second: str, sign: str = "-") -> str:
    """The name of a difference, or of a ratio."""
    names = (f"({name})" if " " in name or name[:1] == "-" else name for name in (second, first))
    return f" {sign} ".join(names)


def require_room(fit: SolvedModel, count: int, sparse: bool = False) -> None:
    width = fit.solution.sparse_cells if sparse else len(fit.problem.coef_names)
    most = min(_MAX_QUANTITIES, _MAX_MATRIX_CELLS // width)
    if count > most:
        raise InputError(
            f"That takes {count:,} sums of coefficients, and the limit is {most:,} at a time."
        )


def _labels(index: pd.Index) -> list[str]:
    """Each entry as one text. Numbers are rounded, unless two texts would then be the same."""

    def spelled(show: Callable[[Any], str]) -> list[str]:
        return [
            ", ".join(
                show(value) if name is None else f"{name} = {show(value)}"
                for name, value in zip(index.names, key, strict=True)
            )
            for key in (index if index.nlevels > 1 else zip(index))
        ]

    short = spelled(shown_value)
    return short if len(set(short)) == len(short) else spelled(str)


def _threshold(name: str, value: Any, default: float) -> float:
    if value is not None and (not is_number(value) or math.isnan(value)):
        raise InputError(f"{name} must be a number, not {value!r:.60}.")
    return default if value is None else float(value)

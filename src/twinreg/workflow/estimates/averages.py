"""The average of the line, or of its slope, over a population with some predictors set."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from twinreg.common.errors import InputError
from twinreg.common.indicators import dense, stacked
from twinreg.common.types import Array
from twinreg.formula.expressions import columns_in
from twinreg.workflow.estimates.design_rows import line
from twinreg.workflow.estimates.population import Population

type Setting = dict[str, Any]
"""Some predictors, each with the value that it is given in every row."""
type Measure = Callable[[pd.DataFrame], Array]
"""`line` or `slope`."""
type ByGroup = dict[tuple[Any, ...], Array]
"""For each combination of the values of `by`, a row [c, constant] for each setting."""

_BLOCK_CELLS = 1 << 20
# The offsets count as one term, whose column is the constant. No other term has this label.
_OFFSET = "offset()"


def grid(values: Mapping[str, Sequence[Any]]) -> list[Setting]:
    """Every combination, with the last predictor varying fastest."""
    return [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]


@dataclass(frozen=True, eq=False)
class Averages:
    """Averages within each group of `by`, under each of some settings of the same predictors."""

    population: Population
    settings: list[Setting]
    by: list[str]
    balanced: bool

    def lines(self) -> ByGroup:
        """The average line. Terms that use no predictor that is set are evaluated only once."""
        first = self._in_batches(self._line, self.settings[:1], self._terms)
        if len(self.settings) == 1:
            return first
        changes = self.of_terms_in(self.settings[0], self._line)
        again = np.zeros(len(self.settings), np.intp)
        return {key: first[key][again] + (rows - rows[again]) for key, rows in changes.items()}

    def of_terms_in(self, names: Iterable[str], measure: Measure) -> ByGroup:
        """The average of `measure`, valid only in the columns made from these predictors.

        The other columns cancel in a difference along one of them, and are 0 in a slope.
        """
        terms = {term: reads for term, reads in self._terms.items() if reads & {*names}}
        return self._in_batches(measure, self.settings, terms)

    def _in_batches(
        self, measure: Measure, settings: list[Setting], terms: dict[str, set[str]]
    ) -> ByGroup:
        """Where the fit `absorbs`, the rows are CSR, and only a batch of them is ever dense."""
        fit = self.population.fit
        if not fit.absorbs:
            return self._average(measure, settings, terms)
        count = 1 + len(settings) * len(fit.problem.coef_names) // (8 * _BLOCK_CELLS)
        parts = defaultdict(list)
        for batch in np.array_split(np.arange(len(settings)), count):
            for key, rows in self._average(measure, [settings[k] for k in batch], terms).items():
                parts[key].append(sparse.csr_array(rows))
        return {key: stacked(rows) for key, rows in parts.items()}

    @cached_property
    def _line(self) -> Measure:
        return partial(line, self.population.fit)

    @cached_property
    def _terms(self) -> dict[str, set[str]]:
        design = self.population.fit.design
        terms = {term: {*names} for term, names in design.term_predictors.items()}
        return terms | {_OFFSET: {*columns_in(*design.offsets)}} if design.offsets else terms

    def _average(
        self, measure: Measure, settings: list[Setting], terms: dict[str, set[str]]
    ) -> ByGroup:
        population = self.population
        if self.balanced:
            return self._by_setting(partial(self._over_grid, measure, terms), settings)
        if population.data is None and not (self.by and population.fit_has_rows):
            with contextlib.suppress(InputError):
                return self._by_setting(partial(self._from_statistics, measure, terms), settings)
        return self._over_rows(measure, settings, set().union(*terms.values()))

    def _by_setting(
        self, average: Callable[[list[Setting]], Array], settings: list[Setting]
    ) -> ByGroup:
        """Where there are no rows to split, each group is a further setting."""
        groups = grid({name: self.population.required_levels(name) for name in self.by})
        return {
            tuple(group.values()): average([group | setting for setting in settings])
            for group in groups
        }

    def _over_rows(self, measure: Measure, settings: list[Setting], reads: set[str]) -> ByGroup:
        """Rows that agree in the predictors that matter are evaluated once."""
        population, fixed = self.population, settings[0].keys()
        order = [
            {level: k for k, level in enumerate(self.population.required_levels(name))}
            for name in self.by
        ]
        keys = list(dict.fromkeys([*self.by, *sorted(reads - fixed)]))
        # Numbers seldom repeat, so looking for repeats pays only if it saves many evaluations.
        numbers = sum(not population.is_category(name) for name in keys)
        merge_repeats = numbers <= (2 if len(settings) > 2 else 0)
        free = [name for name in population.fit.design.predictors if name not in fixed]
        sums: dict[tuple[Any, ...], Any] = defaultdict(float)
        counts: dict[tuple[Any, ...], float] = defaultdict(float)
        for frame in population.frames([*free, *self.by]):
            weights = np.ones(len(frame))
            if merge_repeats:
                frame, weights = _distinct(frame, keys)
            size = 1 + _BLOCK_CELLS // (1 + population.fit.design.row_cells(sparse=True))
            for start in range(0, len(frame), size):
                block, w = frame.iloc[start : start + size], weights[start : start + size]
                codes = _group_codes(block, self.by)
                adding = sparse.csr_array((w, (codes, np.arange(len(w))))) if self.by else w[None]
                totals = np.stack(
                    [dense(adding @ measure(_with(block, s))) for s in settings], axis=1
                )
                firsts = np.unique(codes, return_index=True)[1]
                for row, total, count in zip(firsts, totals, adding.sum(axis=1), strict=True):
                    key = tuple(block[name].iloc[row] for name in self.by)
                    sums[key], counts[key] = sums[key] + total, counts[key] + count

        def place(key: tuple[Any, ...]) -> list[Any]:
            return [
                known.get(value, len(known)) if isinstance(value, str) else value
                for known, value in zip(order, key, strict=True)
            ]

        return {key: sums[key] / counts[key] for key in sorted(sums, key=place)}

    def _over_grid(
        self, measure: Measure, terms: dict[str, set[str]], settings: list[Setting]
    ) -> Array:
        """Each term over the levels of its own categories, with numbers at their means."""
        population, fixed = self.population, settings[0].keys()
        needed = set().union(*terms.values()) - fixed
        means = {n: population.mean(n) for n in needed if not population.is_category(n)}
        base = self.population.any_row | means
        by_categories: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for term, reads in terms.items():
            by_categories[tuple(sorted(reads - fixed - means.keys()))] += self._columns(term)
        found = dense(measure(pd.DataFrame([base | setting for setting in settings])))
        for categories, columns in by_categories.items():
            if categories:
                levels = {name: population.required_levels(name) for name in categories}
                cells = pd.DataFrame([base | cell for cell in grid(levels)])
                averages = [measure(_with(cells, s))[:, columns].mean(axis=0) for s in settings]
                found[:, columns] = averages
        return found

    def _from_statistics(
        self, measure: Measure, terms: dict[str, set[str]], settings: list[Setting]
    ) -> Array:
        """The average from the sufficient statistics alone.

        Each term must use only predictors that are set, or else none of them.
        """
        fit, fixed = self.population.fit, settings[0].keys()
        unset = [term for term, reads in terms.items() if reads - fixed]
        # The statistics hold the weighted mean of each column of the line, over all the rows.
        held = measure is self._line and not (self.by or fit.design.weighted)
        if _OFFSET in unset or any(terms[term] & fixed or not held for term in unset):
            raise InputError("The sufficient statistics do not hold this average.")
        found = dense(measure(pd.DataFrame([self.population.any_row | s for s in settings])))
        columns = [j for term in unset for j in self._columns(term)]
        found[:, columns] = fit.problem.with_ones(fit.problem.stats.x_mean[None])[:, columns]
        return found

    def _columns(self, term: str) -> list[int]:
        design = self.population.fit.design
        columns = [len(design.names)] if term == _OFFSET else design.term_columns[term]
        return [design.intercept + j for j in columns]


def _with(frame: pd.DataFrame, setting: Setting) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, value in setting.items():
        is_text, codes = isinstance(value, str), np.zeros(len(frame), np.int8)
        frame[name] = pd.Categorical.from_codes(codes, [value]) if is_text else value
    return frame


def _group_codes(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    if not names:
        return np.zeros(len(frame), np.int64)
    return frame.groupby(names, sort=False).ngroup().to_numpy()


def _distinct(frame: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, Array]:
    """One row for each combination of these columns, and how many rows it stands for."""
    codes = _group_codes(frame, names)
    counts = np.bincount(codes)
    chosen = np.empty(len(counts), np.int64)
    chosen[codes] = np.arange(len(codes))
    return frame.iloc[chosen], counts.astype(float)

"""Whether a residual resembles the one before it: in the order of the rows, or along a time."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from twinreg.common.rows import GroupRows
from twinreg.common.types import Array
from twinreg.problem.noise.ar1 import Autocorrelation, in_time_order
from twinreg.workflow.diagnosis import remedies
from twinreg.workflow.diagnosis.remedies import Remedy, literal, quoted
from twinreg.workflow.diagnosis.sample import Sample
from twinreg.workflow.diagnosis.verdicts import FALSE_ALARM_RATE, MIN_SD_ERROR, SLIGHT, Along, Check
from twinreg.workflow.diagnosis.working_model import WorkingModel, beta_tails, differencing

_TIME_WORDS = re.compile(
    r"(?<![a-z])(t|time|timestamp|date|year|yr|quarter|month|week|day|hour|minute|period|wave|visit)s?"
    r"(?![a-z])"
)
_ROW_ORDER = "the order of the rows"
_MIN_PAIRS = 7
# A factor's rows lie together if this share of them have the level of the row before.
_MIN_IN_RUNS = 0.6


class Series(NamedTuple):
    """Pairs of successive rows along `time`, or in row order if that is None, within each `by`."""

    time: str | None
    by: str | None
    along: Along
    earlier: np.ndarray
    later: np.ndarray

    @staticmethod
    def of(time: str | None, by: str | None, along: Along, codes: np.ndarray) -> "Series | None":
        """None if a time repeats within a series, or if too few rows have a near neighbour."""
        order, gaps = in_time_order(GroupRows(codes, along.values[:, None], 0))
        if not gaps.all() or np.isfinite(gaps).sum() < max(_MIN_PAIRS, len(gaps) / 2):
            return None
        near = np.flatnonzero(gaps <= 2.5 * np.median(gaps[np.isfinite(gaps)]))
        return Series(time, by, along, order[near - 1], order[near])

    def __str__(self) -> str:
        return self.along.name + f", within each {self.by}" * (self.by is not None)

    def correlation(self, errors: Array) -> Array:
        """Σ e_s e_t / Σ e², over the rows that are in a pair. Rows run down the first axis."""
        paired = errors[np.union1d(self.earlier, self.later)]
        products = np.sum(errors[self.earlier] * errors[self.later], axis=0)
        return products / np.maximum(np.sum(paired**2, axis=0), 1e-300)

    @property
    def rows_per_pair(self) -> float:
        """A factor that undoes the bias of `correlation` in short series; 1 for one series."""
        return len(np.union1d(self.earlier, self.later)) / (len(self.later) + 1)


def _is_time(sample: Sample, name: str) -> bool:
    """A date; a predictor that is evenly spaced or named like a time; or a column that is both.

    For a column outside the model, increasing values count as evenly spaced.
    """
    column = sample.table[name]
    if column.dtype.kind not in "fM" or column.isna().any() or sample.counts[name] < 3:
        return False
    if column.dtype.kind == "M":
        return True
    gaps = np.diff(np.unique(sample.number(name).values))
    even = np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.02) >= 0.8
    if name in sample.predictors:
        return bool(even or _has_time_name(name))
    ordered = column.is_monotonic_increasing and column.is_unique
    return bool(even or ordered) and _has_time_name(name)


def _has_time_name(name: str) -> bool:
    return bool(_TIME_WORDS.search(re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))


def _all_series(sample: Sample) -> Iterator[Series]:
    """Those of the fit's own AR1; or else along each time, and in the order of the rows."""
    design, rows, zeros = sample.post.design, sample.residuals.rows, np.zeros(len(sample), np.int64)
    if (time := design.noise_time) is not None and rows.noise:
        along = Along(time, rows.noise.Z[:, 0])
        yield from filter(None, [Series.of(time, design.noise_by, along, rows.noise.codes)])
        return
    groupings = [grouping.name for grouping in design.groupings]
    repeated = [name for name in sample.table if 1 < sample.counts[name] <= len(sample) / 2]
    repeated.sort(key=lambda name: (name not in groupings, sample.counts[name]))
    times = [name for name in sample.table if _is_time(sample, name)]
    pairs: list[set[tuple[int, int]]] = []
    for time in sorted(times, key=lambda name: not _has_time_name(name)):
        along = sample.number(time)
        series = Series.of(time, None, along, zeros)
        for by in (by for by in repeated if by != time and series is None):
            series = Series.of(time, by, along, sample.category(by).values.astype(np.int64) + 1)
        if series and (own := _pairs(series)) not in pairs:
            pairs.append(own)
            yield series
    along = Along(_ROW_ORDER, rows.source_positions.astype(float))
    series, steps = Series.of(None, None, along, zeros), np.diff(rows.response)
    for by in (by for by in groupings if by in repeated):
        codes = sample.category(by).values.astype(np.int64)
        if np.mean(np.diff(codes) == 0) >= _MIN_IN_RUNS:  # Each level is a series of its own.
            series = Series.of(None, by, along, codes)
            break
    # A table that is sorted by its response has alike neighbours under any model.
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    if series and not is_sorted:
        own = _pairs(series)
        if not any(len(own & other) > len(own) / 2 for other in pairs):
            yield series


def _pairs(series: Series) -> set[tuple[int, int]]:
    ends = np.sort([series.earlier, series.later], axis=0).tolist()
    return {*zip(*ends, strict=True)}


def autocorrelation(sample: Sample, model: WorkingModel) -> Check:
    """The lag-one correlation, against that of residuals simulated from the model."""
    if not (every := list(_all_series(sample))):
        return Check("autocorrelation", "not run", "The rows have no order that could show it.")
    found = []
    for series in every:
        null = series.correlation(model.simulated)
        p = 2 * min(
            beta_tails((1 + float(series.correlation(model.winsorised))) / 2, (1 + null) / 2)
        )
        seen = float(series.correlation(model.residual)) * series.rows_per_pair
        rho = float(np.clip(seen - null.mean() * series.rows_per_pair, -0.98, 0.98))
        found.append((p < FALSE_ALARM_RATE / len(every), abs(rho), rho, seen, series))
    significant, _, rho, seen, series = max(found, key=lambda test: test[:2])
    text = f"Along {series}, successive residuals have a correlation of {np.clip(seen, -1, 1):z.2f}"
    good = Check("autocorrelation", "good", "", pairs=(series.earlier, series.later))
    if significant and abs(seen - rho) >= 0.05:
        text += f", where the model expects {seen - rho:z.2f}"
    if not significant:
        return replace(good, text=f"{text}, which could be chance.")
    if (factor := np.sqrt((1 + abs(rho)) / (1 - abs(rho)))) < MIN_SD_ERROR:
        return replace(good, text=f"{text}: {SLIGHT}")
    text += (
        f". The rows are not independent, so the interval for a mean or a trend may be "
        f"{factor:.1f} times too {'narrow' if rho > 0 else 'wide'}."
    )
    own, back, earlier = np.ones(len(model)), np.zeros(len(model)), np.arange(len(model))
    own[series.later], earlier[series.later] = (1 - rho**2) ** -0.5, series.earlier
    back[series.later] = rho * own[series.later]
    mended = model.with_whitening(differencing(own, back, earlier))
    remedy = _remedy(sample, series)
    return replace(good, verdict="bad", text=text, remedy=remedy, within=series.by, mended=mended)


def _remedy(sample: Sample, series: Series) -> Remedy | None:
    post, time = sample.post, series.time
    call = remedies.multilevel(post)
    if time is not None and isinstance(noise := post.problem.noise, Autocorrelation):
        if noise.stated.rho is not None:
            return call.with_noise(_ar1(time, series.by))
        own = [quoted(time)] if time in post.design.predictors else []
        # What AR(1) leaves is slower: a trend, or a level for each series.
        trend = call if own else remedies.for_other_columns(post, call)
        slower = [remedies.with_term(trend, f"s({quoted(time)})", own)]
        if series.by and series.by not in {grouping.name for grouping in post.design.groupings}:
            slower.append(remedies.with_term(call, f"(1 | {quoted(series.by)})"))
        return next((x for x in slower if x.formula != call.formula), None)
    if time is None:
        time = next(x for k in range(99) if (x := "row" + "_" * k) not in {*post.design.kinds})
        formula = call.formula + f" - {time}" * bool(post.design.dot)
        length = "len(y)" if post.design.formula is None else "len(data)"
        call = replace(call, formula=formula, data=f"{call.data}.assign({time}=range({length}))")
    return call.with_noise(_ar1(time, series.by))


def _ar1(time: str, by: str | None) -> str:
    return f"tr.AR1({literal(time)}{'' if by is None else f', by={literal(by)}'})"

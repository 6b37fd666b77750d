"""Autocorrelated noise: rows of one series that are d steps apart have the correlation ρᵈ."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twinreg.common.errors import InputError, column_name, is_number, listing
from twinreg.common.limits import MAX_TIME_GAPS
from twinreg.common.rows import GroupRows, Rows
from twinreg.common.types import Array
from twinreg.problem.noise.model import Noise, NoiseBlock, NoiseColumns
from twinreg.problem.priors.blocks import Scales
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.stats.components import Component, NoiseStats
from twinreg.problem.stats.sufficient import SufficientStats

RHO = "rho"
# The components: first rows; and for each gap, the rows after it, those before it, and the change.
FIRST, LATER, EARLIER, CHANGE = 0.0, 1.0, 2.0, 3.0
# A gap this near to a whole number of steps counts as one: for rounded times, and for months.
_NEARLY_WHOLE, _NEARLY_WHOLE_DATES = 0.02, 0.12
_BLOCK_CELLS = 1 << 21


@dataclass(frozen=True)
class AR1(Noise):
    """Within a series, e_t = ρ·e_{t−1} + N(0, σ²), and a row's noise is e_t/√w.

    Args:
        time: a column of numbers or dates. One step is the commonest gap between rows.
        by: a column that tells the series apart.
        rho: a number if it is known. Otherwise its density is (1 − ρ²)^(−1/2), up to
            |ρ| = 1 − 1/(10T) for a span of T steps. Unless every gap is whole, ρ is positive.
    """

    time: str
    by: str | None = None
    rho: float | None = None

    def __post_init__(self) -> None:
        column_name("AR1's time", self.time)
        column_name("AR1's by", "" if self.by is None else self.by)
        if self.rho is not None:
            if not (is_number(self.rho) and -1 < self.rho < 1):
                raise InputError(f"rho must be a number between -1 and 1, not {self.rho!r:.60}.")
            object.__setattr__(self, "rho", float(self.rho))

    @property
    def columns(self) -> tuple[str, str | None]:
        return self.time, self.by

    def statistics(
        self,
        chunks: Iterable[Rows],
        shift: Array,
        labels: Callable[[np.ndarray], Iterable[object]] = list,
        earlier: NoiseStats | None = None,
    ) -> NoiseStats:
        """A component for the series' first rows, and three for each distinct gap.

        For consecutive rows s and t with the correlation φ, those three are the terms of
        (e_t − φe_s)² = (1 − φ)e_t² − φ(1 − φ)e_s² + φ(e_t − e_s)², which is stable as φ nears 1.
        """
        parts = [replace(rows, observed=None) for rows in chunks]
        old = [] if earlier is None or earlier.ends is None else [earlier.ends]
        rows = Rows.join(old + [_with_first_times(part) for part in parts])
        assert rows.noise is not None
        order, gaps = in_time_order(rows.noise)
        starts, is_new = np.isinf(gaps), order >= sum(map(len, old))
        if not (is_new | starts).all() or (old and not gaps.all()):
            raise InputError(
                f"Without the fitted rows, an update must come after each series' last "
                f"{self.time!r}. Fit all the rows again."
            )
        if not gaps.all():
            tied = rows.source_positions[order[int(gaps.argmin()) + np.arange(-1, 1)]]
            remedy = "Average them" + ", or name the column of series with by=" * (self.by is None)
            raise InputError(
                f"Rows {listing(labels(tied))} are in one series at the same {self.time!r}. "
                f"{remedy}."
            )
        stats = earlier or NoiseStats({})
        if len(firsts := order[starts & is_new]):
            stats += NoiseStats({(FIRST, 0.0): Component.of(rows[firsts], shift)})
        size = 1 + _BLOCK_CELLS // len(shift)
        for gap, places in self._by_gap(gaps):
            for some in (places[start : start + size] for start in range(0, len(places), size)):
                later, before = rows[order[some]], rows[order[some - 1]]
                kinds = {LATER: (later, None), EARLIER: (before, None), CHANGE: (later, before)}
                each = {(k, gap): Component.of(x, shift, less) for k, (x, less) in kinds.items()}
                stats += NoiseStats(each)
        ends = rows[order[np.roll(starts, -1)]]
        assert ends.noise is not None
        ends.noise.Z[:, 1] = rows.noise.Z[order[starts], 1]
        return replace(stats, ends=ends)

    def _by_gap(self, gaps: Array) -> list[tuple[float, np.ndarray]]:
        """Each distinct gap, with its places. Gaps that differ by rounding alone are one."""
        places = np.flatnonzero(np.isfinite(gaps))
        places = places[np.argsort(gaps[places], kind="stable")]
        breaks = 1 + np.flatnonzero(gaps[places[1:]] > (1 + 1e-6) * gaps[places[:-1]])
        if len(breaks) >= MAX_TIME_GAPS:
            raise InputError(
                f"{self.time!r} has {len(breaks) + 1:,} different gaps between rows, and AR1 takes "
                f"{MAX_TIME_GAPS:,}. Round the times."
            )
        return [(float(gaps[x].mean()), x) for x in np.split(places, breaks) if len(x)]

    def apply(
        self, stats: SufficientStats, intercept: bool, sigma: ScalePrior, columns: NoiseColumns
    ) -> "Autocorrelation":
        assert stats.noise and stats.noise.ends and stats.noise.ends.noise
        found = [
            (gap, x.count) for (kind, gap), x in stats.noise.components.items() if kind == LATER
        ]
        if not found:
            raise InputError("Each series has one row, so AR1 has no neighbours to correlate.")
        gaps, counts = np.array(sorted(found)).T
        tolerance = _NEARLY_WHOLE_DATES if columns.dated else _NEARLY_WHOLE
        similar = np.abs(gaps / gaps[:, None] - 1) <= tolerance
        near = similar[_middle_of_largest(similar @ counts)]
        step = float(np.average(gaps[near], weights=counts[near]))
        whole = (np.abs(gaps / step - np.maximum(1, np.round(gaps / step))) <= tolerance).all()
        if not whole:
            step = float(
                gaps[_middle_of_largest(np.isclose(gaps, gaps[:, None], 1e-6, 0) @ counts)]
            )
            if self.rho is not None and self.rho < 0:
                raise InputError(
                    f"A negative rho needs gaps in {self.time!r} that are whole numbers of steps."
                )
        span = np.ptp(stats.noise.ends.noise.Z, axis=1).max() / step
        return Autocorrelation(self, step, bool(whole), 1 - 1 / (10 * max(span, 1.0)))

    def __str__(self) -> str:
        return f"AR(1) along {self.time}" + f", within each {self.by}" * (self.by is not None)


def _middle_of_largest(counts: Array) -> int:
    """The argmax, or the middle one if there are ties."""
    largest = np.flatnonzero(counts == counts.max())
    return int(largest[(len(largest) - 1) // 2])


def _with_first_times(rows: Rows) -> Rows:
    """The rows with each time twice, since `NoiseStats.ends` holds a last time and a first."""
    assert rows.noise is not None
    return replace(rows, noise=replace(rows.noise, Z=rows.noise.Z[:, [0, 0]]))


def in_time_order(rows: GroupRows) -> tuple[np.ndarray, Array]:
    """The rows by series and time, and each one's gap after the last, which is inf at a start."""
    order = np.argsort(rows.Z[:, 0], kind="stable")
    if rows.codes.any():
        order = order[np.argsort(rows.codes[order], kind="stable")]
    gaps = np.diff(rows.Z[order, 0], prepend=np.nan)
    gaps[np.diff(rows.codes[order], prepend=-1) != 0] = np.inf
    return order, gaps


@dataclass(frozen=True, eq=False)
class Autocorrelation(NoiseBlock):
    """R_ts = ρᵈ/(1 − ρ²), where d = |t − s|/step, rounded if every fitted gap is `whole`.

    Attributes:
        largest: the bound on |ρ|, within which the prior of arcsin ρ is uniform.
    """

    stated: AR1
    step: float
    whole: bool
    largest: float
    names = (RHO,)

    @property
    def angles(self) -> tuple[float, float]:
        """The range of arcsin ρ."""
        return -math.asin(self.largest) * self.whole, math.asin(self.largest)

    def correlation(self, scales: Scales, gaps: Array, xp: Any = np) -> Array:
        """φ = ρᵈ for each gap in time. It is 0 for an infinite one, and so is its gradient."""
        infinite = np.isinf(gaps)
        return (
            xp.expand_dims(scales[RHO], -1) ** np.where(infinite, 1, self.steps(gaps)) * ~infinite
        )

    def steps(self, gaps: Array) -> Array:
        """d, for gaps of 0 or more."""
        return np.maximum(np.round(gaps / self.step), gaps > 0) if self.whole else gaps / self.step

    def variance(self, scales: Scales, rows: GroupRows | None = None) -> Array:
        rho = np.asarray(scales[RHO])[..., None]
        return np.ones(1 if rows is None else len(rows.codes)) / ((1 - rho) * (1 + rho))

    def given_last(self, scales: Scales, gaps: Array, xp: Any = np) -> tuple[Array, Array]:
        """φ and v, where e_t given the row before the gap is N(φe_s, σ²v)."""
        rho, phi = xp.expand_dims(scales[RHO], -1), self.correlation(scales, gaps, xp)
        return phi, (1 - phi) * (1 + phi) / ((1 - rho) * (1 + rho))

    def coefficients(self, scales: Scales, stats: NoiseStats, xp: Any = np) -> tuple[Array, Array]:
        kinds, gaps = np.array([*stats.components]).T
        phi, variance = self.given_last(scales, np.where(kinds == FIRST, np.inf, gaps), xp)
        shares = xp.where(kinds <= LATER, 1 - phi, xp.where(kinds == EARLIER, phi * (phi - 1), phi))
        return shares / variance, xp.log(variance) @ ((kinds <= LATER) * stats.counts) / 2

    def draw(self, scales: Scales, rows: GroupRows, rng: np.random.Generator) -> Array:
        order, gaps = in_time_order(rows)
        distinct, kinds = np.unique(gaps, return_inverse=True)
        phi, variance = (np.moveaxis(x, -1, 0).copy() for x in self.given_last(scales, distinct))
        e, sd = rng.standard_normal((len(gaps), *phi.shape[1:])), np.sqrt(variance)
        for t, kind in enumerate(kinds):  # The first gap is infinite, so its φ is 0.
            e[t] = sd[kind] * e[t] + phi[kind] * e[t - 1]
        return np.moveaxis(e[np.argsort(order)], 0, -1)

    def draw_after(
        self, scales: Scales, rows: GroupRows, gaps: Array, rng: np.random.Generator
    ) -> Array:
        """`draw`, but given a noise of 0 at each series' end, for rows that are `gaps` after it."""
        later = np.isfinite(gaps)
        codes = 2 * rows.codes + later  # Rows within the fitted span form a separate series.
        times = np.where(later, self.step * self.steps(gaps), rows.Z[:, 0])
        series, own = np.unique(codes | 1, return_inverse=True)
        both = np.append(codes, series), np.append(times, np.zeros(len(series)))[:, None]
        e, at_end = np.split(
            self.draw(scales, GroupRows(*both, 2 * rows.levels), rng), [len(codes)], axis=-1
        )
        e[..., later] -= self.correlation(scales, gaps[later]) * at_end[..., own[later]]
        return e

    def neighbours(self, rows: GroupRows) -> np.ndarray:
        """The row itself, the one before it and the one after it."""
        order, gaps = in_time_order(rows)
        before = np.where(np.isinf(gaps), order, np.roll(order, 1))
        after = np.where(np.isinf(np.roll(gaps, -1)), order, np.roll(order, -1))
        return np.column_stack([order, before, after])[np.argsort(order)]

    def precision(self, scales: Scales, rows: GroupRows, neighbours: np.ndarray) -> Array:
        gaps = np.abs(rows.Z[neighbours[:, 1:], 0] - rows.Z[neighbours[:, :1], 0]).T
        (back, own), (forward, next_) = (
            self.given_last(scales, np.where(x, x, np.inf)) for x in gaps
        )
        return np.stack([1 / own + forward**2 / next_, -back / own, -forward / next_], axis=-1)

    def after_ends(self, stats: SufficientStats, rows: GroupRows) -> tuple[Rows, Array]:
        """For each row, its series' last fitted row, and the time since. inf if it is not later."""
        assert stats.noise and stats.noise.ends and stats.noise.ends.noise
        ends, series = stats.noise.ends, stats.noise.ends.noise.codes
        last = ends[np.searchsorted(series, rows.codes).clip(0, len(ends) - 1)]
        assert last.noise is not None
        gaps = rows.Z[:, 0] - last.noise.Z[:, 0]
        return last, np.where(
            (last.noise.codes == rows.codes) & (gaps > 1e-6 * self.step), gaps, np.inf
        )

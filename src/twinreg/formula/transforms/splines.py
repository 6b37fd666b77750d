"""Spline terms: bs, cr and cc."""

import operator
from typing import Any

import numpy as np

from twinreg.common.errors import InputError, is_number
from twinreg.common.limits import MAX_KNOTS
from twinreg.common.types import Array
from twinreg.formula.transforms.bases import at_most
from twinreg.formula.transforms.quantiles import quantiles
from twinreg.formula.transforms.transform import (
    SPANS_INTERCEPT,
    Fitting,
    State,
    Transform,
    min_and_max,
    numbered,
)


class _Spline(Transform):
    """formulaic evaluates a spline. Its knots are placed here, from all the rows."""

    counts_from_zero = False

    def __init__(self, df: Any, knots: Any, lower: Any, upper: Any, extrapolation: Any) -> None:
        if df is not None and knots is not None:
            raise InputError("give df or knots, not both.")
        given = [*(knots or []), *(bound for bound in (lower, upper) if bound is not None)]
        if not all(map(is_number, given)) or len(given) > MAX_KNOTS:
            raise InputError(f"knots and bounds must be numbers, {MAX_KNOTS:,} at most.")
        if extrapolation not in ("extend", "clip", "zero", "raise"):
            raise InputError("extrapolation must be 'extend', 'clip', 'zero' or 'raise'.")
        self.df = None if df is None else at_most("df", df, MAX_KNOTS)
        self.knots, self.bounds, self.extrapolation = knots, (lower, upper), extrapolation

    def place_knots(self, implied: int, distinct: bool) -> Fitting:
        """Bounds at the extremes and inner knots at quantiles, unless they are given.

        There are df − `implied` inner knots, where `implied` is the df of a spline with none.
        """
        lower, upper = self.bounds
        count = 0 if self.df is None else at_most("df", self.df, MAX_KNOTS, implied) - implied
        if None in self.bounds:
            (low,), (high,) = yield min_and_max()
            lower, upper = low if lower is None else lower, high if upper is None else upper
        lower, upper, knots = float(lower), float(upper), sorted(self.knots or [])
        if count:
            found = yield from quantiles(np.linspace(0, 1, count + 2)[1:-1], lower, upper, distinct)
            knots = [] if found is None else found.tolist()
        if not (lower < upper and len(knots) >= count and all(lower <= k <= upper for k in knots)):
            raise InputError("the values must vary, and they and the knots lie within the bounds.")
        return {"knots": knots, "lower_bound": lower, "upper_bound": upper}

    @np.errstate(all="ignore")
    def columns(self, function: str, x: Array, **settings: Any) -> Array:
        from formulaic.transforms import TRANSFORMS as FORMULAIC

        settings.pop(SPANS_INTERCEPT, None)
        try:
            columns = FORMULAIC[function](x[:, 0], extrapolation=self.extrapolation, **settings)
        except ValueError as error:
            raise InputError(" ".join(str(error).split())) from None
        return np.column_stack(list(columns.values()))

    def names(self, label: str, inputs: list[str], state: State) -> list[str]:
        count = self.apply(np.array([[state["lower_bound"]]]), state).shape[1]
        from_zero = self.counts_from_zero and SPANS_INTERCEPT in state
        return numbered(label, count, first=0 if from_zero else 1)


class BSpline(_Spline):
    usage = "bs(x, df=5) or bs(x, knots=[1, 2], degree=3, lower_bound=0, upper_bound=3)"
    counts_from_zero = True

    def __init__(
        self,
        df: Any = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        lower_bound: Any = None,
        upper_bound: Any = None,
        extrapolation: str = "extend",
    ) -> None:
        super().__init__(df, knots, lower_bound, upper_bound, extrapolation)
        self.degree, self.complete = at_most("degree", degree, 20, 0), bool(include_intercept)
        if not (degree or df or knots or include_intercept):
            raise TypeError

    def fit(self, dimension: int) -> Fitting:
        state = yield from self.place_knots(self.degree + self.complete, distinct=False)
        return state | {SPANS_INTERCEPT: True} if self.complete else state

    def apply(self, x: Array, state: State) -> Array:
        return self.columns("bs", x, degree=self.degree, include_intercept=self.complete, **state)


class NaturalSpline(_Spline):
    usage = "cr(x, df=5) or cr(x, knots=[1, 2])"
    function = "cr"

    def __init__(
        self,
        df: Any = None,
        knots: Any = None,
        lower_bound: Any = None,
        upper_bound: Any = None,
        constraints: str | None = None,
        extrapolation: str = "extend",
    ) -> None:
        super().__init__(df, knots, lower_bound, upper_bound, extrapolation)
        if constraints not in (None, "center") or (df is None and knots is None):
            raise TypeError
        self.centred = constraints == "center"

    def fit(self, dimension: int) -> Fitting:
        ends = 1 if self.function == "cc" else 2
        # With fewer knots, formulaic's cr fails and its cc is not a cyclic spline.
        least = 3 - self.centred
        if (self.df or len({*self.knots}) + ends - self.centred) < least:
            raise InputError(f"it needs df of at least {least}, or {3 - ends} or more knots.")
        state = yield from self.place_knots(ends - self.centred, distinct=True)
        if {*state["knots"]} & {state["lower_bound"], state["upper_bound"]}:
            raise InputError("a knot lies on a bound. Lower df, or give only the inner knots.")
        if not self.centred:
            if self.extrapolation == "zero":  # A row outside the bounds adds up to 0, not 1.
                (low,), (high,) = yield min_and_max()
                if low < state["lower_bound"] or high > state["upper_bound"]:
                    return state
            return state | {SPANS_INTERCEPT: True}
        sums = yield lambda x: np.append(self.apply(x, state).sum(axis=0), len(x)), operator.add
        return state | {"constraints": [(sums[:-1] / sums[-1]).tolist()]}  # The columns' means.

    def apply(self, x: Array, state: State) -> Array:
        return self.columns(self.function, x, **state)


class CyclicSpline(NaturalSpline):
    usage = "cc(x, df=5, lower_bound=0, upper_bound=24)"
    function = "cc"

"""Dates and times, which enter a model as days since 1970-01-01."""

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.tables.chunk import Notation
from twinreg.tables.numerals import DescribeCell, matches, without_missing
from twinreg.tables.options import option

_TIME = r"(?:,?[ T]+\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR_LAST = rf"^(\d{{1,2}})([-/.]) ?(\d{{1,2}})[-/.] ?(\d{{4}}|\d\d)({_TIME})$"
_UNAMBIGUOUS = (
    rf"(?i)^(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|[12]\d{{3}}-(?:0[1-9]|1[0-2])|(?:[a-z]+, )?"
    rf"(?:{_DAY}[- /]{_MONTH},?[- /](?:\d{{4}}|\d\d)|{_MONTH}[- ](?:{_DAY},? )?\d{{4}})){_TIME}$"
)
_SECONDS_A_DAY = 86_400


def look_like_dates(text: pa.Array) -> NDArray[np.bool_]:
    return matches(text, _UNAMBIGUOUS) | matches(text, _YEAR_LAST)


def days(moments: pd.Series) -> Array:
    """Days since 1970 in UTC, or a duration's length in days."""
    if isinstance(moments.dtype, pd.DatetimeTZDtype):
        moments = moments.dt.tz_convert(None)
    values = moments.to_numpy()
    since = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
    return since / np.timedelta64(_SECONDS_A_DAY, "s")


def as_dates(numbers: Array) -> NDArray[np.datetime64]:
    """The inverse of `days`, to the millisecond."""
    return np.round(numbers * _SECONDS_A_DAY * 1e3).astype("datetime64[ms]")


def read_dates(text: pa.Array, name: str, notation: Notation, describe: DescribeCell) -> Array:
    """A column of text as days, with NaN where one is missing."""
    coded = without_missing(text, notation.options, among_numbers=True).dictionary_encode()
    codes, cells = coded.indices.fill_null(-1).to_numpy(), coded.dictionary.to_pandas()

    def describe_first(chosen: NDArray[np.bool_]) -> str:
        return describe(int((codes == chosen.argmax()).argmax()))

    if (year_last := matches(coded.dictionary, _YEAR_LAST)).any():
        parts = cells[year_last].str.extract(_YEAR_LAST)
        order = notation.options.date_order or notation.date_orders.get(name) or _order(parts)
        if order is None:
            raise InputError(
                f"{describe_first(year_last)}, and no date there tells the day from the month. "
                f"Pass {option('date_order', 'dmy')}, or 'mdy' or 'ymd'."
            )
        notation.date_orders[name] = order
        cells[year_last] = _year_first(parts, order)
    known = cells.where(look_like_dates(coded.dictionary))
    numbers = days(pd.to_datetime(known, format="ISO8601", utc=True, errors="coerce"))
    # The general parser would swap a thirteenth month with the day.
    if (rest := np.isnan(numbers) & ~known.str.match(r"\d{4}\D(1[3-9]|[2-9]\d)").to_numpy()).any():
        numbers[rest] = days(pd.to_datetime(known[rest], format="mixed", utc=True, errors="coerce"))
    if np.isnan(numbers).any():
        raise InputError(
            f"{describe_first(np.isnan(numbers))}, which is not a date like the others. Write it "
            "as 2024-12-31, or put the column in C() for categories."
        )
    return np.append(numbers, np.nan)[codes]


def _order(parts: pd.DataFrame) -> str | None:
    """The order of day and month, or None if the dates are ambiguous."""
    if ((parts[1] == "-") & (parts[3].str.len() == 2)).any():
        return None
    if (parts[2].astype(int) > 12).any():
        return "mdy"
    return "dmy" if (parts[0].astype(int) > 12).any() or (parts[1] == ".").all() else None


def _year_first(parts: pd.DataFrame, order: str) -> pd.Series:
    part = dict(zip(order, (parts[0], parts[2], parts[3]), strict=True))
    year = part["y"].astype(int)
    year += np.select([year < 69, year < 100], [2000, 1900])  # As POSIX reads two digits.
    return year.astype(str) + "-" + part["m"].str.zfill(2) + "-" + part["d"].str.zfill(2) + parts[4]

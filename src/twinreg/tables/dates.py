"""Dates and times, which enter a model as days since 1970-01-01."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from twinreg.common.types import Array
from twinreg.tables.numerals import DescribeCell, matches, without_missing
from twinreg.tables.options import option
from twinreg.tables.reading import MIXED_OFFSETS, MisreadError, Reading

_TIME = r"(?:,?[ T]+\d{1,2}:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_YEAR_LAST = rf"^(\d{{1,2}})([-/.]) ?(\d{{1,2}})[-/.] ?(\d{{4}}|\d\d)({_TIME})$"
_UNAMBIGUOUS = (
    rf"(?i)^(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|[12]\d{{3}}-(?:0[1-9]|1[0-2])|"
    rf"\d\d{_MONTH}\d{{4}}|(?:[a-z]+, )?"
    rf"(?:{_DAY}[- /]{_MONTH},?[- /](?:\d{{4}}|\d\d)|{_MONTH}[- ](?:{_DAY},? )?\d{{4}})){_TIME}$"
)
_OFFSET = r"(?i):\d\d(?:[.,]\d+)?(?: ?[ap]m)? ?(?P<offset>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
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


def local_days(moments: pd.Series, zone: str | None, describe: DescribeCell) -> Array:
    """`days` for times that have no zone of their own, taken to be in their column's `zone`."""
    if zone is None or moments.isna().all():
        return days(moments)
    if zone == MIXED_OFFSETS:
        unclear, cause = moments.notna(), "the column's times have several UTC offsets"
    else:
        local = moments.dt.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward")
        unclear, cause = local.isna() & moments.notna(), f"clocks in {zone} show that time twice"
    if unclear.any():
        raise MisreadError(
            f"{describe(int(unclear.argmax()))}, but {cause}. Give its offset, as in "
            "2024-12-31 00:00+01:00."
        )
    return days(local)


def as_dates(numbers: Array, zone: str | None) -> pd.DatetimeIndex:
    """The inverse of `days`, to the millisecond."""
    moments = pd.DatetimeIndex(np.round(numbers * _SECONDS_A_DAY * 1e3).astype("datetime64[ms]"))
    if zone is None:
        return moments
    return moments.tz_localize("UTC").tz_convert("UTC" if zone == MIXED_OFFSETS else zone)


def offsets_in(text: pa.Array) -> set[str]:
    """The UTC offsets that the cells end with, as "UTC" or "+02:00"."""
    ends = pc.extract_regex(text.filter(matches(text, _OFFSET)), _OFFSET).flatten()[0]
    return {
        f"{end[:3]}:{end[3:].lstrip(':') or '00'}" if re.search("[1-9]", end) else "UTC"
        for end in ends.unique().to_pylist()
    }


def order_votes(text: pa.Array) -> Counter[str]:
    """What dates such as 01/02/2024 show about the order of day and month."""
    text = text.filter(matches(text, _YEAR_LAST))
    above_12 = r"(1[3-9]|[2-9]\d)"
    patterns = {
        "year last": "",
        "dmy": rf"^{above_12}",
        "mdy": rf"^\d+\D+{above_12}",
        "dotted": r"^\d+\.",
        "year first or last": r"^\d+- ?\d+\D+\d\d(\D|$)",
    }
    return Counter({key: int(matches(text, pattern).sum()) for key, pattern in patterns.items()})


def proven_order(votes: Counter[str]) -> str | None:
    """The order that a day above 12 shows, unless that could be a year, as in 24-01-13."""
    if votes["year first or last"]:
        return None
    return "mdy" if votes["mdy"] else "dmy" if votes["dmy"] else None


def usual_order(votes: Counter[str]) -> str | None:
    """The day first, if every date has dots, as in 01.02.2024."""
    return "dmy" if votes["dotted"] == votes["year last"] > 0 else None


def read_dates(text: pa.Array, name: str, reading: Reading, describe: DescribeCell) -> Array:
    """A column of text as days, with NaN where one is missing."""
    coded = without_missing(text, reading.options, among_numbers=True).dictionary_encode()
    codes, cells = coded.indices.fill_null(-1).to_numpy(), coded.dictionary.to_pandas()

    def describe_distinct(j: int) -> str:
        return describe(int((codes == j).argmax()))

    if (year_last := matches(coded.dictionary, _YEAR_LAST)).any():
        if (order := reading.date_orders.get(name)) is None:
            raise MisreadError(
                f"{describe_distinct(int(year_last.argmax()))}, and no date there tells the day "
                f"from the month. Pass {option('date_order', 'dmy')}, or 'mdy' or 'ymd'."
            )
        parts = cells[year_last].str.extract(_YEAR_LAST)
        cells[year_last] = _year_first(parts, order, describe_distinct)
    known = cells.where(year_last | matches(coded.dictionary, _UNAMBIGUOUS))
    numbers = parse_days(known, "ISO8601", reading.zones.get(name), describe_distinct)
    # The general parser would swap a thirteenth month with the day.
    if (rest := np.isnan(numbers) & ~known.str.match(r"\d{4}\D(1[3-9]|[2-9]\d)").to_numpy()).any():
        others = parse_days(known.where(rest), "mixed", reading.zones.get(name), describe_distinct)
        numbers = np.where(rest, others, numbers)
    if np.isnan(numbers).any():
        raise MisreadError(
            f"{describe_distinct(int(np.isnan(numbers).argmax()))}, which is not a date like the "
            "others. Write it as 2024-12-31, or put the column in C() for categories."
        )
    return np.append(numbers, np.nan)[codes]


def parse_days(text: pd.Series, form: str, zone: str | None, describe: DescribeCell) -> Array:
    """Text as days, or NaN if it is not in pandas' format `form`."""
    moments = pd.to_datetime(text, format=form, utc=True, errors="coerce")
    if zone is None:
        return days(moments)
    has_offset = matches(pa.array(text, pa.large_string()), _OFFSET)
    local = local_days(moments.dt.tz_localize(None).mask(has_offset), zone, describe)
    return np.where(has_offset, days(moments), local)


def _year_first(parts: pd.DataFrame, order: str, describe: DescribeCell) -> pd.Series:
    part = dict(zip(order, (parts[0], parts[2], parts[3]), strict=True))
    year = part["y"].astype(int)
    if (unclear := year.between(40, 68)).any():
        raise MisreadError(
            f"{describe(int(unclear.idxmax()))}, whose century is unclear. Write the year in full."
        )
    year += np.select([year < 69, year < 100], [2000, 1900])  # As POSIX reads two digits.
    return year.astype(str) + "-" + part["m"].str.zfill(2) + "-" + part["d"].str.zfill(2) + parts[4]

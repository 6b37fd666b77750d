"""Parsing numbers and missing values from text, with separators, currencies and per cent."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.tables.options import ReadOptions, option
from twinreg.tables.reading import MisreadError, Reading

type DescribeCell = Callable[[int], str]
"""Given a row's index, the start of an error message that names and quotes its cell."""

MISSING = {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "nat", "#n/a", "#na", r"\n"}
MISSING |= {".", "..", "?"}
# Excel's #N/A, as it is saved in other languages.
MISSING |= {"#nv", "#n/d", "#n/b", "#i/t", "#saknas!", "#puuttuu!", "#н/д"}
# Among words these may be levels, such as the treatment "none" or the sign "-".
MISSING_AMONG_NUMBERS = {"none", "nil", "missing", "unknown", "-", "--", "---", "–", "—", "n.d."}
MISSING_AMONG_NUMBERS |= MISSING
# Spelled just so, these are words or names, such as the symbol of sodium.
_WORDS = ("Na", "Nan", "Nat", "NAT", "nat", "Null")

_GROUP_SPACE = "[ '’\u00a0\u202f\u2009]"
_CURRENCY = "[$€£¥₹]"
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[%s]\d{3}$"
_ENOUGH_VOTES = 1000


def _pattern(decimal: str) -> str:
    """A number with this decimal mark, perhaps grouped as 1,234,567 or, in India, 12,34,567."""
    group = "," if decimal == "." else r"\."
    grouped = (
        rf"[1-9]\d{{0,2}}(({group}|{_GROUP_SPACE})\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    )
    return (
        rf"(?i)^[+-]?(((\d+|{grouped})([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?|inf(inity)?)$"
    )


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def missing_codes(options: ReadOptions, decimal: str | None = None) -> Array:
    """The numbers among `na_values`."""
    codes = []
    for word in options.na_values:
        with suppress(ValueError):
            codes.append(float(word.replace(decimal or ".", ".")))
    return np.array(codes)


def is_missing_code(text: pa.Array, options: ReadOptions) -> NDArray[np.bool_]:
    """Which cells are among `na_values`, taking -999.0 for -999."""
    given = pa.array(map(str.lower, options.na_values), text.type)
    found = np.asarray(pc.is_in(pc.utf8_lower(text), given))
    words = pa.array({*_WORDS} - {*options.na_values}, text.type)
    found = found & ~np.asarray(pc.is_in(text, words))
    # Three zeros may be thousands, which only the column's decimal mark can tell.
    padded = matches(text, r"^-?\d+([.,](0|00|0000+))?$")
    if len(codes := missing_codes(options)) and padded.any():
        plain = pc.replace_substring(text.filter(padded), ",", ".")
        found[padded] |= np.isin(pc.cast(plain, pa.float64()), codes)
    return found


def without_missing(text: pa.Array, options: ReadOptions, among_numbers: bool) -> pa.Array:
    """The cells trimmed, and null where they spell a missing value."""
    spellings = (
        MISSING_AMONG_NUMBERS if among_numbers else MISSING - {*map(str.lower, options.not_na)}
    )
    text = pc.utf8_trim_whitespace(text)
    absent = np.asarray(pc.is_in(pc.utf8_lower(text), pa.array(spellings, text.type)))
    if not among_numbers:
        absent = absent & ~np.asarray(pc.is_in(text, pa.array(_WORDS, text.type)))
    if options.na_values:
        absent = absent | is_missing_code(text, options)
    return pc.if_else(absent, pa.scalar(None, text.type), text)


def spelled_as_missing(labels: Iterable[str]) -> list[str]:
    """The labels that a file would read as missing, in the form that `not_na` takes."""
    return sorted({label.lower() for label in labels if label and label not in _WORDS} & MISSING)


def parse_floats(text: pa.Array) -> Array | None:
    """The cells as floats, or None unless all are plain literals such as -1.5e3."""
    try:
        return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def look_like_numbers(text: pa.Array) -> NDArray[np.bool_]:
    bare = _without_units(text)
    return matches(bare, _pattern(".")) | matches(bare, _pattern(","))


def decimal_votes(columns: Iterable[pa.Array]) -> Counter[str]:
    """How many cells prove each decimal mark, and how many are ambiguous, as "1.234" or "1,234".

    Counting stops once a mark is well proven, since a cell with the other is then refused.
    """
    votes: Counter[str] = Counter()
    for text in columns:
        marked = text.filter(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ",")))
        for start in range(0, len(marked), 10 * _ENOUGH_VOTES):
            bare = _without_units(pc.utf8_trim_whitespace(marked.slice(start, 10 * _ENOUGH_VOTES)))
            point, comma = matches(bare, _pattern(".")), matches(bare, _pattern(","))
            for mark, fits, other in ((".", point, comma), (",", comma, point)):
                votes[mark] += int((fits & ~other).sum())
                votes[f"1{mark}234"] += int(matches(bare, _AMBIGUOUS % mark).sum())
            if votes["."] + votes[","] > _ENOUGH_VOTES:
                return +votes
    return +votes


def proven_mark(votes: Counter[str]) -> str | None:
    """The decimal mark that most cells prove, if any does."""
    return max(".,", key=votes.__getitem__) if votes["."] or votes[","] else None


def read_numbers(text: pa.Array, reading: Reading, describe: DescribeCell) -> Array:
    """A column of text as numbers, with NaN where one is spelled as missing."""
    decimal = reading.decimal
    uses_point = decimal == "." or (decimal is None and reading.expects_point)
    if uses_point and (numbers := parse_floats(text)) is not None:
        return numbers
    text = without_missing(text, reading.options, among_numbers=True)
    if uses_point and (numbers := parse_floats(text)) is not None:
        return numbers

    bare = _without_units(text)
    if (
        decimal is None
        and (ambiguous := matches(bare, _AMBIGUOUS % ("," if uses_point else ".,"))).any()
    ):
        raise MisreadError(
            f"{describe(int(ambiguous.argmax()))}, whose mark may set off decimals or thousands. "
            f"Give the decimal mark: {option('decimal', '.')} or {option('decimal', ',')}."
        )
    decimal = decimal or "."
    if (invalid := np.asarray(text.is_valid()) & ~matches(bare, _pattern(decimal))).any():
        raise _not_a_number(text, int(invalid.argmax()), decimal, describe)
    _require_one_unit(text, describe)
    digits = pc.replace_substring_regex(
        bare, f"{_GROUP_SPACE}|[{',' if decimal == '.' else '.'}]", ""
    )
    numbers = pc.cast(pc.replace_substring(digits, ",", "."), pa.float64())
    return numbers.to_numpy(zero_copy_only=False) / np.where(matches(text, "%$"), 100, 1)


def _without_units(text: pa.Array) -> pa.Array:
    """The cells with an ordinary minus, and no sign of currency or per cent."""
    if not matches(text, rf"(?i)[−–(%]|-$|{_CURRENCY}|^(true|false)$").any():
        return text
    for pattern, replacement in [
        ("[−–]", "-"),
        # Ledgers put the minus last, as in 12.50-, but 50- is an age group.
        (r"^\((.*)\)$|^(.*[.,]\d+)-$", r"-\1\2"),
        (rf"^([+-]?){_CURRENCY}{_GROUP_SPACE}?", r"\1"),
        (rf"{_GROUP_SPACE}?({_CURRENCY}|%)$", ""),
        ("(?i)^true$", "1"),
        ("(?i)^false$", "0"),
    ]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _require_one_unit(text: pa.Array, describe: DescribeCell) -> None:
    signs = pc.extract_regex(text, f"(?P<sign>{_CURRENCY}|%)").flatten()[0]
    seen = signs.drop_null().unique().to_pylist()
    if len(seen) > 1:
        row = pc.index(signs, seen[1]).as_py()
        raise MisreadError(f"{describe(row)}, but others are in {seen[0]}. Use one unit.")
    if seen == ["%"] and (plain := matches(text, "^[^%]*[1-9][^%]*$")).any():
        raise MisreadError(f"{describe(int(plain.argmax()))}, but others are in %. Use one unit.")


def _not_a_number(text: pa.Array, row: int, decimal: str, describe: DescribeCell) -> InputError:
    if look_like_numbers(text.slice(row, 1))[0]:
        return MisreadError(
            f"{describe(row)}, but the table's decimal mark is {decimal!r}. Correct the cell, or "
            f"pass {option('decimal', ',' if decimal == '.' else '.')}."
        )
    return MisreadError(
        f"{describe(row)}, which is not a number. Correct it, mark it as missing with "
        f"{option('na_values', text[row].as_py()[:40])}, or put the column in C() for categories."
    )

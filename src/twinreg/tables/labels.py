"""The values of a categorical column as text labels."""

import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa

from twinreg.common.errors import InputError, listing, warn
from twinreg.tables import numerals
from twinreg.tables.options import option
from twinreg.tables.reading import Reading

_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\x1a\u200b\u200e\u200f\ufeff]")
# Codes this short often differ by case alone, as the genotypes AA, Aa and aa do.
_SHORT_CODE = 2


def label_of(value: Any) -> str:
    """A value's name as a level, the same for 4 and 4.0."""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e16:
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).encode(errors="replace").decode()


def clean_text(text: str) -> str:
    """Text in Unicode NFC, with single spaces and no invisible characters."""
    return " ".join(_INVISIBLE.sub("", normalize("NFC", text)).split())


def fold_case(text: str) -> str:
    """A key for comparing text, ignoring case, character width and a final full stop."""
    return normalize("NFKC", clean_text(text)).casefold().removesuffix(".")


def as_labels(values: Any) -> pd.Categorical:
    """Any values as labels. The result is `ordered` if they came with an order of their own."""
    declared = isinstance(values.dtype, pd.CategoricalDtype)
    if declared:
        codes, distinct = pd.Categorical(values).codes, values.dtype.categories
    else:
        codes, distinct = pd.factorize(values)
    if distinct.dtype.kind in "iu":  # Identifiers can be too many for a loop.
        dtype = pd.CategoricalDtype(pd.Index(pa.array(distinct).cast("string"), "str"), declared)
        return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
    if distinct.dtype.kind == "f":  # As NumPy's own scalars, a float32 0.1 is spelled 0.1.
        distinct = np.asarray(distinct, getattr(distinct.dtype, "numpy_dtype", None))
    return _relabelled(codes, [label_of(value) for value in distinct], declared)


def joint_labels(parts: Sequence[pd.Categorical]) -> pd.Categorical:
    """Each row's labels as one, such as a:b. A label with a colon of its own is put in brackets."""
    codes, first = np.zeros(len(parts[0]), np.int64), np.zeros(0, np.intp)
    for part in parts:
        pairs = codes * len(part.categories) + part.codes
        _, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
    texts = (pd.Series(part[first], dtype="str") for part in parts)
    head, *rest = (text.mask(text.str.contains(":"), "(" + text + ")") for text in texts)
    return _relabelled(codes, head.str.cat(rest, sep=":").tolist(), ordered=False)


def clean_labels(found: pd.Categorical, reading: Reading) -> pd.Categorical:
    """A column's labels with missing-value codes as NaN, and a file's labels normalised."""
    options, labels = reading.options, found.categories
    if not reading.text_or_sheet:
        stripped = labels.astype("str").str.strip()
        absent = np.array(stripped == "", bool)
        if options.na_values:
            absent |= numerals.is_missing_code(pa.array(stripped, "string"), options)
        if not absent.any():
            return found
        return _relabelled(found.codes, labels.where(~absent, None).tolist(), found.ordered)
    text = pa.array(map(clean_text, labels), pa.string())
    present = numerals.without_missing(text, options, among_numbers=False)
    whole = present.to_pandas().str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)
    return _relabelled(found.codes, whole.tolist(), ordered=False)


def commonest_spellings(name: str, counts: Counter[str], requested: bool) -> dict[str, str]:
    """For each label, the commonest of those that differ from it only in case.

    Unless the user `requested` this merging, it warns, or refuses if the labels are short codes.
    """
    groups = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        groups[fold_case(label)].append(label)
    mixed = [] if requested else sorted(group for group in groups.values() if len(group) > 1)
    for group in mixed:
        if len(group[0]) <= _SHORT_CODE and fold_case(group[0]) != "no":
            raise InputError(
                f"{listing(group)} differ only in letter case. Pass {option('case', 'fold')} if "
                f"they are one level, or else {option('case', 'keep')}."
            )
    if mixed:
        warn(
            f"In {name!r}, spellings that differ only in case, such as {listing(mixed[0])}, count "
            f"as one level. To keep them apart, pass {option('case', 'keep')}."
        )
    return {label: group[0] for group in groups.values() for label in group}


def _relabelled(codes: Any, labels: Sequence[str | None], ordered: bool) -> pd.Categorical:
    """The same rows with a new label for each code. Equal labels merge, and None is missing."""
    merged, distinct = pd.factorize(np.array(labels, dtype=object))
    dtype = pd.CategoricalDtype(pd.Index(distinct, dtype=object), ordered)
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], dtype=dtype, validate=False)

"""`read_table`: a whole file as a pandas frame."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from twinreg.tables.labels import commonest_spellings
from twinreg.tables.options import ReadOptions
from twinreg.tables.selection import Selection
from twinreg.tables.sources.opening import open_table


def read_table(
    path: str | os.PathLike[str], columns: Sequence[str] = (), **read: Any
) -> pd.DataFrame:
    """A file as twinreg reads it: numbers, dates and text, with NaN where a value is missing.

    Args:
        path: delimited text, a workbook, Parquet, or a folder of Parquet files.
        columns: the columns to read, if not all.
        read: options such as `delimiter` and `decimal`. See `ReadOptions`.
    """
    columns = [columns] if isinstance(columns, str) else list(columns)
    source = open_table(path, columns, ReadOptions.of(read))
    names = columns or [name for name in source.columns if name not in source.label_columns]
    source.require(names)
    if source.length == 0:
        return pd.DataFrame(columns=names)
    if not source.notation.text_or_sheet:
        return pd.concat(chunk.frame[names] for chunk in source.chunks(names))
    kinds = source.infer_kinds(names)
    selection = Selection(kinds)
    frame = pd.concat(selection.read(chunk).to_frame(kinds) for chunk in source.chunks(names))
    if source.notation.folds_case:
        requested = bool(source.notation.options.case)
        for name in (name for name, kind in kinds.items() if kind == "text"):
            spellings = commonest_spellings(name, Counter(frame[name].dropna()), requested)
            frame[name] = frame[name].map(spellings).astype("str")
    return frame.reset_index(drop=True)

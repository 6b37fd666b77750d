"""`read_table`: a whole file as a pandas frame."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from twinreg.tables.labels import commonest_spellings
from twinreg.tables.options import ReadOptions
from twinreg.tables.reader import Reader
from twinreg.tables.selection import Selection
from twinreg.tables.sources.opening import open_table


def read_table(
    path: str | os.PathLike[str], columns: Sequence[str] = (), **read: Any
) -> pd.DataFrame:
    """A file as twinreg reads it: numbers, dates and text, with NaN where a value is missing.

    Args:
        path: delimited text, a workbook, Stata, SPSS, Parquet, or a folder of Parquet files.
        columns: the columns to read, if not all.
        read: options such as `delimiter` and `decimal`. See `ReadOptions`.
    """
    columns = [columns] if isinstance(columns, str) else list(columns)
    options = ReadOptions.of(read)
    source = open_table(path, dict.fromkeys(columns), options)
    names = columns or [name for name in source.columns if name not in source.label_columns]
    source.require(names)
    if not source.text_or_sheet:
        frames = [chunk.frame[names] for chunk in source.held(names).chunks(names)]
        return pd.concat(frames) if frames else pd.DataFrame(columns=names)
    source.small = True  # The result is in memory anyway.
    reader = Reader(source, dict.fromkeys(names), options)
    kinds = reader.reading.kinds
    frame = pd.concat(typed.to_frame(kinds) for typed in reader.each(Selection([*kinds]).read))
    if reader.reading.folds_case:
        for name in (name for name, kind in kinds.items() if kind == "text"):
            spellings = commonest_spellings(name, Counter(frame[name].dropna()), bool(options.case))
            frame[name] = frame[name].map(spellings).astype("str")
    return frame.reset_index(drop=True)

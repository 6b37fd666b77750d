"""A table as a pandas frame: a whole file, or some rows of a source."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import InputError
from twinreg.tables.chunk import Chunk
from twinreg.tables.columns import is_numpy_number
from twinreg.tables.labels import commonest_spellings
from twinreg.tables.options import ReadOptions
from twinreg.tables.reader import Reader
from twinreg.tables.selection import Selection
from twinreg.tables.sources.opening import open_table
from twinreg.tables.sources.source import InMemory, Source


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


def read_rows(
    source: Source, names: list[str], positions: np.ndarray, options: ReadOptions
) -> pd.DataFrame:
    """Some rows, by rising position. A column that cannot be read is left out, with no warning."""
    source, frames, start, columns = source.held_from or source, [], 0, {}
    with warnings.catch_warnings(action="ignore"), suppress(InputError, OSError):
        for chunk in source.chunks(names) if names and len(positions) else ():
            here = positions[(start <= positions) & (positions < start + len(chunk))]
            frames.append(chunk.frame.iloc[here - start][names].set_axis(here))
            if (start := start + len(chunk)) > positions[-1]:
                break
        frame = pd.concat(frames) if frames else pd.DataFrame()
        rows = InMemory(Chunk(frame)).described_as(source)
        for name in frame:
            if is_numpy_number(frame[name].dtype) and not options.na_values:
                columns[name] = frame[name].astype(float)
                continue
            with suppress(InputError):
                reading = Reader(rows, {name: None}, options).reading
                typed = Selection([name]).read(reading, rows.chunk)
                columns[name] = typed.to_frame(reading.kinds)[name].set_axis(frame.index)
    return pd.DataFrame(columns).reindex(positions).replace([np.inf, -np.inf], np.nan)

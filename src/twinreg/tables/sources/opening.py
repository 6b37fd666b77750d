"""Choosing the Source for a path, a frame or a stream."""

import io
import os
from pathlib import Path
from typing import Any

import pandas as pd

from twinreg.common.errors import InputError, suggestion
from twinreg.tables.chunk import Chunk
from twinreg.tables.options import ReadOptions
from twinreg.tables.sources.frames import Frames, as_frame, is_columnar, library_of
from twinreg.tables.sources.header import Wanted
from twinreg.tables.sources.labelled import Labelled
from twinreg.tables.sources.source import InMemory, Source

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LABELLED_SUFFIXES = (".dta", ".sav", ".zsav")


def open_table(table: Any, wanted: Wanted, options: ReadOptions) -> Source:
    source = _open_source(table, wanted, options)
    if options.names and not source.text_or_sheet:
        raise InputError("names= is for a text file or a sheet. This table has its own names.")
    return source


def _open_source(table: Any, wanted: Wanted, options: ReadOptions) -> Source:
    if isinstance(table, str | os.PathLike):
        path = Path(os.path.expanduser(table))  # noqa: PTH111  Leaves "~$book.xlsx" as it is.
        source = _open_path(path, wanted, options)
        source.paths = (path.absolute(), *path.absolute().rglob("*"))
        if options.scheduler is None:
            return source
        from twinreg.tables.sources.cluster import OnCluster

        return OnCluster(source, options.scheduler)
    if library_of(table) == "dask" and hasattr(table, "columns"):
        from twinreg.tables.sources.cluster import DaskFrame

        return DaskFrame(table, options)
    if options.scheduler is not None:
        raise InputError("A scheduler's workers read a path or a Dask frame: pass one of those.")
    if isinstance(table, io.IOBase):
        raise InputError("An open file is no table. Pass its path, or read it into a frame first.")
    if isinstance(table, pd.Series):  # One row, as from `frame.iloc[0]`.
        table = table.to_frame().T.infer_objects()
    if is_columnar(table):
        return Frames([table], small=True)
    if (frame := as_frame(table)) is not None:
        return InMemory(Chunk(frame), isinstance(table, pd.DataFrame))
    return Frames(table)


def _open_path(path: Path, wanted: Wanted, options: ReadOptions) -> Source:
    try:
        if not path.exists():
            near = [p.name for p in path.parent.iterdir()] if path.parent.is_dir() else []
            hint = suggestion(path.name, near, otherwise="Check the path.")
            raise InputError(f"There is no file {str(path)!r:.200}. {hint}")
        path = path.absolute()
        if path.is_dir() or path.suffix.lower() in PARQUET_SUFFIXES:
            from twinreg.tables.sources.parquet import Parquet

            return Parquet(path, PARQUET_SUFFIXES)
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            from twinreg.tables.sources.workbook import Sheet

            return Sheet(path, wanted, options)
        if path.suffix.lower() in LABELLED_SUFFIXES:
            return Labelled(path)
        from twinreg.tables.sources.delimited import Delimited

        return Delimited(path, wanted, options)
    except OSError as error:
        raise InputError(f"Cannot read {str(path)!r:.200}: {error.strerror or error}.") from None

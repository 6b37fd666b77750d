"""Parquet files and folders, read a batch at a time and on all cores."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api.extensions import ExtensionArray

from twinreg.common.errors import InputError
from twinreg.common.progress import progress
from twinreg.common.threads import cores, in_parallel, stop_if_abandoned
from twinreg.tables.chunk import Chunk
from twinreg.tables.sources.frames import from_arrow, pandas_types
from twinreg.tables.sources.source import (
    Advance,
    Partition,
    Source,
    merged,
    require_columns,
    rows_per_chunk,
)

SMALL_CELLS = 1 << 22
_PARTITION_CELLS = 1 << 24
# Each partition parses its file's footer again.
_MAX_PARTITIONS_PER_FILE = 256
_WHOLE = r"0|-?[1-9][0-9]{0,17}"


# pandas registers its Arrow types on first use. Until then, a Period would be read as an integer.
pa.array(pd.period_range("2000", periods=1).array)


@dataclass(frozen=True)
class _RowGroups:
    """Consecutive row groups of a file, and its Hive keys, such as year=2024."""

    path: Path
    groups: list[int]
    start: int
    keys: dict[str, ExtensionArray]


class Parquet(Source):
    length: int

    def __init__(self, path: Path, suffixes: Sequence[str]) -> None:
        """`suffixes` tells which files of a folder to take."""
        self.length = 0
        self._row_groups: list[_RowGroups] = []
        self._columns: dict[Path, list[str]] = {}
        files = _files(path, suffixes) if path.is_dir() else {path: {}}
        for file, keys in files.items():
            with _opened(file) as opened:
                schema, footer = opened.schema_arrow, opened.metadata
            stored = schema.names
            saved_index = (schema.pandas_metadata or {}).get("index_columns", [])
            self.label_columns = {*self.label_columns, *(n for n in saved_index if n in stored)}
            keys = {name: value for name, value in keys.items() if name not in stored}
            self._columns[file] = [*stored, *keys]
            self._divide(file, footer, keys)
        self.size = self.length
        self.columns = list(dict.fromkeys(n for names in self._columns.values() for n in names))
        in_all = set(self.columns).intersection(*self._columns.values())
        self.shared = [name for name in self.columns if name in in_all]
        self.small = self.length * len(self.columns) <= SMALL_CELLS

    def _divide(self, file: Path, footer: pq.FileMetaData, keys: dict[str, Any]) -> None:
        enough = max(
            _PARTITION_CELLS // (footer.num_columns + 1),
            footer.num_rows // _MAX_PARTITIONS_PER_FILE,
        )
        run = None
        for group in range(footer.num_row_groups):
            if run is None or self.length - run.start >= enough:
                self._row_groups.append(run := _RowGroups(file, [], self.length, keys))
            run.groups.append(group)
            self.length += footer.row_group(group).num_rows

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        for file, columns in self._columns.items():
            require_columns(names, columns, repr(file.name))
        names = names or self.shared[:1]  # One column is needed to count the rows.
        return [partial(_read, run, names) for run in self._row_groups]

    def map_reduce[T](
        self, names: list[str], compute: Callable[[Chunk], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        with progress("Reading", self.size) as advance:

            def map_reduce_partition(partition: Partition) -> T | None:
                return merged(map(compute, partition(advance)), merge)

            groups = batched(self.partitions(names), 16 * cores())
            return merged(
                (done for group in groups for done in in_parallel(map_reduce_partition, group)),
                merge,
            )


def _read(run: _RowGroups, names: list[str], advance: Advance) -> Iterator[Chunk]:
    start, stored = run.start, [name for name in names if name not in run.keys]
    with _opened(run.path) as file:
        size = rows_per_chunk(len(names))
        for batch in file.iter_batches(size, run.groups, stored, use_threads=False):
            stop_if_abandoned()
            frame = _frame(batch)
            frame.index = pd.RangeIndex(start, start + len(batch))
            for name in run.keys.keys() & names:
                frame[name] = run.keys[name].repeat(len(frame))
            yield Chunk(frame, start)
            start += len(batch)
            advance(len(batch))


def _frame(batch: pa.RecordBatch) -> pd.DataFrame:
    if (
        set(batch.schema.types) != {pa.float64()}
        or "categorical" in pandas_types(batch.schema).values()
    ):
        return from_arrow(batch)
    has_nulls = any(column.null_count for column in batch.columns)
    numbers = batch.to_tensor(null_to_nan=has_nulls, row_major=False).to_numpy()
    return pd.DataFrame(numbers, columns=pd.Index(batch.schema.names, dtype=object), copy=False)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Arrow's defaults would hold whole row groups in memory, and never release them.
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"Cannot read {str(path)!r} as Parquet: {cause}") from None


def _files(folder: Path, suffixes: Sequence[str]) -> dict[Path, dict[str, Any]]:
    """The folder's files, part 2 before part 10, with the values in names such as year=2024."""

    def natural(path: Path) -> list[Any]:
        return [
            int(part) if j % 2 else part for j, part in enumerate(re.split(r"(\d+)", str(path)))
        ]

    files = [
        path
        for path in sorted(folder.rglob("*"), key=natural)
        if path.suffix.lower() in suffixes and path.is_file()
        if not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"The folder {str(folder)!r} holds no .parquet files. Pass a file.")
    with _opened(files[0]) as first:
        from_pandas = pandas_types(first.schema_arrow)
    folders = (file.relative_to(folder).parts[:-1] for file in files)
    pairs = ([part.split("=", 1) for part in parts if "=" in part] for parts in folders)
    keys = [{unquote(name): unquote(value) for name, value in found} for found in pairs]
    table = pd.DataFrame(keys, dtype="str").replace("__HIVE_DEFAULT_PARTITION__", None)
    typed = {name: _typed_keys(text, from_pandas.get(name)) for name, text in table.items()}
    return {file: {name: typed[name][[j]] for name in keys[j]} for j, file in enumerate(files)}


def _typed_keys(text: pd.Series, pandas_type: str | None) -> ExtensionArray:
    """Whole numbers are numbers, unless they were text in pandas or are padded like 01."""
    keys = text.array
    if pandas_type not in ("unicode", "object") and text.dropna().str.fullmatch(_WHOLE).all():
        keys = pd.array([None if pd.isna(key) else int(key) for key in text], "Int64")
    return pd.Categorical(keys) if pandas_type == "categorical" else keys

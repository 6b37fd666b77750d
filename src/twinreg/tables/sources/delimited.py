"""Delimited text: in memory when small, and otherwise read in chunks."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from twinreg.common.errors import InputError
from twinreg.tables.chunk import Chunk, Notation
from twinreg.tables.options import ReadOptions, option
from twinreg.tables.sources.header import HEAD_ROWS, decimal_in, find_header, refuse_totals
from twinreg.tables.sources.source import Advance, InMemory, Partition, Source, require_few_columns

SMALL_BYTES = 1 << 25
SEGMENT_CHARACTERS = 1 << 23
_HEAD_CHARACTERS = 1 << 22
_SNIFFED_WIDTH = 1000
_DELIMITERS = ",;\t|"
# Rare for tables, and chardet takes short Western files for them.
_EXCLUDED_ENCODINGS = ("big5hkscs", "cp1006", "iso8859-16")
_END = "\x1e"


def open_delimited(path: Path, wanted: Sequence[str], options: ReadOptions) -> Source:
    source = Delimited(path, wanted, options)
    if not source.small or options.scheduler:
        return source
    (chunk,) = source.chunks(source.columns)
    return InMemory(chunk)


class Delimited(Source):
    """A delimited file. Every cell is read as text, and columns are converted later."""

    def __init__(self, path: Path, wanted: Sequence[str], options: ReadOptions) -> None:
        self.path = path
        with self._bytes() as stream:
            start = stream.read(SMALL_BYTES)
        self.small = len(start) < SMALL_BYTES
        self._content = start if self.small else None  # A pipe cannot be opened again.
        self.size = path.stat().st_size if path.suffix not in (".gz", ".bz2", ".zst") else None
        self.encoding = options.encoding or chardet.detect(
            start,
            max_bytes=SMALL_BYTES,
            prefer_superset=True,
            exclude_encodings=_EXCLUDED_ENCODINGS,
        ).get("encoding")
        if self.encoding is None:
            raise InputError(f"{path.name!r} is not text. Save it as CSV, xlsx or Parquet.")
        with self._text() as text:
            lines = self._head(text)
        self.delimiter = options.delimiter or _delimiter(lines, wanted)
        reader = self._reader(lines)
        try:
            head = [(row, reader.line_num) for row in reader]
        except csv.Error as error:
            raise self._malformed(error) from None
        rows = [row for row, _ in head]
        if (header := find_header(rows, wanted)) is None:
            raise InputError(f"{path.name!r} is empty.")
        require_few_columns(len(header.names) - 2)
        self.columns, self._header_row, self._skip = header.names, header.row, head[header.row][1]
        if _has_row_names(rows[header.row + 1 :], len(header.names)):
            self.columns = ["", *header.names]
        decimal = decimal_in(rows[header.row + 1 :])
        expects_point = self.delimiter in ", " or len(self.columns) == 1
        if self.delimiter == decimal:  # A quoted "1,2" may be a list, so the mark is unknown.
            expects_point, decimal = False, None
        self.notation = Notation(
            options, text_or_sheet=True, expects_point=expects_point, decimal_in_head=decimal
        )

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        return [partial(self._read, names)]

    def _bytes(self) -> pa.NativeFile:
        name = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(self.path.suffix)
        return pa.input_stream(self.path.open("rb"), compression=name)

    def _text(self) -> TextIO:
        stream = self._bytes() if self._content is None else io.BytesIO(self._content)
        return io.TextIOWrapper(stream, "utf-8" if self.encoding == "ascii" else self.encoding)

    def _head(self, text: TextIO) -> list[str]:
        try:
            return text.readlines(_HEAD_CHARACTERS)[:HEAD_ROWS]
        except UnicodeError:
            raise self._undecodable() from None

    def _segments(self, text: TextIO) -> Iterator[str]:
        """The text after the header, in parts that end at a line break outside quotes."""
        size = -1 if self.small else SEGMENT_CHARACTERS * min(16, 1 + len(self.columns) // 1000)
        try:
            for _ in range(self._skip):
                text.readline()
            while segment := text.read(size) + text.readline():
                parts, quotes = [segment], segment.count('"')
                while quotes % 2 and len(parts) < 1000 and (line := text.readline()):
                    parts.append(line)
                    quotes += line.count('"')
                yield "".join(parts)
        except UnicodeError:
            raise self._undecodable() from None
        except OSError as error:
            raise self._malformed(error) from None

    def _read(self, names: list[str], advance: Advance) -> Iterator[Chunk]:
        wanted = set(names)
        indices = [j for j, name in enumerate(self.columns) if name in wanted]
        line, start, table = self._header_row + 2, 0, None
        with self._text() as text:
            segments = self._segments(text)
            segment: str | None = next(segments, "")
            while segment is not None:
                following = next(segments, None)
                table = self._parse(segment if following else segment.rstrip("\n\x1a"), line)
                lines, line = np.arange(line, line + len(table)), line + len(table)
                if len(self.columns) > 1 and (blank := _blank_rows(table)).any():
                    table, lines = table.filter(~blank), lines[~blank]
                if following is None and len(table):
                    last = [column[-1].as_py() for column in table.columns[:HEAD_ROWS]]
                    before = [c for column in table.columns[:2] for c in column[-50:-1].to_pylist()]
                    refuse_totals(last, before, lines[-1])
                frame = table.select(indices).to_pandas()
                frame.columns = [self.columns[j] for j in indices]
                frame.index = pd.RangeIndex(start, start + len(table))
                yield Chunk(frame, self.notation, start, lines)
                advance(len(segment))
                start, segment = start + len(table), following

    def _parse(self, segment: str, line: int) -> pa.Table:
        """Parse with Arrow, or with the slower csv module if rows or quotes are irregular."""
        schema = pa.schema([(str(j), pa.large_string()) for j in range(len(self.columns))])
        regular = '"' not in segment or not (
            segment.count('"') % 2 or f'{self.delimiter} "' in segment
        )
        if regular and self.delimiter.isascii() and self.delimiter != " ":
            data = segment.encode()
            half = len(data) // 2 + (1 << 16)  # For two threads, and longer than a row.
            try:
                return arrow_csv.read_csv(
                    pa.BufferReader(data),
                    arrow_csv.ReadOptions(column_names=schema.names, block_size=half),
                    arrow_csv.ParseOptions(
                        delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False
                    ),
                    arrow_csv.ConvertOptions(column_types=schema),
                )
            except pa.ArrowInvalid:
                pass
        rows = self._rows(segment, line)
        return (
            pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
        )

    def _rows(self, segment: str, line: int) -> list[list[str]]:
        width, lines = len(self.columns), [*io.StringIO(segment).readlines(), _END]
        try:
            *rows, last = self._reader(lines)
        except csv.Error as error:
            raise self._malformed(error) from None
        if last != [_END]:
            raise self._malformed(f"a quote in row {line + len(rows)} is never closed")
        for number, row in enumerate(rows, line):
            if len(row) > width and "".join(row[width:]).strip():
                raise self._malformed(
                    f"row {number} has {len(row)} cells, but the header has {width}"
                )
            if len(row) != width:
                row[:] = (row + [""] * width)[:width]
        return rows

    def _reader(self, lines: list[str]) -> Any:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)

    def _malformed(self, cause: object) -> InputError:
        return InputError(
            f"Cannot read {self.path.name!r} with the delimiter {self.delimiter!r}: {cause}. "
            f"Correct the file, or name its delimiter, as in {option('delimiter', ';')}."
        )

    def _undecodable(self) -> InputError:
        return InputError(
            f"{self.path.name!r} is not all in {self.encoding}. Name its encoding, as in "
            f"{option('encoding', 'cp1252')}."
        )


def _delimiter(lines: list[str], wanted: Sequence[str]) -> str:
    """Detect the delimiter, preferring those in the line that names the model's columns."""
    folded = set(map(str.casefold, wanted))

    def header_score(line: str) -> tuple[int, int]:
        cells = re.split(f"[{_DELIMITERS}]", line.casefold())
        return len(folded.intersection(cell.strip('" \n\ufeff') for cell in cells)), len(cells)

    header = max(lines, key=header_score, default="")
    choices = [mark for mark in _DELIMITERS if mark in header]
    if not header_score(header)[0]:
        choices = [*_DELIMITERS, " "]
    elif len(choices) < 2:
        return choices[0] if choices else "\t"
    import clevercsv

    rows = [line[:_SNIFFED_WIDTH].rstrip("\n").replace("\0", "") for line in lines if line.strip()]
    dialect = clevercsv.Sniffer().sniff("\n".join(rows[-30:]), delimiters=choices) if rows else None
    return dialect.delimiter if dialect and dialect.delimiter in choices else choices[0]


def _has_row_names(rows: list[list[str]], width: int) -> bool:
    """R's write.table gives each row a name, and the header no cell above those."""
    rows = [row for row in rows if row]
    longer = all(len(row) == width + 1 for row in rows) and any(row[-1].strip() for row in rows)
    return longer and [row[0] for row in rows] == [str(i + 1) for i in range(len(rows))]


def _blank_rows(table: pa.Table) -> np.ndarray:
    blank = np.ones(len(table), bool)
    for column in table.columns:
        if not blank.any():
            break
        blank &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
    return blank

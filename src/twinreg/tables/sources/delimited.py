"""Delimited text: in memory when small, and otherwise read in chunks."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, filterfalse, pairwise
from pathlib import Path
from typing import BinaryIO, TextIO

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from twinreg.common.errors import InputError, warn
from twinreg.common.threads import cores, in_pipeline
from twinreg.tables.chunk import Chunk
from twinreg.tables.columns import repeated_header, second_table
from twinreg.tables.numerals import MISSING, matches
from twinreg.tables.options import ReadOptions, option
from twinreg.tables.sources.dialect import Dialect, cell_reader
from twinreg.tables.sources.header import HEAD_ROWS, Wanted, decimal_in, has_value, refuse_totals
from twinreg.tables.sources.source import Advance, Partition, Source, merged, require_few_columns

SMALL_BYTES = 1 << 25
SEGMENT_CHARACTERS = 1 << 23
_HEAD_CHARACTERS = 1 << 22
_SCANNED_BYTES = 1 << 20
_LONGEST_ROW = 1 << 26
# Without "ascii", chardet names some plain files as Windows-1252, and the fit would print that.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# Lines that stand for the end of a segment and for a comment.
_END, _COMMENT = "\x1e", "\x1d"


class Delimited(Source):
    """A delimited file. Every cell is read as text, and columns are converted later."""

    text_or_sheet = True
    delimiter: str

    def __init__(self, path: Path, wanted: Wanted, options: ReadOptions) -> None:
        self.path = path
        with self._bytes() as stream:

            def whole_lines(size: int) -> bytes:
                return stream.read(size) + stream.readline(_HEAD_CHARACTERS)

            start, blocks = whole_lines(SMALL_BYTES), iter(lambda: whole_lines(_SCANNED_BYTES), b"")
            # The first accent, which is what shows the encoding, may come late.
            accented = filterfalse(bytes.isascii, chain([start], blocks))
            self.encoding = options.encoding or self._encoding_of(next(accented, start))
        self.small = len(start) < SMALL_BYTES
        self._content = start if self.small else None  # A pipe cannot be opened again.
        self.size = None if path.suffix in _COMPRESSIONS else path.stat().st_size
        with self._text() as text:
            lines = text.readlines(_HEAD_CHARACTERS)[:HEAD_ROWS]
        self._dialect = dialect = Dialect.of(lines, wanted, options)
        dialect.header.announce(repr(path.name))
        self._warns_of_hashes = not dialect.all_start_with_hash
        self.columns, self.delimiter = dialect.header.names, dialect.delimiter
        require_few_columns(len(self.columns) - 2)
        self.decimal_in_head = decimal_in(dialect.rows)
        self.expects_point = self.delimiter in ", " or len(self.columns) == 1
        if self.delimiter == self.decimal_in_head:  # A quoted "1,2" may be a list.
            self.expects_point, self.decimal_in_head = False, None

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        return [partial(self._read, names)]

    def map_reduce[T](
        self, names: list[str], compute: Callable[[Chunk], T | None], merge: Callable[[T, T], T]
    ) -> T | None:
        with (
            closing(self.chunks(names)) as chunks,
            closing(in_pipeline(compute, chunks)) as results,
        ):
            return merged(results, merge)

    @contextmanager
    def _bytes(self) -> Iterator[BinaryIO]:
        compression = _COMPRESSIONS.get(self.path.suffix)
        with self.path.open("rb") as file:
            yield io.BufferedReader(pa.input_stream(file, compression=compression))

    def _encoding_of(self, data: bytes) -> str:
        found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
        if found["encoding"] is None:
            raise InputError(
                f"{self.path.name!r} is not text in a usual encoding. Save it as CSV, xlsx or "
                f"Parquet, or name its encoding, as in {option('encoding', 'utf-16-le')}."
            )
        return found["encoding"]

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        stream = self._bytes() if self._content is None else io.BytesIO(self._content)
        try:
            with stream as data, io.TextIOWrapper(data, self.encoding) as text:
                yield text
        except UnicodeError:
            raise InputError(
                f"{self.path.name!r} is not all in one known encoding. Name its encoding, as in "
                f"{option('encoding', 'cp1250')}."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot read {self.path.name!r}: {error.strerror or error}."
            ) from None

    def _segments(self) -> Iterator[str]:
        """The text after the header, in parts that end a line."""
        size = -1 if self.small else SEGMENT_CHARACTERS * min(16, 1 + len(self.columns) // 1000)
        with self._text() as text:
            for _ in self._dialect.preamble:
                text.readline()
            while segment := text.read(size) + text.readline():
                # Ending outside quotes, as far as their count tells, lets Arrow parse the part.
                parts, quotes = [segment], '"' in segment and segment.count('"')
                while quotes % 2 and len(parts) < 1000 and (line := text.readline()):
                    parts.append(line)
                    quotes += line.count('"')
                yield "".join(parts)

    def _read(self, names: list[str], advance: Advance) -> Iterator[Chunk]:
        wanted = set(names)
        indices = [j for j, name in enumerate(self.columns) if name in wanted]
        line, start, unclosed = self._dialect.header.body + 1, 0, ""
        segments = self._segments()
        for segment, following in pairwise(chain([next(segments, "")], segments, [None])):
            assert segment is not None
            advance(len(segment))
            if following is None and (segment := segment.rstrip("\n\x1a")):
                segment += "\n"
            table, skipped, unclosed = self._parse(unclosed + segment, line)
            lines, line = np.arange(line, line + len(table)), line + len(table)
            if unclosed and (following is None or len(unclosed) > _LONGEST_ROW):
                raise self._malformed(f"a quote in row {line} is never closed")
            if len(self.columns) > 1 and not self.keeps_blank_rows:
                skipped = skipped | _blank_rows(table)
            if skipped.any():
                table, lines = table.filter(~skipped), lines[~skipped]
            if self._warns_of_hashes:
                self._warn_of_hashes(table[0], lines)
            if following is None and len(table):
                last = [column[-1].as_py() for column in table.columns[:HEAD_ROWS]]
                before = [c for column in table.columns[:2] for c in column[-50:-1].to_pylist()]
                refuse_totals(last, before, lines[-1])
            frame = table.select(indices).to_pandas()
            frame.columns = [self.columns[j] for j in indices]
            frame.index = pd.RangeIndex(start, start + len(table))
            yield Chunk(frame, start, lines)
            start += len(table)

    def _warn_of_hashes(self, cells: pa.ChunkedArray, lines: np.ndarray) -> None:
        hashed = np.asarray(pc.starts_with(cells, "#"))
        if not hashed.any():
            return
        missing = pc.is_in(pc.utf8_lower(cells), pa.array(MISSING, cells.type))  # Such as #N/A.
        if len(rows := np.flatnonzero(hashed & ~np.asarray(missing))):
            self._warns_of_hashes = False
            warn(
                f"Row {lines[rows[0]]} of {self.path.name!r} starts with #, but is read as data, "
                "since it has the cells of a row. Delete any rows that are commented out."
            )

    def _parse(self, segment: str, line: int) -> tuple[pa.Table, np.ndarray, str]:
        """The rows, a mask of those that are comments or empty lines, and any unclosed last row."""
        schema = pa.schema([(str(j), pa.large_string()) for j in range(len(self.columns))])
        if (table := self._parse_regular(segment, schema)) is not None:
            skipped, unclosed = np.zeros(len(table), bool), ""
        else:
            rows, skipped, unclosed = self._parse_irregular(segment, line)
            columns = list(zip(*rows, strict=True))
            table = pa.table(columns, schema=schema) if rows else schema.empty_table()
        if '"' in segment and len(table) < segment.count("\n") and not skipped.any():
            self._refuse_stray_quotes(segment.removesuffix(unclosed), line)
        return table, skipped, unclosed

    def _parse_regular(self, segment: str, schema: pa.Schema) -> pa.Table | None:
        """With Arrow, which is fast, but knows no comments, ragged rows or padded quotes."""
        mark, quoted = self.delimiter, '"' in segment
        if mark == " " or not mark.isascii() or (quoted and f'{mark} "' in segment):
            return None
        if "#" in segment and any(map(self._dialect.is_comment, re.findall("(?m)^ *#.*", segment))):
            return None
        if self.keeps_blank_rows and (segment.startswith("\n") or "\n\n" in segment):
            return None
        data = (segment + _END + mark * (len(schema) - 1) if quoted else segment).encode()
        half = len(data) // 2 + (1 << 16)  # For two threads, and longer than a row.
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=schema.names, block_size=half, use_threads=cores() > 1
                ),
                arrow_csv.ParseOptions(
                    delimiter=mark, newlines_in_values=quoted, ignore_empty_lines=False
                ),
                arrow_csv.ConvertOptions(column_types=schema, check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if not quoted:
            return table
        return table[:-1] if table[0][-1].as_py() == _END else None

    def _parse_irregular(self, segment: str, line: int) -> tuple[list[list[str]], np.ndarray, str]:
        width, lines = len(self.columns), [*io.StringIO(segment).readlines(), _END]
        rows: list[list[str]] = []
        skipped, row_start = [], 0

        def without_comments() -> Iterator[str]:
            for j, text in enumerate(lines):
                is_comment = j == row_start and self._dialect.is_comment(text)
                if is_comment and text.lstrip("# ").split() == self.columns:
                    raise repeated_header(f"row {line + len(rows)} of the file")
                yield _COMMENT if is_comment else text

        reader = cell_reader(without_comments() if "#" in segment else lines, self.delimiter)
        for row in reader:
            if reader.line_num == len(lines):
                break
            row_start = reader.line_num
            empty = width > 1 and len(row) < 2 and not "".join(row).strip()
            skipped.append(empty or row == [_COMMENT])
            if len(row) != width:
                extra = "".join(row[width:]).strip()
                # Between spaces, nothing shows which cell a short row lacks.
                short = len(row) < width and self.delimiter == " " and not skipped[-1]
                if short or (extra and not extra.startswith("#")):
                    if extra and not has_value(row) and any(map(has_value, rows)):
                        raise second_table(f"Only words are in row {line + len(rows)} of the file")
                    raise self._malformed(
                        f"row {line + len(rows)} has {len(row)} cells, but the header has {width}"
                    )
                row = (row + [""] * width)[:width]
            rows.append(row)
        return rows, np.array(skipped, bool), "".join(lines[row_start:-1])

    def _refuse_stray_quotes(self, segment: str, line: int) -> None:
        """Two cells that each start with a lone quote would hide the rows between them."""
        mark = r" \t" if self.delimiter == " " else rf"\x{{{ord(self.delimiter):x}}}"
        cell = rf' *"([^"]|"")*" *|"[^"\n]*"[^{mark}\n]*|[^"{mark}\n][^{mark}\n]*'
        if not matches(pa.array([segment], pa.large_string()), rf"^(({cell})?[{mark}\n])*$")[0]:
            raise self._malformed(
                f"from row {line} on, a quote opens a cell that runs over several rows, and the "
                "next quote does not end a cell"
            )

    def _malformed(self, cause: str) -> InputError:
        return InputError(
            f"Cannot read {self.path.name!r} with the delimiter {self.delimiter!r}: {cause}. "
            f"Correct the file, or name its delimiter, as in {option('delimiter', ';')}."
        )


def _blank_rows(table: pa.Table) -> np.ndarray:
    blank = np.ones(len(table), bool)
    for column in table.columns:
        if not blank.any():
            break
        blank &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
    return blank

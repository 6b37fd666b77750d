"""One sheet of a workbook."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from twinreg.common.errors import InputError, listing, suggestion
from twinreg.common.limits import MAX_CELLS
from twinreg.tables.chunk import Chunk
from twinreg.tables.options import ReadOptions, option
from twinreg.tables.sources.header import Header, Wanted, decimal_in, find_header, refuse_totals
from twinreg.tables.sources.source import Advance, Partition, Source

type _Cells = list[list[Any]]
type _Place = tuple[int, int]

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class Sheet(Source):
    text_or_sheet = small = True
    expects_point = False

    def __init__(self, path: Path, wanted: Wanted, options: ReadOptions) -> None:
        if options.scheduler:
            raise InputError("A workbook is read in one piece, with no scheduler. Leave that out.")
        is_ods = path.suffix.lower() == ".ods"
        try:
            with CalamineWorkbook.from_path(path) as book:
                sheets = {
                    name: book.get_sheet_by_name(name, load_merged_cells=not is_ods)
                    for name in _candidates(book, options.sheet)
                }
        except CalamineError as error:
            raise InputError(f"Cannot read {path.name!r} as a workbook: {error}.") from None
        contents = {name: _cells(sheet) for name, sheet in sheets.items()}
        name, header = _choose(contents, wanted, options, path)
        rows = contents[name]
        merged = _merged_in_ods(path, name) if is_ods else sheets[name].merged_cell_ranges
        for (top, left), (bottom, _) in merged or ():
            if top >= header.body and left < len(header.names):  # A value for several rows.
                for row in rows[top + 1 : bottom + 1]:
                    row[left] = rows[top][left]
        self.columns, self._first_line = header.names, header.body + 1
        self._rows = rows[header.body :]
        self.decimal_in_head = decimal_in(self._rows)

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        return [partial(self._read, names)]

    def _read(self, names: list[str], advance: Advance) -> list[Chunk]:
        body = {
            line: row[: len(self.columns)]
            for line, row in enumerate(self._rows, self._first_line)
            if any(str(cell).strip() for cell in row) or len(row) == 1 or self.keeps_blank_rows
        }
        cells, lines = list(body.values()), np.array(list(body), dtype=np.int64)
        if cells:
            refuse_totals(cells[-1], [cell for row in cells[-50:-1] for cell in row[:2]], lines[-1])
        frame = pd.DataFrame(cells, columns=self.columns, dtype=object)[names]
        return [Chunk(frame.mask(frame == "").infer_objects(), lines=lines)]


def _candidates(book: CalamineWorkbook, sheet: str | int | None) -> list[str]:
    names = book.sheet_names
    if sheet is None:
        return [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    by_name = {str(number): name for number, name in enumerate(names, 1)} | {n: n for n in names}
    if str(sheet) not in by_name:
        raise InputError(f"The workbook has no sheet {sheet!r}. {suggestion(str(sheet), names)}")
    return [by_name[str(sheet)]]


def _cells(sheet: CalamineSheet) -> _Cells:
    if sheet.total_height * sheet.total_width > MAX_CELLS // 8:
        raise InputError(f"The sheet {sheet.name!r} spans too many cells. Save it as CSV.")
    return sheet.to_python(skip_empty_area=False)


def _merged_in_ods(path: Path, sheet: str) -> Iterator[tuple[_Place, _Place]]:
    """The first and last cell of each span over rows, which calamine gives only for Excel."""
    with ZipFile(path) as archive:
        content = archive.read("content.xml")
    if b"number-rows-spanned" not in content:
        return
    tables, top = ElementTree.fromstring(content).iter(f"{_ODS}table"), 0
    for row in next(t for t in tables if t.get(f"{_ODS}name") == sheet).iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            if span := cell.get(f"{_ODS}number-rows-spanned"):
                yield (top, left), (top + int(span) - 1, left)
            left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS}number-rows-repeated", 1))


def _choose(
    sheets: dict[str, _Cells], wanted: Wanted, options: ReadOptions, path: Path
) -> tuple[str, Header]:
    """The one sheet that has the model's columns."""
    headers = {name: find_header(rows, wanted, options) for name, rows in sheets.items()}
    headers = {name: header for name, header in headers.items() if header.names}
    if not headers:
        raise InputError(f"{path.name!r} is empty.")
    most = max(header.found for header in headers.values())
    best = [name for name, header in headers.items() if header.found == most]
    if len(best) > 1 and most == len(wanted):
        raise InputError(
            f"The sheets {listing(best)} of {path.name!r} could each be the table. Choose one, "
            f"as in {option('sheet', best[0])}."
        )
    headers[best[0]].announce(f"The sheet {best[0]!r} of {path.name!r}")
    return best[0], headers[best[0]]

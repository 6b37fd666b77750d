"""Consecutive rows of a table, as the source holds them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinreg.tables.options import ReadOptions


@dataclass
class Notation:
    """How one table writes numbers, dates and labels. All its chunks share and update it.

    Attributes:
        text_or_sheet: whether it is delimited text or a spreadsheet. Their columns have no
            declared types, and spaces and letter case may be inconsistent.
        expects_point: whether to read the . in 1.234 as a decimal point if the mark is unknown.
        decimal: the decimal mark, from the options or the first chunk that shows it.
        decimal_in_head: the decimal mark in the first rows of any column, as a fallback.
        date_orders: the order of day, month and year, for each column where it is known.
    """

    options: ReadOptions
    text_or_sheet: bool = False
    expects_point: bool = True
    decimal: str | None = None
    decimal_in_head: str | None = None
    date_orders: dict[str, str] = field(default_factory=dict)

    @property
    def folds_case(self) -> bool:
        return self.options.case == "fold" or (self.text_or_sheet and self.options.case is None)


@dataclass(frozen=True, eq=False)
class Chunk:
    """A frame of consecutive rows, and its position in the table.

    Attributes:
        start: the position of its first row in the table.
        lines: for a text file or a sheet, each row's number as a spreadsheet shows it.
    """

    frame: pd.DataFrame
    notation: Notation
    start: int = 0
    lines: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.frame)

    def where(self, row: int) -> str:
        """A row's name in messages: its line in the file, or its index label."""
        if self.lines is not None:
            return f"row {self.lines[row]} of the file"
        return f"row {self.frame.index[row : row + 1].tolist()[0]!r}"

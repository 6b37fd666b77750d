"""Consecutive rows of a table, as the source holds them."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinreg.tables.options import ReadOptions


@dataclass
class Notation:
    """How one table writes its values. Its first evidence settles this for all its chunks.

    Attributes:
        by_hand: the cells of a text file or a sheet, where spaces and letter case may stray.
        expects_point: whether 1.234 has a decimal point, when nothing else tells.
        decimal: the decimal mark, once it is settled.
        decimal_elsewhere: the mark that the first rows show, in any column.
        date_orders: by column, once settled.
    """

    options: ReadOptions
    by_hand: bool = False
    expects_point: bool = True
    decimal: str | None = None
    decimal_elsewhere: str | None = None
    date_orders: dict[str, str] = field(default_factory=dict)

    @property
    def folds_case(self) -> bool:
        return self.options.case == "fold" or (self.by_hand and self.options.case is None)


@dataclass(frozen=True, eq=False)
class Chunk:
    """A frame and its place in the table.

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
        """What the user calls one of these rows."""
        if self.lines is not None:
            return f"row {self.lines[row]} of the file"
        return f"row {self.frame.index[row : row + 1].tolist()[0]!r}"

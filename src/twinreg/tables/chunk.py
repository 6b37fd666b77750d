"""Consecutive rows of a table, as the source holds them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Chunk:
    """A frame of consecutive rows, and its position in the table.

    Attributes:
        start: the position of its first row in the table.
        lines: for a text file or a sheet, each row's number as a spreadsheet shows it.
    """

    frame: pd.DataFrame
    start: int = 0
    lines: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.frame)

    def where(self, row: int) -> str:
        """A row's name in messages: its line in the file, or its index label."""
        if self.lines is not None:
            return f"row {self.lines[row]} of the file"
        return f"row {self.frame.index[row : row + 1].tolist()[0]!r}"

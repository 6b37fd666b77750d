"""Stata and SPSS files, whose value labels are categories."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from twinreg.common.errors import InputError
from twinreg.tables.chunk import Chunk
from twinreg.tables.sources.source import Advance, Partition, Source


class Labelled(Source):
    small = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns = self._frame(None).columns.tolist()

    def partitions(self, names: list[str]) -> Sequence[Partition]:
        return [partial(self._read, names or self.columns[:1])]

    def _read(self, names: list[str], advance: Advance) -> list[Chunk]:
        frame = self._frame(names)
        for name, column in frame.select_dtypes("category").items():
            # Where only some values have labels, such as 99 for "refused", it may be a quantity.
            if column.cat.remove_unused_categories().cat.categories.inferred_type != "string":
                frame[name] = column.astype(object)
        return [Chunk(frame)]

    def _frame(self, names: list[str] | None) -> pd.DataFrame:
        """These columns, or for None just the names of all."""
        try:
            if self.path.suffix.lower() == ".dta":
                if names:
                    return pd.read_stata(self.path, columns=names)
                with pd.read_stata(self.path, iterator=True) as file:
                    return pd.DataFrame(columns=list(file.variable_labels()))
            import pyreadstat

            return pyreadstat.read_sav(
                self.path,
                metadataonly=not names,
                usecols=names,
                apply_value_formats=True,
                formats_as_ordered_category=True,
            )[0]
        except ImportError:
            raise InputError("An SPSS file needs pyreadstat. Install twinreg[spss].") from None
        except Exception as error:  # Neither reader has one class for a damaged file.
            raise InputError(f"Cannot read {self.path.name!r}: {error}") from None

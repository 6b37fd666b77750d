"""The Reading: how the cells of one table become numbers, dates and labels."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import pandas as pd

from twinreg.common.errors import InputError
from twinreg.tables.options import CHOICES, ReadOptions

type Kind = Literal["number", "date", "text", "label"]
"""The last two are categorical: a "label" by its dtype, by C() or as a few integer codes, and
"text" because its cells are words."""
CATEGORICAL_KINDS = ("text", "label")
MIXED_OFFSETS = "mixed"


class MisreadError(InputError):
    """A cell does not fit the reading, which may have been assumed from too few rows."""


@dataclass(frozen=True)
class Reading:
    """Every choice that reading a table takes. None stands for a choice that nothing settles.

    Attributes:
        options: what the user gave.
        text_or_sheet: whether it is delimited text or a spreadsheet. Their columns have no
            declared types, and spaces and letter case may be inconsistent.
        encoding: None for a table that is not text.
        expects_point: whether the . in 1.234 is a decimal point if `decimal` is None.
        date_orders: the order of day, month and year, for each column that needs one.
        zones: the time zone or UTC offset of each column that has one, or MIXED_OFFSETS.
    """

    kinds: dict[str, Kind]
    options: ReadOptions = field(default_factory=ReadOptions)
    text_or_sheet: bool = False
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    expects_point: bool = True
    folds_case: bool = False
    date_orders: dict[str, str] = field(default_factory=dict)
    zones: dict[str, str] = field(default_factory=dict)

    def kept(self, names: Collection[str]) -> "Reading":
        """What a fit keeps: the kinds of its own columns, and no scheduler's address."""
        kinds = {name: self.kinds[name] for name in names}
        return replace(self, kinds=kinds, options=replace(self.options, scheduler=None))

    def to_json(self) -> dict[str, Any]:
        kinds = {name: kind for name, kind in self.kinds.items() if kind != "number"}
        return asdict(replace(self, kinds={})) | {"kinds": kinds, "options": self.options.given}

    @staticmethod
    def from_json(saved: dict[str, Any], names: Collection[str]) -> "Reading":
        """`names` are the fit's columns, which are numbers unless the kinds say otherwise."""
        kinds = dict.fromkeys(names, "number") | saved["kinds"]
        options = ReadOptions.of(saved.get("options", {}))
        reading = replace(Reading(**saved), kinds=kinds, options=options)
        ReadOptions.of({"decimal": reading.decimal, "encoding": reading.encoding})
        if {*reading.date_orders.values()} - {*CHOICES["date_order"]}:
            raise ValueError("an order of dates is unknown")
        for zone in {*reading.zones.values()} - {MIXED_OFFSETS}:
            pd.DatetimeTZDtype(tz=zone)
        return reading.kept(kinds)

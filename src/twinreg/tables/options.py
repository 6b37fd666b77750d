"""The user's options for reading a table."""

import codecs
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from twinreg.common.errors import InputError, listing, suggestion

CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy", "ymd"), "case": ("fold", "keep")}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Whatever is left out is inferred from the file.

    Attributes:
        delimiter: the character between cells, "tab", or " " for any run of spaces and tabs.
        encoding: the text's encoding, such as "cp1252".
        decimal: the decimal mark, "." or ",".
        date_order: "dmy", "mdy" or "ymd", for dates such as 01/02/2024.
        sheet: the name of a workbook's sheet, or its number from 1.
        names: the columns' names in order, for a file with no header.
        na_values: further spellings of a missing value, such as "-999".
        not_na: usual spellings of a missing value that are data here, such as "NA".
        case: whether levels that differ only in letter case are one ("fold") or two ("keep").
        scheduler: the address of a Dask scheduler whose workers read the path.
    """

    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | int | None = None
    names: Sequence[str] = ()
    na_values: Sequence[str] = ()
    not_na: Sequence[str] = ()
    case: str | None = None
    scheduler: str | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value not in (None, ())}

    def mentions(self, word: str) -> bool:
        """Whether `na_values` or `not_na` has the word, in any letter case."""
        return word.strip().lower() in map(str.lower, (*self.na_values, *self.not_na))

    @staticmethod
    def of(given: dict[str, Any]) -> "ReadOptions":
        """From keyword arguments, checked."""
        known = [field.name for field in fields(ReadOptions)]
        for name in given:
            if name not in known:
                hint = suggestion(name, known, otherwise="Its help() lists those that it has.")
                raise InputError(f"This call has no option {name!r}. {hint}")
        given = {name: value for name, value in given.items() if value is not None}
        for name, choices in CHOICES.items():
            if name in given and given[name] not in choices:
                raise InputError(f"{name} must be one of {listing(choices)}, not {given[name]!r}.")
        for name in {"na_values", "not_na"} & given.keys():
            words = given[name] if isinstance(given[name], list | tuple | set) else [given[name]]
            given[name] = tuple(str(word).strip() for word in words)
        if "names" in given:
            names = given["names"].split(",") if isinstance(given["names"], str) else given["names"]
            if not (isinstance(names, Collection) and all(isinstance(n, str) for n in names)):
                raise InputError(f"names must be a list of the columns' names, not {names!r:.60}.")
            given["names"] = tuple(names)
        if given.get("delimiter") in ("tab", r"\t"):
            given["delimiter"] = "\t"
        mark = given.get("delimiter", ",")
        if not (isinstance(mark, str) and len(mark) == 1 and mark not in '"\r\n\0'):
            raise InputError(f"delimiter must be one character, or 'tab', not {mark!r}.")
        try:
            "".encode(codecs.lookup(given.get("encoding", "utf-8")).name)
        except (LookupError, TypeError):
            raise InputError(f"{given['encoding']!r} is no encoding: try 'utf-8'.") from None
        return ReadOptions(**given)


def option(name: str, value: str) -> str:
    """An option as it is written in Python and on the command line."""
    return f"{name}={value!r} (--{name.replace('_', '-')} {value!r})"


def legacy(encoding: str | None) -> str | None:
    """The encoding, unless it is Unicode or ASCII."""
    is_unicode = encoding is None or codecs.lookup(encoding).name.startswith(("utf", "ascii"))
    return None if is_unicode else encoding

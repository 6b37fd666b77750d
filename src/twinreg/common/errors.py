"""Exceptions, warnings, checks of arguments, and helpers for their messages."""

import contextlib
import difflib
import functools
import math
import numbers
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

# The package, and the standard modules through which it calls itself.
_OWN_FRAMES = (
    f"{Path(__file__).parent.parent}{os.sep}",
    *(str(module.__file__).removesuffix(".py") for module in (contextlib, functools)),
)
# Control codes, line separators, and the marks that reverse the direction of text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with each control character as its escape, so that a terminal does not obey it."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """`printable`, for text that may be wrapped, such as a formula or an array's repr."""
    return printable(re.sub(r"\s*\n\s*", " ", text))


class InputError(ValueError):
    """The input is invalid or has no solution. The message gives the cause and a remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


class NotFiniteError(InputError):
    """Some value is NaN or infinite. A caller that knows the columns can catch this and name it."""


class TwinregWarning(UserWarning):
    """A caution about a result, for example that rows were dropped."""


def warn(message: str) -> None:
    """Issue a TwinregWarning, attributed to the first caller outside the package."""
    warnings.warn(one_line(message), TwinregWarning, skip_file_prefixes=_OWN_FRAMES)


def listing(items: Iterable[object], most: int = 8) -> str:
    """'a', 'b' and 'c', cut short after `most` items."""
    words = [repr(str(item)) if isinstance(item, str) else str(item) for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def suggestion(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the nearest known name, or else says `otherwise` or lists them."""
    by_folded = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if close:
        return f"Did you mean {by_folded[close[0]]!r}?"
    choices = f"The choices are {listing(by_folded.values())}." if by_folded else "There are none."
    return otherwise or choices


def is_number(value: object) -> bool:
    """Whether `value` is a real number or a 0-dimensional array of one, and not a bool."""
    if getattr(value, "shape", None) == ():
        return getattr(getattr(value, "dtype", None), "kind", None) in ("i", "u", "f")
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def positive(name: str, value: object) -> float:
    """`value` as a positive, finite float."""
    if not (is_number(value) and 0 < (number := float(value)) < math.inf):  # type: ignore[arg-type]
        raise InputError(f"{name} must be a positive, finite number, not {value!r}.")
    return number


def column_name(name: str, value: object) -> None:
    """Refuse a `value` that is not a string."""
    if not isinstance(value, str):
        raise InputError(f"{name} must be the name of a column, not {value!r:.60}.")


def whole(name: str, value: object, least: int = 1) -> int:
    """`value` as an int of at least `least`."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def equal_tails(prob: float) -> tuple[float, float]:
    """The quantile levels of the central interval that holds `prob`."""
    if not (is_number(prob) and 0 < prob < 1):
        raise InputError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")
    return (1 - float(prob)) / 2, (1 + float(prob)) / 2

"""The expressions inside a formula, such as log(x + 1). Each is a tree of Calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np

from twinreg.common.errors import InputError
from twinreg.formula.levels import Categories
from twinreg.formula.transforms.smooth import Smooth
from twinreg.formula.transforms.transform import (
    Transform,
)

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
LOGICAL = (np.logical_not, np.logical_and, np.logical_or)


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    label: str = field(compare=False)


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any
    label: str


@dataclass(frozen=True, slots=True)
class Call:
    """A call of an elementwise function, a stateful transform or C()."""

    label: str
    function: Callable[..., Any] | Transform | Categories = field(compare=False)
    arguments: tuple["Expression", ...] = field(compare=False)


type Expression = Column | Constant | Call


def walk(expression: Expression) -> Iterator[Expression]:
    """The expression and all that it is made of, innermost first."""
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from walk(argument)
    yield expression


def columns_in(*expressions: Expression) -> list[str]:
    """The columns that the expressions read, each once, in order of appearance."""
    parts = (part for expression in expressions for part in walk(expression))
    return list(dict.fromkeys(part.name for part in parts if isinstance(part, Column)))


def offset(z: Any) -> Any:
    """Marks a term whose coefficient is 1."""
    return z


def function_of(expression: object) -> Callable[..., Any] | Transform | Categories | None:
    """What a Call calls, and None for anything else."""
    return expression.function if isinstance(expression, Call) else None


def is_offset(expression: object) -> TypeGuard[Call]:
    return function_of(expression) is offset


def is_smooth(expression: object) -> bool:
    return isinstance(function_of(expression), Smooth)


def is_category_call(expression: object) -> TypeGuard[Call]:
    """Whether it is C(…) or a grouping factor."""
    return isinstance(function_of(expression), Categories)


def misplaced_offset(label: str) -> InputError:
    return InputError(
        f"{label!r} must be added as a term of its own, as in 'y ~ x + offset(z)'. Put any "
        "arithmetic inside it, as in offset(-2 * z)."
    )


def refuse_bit_masks(*expressions: Expression) -> None:
    """Refuse `k & 1`, which in Python picks a bit of k, and here would only test k for 0.

    It is not the parser that refuses it, since saved fits that hold one must still open.
    """
    for part in (part for expression in expressions for part in walk(expression)):
        operands = part.arguments if isinstance(part, Call) and part.function in LOGICAL else ()
        if any(isinstance(operand, Constant) for operand in operands):
            raise InputError(
                f"In {part.label!r}, & and | join conditions and do not work on bits. Write a "
                "comparison, such as k % 2 == 1 or k != 0."
            )


@contextmanager
def naming_errors(label: str) -> Iterator[None]:
    """Prefix an InputError's message with the label of the term."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {label!r}: {error}") from None

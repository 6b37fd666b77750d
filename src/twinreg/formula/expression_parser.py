"""From the text of an expression to its tree. Only listed syntax passes, and none is run."""

import ast
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from twinreg.common.errors import InputError, listing, suggestion
from twinreg.common.limits import MAX_FORMULA_DEPTH
from twinreg.formula.contrasts import CONTRASTS
from twinreg.formula.expressions import (
    COMPARISONS,
    Call,
    Column,
    Constant,
    Expression,
    is_smooth,
    misplaced_offset,
    naming_errors,
    offset,
)
from twinreg.formula.levels import Categories
from twinreg.formula.transforms.smooth import Smooth
from twinreg.formula.transforms.splines import BSpline, CyclicSpline, NaturalSpline
from twinreg.formula.transforms.transform import (
    Center,
    Monomials,
    Orthogonal,
    Radial,
    Scale,
    Transform,
)

NAME = r"[^\W\d][\w.]*"
QUOTED = r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_WORD = re.compile(rf"{QUOTED}|(?<![\w.]){NAME}|\^")
_PLACEHOLDER = re.compile(rf"{QUOTED}|\b_(\d+)\b")


def _where(test: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(np.isnan(test), np.nan, np.where(test, if_true, if_false))


_FROM_NUMPY = """log log2 log10 log1p exp exp2 expm1 sqrt cbrt square abs sign floor ceil sin cos
    tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh deg2rad power minimum maximum"""
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), getattr(np, name).nin) for name in _FROM_NUMPY.split()},
    "I": (np.positive, 1),
    "exp10": (partial(np.power, 10.0), 1),
    "clip": (np.clip, 3),
    "where": (_where, 3),
    "offset": (offset, 1),
}
TRANSFORMS: dict[str, type[Transform]] = {
    "scale": Scale,
    "center": Center,
    "poly": Orthogonal,
    "polynomial": Monomials,
    "rbf": Radial,
    "bs": BSpline,
    "cr": NaturalSpline,
    "cs": NaturalSpline,
    "cc": CyclicSpline,
    "s": Smooth,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_CONSTANTS = {"np.pi": math.pi, "np.e": math.e}
_FROM_R = {
    **dict.fromkeys(["factor", "as.factor"], "C(x), or C(x, levels=['a', 'b'])"),
    "relevel": "C(x, contr.treatment('baseline'))",
    "ifelse": "where(condition, a, b)",
    "ns": "cr(x, df=4, constraints='center')",
}


def parse_expression(text: str) -> Expression:
    """Check the text against the allowed syntax, and give its tree."""
    words: list[str] = []

    def placeholder(match: re.Match[str]) -> str:
        """Replace a name by _0, _1, …, since Python cannot parse names such as `yield` or `a b`."""
        word = match.group()
        if word[0] in "'\"^" or word in ("True", "False", "None"):
            return "**" if word == "^" else word
        words.append(word)
        return f" _{len(words) - 1} "

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"({_WORD.sub(placeholder, text)})", mode="eval").body
        if _depth(tree) > MAX_FORMULA_DEPTH:
            raise RecursionError
    except (SyntaxError, ValueError):
        raise InputError(
            f"Cannot read {text[:80]!r} in the formula. Put backticks around a column's name if "
            "it has spaces or signs."
        ) from None
    except (RecursionError, MemoryError):
        raise too_deep() from None
    return _Builder(words).build(tree, outermost=True)


def too_deep() -> InputError:
    return InputError(
        f"The formula nests more than {MAX_FORMULA_DEPTH} deep. Compute that part in the table."
    )


def _depth(node: ast.AST) -> int:
    return 1 + max(map(_depth, ast.iter_child_nodes(node)), default=0)


@dataclass
class _Builder:
    """Turns Python's syntax tree into an Expression. `words` are the names behind _0, _1, …"""

    words: list[str]

    def label(self, node: ast.AST) -> str:
        try:
            return _PLACEHOLDER.sub(
                lambda m: self.words[int(m[1])] if m[1] else m[0], ast.unparse(node)
            )
        except (IndexError, ValueError):
            raise InputError("The formula holds a name or number that cannot be read.") from None

    def name_of(self, keyword: ast.keyword) -> str:
        return self.label(ast.Name(keyword.arg or "**"))

    def build(self, node: ast.expr, outermost: bool = False) -> Expression:
        label = self.label(node)
        match node:
            case ast.Name() if label in _CONSTANTS:
                return Constant(_CONSTANTS[label], label)
            case ast.Name():
                return Column(label.strip("`"), label.strip("`"))
            case ast.Constant(value=str() | bool() | None):
                return Constant(node.value, label)
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
                return Constant(number, label)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return Constant([self.setting(item) for item in items], label)
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return self.apply(label, _OPERATORS[type(sign)], [operand])
            case (
                ast.BinOp(left=left, op=operator, right=right)
                | ast.Compare(left=left, ops=[operator], comparators=[right])
            ) if type(operator) in _OPERATORS:
                return self.apply(label, _OPERATORS[type(operator)], [left, right])
            case ast.Call(func=ast.Name() as function):
                return self.call(label, self.label(function), node, outermost)
        raise InputError(
            f"{label[:80]!r} is not allowed in a formula, which takes columns, numbers, "
            "arithmetic, comparisons and listed functions. Compute it in the table."
        )

    def apply(self, label: str, function: Callable[..., Any], nodes: list[ast.expr]) -> Expression:
        """An elementwise function's Call, or its value if every argument is a constant."""
        arguments = tuple(self.build(node) for node in nodes)
        constants = [argument.value for argument in arguments if isinstance(argument, Constant)]
        may_be_text = function in COMPARISONS and len(constants) == 1
        allowed = (int, float, str) if may_be_text else (int, float)
        if not all(isinstance(value, allowed) for value in constants):
            raise InputError(
                f"{label!r} needs numbers. Name a column without quotes, or in backticks."
            )
        if len(constants) < len(arguments):
            return Call(label, function, arguments)
        try:
            with np.errstate(all="raise", under="ignore"):
                value = float(function(*map(float, constants)))
        except FloatingPointError:
            raise InputError(f"{label!r} in the formula is not a finite number.") from None
        return Constant(int(value) if value.is_integer() else value, label)

    def setting(self, node: ast.expr) -> Any:
        """The value of an argument that reads no column, such as df=4 or contr.sum."""
        built = self.build(node)
        if isinstance(built, Column) and built.name in CONTRASTS:  # It needs no brackets.
            return CONTRASTS[built.name]()
        if isinstance(built, Column) and built.name.startswith("contr."):
            known = listing(name for name in CONTRASTS if name.startswith("contr."))
            raise InputError(f"A formula has no {built.name!r}. The contrasts are {known}.")
        if not isinstance(built, Constant):
            raise InputError(f"{built.label!r} must be a number, a list or quoted text here.")
        return built.value

    def call(self, label: str, name: str, node: ast.Call, outermost: bool) -> Expression:
        name = name.removeprefix("np.").removeprefix("numpy.").removeprefix("tr.")
        if name in FUNCTIONS:
            function, count = FUNCTIONS[name]
            if len(node.args) != count or node.keywords:
                raise InputError(f"In {label!r}, {name} takes {count} unnamed argument(s).")
            if function is offset and not outermost:
                raise misplaced_offset(label)
            return self.apply(label, function, node.args)
        if name == "Q":
            values = [
                self.setting(item) for item in (*node.args, *(k.value for k in node.keywords))
            ]
            if len(values) != 1 or not isinstance(values[0], str):
                raise InputError(f"In {label!r}, {name} takes one quoted name.")
            return Column(values[0], label)
        if name in CONTRASTS:
            return Constant(self.construct(label, CONTRASTS[name], node.args, node.keywords), label)
        if name in _FROM_R:
            raise InputError(f"A formula has no function {name!r}. Write {_FROM_R[name]}.")
        if name != "C" and name not in TRANSFORMS:
            known = [*FUNCTIONS, *TRANSFORMS, "C", "Q", *CONTRASTS]
            raise InputError(
                f"A formula has no function {name!r}. {suggestion(name, known)} Put backticks "
                "around a column's name if it has brackets."
            )
        return self.transform(label, name, node, outermost)

    def transform(self, label: str, name: str, node: ast.Call, outermost: bool) -> Call:
        kind: Any = Categories if name == "C" else TRANSFORMS[name]
        inputs: list[Expression] = []
        for argument in node.args[: None if kind.many_inputs else 1]:
            if isinstance(built := self.build(argument), Constant):
                break
            inputs.append(built)
        if not inputs:
            raise InputError(f"In {label!r}, {name} needs a column first.")
        if kind is Smooth and any(not isinstance(self.build(x), Constant) for x in node.args[1:]):
            raise InputError(f"In {label!r}, a smooth is of one column. Write {Smooth.usage}.")
        if not (outermost or kind.one_column):
            raise InputError(f"{label!r} makes several columns, so it cannot stand in a function.")
        by = [k for k in node.keywords if kind is Smooth and self.name_of(k) == "by"]
        keywords = [keyword for keyword in node.keywords if keyword not in by]
        function = self.construct(label, kind, node.args[len(inputs) :], keywords)
        if by:
            function.by = self.build(by[0].value, outermost=True)
            if isinstance(function.by, Constant) or is_smooth(function.by):
                raise InputError(f"In {label!r}, by takes a column's name without quotes.")
        return Call(label, function, tuple(inputs))

    def construct(
        self, label: str, kind: Any, arguments: list[ast.expr], keywords: list[ast.keyword]
    ) -> Any:
        """A transform or a contrast, from its settings."""
        settings = [self.setting(argument) for argument in arguments]
        named = {self.name_of(k): self.setting(k.value) for k in keywords}
        try:
            with naming_errors(label):
                return kind(*settings, **named)
        except TypeError:
            raise InputError(
                f"Cannot read the arguments of {label!r}. Write {kind.usage}."
            ) from None

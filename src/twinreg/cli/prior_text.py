"""Priors as typed on the command line: written as in Python, and parsed but never run."""

import ast
import math
from typing import Any

from twinreg.common.errors import InputError, suggestion
from twinreg.problem.priors.gaussian import Normal
from twinreg.problem.priors.prior import EVIDENCE
from twinreg.problem.stated import prior_classes

_CLASSES: dict[str, Any] = prior_classes()
_CONSTRUCTORS = {
    **_CLASSES,
    "Normal.weak": Normal.weak,
    **{f"{name}.learned": x.learned for name, x in _CLASSES.items() if hasattr(x, "learned")},
    "weak": Normal.weak,
    "learned": Normal.learned,
}
_WORDS = {"inf": math.inf, "none": None, "true": True, "false": False, EVIDENCE: EVIDENCE}
_LONGEST = 100_000


def read_prior(option: str, text: str) -> Any:
    """`flat`, `0.5`, `Normal(sd=2, relative=True)`, `Laplace.learned()` and the like."""
    try:
        return _value(ast.parse(text.strip()[:_LONGEST], mode="eval").body)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        cause = str(error).replace(".__init__()", "") if isinstance(error, TypeError) else ""
        raise InputError(
            f"{option}: cannot read {text[:60]!r}{f' ({cause})' if cause else ''}. "
            'Write a number or a prior, such as "Normal(sd=2)" or "HalfNormal(1)".'
        ) from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word) if word.lower() in _WORDS:
            return _WORDS[word.lower()]
        case ast.Name() | ast.Attribute():
            return _constructor(node)()
        case ast.Call(func=func, args=args, keywords=keywords):
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _constructor(func)(*map(_value, args), **named)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            names = [
                key.id if isinstance(key, ast.Name) else ast.literal_eval(key or "") for key in keys
            ]
            return dict(zip(names, map(_value, values), strict=True))
    return ast.literal_eval(node)


def _constructor(node: ast.expr) -> Any:
    name = ast.unparse(node).removeprefix("tr.")
    for known, constructor in _CONSTRUCTORS.items():
        if known.lower() == name.lower():
            return constructor
    raise InputError(f"{name!r} is no known prior. {suggestion(name, _CONSTRUCTORS)}")

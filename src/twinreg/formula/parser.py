"""From the text of a formula to its response, its terms and its group terms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

from twinreg.common.errors import InputError
from twinreg.common.limits import (
    MAX_FORMULA_CHARACTERS,
)
from twinreg.formula.expression_parser import NAME, QUOTED, parse_expression
from twinreg.formula.expressions import (
    Column,
    Constant,
    Expression,
    columns_in,
    is_offset,
    is_smooth,
    misplaced_offset,
)
from twinreg.formula.terms import Term, Terms, Token, expand

_TOKEN = re.compile(rf"\s*({QUOTED}|{NAME}\s*\(?|\d[\w.]*|\*\*|\S)")
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}]")


@dataclass(frozen=True)
class Formula:
    """A parsed formula, before `.` is expanded to a table's columns.

    Attributes:
        tokens: the right-hand side's operators and factors, without its group terms.
        group_terms: the tokens inside each bracket that has a |.
    """

    text: str
    response: Expression
    tokens: tuple[Token, ...]
    group_terms: tuple[tuple[Token, ...], ...] = ()

    @property
    def columns(self) -> list[str]:
        """The columns that it names."""
        tokens = chain(self.tokens, *self.group_terms)
        return columns_in(self.response, *(t for t in tokens if not isinstance(t, str)))

    @property
    def has_dot(self) -> bool:
        return "." in self.tokens

    @property
    def numerators(self) -> list[Expression]:
        """The factors that stand just before a /."""
        pairs = pairwise(self.tokens)
        return [token for token, after in pairs if after == "/" and not isinstance(token, str)]


@lru_cache(maxsize=16)
def parse_formula(text: str) -> Formula:
    if len(text) > MAX_FORMULA_CHARACTERS:
        raise InputError(
            f"The formula is longer than {MAX_FORMULA_CHARACTERS:,} characters. "
            "Write . for all other columns."
        )
    tokens = _tokens(text)
    if tokens.count("~") != 1:
        raise InputError(f"A formula has one ~, as in 'y ~ x + z', which {text[:80]!r} has not.")
    response = tokens[0]
    if tokens.index("~") != 1 or isinstance(response, str):
        raise InputError(
            "A formula has one response before the ~. Put backticks around a column's name if it "
            "has spaces or signs, and I() around arithmetic."
        )
    population, groups = _without_group_terms(tokens[2:])
    grouping = [token for term in groups for token in term[term.index("|") :]]
    spelled_out = (part for token in population for part in _smooth_as_sum(token, grouping))
    return Formula(text, response, tuple(spelled_out), groups)


def _smooth_as_sum(token: Any, grouping: Sequence[Token]) -> list[Token]:
    """The tokens of a smooth's straight and curved parts. Any other token is left as it is.

    s(x) becomes (x + curve), and s(x, by=g) becomes (g + x:g + curve:g). A cyclic smooth has no
    straight part, and g is left out if it is a grouping factor.
    """
    if not is_smooth(token):
        return [token]
    by, parts = token.function.by, [token.arguments[0]] * (token.function.period is None) + [token]
    terms = [[part] if by is None else [part, ":", by] for part in parts]
    if by is not None and by not in grouping:
        terms.insert(0, [by])
    return ["(", *chain.from_iterable(["+", *term] for term in terms), ")"]


def _without_group_terms(
    tokens: list[Token],
) -> tuple[tuple[Token, ...], tuple[tuple[Token, ...], ...]]:
    """The population's part of a sum, and the inside of each of its terms such as (1 | g)."""
    starts, depth = [0], 0
    for at, token in enumerate(tokens if "|" in tokens else ()):
        depth += (token == "(") - (token == ")")
        starts += [at] * (depth == 0 and token in ("+", "-"))
    population, groups = list[Token](), []
    for start, end in pairwise([*starts, len(tokens)]):
        term = tokens[start + (tokens[start : start + 1] == ["+"]) : end]
        if "|" in term and term[0] == "(" and term[-1] == ")":
            groups.append(tuple(term[1:-1]))
        else:
            population += tokens[start:end]
    return tuple(population or ["1"] * bool(groups)), tuple(groups)


@lru_cache(maxsize=4)
def expand_formula(text: str, dot: tuple[str, ...]) -> tuple[tuple[Term, ...], bool]:
    """The terms, main effects first, and whether there is an intercept. `.` stands for `dot`."""
    formula = parse_formula(text)
    terms, intercept = expand(formula.tokens, dot)
    if frozenset([formula.response]) in terms:
        raise InputError(f"{formula.response.label!r} stands on both sides of ~. Remove one.")
    _require_lone_offsets(formula, terms)
    _require_lone_smooths(formula, terms)
    return tuple(sorted(terms.values(), key=len)), intercept


def _require_lone_offsets(formula: Formula, terms: Terms) -> None:
    """Refuse an offset that is the response, is removed, or is in an interaction."""
    for token in chain([formula.response], formula.tokens, *formula.group_terms):
        if is_offset(token) and [term for term in terms.values() if token in term] != [(token,)]:
            raise misplaced_offset(token.label)


def _require_lone_smooths(formula: Formula, terms: Terms) -> None:
    """Refuse a smooth in an interaction or a group term, where its prior would depend on coding."""
    smooth: Any
    for term in (*terms.values(), *formula.group_terms):
        for smooth in filter(is_smooth, term):
            if {*term} != {smooth, smooth.function.by} - {None}:
                raise InputError(
                    f"{smooth.label!r} must be a term of its own. For a curve in each level of g, "
                    "write s(x, by=g)."
                )


def _tokens(text: str) -> list[Token]:
    tokens: list[Token] = []
    at, text = 0, text.rstrip()
    while match := _TOKEN.match(text, at):
        word, at = match[1].rstrip(), match.end()
        if word == "{" or (word.endswith("(") and word != "("):
            at = _closing(text, at)
            inner = text[match.end() : at - 1] if word == "{" else text[match.start(1) : at]
            if isinstance(factor := parse_expression(inner), Constant):
                raise InputError(f"{factor.label!r} in the formula uses no column. Remove it.")
            tokens.append(factor)
        elif (word[0] == "`" and len(word) > 1) or re.fullmatch(NAME, word):
            tokens.append(Column(word.strip("`"), word.strip("`")))
        else:
            tokens.append("**" if word == "^" else word)
    return tokens


def _closing(text: str, start: int) -> int:
    """The end of the bracket that was opened just before `start`."""
    depth = 1
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in "({") - (match[0] in ")}")
        if depth == 0:
            return match.end()
    raise InputError("A bracket in the formula is never closed.")

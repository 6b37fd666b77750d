"""From the text of a formula to its response and terms, in Wilkinson's notation."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

from twinreg.common.errors import InputError
from twinreg.common.limits import (
    MAX_COLUMNS,
    MAX_FORMULA_CHARACTERS,
    MAX_FORMULA_DEPTH,
    MAX_INTERACTION_ORDER,
)
from twinreg.formula.expressions import (
    NAME,
    QUOTED,
    Column,
    Constant,
    Expression,
    columns_in,
    is_offset,
    is_smooth,
    misplaced_offset,
    parse_expression,
    too_deep,
)

type Term = tuple[Expression, ...]
"""Factors to be multiplied together."""
type _Terms = dict[frozenset[Expression], Term]
type Token = str | Expression

_TOKEN = re.compile(rf"\s*({QUOTED}|{NAME}\s*\(?|\d[\w.]*|\*\*|\S)")
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}]")
_MAX_PRODUCTS = 5 * MAX_COLUMNS


@dataclass(frozen=True)
class Formula:
    """A parsed formula, before `.` is expanded to a table's columns.

    Attributes:
        group_terms: what stands inside each bracket with a |. `tokens` has the rest.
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


def parse_formula(text: str) -> Formula:
    if len(text) > MAX_FORMULA_CHARACTERS:
        raise InputError(
            f"The formula is longer than {MAX_FORMULA_CHARACTERS:,} characters. "
            "Write . for all other columns."
        )
    return _parse(text)


@lru_cache(maxsize=16)
def _parse(text: str) -> Formula:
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
    spelled_out = (part for token in population for part in _with_line(token, grouping))
    return Formula(text, response, tuple(spelled_out), groups)


def _with_line(token: Any, grouping: Sequence[Token]) -> list[Token]:
    """s(x) as (x + curve), and s(x, by=g) as (g + x:g + curve:g). A cyclic one has no x."""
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


def expand(tokens: Iterable[Token], dot: Sequence[str] = ()) -> tuple[_Terms, bool]:
    """The terms of a sum, by their sets of factors, and whether it keeps an intercept."""
    expansion = _Expansion(tokens, dot)
    terms = expansion.sum(depth=0)
    if expansion.next is not None:
        raise _unexpected(expansion.next)
    return terms, expansion.intercept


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


def _require_lone_offsets(formula: Formula, terms: _Terms) -> None:
    """Refuse an offset that is the response, is removed, or is in an interaction."""
    for token in chain([formula.response], formula.tokens, *formula.group_terms):
        if isinstance(token, str) or not is_offset(token):
            continue
        if [term for term in terms.values() if token in term] != [(token,)]:
            raise misplaced_offset(token.label)


def _require_lone_smooths(formula: Formula, terms: _Terms) -> None:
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
    depth = 1
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in "({") - (match[0] in ")}")
        if depth == 0:
            return match.end()
    raise InputError("A bracket in the formula is never closed.")


def label_of_term(term: Term) -> str:
    return ":".join(factor.label for factor in term)


def _unexpected(token: Token | None) -> InputError:
    if token is None:
        return InputError("The formula ends too soon. For no predictors, write 'y ~ 1'.")
    if token == "|":
        return InputError(
            "Add group effects as a term of their own, in brackets and with one bar, as in "
            "'y ~ x + (1 + x | g)'."
        )
    return InputError(
        f"Unexpected {(token if isinstance(token, str) else token.label)[:80]!r} in the formula. "
        "Join terms with +, put backticks around a column's name if it has spaces or signs or "
        "starts with a digit, and I() around arithmetic."
    )


class _Expansion:
    """Recursive descent. From loosest to tightest: + and −, * and /, :, then **."""

    def __init__(self, tokens: Iterable[Token], dot: Sequence[str]) -> None:
        self.tokens, self.dot = iter(tokens), dot
        self.next = next(self.tokens, None)
        self.intercept, self.products_made = True, 0

    def take(self, *wanted: str) -> Token | None:
        token = self.next
        if wanted and not (isinstance(token, str) and token in wanted):
            return None
        self.next = next(self.tokens, None)
        return token

    def sum(self, depth: int) -> _Terms:
        if depth > MAX_FORMULA_DEPTH:
            raise too_deep()
        terms: _Terms = {}
        sign = self.take("+", "-") or "+"
        while True:
            if sign == "+" and self.take("-"):
                sign = "-"
            if depth == 0 and (number := self.take("0", "1")):
                self.intercept = (number == "1") == (sign == "+")
            elif sign == "+":
                for key, term in self.product(depth).items():
                    terms.setdefault(key, term)
            else:
                _remove(terms, self.product(depth), after_dot=bool(self.dot))
            if (following := self.take("+", "-")) is None:
                return terms
            sign = following

    def product(self, depth: int) -> _Terms:
        terms = self.interaction(depth)
        while operator := self.take("*", "/"):
            right = self.interaction(depth)
            if operator == "*":
                terms = _union(terms, right, self.cross(terms, right))
            else:
                outer = tuple(dict.fromkeys(factor for term in terms.values() for factor in term))
                terms = _union(terms, self.cross({frozenset(outer): outer}, right))
        return terms

    def interaction(self, depth: int) -> _Terms:
        terms = self.power(depth)
        while self.take(":"):
            terms = self.cross(terms, self.power(depth))
        return terms

    def power(self, depth: int) -> _Terms:
        terms = base = self.atom(depth)
        if not self.take("**"):
            return terms
        order = self.take()
        if len(base) == 1:
            label = label_of_term(*base.values()).replace(":", " * ")
            shown = order if isinstance(order, str) and order[0].isdigit() else 2
            raise InputError(
                f"In a formula, ** and ^ cross terms, which leaves {label!r} as it is. "
                f"For its power, write I({_quoted(label)}**{shown})."
            )
        if not (isinstance(order, str) and re.fullmatch("[1-9][0-9]?", order)):
            raise InputError("After ** comes the order of the interactions, as in (a + b)**2.")
        for _ in range(min(int(order), len(base)) - 1):
            terms = self.cross(terms, base)
        return terms

    def atom(self, depth: int) -> _Terms:
        token = self.take()
        if token == "(":
            terms = self.sum(depth + 1)
            if not self.take(")"):
                raise _unexpected(self.next)
            return terms
        if token == ".":
            self.count_products(len(self.dot))
            return {frozenset(t): t for t in ((Column(name, name),) for name in self.dot)}
        if token is None or isinstance(token, str):
            raise _unexpected("|" if token == "1" and self.next == "|" else token)
        return {frozenset([token]): (token,)}

    def cross(self, left: _Terms, right: _Terms) -> _Terms:
        if len(left) == 1 and left.keys() == right.keys():
            label = label_of_term(*left.values())
            raise InputError(
                f"{label!r} crossed with itself stays as it is. For its square, write "
                f"I({_quoted(label)}**2)."
            )
        self.count_products((len(left) + 1) * (len(right) + 1))
        terms: _Terms = {}
        for first_key, first in left.items():
            for second_key, second in right.items():
                if len(key := first_key | second_key) > MAX_INTERACTION_ORDER:
                    raise InputError(
                        f"An interaction has more than {MAX_INTERACTION_ORDER} factors. "
                        "Limit the order, as in (a + b + c)**2."
                    )
                if key not in terms:
                    terms[key] = first + tuple(f for f in second if f not in first_key)
        return terms

    def count_products(self, products: int) -> None:
        self.products_made += products
        if self.products_made > _MAX_PRODUCTS:
            raise InputError(
                f"The formula expands to more than {_MAX_PRODUCTS:,} products of terms. "
                "Use fewer interactions."
            )


def _quoted(label: str) -> str:
    return label if re.fullmatch(rf"{NAME}(\(.*\))?", label) else f"`{label}`"


def _union(*groups: _Terms) -> _Terms:
    terms: _Terms = {}
    for group in groups:
        terms |= {key: term for key, term in group.items() if key not in terms}
    return terms


def _remove(terms: _Terms, unwanted: _Terms, after_dot: bool) -> None:
    """Remove terms. Removing only absent ones is an error, unless the formula has a dot."""
    if unwanted and not after_dot and not any(key in terms for key in unwanted):
        raise InputError(
            f"The formula removes {label_of_term(next(iter(unwanted.values())))!r}, which is not "
            "among the terms before it. Leave it out, or for a difference write I(a - b)."
        )
    for key in unwanted:
        terms.pop(key, None)

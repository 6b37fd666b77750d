"""Wilkinson's notation: expanding +, −, *, /, : and ** into a formula's terms."""

import re
from collections.abc import Iterable, Sequence

from twinreg.common.errors import InputError
from twinreg.common.limits import (
    MAX_COLUMNS,
    MAX_FORMULA_DEPTH,
    MAX_INTERACTION_ORDER,
)
from twinreg.formula.expression_parser import NAME, too_deep
from twinreg.formula.expressions import (
    Column,
    Expression,
)

type Term = tuple[Expression, ...]
"""Factors to be multiplied together."""
type Terms = dict[frozenset[Expression], Term]
"""Terms by their sets of factors, so that a:b and b:a are one."""
type Token = str | Expression

_MAX_PRODUCTS = 5 * MAX_COLUMNS


def expand(tokens: Iterable[Token], dot: Sequence[str] = ()) -> tuple[Terms, bool]:
    """The terms of a sum, and whether it keeps an intercept. `.` stands for `dot`."""
    expansion = _Expansion(tokens, dot)
    terms = expansion.sum(depth=0)
    if expansion.next is not None:
        raise _unexpected(expansion.next)
    return terms, expansion.intercept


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
        """Consume the next token, unless some are `wanted` and it is none of them."""
        token = self.next
        if wanted and not (isinstance(token, str) and token in wanted):
            return None
        self.next = next(self.tokens, None)
        return token

    def sum(self, depth: int) -> Terms:
        if depth > MAX_FORMULA_DEPTH:
            raise too_deep()
        terms: Terms = {}
        sign = self.take("+", "-") or "+"
        while True:
            if sign == "+" and self.take("-"):
                sign = "-"
            if depth == 0 and (number := self.take("0", "1")):
                self.intercept = (number == "1") == (sign == "+")
            elif sign == "+":
                _add(terms, self.product(depth))
            else:
                _remove(terms, self.product(depth), after_dot=bool(self.dot))
            if (following := self.take("+", "-")) is None:
                return terms
            sign = following

    def product(self, depth: int) -> Terms:
        terms = self.interaction(depth)
        while operator := self.take("*", "/"):
            right = self.interaction(depth)
            if operator == "*":
                _add(terms, right, self.cross(terms, right))
            else:
                outer = tuple(dict.fromkeys(factor for term in terms.values() for factor in term))
                _add(terms, self.cross({frozenset(outer): outer}, right))
        return terms

    def interaction(self, depth: int) -> Terms:
        terms = self.power(depth)
        while self.take(":"):
            terms = self.cross(terms, self.power(depth))
        return terms

    def power(self, depth: int) -> Terms:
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

    def atom(self, depth: int) -> Terms:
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

    def cross(self, left: Terms, right: Terms) -> Terms:
        if len(left) == 1 and left.keys() == right.keys():
            label = label_of_term(*left.values())
            raise InputError(
                f"{label!r} crossed with itself stays as it is. For its square, write "
                f"I({_quoted(label)}**2)."
            )
        self.count_products((len(left) + 1) * (len(right) + 1))
        terms: Terms = {}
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


def _add(terms: Terms, *others: Terms) -> None:
    """Add terms. One that is there already keeps its order of factors."""
    for other in others:
        terms |= {key: term for key, term in other.items() if key not in terms}


def _remove(terms: Terms, unwanted: Terms, after_dot: bool) -> None:
    """Remove terms. Removing only absent ones is an error, unless the formula has a dot."""
    if unwanted and not after_dot and not any(key in terms for key in unwanted):
        raise InputError(
            f"The formula removes {label_of_term(next(iter(unwanted.values())))!r}, which is not "
            "among the terms before it. Leave it out, or for a difference write I(a - b)."
        )
    for key in unwanted:
        terms.pop(key, None)

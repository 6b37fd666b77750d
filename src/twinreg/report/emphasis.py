"""What the user asks the page to put first, and so which predictors it describes."""

from dataclasses import dataclass
from typing import Any

from twinreg.common.errors import InputError, one_line
from twinreg.formula.design import Design
from twinreg.formula.parser import parse_formula
from twinreg.problem.priors.by_term import unspaced
from twinreg.workflow.data.predictors import checked_name
from twinreg.workflow.diagnosis.sample import clearest_predictors
from twinreg.workflow.fitting.solved import SolvedModel

MAX_PREDICTORS = 8


@dataclass(frozen=True)
class Emphasis:
    """The report's options, checked.

    Attributes:
        leading: the predictors that come first: the focus, any randomised, and the first term's.
    """

    title: str | None
    leading: tuple[str, ...]
    randomised: tuple[str, ...]

    @staticmethod
    def of(design: Design, title: Any, focus: Any, randomised: Any) -> "Emphasis":
        if not isinstance(title, str | None):
            raise InputError(f"title must be text, not {title!r:.60}.")
        terms = {unspaced(term): reads for term, reads in design.term_predictors.items()}
        focused = [
            checked_name(design, name)
            for given in _names("focus", focus)
            for name in terms.get(unspaced(given), (given,))
        ]
        assigned = [checked_name(design, name) for name in _names("randomised", randomised)]
        leading = dict.fromkeys([*focused, *assigned, *_first_term(design)])
        return Emphasis(title and one_line(title), tuple(leading), tuple(dict.fromkeys(assigned)))

    def described(self, post: SolvedModel) -> tuple[list[str], list[str]]:
        """The predictors that get sentences, and the others. Past 8, the clearest are chosen."""
        design = post.design
        terms = (term for term, columns in design.term_columns.items() if columns)
        in_terms = {name for term in terms for name in design.term_predictors[term]}
        rest = [name for name in design.predictors if name in in_terms and name not in self.leading]
        if len(rest) > (room := max(0, MAX_PREDICTORS - len(self.leading))):
            kept = {*rest}
            rest = [name for name in clearest_predictors(post) if name in kept]
        return [*(name for name in self.leading if name in in_terms), *rest[:room]], rest[room:]


def _names(option: str, given: Any) -> list[str]:
    names = [given] if isinstance(given, str) else () if given is None else given
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError(f"{option} must be a name or a list of names, not {given!r:.60}.")
    return list(names)


def _first_term(design: Design) -> tuple[str, ...]:
    """The columns of the term that is written first. The design orders its terms by degree."""
    written = [] if design.formula is None or design.dot else parse_formula(design.formula).columns
    terms = list(design.term_predictors.values())
    first = next((reads for name in written for reads in terms if name in reads), None)
    return first or next(iter(terms), ())

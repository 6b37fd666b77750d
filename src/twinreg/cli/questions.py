"""`twinreg effect` and `twinreg means`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from twinreg.cli.options import FITTING, PRIORS, Fitting, Priors
from twinreg.cli.output import print_json
from twinreg.common.errors import InputError, equal_tails, one_line

if TYPE_CHECKING:
    from twinreg.posterior import Posterior
    from twinreg.workflow.estimates.estimates import Estimates


@Parameter(name="*", group=Group("The question", sort_key=0))
@dataclass(frozen=True)
class Question:
    """What to average over, and what to print.

    Attributes:
        by: Average within each level of this column. May be repeated.
        at: Set a column to each of some values, such as age=30,50. May be repeated.
        data: Average over this table instead of the fitted rows.
        balanced: Weight other categories' levels equally, and hold numbers at their means.
        back_transform: Undo a log or square root of the response. Effects are then ratios.
        differences: Give the difference between each pair of quantities.
        above: Add the probability of being above this number.
        below: Add the probability of being below this number, or between it and --above.
        prob: The probability that each interval holds.
        json: Print JSON instead of a table.
    """

    by: list[str] | None = None
    at: list[str] | None = None
    data: Path | None = None
    balanced: bool = False
    back_transform: bool = False
    differences: bool = False
    above: float | None = None
    below: float | None = None
    prob: float = 0.95
    json: bool = False


_QUESTION = Question()


def effect(
    file: Path,
    /,
    *words: Annotated[str, Parameter(name="[FORMULA] COLUMN")],
    values: Annotated[tuple[str, str] | None, Parameter(allow_leading_hyphen=True)] = None,
    question: Question = _QUESTION,
    seed: int = 0,
    priors: Priors = PRIORS,
    reading: Fitting = FITTING,
) -> None:
    """A column's effect: each level less the first, or a number's average slope.

    For example: twinreg effect penguins.csv "body_mass_g ~ species * sex" sex --by species

    Args:
        file: A table, or a file from `twinreg fit --save`.
        words: A formula, unless the file is a saved fit, and then the column.
        values: Two values a and b, for the line at b less the line at a.
        seed: For Gibbs sampling.
    """
    post, columns = _posterior(file, words, question, seed, priors, reading)
    if len(columns) != 1:
        raise InputError("Name one column: twinreg effect FILE FORMULA COLUMN, or FIT COLUMN.")
    pair = values and [_value(post, columns[0], text) for text in values]
    _print(post.effect(columns[0], values=pair, **_keywords(post, question, reading)), question)


def means(
    file: Path,
    /,
    *words: Annotated[str, Parameter(name="[FORMULA] COLUMNS")],
    question: Question = _QUESTION,
    seed: int = 0,
    priors: Priors = PRIORS,
    reading: Fitting = FITTING,
) -> None:
    """The average of the line at each level of some columns.

    For example: twinreg means penguins.csv "body_mass_g ~ species * sex" species --differences

    Args:
        file: A table, or a file from `twinreg fit --save`.
        words: A formula, unless the file is a saved fit, and then the columns.
        seed: For Gibbs sampling.
    """
    post, columns = _posterior(file, words, question, seed, priors, reading)
    _print(post.means(*columns, **_keywords(post, question, reading)), question)


def _posterior(
    file: Path,
    words: tuple[str, ...],
    question: Question,
    seed: int,
    priors: Priors,
    reading: Fitting,
) -> tuple["Posterior", tuple[str, ...]]:
    """The fit, and the words that name columns."""
    from twinreg.posterior import load
    from twinreg.regression import Regression

    equal_tails(question.prob)
    if words and "~" in words[0]:
        regression = Regression(words[0], file, **priors.keywords(), **reading.keywords())
        return regression.solve(seed), words[1:]
    try:
        post = load(file)
    except InputError as error:
        raise InputError(f"{error} A table needs a formula after it, such as 'y ~ x'.") from None
    if priors != PRIORS or seed or reading.weights:
        raise InputError(
            "A saved fit has its own priors, weights and seed. Leave those options out."
        )
    return post, words


def _keywords(post: "Posterior", question: Question, reading: Fitting) -> dict[str, Any]:
    """The arguments that `effect` and `means` share."""
    from twinreg.tables.options import ReadOptions

    at: dict[str, list[Any]] = {}
    for text in question.at or []:
        name, equals, values = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(
                f"--at takes a column and its values, such as age=30,50, not {text!r}."
            )
        listed = [values] if values in post.design.levels.get(name, ()) else values.split(",")
        at.setdefault(name, []).extend(_value(post, name, value.strip()) for value in listed)
    keywords = {x: getattr(question, x) for x in ("by", "data", "balanced", "back_transform")}
    if question.data:
        for_data = {field.name for field in fields(ReadOptions)} - {"scheduler"}
        keywords |= {name: value for name, value in reading.keywords().items() if name in for_data}
    return {"at": at, **keywords}


def _value(post: "Posterior", name: str, text: str) -> Any:
    """A number for a column of numbers. Anything else is left for the library to check."""
    try:
        return float(text) if post.design.kinds.get(name) == "number" else text
    except ValueError:
        return text


def _print(estimates: "Estimates", question: Question) -> None:
    from twinreg.workflow.display.facts import fact_lines, table_text
    from twinreg.workflow.display.rounding import probability

    if question.differences:
        estimates = estimates.differences()
    probabilities = None
    if (question.above, question.below) != (None, None):
        probabilities = estimates.probability(question.above, question.below).to_numpy()
    if question.json:
        table = estimates.summary(question.prob).assign(
            mcse=estimates.mcse.to_numpy(), prior_only=estimates.prior_only.to_numpy()
        )
        if probabilities is not None:
            table["probability"] = probabilities
        print_json(
            {
                "quantity": estimates.heading,
                "method": estimates.method,
                "prob": question.prob,
                "estimates": [
                    {"name": name, **row}
                    for name, row in zip(estimates.labels, table.to_dict("records"), strict=True)
                ],
                "notes": estimates.notes,
            }
        )
        return
    heading, facts, table = estimates.shown(question.prob)
    if probabilities is not None:
        ends = zip("><", (question.above, question.below), strict=True)
        name = ", ".join(f"{sign}{end:g}" for sign, end in ends if end is not None)
        table[f"P({name})"] = list(map(probability, probabilities))
    print(f"{one_line(heading)}\n{fact_lines(facts)}\n\n{table_text(table, col_space=8)}")

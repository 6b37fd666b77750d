"""Learning kinds, levels and basis states from all the rows, in as few passes as they allow."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeGuard, cast, get_args

import numpy as np

from twinreg.common.errors import InputError
from twinreg.formula.evaluation import States, concerning, inputs_of, labels_of
from twinreg.formula.expressions import Call, Column, Expression, columns_in, walk
from twinreg.formula.levels import Categories
from twinreg.formula.transforms import Learning, Question, State, Transform
from twinreg.tables.block import Block
from twinreg.tables.chunk import Notation
from twinreg.tables.columns import Kind
from twinreg.tables.passes import SinglePassError
from twinreg.tables.sources.source import Source

type Survey = Callable[[Callable[[Block], Any], Callable[[Any, Any], Any]], Any]
"""One pass: measures each block of usable rows, and merges the measurements."""


def column_kinds(source: Source, factors: Sequence[Expression]) -> dict[str, Kind]:
    """The kind of each column in the factors. One that appears only as C(column) is a label."""
    labels: dict[str, Kind] = {}
    others: list[str] = []
    for factor in factors:
        if _is_category(factor) and isinstance(factor.arguments[0], Column):
            labels[factor.arguments[0].name] = "label"
        else:
            others += columns_in(factor)
    return labels | source.infer_kinds(others)


def is_categorical(factor: Expression, kinds: dict[str, Kind]) -> bool:
    if isinstance(factor, Column):
        return kinds[factor.name] in ("text", "label")
    return _is_category(factor)


def lessons_in(factors: Sequence[Expression], kinds: dict[str, Kind]) -> list[Expression]:
    """Whatever in these factors has a state."""
    lessons: list[Expression] = []
    for factor in factors:
        if isinstance(factor, Column):
            lessons += [factor] * is_categorical(factor, kinds)
        else:
            calls = (part for part in walk(factor) if isinstance(part, Call))
            lessons += [call for call in calls if isinstance(call.function, Transform | Categories)]
    return list({lesson.label: lesson for lesson in lessons}.values())


def learn_states(
    factors: Sequence[Expression], kinds: dict[str, Kind], notation: Notation, survey: Survey
) -> States:
    """Every pass answers one question of each lesson whose own inputs are ready."""
    states: States = {}
    lessons = lessons_in(factors, kinds)
    open_ = {lesson: _start(lesson, kinds, notation) for lesson in lessons}
    answers: dict[Expression, Any] = {}
    while open_:
        questions: dict[Expression, Question] = {}
        for lesson, learning in list(open_.items()):
            if any(isinstance(part, Call) and part in open_ for part in list(walk(lesson))[:-1]):
                continue
            try:
                with concerning(lesson.label), np.errstate(all="ignore"):
                    questions[lesson] = learning.send(answers.get(lesson))
            except StopIteration as finished:
                states[lesson.label] = _finite(lesson, finished.value)
                del open_[lesson]
        if questions:
            try:
                answers = survey(partial(_measure, questions, states), partial(_merge, questions))
            except SinglePassError:
                raise InputError(
                    f"{next(iter(questions)).label!r} must learn from all the rows before the fit, "
                    "but an iterator can be read only once. Pass a list of frames, a path, or a "
                    "function that returns a new iterator; or state the levels, as in "
                    "C(g, levels=['a', 'b'])."
                ) from None
    return states


def check_states(factors: Sequence[Expression], kinds: dict[str, Kind], states: States) -> None:
    """Raise some error unless these saved kinds and states fit the factors."""
    lessons = lessons_in(factors, kinds)
    if {*kinds.values()} - {*get_args(Kind.__value__)} or {x.label for x in lessons} != {*states}:
        raise ValueError("it does not match its formula")
    for lesson in lessons:
        state = states[lesson.label]
        if isinstance(lesson, Call) and isinstance(lesson.function, Transform):
            lesson.function.apply(np.empty((0, len(lesson.arguments))), state)
        elif not (state["levels"] and all(isinstance(level, str) for level in state["levels"])):
            raise ValueError(f"{lesson.label!r} has no levels")


def _finite(lesson: Expression, state: State) -> State:
    try:
        json.dumps(state, allow_nan=False)
    except ValueError:
        raise InputError(f"The values in {lesson.label!r} are too large: change units.") from None
    return state


def _is_category(factor: Expression) -> TypeGuard[Call]:
    return isinstance(factor, Call) and isinstance(factor.function, Categories)


def _start(lesson: Any, kinds: dict[str, Kind], notation: Notation) -> Learning:
    if isinstance(lesson, Column):
        return Categories().learn(lesson.label, kinds[lesson.name] == "text", notation)
    if _is_category(lesson):
        return cast(Categories, lesson.function).learn(lesson.label, False, notation)
    return lesson.function.learn(len(lesson.arguments))


def _measure(questions: dict[Any, Question], states: States, block: Block) -> dict[Any, Any]:
    answers = {}
    for lesson, (measure, _) in questions.items():
        read = labels_of if isinstance(lesson, Column) or _is_category(lesson) else inputs_of
        values = read(lesson, block, states)
        with concerning(lesson.label), np.errstate(all="ignore"):
            answers[lesson] = measure(values)
    return answers


def _merge(questions: dict[Any, Question], first: Any, second: Any) -> dict[Any, Any]:
    merged = {}
    for lesson, (_, merge) in questions.items():
        with concerning(lesson.label), np.errstate(all="ignore"):
            merged[lesson] = merge(first[lesson], second[lesson])
    return merged

"""The findings about each predictor, in sentences."""

import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.report.comparisons import (
    MAX_CONDITIONS,
    Comparison,
    Lines,
    along_number,
    between_levels,
    partner_values,
)
from twinreg.report.shapes import Shape
from twinreg.report.wording import (
    QUANTILES,
    estimate,
    in_response_units,
    is_clear,
    is_rounding,
    predicate,
    sentence,
)
from twinreg.workflow.data.predictors import shown_value
from twinreg.workflow.diagnosis.verdicts import joined
from twinreg.workflow.display.rounding import counted
from twinreg.workflow.fitting.solved import SolvedModel

_MAX_SENTENCES, _MAX_PARTNERS, _MAX_TESTED = 6, 3, 8


def about(lines: Lines, name: str, causal: bool = False) -> list[str]:
    """One predictor's average association, and then how that depends on the others."""
    try:
        return _about(lines, name, causal)
    except InputError:  # As when log(a − b) has no value once a is moved alone.
        return [f"No one comparison sums up {name}: see its coefficients."]


def _about(lines: Lines, name: str, causal: bool) -> list[str]:
    post, levels = lines.post, lines.levels(name)
    if levels:
        comparisons, shape = between_levels(name, levels), None
    else:
        comparisons, shape = along_number(lines, name)
    if not comparisons:
        raise InputError(f"{name!r} does not vary.")
    changes = lines.changes(name, comparisons)
    quantiles, unknown = _quantiles(lines, changes), _unidentified(lines, changes)
    # A category's differences from its first level determine all the others.
    basic = comparisons[: min(len(levels) - 1 if levels else _MAX_TESTED, _MAX_TESTED)]
    partners = lines.predictors.partners(name)[:_MAX_PARTNERS]
    interactions = [x for other in partners for x in _interaction(lines, name, other, basic)]
    opening = "on average over the rows, " * bool(interactions)
    found = [] if shape is None else [_shape(lines, name, shape, quantiles[:, 0])]
    if levels and len(levels) > 2 and not (unknown.any() or post.problem.noise_free):
        found.append(_levels(lines, name, changes[: len(levels) - 1], quantiles))
    strength = np.abs(quantiles[1]) / np.maximum(quantiles[2] - quantiles[0], 1e-100)
    for k in np.sort(np.argsort(-strength, kind="stable")[:_MAX_SENTENCES]):
        verb = predicate(post.design, quantiles[:, k], causal)
        verb = "cannot be told apart from a change in other columns" if unknown[k] else verb
        found.append(sentence(f"{opening}{comparisons[k].subject} {verb}"))
        opening = opening and "on average, "
    return found + interactions


def _quantiles(lines: Lines, changes: Array) -> Array:
    post, found = lines.post, lines.quantities(changes).quantiles(QUANTILES)
    return np.where(is_rounding(post, found), 0.0, found) if post.problem.noise_free else found


def _unidentified(lines: Lines, changes: Array) -> np.ndarray:
    """Which contrasts the data do not identify. Wide data get one general note instead."""
    columns = lines.post.model.columns
    wide = len(columns.names) + columns.intercept > columns.stats.n
    if wide or columns.stats.system(columns.intercept).full_rank:
        return np.zeros(len(changes), bool)
    return lines.quantities(changes).prior_only


def _levels(lines: Lines, name: str, from_first: Array, pairs: Array) -> str:
    """The verdict on a category as a whole."""
    clear, count = int(is_clear(pairs).sum()), pairs.shape[1]
    levels, every = len(from_first) + 1, lines.predictors.levels(name) or ()
    which = f"the {levels} {'commonest ' * (levels < len(every))}levels of {name}"
    response = in_response_units(lines.post.design, pairs[:, 0])[0]
    shown = f" These {_MAX_SENTENCES} stand out most." * (count > _MAX_SENTENCES)
    if lines.tail_probability(from_first) < 0.05:
        pairwise = f"clearly so in {clear} of {count} pairs"
        return f"Taken together, {which} differ in {response}: {pairwise}.{shown}"
    chance = ", so a pair that looks clear may be chance" * bool(clear)
    return f"Taken together, {which} do not clearly differ in {response}{chance}.{shown}"


def _shape(lines: Lines, name: str, shape: Shape, first_segment: Array) -> str:
    design = lines.post.design
    response, swing, unit = in_response_units(design, first_segment)
    opening = f"Along {name}, {response}"
    if shape.peaks:
        cycle = f"rises and falls {shape.peaks:,} times"
        if shape.period is not None:
            days = " days" * (design.kinds[name] == "date")
            cycle = f"follows a cycle that repeats every {float(f'{shape.period:.3g}'):g}{days}"
        return f"{opening} {cycle}, with a swing from trough to peak of {estimate(swing, unit)}."
    if shape.rises is None:
        return f"{opening} shows no clear rise or fall."
    verbs = ["falls", "rises"]
    if not shape.ends:
        return f"{opening} {verbs[shape.rises]}, with no clear peak or trough."
    segments, rising = [], shape.rises
    for end in shape.ends[1:-1]:
        turn = "peak" if rising else "trough"
        segments.append(f"{verbs[rising]} to a {turn} near {shown_value(end)}")
        rising = not rising
    return f"{opening} {', '.join(segments)}, and then {verbs[rising]}."


def _interaction(lines: Lines, name: str, partner: str, comparisons: list[Comparison]) -> list[str]:
    """Whether the comparisons differ between values of the partner, and what they are at each.

    Those are given without a verdict each: one clear and one unclear need not clearly differ.
    """
    design, levels = lines.post.design, lines.levels(partner)
    values = levels[:_MAX_TESTED] if levels else partner_values(lines.predictors, partner)
    if len(values) < 2:
        return []
    each = np.array([lines.changes(name, comparisons, {partner: value}) for value in values])
    gaps = lines.without_rounding(each[1:] - each[0]).reshape(-1, each.shape[2])
    if not len(gaps := gaps[gaps.any(axis=1)]):  # As in I(a + b).
        return []
    this = "This difference" if len(comparisons) == 1 else f"The pattern over {name}"
    if _unidentified(lines, gaps).any():
        return [f"The data cannot show in full how this depends on {partner}, as a cell is empty."]
    if len(values) < len(lines.predictors.levels(partner) or ()):
        over = f"the first {len(values)} levels of {partner}"
    else:
        over = partner
    gap = _quantiles(lines, gaps[:1])[:, 0]
    differ = lines.tail_probability(gaps) < 0.05 if len(gaps) > 1 else bool(is_clear(gap))
    verdict = f"{this} {'clearly depends' if differ else 'does not clearly depend'} on {over}"
    if len(values) == 2 and len(comparisons) == 1:
        first, second = map(shown_value, values)
        change = estimate(*in_response_units(design, gap)[1:])
        verdict += f": from {first} to {second}, it changes by {change}"
    found = [f"{verdict}."]
    if len(comparisons) > 1 and not (differ and len(values) <= MAX_CONDITIONS):
        return found
    for k, comparison in enumerate(comparisons[:MAX_CONDITIONS]):
        quantiles = _quantiles(lines, each[:, k]).T
        amounts = [estimate(*in_response_units(design, x)[1:], brief=True) for x in quantiles]
        parts = [
            f"{x} where {partner} is {shown_value(v)}" for x, v in zip(amounts, values, strict=True)
        ]
        subject = comparison.subject.removeprefix("having ")
        opening = "It is" if len(comparisons) == 1 else f"For {subject}, the difference is"
        found.append(f"{opening} {joined(parts, _MAX_TESTED)}.")
    return found


def about_others(post: SolvedModel, names: list[str]) -> list[str]:
    """The predictors that have no sentences of their own, by whether a coefficient is clear."""
    if not names:
        return []
    design, first = post.design, post.problem.has_intercept
    columns = is_clear(post.solution.coefficients.quantiles(QUANTILES))[first:]
    terms = (term for term, own in design.term_columns.items() if columns[own].any())
    clear = {name for term in terms for name in design.term_predictors[term]}
    found = [f"The model has {counted(len(names), 'more predictor')}."]
    unclear = [name for name in names if name not in clear]
    if len(unclear) == len(names):
        return [f"{found[0]} No coefficient is clear for {joined(names, 12)}."]
    found.append(f"Some coefficient is clear for {joined([x for x in names if x in clear], 12)}.")
    if unclear:
        found.append(f"None is clear for {joined(unclear, 12)}.")
    found.append("Among many predictors, some look clear by chance.")
    return [" ".join(found)]

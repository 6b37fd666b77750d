"""The report: one HTML page that needs nothing else."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.files import PathLike, destination, replacing
from twinreg.plots.coefficients import MAX_NAMED, forest, prior_posterior
from twinreg.report import figures, findings, model, structure
from twinreg.report.comparisons import MAX_AVERAGED, Lines
from twinreg.report.emphasis import Emphasis
from twinreg.report.figures import Picture
from twinreg.report.wording import is_rounding
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.predictors import MAX_POINTS
from twinreg.workflow.diagnosis.checks import run_checks
from twinreg.workflow.diagnosis.verdicts import Check, joined
from twinreg.workflow.display.facts import coefficient_table, title
from twinreg.workflow.display.rounding import counted, rounded, width_of
from twinreg.workflow.fitting.description import advice, smooth_facts
from twinreg.workflow.fitting.solved import SolvedModel, signal_to_noise, summary_table
from twinreg.workflow.twin_check.agreement import Agreement, require_checkable

MAX_TABLE_ROWS = 2000
_STRONGEST_SHOWN = 20
_MAX_DENSITIES = 6


def write_report(
    post: SolvedModel,
    path: PathLike,
    data: Any = None,
    check: Agreement | bool = False,
    heading: str | None = None,
    focus: Any = (),
    randomised: Any = (),
) -> None:
    """`check` is whether to run the twin check, or one that has been run."""
    if not isinstance(check, Agreement | bool | np.bool_):
        raise InputError(f"check must be True, False or the result of check(), not {check!r:.60}.")
    if check and not isinstance(check, Agreement) and not post.problem.noise_free:
        require_checkable(post.problem)
    emphasis = Emphasis.of(post.design, heading, focus, randomised)
    destination(path, post.model.inputs)
    rows = post.model.rows(data)
    inputs = (*post.model.inputs, *rows.paths)
    with replacing(path, inputs) as scratch:
        scratch.write_text(_page(post, rows, check, emphasis), encoding="utf-8", errors="replace")


def _page(post: SolvedModel, data: Dataset, check: Agreement | bool, emphasis: Emphasis) -> str:
    checks, diagnostics = run_checks(post, data)
    pictures = {
        one.key: figures.of_check(one, post, diagnostics, data) for one in checks if diagnostics
    }
    twins = _twin_check(post, data, check)
    leading, others = emphasis.described(post)
    sentences, effects = _predictors(post, data, leading, emphasis)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    n, rows = post.problem.stats.n, diagnostics.sample if diagnostics else None
    return templates.get_template("page.html").render(
        title=emphasis.title or title(post.design),
        formula=title(post.design),
        response=post.design.response,
        size=f"{counted(n, 'row')}, {counted(int(np.sum(~post.is_basis)), 'coefficient')}",
        incomplete=post.model.dropped.incomplete,
        weighted=post.design.weighted,
        findings=sentences,
        overall=[*structure.groups(post), structure.overall(post, rows)],
        others=findings.about_others(post, others),
        randomised=joined(list(emphasis.randomised)),
        observed=len(post.design.predictors) > len(emphasis.randomised),
        averaged=MAX_AVERAGED
        if any(len(x) > 1 for x in post.design.term_predictors.values())
        else n,
        structure=figures.of_structure(post, diagnostics),
        grouped=bool(post.problem.groups),
        multilevel=post.problem.multilevel,
        smooths=bool(post.design.smooths),
        predictors=len(post.design.predictors),
        notes=_notes(post),
        facts=model.data_facts(post) + model.prior_facts(post),
        **_coefficients(post, emphasis.leading),
        effects=effects,
        checks=checks,
        pictures=pictures,
        rows=n,
        most_points=MAX_POINTS,
        examined=len(diagnostics.sample) if diagnostics else n,
        twins=twins,
        computation=model.computation_facts(post, twins is not None and twins.verdict != "not run"),
    )


def _predictors(
    post: SolvedModel, data: Dataset, names: list[str], emphasis: Emphasis
) -> tuple[list[list[str]], list[Picture]]:
    """The sentences about each of these predictors, and their pictures."""
    if not names:
        return [], []
    lines, effects = Lines.of(post, data), []
    for name in (name for name in names if lines.predictors.frame[name].nunique() > 1):
        with suppress(InputError):  # A transform may have no value once this is moved alone.
            effects.append(figures.effect(post, lines.predictors, name))
    return [findings.about(lines, name, name in emphasis.randomised) for name in names], effects


def _notes(post: SolvedModel) -> list[str]:
    notes = advice(post.model) + smooth_facts(post)[1]
    if post.model.stated.prior is not None and not post.problem.scale.known:
        notes.append(
            "The prior learns how much to shrink from the slopes that it covers. That helps "
            "prediction, but it pulls single associations towards 0."
        )
    return notes


def _coefficients(post: SolvedModel, leading: Sequence[str]) -> dict[str, Any]:
    problem, summary = post.problem, summary_table(post)
    cells = coefficient_table(summary).replace({"nan": "–", "inf": "∞"})
    widths = np.asarray(width_of(summary["lower"], summary["upper"]))
    if not ((summary["mean"] - summary["median"]).abs() <= 0.1 * widths).all():
        cells.insert(1, "median", list(map(rounded, summary["median"], widths)))
    if problem.noise_free:
        steps = [1.0] * problem.has_intercept + list(problem.stats.spreads(centred=False))
        nonzero = ~is_rounding(post, summary["mean"].to_numpy() * steps)
        cells = cells["mean"].where(nonzero, "0").to_frame("value")
    heading = ["", *cells.columns]
    lines = [[name, *row] for name, row in zip(cells.index, cells.to_numpy().tolist(), strict=True)]
    first, names = int(problem.has_intercept), problem.coef_names
    slopes = [
        j for j in first + np.argsort(-signal_to_noise(post), kind="stable") if not post.is_basis[j]
    ]
    terms = (term for term, reads in post.design.term_predictors.items() if {*reads} <= {*leading})
    own = {first + j for term in terms for j in post.design.term_columns[term]}
    led = [j for j in slopes if j in own][: _STRONGEST_SHOWN // 2]
    order, many = [*dict.fromkeys([*led, *slopes]), *range(first)], len(slopes) > MAX_NAMED
    shown = sorted({*range(first), *order[: _STRONGEST_SHOWN if many else None]})
    kept = sorted({*range(first), *order[: MAX_TABLE_ROWS - first]})
    compared = [j for j in order if j >= first or not slopes or not problem.flat[j]]
    densities = [
        figures.picture(partial(prior_posterior, post, names[j]), names[j], (3.7, 2.0))
        for j in ([] if problem.noise_free else sorted(compared[:_MAX_DENSITIES]))
    ]
    return {
        "coefficients": len(order),
        "table": [heading, *(lines[j] for j in shown)],
        "full_table": [heading, *(lines[j] for j in kept)] if many else [],
        "heavy_tails": not np.isfinite(summary["sd"]).all(),
        "forests": _forests(post, [names[j] for j in shown if j >= first or not slopes], many),
        "densities": densities,
        "more_densities": len(compared) > len(densities),
    }


def _forests(post: SolvedModel, names: list[str], many: bool) -> list[Picture]:
    if not names:
        return []
    standardize = len(names) > 1
    caption = "Medians, with 50% and 95% intervals."
    if standardize:
        caption += (
            f" To put them all in the units of {post.design.response}, each slope is multiplied "
            "by its column’s standard deviation, unless that holds only 0 and 1."
        )
    draw = partial(forest, post, standardize=standardize)
    pictures = [figures.picture(partial(draw, names), caption, (4.4, 0.75 + 0.23 * len(names)))]
    if many:
        caption = "All the slopes in their order, with 95% intervals."
        pictures.append(figures.picture(draw, caption, (4.4, 3.0)))
    return pictures


def _twin_check(post: SolvedModel, data: Dataset, check: Agreement | bool) -> Check | None:
    if not isinstance(check, Agreement):
        if not check:
            return None
        if post.problem.noise_free:
            return Check("twins", "not run", "The fit is exact, so there is nothing to sample.")
        from twinreg.workflow.twin_check import sampling  # Only this needs PyMC.

        check = sampling.check(replace(post.model, data=data), seed=post.seed)
    text = (
        f"The same model was sampled with PyMC: {check.draws:,} draws, worth {check.ess:,.0f} "
        f"independent ones, with {check.divergences:,} divergent. {check.verdict}"
    )
    return Check("twins", "good" if check.ok else "bad", text)

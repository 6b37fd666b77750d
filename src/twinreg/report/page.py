"""The report: one HTML page that needs nothing else."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from twinreg.common.errors import InputError
from twinreg.common.files import PathLike, destination, replacing
from twinreg.report import coefficients, figures, findings, model, structure
from twinreg.report.check_figures import of_check
from twinreg.report.comparisons import MAX_AVERAGED, Lines
from twinreg.report.emphasis import Emphasis
from twinreg.report.figures import Picture
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.predictors import MAX_POINTS
from twinreg.workflow.diagnosis.checks import run_checks
from twinreg.workflow.diagnosis.verdicts import Check, joined
from twinreg.workflow.display.facts import title
from twinreg.workflow.display.rounding import counted
from twinreg.workflow.fitting.description import advice, smooth_facts
from twinreg.workflow.fitting.solved import SolvedModel
from twinreg.workflow.twin_check.agreement import Agreement, require_checkable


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
    pictures = {one.key: of_check(one, post, diagnostics, data) for one in checks if diagnostics}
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
    n, sample = post.problem.stats.n, diagnostics.sample if diagnostics else None
    interacts = any(len(names) > 1 for names in post.design.term_predictors.values())
    return templates.get_template("page.html").render(
        title=emphasis.title or title(post.design),
        formula=title(post.design),
        size=f"{counted(n, 'row')}, {counted(int(np.sum(~post.is_basis)), 'coefficient')}",
        incomplete=post.model.dropped.incomplete,
        weighted=post.design.weighted,
        findings=sentences,
        overall=[*structure.groups(post), structure.overall(post, sample)],
        others=findings.about_others(post, others),
        randomised=joined(list(emphasis.randomised)),
        observed=len(post.design.predictors) > len(emphasis.randomised),
        averaged=MAX_AVERAGED if interacts else n,
        structure=figures.of_structure(post, diagnostics),
        grouped=bool(post.problem.groups),
        multilevel=post.problem.multilevel,
        smooths=bool(post.design.smooths),
        predictors=len(post.design.predictors),
        notes=_notes(post),
        facts=model.data_facts(post) + model.prior_facts(post),
        **coefficients.section(post, emphasis.leading),
        effects=effects,
        checks=checks,
        pictures=pictures,
        rows=n,
        most_points=MAX_POINTS,
        examined=n if sample is None else len(sample),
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

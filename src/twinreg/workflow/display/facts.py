"""How a Regression and a Posterior print, in a terminal and in Jupyter."""

import html
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from twinreg.analytic.marginals import Marginal, PointMass
from twinreg.common.errors import equal_tails
from twinreg.formula.design import Design
from twinreg.problem.formulate import maximises_evidence
from twinreg.problem.priors.coefficients import Normal
from twinreg.problem.priors.scales import ScalePrior
from twinreg.tables.dropped import Dropped
from twinreg.workflow.display.rounding import counted, probability, rounded, width_of
from twinreg.workflow.fitting.model import ModelAndData

if TYPE_CHECKING:
    from twinreg.posterior import Posterior

MAX_ROWS_SHOWN = 40

type Facts = list[tuple[str, str]]


def title(design: Design) -> str:
    return design.formula or f"{design.response} ~ {counted(len(design.names), 'column')}"


def model_facts(model: ModelAndData) -> Facts:
    """The rows, the baselines and the priors as applied, as (label, text)."""
    problem, design = model.problem, model.design
    facts = [("rows", rows_text(problem.stats.n, design, model.dropped))]
    if design.levels:
        baselines = [f"{name} = {levels[0]}" for name, levels in design.levels.items() if levels]
        facts.append(("baselines", ", ".join(baselines[:8] + ["…"] * (len(baselines) > 8))))
    facts.append(("intercept", str(problem.intercept or "none")))
    if problem.names:
        facts.append(("slopes", _slopes(model)))
    sigma = problem.sigma
    facts.append(
        ("σ prior", str(sigma)) if isinstance(sigma, ScalePrior) else ("σ", f"{sigma:.6g}, known")
    )
    return facts


def rows_text(n: int, design: Design, dropped: Dropped) -> str:
    text = f"{n:,} used{', weighted' * design.weighted}"
    if dropped.incomplete:
        causes = [f"{name} {count:,}" for name, count in dropped.by_column.items()]
        causes = causes[:8] + ["…"] * (len(causes) > 8)
        text += f"; {dropped.incomplete:,} dropped as incomplete ({', '.join(causes)})"
    return text + (
        f"; {dropped.zero_weight:,} dropped with weight 0" if dropped.zero_weight else ""
    )


def _slopes(model: ModelAndData) -> str:
    prior, problem = model.prior, model.problem
    if prior == Normal.weak():
        total = problem.stats.sums_of_squares(problem.has_intercept)[-1]
        if isinstance(problem.sigma, ScalePrior):
            return f"weak: {prior}, S_yy = {total:.4g}"
        total += problem.stats.n * problem.sigma**2
        return f"weak: {prior}, S_yy = {total:.4g} with nσ² added"
    if maximises_evidence(prior) and problem.prior.has_scale:
        return f"{prior}, at {problem.prior.scale:.4g}"
    return str(prior)


def advice(model: ModelAndData) -> list[str]:
    """What the user was warned of, and whether another prior would predict better."""
    notes, summary = list(model.notes), model.problem.stats
    if model.prior == Normal.weak() and 2 * summary.p > summary.n:
        notes.append(
            "With more than half as many columns as rows, these intervals stay honest, but "
            "prior=Normal.learned() will predict better."
        )
    return notes


def marginal_text(marginal: Marginal, prob: float = 0.95) -> str:
    if isinstance(marginal, PointMass):
        return f"{marginal.value:.6g}"
    lower, upper = marginal.interval(prob)
    width = min(width_of(lower, upper), lower)
    low, median, high = (rounded(value, width) for value in (lower, marginal.median(), upper))
    return f"median {median}, {100 * prob:g}% interval {low} to {high}"


def coefficient_table(summary: pd.DataFrame, prob: float = 0.95) -> pd.DataFrame:
    """A `Posterior.summary(prob)` as text, with each row rounded by its uncertainty."""
    cells = []
    for mean, sd, _, lower, upper, positive in summary.to_numpy():
        width = width_of(lower, upper)
        cells.append(
            [*(rounded(v, width) for v in (mean, sd, lower, upper)), probability(positive)]
        )
    ends = [f"{100 * level:g}%" for level in equal_tails(prob)]
    return pd.DataFrame(cells, list(summary.index), ["mean", "sd", *ends, "P(>0)"])


def _shown(post: "Posterior", prob: float) -> tuple[pd.DataFrame, Facts, list[str]]:
    summary, notes = post.summary(prob), advice(post.model)
    method = f"{post.method}, exact"
    if post.solution.chains is not None:
        error = (post.solution.mcse / summary["sd"]).max()
        method = post.method + (f", Monte Carlo error at most {error:.2g} sd" if error > 0 else "")
    if len(summary) > MAX_ROWS_SHOWN:
        clarity = (summary["median"] / (summary["upper"] - summary["lower"])).abs().to_numpy()
        notes.insert(
            0, f"The 20 of {len(summary):,} coefficients whose sign is clearest are shown."
        )
        summary = summary.iloc[np.sort(np.argsort(-clarity, kind="stable")[:20])]
    facts = []
    if isinstance(post.problem.sigma, ScalePrior):
        facts.append(("σ", marginal_text(post.sigma, prob)))
    if isinstance(post.problem.prior.scale, ScalePrior):
        facts.append(("τ", marginal_text(post.solution.scale, prob)))
    return coefficient_table(summary, prob), [*facts, ("method", method)], notes


def fact_lines(facts: Facts) -> str:
    return "\n".join(f"  {label:<10} {text}" for label, text in facts)


def fact_table(facts: Facts) -> str:
    cell = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
    return f"<table>{''.join(cell.format(*map(html.escape, fact)) for fact in facts)}</table>"


def html_block(heading: str, tables: list[str], notes: list[str]) -> str:
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    # The classes keep MathJax from reading a `$` in a column's name.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(heading)}</b></p>'
        f"{''.join(tables)}{paragraphs}</div>"
    )


def model_text(model: ModelAndData) -> str:
    heading = f"Regression: {title(model.design)}\n{fact_lines(model_facts(model))}"
    return "\n\n".join([heading, *advice(model)])


def model_html(model: ModelAndData) -> str:
    tables = [fact_table(model_facts(model))]
    return html_block(f"Regression: {title(model.design)}", tables, advice(model))


def posterior_text(post: "Posterior", prob: float = 0.95) -> str:
    table, facts, notes = _shown(post, prob)
    heading = f"Posterior: {title(post.design)}\n{fact_lines(model_facts(post.model))}"
    return "\n\n".join([heading, table.to_string(col_space=8), fact_lines(facts), *notes])


def posterior_html(post: "Posterior") -> str:
    table, facts, notes = _shown(post, 0.95)
    tables = [table.to_html(border=0), fact_table(facts + model_facts(post.model))]
    return html_block(f"Posterior: {title(post.design)}", tables, notes)

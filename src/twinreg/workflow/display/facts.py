"""Facts about a result, as (label, text), and their layout as text and as HTML."""

import html
from typing import Any

import pandas as pd

from twinreg.analytic.marginals import Marginal, PointMass
from twinreg.common.errors import equal_tails, one_line, printable
from twinreg.formula.design import Design
from twinreg.tables.dropped import Dropped
from twinreg.workflow.display.rounding import counted, probability, rounded, width_of

MAX_ROWS_SHOWN = 40

type Facts = list[tuple[str, str]]


def title(design: Design) -> str:
    return one_line(design.formula or f"{design.response} ~ {counted(len(design.names), 'column')}")


def rows_text(n: int, design: Design, dropped: Dropped) -> str:
    text = f"{n:,} used{', weighted' * design.weighted}"
    if design.legacy_encoding:
        text += f", read as {design.legacy_encoding}"
    if dropped.incomplete:
        causes = [f"{name} {count:,}" for name, count in dropped.by_column.items()]
        causes = causes[:8] + ["…"] * (len(causes) > 8)
        text += f"; {dropped.incomplete:,} dropped as incomplete ({', '.join(causes)})"
    if dropped.zero_weight:
        text += f"; {dropped.zero_weight:,} dropped with weight 0"
    return printable(text)


def marginal_text(marginal: Marginal, prob: float = 0.95) -> str:
    if isinstance(marginal, PointMass):
        return f"{marginal.value:.6g}"
    lower, upper = marginal.interval(prob)
    # A scale's lower end can be far smaller than its spread, and must not be rounded to 0.
    width = min(width_of(lower, upper), lower if lower > 0 else 1.0)
    low, median, high = (rounded(value, width) for value in (lower, marginal.median(), upper))
    return f"median {median}, {100 * prob:g}% interval {low} to {high}"


def coefficient_table(summary: pd.DataFrame, prob: float = 0.95) -> pd.DataFrame:
    """A `Posterior.summary(prob)` as text, with each row rounded by its uncertainty."""
    cells = []
    for mean, sd, _, lower, upper, positive in summary.to_numpy():
        width = width_of(lower, upper)
        numbers = [rounded(value, width) for value in (mean, sd, lower, upper)]
        cells.append([*numbers, probability(positive)])
    ends = [f"{100 * level:g}%" for level in equal_tails(prob)]
    return pd.DataFrame(cells, list(map(printable, summary.index)), ["mean", "sd", *ends, "P(>0)"])


def table_text(table: pd.DataFrame, **style: Any) -> str:
    """A table for a terminal. Text is escaped first, so that the columns line up."""

    def shown(value: Any) -> Any:
        return printable(value) if isinstance(value, str) else value

    table = table.apply(lambda column: column.map(shown) if column.dtype.kind == "O" else column)
    table = table.rename(index=shown, columns=shown).rename_axis(index=shown, columns=shown)
    return table.to_string(**style)


def fact_lines(facts: Facts) -> str:
    width = max([10, *(len(label) for label, _ in facts)])
    return "\n".join(printable(f"  {label:<{width}} {text}") for label, text in facts)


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

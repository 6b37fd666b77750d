"""The twin check: do some draws come from the analytic posterior?"""

import html
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from twinreg.common.errors import InputError, listing
from twinreg.common.limits import MAX_COMPARED_COLUMNS
from twinreg.common.types import Array
from twinreg.problem.hyperpriors import unknown_hyperparameters
from twinreg.problem.problem import Problem
from twinreg.problem.variable_names import FactorNames, variable_name
from twinreg.workflow.display.facts import table_text
from twinreg.workflow.fitting.solved import SolvedModel
from twinreg.workflow.twin_check.chosen_effects import ChosenEffects
from twinreg.workflow.twin_check.statistics import Analytic, Comparison, Sample

# A fifth of the promised 1 in 1,000, since errors are only nearly Gaussian this far out.
FALSE_ALARM_RATE = 2e-4
# With fewer effective draws, a shift of a quarter of an sd would usually pass.
MIN_ESS = 400
MAX_DIVERGENT = 0.01
_ROWS_SHOWN = 5


@dataclass(frozen=True, eq=False, repr=False)
class Agreement:
    """The outcome of a twin check. It is true if the twins agree.

    Attributes:
        table: one row for each comparison: `statistic`, `of`, `with` (the partner in a
            correlation), `analytic`, `sampled`, their difference's `mcse`, and `z`.
        threshold: the critical value of |z|, corrected for the number of comparisons.
        ess: the least effective sample size among the quantities.
        density_gap: how far the sampled log density is from that of the raw rows, if checked.
    """

    table: pd.DataFrame
    threshold: float
    ess: float
    draws: int
    divergences: int = 0
    density_gap: float | None = None
    density_tolerance: float = 0.0

    @cached_property
    def worst_z(self) -> float:
        """The largest difference, in Monte Carlo standard errors. NaN if nothing was compared."""
        return float(self.table["z"].abs().max())

    @property
    def ok(self) -> bool:
        return self._failure is None

    @property
    def verdict(self) -> str:
        """The outcome in one line."""
        rows = "" if self.density_gap is None else " The log density matches the raw rows."
        return self._failure or (
            f"The twins agree: the largest of {len(self.table):,} differences is "
            f"{self.worst_z:.1f} standard errors, and the limit is {self.threshold:.1f}.{rows}"
        )

    @cached_property
    def _failure(self) -> str | None:
        if self.density_gap is not None and not self.density_gap <= self.density_tolerance:
            return (
                "The twins cannot be trusted: the log density from the data's summary is "
                f"{self.density_gap:.2g} away from that of the raw rows. Have the data changed?"
            )
        poor = "The sampler is too poor to tell"
        if self.table.empty:
            return f"{poor}: its draws are very few, constant or not finite."
        if self.ess < MIN_ESS:
            return (
                f"{poor}: its {self.draws:,} draws are worth {self.ess:,.0f} independent ones, "
                f"and {MIN_ESS} are needed. Take more draws."
            )
        if not self.worst_z <= self.threshold:
            row = self._worst.iloc[0]
            partner = f" with {row['with']!r}" if row["with"] else ""
            return (
                f"The twins disagree: for {row['of']!r}, the {row['statistic']}{partner} is "
                f"{row['sampled']:.6g} in the draws and {row['analytic']:.6g} analytically, "
                f"{self.worst_z:.1f} standard errors apart; the limit is {self.threshold:.1f}."
            )
        if self.divergences > MAX_DIVERGENT * self.draws:
            return f"{poor}: {self.divergences:,} of its {self.draws:,} draws diverged."
        return None

    @cached_property
    def _worst(self) -> pd.DataFrame:
        return self.table.loc[self.table["z"].abs().nlargest(_ROWS_SHOWN).index]

    def to_json(self) -> dict[str, Any]:
        """Plain values, with the table cut to its worst rows. What is not finite is None."""
        names = ("ok", "verdict", "worst_z", "threshold", "ess", "draws", "divergences")
        facts = {name: getattr(self, name) for name in (*names, "density_gap")}
        worst = [_finite(row) for row in self._worst.to_dict("records")]
        return _finite(facts) | {"comparisons": len(self.table), "worst": worst}

    def __bool__(self) -> bool:
        return self.ok

    def _display(self) -> tuple[str, dict[str, Any]]:
        facts = f"{self.draws:,} draws, {self.ess:,.0f} effective, {self.divergences:,} divergent."
        formats = {"analytic": ".6g", "sampled": ".6g", "mcse": ".2g", "z": "+.1f"}
        formatters = {name: f"{{:{spec}}}".format for name, spec in formats.items()}
        return facts, {"index": False, "formatters": formatters}

    def __repr__(self) -> str:
        if self.table.empty:
            return self.verdict
        facts, style = self._display()
        table = table_text(self._worst, **style)
        return f"{self.verdict}\n{facts} The largest differences:\n{table}"

    def _repr_html_(self) -> str:
        facts, style = self._display()
        table = "" if self.table.empty else self._worst.to_html(border=0, **style)
        heading = f"<p><b>{html.escape(self.verdict)}</b><br>{facts}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}</div>'


def agree(post: SolvedModel, draws: Any) -> Agreement:
    """Compare draws from any sampler with the analytic posterior.

    Every mean, sd and correlation of the coefficients is compared, and so are the quantiles of the
    hyperparameters and of some group effects. With heavy tails, quantiles and rank correlations
    replace the moments.

    Args:
        post: from `Regression.solve()`.
        draws: a DataTree whose `posterior` holds `beta` as (chain, draw, coefficient), and
            perhaps hyperparameters and group effects, named as in `to_datatree`.
    """
    if not isinstance(post, SolvedModel):
        raise InputError("agree takes the Posterior from solve() first, and then the draws.")
    require_checkable(post.problem)
    group = posterior_group(draws)
    problem = post.problem
    scales = tuple(x for x in unknown_hyperparameters(problem) if variable_name(x) in group)
    effects = tuple(
        ChosenEffects.of(problem, g)
        for g, block in enumerate(problem.groups)
        if FactorNames.of(block.grouping).effects in group
    )
    columns = [coefficients(group["beta"], post.problem.coef_names)]
    columns += [_by_chain(group[variable_name(name)], extra=0).to_numpy() for name in scales]
    columns += [chosen.read(group) for chosen in effects]
    diverging = getattr(draws, "children", {}).get("sample_stats", {}).get("diverging", 0)
    analytic = Analytic(post.problem, post.solution, scales, effects)
    return agree_on_array(
        analytic, np.dstack(columns).astype(float), int(np.sum(np.asarray(diverging)))
    )


def require_checkable(problem: Problem) -> None:
    """Refuse a problem whose twins cannot be compared, whatever the draws."""
    if problem.noise_free:
        raise InputError(
            "The fit is exact, so its posterior is a point: there is nothing to check."
        )
    if (p := len(problem.coef_names)) > MAX_COMPARED_COLUMNS:
        raise InputError(
            f"The twin check compares every pair of at most {MAX_COMPARED_COLUMNS:,} "
            f"coefficients, not {p:,}. Check a model with fewer columns."
        )


def agree_on_array(analytic: Analytic, chains: Array, divergences: int = 0) -> Agreement:
    """`agree` on plain draws, as (chain, draw, quantity)."""
    sample = Sample.of(chains)
    comparisons = list(analytic.compare(sample)) if sample.ess else []
    table = _table(comparisons, analytic.names)
    # Student's t, since the errors are themselves estimated; Bonferroni, since there are many.
    df = min(side.batches.count for side in (sample, analytic.chains) if side) - 1
    threshold = -special.stdtrit(df, FALSE_ALARM_RATE / 2 / max(len(table), 1))
    return Agreement(table, float(threshold), sample.ess, len(sample.values), divergences)


def posterior_group(draws: Any) -> Any:
    """The group of a DataTree that holds `beta`, unless the draws are that group already."""
    group = getattr(draws, "children", {}).get("posterior", draws)
    if "beta" not in getattr(group, "data_vars", ()):
        raise InputError(
            "The draws must be a DataTree with 'beta' in its posterior group, as from sample() "
            "or arviz.from_dict({'posterior': {'beta': …}})."
        )
    return group


def _by_chain(variable: Any, extra: int) -> Any:
    """The variable with chain and draw first, checked to have `extra` further dimensions."""
    if not {"chain", "draw"} <= {*variable.dims} or variable.ndim != 2 + extra:
        wanted = "chain, draw and one for the coefficients" if extra else "chain and draw"
        raise InputError(
            f"{variable.name!r} must have the dimensions {wanted}, not {listing(variable.dims)}."
        )
    return variable.transpose("chain", "draw", ...)


def coefficients(beta: Any, names: tuple[str, ...]) -> Array:
    """Draws of `beta` in the order of `names`: matched by label, or else by position."""
    beta = _by_chain(beta, extra=1)
    labels = beta[beta.dims[-1]].to_numpy().tolist()
    named = any(isinstance(label, str) for label in labels)
    if len(labels) != len(names) or (named and {*labels} != {*names}):
        found = listing(labels) if named else f"{len(labels):,} coefficients"
        raise InputError(f"The draws of 'beta' must be over {listing(names)}, not {found}.")
    return (beta.sel({beta.dims[-1]: list(names)}) if named else beta).to_numpy()


def _table(comparisons: list[Comparison], names: list[str]) -> pd.DataFrame:
    labels = np.array([*names, ""], dtype=object)

    def columns(c: Comparison) -> tuple[np.ndarray, ...]:
        error, middle = np.sqrt(c.analytic.variance + c.sampled.variance), c.analytic.value
        gap = c.sampled.value - middle
        return (
            np.full(len(gap), c.statistic, dtype=object),
            labels[c.first],
            labels[np.full(len(gap), -1) if c.second is None else c.second],
            c.untransform(middle),
            c.untransform(c.sampled.value),
            (c.untransform(middle + error) - c.untransform(middle - error)) / 2,
            np.divide(gap, error, np.full(len(gap), np.inf), where=error > 0),
        )

    headings = ("statistic", "of", "with", "analytic", "sampled", "mcse", "z")
    if not comparisons:
        return pd.DataFrame(columns=headings, dtype=float)
    joined = map(np.concatenate, zip(*map(columns, comparisons), strict=True))
    return pd.DataFrame(dict(zip(headings, joined, strict=True)))


def _finite(values: dict[Any, Any]) -> dict[str, Any]:
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }

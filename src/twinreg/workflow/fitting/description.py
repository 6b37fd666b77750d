"""How a Regression and a Posterior print, in a terminal and in Jupyter."""

import numpy as np
import pandas as pd

from twinreg.problem.noise.ar1 import RHO
from twinreg.problem.priors.blocks import SCALE, SIGMA
from twinreg.problem.priors.by_term import ByTerm
from twinreg.problem.priors.gaussian import Normal
from twinreg.problem.priors.groups import GroupBlock, GroupPrior
from twinreg.problem.priors.scales import ScalePrior
from twinreg.workflow.display.facts import (
    MAX_ROWS_SHOWN,
    Facts,
    coefficient_table,
    fact_lines,
    fact_table,
    html_block,
    marginal_text,
    rows_text,
    title,
)
from twinreg.workflow.display.rounding import counted
from twinreg.workflow.fitting.model import ModelAndData
from twinreg.workflow.fitting.solved import SolvedModel, summary_table

_SYMBOLS = {SIGMA: "σ", SCALE: "τ", RHO: "ρ"}
# A smooth that uses this share of its columns as degrees of freedom needs more knots.
_NEARLY_ALL = 0.85


def model_facts(model: ModelAndData) -> Facts:
    """The rows, the baselines and the priors as applied, as (label, text)."""
    problem, design = model.problem, model.design
    facts = [("rows", rows_text(problem.stats.n, design, model.dropped))]
    if design.baselines:
        baselines = [f"{name} = {level}" for name, level in design.baselines.items()]
        facts.append(("baselines", ", ".join(baselines[:8] + ["…"] * (len(baselines) > 8))))
    facts.append(("intercept", str(model.stated.intercept or "none")))
    if model.columns.names:
        facts.append(("slopes", _slopes(model)))
    facts += [("groups", _groups(model, block)) for block in problem.groups]
    for name in design.smooths:
        prior, knots = problem.scale_priors[f"sd({name})"], len(design.states[name]["knots"])
        facts.append(("smooth", f"{name}, {knots} knots: sd {_value_or_prior(prior)}"))
    if (noise := model.stated.noise) is not None:
        facts.append(("noise", str(noise)))
    sigma = problem.sigma
    facts.append(("σ", f"{sigma.typical:.6g}, known") if sigma.known else ("σ prior", str(sigma)))
    return facts


def _value_or_prior(prior: ScalePrior) -> str:
    return f"= {prior.typical:.4g}" if prior.known else f"~ {prior}"


def _groups(model: ModelAndData, block: GroupBlock) -> str:
    grouping = block.grouping
    stated = model.stated.group_prior.get(grouping.name, GroupPrior())
    text = f"{grouping.name}, {counted(len(grouping.levels), 'level')}: "
    if stated.cov is not None:
        return f"{text}covariance known"
    sds = dict.fromkeys(map(_value_or_prior, block.sd_priors))
    text += f"sd {', '.join(sds)}"
    if stated.sd is None and grouping.columns != ("Intercept",):
        text += " on standardised columns"
    return text + f", correlations ~ LKJ({block.lkj:g})" * bool(block.pairs)


def _slopes(model: ModelAndData) -> str:
    prior, problem = model.prior, model.problem
    if prior == Normal.weak():
        total = problem.stats.sums_of_squares(problem.has_intercept)[-1]
        text = str(prior).replace("S_yy", "n·S_yy" if model.columns.widening > 1 else "S_yy")
        if not problem.sigma.known:
            return f"weak: {text}, S_yy = {total:.4g}"
        total += problem.stats.n * problem.sigma.typical**2
        return f"weak: {text}, S_yy = {total:.4g} with nσ² added"
    if prior.maximises_evidence and SCALE in problem.scale_priors:
        separator = "; τ =" if isinstance(prior, ByTerm) else ", at"
        return f"{prior}{separator} {problem.scale.typical:.4g}"
    return str(prior)


def advice(model: ModelAndData) -> list[str]:
    """What the user was warned of, and whether another prior would predict better."""
    notes, stats = list(model.notes), model.columns.stats
    if model.prior == Normal.weak() and 2 * stats.p > stats.n:
        notes.append(
            "With more than half as many columns as rows, these intervals stay honest, but "
            "prior=Normal.learned() will predict better."
        )
    return notes


def smooth_facts(post: SolvedModel) -> tuple[Facts, list[str]]:
    """Each smooth's effective degrees of freedom, its line included, and notes of a small k."""
    facts, notes = [], []
    for name, block in post.curves.items():
        state, curved = post.design.states[name], post.multilevel.degrees_of_freedom(block)
        per_curve, knots = len(state["values"][0]), len(state["knots"])
        lines = (knots - per_curve - 1) * len(block) // per_curve
        facts.append((name, f"{curved + lines:.1f} effective degrees of freedom"))
        if curved > _NEARLY_ALL * len(block) and not state["all_values"]:
            notes.append(
                f"{name} uses nearly all its freedom, so k is too small to follow the curve. "
                f"Try k={2 * knots}."
            )
    return facts, notes


def _shown(post: SolvedModel, prob: float) -> tuple[pd.DataFrame, Facts, list[str]]:
    summary, (curves, too_stiff) = summary_table(post, prob), smooth_facts(post)
    summary = summary[~post.is_basis]
    notes = advice(post.model) + too_stiff
    method = f"{post.solution.method}, exact"
    if post.solution.chains is not None or post.solution.effective_size < np.inf:
        error = np.max(post.solution.mcse / post.solution.coefficients.sd)
        method = post.solution.method + (
            f", Monte Carlo error at most {error:.2g} sd" if error > 0 else ""
        )
    if len(summary) > MAX_ROWS_SHOWN:
        signal_to_noise = (
            (summary["median"] / (summary["upper"] - summary["lower"])).abs().to_numpy()
        )
        notes.insert(
            0, f"The 20 of {len(summary):,} coefficients whose sign is clearest are shown."
        )
        summary = summary.iloc[np.sort(np.argsort(-signal_to_noise, kind="stable")[:20])]
    facts = [
        (_SYMBOLS.get(name, name), marginal_text(post.solution.marginal(name), prob))
        for name in post.problem.hyperparameter_names
        if name not in post.problem.scale_priors or name in post.problem.unknown_scales
    ]
    return coefficient_table(summary, prob), [*curves, *facts, ("method", method)], notes


def model_text(model: ModelAndData) -> str:
    heading = f"Regression: {title(model.design)}\n{fact_lines(model_facts(model))}"
    return "\n\n".join([heading, *advice(model)])


def model_html(model: ModelAndData) -> str:
    tables = [fact_table(model_facts(model))]
    return html_block(f"Regression: {title(model.design)}", tables, advice(model))


def posterior_text(post: SolvedModel, prob: float = 0.95) -> str:
    table, facts, notes = _shown(post, prob)
    heading = f"Posterior: {title(post.design)}\n{fact_lines(model_facts(post.model))}"
    return "\n\n".join([heading, table.to_string(col_space=8), fact_lines(facts), *notes])


def posterior_html(post: SolvedModel) -> str:
    table, facts, notes = _shown(post, 0.95)
    tables = [table.to_html(border=0), fact_table(facts + model_facts(post.model))]
    return html_block(f"Posterior: {title(post.design)}", tables, notes)

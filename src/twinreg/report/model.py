"""What was fitted, and how, as (label, text)."""

import platform
from importlib.metadata import version

import numpy as np

from twinreg.common.errors import InputError
from twinreg.problem.priors.blocks import SCALE
from twinreg.problem.priors.gaussian import Normal
from twinreg.workflow.diagnosis.verdicts import joined
from twinreg.workflow.display.facts import Facts, marginal_text
from twinreg.workflow.display.rounding import width_of
from twinreg.workflow.fitting.description import model_facts
from twinreg.workflow.fitting.solved import SolvedModel

_MAX_LISTED = 100
_METHODS = {
    "closed form": "Closed form: exact, with no sampling.",
    "quadrature": "Quadrature: exact given σ and the scale, then integrated over them numerically.",
    "conjugate Gibbs": "Conjugate Gibbs sampling, since this prior has no closed form here.",
}


def data_facts(post: SolvedModel) -> Facts:
    design, dropped = post.design, post.model.dropped
    facts = [("Rows used", f"{post.problem.stats.n:,}")]
    causes = [f"{name} is missing in {count:,}" for name, count in dropped.by_column.items()]
    reasons = [f"{dropped.incomplete:,} incomplete: {joined(causes, _MAX_LISTED)}"] * bool(causes)
    reasons += [f"{dropped.zero_weight:,} of weight 0"] * bool(dropped.zero_weight)
    facts.append(("Rows dropped", "; ".join(reasons) or "none"))
    if design.weighted:
        source = design.weights_column or "As given"
        facts.append(("Weights", f"{source}. A row of weight w has noise σ/√w."))
    if design.offsets:
        added = " + ".join(offset.label for offset in design.offsets)
        facts.append(("Offset", f"{added}: added to the line as it is, with no coefficient."))
    if dates := [name for name in design.predictors if design.kinds[name] == "date"]:
        facts.append(("Dates", f"{joined(dates)}: counted in days since 1970-01-01"))
    references = [f"{name} = {level}" for name, level in design.baselines.items()]
    return facts + [("Reference levels", joined(references, _MAX_LISTED))] * bool(references)


def prior_facts(post: SolvedModel) -> Facts:
    stated, problem = dict(model_facts(post.model)), post.problem
    facts = [
        ("Prior on the intercept", stated["intercept"] if problem.has_intercept else "no intercept")
    ]
    if problem.names:
        facts.append(("Prior on the slopes", stated["slopes"] + _meaning(post)))
    if not problem.sigma.known:
        facts += [("Prior on σ", str(problem.sigma)), ("σ", marginal_text(post.solution.sigma))]
    else:
        facts.append(("σ", stated["σ"]))
    if not problem.scale.known and not problem.noise_free:
        facts.append(("Scale τ", marginal_text(post.solution.marginal(SCALE))))
    return facts + [("Equivalent penalty", _penalty(post))] * bool(problem.names)


def _meaning(post: SolvedModel) -> str:
    prior = post.model.prior
    if prior == Normal.weak():
        return (
            ". It is worth less than one observation, and takes its width from S_yy, the "
            "response’s total sum of squares."
        )
    return ". Here sⱼ is the standard deviation of column j." * prior.standardize


def _penalty(post: SolvedModel) -> str:
    problem = post.problem
    try:
        penalty = problem.penalty(post.solution.median_scales)
    except InputError as error:
        return f"None. {error}"
    if not np.any(penalty.lam):
        return "None: the most probable coefficients are those of least squares."
    text = f"{penalty.title.capitalize()}: the most probable coefficients minimise RSS + {penalty}."
    plain = problem.system.full_rank and len(problem.proper_blocks) == 1
    if post.model.prior == Normal.weak() and plain:
        ratio = np.ravel(penalty.lam)[0] / problem.system.R[0, 0] ** 2
        text += (
            f" Here Λ = {ratio:.2g}·HᵀWH, which shrinks every least-squares slope by "
            f"{100 * ratio / (1 + ratio):.2g}%."
        )
    if problem.unknown_scales:
        text += " What is unknown of σ and the scale is set to its posterior median."
    return text


def computation_facts(post: SolvedModel, sampled: bool) -> Facts:
    """`sampled` says whether the PyMC twin was run."""
    method = _METHODS[post.solution.method]
    if post.solution.chains is not None:
        low, high = post.solution.coefficients.quantiles([0.025, 0.975])
        error = np.max(post.solution.mcse / width_of(low, high))
        method += f" A mean’s Monte Carlo error is at most {error:.2g} sd."
    packages = ["twinreg", "numpy", "scipy", "pandas", "matplotlib"]
    packages += ["numba"] * (post.solution.chains is not None) + ["pymc", "nutpie"] * sampled
    versions = [f"{name} {version(name)}" for name in packages]
    versions.append(f"Python {platform.python_version()}")
    return [("Method", method), ("Seed", str(post.seed)), ("Versions", ", ".join(versions))]

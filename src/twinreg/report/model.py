"""What was fitted, and how, as (label, text)."""

import platform
from importlib.metadata import version

import numpy as np

from twinreg.common.errors import InputError
from twinreg.problem.noise.ar1 import RHO
from twinreg.problem.priors.blocks import SCALE, SIGMA
from twinreg.problem.priors.gaussian import Normal
from twinreg.problem.priors.weak import WeakShape
from twinreg.workflow.diagnosis.verdicts import joined
from twinreg.workflow.display.facts import Facts, marginal_text
from twinreg.workflow.display.rounding import width_of
from twinreg.workflow.fitting.description import model_facts, smooth_facts
from twinreg.workflow.fitting.solved import SolvedModel

_MAX_LISTED = 100
_LABELS = {
    "groups": "Group effects",
    "smooth": "Smooth",
    "noise": "Noise",
    "σ prior": "Prior on σ",
    "σ": "σ",
}
_SYMBOLS = {SIGMA: "σ", SCALE: "Scale τ", RHO: "ρ"}
_METHODS = {
    "closed form": "Closed form: exact, with no sampling.",
    "quadrature": "Quadrature: exact given the hyperparameters, and integrated over them.",
    "importance sampling": "Importance sampling of the hyperparameters, and exact given them.",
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
    if "slopes" in stated:
        facts.append(("Prior on the slopes", stated["slopes"] + _meaning(post)))
    facts += [(_LABELS[key], text) for key, text in model_facts(post.model) if key in _LABELS]
    facts += smooth_facts(post)[0]
    for name in problem.hyperparameter_names:
        learned = name not in problem.scale_priors or name in problem.unknown_scales
        if learned and (name == SIGMA or not problem.noise_free):
            facts.append((_SYMBOLS.get(name, name), marginal_text(post.solution.marginal(name))))
    if problem.names or problem.groups:
        facts.append(("Equivalent penalty", _penalty(post)))
    return facts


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
    if problem.groups or post.design.smooths:
        parts = ["each level’s effects, at Λ = σ²Σ⁻¹"] * bool(problem.groups)
        parts += ["each smooth’s roughness ∫f″²"] * bool(post.design.smooths)
        return f"Ridge on {' and on '.join(parts)}, beside any on the slopes. See post.penalty."
    scales = post.solution.median_scales
    at_medians = " What is unknown of σ and the scale is set to its posterior median."
    at_medians *= bool(problem.unknown_scales)
    shape = problem.proper_blocks[0].shape if len(problem.proper_blocks) == 1 else None
    plain = problem.system.full_rank and not (problem.noise or problem.noise_free)
    if post.model.prior == Normal.weak() and isinstance(shape, WeakShape) and plain:
        # Λ itself is not built, since it is dense however many levels there are.
        ratio = (scales[SIGMA] / shape.width) ** 2
        return (
            "Ridge: the most probable coefficients minimise RSS + βᵀΛβ. Here "
            f"Λ = {ratio:.2g}·HᵀWH, which shrinks every least-squares slope by "
            f"{100 * ratio / (1 + ratio):.2g}%.{at_medians}"
        )
    try:
        penalty = problem.penalty(scales)
    except InputError as error:
        return f"None. {error}"
    if not np.any(penalty.lam):
        method = "generalised least squares" if problem.noise else "least squares"
        return f"None: the most probable coefficients are those of {method}."
    name, loss = penalty.title.capitalize(), "the whitened RSS" if problem.noise else "RSS"
    return f"{name}: the most probable coefficients minimise {loss} + {penalty}.{at_medians}"


def computation_facts(post: SolvedModel, sampled: bool) -> Facts:
    """`sampled` says whether the PyMC twin was run."""
    method = _METHODS[post.solution.method]
    if post.solution.chains is not None or post.solution.effective_size < np.inf:
        low, high = post.solution.coefficients.quantiles([0.025, 0.975])
        error = np.max(post.solution.mcse / width_of(low, high))
        method += f" A mean’s Monte Carlo error is at most {error:.2g} sd."
    packages = ["twinreg", "numpy", "scipy", "pandas", "matplotlib"]
    packages += ["numba"] * (post.solution.chains is not None or post.problem.multilevel)
    packages += ["pymc", "nutpie"] * sampled
    versions = [f"{name} {version(name)}" for name in packages]
    versions.append(f"Python {platform.python_version()}")
    return [("Method", method), ("Seed", str(post.seed)), ("Versions", ", ".join(versions))]

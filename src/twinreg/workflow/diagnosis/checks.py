"""All the checks of one fit."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from twinreg.common.threads import all_cores
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.diagnosis import likelihood, predictive, stability
from twinreg.workflow.diagnosis.autocorrelation import autocorrelation
from twinreg.workflow.diagnosis.clustering import clustering
from twinreg.workflow.diagnosis.curvature import shape
from twinreg.workflow.diagnosis.influence import influence
from twinreg.workflow.diagnosis.residuals import Diagnostics, diagnose
from twinreg.workflow.diagnosis.sample import Sample
from twinreg.workflow.diagnosis.spread import spread
from twinreg.workflow.diagnosis.verdicts import TITLES, Check, joined
from twinreg.workflow.diagnosis.working_model import WorkingModel
from twinreg.workflow.fitting.solved import SolvedModel

MIN_ROWS = 8
# Each of these faults can be mistaken for the others.
_CONFOUNDED: dict[str, Callable[[Sample, WorkingModel], Check]] = {
    "shape": shape,
    "clustering": clustering,
    "autocorrelation": autocorrelation,
}
_FAULTS = {
    "shape": "curvature",
    "clustering": "clustering",
    "autocorrelation": "autocorrelation",
    "influence": "influential rows",
}
# These assume Normal residuals.
_OF_NORMALITY = ("spread", "influence", "predictive", "calibration")
# These fail under almost any other fault.
_SYMPTOMS = ("predictive", "calibration")


def run_checks(
    post: SolvedModel, data: Dataset, quick: bool = False
) -> tuple[list[Check], Diagnostics | None]:
    """The checks, and the residuals behind them if there are enough rows.

    `quick` reads only the first rows of a large table, and leaves out the prior's sensitivity.
    """
    problem, diagnostics, sample = post.problem, None, None
    checks: list[Check | None] = [stability.collinearity(post)]
    reason = "Too few rows are left over, beyond those that the coefficients use, to judge this."
    if problem.noise_free:
        reason = "The fit is exact, so there are no residuals and no uncertainty to check."
        checks.append(Check("sensitivity", "not run", reason))
    else:
        checks.append(None if quick else stability.sensitivity(post))
        if problem.stats.n >= MIN_ROWS and min(problem.tails.sigma, problem.tails.identified) > 4:
            diagnostics = diagnose(post, data, quick)
    if diagnostics and len(diagnostics.sample.defined) >= MIN_ROWS:
        sample = Sample.of(post, data, diagnostics.sample.defined)
        with all_cores():  # BLAS's own threads would slow so many small factorisations.
            checks += _of_rows(sample, diagnostics, data)
    else:
        checks += [Check(key, "not run", reason) for key in (*_CONFOUNDED, *_OF_NORMALITY)]
    usable = sample.model if sample and not sample.is_wide else None
    by_key = {x.key: x for x in (*checks, likelihood.known_sigma(post, usable)) if x}
    ordered = [by_key[key] for key in TITLES if key in by_key]
    return _with_causes(ordered), diagnostics if sample else None


def _of_rows(sample: Sample, diagnostics: Diagnostics, data: Dataset) -> list[Check | None]:
    response = likelihood.response(sample.post, sample.residuals)
    checks = {key: check(sample, sample.model) for key, check in _CONFOUNDED.items()}
    if likelihood.is_binary(sample.residuals):
        reason = "A binary response cannot have Normal residuals, so this would only say so again."
        skipped = (Check(key, "not run", reason) for key in _OF_NORMALITY)
        return [response, *_one_at_a_time(sample, checks)[0], *skipped]
    checks["influence"] = influence(sample, diagnostics, data)
    found, mended, faults = _one_at_a_time(sample, checks)
    return [
        response,
        *found,
        _allowing_for(faults, spread(sample, mended)),
        predictive.predictive(sample, diagnostics.sample.rows),
        predictive.calibration(diagnostics.sample),
    ]


def _one_at_a_time(
    sample: Sample, checks: dict[str, Check]
) -> tuple[list[Check], WorkingModel, list[str]]:
    """Allow for one fault and run the other failed checks again, until no fault is left.

    Influential rows go first, and then the fault whose remedy has the lowest BIC. It returns the
    checks, the working model that allows for all the faults, and their names.
    """
    model, checks, faults = sample.model, dict(checks), []
    while suspected := {key: x.mended for key, x in checks.items() if x.mended}:
        key = min(suspected, key=lambda key: (key in _CONFOUNDED, suspected[key].bic))
        model, cause = suspected.pop(key), checks[key]
        checks[key] = replace(cause, mended=None)
        faults.append(_FAULTS[key])
        for other in suspected:
            first, again = checks[other], _CONFOUNDED[other](sample, model)
            if again.mended:
                checks[other] = _allowing_for(faults, again)
            elif other == "clustering" and first.along and first.along.name == cause.within:
                # Series that drift apart are still clusters, and either remedy may serve.
                checks[other] = replace(first, mended=None)
            else:
                text = f"What looks like {_FAULTS[other]} is explained by the {_FAULTS[key]}."
                checks[other] = Check(other, "good", text, first.along, pairs=first.pairs)
    return list(checks.values()), model, faults


def _allowing_for(faults: list[str], check: Check) -> Check:
    """Say in a check's text which faults were removed from the residuals that it tested."""
    if not faults or check.verdict == "not run":
        return check
    text = f"Allowing for the {joined(faults)}, {check.text[0].lower()}{check.text[1:]}"
    return replace(check, text=text)


def _with_causes(checks: list[Check]) -> list[Check]:
    """Poor predictions and heavy tails may follow from an earlier fault, so they get its remedy.

    Any other remedy has its caveat added to the text.
    """
    found: list[Check] = []
    for check in checks:
        causes = [x for x in found if x.remedy and not (check.remedy and x.key == "influence")]
        outlying = check.key == "influence" and check.remedy and check.remedy.likelihood
        if check.verdict == "bad" and (check.key in _SYMPTOMS or outlying) and causes:
            text = f"{check.text} This may follow from “{causes[0].title}”, so mend that first."
            check = replace(check, text=text, remedy=causes[0].remedy)
        elif check.remedy and check.remedy.caveat:
            check = replace(check, text=f"{check.text} {check.remedy.caveat}")
        found.append(check)
    return found


def verdict_table(checks: list[Check]) -> pd.DataFrame:
    rows = [[check.verdict, check.text, str(check.remedy or "")] for check in checks]
    index = pd.Index([check.key for check in checks], name="check")
    return pd.DataFrame(rows, index, ["verdict", "finding", "remedy"])

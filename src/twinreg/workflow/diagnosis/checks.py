"""All the checks of one fit."""

from twinreg.report import patterns, predictive, stability
from twinreg.workflow.diagnosis.residuals import Diagnostics, diagnose
from twinreg.workflow.diagnosis.verdicts import Check
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.fitting.solved import SolvedModel

MIN_ROWS = 8
_RESIDUAL_CHECKS = ("predictive", "shape", "spread", "calibration", "influence")


def run_checks(post: SolvedModel, data: Dataset) -> tuple[list[Check], Diagnostics | None]:
    """The checks, and the residuals behind them if there are enough rows."""
    problem, collinearity = post.problem, stability.collinearity(post)
    if problem.noise_free:
        exact = "The fit is exact, so there are no residuals and no uncertainty to check."
        return [*_not_run(exact), collinearity, Check("sensitivity", "not run", exact)], None
    of_model = [collinearity, stability.sensitivity(post)]
    few = "Too few rows are left over, beyond those that the coefficients use, to judge this."
    if problem.stats.n < MIN_ROWS or min(problem.tails.sigma, problem.tails.identified) <= 4:
        return _not_run(few) + of_model, None
    diagnostics = diagnose(post, data)
    if len(rows := diagnostics.sample.defined) < MIN_ROWS:
        return _not_run(few) + of_model, None
    return [
        predictive.predictive(post, diagnostics.sample.rows),
        patterns.shape(post, rows),
        patterns.spread(post, rows),
        predictive.calibration(diagnostics.sample),
        predictive.influence(post, diagnostics, data),
        *of_model,
    ], diagnostics


def _not_run(reason: str) -> list[Check]:
    return [Check(key, "not run", reason) for key in _RESIDUAL_CHECKS]

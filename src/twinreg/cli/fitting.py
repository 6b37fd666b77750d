"""`twinreg fit`, `predict` and `update`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from twinreg.cli.options import FITTING, PRIORS, READING, Fitting, Priors, Reading
from twinreg.cli.output import posterior_json, print_json, write_table
from twinreg.common.errors import InputError, equal_tails, printable
from twinreg.common.files import destination

if TYPE_CHECKING:
    from twinreg.posterior import Posterior
    from twinreg.workflow.data.dataset import Dataset
    from twinreg.workflow.diagnosis.verdicts import Check

# Past this, the checks would take longer than the fit.
_MAX_CHECKED_COLUMNS = 200


def fit(
    file: Path,
    formula: str,
    /,
    *,
    check: bool = False,
    report: Path | None = None,
    title: str | None = None,
    focus: list[str] | None = None,
    randomised: list[str] | None = None,
    save: Path | None = None,
    json: bool = False,
    prob: float = 0.95,
    seed: int = 0,
    priors: Priors = PRIORS,
    reading: Fitting = FITTING,
) -> int:
    """Fit a model to a table and print its posterior, with any bad verdicts of the checks.

    For example: twinreg fit penguins.csv "body_mass_g ~ flipper_length_mm + species" --check

    Args:
        file: Delimited text, xlsx, Parquet, or a folder of Parquet files.
        formula: Such as "y ~ x + group". Put backticks around a name with spaces.
        check: Sample the PyMC twin and compare. The exit status is 1 if they do not agree.
        report: Write the uncertainty report to this HTML file.
        title: The report's heading.
        focus: A column or term whose finding comes first in the report. May be repeated.
        randomised: A column that was assigned at random, for the report. May be repeated.
        save: Write the fit to this netCDF file.
        json: Print JSON instead of a table.
        prob: The probability that each interval holds.
        seed: For Gibbs sampling and the twin check.
    """
    from twinreg.regression import Regression
    from twinreg.workflow.diagnosis.checks import verdict_table

    equal_tails(prob)
    outputs = [destination(path, [file]) for path in (report, save) if path is not None]
    if len(set(outputs)) < len(outputs):
        raise InputError("--report and --save name the same file.")
    page: dict[str, Any] = {"title": title, "focus": focus or (), "randomised": randomised or ()}
    if report is None and any(page.values()):
        raise InputError("--title, --focus and --randomised are for the report. Add --report FILE.")
    regression = Regression(formula, file, **priors.keywords(), **reading.keywords())
    if check:
        from twinreg.workflow.twin_check.agreement import require_checkable  # It imports ArviZ.

        require_checkable(regression.problem)
    post = regression.solve(seed)
    if save is not None:
        post.save(save)
    if not json:
        _print(post, prob)
    bad = _bad_verdicts(post, regression.data)
    if not json:
        _print_bad_verdicts(post, bad)
    agreement = regression.check(seed) if check else None
    if json:
        print_json(
            posterior_json(post, prob)
            | {"bad_verdicts": None if bad is None else verdict_table(bad).to_dict("index")}
            | ({"check": agreement.to_json()} if agreement is not None else {})
        )
    elif agreement is not None:
        print(f"\n{agreement.verdict}", flush=True)
    if report is not None:
        post.report(report, check=False if agreement is None else agreement, **page)
    if outputs and not json:
        print(f"\nWrote {' and '.join(printable(str(path)) for path in (report, save) if path)}.")
    return int(agreement is not None and not agreement.ok)


def predict(
    fit: Path,
    file: Path,
    /,
    *,
    output: Path | None = None,
    prob: float = 0.95,
    back_transform: bool = False,
    population: bool = False,
    reading: Reading = READING,
) -> None:
    """Predict from a saved fit: one row of CSV for each row of a table, in order.

    Args:
        fit: A file from `twinreg fit --save`.
        file: A table with the predictors' columns.
        output: Write to this .csv or .parquet file instead of printing.
        prob: The probability that each band holds.
        back_transform: Undo a log or square root of the response.
        population: Leave out any group effects.
    """
    from twinreg.posterior import load
    from twinreg.workflow.fitting.prediction import predictions

    if output is not None:
        destination(output, [fit, file])
    parts = predictions(
        load(fit), file, prob, None, back_transform, population, **reading.keywords()
    )
    write_table(parts, output)


def update(
    fit: Path,
    file: Path,
    /,
    *,
    save: Path | None = None,
    json: bool = False,
    prob: float = 0.95,
    reading: Fitting = FITTING,
) -> None:
    """Add rows to a saved fit. The result equals one fit to all the rows.

    Args:
        fit: A file from `twinreg fit --save`, which is left as it is.
        file: A table with the new rows.
        save: Write the new fit to this netCDF file.
        json: Print JSON instead of a table.
        prob: The probability that each interval holds.
    """
    from twinreg.posterior import load

    equal_tails(prob)
    if save is not None:
        destination(save, [fit, file])
    post = load(fit).update(file, **reading.keywords())
    if save is not None:
        post.save(save)
    if json:
        print_json(posterior_json(post, prob))
    else:
        _print(post, prob)
        outcome = f"Wrote {save}." if save else "Nothing was saved: add --save FILE to keep this."
        print(f"\n{printable(outcome)}")


def _print(post: "Posterior", prob: float) -> None:
    from twinreg.workflow.fitting.description import posterior_text

    print(posterior_text(post, prob), flush=True)


def _bad_verdicts(post: "Posterior", data: "Dataset") -> "list[Check] | None":
    """The bad verdicts of the quick checks, or None if those would not be quick."""
    from twinreg.workflow.diagnosis.checks import run_checks

    if len(post.problem.names) > _MAX_CHECKED_COLUMNS:
        return None
    return [check for check in run_checks(post, data, quick=True)[0] if check.verdict == "bad"]


def _print_bad_verdicts(post: "Posterior", bad: "list[Check] | None") -> None:
    from twinreg.workflow.diagnosis.residuals import QUICK_ROWS

    if bad is None:
        print("\nWith so many columns, the fit is checked only by --report.", flush=True)
    for check in bad or ():
        lines = textwrap.wrap(printable(check.text), 96)
        if remedy := check.remedy:
            advice = f"Refit with {remedy.flags}" if remedy.flags else f"In Python: {remedy}"
            lines += map(printable, advice.split("\n"))
        print("\n  ".join([f"\nBad verdict. {check.title}", *lines]), flush=True)
    if bad and post.problem.stats.n > QUICK_ROWS:
        print("\nThese checks read only the first rows. --report reads them all.", flush=True)

"""`twinreg fit`, `predict` and `update`."""

from pathlib import Path
from typing import TYPE_CHECKING

from twinreg.cli.options import FITTING, PRIORS, READING, Fitting, Priors, Reading
from twinreg.cli.output import posterior_json, print_json, write_table
from twinreg.common.errors import InputError, equal_tails, printable
from twinreg.common.files import destination

if TYPE_CHECKING:
    from twinreg.posterior import Posterior


def fit(
    file: Path,
    formula: str,
    /,
    *,
    check: bool = False,
    report: Path | None = None,
    save: Path | None = None,
    json: bool = False,
    prob: float = 0.95,
    seed: int = 0,
    priors: Priors = PRIORS,
    reading: Fitting = FITTING,
) -> int:
    """Fit a model to a table and print its posterior.

    For example: twinreg fit penguins.csv "body_mass_g ~ flipper_length_mm + species" --check

    Args:
        file: Delimited text, xlsx, Parquet, or a folder of Parquet files.
        formula: Such as "y ~ x + group". Put backticks around a name with spaces.
        check: Sample the PyMC twin and compare. The exit status is 1 if they do not agree.
        report: Write the uncertainty report to this HTML file.
        save: Write the fit to this netCDF file.
        json: Print JSON instead of a table.
        prob: The probability that each interval holds.
        seed: For Gibbs sampling and the twin check.
    """
    from twinreg.regression import Regression
    from twinreg.workflow.twin_check.agreement import require_checkable

    equal_tails(prob)
    outputs = [destination(path, [file]) for path in (report, save) if path is not None]
    if len(set(outputs)) < len(outputs):
        raise InputError("--report and --save name the same file.")
    regression = Regression(formula, file, **priors.keywords(), **reading.keywords())
    if check:
        require_checkable(regression.problem)
    post = regression.solve(seed)
    if save is not None:
        post.save(save)
    if not json:
        _print(post, prob)
    agreement = regression.check(seed) if check else None
    if json:
        print_json(
            posterior_json(post, prob)
            | ({"check": agreement.to_json()} if agreement is not None else {})
        )
    elif agreement is not None:
        print(f"\n{agreement.verdict}", flush=True)
    if report is not None:
        post.report(report, check=False if agreement is None else agreement)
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

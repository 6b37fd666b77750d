"""`twinreg cv` and `compare`."""

from pathlib import Path
from typing import Literal

from twinreg.cli.options import FITTING, PRIORS, Fitting, Priors
from twinreg.cli.output import print_json
from twinreg.common.errors import InputError, whole
from twinreg.workflow.display.facts import rows_text, table_text


def cv(
    file: Path,
    formula: str,
    /,
    *,
    penalty: Literal["ridge", "lasso", "elastic_net"] = "ridge",
    l1_ratio: float | None = None,
    cv: float | Literal["loo"] = 10,
    lam: list[float] | None = None,
    standardize: bool = False,
    seed: int = 0,
    json: bool = False,
    reading: Fitting = FITTING,
) -> None:
    """Choose λ for a penalty by cross-validation, and print the fit there.

    Args:
        file: Delimited text, xlsx, Parquet, or a folder of Parquet files.
        formula: Such as "y ~ ." for every other column.
        penalty: RSS + λ‖β‖₂², RSS + λ‖β‖₁, or RSS + λ(r‖β‖₁ + (1 − r)‖β‖₂²/2).
        l1_ratio: The elastic net's r. By default an even mix, whatever the units.
        cv: A number of folds, a held-out fraction such as 0.2, or loo.
        lam: A value of λ to try. May be repeated. By default 100 are chosen from the data.
        standardize: Penalise each slope in units of its column's standard deviation.
        seed: For assigning rows to folds.
        json: Print JSON, with the whole curve, instead of tables.
    """
    from twinreg.workflow.penalised.cross_validation import cross_validate

    found = cross_validate(
        formula,
        file,
        penalty,
        cv=cv if cv == "loo" or cv % 1 else int(cv),
        lams=lam,
        l1_ratio=l1_ratio,
        standardize=standardize,
        seed=seed,
        **reading.keywords(),
    )
    if json:
        curve = {name: getattr(found, name) for name in ("best", "best_1se", "lams", "mse", "se")}
        if shares := found.fit.procedure.shares:
            curve["l1_ratio"] = shares[0]
        coefficients = found.fit.coef.to_series().to_dict()
        print_json({"penalty": penalty, "coefficients": coefficients, **curve})
    else:
        print(f"{found}\n\n{found.fit}")


def compare(
    file: Path,
    /,
    *formulas: str,
    seed: int = 0,
    json: bool = False,
    priors: Priors = PRIORS,
    reading: Fitting = FITTING,
) -> None:
    """Compare formulas by evidence and leave-one-out, on the rows that are complete for all.

    Args:
        file: Delimited text, xlsx, Parquet, or a folder of Parquet files.
        formulas: Two or more.
        seed: For Gibbs sampling.
        json: Print JSON instead of a table.
    """
    from twinreg.posterior import Posterior
    from twinreg.problem.stated import StatedPriors
    from twinreg.workflow.comparison import compare as comparison
    from twinreg.workflow.data.dataset import Dataset
    from twinreg.workflow.fitting.model import ModelAndData

    if len(set(formulas)) < 2:
        raise InputError(
            'Give two or more different formulas, each in quotes: "y ~ x" "y ~ x + z".'
        )
    stated = StatedPriors.of(**{"prior": None} | priors.keywords())
    seed, intercept = whole("seed", seed, least=0), stated.intercept is not None
    opened = Dataset.open_together(
        formulas, file, intercept=intercept, noise=stated.noise, **reading.keywords()
    )
    fits = {
        formula: Posterior(ModelAndData.of(stated, data), seed)
        for formula, data in zip(formulas, opened, strict=True)
    }
    table, first = comparison.compare(fits), opened[0]
    if json:
        remarks = {name: table.attrs.get(name) for name in ("reason", "note")}
        print_json({"n": first.stats.n, "models": table.to_dict("index"), **remarks})
    else:
        print(f"Rows: {rows_text(first.stats.n, first.design, first.dropped)}\n")
        formats = dict.fromkeys(table, "{:z,.1f}".format) | {"probability": "{:.3g}".format}
        print(table_text(table.rename_axis(None), formatters=formats, col_space=8))
        if "note" in table.attrs:
            print(f"\n{table.attrs['note']}")

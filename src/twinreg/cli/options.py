"""Options that several commands share."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

_READING = Group("Reading the file", sort_key=2)


@Parameter(name="*", group=Group("Model", sort_key=1))
@dataclass(frozen=True)
class Priors:
    """The priors.

    Attributes:
        prior: On the slopes: weak (the default), flat, learned, or as in Python, such as
            "Normal(sd=2)", "Normal(sd=evidence)", "Laplace(0.5)", "Laplace.learned()",
            "ElasticNet(0.5, sd=2)" or "Horseshoe.learned(nonzero=5)".
        sigma: The noise: a number if it is known, or a prior such as "HalfNormal(1)".
        intercept: flat, none, or "Normal(mean, sd)".
        group_prior: By grouping factor, such as "{Subject: GroupPrior(sd=HalfNormal(30))}".
        noise: Such as "AR1('year', by='site')" or "SigmaBy('arm')".
    """

    prior: str | None = None
    sigma: str = "Jeffreys"
    intercept: str = "flat"
    group_prior: str | None = None
    noise: str | None = None

    def keywords(self) -> dict[str, Any]:
        from twinreg.cli.prior_text import read_prior

        given = ((name, text) for name, text in asdict(self).items() if text is not None)
        return {name: read_prior(f"--{name.replace('_', '-')}", text) for name, text in given}


@Parameter(name="*", group=_READING)
@dataclass(frozen=True)
class Reading:
    """How to read a table. What is left out is as in the saved fit, or worked out from the file.

    Attributes:
        weights: The column of precisions: a row's noise variance is σ²/weight.
        delimiter: The character between cells, "tab", or " " for any run of spaces and tabs.
        encoding: The text's encoding, if it is neither Unicode nor Windows-1252.
        decimal: The decimal mark, "." or ",".
        date_order: For dates such as 01/02/2024.
        sheet: A workbook's sheet, by name or by number from 1.
        names: The columns' names in order, such as x,y,err, for a file with no header.
        na_values: A further spelling of a missing value, such as -999. May be repeated.
        not_na: A usual spelling of a missing value that is data here, such as NA. May be repeated.
        case: Whether levels that differ only in letter case are one or two.
    """

    weights: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    sheet: str | None = None
    names: str | None = None
    na_values: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    not_na: list[str] | None = None
    case: Literal["fold", "keep"] | None = None

    def keywords(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@Parameter(name="*", group=_READING)
@dataclass(frozen=True)
class Fitting(Reading):
    """How to read a table that is to be fitted.

    Attributes:
        missing: Whether incomplete rows are dropped, with a warning, or refused.
        scheduler: The address of a Dask scheduler whose workers read the file.
    """

    missing: Literal["drop", "raise"] = "drop"
    scheduler: str | None = None


PRIORS, READING, FITTING = Priors(), Reading(), Fitting()

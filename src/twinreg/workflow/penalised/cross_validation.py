"""Choosing λ by the error on held-out rows."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from twinreg.analytic.penalised.grid import best_index, default_grid, extend
from twinreg.analytic.penalised.procedure import Kind, Procedure
from twinreg.analytic.penalised.scoring import FoldErrors
from twinreg.common.errors import InputError, warn, whole
from twinreg.common.progress import progress
from twinreg.common.types import Array
from twinreg.problem.priors.elastic_net import checked_ratio
from twinreg.problem.priors.penalties import lam_values
from twinreg.problem.stats.accumulate import require_workable_sizes
from twinreg.workflow.display.facts import Facts, rows_text, title
from twinreg.workflow.display.printed import Printed
from twinreg.workflow.display.rounding import counted
from twinreg.workflow.penalised.estimators import make_fit, open_data, penalty_scales
from twinreg.workflow.penalised.fit import Fit
from twinreg.workflow.penalised.splits import Splits, split

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Printed):
    """The held-out error along a path of λ.

    Attributes:
        lams: as given, or else chosen from the data, in decreasing order.
        mse: Σ w(y − ŷ)²/Σ w over all held-out rows, for each λ.
        se: its standard error, from the variation between folds (or the rows of a single split).
        best: the λ with the smallest error, and the largest such λ if there are ties.
        best_1se: the largest λ whose error is within one standard error of that.
        fit: the fit to all the rows at `best`.
        scheme: how rows were held out, in words.
        path_values: `path` as a plain array.
    """

    lams: Array
    mse: Array
    se: Array
    best: float
    best_1se: float
    fit: Fit
    scheme: str
    path_values: Array

    @cached_property
    def path(self) -> "xr.DataArray":
        """The coefficients from all the rows, over `lam` and `coef`."""
        import xarray as xr

        coords = {"lam": self.lams, "coef": self.fit.names}
        return xr.DataArray(self.path_values, coords=coords, dims=("lam", "coef"))

    def _shown(self) -> tuple[str, Facts, pd.DataFrame]:
        fit, lams = self.fit, self.lams
        facts = [
            ("rows", rows_text(fit.n, fit.design, fit.dropped)),
            ("held out", self.scheme + "; each fit standardised anew" * fit.procedure.standardize),
            ("grid", f"{counted(len(lams), 'value')} of λ, {lams.min():.3g} to {lams.max():.3g}"),
        ]
        if fit.procedure.shares:
            facts.append(("l1_ratio", f"{fit.procedure.shares[0]:.4g}"))
        return f"Cross-validated {fit.procedure.title}: {title(fit.design)}", facts, self._table()

    def _table(self) -> pd.DataFrame:
        rows = [int(np.argmax(self.lams == lam)) for lam in (self.best, self.best_1se)]
        table = pd.DataFrame(
            {"lam": self.lams[rows], "mse": self.mse[rows], "se": self.se[rows]},
            index=["best", "best_1se"],
        )
        if self.fit.procedure.kind != "ridge":
            slopes = self.path_values[rows, int(self.fit.design.intercept) :]
            table["nonzero"] = np.count_nonzero(slopes, axis=1)
        return table


def cross_validate(
    X: Any = None,
    y: Any = None,
    penalty: Kind = "ridge",
    *,
    cv: Any = 10,
    lams: Any = None,
    l1_ratio: float | None = None,
    seed: int = 0,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    **reading: Any,
) -> CrossValidation:
    """Score each λ on held-out rows. See `least_squares` for the data's arguments.

    Each training set is fitted with the λ given, centred and standardised on its own rows.

    Args:
        penalty: "ridge", "lasso" or "elastic_net".
        cv: a number of folds, "loo", a held-out fraction, or an iterable of (train, test), which
            are positions among the rows as given, before any is dropped.
        lams: the values to try. By default 100 are chosen from the data, and more are added if
            the best lies at an end.
        l1_ratio: r, in the elastic net's λ(r‖β‖₁ + (1 − r)‖β‖₂²/2). As in scikit-learn, its
            effect depends on the data's units. The default is an even mix in any units.
        seed: for assigning rows to folds.
    """
    if penalty not in ("ridge", "lasso", "elastic_net"):
        raise InputError(f"penalty must be 'ridge', 'lasso' or 'elastic_net', not {penalty!r:.60}.")
    if l1_ratio is not None and penalty != "elastic_net":
        raise InputError(f"l1_ratio is for penalty='elastic_net', not {penalty!r}.")
    ratio = None if l1_ratio is None else checked_ratio("l1_ratio", l1_ratio)
    given = None if lams is None else np.atleast_1d(lam_values("lams", lams))
    seed = whole("seed", seed, least=0)
    data, procedure = open_data(penalty, X, y, weights, intercept, standardize, reading)
    if not data.design.names:
        raise InputError("The model has no slopes to penalise: give it a predictor.")
    splits = split(data, cv, seed)
    require_workable_sizes(total := splits.total)
    penalty_scales(procedure, total, data.design)
    if penalty == "elastic_net":
        procedure = procedure.with_ratio(ratio, total)
    path, score = procedure.path(total), partial(_score, splits, procedure)
    if given is None:
        table = score(default_grid(procedure, total, path))
        table = extend(table, score)
        order = np.arange(table.shape[1])
    else:
        increasing, order = np.unique(given, return_inverse=True)
        table, order = score(increasing[::-1].copy()), len(increasing) - 1 - order
    decreasing, mse, se = table
    best = best_index(mse)
    if given is not None:
        _warn_at_edge(decreasing, best)
    best_1se = int(np.argmax(mse <= mse[best] + np.nan_to_num(se[best])))
    slopes = path.at(decreasing)
    return CrossValidation(
        lams=decreasing[order],
        mse=mse[order],
        se=se[order],
        best=float(decreasing[best]),
        best_1se=float(decreasing[best_1se]),
        fit=make_fit(data, procedure, total, slopes[best], procedure.penalty(decreasing[best])),
        scheme=splits.title,
        path_values=procedure.coefficients(total, slopes)[order],
    )


def _score(splits: Splits, procedure: Procedure, lams: Array) -> Array:
    with progress("Cross-validating", splits.folds) as advance:

        def reported(errors: FoldErrors) -> FoldErrors:
            advance(errors.folds)
            return errors

        errors = reduce(add, map(reported, splits.errors(procedure, lams)))
    return np.array([lams, errors.mean, errors.standard_error])


def _warn_at_edge(decreasing: Array, best: int) -> None:
    if len(decreasing) > 1 and best in (0, len(decreasing) - 1) and decreasing[best] > 0:
        warn(
            f"The best λ, {decreasing[best]:.4g}, is on the edge of lams, as the "
            f"{'largest' if best == 0 else 'smallest'}: widen the grid, or leave lams out."
        )

"""The analytic posterior, with names on it."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from twinreg.analytic.marginals import Marginal
from twinreg.common.errors import InputError
from twinreg.common.limits import MAX_DENSE_COLUMNS
from twinreg.problem.priors.blocks import SCALE
from twinreg.problem.priors.elastic_net import L1L2
from twinreg.problem.priors.gaussian import L2
from twinreg.problem.priors.laplace import L1
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.display.labels import over_coef
from twinreg.workflow.estimates import groups, questions
from twinreg.workflow.estimates.estimates import Estimates
from twinreg.workflow.estimates.explained import RSquared, r_squared
from twinreg.workflow.estimates.population import Population
from twinreg.workflow.fitting import prediction
from twinreg.workflow.fitting.description import posterior_html, posterior_text
from twinreg.workflow.fitting.penalty import multilevel_penalty
from twinreg.workflow.fitting.solved import SolvedModel, hyperparameter_table, summary_table

if TYPE_CHECKING:
    import xarray as xr
    from arviz_stats import ELPDDataLOO

    from twinreg.workflow.twin_check.agreement import Agreement


class Posterior(SolvedModel):
    """The posterior of a `Regression`. Each part is computed when it is first asked for.

    A moment that does not exist is `inf` or `nan`. Whatever needs the rows reads the source
    again, or takes `data=`: the fitted table, or the pair `(X, y)`.
    """

    def _labelled(self, values: np.ndarray, name: str) -> "xr.DataArray":
        return over_coef(values, self.problem.coef_names, name)

    @property
    def method(self) -> str:
        """`"closed form"`, `"quadrature"`, `"importance sampling"` or `"conjugate Gibbs"`."""
        return self.solution.method

    @property
    def mean(self) -> "xr.DataArray":
        """Over `coef`: the intercept first, then the design's columns."""
        return self._labelled(self.solution.coefficients.mean, "mean")

    @property
    def sd(self) -> "xr.DataArray":
        """The coefficients' standard deviations."""
        return self._labelled(self.solution.coefficients.sd, "sd")

    @property
    def mcse(self) -> "xr.DataArray":
        """The Monte Carlo error of `mean`, which is 0 where the method is exact."""
        return self._labelled(self.solution.mcse, "mcse")

    @property
    def cov(self) -> "xr.DataArray":
        """Over `coef` and `coef_bis`."""
        if len(self.problem.names) > MAX_DENSE_COLUMNS:
            raise InputError(
                f"cov is limited to {MAX_DENSE_COLUMNS:,} columns, and this fit has "
                f"{len(self.problem.names):,}. Use sd, predict or draws from to_datatree."
            )
        return self._labelled(self.solution.cov, "cov")

    @property
    def sigma(self) -> Marginal:
        """σ, with `mean()`, `std()`, `median()` and `interval(prob)`."""
        return self.solution.sigma

    @property
    def scale(self) -> Marginal | None:
        """The prior's `sd` or `scale`, like `sigma`. None where there is no single one."""
        return self.solution.marginal(SCALE) if SCALE in self.problem.scale_priors else None

    @property
    def mode(self) -> "xr.DataArray":
        """The most probable coefficients, with the hyperparameters at their posterior medians."""
        return self._labelled(self.solution.mode(self.solution.median_scales), "mode")

    @property
    def penalty(self) -> L1 | L2 | L1L2:
        """The penalty whose minimiser is `mode`. Its `groups` and `smooths` hold any of those."""
        if self.problem.groups or self.design.smooths:
            return multilevel_penalty(self)
        return self.problem.penalty(self.solution.median_scales)

    @property
    def shrinkage(self) -> "xr.DataArray":
        """For each slope under a horseshoe: from 0, if left alone, to 1, if shrunk to nothing."""
        return over_coef(self.solution.shrinkage, self.problem.slope_names, "shrinkage")

    @property
    def log_evidence(self) -> float:
        """log p(y), with all constants. `Flat` counts as density 1, and `Jeffreys` as 1/σ."""
        if reason := self.solution.no_evidence:
            raise InputError(f"There is no log_evidence: {reason}.")
        return float(self.solution.log_evidence)

    @property
    def log_evidence_se(self) -> float:
        """The Monte Carlo error of `log_evidence`."""
        return float(self.solution.log_evidence_se)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """By coefficient: `mean sd median lower upper p_positive`, with equal tails."""
        return summary_table(self, prob)

    def hyperparameters(self, prob: float = 0.95) -> pd.DataFrame:
        """For σ and every other scale or correlation: `mean sd median lower upper mcse`."""
        return hyperparameter_table(self, prob)

    def group_effects(self, factor: str | None = None) -> Estimates:
        """Each level's departure from the population, by level and then column."""
        return groups.group_effects(self, factor)

    def group_mode(self, factor: str | None = None) -> pd.Series:
        """The group effects that go with `mode`: the best linear unbiased predictions."""
        return groups.group_mode(self, factor)

    def combine(self, weights: Mapping[str, float] | Sequence[Mapping[str, float]]) -> Estimates:
        """A sum of coefficients, such as `{"x": 1, "z": -2}`. A list of dicts gives several."""
        return questions.combine(self, weights)

    def means(
        self,
        *columns: str | Sequence[str],
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        balanced: bool = False,
        back_transform: bool = False,
        **read_options: Any,
    ) -> Estimates:
        """For each level of the columns, the line averaged over the rows with them set to it.

        Args:
            by: average within the rows of each level of these columns.
            at: set columns to each of some values, as in `{"age": [30, 50]}`.
            data: average over this table instead of the fitted rows. Rows count equally.
            balanced: weight other categories' levels equally, and hold numbers at their means.
            back_transform: for a log or square root, the expected response at that average line.
            read_options: how to read `data`, as for `read_table`.
        """
        population = Population(self, data, read_options)
        return questions.means(population, columns, by, at, balanced, back_transform)

    def effect(
        self,
        column: str,
        *,
        values: Sequence[Any] | None = None,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        balanced: bool = False,
        back_transform: bool = False,
        **read_options: Any,
    ) -> Estimates:
        """Each level's mean less the first level's, or a number's slope averaged over the rows.

        A number with two values counts as a category. The other arguments are those of `means`.

        Args:
            values: `(a, b)`, for the line at b less the line at a.
            back_transform: for a log response, give ratios.
        """
        population = Population(self, data, read_options)
        return questions.effect(population, column, values, by, at, balanced, back_transform)

    def predict(
        self,
        new: Any = None,
        prob: float = 0.95,
        weights: Any = None,
        *,
        back_transform: bool = False,
        population: bool = False,
        **read_options: Any,
    ) -> pd.DataFrame:
        """One row for each row of `new`, whose columns are matched by name, or each fitted row.

        `mean_sd mean_lower mean_upper` describe the regression line, and `sd lower upper` a new
        observation. `extrapolated` marks a leverage above that of every fitted row. An
        incomplete row gives NaN. After a weighted fit, a new observation needs its weight.

        `back_transform` undoes a log or square root of the response. `mean` is then the posterior
        median of the expected response, `median` is a new observation's, and there are no sds.

        A known level gets its group effects. Those of any other are drawn from the population,
        which `new_group` marks. Under `AR1`, a row after its series' end is forecast from the last
        residual, in `mean` too. `population` leaves out both.
        """
        parts = list(
            prediction.predictions(
                self, new, prob, weights, back_transform, population, **read_options
            )
        )
        return parts[0] if len(parts) == 1 else pd.concat(parts)

    def predict_draws(
        self,
        new: Any = None,
        draws: int = 4000,
        noise: bool = True,
        seed: int = 0,
        weights: Any = None,
        *,
        population: bool = False,
        **read_options: Any,
    ) -> "xr.DataArray":
        """Joint draws over `draw` and `obs`: of new observations, or else of the line."""
        from twinreg.workflow.draws.predicted_draws import predicted_draws

        return predicted_draws(self, new, draws, noise, seed, weights, population, **read_options)

    def design_matrix(self, new: Any = None, **read_options: Any) -> pd.DataFrame:
        """The rows of `new`, or the fitted ones, with a column for each coefficient."""
        return prediction.design_matrix(self, new, **read_options)

    @property
    def residuals(self) -> pd.Series:
        """The response less the line's posterior mean, at the fitted rows."""
        return prediction.residuals(self)

    @property
    def r2(self) -> RSquared:
        """Var(line)/(Var(line) + σ²) over the fitted rows: like `sigma`, with an `mcse`.

        An offset is left out of the line here, so it explains nothing.
        """
        return r_squared(self)

    def dataset(self, data: Any = None) -> Dataset:
        """The fitted rows, from `data` or from the source, checked against the fit."""
        return self.model.rows(data)

    def loo(self, data: Any = None, *, by: str | None = None) -> "ELPDDataLOO":
        """Leave-one-out for `az.compare`: exact for flat and Normal priors, and otherwise by PSIS.

        `by` names a grouping factor, whose levels are then left out whole.
        """
        from twinreg.workflow.comparison.loo import loo

        return loo(self, data, by)

    def to_datatree(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: int = 0,
        groups: Any = None,
        data: Any = None,
    ) -> "xr.DataTree":
        """Draws for ArviZ: `beta` over `coef`, `sigma`, `scale`, and `y` over `obs`."""
        from twinreg.workflow.draws.datatree import to_datatree

        return to_datatree(self, draws=draws, chains=chains, seed=seed, groups=groups, data=data)

    def update(self, more: Any, y: Any = None, **options: Any) -> "Posterior":
        """The posterior of one fit to the old rows and `more`, a table or `X, y`.

        The prior is applied afresh, while bases and a category's levels stay as first fitted. A
        grouping factor may gain levels. The options are `Regression`'s for data:
        `weights`, `missing` and those of `read_table`.
        """
        return Posterior(
            self.model.updated(Dataset.under(self.design, more, y, new_levels=True, **options)),
            self.seed,
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write one netCDF file, which `load` opens in this and every later release."""
        from twinreg.workflow.fitting.storage import save

        save(self, path)

    def diagnose(self, data: Any = None) -> pd.DataFrame:
        """The report's checks: for each, its `verdict`, its `finding` and any `remedy`.

        A verdict is `"good"`, `"bad"` or `"not run"`. A remedy is the call that mends a bad one,
        as Python in which `data` is your table.
        """
        from twinreg.workflow.diagnosis.checks import run_checks, verdict_table

        return verdict_table(run_checks(self, self.model.rows(data))[0])

    def report(
        self,
        path: str | PathLike[str],
        data: Any = None,
        check: "Agreement | bool" = False,
        *,
        title: str | None = None,
        focus: str | Sequence[str] = (),
        randomised: str | Sequence[str] = (),
    ) -> None:
        """Write one self-contained HTML page.

        Args:
            check: add the twin check, or one already made.
            title: the heading, in place of the formula.
            focus: columns or terms whose findings come first, however unclear they are.
            randomised: columns that were assigned at random, whose effects are called causal.
        """
        from twinreg.report.page import write_report

        write_report(self, path, data, check, title, focus, randomised)

    def __reduce__(self) -> tuple[Any, ...]:
        return Posterior, (self.model.without_rows(), self.seed)

    def __repr__(self) -> str:
        return posterior_text(self)

    def _repr_html_(self) -> str:
        return posterior_html(self)


def load(path: str | PathLike[str]) -> Posterior:
    """The Posterior that `save` wrote. No code in the file is run."""
    from twinreg.workflow.fitting.storage import read_saved

    saved = read_saved(path)
    return Posterior(saved.model, saved.seed)

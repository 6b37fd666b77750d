"""A model stated once, and its two twins."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from twinreg.common.errors import InputError, warn, whole
from twinreg.formula.design import Design
from twinreg.posterior import Posterior
from twinreg.problem.noise.model import Noise
from twinreg.problem.priors.gaussian import Flat, Normal
from twinreg.problem.priors.groups import GroupPrior
from twinreg.problem.priors.prior import Prior
from twinreg.problem.priors.scales import Jeffreys, ScalePrior
from twinreg.problem.problem import Problem
from twinreg.problem.stated import StatedPriors
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.diagnosis.likelihood import ChiSquared
from twinreg.workflow.display.labels import over_coef
from twinreg.workflow.fitting.description import model_html, model_text
from twinreg.workflow.fitting.model import ModelAndData

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from twinreg.workflow.twin_check.agreement import Agreement

_FLAT, _JEFFREYS = Flat(), Jeffreys()
# Bambi's and R's arguments, and what stands for them here.
_OTHER_TOOLS = {
    "priors": "prior={'x': tr.Normal(0, sd=2)} for the slopes, and give the others as intercept= "
    "and sigma=",
    "offset": "offset(z) in the formula",
    "contrasts": "C(g, contr.sum) in the formula",
}


class Regression:
    """y = β₀ + Hβ + noise, noise ~ N(0, σ²/w).

    Call it as `Regression(formula, table)` or `Regression(X, y)`. The data are read here, and a
    model that has no posterior is refused here.

    Args:
        prior: on the slopes: `Flat`, `Normal`, `Laplace`, `ElasticNet` or `Horseshoe`. The
            default is `Normal.weak()`, or `Normal.learned()` if the columns can fit every row.
            A dict gives priors to some terms or columns, and `"."` names the rest.
        sigma: a number if it is known, or else its prior.
        intercept: `Flat()`, `Normal(mean, sd)` at x = 0, or None for no intercept.
        group_prior: a `GroupPrior` for some grouping factors, such as g in `(1 + x | g)`, by name.
        noise: `AR1(…)` or `SigmaBy(…)`. By default, rows are independent and share one σ.
        weights: precisions, as values or a column's name. Known errors are
            `weights=1/se**2, sigma=1`.
        missing: whether incomplete rows are dropped, with a warning, or refused.
        read_options: as for `read_table`.
    """

    def __init__(
        self,
        formula: Any = None,
        data: Any = None,
        *,
        prior: Prior | Mapping[str, Prior] | None = None,
        sigma: float | ScalePrior = _JEFFREYS,
        intercept: Flat | Normal | bool | None = _FLAT,
        group_prior: Mapping[str, GroupPrior] | None = None,
        noise: Noise | None = None,
        weights: Any = None,
        missing: Literal["drop", "raise"] = "drop",
        **read_options: Any,
    ) -> None:
        for name in sorted(_OTHER_TOOLS.keys() & read_options):
            raise InputError(f"There is no option {name!r}. Write {_OTHER_TOOLS[name]}.")
        stated = StatedPriors.of(prior, intercept, sigma, group_prior, noise)
        self.data = Dataset.open(
            formula,
            data,
            weights=weights,
            intercept=stated.intercept is not None,
            missing=missing,
            noise=stated.noise,
            **read_options,
        )
        self.model = ModelAndData.of(stated, self.data)

    @property
    def problem(self) -> Problem:
        return self.model.problem

    @property
    def design(self) -> Design:
        return self.data.design

    def solve(self, seed: int = 0) -> Posterior:
        """The analytic twin. The seed matters only where the method is sampling.

        It warns if σ is known and χ² shows that the rows scatter by more than that.
        """
        post = Posterior(self.model, whole("seed", seed, least=0))
        if (found := ChiSquared.of(self.problem)) and found.is_bad and found.ratio > 1:
            warn(str(found))
        return post

    def to_pymc(self, likelihood: bool = True) -> "pm.Model":
        """The model as a textbook writes it, to read and to extend.

        With `likelihood=False` it has the line as `mu`, and no `y`, so that you can add your own.
        """
        from twinreg.workflow.twin_check.sampling import to_pymc

        return to_pymc(self.model, likelihood)

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        *,
        tune: int | None = None,
        seed: int = 0,
        form: Literal["summary", "textbook"] = "summary",
        groups: Any = None,
    ) -> "xr.DataTree":
        """The PyMC twin: NUTS draws, with the groups and names of `Posterior.to_datatree`.

        The `"summary"` form is an equivalent model whose gradient costs the same for any number
        of rows. The `"textbook"` form samples the log density of `to_pymc()`, row by row.
        With group effects, smooths or a noise model, the `"summary"` form runs NUTS on the
        hyperparameters alone, in NumPy, and draws the rest from its Gaussian posterior given them.
        """
        from twinreg.workflow.twin_check.sampling import sample

        return sample(
            self.model, draws=draws, chains=chains, tune=tune, seed=seed, form=form, groups=groups
        )

    def find_map(self) -> "xr.DataArray":
        """The mode of the PyMC model's coefficients. Every hyperparameter must be a number."""
        from twinreg.models import find_mode

        return over_coef(find_mode(self.problem), self.problem.coef_names, "mode")

    def check(self, seed: int = 0, **sample_options: Any) -> "Agreement":
        """Solve, sample, and compare the draws with the analytic posterior."""
        from twinreg.workflow.twin_check.sampling import check

        return check(self.model, seed=seed, **sample_options)

    def __repr__(self) -> str:
        return model_text(self.model)

    def _repr_html_(self) -> str:
        return model_html(self.model)

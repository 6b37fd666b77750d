"""The priors as the user gave them."""

import importlib
import inspect
import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from twinreg.common.errors import InputError, is_number, positive
from twinreg.problem import priors
from twinreg.problem.noise.ar1 import AR1
from twinreg.problem.noise.model import Noise
from twinreg.problem.noise.sigma_by import SigmaBy
from twinreg.problem.priors.by_term import ByTerm, completed, leaves_out_columns
from twinreg.problem.priors.gaussian import Flat, Normal
from twinreg.problem.priors.groups import GroupPrior
from twinreg.problem.priors.prior import Columns, Prior, Terms
from twinreg.problem.priors.scales import Jeffreys, Known, ScalePrior
from twinreg.problem.priors.values import ByName
from twinreg.problem.smooths import Smooths, split_prior
from twinreg.problem.stats.sufficient import SufficientStats


@cache
def prior_classes() -> dict[str, Any]:
    """Every prior that a user can state, by name, for saved fits and the command line."""
    modules = pkgutil.iter_modules(priors.__path__, f"{priors.__name__}.")
    return {"AR1": AR1, "SigmaBy": SigmaBy} | {
        name: member
        for module in modules
        for name, member in inspect.getmembers(
            importlib.import_module(module.name), inspect.isclass
        )
        if issubclass(member, Prior | ScalePrior | GroupPrior) and not inspect.isabstract(member)
        if member not in (Known, Prior) and not name.startswith("_")
    }


@dataclass(frozen=True)
class StatedPriors:
    """The priors as the user gave them. A `prior` of None is the default, chosen from the data."""

    prior: Prior | None
    intercept: Flat | Normal | None
    sigma: float | ScalePrior
    group_prior: Mapping[str, GroupPrior] = field(default_factory=lambda: ByName({}))
    noise: Noise | None = None

    @staticmethod
    def of(
        prior: Any, intercept: Any, sigma: Any, group_prior: Any = None, noise: Any = None
    ) -> "StatedPriors":
        """Check everything that can be checked without the data."""
        if isinstance(prior, Mapping):
            prior = ByTerm(prior)
        if not isinstance(prior, Prior | None):
            raise InputError(
                "prior must be Flat(), Normal(…), another prior or a dict of those by term, "
                f"not {prior!r:.60}."
            )
        if sigma is None:
            sigma = Jeffreys()
        elif is_number(sigma):
            sigma = positive("sigma", sigma)
        elif not isinstance(sigma, ScalePrior):
            raise InputError(
                f"sigma must be a number or a prior such as HalfNormal(1), not {sigma!r:.60}."
            )
        if not isinstance(noise, Noise | None):
            raise InputError(f'noise must be AR1("time") or SigmaBy("g"), not {noise!r:.60}.')
        return StatedPriors(prior, _intercept(intercept), sigma, _group_prior(group_prior), noise)

    @property
    def maximises_evidence(self) -> bool:
        return self.prior is not None and self.prior.maximises_evidence

    def columns(
        self, stats: SufficientStats, names: Sequence[str], terms: Callable[[], Terms] = dict
    ) -> Columns:
        """All the slopes of a design, for a prior to be applied to."""
        sigma = self.sigma if isinstance(self.sigma, ScalePrior) else Known(self.sigma)
        return Columns(names, np.arange(stats.p), stats, self.intercept is not None, sigma, terms)

    def for_slopes(self, smooths: Smooths) -> "StatedPriors":
        """Without the priors of any smooths."""
        return replace(self, prior=split_prior(self.prior, smooths)[0])

    def slopes_prior(self, columns: Columns) -> Prior:
        """`prior`, with the default for any columns that it leaves out."""
        default = partial(self._default, columns.stats)
        return default() if self.prior is None else completed(self.prior, default, columns)

    def uses_default(self, columns: Columns) -> bool:
        return self.prior is None or leaves_out_columns(self.prior, columns)

    def _default(self, stats: SufficientStats) -> Prior:
        """`weak()`, or `learned()` for a wide design with few residual degrees of freedom."""
        intercept = self.intercept is not None
        system, n = stats.system(intercept), stats.n
        # An exact fit needs more, since its degrees of freedom may come from repeated rows.
        few = n - system.rank - intercept < n / (2 if system.exact else 10)
        wide = stats.p + intercept >= n and system.rank > 0 and few
        return Normal.learned() if wide else Normal.weak()


def _intercept(given: Any) -> Flat | Normal | None:
    if isinstance(given, bool | np.bool_):
        return Flat() if given else None
    if isinstance(given, Flat | None):
        return given
    if isinstance(given, Normal) and not given.standardize:
        width = given.var if given.sd is None else given.sd
        if isinstance(width, float) and isinstance(given.mean, float):
            sd = math.sqrt(width) if given.sd is None else width
            return Flat() if sd == math.inf else replace(given, sd=sd, var=None)
    raise InputError(
        f"intercept must be Flat(), None, or Normal(mean, sd) with two numbers, not {given!r:.80}."
    )


def _group_prior(given: Any) -> ByName:
    given = {} if given is None else given
    if isinstance(given, Mapping) and all(isinstance(x, GroupPrior) for x in given.values()):
        return ByName({str(name): prior for name, prior in given.items()})
    raise InputError(
        "group_prior must be a dict by grouping factor, such as "
        f'{{"Subject": GroupPrior(sd=HalfNormal(1))}}, not {given!r:.60}.'
    )

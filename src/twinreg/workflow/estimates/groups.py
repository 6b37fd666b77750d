"""Questions about group effects: each level's departure from the population, and its penalty."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from twinreg.analytic.solution import Combinations
from twinreg.common.errors import InputError, suggestion
from twinreg.problem.priors.gaussian import L2
from twinreg.problem.priors.penalties import shortest
from twinreg.workflow.estimates.estimates import Estimates
from twinreg.workflow.fitting.quantities import Linear
from twinreg.workflow.fitting.solved import SolvedModel


def factor_named(fit: SolvedModel, name: Any) -> int:
    """The position of a grouping factor. None stands for the only one."""
    names = [grouping.name for grouping in fit.design.groupings]
    if not names:
        raise InputError("This fit has no group effects. Add a term such as (1 | g).")
    if name is None and len(names) == 1:
        return 0
    if name not in names:
        raise InputError(f"{name!r:.60} is no grouping factor. {suggestion(str(name), names)}")
    return names.index(name)


def _each_effect(fit: SolvedModel, name: Any) -> tuple[Combinations, pd.MultiIndex]:
    grouping = fit.design.groupings[g := factor_named(fit, name)]
    levels, q = len(grouping.levels), len(grouping.columns)
    index = pd.MultiIndex(
        [grouping.levels, grouping.columns],
        np.divmod(np.arange(levels * q), q),
        names=[grouping.name, "coef"],
        verify_integrity=False,
    )
    return Combinations.of_effects(g, levels, q, len(fit.problem.flat)), index


def group_effects(fit: SolvedModel, name: Any) -> Estimates:
    (C, terms), index = _each_effect(fit, name)
    heading = f"Departures from the population, by {index.names[0]}"
    return Estimates(Linear(fit, C, np.zeros(len(C)), terms), index, heading, [])


def group_mode(fit: SolvedModel, name: Any) -> pd.Series:
    effects, index = _each_effect(fit, name)
    return pd.Series(
        fit.multilevel.mode_of(effects, fit.solution.median_scales), index, name="mode"
    )


@dataclass(frozen=True, eq=False, repr=False)
class GroupedL2(L2):
    """An `L2` on the slopes, and in `groups`, by factor, one on each level's effects."""

    groups: dict[str, L2] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = [super().__str__()] * bool(np.any(self.lam))
        for name, penalty in self.groups.items():
            parts.append(f"{str(penalty).replace('β', 'b')} for each level of {name}")
        return " + ".join(parts)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, groups={self.groups!r})"

    def _key(self) -> tuple[Any, ...]:
        return L2(self.lam, self.center), *self.groups.items()


def grouped_penalty(fit: SolvedModel) -> GroupedL2:
    """Λ = σ²Σ⁻¹ for each grouping factor, at the hyperparameters that `mode` uses."""
    scales, groups = fit.solution.median_scales, {}
    for block, (root,) in zip(fit.problem.groups, fit.multilevel.median_theta.roots, strict=True):
        try:
            half = scales["sigma"] * np.linalg.inv(block.shape @ root)
        except np.linalg.LinAlgError:
            raise InputError(
                f"The covariance of {block.grouping.name!r} is singular: its penalty is infinite."
            ) from None
        lam = half.T @ half
        groups[block.grouping.name] = L2(lam if block.grouping.pairs else shortest(np.diag(lam)))
    own = fit.problem.penalty(scales)
    return GroupedL2(own.lam, own.center, groups)

"""Each level's departure from the population."""

from typing import Any

import numpy as np
import pandas as pd

from twinreg.analytic.solution import Combinations
from twinreg.common.errors import InputError, suggestion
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

"""Adding group effects to a Problem, and refusing those that cannot be solved."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from twinreg.common.errors import InputError, suggestion
from twinreg.problem.priors.groups import Grouping, GroupPrior
from twinreg.problem.problem import Problem
from twinreg.problem.stats.by_level import LevelSums


def with_groups(
    problem: Problem, groupings: Sequence[Grouping], stated: Mapping[str, GroupPrior]
) -> Problem:
    """The Problem with a block for each grouping factor, under its stated or default prior."""
    names, stats = [grouping.name for grouping in groupings], problem.stats
    for name in stated:
        if name not in names:
            raise InputError(
                f"group_prior names {name!r}, which is no grouping factor of the formula. "
                + (suggestion(name, names) if names else f"Add a term such as (1 | {name}).")
            )
    if stats.groups is None:
        return problem
    blocks = []
    for grouping, sums in zip(groupings, stats.groups.factors, strict=True):
        _require_informative(problem, grouping, sums)
        prior = stated.get(grouping.name, GroupPrior())
        blocks.append(prior.apply(grouping, sums, stats))
    return replace(problem, groups=tuple(blocks))


def _require_informative(problem: Problem, grouping: Grouping, sums: LevelSums) -> None:
    name, q = grouping.name, len(grouping.columns)
    if len(grouping.levels) == 1:
        raise InputError(
            f"The grouping factor {name!r} is {grouping.levels[0]!r} in every row used, so its "
            "effects cannot be told from the population's. Remove its term."
        )
    if sums.counts.max() > q or problem.sigma.known:
        return
    if (np.linalg.matrix_rank(sums.zz, hermitian=True) >= sums.counts).all():
        cause = "a level for each row" if q == 1 else "as many effects as rows in each level"
        raise InputError(
            f"The grouping factor {name!r} has {cause}, so its effects cannot be told from the "
            f"noise. Remove {'its term' if q == 1 else 'a column from its term'}, or give sigma as "
            "a number: known errors are weights=1/se**2, sigma=1."
        )

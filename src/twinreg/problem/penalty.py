"""From the blocks of a prior to the penalty that has the same mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twinreg.common.errors import InputError
from twinreg.problem.priors.blocks import SIGMA, Block, Scales


def penalty_of(slopes: Sequence[Block], intercept: Block | None, scales: Scales) -> Any:
    """−2σ² log p(β | θ) up to a constant, in the data's units.

    It covers the slopes. With a Normal intercept, an L2 covers all the coefficients in their
    order, and an L1 holds the intercept's part in `.intercept`. That part acts on α.
    """
    family, slab, first = slopes[0].family, slopes[0].slab, int(intercept is not None)
    strengths = {block: block.strength(scales) for block in slopes if block.family.proper}
    if any(block.family != family for block in strengths):
        raise InputError(
            "The slopes' priors are of different families, so no single penalty has their mode."
        )
    p, ndim = sum(map(len, slopes)), max((x.ndim for x in strengths.values()), default=1)
    lam, center = np.zeros((p,) * ndim), np.zeros(p)
    for block, strength in strengths.items():
        own = block.columns - first
        lam[np.ix_(own, own) if strength.ndim == 2 else (own,) * ndim] = strength
        center[own] = block.mean
    of_intercept = None
    if intercept is not None and intercept.family.proper:
        of_intercept = intercept.family.penalty(intercept.strength(scales), intercept.mean)
    penalty = family.penalty(lam, center, of_intercept)
    if slab is None:
        return penalty
    lam2 = np.zeros(p)
    lam2[slopes[0].columns - first] = (scales[SIGMA] / slab.at(scales)) ** 2
    return family.with_slab(penalty, lam2)

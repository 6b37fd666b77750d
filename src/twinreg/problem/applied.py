"""A prior as applied: in numbers, for the columns of one design."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import linalg

from twinreg.common.errors import InputError, listing
from twinreg.common.limits import MAX_DENSE_COLUMNS
from twinreg.common.types import Array
from twinreg.problem.priors.coefficients import EVIDENCE, WEAK, Flat, Laplace, Normal, Prior
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.priors.values import in_column_order
from twinreg.problem.stats.sufficient import SufficientStats


@dataclass(frozen=True, eq=False)
class AppliedPrior:
    """β = mean + κ · root · ξ, where κ = τσ if relative and κ = τ otherwise.

    The ξ_j are independent and standard: Normal, or Laplace with density exp(−|ξ|)/2.

    Attributes:
        mean: (p,). Zero for a flat column and for a Laplace prior.
        root: (p,) for a diagonal, where `inf` marks a flat column; or (p, p) and invertible.
        scale: τ, as a number or as its prior.
        has_scale: whether τ is a quantity that the user stated. If not, it is 1.
    """

    family: Literal["flat", "gaussian", "laplace"]
    mean: Array
    root: Array
    scale: float | ScalePrior = 1.0
    relative: bool = False
    has_scale: bool = False

    @property
    def flat(self) -> np.ndarray:
        """Which columns have a flat prior."""
        return np.isinf(self.root) if self.root.ndim == 1 else np.zeros(len(self.root), bool)

    def multiplier(self, sigma: Any, scale: Any) -> Any:
        """κ, given σ and τ."""
        return scale * sigma if self.relative else scale


def apply_prior(
    prior: Prior,
    stats: SufficientStats,
    names: Sequence[str],
    intercept: bool,
    sigma: float | ScalePrior,
) -> AppliedPrior:
    """Resolve names, S_yy and the s_j. An `"evidence"` scale is left at 1, to be found later."""
    p = len(names)
    flat = AppliedPrior("flat", np.zeros(p), np.full(p, np.inf))
    if isinstance(prior, Flat):
        return flat
    if isinstance(prior, Normal) and prior.cov == WEAK:
        return _weak(stats, intercept, sigma) or flat
    if isinstance(prior, Laplace):
        applied = _diagonal("laplace", "The prior's scale", prior.scale, names)
    else:
        mean = in_column_order("The prior's mean", prior.mean, names)
        applied = _normal(prior, names)
        applied = replace(applied, mean=np.where(applied.flat, 0.0, mean))
    if applied.flat.all():
        return flat
    if prior.standardize:
        spreads = column_spreads(stats, names, intercept)
        applied = replace(applied, root=(applied.root.T / spreads).T)
    return replace(applied, relative=prior.relative)


def column_spreads(stats: SufficientStats, names: Sequence[str], intercept: bool) -> Array:
    """The s_j that `standardize=True` divides by. A constant column is refused."""
    spreads = stats.spreads(intercept)
    if not spreads.all():
        constant = listing(names[j] for j in np.flatnonzero(spreads == 0).tolist())
        raise InputError(f"A constant column cannot be standardised: remove {constant}.")
    return spreads


def _normal(prior: Normal, names: Sequence[str]) -> AppliedPrior:
    if prior.sd is not None:
        return _diagonal("gaussian", "The prior's sd", prior.sd, names)
    if prior.var is not None:
        applied = _diagonal("gaussian", "The prior's var", prior.var, names)
        return replace(applied, root=np.sqrt(applied.root), scale=applied.scale**0.5)  # type: ignore[operator]
    cov = in_column_order("The prior's cov", prior.cov, names)
    if not (np.isfinite(cov).all() and (np.diag(cov) > 0).all()):
        raise InputError("The prior's cov must be finite, with a positive diagonal.")
    sd = np.sqrt(np.diag(cov))
    if (np.abs(cov - cov.T) > 1e-8 * np.outer(sd, sd)).any():
        raise InputError("The prior's cov must be symmetric.")
    try:
        root = np.linalg.cholesky((cov + cov.T) / 2)
    except np.linalg.LinAlgError:
        raise InputError("The prior's cov must be positive definite.") from None
    return AppliedPrior("gaussian", np.zeros(len(names)), root)


def _diagonal(family: Any, label: str, width: Any, names: Sequence[str]) -> AppliedPrior:
    mean, ones = np.zeros(len(names)), np.ones(len(names))
    if width == EVIDENCE:
        return AppliedPrior(family, mean, ones, has_scale=True)
    if isinstance(width, ScalePrior) or (isinstance(width, float) and np.isfinite(width)):
        return AppliedPrior(family, mean, ones, width, has_scale=True)
    return AppliedPrior(family, mean, in_column_order(label, width, names))


def _weak(
    stats: SufficientStats, intercept: bool, sigma: float | ScalePrior
) -> AppliedPrior | None:
    """N(0, S_yy (HᵀWH)⁻¹), or None where it has nothing to act on."""
    if stats.p == 0:
        return None
    if stats.p > MAX_DENSE_COLUMNS:
        raise InputError(
            f"Normal.weak() takes at most {MAX_DENSE_COLUMNS:,} columns, not {stats.p:,}: "
            "use Normal.learned()."
        )
    system = stats.system(intercept)
    width = math.sqrt(stats.sums_of_squares(intercept)[-1])
    if not isinstance(sigma, ScalePrior):
        width = math.hypot(width, math.sqrt(stats.n) * sigma)
    elif stats.constant(intercept)[-1]:
        if system.full_rank and sigma.lower_index <= stats.n - stats.p - intercept:
            return None  # The fit is exact, with every slope 0, whatever the prior's width.
        raise InputError(
            "The response is constant, so Normal.weak() has no width. "
            "Give sigma as a number, or state a prior."
        )
    if system.full_rank:
        root = linalg.lapack.dtrtri(system.R)[0]
    else:
        units = stats.units(intercept)
        _, lengths, Vt = np.linalg.svd(system.R / units)
        unseen = np.full(stats.p - system.rank, np.sqrt(stats.n))
        root = Vt.T / np.append(lengths, unseen) / units[:, None]
    return AppliedPrior("gaussian", np.zeros(stats.p), width * root)

"""The prior of group effects: each level's are drawn from N(0, Σ), and Σ has a prior of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from twinreg.common.errors import InputError, is_number, listing, positive
from twinreg.common.types import Array
from twinreg.problem.priors.scales import HalfStudentT, Known, ScalePrior
from twinreg.problem.priors.values import freeze
from twinreg.problem.stats.by_level import LevelSums
from twinreg.problem.stats.sufficient import SufficientStats


class Grouping(NamedTuple):
    """A grouping factor, with the columns whose effects vary by its levels.

    Attributes:
        terms: the positions of the columns of each term. Effects are correlated within a term.
    """

    name: str
    levels: Sequence[str]
    columns: tuple[str, ...]
    terms: tuple[tuple[int, ...], ...]
    has_intercept: bool

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The columns that have a correlation."""
        return [pair for term in self.terms for pair in combinations(term, 2)]

    @property
    def sd_names(self) -> list[str]:
        return [f"sd({column} | {self.name})" for column in self.columns]

    @property
    def cor_names(self) -> list[str]:
        return [f"cor({self.columns[i]}, {self.columns[j]} | {self.name})" for i, j in self.pairs]


@dataclass(frozen=True, eq=False)
class GroupBlock:
    """A level's effects are b = T·diag(s)·Lξ, where ξ ~ N(0, I) and LLᵀ is a correlation matrix.

    diag(s)·L is called the root. It is lower triangular, and zero between terms.

    Attributes:
        shape: T, which is I for a prior that is stated on the columns as written.
        sd_priors: of each s.
        lkj: η in the density det(LLᵀ)^(η − 1) of each term's correlations. None means L = I.
    """

    grouping: Grouping
    shape: Array
    sd_priors: tuple[ScalePrior, ...]
    lkj: float | None

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The columns whose correlation is learned."""
        return [] if self.lkj is None else self.grouping.pairs

    @property
    def dimensions(self) -> tuple[int, int]:
        """The shape of the effects: (levels, columns)."""
        return len(self.grouping.levels), len(self.shape)

    def partial_lkj(self, i: int) -> float:
        """a, where a partial correlation of column i with a later one is Beta(a, a) on (−1, 1).

        Under LKJ(η) for q columns they are independent, and one that is given k earlier columns
        has a = η + (q − 2 − k)/2. That is Lewandowski, Kurowicka and Joe's vine.
        """
        term = next(term for term in self.grouping.terms if i in term)
        return (self.lkj or 1.0) + (len(term) - 2 - term.index(i)) / 2

    @cached_property
    def root_names(self) -> tuple[list[str], dict[tuple[int, int], str]]:
        """Names for the root's sds and partial correlations: the reported ones where T = I."""
        grouping = self.grouping
        as_written = np.allclose(self.shape, np.eye(len(self.shape)), rtol=0, atol=1e-12)
        prefix, firsts = "" if as_written else "standardised_", {term[0] for term in grouping.terms}
        partials = {
            pair: prefix + "partial_" * (pair[0] not in firsts) + name
            for pair, name in zip(self.pairs, grouping.cor_names, strict=False)
        }
        return [prefix + name for name in grouping.sd_names], partials

    @property
    def singular(self) -> bool:
        """Whether a known covariance confines the effects to a subspace."""
        if self.lkj is not None:
            return False
        lengths = np.linalg.norm(self.shape, axis=1, keepdims=True)
        return not lengths.all() or bool(np.linalg.norm(self.shape / lengths, -2) < 1e-7)

    def covariance(self, root: Array) -> Array:
        """Σ for the columns as written, from roots along the last two axes."""
        half = self.shape @ root
        return half @ half.mT

    @np.errstate(invalid="ignore")
    def hyperparameters(self, root: Array) -> dict[str, Array]:
        """The sds and correlations of the effects of the columns as written, by name."""
        cov, grouping = self.covariance(root), self.grouping
        sds = [np.sqrt(cov[..., j, j]) for j in range(len(self.shape))]
        cors = [cov[..., i, j] / (sds[i] * sds[j]) for i, j in grouping.pairs]
        return dict(zip(grouping.sd_names + grouping.cor_names, sds + cors, strict=True))


@dataclass(frozen=True, repr=False)
class GroupPrior:
    """The prior of the covariance of one grouping factor's effects.

    Args:
        sd: a number or a scale prior, or a list with one for each column as written. The default
            is HalfStudentT(3, 2.5 s_y), for the columns centred and scaled to unit spread.
        lkj: η in the density det(C)^(η − 1) of the correlations. 1 is uniform.
        cov: a known covariance, in place of both.
    """

    sd: Any = None
    lkj: float = 1.0
    cov: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "lkj", positive("lkj", self.lkj))
        if self.cov is not None:
            if self.sd is not None or self.lkj != 1:
                raise InputError("GroupPrior takes either cov, or sd and lkj.")
            object.__setattr__(self, "cov", freeze("cov", np.atleast_2d(self.cov), ndim=2))
            _root_of(np.array(self.cov))
        elif isinstance(self.sd, list | tuple) or np.ndim(self.sd):
            object.__setattr__(self, "sd", tuple(map(_checked_sd, self.sd)))
        elif self.sd is not None:
            object.__setattr__(self, "sd", _checked_sd(self.sd))

    def apply(self, grouping: Grouping, sums: LevelSums, stats: SufficientStats) -> GroupBlock:
        q = len(grouping.columns)
        each = self.cov or (self.sd if isinstance(self.sd, tuple) else (self.sd,) * q)
        if len(each) != q:
            raise InputError(
                f"The prior of {grouping.name!r} is for {len(each)} column(s), but the effects of "
                f"{listing(grouping.columns)} vary by it. Give one entry for each."
            )
        if self.cov is not None:
            for i, j in {*combinations(range(q), 2)} - {*grouping.pairs}:
                if self.cov[i][j]:
                    raise InputError(
                        f"The formula leaves {listing([grouping.columns[i], grouping.columns[j]])} "
                        f"uncorrelated within {grouping.name!r}, but cov does not. Use one term."
                    )
            return GroupBlock(grouping, _root_of(np.array(self.cov)), (Known(1.0),) * q, None)
        if self.sd is not None:
            priors = tuple(Known(sd) if isinstance(sd, float) else sd for sd in each)
            return GroupBlock(grouping, np.eye(q), priors, self.lkj)
        shape = _standardising(grouping, sums, stats.total_weight)
        return GroupBlock(grouping, shape, (default_sd_prior(stats, grouping.name),) * q, self.lkj)

    def __repr__(self) -> str:
        given = {name: x for name, x in vars(self).items() if x != getattr(GroupPrior, name)}
        return f"GroupPrior({', '.join(f'{name}={x!r}' for name, x in given.items())})"


def default_sd_prior(stats: SufficientStats, name: str) -> ScalePrior:
    """HalfStudentT(3, 2.5 s_y), with s_y² = S_yy/Σw."""
    if stats.constant(centred=True)[-1]:
        raise InputError(
            f"The response is constant, so the default prior of {name!r} has no width. State one."
        )
    return HalfStudentT(3, 2.5 * math.sqrt(stats.sums_of_squares(True)[-1] / stats.total_weight))


def _standardising(grouping: Grouping, sums: LevelSums, weight: float) -> Array:
    """T, such that the columns of ZT have unit spread, and are centred if they can be.

    Centring would correlate separate terms, so there column j is scaled by √(Σw·(ZᵀWZ)⁻¹_jj).
    """
    moments = sums.moments(sums.basis) / weight
    lengths = np.sqrt(np.diag(moments))
    if not lengths.all() or np.linalg.eigvalsh(moments / np.outer(lengths, lengths))[0] < 1e-12:
        raise InputError(
            f"The columns that vary by {grouping.name!r}, {listing(grouping.columns)}, are "
            "collinear or constant. Remove one."
        )
    if len(grouping.terms) > 1:
        return np.diag(np.sqrt(np.diag(sums.basis @ np.linalg.solve(moments, sums.basis.T))))
    shape = np.eye(len(moments))
    if grouping.has_intercept:
        shape[0, 1:] = sums.basis[0, 1:] - moments[0, 1:]
    return shape / np.sqrt(np.diag(sums.moments(shape)) / weight)


def _checked_sd(sd: Any) -> float | ScalePrior:
    if is_number(sd):
        return positive("GroupPrior's sd", sd)
    if isinstance(sd, ScalePrior) and sd.proper:
        return sd
    raise InputError(
        f"GroupPrior's sd must be a number or a proper prior such as HalfNormal(1), not {sd!r:.60}."
    )


def _root_of(cov: Array) -> Array:
    """T with TTᵀ = cov, which may be singular."""
    square = cov.shape[0] == cov.shape[1] and np.isfinite(cov).all()
    if square and (np.diag(cov) >= 0).all():
        sd = np.where(np.diag(cov) > 0, np.sqrt(np.diag(cov)), math.sqrt(cov.max()) or 1.0)
        values, vectors = np.linalg.eigh(cor := cov / np.outer(sd, sd))
        if np.allclose(cor, cor.T, rtol=0, atol=1e-8) and values[0] > -1e-8:
            return sd[:, None] * vectors * np.sqrt(values.clip(0))
    raise InputError("GroupPrior's cov must be a symmetric, positive semidefinite matrix.")

"""Ridge, the lasso and the elastic net as procedures for any sufficient statistics."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.priors.elastic_net import L1L2
from twinreg.problem.priors.gaussian import L2
from twinreg.problem.priors.laplace import L1
from twinreg.problem.stats.gram import well_conditioned
from twinreg.problem.stats.sufficient import SufficientStats

from .cv_folds import MIN_GRAM_COLUMNS, StatsWithGram
from .elastic_net import ElasticNetPath
from .lasso import LassoPath
from .ridge import RidgePath

type Kind = Literal["ridge", "lasso", "elastic_net"]
type Path = RidgePath | LassoPath | ElasticNetPath


@dataclass(frozen=True)
class Procedure:
    """Minimise RSS + λ(a Σ |s_jβ_j| + b Σ (s_jβ_j)²). Unless `standardize`, s_j = 1.

    Attributes:
        shares: (a, b) for the elastic net. Ridge has (0, 1) and the lasso (1, 0).
    """

    kind: Kind
    intercept: bool
    standardize: bool
    shares: tuple[float, float] | None = None

    @property
    def title(self) -> str:
        return self.kind.replace("_", " ")

    def with_ratio(self, ratio: float | None, stats: SufficientStats) -> Self:
        """The elastic net with the shares r and (1 − r)/2.

        Without a ratio, r acts as ½ would if y and the median column had unit spread.
        """
        if ratio is not None:
            return replace(self, shares=(ratio, (1 - ratio) / 2))
        columns, response = self.column_squares(stats), stats.sums_of_squares(self.intercept)[-1]
        unit = math.sqrt(response / np.median(columns)) if len(columns) and response else 1.0
        return replace(self, shares=(unit / (1 + unit), 0.5 / (1 + unit)))

    def column_squares(self, stats: SufficientStats) -> Array:
        """The sum of squares over s_j², of each column that varies."""
        squares = stats.sums_of_squares(self.intercept)[:-1] / self.spreads(stats) ** 2
        return squares[squares > 0]

    def penalty(self, lam: float) -> L1 | L2 | L1L2:
        """The penalty at this λ."""
        if self.shares is not None:
            return L1L2(lam * self.shares[0], lam * self.shares[1])
        return L1(lam) if self.kind == "lasso" else L2(lam)

    def spreads(self, stats: SufficientStats) -> Array:
        """The s_j, with 1 for a constant column, whose coefficient is 0 in any case."""
        if not self.standardize:
            return np.ones(stats.p)
        spreads = stats.spreads(self.intercept)
        return np.where(spreads > 0, spreads, 1.0)

    def path(self, stats: SufficientStats) -> Path:
        """The slopes as a function of λ."""
        spreads = self.spreads(stats)
        a, b = self.shares or ((1.0, 0.0) if self.kind == "lasso" else (0.0, 1.0))
        if not a:
            system = stats.system(self.intercept)
            return RidgePath(system.R, system.z, b * spreads**2)
        R, z = self.lasso_system(stats)
        if not b:
            return LassoPath(R, z, a * spreads, self.gram(stats, R))
        return ElasticNetPath(R, z, a * spreads, b * spreads**2, self.gram(stats, R))

    def gram(self, stats: SufficientStats, R: Array) -> Array | None:
        """RᵀR, if it is well conditioned and large enough to speed up the lasso."""
        if self.intercept and isinstance(stats, StatsWithGram):
            return stats.gram[:-1, :-1]
        square = len(R) == stats.p >= MIN_GRAM_COLUMNS and stats.n > stats.p
        return R.T @ R if square and well_conditioned(R) else None

    def lasso_system(self, stats: SufficientStats) -> tuple[Array, Array]:
        """R and z, with RSS = ‖z − Rβ‖² + constant. The costly rank test is skipped if possible."""
        if self.intercept and isinstance(stats, StatsWithGram):
            return stats.factor[:-1, :-1], stats.factor[:-1, -1]
        if stats.n > stats.p:
            system = stats.system(self.intercept)
            return system.R, system.z
        root = stats.root(self.intercept)
        if (constant := stats.constant(self.intercept)).any():
            root = np.where(constant, 0.0, root)
        return root[:, :-1], root[:, -1]

    def coefficients(self, stats: SufficientStats, slopes: Array) -> Array:
        """Prepend the intercept ȳ − x̄ᵀβ, if there is one, to the last axis of `slopes`."""
        if not self.intercept:
            return slopes
        intercept = np.asarray(stats.y_mean - slopes @ stats.x_mean)
        return np.concatenate([intercept[..., None], slopes], axis=-1)

    def origin(self, stats: SufficientStats) -> Array:
        """A point (x, y) that every fit to these rows passes through."""
        return (stats.shift + stats.offset) * self.intercept

    def squared_errors(self, train: SufficientStats, slopes: Array, test: SufficientStats) -> Array:
        """Σ w(y − ŷ)² over the test rows, for each row of slopes fitted to the training rows."""
        test_mean = test.shift + test.offset
        if self.intercept:
            test_mean = (test.shift - train.shift) + (test.offset - train.offset)
        root = np.vstack([np.sqrt(test.total_weight) * test_mean, test.factor])
        return np.sum((root[:, -1] - slopes @ root[:, :-1].T) ** 2, axis=1)

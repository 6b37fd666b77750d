"""Ridge and the lasso as procedures that can be applied to any Summary."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from twinreg.analytic.lasso import LassoPath
from twinreg.analytic.pool import LEAST_GRAM_COLUMNS, WellConditioned
from twinreg.analytic.ridge import RidgePath
from twinreg.problem.rows import Array
from twinreg.problem.summarise import MOST_INFLATION, inflation
from twinreg.problem.summary import Summary

type Kind = Literal["ridge", "lasso"]


@dataclass(frozen=True)
class Procedure:
    """Minimise RSS + λ Σ (s_jβ_j)² or RSS + λ Σ |s_jβ_j|. Unless `standardize`, s_j = 1."""

    kind: Kind
    intercept: bool
    standardize: bool

    def spreads(self, summary: Summary) -> Array:
        """The s_j, with 1 for a constant column, whose coefficient is 0 in any case."""
        if not self.standardize:
            return np.ones(summary.p)
        spreads = summary.spreads(self.intercept)
        return np.where(spreads > 0, spreads, 1.0)

    def path(self, summary: Summary) -> RidgePath | LassoPath:
        """The slopes as a function of λ."""
        spreads = self.spreads(summary)
        if self.kind == "lasso":
            return self.lasso_path(summary, spreads)
        system = summary.system(self.intercept)
        return RidgePath(system.R, system.z, spreads**2)

    def lasso_path(self, summary: Summary, weights: Array) -> LassoPath:
        R, z = self.rows_for_lasso(summary)
        if self.intercept and isinstance(summary, WellConditioned):
            return LassoPath(R, z, weights, gram=summary.gram[:-1, :-1])
        square = len(R) == summary.p >= LEAST_GRAM_COLUMNS and summary.n > summary.p
        keeps_digits = square and inflation(R).sum() <= MOST_INFLATION
        return LassoPath(R, z, weights, gram=R.T @ R if keeps_digits else None)

    def rows_for_lasso(self, summary: Summary) -> tuple[Array, Array]:
        """R and z. The search for their rank is skipped where it is known, or the data are wide."""
        if self.intercept and isinstance(summary, WellConditioned):
            return summary.factor[:-1, :-1], summary.factor[:-1, -1]
        if summary.n > summary.p:
            system = summary.system(self.intercept)
            return system.R, system.z
        root = summary.root(self.intercept)
        if (constant := summary.constant(self.intercept)).any():
            root = np.where(constant, 0.0, root)
        return root[:, :-1], root[:, -1]

    def coefficients(self, summary: Summary, slopes: Array) -> Array:
        """The slopes along the last axis, behind the intercept ȳ − x̄ᵀβ if there is one."""
        if not self.intercept:
            return slopes
        level = np.asarray(summary.y_mean - slopes @ summary.x_mean)
        return np.concatenate([level[..., None], slopes], axis=-1)

    def origin(self, summary: Summary) -> Array:
        """A point (x, y) that every fit to these rows passes through."""
        return (summary.shift + summary.offset) * self.intercept

    def squared_errors(self, train: Summary, slopes: Array, test: Summary) -> Array:
        """Σ w(y − ŷ)² over the test rows, for each row of slopes fitted to the training rows."""
        apart = test.shift + test.offset
        if self.intercept:
            apart = (test.shift - train.shift) + (test.offset - train.offset)
        root = np.vstack([np.sqrt(test.total_weight) * apart, test.factor])
        return np.sum((root[:, -1] - slopes @ root[:, :-1].T) ** 2, axis=1)

"""Coordinates for the coefficients with a flat prior.

Given everything else, coefficients with a flat prior are least squares plus Gaussian noise,

    β_flat = T⁻¹(z − Cδ + σu),   u ~ N(0, I),

where T is the triangular factor of their columns and δ parametrises the other coefficients. So the
sampler moves in u, however the columns are scaled or correlated. Every model does this for its
flat intercept; under `Flat()` it is all there is to do.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Block
from twinreg.problem.problem import Problem


@dataclass(frozen=True, eq=False)
class FlatDirections:
    """A problem with its flat coefficients taken out.

    The others are mean + Lδ, where each δ_j has its prior's family and the scale κ. What remains
    of the likelihood is target ~ N(design·δ, σ²), and the residual sum of squares.

    Attributes:
        flat: which coefficients are flat.
        prior: the block of all the others.
        fit, coupling, inverse: T⁻¹z, T⁻¹C and T⁻¹.
    """

    flat: np.ndarray
    prior: Block
    design: Array
    target: Array
    fit: Array
    coupling: Array
    inverse: Array

    @staticmethod
    def of(problem: Problem) -> "FlatDirections":
        flat, prior, (X, y) = problem.flat, problem.merged_prior, problem.compressed_rows()
        f = int(flat.sum())
        Q, T = np.linalg.qr(X[:, flat], mode="complete")
        others = Q.T @ X[:, ~flat]
        z = Q.T @ y - others @ prior.mean
        C, design = prior.shape.loadings(others[:f]), prior.shape.loadings(others[f:])
        inverse = linalg.solve_triangular(T[:f], np.eye(f))
        fit = linalg.solve_triangular(T[:f], z[:f])
        return FlatDirections(flat, prior, design, z[f:], fit, inverse @ C, inverse)

    def coefficients(self, delta: Any, noise: Any, xp: Any) -> Any:
        """β, from δ and σu."""
        parts = [self.prior.mean + self.prior.shape.apply(delta)] if len(self.prior) else []
        if self.flat.any():
            least_squares = self.fit - delta @ self.coupling.T if self.coupling.size else self.fit
            parts.append(least_squares + noise @ self.inverse.T)
        return xp.concatenate(parts, axis=-1)[..., np.argsort(np.argsort(self.flat, kind="stable"))]

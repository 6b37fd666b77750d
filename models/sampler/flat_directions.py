"""Taking the coefficients with a flat prior out of the sampler's way.

Given everything else, coefficients with a flat prior are least squares plus Gaussian noise,

    β_flat = T⁻¹(z − Cδ + σu),   u ~ N(0, I),

where T is the triangular factor of their columns and δ stands for the other coefficients. So the
sampler moves in u, however the columns are scaled or correlated. Every model does this for its
flat intercept; under `Flat()` it is all there is to do.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from twinreg.common.types import Array
from twinreg.problem.priors.coefficients import Flat, Normal
from twinreg.problem.problem import Problem


def summary_rows(problem: Problem) -> tuple[Array, Array]:
    """A few rows (X, y), the intercept's column first, with RSS(β) = ‖y − Xβ‖² + a constant."""
    system, stats = problem.system, problem.stats
    if not problem.has_intercept:
        return system.R, system.z
    weight = np.sqrt(stats.total_weight)
    X = linalg.block_diag(weight, system.R)
    X[0, 1:] = weight * stats.x_mean
    return X, np.append(weight * stats.y_mean, system.z)


def proper_prior(problem: Problem) -> tuple[Array, Array]:
    """The mean and root of the coefficients that are not flat, led by a Normal intercept."""
    prior, intercept = problem.prior, problem.intercept
    mean = prior.mean[~prior.flat]
    root = prior.root if prior.root.ndim == 2 else prior.root[~prior.flat]
    if isinstance(intercept, Normal):
        sd = intercept.sd / prior.scale  # κ holds τ, which is not to reach the intercept.
        mean = np.append(intercept.mean, mean)
        root = linalg.block_diag(sd, root) if root.ndim == 2 else np.append(sd, root)
    return mean, root


@dataclass(frozen=True, eq=False)
class Split:
    """A problem with its flat coefficients taken out.

    The others are mean + root·δ, where each δ_j has the prior's family and the scale κ. What
    remains of the likelihood is target ~ N(design·δ, σ²), and the residual sum of squares.

    Attributes:
        flat: which coefficients are flat, the intercept first.
        root: a vector if it is diagonal.
        base, pull, spread: T⁻¹z, T⁻¹C and T⁻¹.
    """

    flat: np.ndarray
    mean: Array
    root: Array
    design: Array
    target: Array
    base: Array
    pull: Array
    spread: Array

    @staticmethod
    def of(problem: Problem) -> "Split":
        prior, intercept = problem.prior, problem.intercept
        flat = np.append([isinstance(intercept, Flat)] * problem.has_intercept, prior.flat) > 0
        mean, root = proper_prior(problem)

        X, y = summary_rows(problem)
        Q, T = np.linalg.qr(X[:, flat], mode="complete")
        others = Q.T @ X[:, ~flat]
        z = Q.T @ y - others @ mean
        C = others @ root if root.ndim == 2 else others * root
        f = int(flat.sum())
        inverse = linalg.solve_triangular(T[:f], np.eye(f))
        base = linalg.solve_triangular(T[:f], z[:f])
        return Split(flat, mean, root, C[f:], z[f:], base, inverse @ C[:f], inverse)

    def proper(self, delta: Any) -> Any:
        return self.mean + (delta @ self.root.T if self.root.ndim == 2 else delta * self.root)

    def flat_given(self, delta: Any, noise: Any) -> Any:
        """β_flat, from δ and σu."""
        least_squares = self.base - delta @ self.pull.T if self.pull.size else self.base
        return least_squares + noise @ self.spread.T

"""The mode under a Laplace prior, which is the lasso, or with a slab the elastic net."""

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA, Scales

from ..gibbs.reduced import Reduced
from ..penalised.elastic_net import solve_elastic_net


def mode(reduced: Reduced, scales: Scales) -> Array:
    """The posterior mode of β, given a value for each scale."""
    point, sigma, count = reduced.point_at(scales), scales[SIGMA], reduced.n_gaussian
    multipliers = reduced.multipliers(point)
    lam1, lam2 = 2 / multipliers, reduced.slab_precisions(point) / multipliers**2
    # A Gaussian prior is one more row, and no penalty.
    A = np.vstack([np.eye(count, len(lam1)) / multipliers, reduced.A / sigma])
    z, lam1[:count] = np.pad(reduced.z / sigma, (count, 0)), 0.0
    return reduced.coefficients(solve_elastic_net(A, z, lam1, lam2).coef)

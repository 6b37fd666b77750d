"""The Gaussian prior, in PyMC.

    β ~ N(μ, κ²Σ)        y | β ~ N(Hβ, σ²)

The multiplier κ is the scale τ, or τσ for a relative prior. Nothing is solved here: `textbook.py`
adds σ, τ and the likelihood, and NUTS finds the posterior that `analytic/gaussian.py` writes down.
"""

from typing import Any

import pymc as pm

from twinreg.common.types import Array


def prior(name: str, mean: Array, root: Array, kappa: Any, dim: str) -> Any:
    """Add the prior to the current model. `root` is the sds, or a matrix with Σ = root rootᵀ."""
    if root.ndim == 1:
        return pm.Normal(name, mu=mean, sigma=kappa * root, dims=dim)
    # Forming Σ would square the condition number.
    return mean + root @ pm.Normal("delta", mu=0.0, sigma=kappa, dims=dim)

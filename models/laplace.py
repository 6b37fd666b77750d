"""The Laplace prior, in PyMC.

    p(β_j) = exp(−|β_j|/b_j)/2b_j        y | β ~ N(Hβ, σ²)

To a sampler this is one word away from the Gaussian model. To algebra it is not, which is why
`analytic/laplace.py` needs orthants and latent variances.
"""

from typing import Any

import pymc as pm

from twinreg.common.types import Array


def prior(name: str, root: Array, kappa: Any, dim: str) -> Any:
    """Add the prior to the current model, with b = κ · root."""
    return pm.Laplace(name, mu=0.0, b=kappa * root, dims=dim)

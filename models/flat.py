"""The flat prior, in PyMC.

    p(β) = 1        y | β ~ N(Hβ, σ²)

It adds nothing to the log density, so the mode is least squares. It has no draws of its own.
"""

from typing import Any

import pymc as pm


def prior(name: str, dim: str) -> Any:
    """Add the prior to the current model."""
    return pm.Flat(name, dims=dim)

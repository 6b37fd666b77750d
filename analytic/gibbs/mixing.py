"""What the sampler needs of a prior: ξ | v ~ N(0, 1/(1/v + ρ)), with a latent variance v.

Everything is in units of the multiplier, ξ = x/κ. ρ is the precision of the slab, or 0.
"""

from typing import Protocol

import numpy as np

from twinreg.common.compiled import kernel_methods


class Mixing(Protocol):
    """A NamedTuple, whose methods Numba compiles into the sweep.

    The moves given ξ either integrate v out, and then `draw_variance` draws it afresh, or they
    keep v as part of the state.
    """

    @property
    def keeps_variances(self) -> bool:
        """Whether v is part of the state, as it must be if p(ξ) has no closed form."""

    @property
    def log_concave(self) -> bool:
        """Whether p(ξ) is. If not, the posterior may have a mode for each of two like columns."""

    def draw_variance(self, xi: float, v: float, rng: np.random.Generator) -> float:
        """Update v given ξ."""

    def draw_coefficient(
        self, centre: float, width: float, v: float, rho: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Update ξ and v, given that ξ's likelihood is N(centre, width²)."""

    def log_kernel(self, xi: float, v: float, rho: float) -> float:
        """log p(ξ), or log p(ξ, log v) if v is kept, plus `log_normaliser` and a constant."""

    def log_tilt(self, v: float, rho: float) -> float:
        """log p(v | ρ), plus `log_normaliser` and terms without ρ."""

    def log_normaliser(self, rho: float) -> float: ...


kernel_methods(
    Mixing, "draw_variance", "draw_coefficient", "log_kernel", "log_tilt", "log_normaliser"
)

"""The regularised horseshoe prior, which shrinks small effects to nearly 0 and spares large ones.

It is that of Piironen and Vehtari, "Sparsity information and regularization in the horseshoe and
other shrinkage priors".
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NoReturn

import numpy as np

from twinreg.common.errors import InputError, positive
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, Block, Family, Slab
from twinreg.problem.priors.prior import Columns, Prior, finite_width
from twinreg.problem.priors.scales import HalfCauchy, ScalePrior
from twinreg.problem.priors.shapes import Shape
from twinreg.problem.priors.values import in_column_order, show

# The trapezoid rule in log λ is then accurate to about 1e-8.
_STEP = 0.25
# The default slab, in units of the largest slope that the response's spread allows.
_SLAB_FACTOR = 2.0


def no_mode() -> NoReturn:
    raise InputError(
        "The horseshoe has no mode and no penalty, since its density is infinite at 0. "
        "Use the posterior mean or median, or a Laplace prior for exact zeros."
    )


class HorseshoeFamily(Family):
    """ξ | λ ~ N(0, λ²/(1 + ρλ²)), with λ ~ HalfCauchy(1)."""

    name, title, variance, tail_index = "horseshoe", "horseshoe", math.inf, 1.0

    def log_density(self, xi: Array, rho: Any = 0.0) -> Array:
        """With λ integrated out numerically."""
        squares = xi**2
        sizes = np.abs(xi[(xi != 0) & np.isfinite(xi)])
        low, high = np.log([sizes.min(initial=1.0), sizes.max(initial=1.0)])
        total = np.zeros(np.broadcast(xi, rho).shape)
        for lam in np.exp(np.arange(max(low, -200) - 3, min(high, 200) + 20, _STEP)):
            total += np.sqrt(lam**-2 + rho) / (lam + 1 / lam) * np.exp(squares * (-0.5 / lam**2))
        log_density = np.log(total * _STEP * math.sqrt(2 / math.pi**3)) - rho * squares / 2
        return np.where(xi == 0, np.inf, log_density)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...], rho: Any = 0.0) -> Array:
        return rng.standard_normal(size) / np.sqrt(rng.standard_cauchy(size) ** -2 + rho)

    def require_mode(self) -> None:
        no_mode()

    def strength(self, sigma: float, kappa: float, shape: Shape) -> Array:
        no_mode()

    def penalty(self, lam: Array, center: Array, intercept: Any = None) -> Any:
        no_mode()


HORSESHOE = HorseshoeFamily()


@dataclass(frozen=True, repr=False)
class Horseshoe(Prior):
    """β_j ~ N(0, τ²λ̃_j²), with λ̃_j² = c²λ_j²/(c² + τ²λ_j²) and λ_j ~ HalfCauchy(1).

    Attributes:
        scale: τ. A number, one value per column, a dict by column, or a scale prior.
        slab: c, the prior sd of the largest effects, in any of the first three forms. By default
            it is wide enough for any effect that the data could hold.
        relative: multiply τ by σ. The slab stays in the response's units.
        standardize: divide τ and c for column j by that column's standard deviation, s_j.
        nonzero: in place of `scale`, the number of effects expected. See `learned`.
    """

    scale: Any = None
    slab: Any = None
    _: KW_ONLY
    relative: bool = False
    standardize: bool = False
    nonzero: float | None = None

    family = HORSESHOE

    def __post_init__(self) -> None:
        if (self.scale is None) == (self.nonzero is None):
            both = ", but not both" * (self.scale is not None)
            raise InputError(f"Give Horseshoe a scale, or use Horseshoe.learned(nonzero=…){both}.")
        checked: dict[str, Any] = {}
        if self.slab is not None:
            checked["slab"] = finite_width("Horseshoe's slab", self.slab, "the default slab")
        if self.nonzero is None:
            checked["scale"] = finite_width("Horseshoe's scale", self.scale, "Normal(sd=…)", True)
        elif self.relative and self.standardize:
            checked["nonzero"] = positive("nonzero", self.nonzero)
        else:
            raise InputError("nonzero needs a relative, standardised prior: use Horseshoe.learned.")
        self._set_checked(**checked)

    @classmethod
    def learned(cls, nonzero: float = 5, slab: Any = None) -> "Horseshoe":
        """Relative and standardised, with τ ~ HalfCauchy(p₀/((p − p₀)√n)).

        Args:
            nonzero: p₀, a guess at how many of the p slopes are far from 0. At most p − ½ count.
            slab: c for standardised columns, if not the default.
        """
        return cls(slab=slab, relative=True, standardize=True, nonzero=nonzero)

    def penalty(self, sigma: float) -> NoReturn:
        """Refused: the density is infinite at 0."""
        no_mode()

    @property
    def _width(self) -> Any:
        return HalfCauchy(1) if self.scale is None else self.scale

    def apply(self, columns: Columns) -> tuple[list[Block], dict[str, ScalePrior]]:
        blocks, scales = super().apply(columns)
        if self.nonzero is not None and blocks:
            p = len(columns.names)
            expected = min(self.nonzero, p - 0.5)
            scales = {SCALE: HalfCauchy(expected / (p - expected) / math.sqrt(columns.stats.n))}
        return blocks, scales

    def _slab(self, columns: Columns) -> Slab:
        if self.slab is None:
            return Slab(_SLAB_FACTOR * _largest_slopes(columns)[columns.chosen])
        widths = in_column_order("The prior's slab", self.slab, columns.names)
        return Slab(widths / self._units(columns))

    def __repr__(self) -> str:
        if self.nonzero is None:
            return super().__repr__()
        slab = "" if self.slab is None else f", slab={self.slab!r}"
        return f"Horseshoe.learned(nonzero={self.nonzero:g}{slab})"

    def __str__(self) -> str:
        scale, clause = self._width_text()
        if self.nonzero is not None:
            clause = f", τ ~ HalfCauchy for about {self.nonzero:g} nonzero"
        slab = "wide slab"
        if self.slab is not None:
            slab = f"slab {show(self.slab)}{'/sⱼ' * self.standardize}"
        return f"Horseshoe({scale}, {slab}){clause}"


def _largest_slopes(columns: Columns) -> Array:
    """s_y√VIF_j/s_j, beyond which slope j alone would vary the line more than y varies.

    VIF_j is the variance inflation factor: by the pseudo-inverse, and at least 1.
    """
    stats, intercept = columns.stats, columns.intercept
    s_y = math.sqrt(stats.sums_of_squares(intercept)[-1] / stats.n)
    if columns.sigma.known:
        s_y = math.hypot(s_y, columns.sigma.typical)
    elif stats.constant(intercept)[-1]:
        raise InputError(
            "The response is constant, so the horseshoe's default slab has no width. "
            "Give slab or sigma as a number."
        )
    units = stats.units(intercept)
    _, d, Vt = np.linalg.svd(stats.system(intercept).R / units, full_matrices=False)
    inflation = stats.n * np.sum((Vt / d[:, None]) ** 2, axis=0)
    return s_y * np.sqrt(np.maximum(inflation, 1.0)) / units

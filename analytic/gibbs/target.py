"""A `Reduced` problem in the form that the compiled kernels read."""

from typing import NamedTuple

import numpy as np

from twinreg.common.compiled import kernel
from twinreg.common.types import Array

from ..kernels import vectorised
from .mixing import Mixing


class SlowDirections(NamedTuple):
    """Directions in x[members] whose effects on the fitted values are orthogonal.

    Attributes:
        directions: by row. None changes a member by more than its mean absolute value.
        effects: A times each direction.
    """

    members: np.ndarray
    directions: Array
    effects: Array


class Widths(NamedTuple):
    """The prior's widths as functions of a point (log σ, log κ).

    Attributes:
        powers: for each x_j, those of σ and κ in its multiplier.
        inverse_slabs: 1/c_j, where the slab is c_j·σ^slab_power.
    """

    n_gaussian: int
    powers: np.ndarray
    inverse_slabs: Array
    slab_power: int


class Target(NamedTuple):
    """The likelihood, and which moves to make.

    Attributes:
        columns: Aᵀ.
        gram: AᵀA if that is well conditioned, and otherwise empty.
        proportional: whether every prior sd is proportional to κ, given v.
        collapsed_moves: rows of (log σ's step, log κ's step, the slice's width), along one of
            which each sweep moves with x integrated out. If `proportional`, the step is adapted.
        collapsed_variances: whether each sweep updates every v_j with x integrated out.
        rivals: pairs of columns that may explain the same effect.
        passes: how often a sweep makes the moves that need no factorisation.
        pass_chance: the chance that it makes them at all.
        references: by row, for the over-relaxed moves of the scales: one for κ/σ if there are
            `collapsed_moves`, and otherwise one each for σ and κ. With none, they are not made.
        relaxation: α for those moves and for x, where 0 gives independent steps.
    """

    columns: Array
    z: Array
    rss: float
    df: float
    gram: Array
    least_squares: Array
    learn_sigma: bool
    learn_scale: bool
    proportional: bool
    collapsed_moves: Array
    collapsed_variances: bool
    slow_directions: SlowDirections
    rivals: np.ndarray
    passes: int
    pass_chance: float
    references: Array
    relaxation: float


class State(NamedTuple):
    """x, its latent variances, and (log σ, log κ)."""

    x: Array
    v: Array
    point: Array


@kernel(forceinline=True)
def log_multiplier(widths: Widths, j: int, log_sigma: float, log_kappa: float) -> float:
    return widths.powers[j, 0] * log_sigma + widths.powers[j, 1] * log_kappa


@kernel(forceinline=True)
def mixture_scales(widths: Widths, log_sigma: float, log_kappa: float) -> tuple[float, float]:
    """The multiplier of the x_j that are not Gaussian, and g, where ρ_j = (g/c_j)²."""
    log = log_multiplier(widths, -1, log_sigma, log_kappa)
    multiplier = np.exp(log)
    return multiplier, np.exp(log - log_sigma) if widths.slab_power else multiplier


@vectorised
def fill_sds(widths: Widths, v: Array, log_sigma: float, log_kappa: float, sds: Array) -> None:
    """The prior sd of each x_j given v."""
    multiplier, g = mixture_scales(widths, log_sigma, log_kappa)
    for j in range(widths.n_gaussian):
        sds[j] = np.exp(log_multiplier(widths, j, log_sigma, log_kappa))
    for j in range(widths.n_gaussian, len(v)):
        sds[j] = multiplier * np.sqrt(v[j] / (1 + v[j] * (g * widths.inverse_slabs[j]) ** 2))


@vectorised
def log_normalisers(mixing: Mixing, widths: Widths, g: float) -> float:
    """Their sum over the x_j. Neighbours usually have the same ρ."""
    total, last, value = 0.0, 0.0, 0.0
    for j in range(widths.n_gaussian, len(widths.inverse_slabs)):
        if widths.inverse_slabs[j] != last:
            last = widths.inverse_slabs[j]
            value = mixing.log_normaliser((g * last) ** 2)
        total += value
    return total

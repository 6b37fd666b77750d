"""A Reduced problem in the form that the kernels read."""

from typing import NamedTuple

from twinreg.common.types import Array

from .slow_directions import Ridges


class Target(NamedTuple):
    """The likelihood, and which moves to make.

    Attributes:
        columns: Aᵀ.
        gram: AᵀA where that is invertible and keeps its digits, and otherwise empty.
        bracket: the width of the slice on log κ/σ with x integrated out, or 0 to leave it out.
    """

    columns: Array
    z: Array
    rss: float
    rows: float
    gaussians: int
    gram: Array
    least_squares: Array
    learn_sigma: bool
    learn_scale: bool
    bracket: float
    ridges: Ridges

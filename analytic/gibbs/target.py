"""A `Reduced` problem in the form that the compiled kernels read."""

from typing import NamedTuple

from twinreg.common.types import Array

from .slow_directions import SlowDirections


class Target(NamedTuple):
    """The likelihood, and which moves to make.

    Attributes:
        columns: Aᵀ.
        gram: AᵀA if that is well conditioned, and otherwise empty.
        bracket: the width for slice sampling log(κ/σ) with x integrated out, or 0 to skip it.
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
    slow_directions: SlowDirections

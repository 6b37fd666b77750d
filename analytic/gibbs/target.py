"""A `Reduced` problem in the form that the compiled kernels read."""

from typing import NamedTuple

from twinreg.common.types import Array

from .slow_directions import SlowDirections


class Target(NamedTuple):
    """The likelihood, and which moves to make.

    Attributes:
        columns: Aᵀ.
        gram: AᵀA if that is well conditioned, and otherwise empty.
        ratio_slice_width: for slice sampling log(κ/σ) with x integrated out, or 0 to skip that.
    """

    columns: Array
    z: Array
    rss: float
    df: float
    n_gaussian: int
    gram: Array
    least_squares: Array
    learn_sigma: bool
    learn_scale: bool
    ratio_slice_width: float
    slow_directions: SlowDirections

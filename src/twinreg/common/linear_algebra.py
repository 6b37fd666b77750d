"""Linear algebra that several layers share."""

import numpy as np
from scipy import linalg

from twinreg.common.types import Array


def triangular_inverse(R: Array) -> Array:
    """R⁻¹ for an upper triangular R, which may be 0 × 0. Raises LinAlgError if R is singular."""
    if len(R) == 0:  # LAPACK rejects an empty matrix.
        return np.zeros((0, 0))
    inverse, singular = linalg.lapack.dtrtri(R)
    if singular:
        raise linalg.LinAlgError("The triangular matrix has a zero on its diagonal.")
    return inverse

"""Names for plain arrays."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from twinreg.common.types import Array

if TYPE_CHECKING:
    import xarray as xr


def over_coef(values: Array, names: Sequence[str], name: str) -> "xr.DataArray":
    """A copy of a vector over `coef`, or of a matrix over `coef` and `coef_bis`."""
    import xarray as xr

    dims = ("coef", "coef_bis")[: values.ndim]
    return xr.DataArray(np.array(values), dict.fromkeys(dims, np.array(names)), dims, name)

"""Variables that are computed when first read, following xarray's guide to lazy backends."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from twinreg.common.types import Array


class _Deferred(xr.backends.BackendArray):
    def __init__(self, compute: Callable[[], Array], shape: tuple[int, ...]) -> None:
        self.compute, self.shape, self.dtype = compute, shape, np.dtype(float)

    @cached_property
    def values(self) -> Array:
        return self.compute()

    def __getitem__(self, key: Any) -> Array:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: Any) -> Array:
        return np.array(self.values[key])  # A copy, since copies of a tree share `values`.

    def __deepcopy__(self, memo: Any) -> "_Deferred":
        return self


def deferred(sizes: Mapping[str, int], compute: Callable[[], Array]) -> xr.Variable:
    """A variable of floats. `compute` must be picklable, and always give the same values."""
    lazy: Any = indexing.LazilyIndexedArray(_Deferred(compute, tuple(sizes.values())))
    # The guide omits these two wrappers, which let the user assign to the variable. The public
    # way to get them, `xr.open_dataset`, makes a small fit with its DataTree 8% slower.
    return xr.Variable(tuple(sizes), indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy)))

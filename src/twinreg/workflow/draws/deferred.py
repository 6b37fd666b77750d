"""Variables that are computed when first read, following xarray's guide to lazy backends."""

from collections.abc import Callable, Mapping
from functools import cached_property
from types import SimpleNamespace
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


class _Backend(xr.backends.BackendEntrypoint):
    """Opens a Dataset as it stands, so that `open_dataset` adds its caching and copy on write."""

    open_dataset_parameters = ("filename_or_obj", "drop_variables")

    def open_dataset(self, filename_or_obj: Any, *, drop_variables: Any = None) -> xr.Dataset:
        return xr.Dataset(filename_or_obj.variables)


def deferred[K](
    recipes: Mapping[K, tuple[Mapping[str, int], Callable[[], Array]]],
) -> dict[K, xr.Variable]:
    """A variable of floats for each (sizes, compute). `compute` is picklable and repeatable."""
    variables = {
        key: xr.Variable(
            tuple(sizes), indexing.LazilyIndexedArray(_Deferred(compute, (*sizes.values(),)))
        )
        for key, (sizes, compute) in recipes.items()
    }
    source: Any = SimpleNamespace(variables=variables)
    opened = xr.open_dataset(source, engine=_Backend, create_default_indexes=False)
    return {key: opened.variables[key] for key in recipes}

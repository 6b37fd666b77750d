"""Numba kernels, cached on disk wherever there is a folder to write to."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` without the GIL, so that threads can run kernels side by side."""
    if function is None:
        return lambda function: kernel(function, **options)
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # A read-only install and a read-only home leave nowhere to cache.
        return numba.njit(**options)(function)

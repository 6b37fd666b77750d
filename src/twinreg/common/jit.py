"""Compiling the kernels of `compiled`. Only this module imports Numba, which is slow to load."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

import numba
from llvmlite import binding
from numba import extending, types
from numba.core import event

from .progress import busy
from .threads import stop_if_abandoned

# By NUMBA_DISABLE_JIT, under which `numba.njit` gives back the plain function.
DISABLED = bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]
_DEFAULTS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}
_dispatchers: set[Any] = set()


class _NotCachedError(Exception):
    pass


class _Compilation(event.Listener, threading.local):
    """Shows the progress line while a kernel compiles, or stops it if only the cache may serve."""

    cache_only = False

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] in _dispatchers:
            self.line = ExitStack()
            if self.cache_only:
                raise _NotCachedError
            self.line.enter_context(busy("Compiling, which later runs will skip"))
        stop_if_abandoned()  # Ctrl-C reaches only the main thread. Each callee passes here.

    def on_end(self, ended: event.Event) -> None:
        if ended.data["dispatcher"] in _dispatchers:
            self.line.close()


_compilation = _Compilation()
event.register("numba:compile", _compilation)


def dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """`numba.njit` without the GIL, so that threads can run kernels side by side."""
    settings = {"nogil": True, **_DEFAULTS, **options}
    try:
        compiled = numba.njit(cache=True, **settings)(function)
    except RuntimeError:  # A read-only install and a read-only home leave nowhere to cache.
        compiled = numba.njit(**settings)(function)
    _dispatchers.add(compiled)
    return compiled


def is_cached(compiled: Any, arguments: tuple[Any, ...]) -> bool:
    """Load the code for these arguments from the disk, if it is there."""
    _compilation.cache_only = True
    try:
        compiled.compile(tuple(map(numba.typeof, arguments)))
    except _NotCachedError:
        return False
    finally:
        _compilation.cache_only = False
    return True


def declare_function(
    name: Callable[..., Any], function: Callable[..., Any], options: dict[str, Any]
) -> None:
    """Compile `function` wherever a kernel calls `name`."""
    declare = extending.overload(name, jit_options=_DEFAULTS | options, strict=False)
    declare(wraps(function)(lambda *arguments: function))


def declare_method(method: Callable[..., Any]) -> None:
    """Dispatch on the tuple's class. Passing functions instead would defeat Numba's cache."""
    options: Any = {"strict": False, "jit_options": _DEFAULTS}

    @extending.overload_method(types.BaseNamedTuple, method.__name__, **options)
    @wraps(method)  # For the signature.
    def implementation(self: Any, *arguments: Any) -> Any:
        return getattr(self.instance_class, method.__name__)


def declare_routine(routine: Callable[..., None], name: str, address: int, count: int) -> None:
    """Bind it by name, because a kernel that holds an address cannot be cached."""
    binding.add_symbol(f"twinreg_{name}", address)
    external = types.ExternalFunction(f"twinreg_{name}", types.void(*[types.voidptr] * count))
    extending.overload(routine)(lambda *pointers: lambda *pointers: external(*pointers))

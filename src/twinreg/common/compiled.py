"""Kernels: loops that Numba compiles, and that run as plain Python until that is worth the wait.

Loading Numba and its cache takes half a second, and compiling takes up to twenty. A small problem
is solved sooner by the interpreter. Both run the same source, so they agree to rounding.
"""

import ctypes
import importlib
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Any

import numpy as np
from scipy import LowLevelCallable

# About the most that the interpreter takes, for each number in a call's arrays.
SECONDS_PER_NUMBER = 3e-5
# About the time that Numba takes to load a kernel from its cache.
LOADING_SECONDS = 0.3

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# What Numba must be told before it compiles, as names of functions in `jit` and their arguments.
_declarations: list[tuple[str, tuple[Any, ...]]] = []
_declaring = threading.Lock()


class _Thread(threading.local):
    interpreting = False


class _Clock:
    """The seconds spent interpreting. With a file, they add up from one process to the next."""

    def __init__(self, file: Path | None = None) -> None:
        self._file, self.seconds = file, 0.0
        with suppress(OSError, ValueError):
            self.seconds = float(file.read_text()) if file else 0.0

    def add(self, seconds: float) -> None:
        self.seconds += seconds
        if self._file:
            with suppress(OSError):
                self._file.write_text(str(self.seconds))


_thread, _process_clock = _Thread(), _Clock()


def kernel(
    function: Callable[..., Any] | None = None, patience: float = 0.0, **options: Any
) -> Any:
    """Mark a function for `numba.njit` with these options. It must also be valid Python.

    Calls are interpreted so long as that will take under `LOADING_SECONDS` in all in this process.

    Args:
        patience: for a kernel that is slow to compile. It uses cached code if there is any, and
            otherwise calls are interpreted for up to this many seconds, counted over all processes.
            So a script that is run often ends up with cached code.
    """
    if function is None:
        return partial(kernel, patience=patience, **options)
    choice = Kernel(function, patience, options)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return function(*arguments) if _thread.interpreting else choice.run(arguments)

    _declarations.append(("declare_function", (call, function, options)))
    return call


@dataclass(eq=False)
class Kernel:
    """Chooses, for each call from Python, between the interpreter and compiled code."""

    function: Callable[..., Any]
    patience: float
    options: dict[str, Any]
    _dispatcher: Any = None

    def run(self, arguments: tuple[Any, ...]) -> Any:
        if not self._worth_interpreting(arguments):
            return self._compiled()(*arguments)
        clock, start = self._clock, time.thread_time()
        result = _interpret(self.function, arguments)
        clock.add(time.thread_time() - start)
        return result

    def _worth_interpreting(self, arguments: tuple[Any, ...]) -> bool:
        if self._dispatcher and self._dispatcher.signatures:
            return False
        quick = self._clock.seconds + _seconds(arguments) <= (self.patience or LOADING_SECONDS)
        if (quick and not self.patience) or _jit().DISABLED:
            return True
        return quick and not _jit().is_cached(self._compiled(), arguments)

    @cached_property
    def _clock(self) -> _Clock:
        if not self.patience or _jit().DISABLED:
            return _process_clock
        folder = self._compiled().stats.cache_path
        name = f"{self.function.__module__}.{self.function.__name__}.seconds"
        return _Clock(Path(folder, name) if folder else None)

    def _compiled(self) -> Any:
        if self._dispatcher is None or _declarations:
            jit = _jit()
            with _declaring:
                self._dispatcher = self._dispatcher or jit.dispatcher(self.function, self.options)
        return self._dispatcher


def kernel_methods(protocol: type, *names: str) -> None:
    """Let kernels call these methods of any NamedTuple that follows the protocol."""
    _declarations.extend(("declare_method", (getattr(protocol, name),)) for name in names)


def fortran_routine(library: str, name: str, count: int) -> Callable[..., None]:
    """SciPy's "blas" or "lapack" routine, which takes `count` pointers, such as `array.ctypes`.

    Kernels can call it. Unlike SciPy's own wrapper, it releases the GIL.
    """
    module = importlib.import_module(f"scipy.linalg.cython_{library}")
    exported = LowLevelCallable.from_cython(module, name)
    address = _capsule_pointer(exported.function, exported.signature.encode())
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(address)

    def routine(*pointers: Any) -> None:
        function(*pointers)

    _declarations.append(("declare_routine", (routine, name, address, count)))
    return routine


def _jit() -> Any:
    """The module that uses Numba, once it knows of every kernel so far."""
    jit = importlib.import_module("twinreg.common.jit")
    with _declaring:
        while _declarations:
            name, arguments = _declarations[0]
            getattr(jit, name)(*arguments)
            del _declarations[0]
    return jit


def _seconds(argument: Any) -> float:
    if isinstance(argument, tuple):
        return sum(map(_seconds, argument))
    return SECONDS_PER_NUMBER * np.size(argument)


def _interpret(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        _thread.interpreting = True
        with np.errstate(all="ignore"):  # Compiled code overflows and divides by 0 silently.
            return function(*arguments)
    finally:
        _thread.interpreting = False

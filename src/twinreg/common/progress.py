"""A progress bar that appears only when work turns out to be long."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE_SECONDS = 1.0

_display: "Progress | None" = None
_display_lock = threading.Lock()


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Gives `advance(amount)`. A transient bar shows on a terminal's stderr or in a notebook."""
    start, done, lock = time.monotonic(), 0.0, threading.Lock()
    show: Callable[[float], None] | None = None

    with ExitStack() as stack:

        def advance(amount: float) -> None:
            nonlocal done, show
            with lock:
                done += amount
                if show is None and time.monotonic() - start > PATIENCE_SECONDS:
                    show = stack.enter_context(_bar(label, total))
                if show is not None:
                    show(done)

        try:
            yield advance
        except SystemError as error:  # Numba reports a Ctrl-C during a kernel this way.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            raise cause if isinstance(cause, KeyboardInterrupt) else error from None


@contextmanager
def busy(label: str) -> Iterator[None]:
    """The same bar, for work that cannot say how far it has come."""
    with progress(label) as advance:
        timer = threading.Timer(1.1 * PATIENCE_SECONDS, advance, [0])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


@contextmanager
def _bar(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """One line of the display, which stays up while it has any."""
    global _display
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with _display_lock:
        if _display is None:
            console = Console(stderr=True)
            hidden = not (console.is_terminal or console.is_jupyter)
            _display = Progress(
                console=console, transient=True, disable=hidden, redirect_stdout=False
            )
            _display.start()
        display = _display
        task = display.add_task(escape(label), total=total)
    try:
        yield lambda done: display.update(task, completed=done)
    finally:
        with _display_lock:
            display.remove_task(task)
            if not display.tasks:
                _display = None
                display.stop()

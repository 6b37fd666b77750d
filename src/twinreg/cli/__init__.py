"""The command line. Commands import the library when they run, so that --help is quick."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from twinreg.cli import choosing, example, fitting
from twinreg.common.errors import InputError, TwinregWarning, one_line

app = App(
    name="twinreg",
    help="Bayesian linear regression, solved exactly and proven against PyMC.",
    version=lambda: version("twinreg"),
    default_parameter=Parameter(negative=()),
    result_action="return_int_as_exit_code_else_zero",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: list[Any] = [
    *(fitting.fit, fitting.predict, fitting.update),
    *(choosing.cv, choosing.compare, example.example),
]
for order, command in enumerate(_COMMANDS):
    app.command(command, sort_key=order)


def _say(kind: str, message: Any) -> None:
    print(f"{kind}: {one_line(str(message)).strip()}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """0 for success, 1 if the twins do not agree, 2 for bad input and 130 for Ctrl-C."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", TwinregWarning)
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            return int(app(arguments, exit_on_error=False, print_error=False))
        except InputError as error:
            _say("error", error)
            return 2
        except CycloptsError as error:
            _say("error", f"{error} See --help.")
            return 2
        except KeyboardInterrupt:
            return 130
        except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141

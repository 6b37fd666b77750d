"""Refusals under a cap on memory and time, and Ctrl-C: `python -m verification.limits`.

Times are CPU seconds. This needs a POSIX system.
"""

import argparse
import itertools
import resource
import signal
import time
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

import twinreg as tr

MAX_BYTES, MAX_SECONDS = 4 << 30, 60


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape)


@cache
def _wide() -> tr.Posterior:
    return tr.Regression(_noise(4, 12_001), _noise(4), prior=tr.Normal(sd=1), sigma=1).solve()


def _formula(terms: str) -> tr.Regression:
    return tr.Regression(f"y ~ {terms}", pd.DataFrame({"x": np.arange(20_000.0), "y": 1.0}))


def _unallocated(n: int, p: int) -> tr.Regression:
    return tr.Regression(np.broadcast_to(1.0, (n, p)), np.ones(n))


# For each limit, the figure that its refusal names, and something past it.
LIMITS: dict[str, tuple[str, Callable[[], object]]] = {
    "columns": ("200,000", lambda: _unallocated(3, 200_001)),
    "rows and columns": ("12,000", lambda: _unallocated(50_000, 50_000)),
    "cov": ("12,000", lambda: _wide().cov),
    "weak": ("12,000", lambda: tr.Regression(_noise(4, 12_001), _noise(4), prior=tr.Normal.weak())),
    "twin check": ("3,000", lambda: tr.agree(_wide(), _wide().to_datatree(draws=4, chains=2))),
    "draws": ("1,000,000,000", lambda: _wide().to_datatree(draws=100_000)),
    "levels": ("10,000", lambda: _formula("C(x)")),
    "characters": ("1,000,000", lambda: _formula("x + " * 250_000 + "x")),
    "depth": ("50", lambda: _formula("(" * 51 + "x" + ")" * 51)),
    "interaction": ("10", lambda: _formula(":".join(f"I(x + {j})" for j in range(11)))),
    "degree": ("100", lambda: _formula("polynomial(x, degree=101)")),
    "knots": ("1,000", lambda: _formula("bs(x, df=1001)")),
    "large values": ("1e+120", lambda: tr.Regression(_noise(9, 2) * 1e200, _noise(9))),
    "small values": ("1e-120", lambda: tr.Regression(_noise(9, 2) * 1e-200, _noise(9))),
    "orders of magnitude": ("120", lambda: tr.Regression(_noise(9, 2), _noise(9), sigma=1e200)),
}


def refusals() -> None:
    """Exits with an error unless each is an InputError that names its limit."""
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS))
    for name, (figure, exceed) in LIMITS.items():
        start, message = time.process_time(), "not refused"
        try:
            exceed()
        except tr.InputError as error:
            message = str(error)
        if figure not in message:
            raise SystemExit(f"{name}: {message}")
        print(f"{name}: {time.process_time() - start:.2f} s. {message}")


def _stream(size: int) -> object:
    chunk = pd.DataFrame(_noise(20_000, 20)).add_prefix("x")
    return tr.Regression("x0 ~ .", itertools.repeat(chunk, size**2))


def _gibbs(size: int) -> object:
    model = tr.Regression(
        _noise(size // 2, 5 * size), _noise(size // 2), prior=tr.Laplace.learned()
    )
    return model.solve().mean


def _folds(size: int) -> object:
    return tr.cross_validate(_noise(2 * size, size), _noise(2 * size), "lasso", cv="loo")


def _left_out(size: int) -> object:
    priors = {"prior": tr.Normal(sd=tr.HalfCauchy(1)), "sigma": tr.HalfNormal(1)}
    return tr.Regression(_noise(500 * size, 2), _noise(500 * size), **priors).solve().loo()


LONG_WORK = {"stream": _stream, "Gibbs": _gibbs, "lasso folds": _folds, "loo": _left_out}


def interruptions() -> None:
    """Ctrl-C's own handler runs after one second's work. A small run first does the compiling."""
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    for name, work in LONG_WORK.items():
        work(8)
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, 1.0)
        try:
            work(400)
        except KeyboardInterrupt:
            print(f"{name}: stopped {time.process_time() - start - 1:.2f} s after Ctrl-C")
        else:
            raise SystemExit(f"{name} was not interrupted")


def main() -> None:
    parts = {"interruptions": interruptions, "refusals": refusals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()

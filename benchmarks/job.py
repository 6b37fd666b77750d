"""What a comparison consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Timed:
    """An answer from a contender that keeps its own clock, such as one that runs in R."""

    answer: Any
    seconds: float
    peak_mb: float | None = None


@dataclass(frozen=True)
class Contender:
    """One way to do a job. It runs in a process of its own: once cold, then again warm.

    Attributes:
        run: from the job's data to a small, picklable answer. It does its own imports.
        slow: left out unless the benchmark is given `--slow`.
    """

    name: str
    run: Callable[[Any], Any]
    slow: bool = False


@dataclass(frozen=True)
class Job:
    """twinreg and its peers on the same data.

    Attributes:
        key: a short name for the command line.
        data: makes the seeded input. It is not timed.
        target: the least ratio that we aim for, against the fastest peer.
        agree: whether our answer and a peer's agree, or None if the peer's is too rough to tell.
        work: how much an answer is worth, such as its effective sample size, if not 1.
    """

    key: str
    title: str
    data: Callable[[], Any]
    ours: Contender
    peers: tuple[Contender, ...]
    target: float
    agree: Callable[[Any, Any], bool | None]
    work: Callable[[Any], float] | None = None

"""Running independent pieces of work on all cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, which the controller must see.
from threadpoolctl import ThreadpoolController

_cores_in_use = threading.Lock()
_worker = threading.local()


def cores() -> int:
    """How many threads may run: no more than the cores, BLAS's threads or OMP_NUM_THREADS.

    `threadpool_limits` and joblib's workers state their limits through the last two.
    """
    limits = [pool["num_threads"] for pool in _blas().info()]
    limits.append(
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    limits.append(int(outermost) if outermost.isdecimal() else None)
    return min(filter(None, limits), default=1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def all_cores() -> Iterator[int]:
    """Claim the cores, with BLAS on one thread each. Gives 1 if they are already claimed."""
    if not _cores_in_use.acquire(blocking=False):
        yield 1
        return
    try:
        allowed = cores()  # Before BLAS is limited, which would count as the user's limit.
        with _blas().limit(limits=1):
            yield allowed
    finally:
        _cores_in_use.release()


def in_parallel[T, U](work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """[work(item) for item in items], on threads."""
    items = list(items)
    if len(items) < 2:
        return [work(item) for item in items]
    with all_cores() as workers:
        if workers == 1:
            return [work(item) for item in items]
        abandoned = threading.Event()
        pool = ThreadPoolExecutor(
            workers, initializer=setattr, initargs=(_worker, "abandoned", abandoned)
        )
        try:
            return list(pool.map(work, items))
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """Raise if `in_parallel` was interrupted. Long tasks call this often, so Ctrl-C is prompt."""
    if (abandoned := getattr(_worker, "abandoned", None)) is not None and abandoned.is_set():
        raise CancelledError


def in_pipeline[T, U](work: Callable[[T], U], items: Iterable[T]) -> Generator[U]:
    """map(work, items), with the work on other threads while this one makes the next item."""
    with all_cores() as workers, ThreadPoolExecutor(workers) as pool:
        running: deque[Future[U]] = deque()
        for future in _submitted(pool, work, items):
            running.append(future)
            if len(running) >= workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _submitted[T, U](
    pool: ThreadPoolExecutor, work: Callable[[T], U], items: Iterable[T]
) -> Iterator[Future[U]]:
    """An error in making an item waits its turn, so that an earlier item's error comes first."""
    try:
        for item in items:
            yield pool.submit(work, item)
    except Exception as error:
        failed: Future[U] = Future()
        failed.set_exception(error)
        yield failed

"""Timing one contender in a fresh process."""

import importlib
import multiprocessing
import pkgutil
import resource
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from benchmarks import jobs
from benchmarks.job import Job, Timed

WARM_SECONDS, MAX_WARM_RUNS = 3.0, 15


@dataclass(frozen=True)
class Measurement:
    """`cold` is the first call, imports included, and `warm` the fastest of the later ones."""

    answer: Any
    cold: float
    warm: float
    peak_mb: float


def all_jobs() -> dict[str, Job]:
    names = [module.name for module in pkgutil.iter_modules(jobs.__path__)]
    ordered = sorted(names, key=lambda name: (name != "posterior", name))
    modules = [importlib.import_module(f"benchmarks.jobs.{name}") for name in ordered]
    return {job.key: job for module in modules for job in getattr(module, "JOBS", ())}


def measure(key: str, contender: int) -> Measurement:
    """Contender 0 is ours, and the peers follow."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_here, key, contender).result()


def _measure_here(key: str, contender: int) -> Measurement:
    warnings.simplefilter("ignore")
    job = all_jobs()[key]
    run, data = (job.ours, *job.peers)[contender].run, job.data()

    def timed() -> Timed:
        start = time.perf_counter()
        answer = run(data)
        return answer if isinstance(answer, Timed) else Timed(answer, time.perf_counter() - start)

    cold, warm = timed(), [timed()]
    while sum(run.seconds for run in warm) < WARM_SECONDS and len(warm) < MAX_WARM_RUNS:
        warm.append(timed())
    best = min(warm, key=lambda run: run.seconds)
    return Measurement(best.answer, cold.seconds, best.seconds, best.peak_mb or peak_mb())


def peak_mb(who: int = resource.RUSAGE_SELF) -> float:
    return resource.getrusage(who).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def process(*arguments: Any) -> Timed:
    """Run a program. The answer is what it prints."""
    start = time.perf_counter()
    output = subprocess.run(arguments, capture_output=True, check=True, text=True).stdout
    seconds = time.perf_counter() - start
    return Timed(output, seconds, peak_mb(resource.RUSAGE_CHILDREN))

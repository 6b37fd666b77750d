"""Running NUTS, by nutpie, on either form of the model."""

import threading
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import nutpie
import pyarrow as pa

from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import all_cores
from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from ..textbook import in_coordinates, require_noise, row_data, textbook_model
from . import gaussian_form as fast_gaussian
from . import laplace_form as fast_laplace
from .coordinates import Coordinates, Point

TUNE = 400
# ArviZ's name for each of nutpie's statistics.
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "acceptance_rate": "mean_tree_accept",
    "step_size": "step_size",
    "tree_depth": "depth",
    "n_steps": "n_steps",
    "reached_max_treedepth": "maxdepth_reached",
}
_compiled: dict[tuple[str, int], Any] = {}
_compiling = threading.Lock()


@dataclass(frozen=True)
class Settings:
    draws: int
    chains: int
    tune: int
    seed: int


@dataclass(frozen=True, eq=False)
class Run:
    """The draws, chain after chain along the first axis, and statistics as (chain, draw)."""

    points: Point
    statistics: dict[str, np.ndarray]


def fast_form(problem: Problem) -> ModuleType:
    """The module for the proper part of the prior. Under `Flat()` that is at most an intercept."""
    require_noise(problem)
    return fast_laplace if problem.prior.family == "laplace" else fast_gaussian


def sample_summary(problem: Problem, settings: Settings) -> Run:
    """The fast form. It is compiled once for each family and each of a few sizes."""
    family = fast_form(problem)
    coordinates = family.coordinates(problem)
    data, size = family.fast_data(problem, coordinates), _padded(coordinates.size)
    with _compiling:
        if (key := (family.__name__, size)) not in _compiled:
            # PyTensor would take an axis of length 1 for a fact about every later problem.
            generic = {
                name: np.ones((2,) * value.ndim) if value.ndim and name != "numbers" else value
                for name, value in data.items()
            }
            _compiled[key] = nutpie.compile_pymc_model(family.fast_model(generic, size))
    u, statistics = _run(_compiled[key].with_data(**data), coordinates, settings)
    return Run(coordinates.point(family.unrotate(coordinates, u)), statistics)


def sample_textbook(problem: Problem, rows: Rows, settings: Settings) -> Run:
    """The textbook model, whose every gradient reads every row."""
    coordinates = fast_form(problem).coordinates(problem)
    model = in_coordinates(textbook_model(problem, row_data(problem, rows)), problem, coordinates)
    with _compiling:
        compiled = nutpie.compile_pymc_model(model)
    u, statistics = _run(compiled, coordinates, settings)
    return Run(coordinates.point(u), statistics)


def _padded(size: int) -> int:
    """nutpie compiles for one number of coordinates. Spare ones are N(0, 1), and cost little."""
    return next((room for room in (16, 64) if size <= room), -(-size // 256) * 256)


def _run(
    compiled: Any, coordinates: Coordinates, settings: Settings
) -> tuple[Array, dict[str, np.ndarray]]:
    # With only a few rows, the density of log σ has a steep side, which needs shorter steps.
    lopsided = coordinates.frame.first.sigma_step > 0.25
    finished = [0]

    def note(chains: list[Any]) -> None:
        finished[0] = sum(chain.finished_draws for chain in chains)

    total = settings.chains * (settings.tune + settings.draws)
    with all_cores() as cores, progress("Sampling", total) as advance:
        # A blocking call would swallow Ctrl-C, and return chains that were cut short.
        sampler = nutpie.sample(
            compiled,
            draws=settings.draws,
            tune=settings.tune,
            chains=settings.chains,
            cores=min(cores, settings.chains),
            seed=int(np.random.SeedSequence(settings.seed).generate_state(1)[0]),
            target_accept=0.9 if lopsided else 0.8,
            blocking=False,
            progress_bar=False,
            progress_callback=note,
            return_raw_trace=True,
        )
        trace, shown = None, 0
        while trace is None:
            try:
                trace = sampler.wait(timeout=0.2)
            except TimeoutError:
                advance(-shown + (shown := finished[0]))
            except KeyboardInterrupt:
                sampler.cancel()
                raise
    draws, statistics = (
        pa.Table.from_batches([pa.record_batch(chain).slice(settings.tune) for chain in chains])
        for chains in trace.get_arrow_trace()
    )
    u = draws["u"].combine_chunks().flatten().to_numpy().reshape(len(draws), -1)
    return u, {
        name: statistics[column].to_numpy().reshape(settings.chains, settings.draws)
        for name, column in _STATISTICS.items()
    }

"""Running NUTS, by nutpie, on either form of the model."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
from nutpie.compiled_pyfunc import from_pyfunc
from pytensor.graph import graph_replace

from twinreg.common.progress import busy, progress
from twinreg.common.threads import all_cores
from twinreg.common.types import Array
from twinreg.problem.problem import Problem

from .coordinates import AnyCoordinates, Point
from .likelihood import Inputs

type WithGradient = Callable[[Array], tuple[float, Array]]

TUNE = 400
# The step of a finite difference, in coordinates whose posterior sd is about 1.
_DIFFERENCE = 1e-3
# Beyond this many coordinates, chains on all cores gain more than nutpie's compiling costs.
_MAX_SIZE_THROUGH_PYTHON = 64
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
_compiled: dict[tuple[Any, int, bool], Any] = {}
_compiling = threading.Lock()


@dataclass(frozen=True)
class Settings:
    """`once` is for a run that is unlikely to be repeated, where compiling costs the most."""

    draws: int
    chains: int
    tune: int
    seed: int
    once: bool = False


@dataclass(frozen=True, eq=False)
class Run:
    """The draws, chain after chain along the first axis, and statistics as (chain, draw).

    Attributes:
        with_effects: gives the draws at some positions, with the group effects that `points` lacks.
    """

    points: Point
    statistics: dict[str, np.ndarray]
    with_effects: Callable[[np.ndarray], Point] | None = None


def sample_fast_form(problem: Problem, form: ModuleType, settings: Settings) -> Run:
    """`form` is a module such as `gaussian_form`, or a `LatentForm`. Each size is compiled once."""
    coordinates = form.coordinates(problem)
    data, size = form.fast_data(problem, coordinates), _padded(coordinates.size)
    through_python = settings.once and size <= _MAX_SIZE_THROUGH_PYTHON
    with _compiling:
        if (key := (form, size, through_python)) not in _compiled:
            # PyTensor would compile an axis of length 1 as always having that length.
            generic = {
                name: np.ones((2,) * value.ndim) if value.ndim and name != "numbers" else value
                for name, value in data.items()
            }
            model = form.fast_model(generic, size)
            _compiled[key] = _gradient(model, data) if through_python else _compile(model)
    if through_python:
        u, statistics = _run_through_python(_compiled[key](data), size, coordinates, settings)
    else:
        u, statistics = _run(_compiled[key].with_data(**data), coordinates, settings)
    return Run(coordinates.point(form.unrotate(coordinates, u)), statistics)


def sample_model(model: pm.Model, coordinates: AnyCoordinates, settings: Settings) -> Run:
    """Sample any model whose one free variable, `u`, is in these coordinates."""
    u, statistics = draw_from_model(model, coordinates, settings)
    return Run(coordinates.point(u), statistics)


def draw_from_model(
    model: pm.Model, coordinates: AnyCoordinates, settings: Settings
) -> tuple[Array, dict[str, np.ndarray]]:
    """The draws of `u` themselves, and the sampler's statistics."""
    with _compiling:
        compiled = _compile(model)
    return _run(compiled, coordinates, settings)


def draw_from_density(
    log_density: Callable[[Array], Array],
    size: int,
    coordinates: AnyCoordinates,
    settings: Settings,
) -> tuple[Array, dict[str, np.ndarray]]:
    """The same for a NumPy function of rows of `size` coordinates, with nothing to compile.

    Its gradient is by finite differences. The leapfrog is reversible and keeps volume under any
    force, so their error costs a little acceptance and leaves no bias.
    """
    steps = _DIFFERENCE * np.eye(size + 1, size, -1)

    def with_gradient(u: Array) -> tuple[float, Array]:
        values = log_density(u + steps)
        return float(values[0]), (values[1:] - values[0]) / _DIFFERENCE

    return _run_through_python(with_gradient, size, coordinates, settings)


def _gradient(model: pm.Model, names: Iterable[str]) -> Callable[[Inputs], WithGradient]:
    """From values for the model's named data, to its log density and gradient.

    PyTensor keeps this code on disk. nutpie's wrapper for it takes seconds in every new process.
    """
    (u,), inputs = model.value_vars, {model[name]: model[name].type() for name in names}
    log_density = graph_replace(model.logp(), inputs, strict=False)
    outputs: Any = [log_density, pytensor.grad(log_density, u)]
    lock = threading.Lock()
    with busy("Compiling"):
        function = pytensor.function(
            [u, *inputs.values()], outputs, mode="NUMBA", on_unused_input="ignore", trust_input=True
        )

    def given(data: Inputs) -> WithGradient:
        values = [np.array(data[x.name], x.dtype, order="C") for x in inputs]

        def with_gradient(u: Array) -> tuple[float, Array]:
            with lock:  # The function stores its inputs.
                return tuple(function(u, *values))

        with busy("Compiling"):  # Numba waits for the first call.
            with_gradient(np.zeros(u.type.shape))
        return with_gradient

    return given


def _run_through_python(
    with_gradient: WithGradient, size: int, coordinates: AnyCoordinates, settings: Settings
) -> tuple[Array, dict[str, np.ndarray]]:
    model = from_pyfunc(
        size,
        lambda: with_gradient,
        lambda *_: lambda u: {"u": u.copy()},
        [np.dtype(float)],
        [(size,)],
        ["u"],
        # As near the origin as PyMC's jitter, so that chains start in the mode that is there.
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
    )
    return _run(model, coordinates, settings, threads=False)


def _compile(model: pm.Model) -> Any:
    with busy("Compiling"):
        return nutpie.compile_pymc_model(model)


def _padded(size: int) -> int:
    """The size to compile for, so that models are reused. Extra coordinates are N(0, 1)."""
    return next((padded for padded in (16, 64) if size <= padded), -(-size // 256) * 256)


def _run(
    compiled: Any, coordinates: AnyCoordinates, settings: Settings, threads: bool = True
) -> tuple[Array, dict[str, np.ndarray]]:
    finished = [0]

    def on_progress(chains: list[Any]) -> None:
        finished[0] = sum(chain.finished_draws for chain in chains)

    total = settings.chains * (settings.tune + settings.draws)
    with all_cores() as cores, progress("Sampling", total) as advance:
        # A blocking call would swallow Ctrl-C, and return chains that were cut short.
        sampler = nutpie.sample(
            compiled,
            draws=settings.draws,
            tune=settings.tune,
            chains=settings.chains,
            cores=min(cores, settings.chains) if threads else 1,
            seed=int(np.random.SeedSequence(settings.seed).generate_state(1)[0]),
            target_accept=coordinates.target_accept,
            blocking=False,
            progress_bar=False,
            progress_callback=on_progress,
            save_warmup=False,
        )
        trace, shown = None, 0
        while trace is None:
            try:
                trace = sampler.wait(timeout=0.2)
            except TimeoutError:
                before, shown = shown, finished[0]
                advance(shown - before)
            except KeyboardInterrupt:
                sampler.cancel()
                raise
    u = trace["posterior"]["u"].to_numpy()
    statistics = {name: trace["sample_stats"][key].to_numpy() for name, key in _STATISTICS.items()}
    return u.reshape(-1, u.shape[-1]), statistics

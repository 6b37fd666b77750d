"""Sampling a multilevel model, its mode, and the check of its density on the raw rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
from pymc.model.transform.conditioning import remove_value_transforms

from twinreg.common.errors import InputError
from twinreg.common.progress import busy, progress
from twinreg.common.rows import Rows
from twinreg.common.types import Array
from twinreg.problem.hyperpriors import unknown_hyperparameters
from twinreg.problem.noise.ar1 import Autocorrelation
from twinreg.problem.problem import Problem

from .. import groups
from ..log_density import in_coordinates
from ..rows_check import gap_on_rows
from ..sampler import nuts
from ..sampler.coordinates import Point
from .coordinates import CollapsedCoordinates

_BATCH_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class Sampled:
    """NUTS's draws of the first coordinates. The others are N(0, I), and drawn when needed."""

    coordinates: CollapsedCoordinates
    u: Array
    seed: int

    def points(self, which: np.ndarray, effects: bool = True) -> Point:
        """Each draw has its own stream, so that it is the same whenever it is asked for."""
        missing, parts = self.coordinates.size - self.u.shape[1], []
        size = 1 + _BATCH_CELLS // self.coordinates.gram.cells
        with progress("Drawing given the hyperparameters", len(which)) as advance:
            for some in np.split(which, range(size, len(which), size)):
                streams = (np.random.default_rng([self.seed, 2, i]) for i in some)
                z = np.array([rng.standard_normal(missing) for rng in streams])
                point = self.coordinates.point(np.hstack([self.u[some], z]))
                point = point._replace(correction=point.correction + np.sum(z**2, axis=1) / 2)
                parts.append(point if effects else point._replace(effects={}))
                advance(len(some))
        return Point.join(parts)


def sample(problem: Problem, settings: nuts.Settings, rows: Rows | None) -> nuts.Run:
    """NUTS on every variable of the textbook model of these rows, or without them on θ alone."""
    groups.require_density(problem)
    with busy("Finding the mode"):
        coordinates = CollapsedCoordinates(problem)
    if rows is None:
        size = max(len(coordinates.unknown), 1)  # With θ known, NUTS moves one coefficient.
        u, statistics = nuts.draw_from_density(coordinates.log_density, size, coordinates, settings)
    else:
        model = in_coordinates(remove_value_transforms(groups.model(problem, rows)), coordinates)
        u, statistics = nuts.draw_from_model(model, coordinates, settings)
    sampled = Sampled(coordinates, u, settings.seed)
    return nuts.Run(sampled.points(np.arange(len(u)), effects=False), statistics, sampled.points)


def find_mode(problem: Problem) -> Array:
    """With θ known the density is Gaussian, and its mode is at u = 0."""
    if unknown := unknown_hyperparameters(problem):
        raise InputError(
            f"find_map needs every hyperparameter as a number, and {unknown[0]} has a prior. "
            "Give one (for correlated effects, GroupPrior(cov=…)), or use solve().mode."
        )
    coordinates = CollapsedCoordinates(problem)
    return coordinates.point(np.zeros(coordinates.size)).beta


def density_gap(problem: Problem, run: nuts.Run, chunks: Iterable[Rows]) -> tuple[float, float]:
    """As `gap_on_rows`. Autocorrelated rows are not independent, so they go in one block."""
    whole = isinstance(problem.noise, Autocorrelation)
    chunks = iter([Rows.join(list(chunks))] if whole else chunks)
    first = next(chunks)
    some = first[np.zeros(2, int)]
    placeholder = Rows(some.H, some.y, some.w, groups=some.groups, noise=some.noise)
    model = remove_value_transforms(groups.model(problem, placeholder))
    structure = partial(groups.structure_data, problem)
    return gap_on_rows(model, problem, run, chain([first], chunks), structure, whole)

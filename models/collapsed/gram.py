"""The Gram matrix of all the columns, [Z, X, y], from the sufficient statistics."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import linalg, sparse

from twinreg.common.errors import InputError
from twinreg.common.limits import MAX_GRADIENT_WORK
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.problem import Problem
from twinreg.problem.stats.components import Component

from ..sampler.flat_directions import FlatDirections


@dataclass(frozen=True, eq=False)
class Gram:
    """For the columns Z·T, X·basis and y − X·origin, and each component of the noise's precision.

    So β = origin + basis·d. Where d_j has a proper prior, centre_j + d_j is N(0, κ_j²).

    Attributes:
        largest: the factor that is eliminated level by level, if any. `others` are the rest.
        levels: its rows of the matrix, as (component, level, q, q + m): its own block, then the m
            columns of `dense`.
        dense: the other factors' effects, d and the response, as (component, m, m).
    """

    problem: Problem
    origin: Array
    basis: Array
    centre: Array
    largest: int | None
    others: list[int]
    levels: Array
    dense: Array

    @staticmethod
    def of(problem: Problem) -> "Gram":
        parts, (origin, basis, centre) = _components(problem), _reparametrisation(problem)
        counts = [len(block.grouping.levels) for block in problem.groups]
        shapes = [block.shape for block in problem.groups]
        sizes = [count * len(T) for count, T in zip(counts, shapes, strict=True)]
        # Noise that is correlated between a factor's levels leaves its block not diagonal.
        linked = {g for x in parts if x.groups for g, h in x.groups.crossed if g == h}
        largest = max(sorted({*range(len(sizes))} - linked), key=sizes.__getitem__, default=None)
        others = [g for g in range(len(sizes)) if g != largest]
        m = sum(sizes[g] for g in others) + len(problem.flat) + 1
        _require_affordable(m, 0 if largest is None else sizes[largest], len(parts))

        levels, dense = [], []
        for part in parts:
            change = _change(problem, part.shift, origin, basis)
            root = part.root @ change
            # By pairs of factors, where −1 stands for d and the response.
            blocks = {(-1, -1): sparse.csr_array(root.T @ root)}
            if part.groups is not None:
                stats = part.groups.with_levels(counts).in_bases(shapes)
                change = _change(problem, stats.shift, origin, basis)
                for g, sums in enumerate(stats.factors):
                    blocks[g, -1] = sparse.csr_array(sums.za.reshape(sums.size, -1) @ change)
                    places = np.arange(len(sums.zz) + 1)
                    blocks[g, g] = sparse.bsr_array((sums.zz, places[:-1], places))
                blocks |= stats.crossed
                blocks = {(h, g): block.T for (g, h), block in blocks.items()} | blocks
                if largest is not None:
                    own = stats.factors[largest].zz
                    beside = sparse.hstack([blocks[largest, h] for h in (*others, -1)]).toarray()
                    levels.append(np.dstack([own, beside.reshape(*own.shape[:2], m)]))
            grid = np.empty((len(others) + 1,) * 2, object)
            for (i, g), (j, h) in product(enumerate((*others, -1)), repeat=2):
                grid[i, j] = blocks[g, h]
            dense.append(sparse.block_array(grid).toarray())
        return Gram(
            problem, origin, basis, centre, largest, others, np.array(levels), np.array(dense)
        )

    @cached_property
    def kappa_places(self) -> np.ndarray:
        """Where each coefficient's κ is among Λ's entries: 0, 1, each block's κ, each root."""
        places = np.zeros(len(self.origin), int)
        for k, block in enumerate(self.problem.blocks):
            places[block.columns] = 2 + k
        return places

    @cached_property
    def places(self) -> np.ndarray:
        """The indices that arrange those as Λ, the prior's root for the columns of `dense`."""
        first, parts = 2 + len(self.problem.blocks), []
        for count, q in (self.problem.groups[g].dimensions for g in self.others):
            parts += [first + np.arange(q * q).reshape(q, q)] * count
            first += q * q
        return linalg.block_diag(*parts, np.diag(np.append(self.kappa_places, 1)))

    def prior_rows(self, kappa: Any) -> Any:
        """A, where A·[v, −1] is v_j + centre_j/κ_j for a proper prior, and 0 for a flat one.

        Its last row adds a constant, which keeps an exact fit's Gram matrix positive definite.
        """
        diagonal, centres, last = self._prior_parts
        return diagonal - ((1 / kappa) @ centres)[..., None] * last

    @cached_property
    def _prior_parts(self) -> tuple[Array, Array, Array]:
        m, p = self.dense.shape[-1], len(self.origin)
        proper = np.concatenate([np.ones(m - p - 1), ~self.problem.flat, [1.0]])
        return np.diag(proper), self.centre[:, None] * np.eye(p, m, m - p - 1), np.eye(m)[-1]

    @property
    def cells(self) -> int:
        """How many numbers one value of θ needs."""
        return (self.levels.size + self.dense.size) // len(self.dense)


def rough_sigma(problem: Problem) -> float:
    """The residual sd without any group effects, unless σ is known or that is 0."""
    if problem.sigma.known or problem.system.exact:
        return problem.sigma.typical if problem.sigma.proper else problem.stats.rounding(True)[-1]
    return math.sqrt(problem.system.rss / problem.stats.n)


def _reparametrisation(problem: Problem) -> tuple[Array, Array, Array]:
    """The origin, basis and centre. The origin is a ridge fit, so that little cancels about it."""
    directions, flat = FlatDirections.of(problem.at_origin.unscaled), problem.flat
    sigma, kappa = rough_sigma(problem), np.ones(len(flat))
    typical = {n: x.typical for n, x in problem.scale_priors.items() if n != SIGMA}
    for block in problem.proper_blocks:
        kappa[block.columns] = block.multiplier(typical | {SIGMA: sigma})
    design, kappa = directions.design, kappa[~flat]
    stacked = np.vstack([design * kappa / sigma, np.eye(len(kappa))])
    centre = np.zeros(len(flat))
    target = np.append(directions.target / sigma, 0 * kappa)
    centre[~flat] = kappa * np.linalg.lstsq(stacked, target, rcond=0)[0]

    origin = directions.coefficients(centre[~flat], 0 * centre[flat], np)
    basis = np.zeros((len(flat), len(flat)))
    basis[np.ix_(flat, flat)] = directions.inverse
    basis[np.ix_(flat, ~flat)] = -directions.coupling
    basis[np.ix_(~flat, ~flat)] = directions.prior.shape.matrix
    return problem.from_origin(origin), problem.from_origin(basis.T).T, centre


def _change(problem: Problem, shift: Array, origin: Array, basis: Array) -> Array:
    """M, such that [1, H − x₀, y − y₀]·M = [X·basis, y − X·origin]."""
    on_X = np.column_stack([basis, -origin])
    unshifted = np.pad(on_X, ((not problem.has_intercept, 1), (0, 0)))
    unshifted[-1, -1] = 1.0
    unshifted[0] += shift @ unshifted[1:]
    return unshifted


def _components(problem: Problem) -> list[Component]:
    stats = problem.stats
    if stats.noise is not None:
        return list(stats.noise.components.values())
    means = math.sqrt(stats.total_weight) * np.append(1.0, stats.offset)
    root = np.vstack([means, np.pad(stats.factor, ((0, 0), (1, 0)))])
    return [Component(stats.n, stats.shift, root, stats.groups)]


def _require_affordable(m: int, effects: int, components: int) -> None:
    if (work := m * (m + effects) * (m + 10 * components)) > MAX_GRADIENT_WORK:
        raise InputError(
            f"Each step of the PyMC twin would integrate out {effects + m - 1:,} effects and "
            f"coefficients in about {work:.1e} operations, and the limit is "
            f"{MAX_GRADIENT_WORK:.0e}. Check fewer levels, or run pm.sample() on to_pymc()."
        )

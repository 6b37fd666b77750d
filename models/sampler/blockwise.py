"""Coordinates for Gaussian blocks that differ in multiplier.

The blocks are set one after another. Each is rotated and scaled as a single block would be, given
those before it, and with those after it counted as noise. That noise is taken at the mode of the
scales, where u is then exactly N(0, I). The block with τ comes first, so it follows τ everywhere.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA, Block
from twinreg.problem.problem import Problem

from .coordinates import N_SCALE, Point, Rotation, ScaleMap
from .flat_directions import FlatDirections
from .scale_modes import ScalePair, find_modes, fit_scale_map


class _Step(NamedTuple):
    """One block, for which the unexplained target · `reader` is the c of a `Rotation`."""

    block: Block
    design: Array
    d: Array
    reader: Array
    V: Array


@dataclass(frozen=True, eq=False)
class BlockCoordinates:
    """The map from u to the parameters. `scales` are σ and τ at the mode."""

    directions: FlatDirections
    steps: list[_Step]
    scale_map: ScaleMap
    scales: ScalePair

    @property
    def size(self) -> int:
        return N_SCALE + len(self.directions.flat)

    def point(self, u: Any, xp: Any = np) -> Point:
        log_sigma, log_scale, log_kappa = self.scale_map.log_scales(u, xp)
        correction = self.scale_map.auxiliary(u, u[..., self.size :], log_kappa - log_sigma, xp)
        at_mode = np.log(self.scales)
        logs = {SIGMA: at_mode[0] + log_sigma, SCALE: at_mode[1] + log_scale}
        target, start, parts = self.directions.target, N_SCALE, []
        for block, design, d, reader, V in self.steps:
            log_kappa = sum((logs[name] for name in block.scale_names), 0 * log_sigma)
            standard, log_jacobian = self.scale_map._replace(d=d, c=target @ reader).identified(
                u[..., start : start + len(block)], logs[SIGMA], log_kappa, xp
            )
            parts.append(xp.exp(log_kappa) * (standard @ V.T))
            correction += log_jacobian + len(block) * log_kappa[..., 0]
            target, start = target - parts[-1] @ design.T, start + len(block)
        order = np.argsort(np.concatenate([step.block.columns for step in self.steps]))
        delta = xp.concatenate(parts, axis=-1)[..., order]
        noise = xp.exp(logs[SIGMA]) * u[..., start : self.size]
        correction += (self.size - start) * log_sigma[..., 0]
        scales = {name: xp.exp(log[..., 0]) for name, log in logs.items()}
        return Point(self.directions.coefficients(delta, noise, xp), scales, correction)


def coordinates(problem: Problem) -> BlockCoordinates:
    directions = FlatDirections.of(problem.unscaled)
    blocks = sorted(problem.proper_blocks, key=lambda b: (SCALE not in b.scale_names, b.relative))
    designs = {
        b: directions.design[:, np.isin(directions.prior.columns, b.columns)] for b in blocks
    }
    # The scales move as if all blocks had the first's multiplier, about the whole model's modes.
    first = problem.with_proper_blocks(lambda b: replace(b, scale_names=blocks[0].scale_names))
    exact = partial(_log_density, problem, designs, directions.target)

    def steps_at(scales: ScalePair) -> tuple[list[_Step], Rotation]:
        steps = [_step(b, designs, blocks[i + 1 :], scales) for i, b in enumerate(blocks)]
        _, _, d, reader, V = steps[0]
        seen = d > 1e-14 * d.max()
        return steps, Rotation(d[seen], directions.target @ reader[:, seen], V[:, seen])

    squares = problem.system.rss + directions.target @ directions.target
    sigma = problem.sigma.typical if problem.sigma.proper else (squares / problem.stats.n) ** 0.5
    modes = find_modes(first, steps_at((sigma, 1.0))[1], exact=exact)
    steps, rotation = steps_at(modes[0].scales)
    scale_map = fit_scale_map(first, rotation, modes, exact)
    return BlockCoordinates(directions, steps, scale_map, modes[0].scales)


def _noise_factor(designs: dict[Block, Array], blocks: list[Block], scales: ScalePair) -> Array:
    """T, where σ²TᵀT is the covariance of the noise plus these blocks' part of the target."""
    named, rows = {SIGMA: scales[0], SCALE: scales[1]}, len(next(iter(designs.values())))
    parts = [designs[block].T * (block.multiplier(named) / scales[0]) for block in blocks]
    return np.linalg.qr(np.vstack([*parts, np.eye(rows)]), mode="r")


def _step(block: Block, designs: dict[Block, Array], later: list[Block], at: ScalePair) -> _Step:
    design, q = designs[block], len(block)
    whitener = triangular_inverse(_noise_factor(designs, later, at))
    # Rows of zeros make the triangle square, so that V spans the unidentified directions too.
    Q, triangle = np.linalg.qr(np.pad(whitener.T @ design, ((0, q), (0, 0))))
    return _Step(block, design, *Rotation.of(triangle, whitener @ Q[: len(design)]))


@np.errstate(all="ignore")
def _log_density(
    problem: Problem, designs: dict[Block, Array], target: Array, logs: Array
) -> float:
    """Of (log σ, log τ), with the coefficients integrated out."""
    sigma, scale = np.exp(logs)
    T = _noise_factor(designs, list(designs), (sigma, scale))
    if not np.diag(T).all():
        return -np.inf
    whitened = linalg.solve_triangular(T, target, trans="T", check_finite=False)
    total = -np.log(np.abs(np.diag(T))).sum() - problem.marginal_df * logs[0]
    total -= (whitened @ whitened + problem.system.rss) / sigma / sigma / 2
    total += problem.sigma.log_density_of_log(logs[0]) + problem.scale.log_density_of_log(logs[1])
    return float(total) if np.isfinite(total) else -np.inf

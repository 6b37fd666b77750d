"""Coordinates for Gaussian blocks that differ in multiplier.

The blocks are set one after another. Each is rotated and scaled as a single block would be, given
those before it, and with those after it counted as noise. That noise is taken at the mode of the
scales, where u is then exactly N(0, I). The block with τ comes first, so it adapts to any τ.

Without residual degrees of freedom σ may fall to 0. The largest block then comes last, where it
adapts to any σ exactly, and the others are scaled for the σ of the mode.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA, Block, Scales
from twinreg.problem.problem import Problem

from .coordinates import N_SCALE, Point, Rotation, ScaleMap, fitted_skews, skewed
from .flat_directions import FlatDirections
from .scale_modes import LogDensity, ScalePair, find_modes, fit_scale_map


class _Step(NamedTuple):
    """One block's `Rotation`, whose c is (the target less the earlier blocks' part) · `to_c`."""

    block: Block
    design: Array
    d: Array
    to_c: Array
    V: Array
    fixed_log_sigma: float | None = None


@dataclass(frozen=True, eq=False)
class BlockCoordinates:
    """The map from u to the parameters.

    Attributes:
        steps: for each mode of the scales, of which there are one or two.
        scales: σ and τ at the first.
        skews: of the scales' coordinates. See `skewed`.
    """

    directions: FlatDirections
    steps: list[list[_Step]]
    scale_map: ScaleMap
    scales: ScalePair
    skews: Array
    target_accept: float = 0.95

    @property
    def size(self) -> int:
        return N_SCALE + len(self.directions.flat)

    def point(self, u: Any, xp: Any = np) -> Point:
        v, correction = skewed(u[..., :N_SCALE], self.skews, xp)
        log_sigma, log_scale, _ = self.scale_map.log_scales(v, xp)
        correction += self.scale_map.auxiliary(v, u[..., self.size :], log_sigma, log_scale, xp)
        at_mode = np.log(self.scales)
        logs = {SIGMA: at_mode[0] + log_sigma, SCALE: at_mode[1] + log_scale}
        (delta, log_jacobian), *others = (self._delta(steps, u, logs, xp) for steps in self.steps)
        for other_delta, other_log_jacobian in others:
            chosen = u[..., 2] > self.scale_map.constants.threshold
            delta = xp.where(chosen[..., None], other_delta, delta)
            log_jacobian = xp.where(chosen, other_log_jacobian, log_jacobian)
        start = N_SCALE + len(self.directions.prior)
        noise = xp.exp(logs[SIGMA]) * u[..., start : self.size]
        correction += log_jacobian + (self.size - start) * log_sigma[..., 0]
        scales = {name: xp.exp(log[..., 0]) for name, log in logs.items()}
        return Point(self.directions.coefficients(delta, noise, xp), scales, correction)

    def _delta(self, steps: list[_Step], u: Any, logs: Scales, xp: Any) -> tuple[Any, Any]:
        """δ and its log Jacobian, given the logarithms of the scales."""
        target, start, parts, total = self.directions.target, N_SCALE, [], 0.0
        for block, design, d, to_c, V, fixed_log_sigma in steps:
            log_sigma = logs[SIGMA] if fixed_log_sigma is None else fixed_log_sigma
            log_kappa = sum((logs[name] for name in block.scale_names), 0 * logs[SIGMA])
            standard, log_jacobian = self.scale_map._replace(d=d, c=target @ to_c).identified(
                u[..., start : start + len(block)], log_sigma, log_kappa, xp
            )
            parts.append(xp.exp(log_kappa) * (standard @ V.T))
            total += log_jacobian + len(block) * log_kappa[..., 0]
            target, start = target - parts[-1] @ design.T, start + len(block)
        order = np.argsort(np.concatenate([step.block.columns for step in steps]))
        return xp.concatenate(parts, axis=-1)[..., order], total


def coordinates(problem: Problem) -> BlockCoordinates:
    directions = FlatDirections.of(problem.unscaled)
    blocks = sorted(problem.proper_blocks, key=lambda b: (SCALE not in b.scale_names, b.relative))
    designs = {
        b: directions.design[:, np.isin(directions.prior.columns, b.columns)] for b in blocks
    }
    # The scales move as if all blocks had the first's multiplier, about the whole model's modes.
    first = problem.with_proper_blocks(lambda b: replace(b, scale_names=blocks[0].scale_names))
    exact = partial(_log_density, problem, designs, directions.target)

    def rotation_at(scales: ScalePair) -> Rotation:
        step = _step(blocks[0], designs, blocks[1:], scales)
        seen = step.d > 1e-14 * step.d.max()
        return Rotation(step.d[seen], directions.target @ step.to_c[:, seen], step.V[:, seen])

    squares = problem.system.rss + directions.target @ directions.target
    sigma = problem.sigma.typical if problem.sigma.proper else (squares / problem.stats.n) ** 0.5
    modes = find_modes(first, rotation_at((float(sigma), 1.0)), exact=exact)
    scale_map = fit_scale_map(first, rotation_at(at := modes[0].scales), modes, exact)
    skews = _skews(scale_map, lambda logs: exact(np.log(at) + logs))
    order = blocks if problem.residual_df else sorted(blocks, key=len)
    steps = []
    for mode in dict.fromkeys([scale_map.first, scale_map.second]):
        log_scale = mode.t + scale_map.constants.tied * mode.log_sigma
        logs = np.log(at) + np.array([mode.log_sigma, log_scale])
        *earlier, last = (
            _step(block, designs, order[i + 1 :], tuple(np.exp(logs)))
            for i, block in enumerate(order)
        )
        fixed = None if problem.residual_df else logs[0]
        steps.append([*(step._replace(fixed_log_sigma=fixed) for step in earlier), last])
    return BlockCoordinates(directions, steps, scale_map, at, skews)


def _skews(scale_map: ScaleMap, log_density: LogDensity) -> Array:
    """From the distances left and right at which the log density falls by 4.5, as at 3 sds."""
    floor, distances = log_density(np.zeros(2)) - 4.5, 1.1 ** np.arange(40)

    def distance_to_floor(direction: Array) -> float:
        logs = np.hstack(scale_map.log_scales(np.outer(distances, direction), np)[:2])
        return next(
            (x for x, at in zip(distances, logs, strict=True) if log_density(at) < floor),
            distances[-1],
        )

    left, right = (
        np.array([distance_to_floor(side * axis) for axis in np.eye(2, N_SCALE)])
        for side in (-1, 1)
    )
    return np.append(fitted_skews(left, right), 0.0)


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

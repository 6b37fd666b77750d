"""The posterior of σ and τ where the likelihood depends on more than their ratio.

The outer integral is over s = log σ. Each of its points has its own lattice in t = log τ, so a
narrow or curved ridge costs no more than a round peak. A known scale has a lattice of one point.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy import special

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA, Scales
from twinreg.problem.priors.scales import ScalePrior

from ..marginals import Marginal, PointMass
from .conditional import Integrator, Nodes
from .gauss_rules import gauss_rule
from .mixture import Mixture
from .qr_form import QRForm
from .quadrature import (
    DROP,
    Lattice,
    LogDensity,
    Tabulated,
    integrate,
    integrate_out,
    interpolated,
    log_sum_exp,
    moment_order,
    with_neighbours,
)
from .scale_quadrature import log_sigma_estimates, theta_at

_ORDERS = (2, 3, 4, 6, 8, 12, 18, 26)
_LEVELS = (0.001, 0.025, 0.5, 0.975, 0.999)
_PROBES = 8


class NestedQuadrature(Integrator):
    """p(σ, τ | y), where `scale` is the prior of τ, which may differ from the Problem's."""

    closed_form = False

    def __init__(self, conditional: QRForm, scale: ScalePrior) -> None:
        self._conditional, self._problem = conditional, conditional.problem
        self._sigma, self._scale = self._problem.sigma, scale
        self._theta = partial(theta_at, self._problem, scale)
        self._tails, self._lattices = self._problem.tails, dict[float, Lattice]()
        # The lattices cover those moments of σ, and of the multiplier with τ in it, that exist.
        names = [x.scale_names for x in self._problem.blocks if SCALE in x.scale_names] or [()]
        self._relative = SIGMA in names[0]
        self._order = moment_order(self._problem.decay.tail(names[0]))

    def _log_joint(self, s: Array | float, t: Array) -> Array:
        """log p(y, s, t), for each s with each t, as (s, t)."""
        s, t = np.broadcast_arrays(np.reshape(s, (-1, 1)), t)
        log_evidence = self._conditional.log_evidence(self._theta(s.ravel(), t.ravel()))
        log_prior = self._sigma.log_density_of_log(s[:, :1]) + self._scale.log_density_of_log(t)
        return log_evidence.reshape(s.shape) + log_prior

    def _given_sigma(self, s: float) -> Lattice:
        """The lattice in t."""
        if s not in self._lattices:
            tilts = np.unique([0, self._order])[:, None]
            self._lattices[s] = _lattice(
                self._scale,
                lambda t: self._log_joint(s, t) + tilts * t,
                np.ravel(self._conditional.log_scale_estimates(math.exp(s))),
            )
        return self._lattices[s]

    def _log_density(self, s: Array, order: int = 0) -> Array:
        """log ∫ τ^order p(y, s, t) dt."""
        if self._scale.known:
            return self._log_joint(s, np.log([self._scale.typical]))[:, 0]
        inner = map(self._given_sigma, s)
        return np.array([log_sum_exp(x.log_values + order * x.x) + np.log(x.step) for x in inner])

    @cached_property
    def _outer(self) -> Lattice:
        def integrands(s: Array) -> Array:
            density = self._log_density(s)
            of_scale = density if self._scale.known else self._log_density(s, self._order)
            of_sigma = density + moment_order(self._tails.sigma) * s
            return np.array([density, of_sigma, of_scale + self._order * self._relative * s])

        estimates = log_sigma_estimates(self._problem, self._conditional.directions)
        return _lattice(self._sigma, integrands, estimates or [0.0])

    @cached_property
    def nodes(self) -> Nodes:
        parts = []
        for s, log_value in zip(self._outer.x, self._outer.log_values, strict=True):
            inner = self._given_sigma(s)
            log_weights = inner.log_values - log_sum_exp(inner.log_values) + log_value
            parts.append([np.full(len(inner.x), s), inner.x, log_weights])
        s, t, log_weights = np.hstack(parts)
        tilts = 0 * s, moment_order(self._tails.sigma) * s, self._order * (t + self._relative * s)
        tilted = log_weights + np.array(tilts)
        kept = with_neighbours((tilted > tilted.max(axis=1, keepdims=True) - DROP).any(axis=0))
        return Nodes(log_weights[kept], self._theta(s[kept], t[kept]))

    @property
    def log_evidence(self) -> float:
        return self._outer.log_integral

    @cached_property
    def prediction_nodes(self) -> Nodes:
        """The lowest orders of Gauss rules, in τ and then σ, that match the lattices to 1e-7 sd."""
        C = self._probes()

        def summary(nodes: Nodes) -> tuple[Mixture, Array]:
            given, noise = self._conditional.moments(nodes.theta, C), np.eye(1, len(C))[0]
            mixture = nodes.mix(given.plus_noise(noise, nodes.sigma, self._tails.sigma))
            moments = np.nan_to_num([mixture.mean, mixture.sd], posinf=0.0)
            return mixture, np.vstack([mixture.quantiles(_LEVELS), moments])

        wanted = summary(best := self.nodes)[1]
        tolerance = 2.5e-8 * (wanted[3] - wanted[1]) + 1e-15 * np.abs(wanted)
        orders: list[int | None] = [None, None]
        for axis, prior in ((1, self._scale), (0, self._sigma)):
            for order in () if prior.known else _ORDERS:
                orders[axis] = order
                nodes = self._gauss_nodes(*orders)
                if (np.abs(summary(nodes)[1] - wanted) <= tolerance).all():
                    best = nodes
                    break
                orders[axis] = None
        return best

    def _probes(self) -> Array:
        """The combinations on which a rule is tested.

        They are 0, to which noise is added, the one whose mean varies most with θ, and some
        coefficients and fitted values.
        """
        nodes, identity = self.nodes, np.eye(len(self._problem.flat))
        given = self._conditional.moments(nodes.theta, identity)
        logs = np.log(nodes.theta[self._problem.unknown_scales[-1]])
        moving = (nodes.weights * (logs - nodes.weights @ logs)) @ given.mean
        groups = [identity[block.columns] for block in self._problem.blocks]
        groups.append(self._problem.compressed_rows()[0])
        some = [rows[:: 1 + len(rows) // _PROBES] for rows in groups]
        return np.vstack([0 * moving, moving / (nodes.weights @ given.variance), *some])

    def _gauss_nodes(self, of_sigma: int | None, of_scale: int | None) -> Nodes:
        """Rules in log σ and in the typical shrinkage factor. None keeps the lattice."""
        parts = []
        for s, weight in zip(*_rule(self._outer.x, self._outer.weights, of_sigma), strict=True):
            inner = self._given_sigma(s)
            halved = self._conditional.log_scale_estimates(math.exp(s))[0]
            t, weights = inner.x, inner.weights
            if of_scale is not None:
                centre = halved.mean() if len(halved) else weights @ t
                side = 2.0 if weights @ t < centre else -2.0  # Small factors keep their digits.
                factors, weights = _rule(special.expit(side * (t - centre)), weights, of_scale)
                t = centre + special.logit(factors.clip(1e-100, 1 - 1e-16)) / side
            parts.append([np.full(len(t), s), t, np.log(np.maximum(weight * weights, 1e-300))])
        s, t, log_weights = np.hstack(parts)
        return Nodes(log_weights, self._theta(s, t))

    def marginal(self, scale: str) -> Marginal:
        if (prior := self._problem.scale_priors[scale]).known:
            return PointMass(prior.typical)
        return self._sigma_marginal if scale == SIGMA else self._scale_marginal

    @cached_property
    def _sigma_marginal(self) -> Tabulated:
        density = interpolated(self._log_density, self._outer.step / 2)
        return Tabulated(density, self._outer, self._tails.sigma)

    @cached_property
    def _scale_marginal(self) -> Tabulated:
        def joint(s: Array) -> LogDensity:
            return lambda t: self._log_joint(s, t.ravel()).T

        likely = self.nodes.weights > 1e-12
        t, place = np.unique(np.log(self.nodes.theta[SCALE][likely]).round(3), return_inverse=True)
        if self._sigma.known:
            return Tabulated.of(lambda t: joint(self._outer.x)(t)[:, 0], t, self._tails.scale)
        density = integrate_out(
            joint, self._outer, t, np.bincount(place, self.nodes.weights[likely])
        )
        return Tabulated.of(density, t, self._tails.scale)

    def draw(self, size: int, rng: np.random.Generator) -> Scales:
        """σ, and then τ from its quantiles given σ, interpolated on a fine lattice in log σ."""
        s, t, step = np.full(size, self._outer.x[0]), np.zeros(size), self._outer.step / 16
        if not self._sigma.known:
            s = self._sigma_marginal.log_quantile(rng.random(size))
        if not self._scale.known:
            levels = rng.random(size)
            cells = np.floor(s / step)
            for point in s[:1] if self._sigma.known else step * np.union1d(cells, cells + 1):
                shares = 1 - np.abs(s - point) / step
                given = Tabulated(
                    lambda t, point=point: self._log_joint(point, t)[0],  # type: ignore[misc]
                    self._given_sigma(point),
                    math.inf,
                )
                t[shares > 0] += shares[shares > 0] * given.log_quantile(levels[shares > 0])
        return self._theta(s, t)


def _lattice(
    prior: ScalePrior, log_density: LogDensity, bracket: Sequence[float] | Array
) -> Lattice:
    """For a scale with this prior, whose logarithm the data put within `bracket`."""
    typical = [math.log(prior.typical)] if prior.proper else []
    if prior.known:
        return Lattice(1.0, np.array(typical), log_density(np.array(typical))[0])
    return integrate(log_density, [*bracket, *typical])


def _rule(points: Array, weights: Array, order: int | None) -> tuple[Array, Array]:
    """The Gauss rule of this order, unless there are hardly more points than that."""
    if order is None or 2 * order > len(points):
        return points, weights
    (points,), (weights,) = gauss_rule(points[None], weights[None], order)
    return points, weights

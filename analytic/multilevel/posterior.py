"""The posterior with group effects, smooths or a noise model: a mixture of Gaussians over θ."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from twinreg.common.progress import progress
from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Block, Scales
from twinreg.problem.problem import Problem

from ..exact.mixture import Mixture
from ..integration.integral import Function
from ..integration.thinning import polynomials, thinned, with_variances
from ..marginals import Marginal, PointMass
from ..solution import Combinations, Draws, LeftOut, Marginals, Solution, without_missing_moments
from . import batched
from .density import Density
from .effects import Effects
from .hyperparameters import Theta
from .leave_out import LeavingOut, Nodes
from .population import Gaussian
from .prediction import predictive_moments

_BATCH_CELLS, _DRAWN_CELLS = 1 << 22, 1 << 19
# Limits on the thinned nodes, each of which holds a factor and a covariance of the crossed effects.
_THINNED_NODES, _THINNED_CELLS = 340, 1 << 27
# Leaving out may use all the nodes if they hold fewer numbers than the first of these. It tries the
# thinned nodes first if nodes × rows is above the second.
_ALL_NODES_CELLS, _WORTH_THINNING = 1e7, 2e6

# From some x to the means and variances of some quantities, as (x, quantity).
type Moments = Callable[[Array], tuple[Array, Array]]


class Multilevel(Solution):
    """The coefficients are mixed over all the nodes, and the group effects over a thinned few."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._density = Density(problem)
        self._theta, self._integral = self._density.coordinates.theta, self._density.integrate(seed)
        self._seed, self._marginals = seed, dict[str, Marginal]()

    @property
    def problem(self) -> Problem:
        return self._density.problem

    @property
    def method(self) -> str:
        return self._integral.method

    @property
    def effective_size(self) -> float:
        return self._integral.effective_size

    @property
    def elliptical(self) -> bool:
        return not self._density.coordinates.size

    @property
    def log_evidence(self) -> float:
        return self._integral.log_total

    @property
    def log_evidence_se(self) -> float:
        return self._integral.log_total_se

    # The hyperparameters

    def marginal(self, scale: str) -> Marginal:
        if scale not in self._marginals:
            function, direction, tail = self._hyperparameter(scale)
            mode = self._integral.peak.mode
            probes = function(mode + np.eye(len(mode) + 1, len(mode)))
            if np.ptp(probes) > 1e-12 * abs(probes[0]):
                self._marginals[scale] = self._integral.marginal(function, direction, tail)
            else:
                self._marginals[scale] = PointMass(float(probes[0]))
        return self._marginals[scale]

    def _hyperparameter(self, name: str) -> tuple[Function, Array, float]:
        """A hyperparameter as a function of x, the direction in which it grows, and its tail."""
        coordinates, tails = self._density.coordinates, self._density.tails
        for g, block in enumerate(self.problem.groups):
            sds = block.grouping.sd_names
            if name in sds + block.grouping.cor_names:
                mixed = np.flatnonzero(block.shape[sds.index(name)]).tolist() if name in sds else ()
                own = [coordinates.of_sd[g, j] for j in mixed if (g, j) in coordinates.of_sd]
                return (
                    lambda x: (self._at_nodes if x is self._integral.x else self._named(x))[name],
                    coordinates.to_logs[:, own].sum(axis=1),
                    min((tails[k] for k in own), default=math.inf),
                )
        tail = tails.get(coordinates.of_scale.get(name, -1), math.inf)
        return lambda x: self._theta(x).scales[name], coordinates.direction(name), tail

    def _named(self, x: Array) -> dict[str, Array]:
        """The group effects' sds and correlations."""
        pairs = zip(self.problem.groups, self._theta(x).roots, strict=True)
        return {k: v for block, root in pairs for k, v in block.hyperparameters(root).items()}

    @cached_property
    def _at_nodes(self) -> dict[str, Array]:
        return self._named(self._integral.x)

    @cached_property
    def median_theta(self) -> Theta:
        """Each scale, and each sd and partial correlation of the prior's columns, at its median."""
        coordinates = self._density.coordinates
        medians = [
            self._integral.marginal(partial(np.inner, direction), direction, math.inf).median()
            for direction in coordinates.to_logs.T
        ]
        return self._theta(coordinates.from_logs(np.array([medians])))

    @cached_property
    def median_scales(self) -> dict[str, float]:
        return {name: float(values[0]) for name, values in self.median_theta.scales.items()}

    def mode(self, scales: Scales) -> Array:
        return self.mode_of(Combinations(np.eye(len(self.problem.flat))), scales)

    def mode_of(self, combinations: Combinations, scales: Scales) -> Array:
        """The combinations' mode given these scales, and the groups' Σ at `median_theta`."""
        given = self.median_theta.scales | {name: np.array([x]) for name, x in scales.items()}
        theta = self.median_theta._replace(scales=given)
        return Effects(self._density, theta).moments(combinations)[0].ravel()

    @cached_property
    def at_medians(self) -> Effects:
        """The Gaussian posterior given `median_theta`."""
        return Effects(self._density, self.median_theta)

    # Mixtures

    def _mix(self, moments: Moments, x: Array, weights: Array) -> Mixture:
        """The mixture of the Gaussians with these `moments` at the nodes x.

        A scale with no posterior variance passes its tail to any quantity whose variance grows
        with it. Growth is tested at e⁶ and e⁸ times the scale's mode.
        """
        mean, variance = moments(x)
        tail, coordinates = np.full(mean.shape[1], np.inf), self._density.coordinates
        for k, order in self._density.tails.items():
            if order <= 2:
                further = coordinates.from_logs(np.outer([6, 8], np.eye(coordinates.size)[k]))
                near, far = moments(self._integral.peak.mode + further)[1]
                tail = np.where(far <= 7 * near, tail, np.minimum(tail, order))
        return Mixture(weights, mean.T, np.sqrt(np.maximum(variance, 0)).T, tail=tail)

    def _of_population(self, C: Array, noise: Array | float = 0.0) -> Moments:
        def moments(theta: Theta, given: Gaussian) -> Array:
            mean, variance = self._density.population.moments(given, theta.sigma, C)
            return np.stack([mean, variance + theta.sigma[:, None] ** 2 * noise], axis=1)

        return lambda x: tuple(self._density.each(x, moments).swapaxes(0, 1))

    @cached_property
    def coefficients(self) -> Mixture:
        moments = self._of_population(np.eye(len(self.problem.flat)))
        return self._mix(moments, self._integral.x, self._integral.weights)

    @cached_property
    def cov(self) -> Array:
        return self.combinations_cov(np.eye(len(self.problem.flat)))

    def combinations_cov(self, C: Array) -> Array:
        weights, on_v = self._integral.weights, C @ self._density.population.basis
        within = np.zeros((C.shape[1],) * 2)
        batches = 1 + len(weights) * within.size // _BATCH_CELLS
        for some in np.array_split(np.arange(len(weights)), batches):
            covs = self._density.each(self._integral.x[some], _covariance_of_v)
            within += np.tensordot(weights[some], covs, 1)
        marginals = self._mix(self._of_population(C), self._integral.x, weights)
        return _total_covariance(marginals, on_v @ within @ on_v.T)

    def _combinations(self, C: Array, noises: Sequence[Array]) -> list[Mixture]:
        nodes = self._integral.x, self._integral.weights
        if C.size * len(nodes[1]) > 4 * _BATCH_CELLS:
            nodes = self._thinned
        return [self._mix(self._of_population(C, noise), *nodes) for noise in noises]

    def error_of(self, mixture: Mixture) -> Array:
        """The Monte Carlo error of each mean."""
        return self._error(mixture.loc.T, mixture.weights)

    def hyperparameter_mcse(self, name: str) -> float:
        """The Monte Carlo error of a hyperparameter's posterior mean."""
        values = self._hyperparameter(name)[0](self._integral.x)
        return float(self._error(values, self._integral.weights))

    def _error(self, values: Array, weights: Array) -> Array:
        """√(Σ w²(f − E f)²), for f along the first axis. On thinned nodes, √(Var f/ESS)."""
        sampled = self.effective_size < math.inf and len(weights) == len(self._integral.weights)
        squares = weights**2 if sampled else weights / self.effective_size
        return np.sqrt(squares @ (values - weights @ values) ** 2)

    @property
    def mcse(self) -> Array:
        return self.error_of(self.coefficients)

    def combinations_mcse(self, C: Array) -> Array:
        if self.effective_size == math.inf:
            return np.zeros(len(C))
        return self.error_of(self._combinations(C, [np.zeros(len(C))])[0])

    @cached_property
    def _thinned(self) -> tuple[Array, Array]:
        """A few of the nodes x, with weights that preserve the means of polynomials in x.

        Unless the posterior is narrow, they also preserve the moments of the scales and of the
        first few coefficients.
        """
        integral = self._integral
        if len(weights := integral.weights) == 1:
            return integral.x, weights
        most = int(np.clip(_THINNED_CELLS // self._density.elimination.cells, 40, _THINNED_NODES))
        features = [polynomials(np.sinh(integral.v), weights, most)]
        if integral.peak.sd.max() > 0.1:  # Variances come partly from far tails.
            logs = self._density.log_moments(integral.x)
            features.append(np.exp(logs - logs.max(axis=0)))
            of, some = self.coefficients, np.flatnonzero(np.isfinite(self.coefficients.sd))[:8]
            departures = of.loc[some].T - of.mean[some]
            features += [departures + of.sd[some], departures**2 + of.scale[some].T ** 2]
        nodes, weights = thinned(weights, np.column_stack(features))
        return integral.x[nodes], weights

    @cached_property
    def _effects(self) -> Effects:
        return self._effects_at(self._thinned[0])

    def _effects_at(self, x: Array) -> Effects:
        return Effects(self._density, self._theta(x))

    def _mix_effects(self, moments: Callable[[Effects], tuple[Array, Array]]) -> Mixture:
        nodes, weights = self._thinned
        return self._mix(
            lambda x: moments(self._effects if x is nodes else self._effects_at(x)), nodes, weights
        )

    def mixture_of(self, of: Combinations) -> Mixture:
        """The marginals of combinations that may include group effects."""

        def moments(effects: Effects) -> tuple[Array, Array]:
            mean, cov = effects.moments(of)
            return mean[..., 0], cov[..., 0, 0]

        return self._mix_effects(moments)

    @property
    def node_sigmas(self) -> Array:
        """The noise's marginal sd at each node of `mixture_of`."""
        theta, noise = self._effects.theta, self.problem.noise
        return theta.sigma * (np.sqrt(noise.variance(theta.scales)[:, 0]) if noise else 1.0)

    def cov_of(self, of: Combinations) -> Array:
        weights, cov = self._thinned[1], np.zeros((len(of.C),) * 2)
        size = 1 + _BATCH_CELLS // cov.size
        for start in range(0, len(weights), size):
            some = slice(start, start + size)
            within = Effects(self._density, self._effects.theta.select(some)).moments(of, len(of.C))
            cov += np.tensordot(weights[some], within[1][:, 0], 1)
        return _total_covariance(self.mixture_of(of), cov)

    def predict(self, H: Array, weights: Array) -> tuple[Marginals, Marginals]:
        return self.predict_rows(Rows(H, np.zeros(len(H)), weights))

    def predict_rows(self, rows: Rows) -> tuple[Mixture, Mixture]:
        def moments(effects: Effects) -> tuple[Array, Array]:
            mean, variance, noise = predictive_moments(self.problem, effects, rows)
            return np.hstack([mean, mean]), np.hstack([variance, variance + noise])

        both = self._mix_effects(moments)
        line, observation = (
            Mixture(
                both.weights, both.loc[part], both.scale[part], tail=np.asarray(both.tail)[part]
            )
            for part in (slice(len(rows)), slice(len(rows), None))
        )
        return line, observation

    def degrees_of_freedom(self, block: Block) -> float:
        """A block's effective degrees of freedom: E Σ (1 − posterior variance/prior variance)."""
        kappa = block.multiplier(self._theta(self._integral.x).scales)
        unexplained = self.coefficients.scale[block.columns] / block.shape.widths[:, None] / kappa
        return float(len(block) - (unexplained**2).sum(axis=0) @ self._integral.weights)

    # Leaving out

    def _leaving_out(self) -> LeavingOut:
        integral, elimination = self._integral, self._density.elimination
        cells = (elimination.size + len(self.problem.flat)) ** 2 + elimination.cells
        rules = []
        if len(integral.x) * cells < _ALL_NODES_CELLS:
            rules.append(Nodes(integral.weights, 4.0, partial(self._effects_at, integral.x)))
        if not rules or len(integral.x) * self.problem.stats.n > _WORTH_THINNING:
            limit = 1.1 if rules else 1.3  # All the nodes cost far less than a refit.
            rules.insert(0, Nodes(self._thinned[1], limit, self._stretched_effects))
        return LeavingOut(
            self.problem,
            self.log_evidence,
            rules,
            lambda other: Density(other).integrate(self._seed).log_total,
        )

    def _stretched_effects(self) -> Effects:
        """`Effects` at the thinned nodes, with the variance of every coordinate restored.

        A prediction is linear in a narrow coordinate, but a far outlier's density is not.
        """
        x, weights = self._integral.x, self._integral.weights
        nodes = with_variances(*self._thinned, weights @ (x - weights @ x) ** 2)
        return self._effects if np.array_equal(nodes, self._thinned[0]) else self._effects_at(nodes)

    def leave_one_out(
        self, chunks: Callable[[], Iterable[Rows]], seed: int = 0, pit: bool = False
    ) -> LeftOut:
        return self._leaving_out().each_row(chunks)

    def leave_out_levels(self, rows: Rows, codes: np.ndarray) -> LeftOut:
        """Each set of rows with one code, as predicted jointly from all the others."""
        return self._leaving_out().each_set(rows, codes)

    # Draws

    def draw(self, chains: int, draws: int, seed: int) -> Draws:
        """Independent draws of θ, and of β given it. `with_effects` adds the group effects."""
        rng, population = np.random.default_rng(seed), self._density.population
        x = self._integral.draw(chains * draws, rng, self._density.is_costly)

        def v(theta: Theta, given: Gaussian, normals: Array) -> Array:
            noise = (theta.sigma[:, None] * normals)[:, None]
            return given.mean + batched.solve(given.factor, noise, transposed=True)[:, 0]

        normals = rng.standard_normal((len(x), len(population.origin)))
        beta = population.origin + self._density.each(x, v, normals) @ population.basis.T
        theta = self._theta(x)
        return Draws(
            beta.reshape(chains, draws, -1),
            {name: values.reshape(chains, draws) for name, values in theta.scales.items()},
            tuple(root.reshape(chains, draws, *root.shape[1:]) for root in theta.roots),
        )

    def with_effects(self, draws: Draws, seed: int) -> Draws:
        if not self.problem.groups:
            return draws
        shape = draws.sigma.shape
        theta = Theta(
            {name: values.ravel() for name, values in draws.scales.items()},
            tuple(root.reshape(-1, *root.shape[-2:]) for root in draws.group_roots),
        )
        beta, elimination = draws.beta.reshape(len(theta.sigma), -1), self._density.elimination
        effects = [np.empty((len(beta), *own.shape[:2])) for own, _ in elimination.sums]
        size = 1 + _DRAWN_CELLS // (elimination.cells + sum(x[0].size for x in effects))

        def draw(start: int) -> None:
            some, rng = slice(start, start + size), np.random.default_rng([seed, 3, start])
            drawn = Effects(self._density, theta.select(some)).draw(beta[some], rng)
            for whole, part in zip(effects, drawn, strict=True):
                whole[some] = part

        starts = range(0, len(beta), size)
        with progress("Drawing group effects", len(starts)) as advance:
            for batch in (starts[k : k + 32] for k in range(0, len(starts), 32)):
                advance(len(in_parallel(draw, batch)))
        return replace(draws, group_effects=tuple(x.reshape(*shape, *x.shape[1:]) for x in effects))


def _total_covariance(marginals: Mixture, within: Array) -> Array:
    """Cov E[· | θ] + E Cov[· | θ], where `within` is the second."""
    between = (marginals.loc.T - marginals.loc @ marginals.weights).T * np.sqrt(marginals.weights)
    return without_missing_moments(between @ between.T + within, marginals.sd)


def _covariance_of_v(theta: Theta, given: Gaussian) -> Array:
    return theta.sigma[:, None, None] ** 2 * batched.inverse_gram(given.factor)

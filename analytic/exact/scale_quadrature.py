"""The posterior of σ and τ by quadrature, with the coefficients integrated out.

In x = log(κ/σ) and s = log σ, with m rows left after the flat directions, the likelihood is

    σ⁻ᵐ · Π(1 + r²d²)^(−1/2) · exp(−Q(r)/2σ²),   Q(r) = rss + Σ u²/(1 + r²d²),   r = eˣ.

Only x costs O(p), so it is the outer integral. Given x, there are three cases: σ is determined,
σ² is inverse gamma, or log σ has some other log-concave density.
"""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA, Scales
from twinreg.problem.priors.scales import ScalePrior, log_gamma_width
from twinreg.problem.problem import Problem

from ..marginals import Marginal, PointMass, RootInverseGamma
from .conditional import Integrator, Nodes
from .directions import Directions
from .gauss_rules import fewer_nodes
from .log_concave import LogConcave
from .quadrature import (
    Joint,
    Lattice,
    LogDensity,
    Tabulated,
    integrate,
    integrate_out,
    moment_order,
)
from .svd_form import SVDForm


def log_sigma_estimates(problem: Problem, directions: Directions) -> list[float]:
    """Estimates of log σ: from its prior, from least squares, and with β at its prior mean."""
    sigmas = [problem.sigma.typical] if problem.sigma.proper else []
    if not problem.sigma.known:
        rss, u, rows = directions.rss, directions.u, max(problem.marginal_df, 1)
        sigmas += [math.sqrt(rss / rows), math.sqrt((rss + float(u @ u)) / rows)]
    return [math.log(sigma) for sigma in sigmas if sigma]


def theta_at(problem: Problem, scale: ScalePrior, s: Array, t: Array) -> Scales:
    """σ = eˢ and τ = eᵗ, but a known one is exactly as it was given. `scale` is τ's prior."""
    return {
        name: np.full(len(s), prior.typical) if prior.known else np.exp(np.minimum(log, 700))
        for name, prior, log in ((SIGMA, problem.sigma, s), (SCALE, scale, t))
        if name in problem.scale_priors
    }


class ScaleQuadrature(Integrator):
    """p(σ, τ | y). `scale` is the prior of τ, which may differ from the Problem's."""

    def __init__(self, svd: SVDForm, scale: ScalePrior) -> None:
        problem = svd.problem
        self._svd, self._directions = svd, svd.directions
        self._tails, self._m = problem.tails, problem.marginal_df
        self._sigma, self._scale = problem.sigma, scale
        self._estimates = log_sigma_estimates(problem, svd.directions)
        self.relative = problem.merged_prior.relative or not len(problem.merged_prior)
        self._determined = self._sigma.known or (scale.known and not self.relative)
        self._conjugate = self._sigma.conjugate if self.relative else None
        self._ratio_known = scale.known and (self._sigma.known or self.relative)
        self.closed_form = self._ratio_known and (self._sigma.known or bool(self._conjugate))

    def _theta(self, x: Array, s: Array) -> Scales:
        return theta_at(self._svd.problem, self._scale, s, x if self.relative else x + s)

    def _log_joint(self, x: Any, s: Any, log_det: Array, squares: Array) -> Array:
        """log p(y, x, s), less `log_constant`, and less the residuals' term where σ is known."""
        if not self._sigma.known:
            squares = squares + self._directions.rss
        with np.errstate(divide="ignore"):
            misfit = np.exp(np.minimum(np.log(squares) - 2 * s, 650.0))
        log_likelihood = -0.5 * log_det - self._m * s - 0.5 * misfit
        log_prior = self._scale.log_density_of_log(x if self.relative else x + s)
        return log_likelihood + self._sigma.log_density_of_log(s) + log_prior

    def _log_joint_at(self, x: Any, s: Any) -> Array:
        return self._log_joint(x, s, *self._svd.evidence_terms(np.asarray(x)))

    def _given_ratio(self, x: Array) -> LogConcave:
        """The density of s = log σ given each x."""
        log_det, squares = self._svd.evidence_terms(x[:, None])
        bracket = [0.5 * np.log(np.maximum(squares + self._directions.rss, 1e-300))[:, 0]]
        if self._sigma.proper:
            bracket.append(np.full(len(x), math.log(self._sigma.typical)))
        if not self.relative:
            bracket.append(math.log(self._scale.typical) - x)
        low, high = np.min(bracket, axis=0) - 20, np.max(bracket, axis=0) + 10
        return LogConcave(lambda s: self._log_joint(x[:, None], s, log_det, squares), low, high)

    def _determined_log_sigma(self, x: Array) -> Array:
        if self._sigma.known:
            return np.full(len(x), math.log(self._sigma.typical))
        return math.log(self._scale.typical) - x

    def _inverse_gamma(self, squares: Array) -> tuple[float, Array]:
        assert self._conjugate is not None
        a, b = self._conjugate
        return a + self._m / 2, b + (squares + self._directions.rss) / 2

    def nodes_at(self, x: Array) -> Nodes:
        """σ given each x, weighted by the density of x."""
        stretch, df = None, math.inf
        if self._determined:
            s = self._determined_log_sigma(x)
            log_weights = self._log_joint_at(x, s)
        elif self._conjugate:
            log_det, squares = self._svd.evidence_terms(x)
            shape, rate = self._inverse_gamma(squares)
            s, df = 0.5 * np.log(rate / shape), 2 * shape
            # The integral over s is the density at its mode, times this width.
            log_weights = self._log_joint(x, s, log_det, squares) + log_gamma_width(shape)
        else:
            given = self._given_ratio(x)
            points, log_weights = given.nodes(moment_order(self._tails.identified))
            s, stretch = given.mode, np.exp(points - given.mode[:, None])
        return Nodes(log_weights, self._theta(x, s), stretch, df)

    def _ratio_bracket(self) -> list[float]:
        """Values of log(κ/σ) that bracket the quadrature, from the prior and from the data."""
        d, u, sigmas = self._directions.d, self._directions.u, self._estimates
        scale = math.log(self._scale.typical)
        bracket = [scale] if self.relative else [scale - s for s in sigmas]
        return bracket + self.data_bracket() if len(d) and u.any() else bracket

    def data_bracket(self) -> list[float]:
        """log(κ/σ) where κd = σ for the largest and least d, and where κ = max |u/d|."""
        d, u = self._directions.d, self._directions.u
        largest = math.log(np.abs(u / d).max())
        return [-math.log(d[0]), -math.log(d[-1]), *(largest - s for s in self._estimates)]

    @cached_property
    def _lattice(self) -> Lattice:
        """The lattice in x, wide enough for those moments of σ and κ that exist."""
        if self._ratio_known:
            s = 0.0 if self.relative else math.log(self._sigma.typical)
            x = np.array([math.log(self._scale.typical) - s])
            return Lattice(1.0, x, self.nodes_at(x).log_totals)

        def integrands(x: Array) -> Array:
            nodes = self.nodes_at(x)
            s = np.log(nodes.sigma)
            tilts = [
                moment_order(self._tails.sigma) * s,
                moment_order(self._tails.unidentified) * (x + s),
            ]
            return nodes.log_totals + np.array([np.zeros_like(x), *tilts])

        return integrate(integrands, self._ratio_bracket())

    @cached_property
    def nodes(self) -> Nodes:
        nodes = self.nodes_at(self._lattice.x)
        # The lattice's end nodes also carry the mass beyond them.
        tails = self._lattice.log_values - nodes.log_totals
        return replace(nodes, log_weights=(nodes.log_weights.T + tails).T)

    @property
    def log_evidence(self) -> float:
        residuals = self._directions.rss / self._sigma.typical**2 if self._sigma.known else 0.0
        return self._directions.log_constant - residuals / 2 + self._lattice.log_integral

    @cached_property
    def prediction_nodes(self) -> Nodes:
        return fewer_nodes(self._svd, self.nodes, self._lattice.x, self.nodes_at)

    def marginal(self, scale: str) -> Marginal:
        if scale not in self._svd.problem.scale_priors:
            raise KeyError(scale)
        return self._sigma_marginal if scale == SIGMA else self._scale_marginal

    @cached_property
    def _sigma_marginal(self) -> Marginal:
        if self._sigma.known:
            return PointMass(self._sigma.typical)
        if self.closed_form:
            shape = self.nodes.df / 2
            return RootInverseGamma(shape, shape * float(self.nodes.sigma[0]) ** 2)
        s, tail = np.log(self.nodes.sigma), self._tails.sigma
        if self._scale.known:
            log_scale, slope = math.log(self._scale.typical), float(not self.relative)
            bracket = s[self._lattice.weights > 1e-12]
            return Tabulated.of(
                lambda s: self._log_joint_at(log_scale - slope * s, s), bracket, tail
            )
        if self._scale_is_tighter:
            assert isinstance(self._scale_marginal, Tabulated)
            return self._marginal(
                lambda t: partial(self._joint, t=t), s, self._scale_marginal.lattice, tail
            )
        return self._marginal(self._at_ratios, s, self._lattice, tail)

    @cached_property
    def _scale_marginal(self) -> Marginal:
        if self._scale.known:
            return PointMass(self._scale.typical)
        tail = self._tails.scale
        if self.relative or self._sigma.known:
            s = 0.0 if self.relative else math.log(self._sigma.typical)
            bracket = [s + ratio for ratio in self._ratio_bracket()]
            return Tabulated.of(lambda t: self.nodes_at(t - s).log_totals, bracket, tail)
        t = np.log(self.nodes.theta[SCALE])
        if self._scale_is_tighter:
            return self._marginal(partial(self._at_ratios, of_scale=True), t, self._lattice, tail)
        assert isinstance(self._sigma_marginal, Tabulated)
        return self._marginal(
            lambda s: partial(self._joint, s), t, self._sigma_marginal.lattice, tail
        )

    @cached_property
    def _scale_is_tighter(self) -> bool:
        """Whether log τ varies less than log σ. The tighter one's lattice serves for the other."""
        if self.relative:
            return False
        logs = np.log([self.nodes.sigma, self.nodes.theta[SCALE]])
        variances = np.diag(np.cov(logs, aweights=self._lattice.weights, ddof=0))
        return bool(variances[1] < variances[0])

    def _at_ratios(self, x: Array, of_scale: bool = False) -> LogDensity:
        """The joint density at each x, as a function of s, or else of t = log τ."""
        misfit = self._svd.evidence_terms(x)
        return lambda at: self._log_joint(x, at - of_scale * x, *misfit)

    def _joint(self, s: Array, t: Array) -> Array:
        """log p(y, s, t). The lattices' steps are powers of 2, so most values of t − s repeat."""
        x, place = np.unique(t - s, return_inverse=True)
        log_det, squares = self._svd.evidence_terms(x)
        return self._log_joint(t - s, s, log_det[place], squares[place])

    def _marginal(self, joint: Joint, at_nodes: Array, over: Lattice, tail: float) -> Tabulated:
        """The marginal of σ or τ, whose typical logarithm at each node is `at_nodes`."""
        likely = self._lattice.weights > 1e-12
        probes = np.round(at_nodes[likely] * 1024) / 1024
        density = integrate_out(joint, over, probes, self._lattice.weights[likely])
        return Tabulated.of(density, probes, tail)

    @cached_property
    def _ratio(self) -> Tabulated:
        return Tabulated(lambda x: self.nodes_at(x).log_totals, self._lattice, math.inf)

    def draw(self, size: int, rng: np.random.Generator) -> Scales:
        x = self._lattice.x if self._ratio_known else self._ratio.log_quantile(rng.random(size))
        if self._determined:
            s = self._determined_log_sigma(x)
        elif self._conjugate:
            shape, rate = self._inverse_gamma(self._svd.evidence_terms(x)[1])
            s = np.log(rate / rng.gamma(shape, size=size)) / 2
        elif self._ratio_known:
            s = np.log(self._sigma_marginal.quantile(rng.random(size)))
        else:
            s = self._given_ratio(x).draw(rng)
        return self._theta(x, np.broadcast_to(s, size))

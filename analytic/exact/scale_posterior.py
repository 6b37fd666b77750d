"""The posterior of σ and τ, with the coefficients integrated out.

In x = log(κ/σ) and s = log σ, with m rows left after the flat directions, the likelihood is

    σ⁻ᵐ · Π(1 + r²d²)^(−1/2) · exp(−Q(r)/2σ²),   Q(r) = rss + Σ u²/(1 + r²d²),   r = eˣ.

Only x costs O(p), so it is the outer integral. Given x, σ is one of three things: determined,
inverse gamma, or log-concave.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.priors.scales import ScalePrior, log_gamma_width

from ..marginals import Marginal, PointMass, RootInverseGamma
from .log_concave import LogConcave
from .quadrature import (
    Joint,
    Lattice,
    LogDensity,
    Tabulated,
    integrate,
    integrate_out,
    log_sum_exp,
    moment_order,
)
from .svd_form import SVDForm


@dataclass(frozen=True, eq=False)
class Nodes:
    """Values of σ and κ with their log weights, in the form that `Mixture` takes.

    At a node both are multiplied by a `stretch`, or by √(df/χ²_df).
    """

    log_weights: Array
    sigma: Array
    kappa: Array
    stretch: Array | None = None
    df: float = math.inf

    @cached_property
    def weights(self) -> Array:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def totals(self) -> Array:
        return self.weights if self.stretch is None else self.weights.sum(axis=1)

    @property
    def log_totals(self) -> Array:
        return self.log_weights if self.stretch is None else log_sum_exp(self.log_weights)


class ScalePosterior:
    """p(σ, τ | y). `scale` is τ or its prior, which may differ from the Problem's."""

    def __init__(self, spectrum: SVDForm, scale: float | ScalePrior) -> None:
        problem = spectrum.problem
        self.spectrum, self.tails, self.m = spectrum, problem.tails, problem.marginal_df
        self._sigma: Any = problem.sigma
        self._scale: Any = scale
        self.relative = problem.prior.relative or not spectrum.any_proper
        self.sigma_known = not isinstance(problem.sigma, ScalePrior)
        self.scale_known = not isinstance(scale, ScalePrior)
        self.determined = self.sigma_known or (self.scale_known and not self.relative)
        self.conjugate = not self.sigma_known and self.relative and bool(self._sigma.conjugate)
        self.ratio_known = self.scale_known and (self.sigma_known or self.relative)
        self.closed_form = self.ratio_known and (self.sigma_known or self.conjugate)

    def _log_joint(self, x: Any, s: Any, log_det: Array, squares: Array) -> Array:
        """Less `Spectrum.log_constant`, and less the spare rows' term where σ is known."""
        if not self.sigma_known:
            squares = squares + self.spectrum.rss
        with np.errstate(divide="ignore"):
            misfit = np.exp(np.minimum(np.log(squares) - 2 * s, 650.0))
        value = -0.5 * log_det - self.m * s - 0.5 * misfit
        if not self.sigma_known:
            value = value + self._sigma.log_density_of_log(s)
        if not self.scale_known:
            value = value + self._scale.log_density_of_log(x if self.relative else x + s)
        return value

    def log_joint(self, x: Any, s: Any) -> Array:
        return self._log_joint(x, s, *self.spectrum.misfit(np.asarray(x)))

    def _given_ratio(self, x: Array) -> LogConcave:
        log_det, squares = self.spectrum.misfit(x[:, None])
        marks = [0.5 * np.log(np.maximum(squares + self.spectrum.rss, 1e-300))[:, 0]]
        if self._sigma.proper:
            marks.append(np.full(len(x), math.log(self._sigma.typical)))
        if not self.relative:
            marks.append(math.log(self._scale.typical) - x)
        low, high = np.min(marks, axis=0) - 20, np.max(marks, axis=0) + 10
        return LogConcave(lambda s: self._log_joint(x[:, None], s, log_det, squares), low, high)

    def _determined_log_sigma(self, x: Array) -> Array:
        if self.sigma_known:
            return np.full(len(x), math.log(self._sigma))
        return math.log(self._scale) - x

    def _inverse_gamma(self, squares: Array) -> tuple[float, Array]:
        a, b = self._sigma.conjugate
        return a + self.m / 2, b + (squares + self.spectrum.rss) / 2

    def nodes_at(self, x: Array) -> Nodes:
        """σ given each x, weighted by the density of x."""
        stretch, df = None, math.inf
        if self.determined:
            s = self._determined_log_sigma(x)
            log_weights = self.log_joint(x, s)
        elif self.conjugate:
            log_det, squares = self.spectrum.misfit(x)
            shape, rate = self._inverse_gamma(squares)
            s, df = 0.5 * np.log(rate / shape), 2 * shape
            # The integral over s is the density at its mode, times this width.
            log_weights = self._log_joint(x, s, log_det, squares) + log_gamma_width(shape)
        else:
            given = self._given_ratio(x)
            points, log_weights = given.nodes(moment_order(self.tails.seen))
            s, stretch = given.mode, np.exp(points - given.mode[:, None])
        return Nodes(log_weights, np.exp(s), np.exp(np.minimum(x + s, 700.0)), stretch, df)

    def sigma_landmarks(self) -> list[float]:
        if self.sigma_known:
            return [math.log(self._sigma)]
        spectrum, rows = self.spectrum, max(self.m, 1)
        total = spectrum.rss + float(spectrum.u @ spectrum.u)
        marks = [math.sqrt(spectrum.rss / rows), math.sqrt(total / rows), self._sigma.typical]
        return [math.log(mark) for mark in marks if mark]

    def ratio_landmarks(self) -> list[float]:
        """Where the data start and stop mattering, and where each prior would put x."""
        d, u, sigmas = self.spectrum.d, self.spectrum.u, self.sigma_landmarks()
        scale = math.log(self._scale if self.scale_known else self._scale.typical)
        marks = [scale] if self.relative else [scale - s for s in sigmas]
        return marks + self.data_landmarks() if len(d) and u.any() else marks

    def data_landmarks(self) -> list[float]:
        d, u = self.spectrum.d, self.spectrum.u
        largest = math.log(np.abs(u / d).max())
        return [-math.log(d[0]), -math.log(d[-1]), *(largest - s for s in self.sigma_landmarks())]

    @cached_property
    def _lattice(self) -> Lattice:
        """For x, covering the moments of σ and κ that exist."""
        if self.ratio_known:
            x = math.log(self._scale) - (0 if self.relative else math.log(self._sigma))
            return Lattice(1.0, np.array([x]), self.nodes_at(np.array([x])).log_totals)

        def integrands(x: Array) -> Array:
            nodes = self.nodes_at(x)
            s = np.log(nodes.sigma)
            tilts = [moment_order(self.tails.sigma) * s, moment_order(self.tails.unseen) * (x + s)]
            return nodes.log_totals + np.array([np.zeros_like(x), *tilts])

        return integrate(integrands, self.ratio_landmarks())

    @cached_property
    def nodes(self) -> Nodes:
        nodes = self.nodes_at(self._lattice.x)
        tails = self._lattice.log_values - nodes.log_totals
        return replace(nodes, log_weights=(nodes.log_weights.T + tails).T)

    @property
    def log_evidence(self) -> float:
        spare = 0.5 * self.spectrum.rss / self._sigma**2 if self.sigma_known else 0.0
        return self.spectrum.log_constant - spare + self._lattice.log_integral

    @cached_property
    def sigma(self) -> Marginal:
        if self.sigma_known:
            return PointMass(self._sigma)
        if self.closed_form:
            shape = self.nodes.df / 2
            return RootInverseGamma(shape, shape * float(self.nodes.sigma[0]) ** 2)
        s = np.log(self.nodes.sigma)
        if self.scale_known:
            log_scale, slope = math.log(self._scale), float(not self.relative)
            marks = s[self._lattice.weights > 1e-12]
            return Tabulated.of(
                lambda s: self.log_joint(log_scale - slope * s, s), marks, self.tails.sigma
            )
        tail = self.tails.sigma
        if self._scale_is_tighter:
            assert isinstance(self.scale, Tabulated)
            return self._marginal(lambda t: partial(self._joint, t=t), s, self.scale.lattice, tail)
        return self._marginal(self._at_ratios, s, self._lattice, tail)

    @cached_property
    def scale(self) -> Marginal:
        if self.scale_known:
            return PointMass(self._scale)
        tail = self.tails.scale
        if self.relative or self.sigma_known:
            s = 0.0 if self.relative else math.log(self._sigma)
            marks = [s + mark for mark in self.ratio_landmarks()]
            return Tabulated.of(lambda t: self.nodes_at(t - s).log_totals, marks, tail)
        t = np.log(self.nodes.kappa)
        if self._scale_is_tighter:
            return self._marginal(partial(self._at_ratios, of_scale=True), t, self._lattice, tail)
        assert isinstance(self.sigma, Tabulated)
        return self._marginal(lambda s: partial(self._joint, s), t, self.sigma.lattice, tail)

    @cached_property
    def _scale_is_tighter(self) -> bool:
        """The tighter of σ and τ is integrated over x, and the other over it, in a few nodes."""
        if self.relative:
            return False
        logs = np.log([self.nodes.sigma, self.nodes.kappa])
        variances = np.diag(np.cov(logs, aweights=self._lattice.weights, ddof=0))
        return bool(variances[1] < variances[0])

    def _at_ratios(self, x: Array, of_scale: bool = False) -> LogDensity:
        """The joint density at each x, as a function of s, or else of t = log τ."""
        misfit = self.spectrum.misfit(x)
        return lambda at: self._log_joint(x, at - of_scale * x, *misfit)

    def _joint(self, s: Array, t: Array) -> Array:
        """On two lattices whose steps are powers of 2, most differences t − s are repeats."""
        x, place = np.unique(t - s, return_inverse=True)
        log_det, squares = self.spectrum.misfit(x)
        return self._log_joint(t - s, s, log_det[place], squares[place])

    def _marginal(self, joint: Joint, at_nodes: Array, over: Lattice, tail: float) -> Tabulated:
        """Of s or t, whose typical value at each node is `at_nodes`."""
        likely = self._lattice.weights > 1e-12
        probes = np.round(at_nodes[likely] * 1024) / 1024
        density = integrate_out(joint, over, probes, self._lattice.weights[likely])
        return Tabulated.of(density, probes, tail)

    @cached_property
    def _ratio(self) -> Tabulated:
        return Tabulated(lambda x: self.nodes_at(x).log_totals, self._lattice, math.inf)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Independent draws of σ and τ."""
        x = self._lattice.x if self.ratio_known else self._ratio.log_quantile(rng.random(size))
        if self.sigma_known:
            sigma = np.full(size, self._sigma)
        elif self.determined:
            sigma = np.exp(self._determined_log_sigma(x))
        elif self.conjugate:
            shape, rate = self._inverse_gamma(self.spectrum.misfit(x)[1])
            sigma = np.sqrt(rate / rng.gamma(shape, size=size))
        elif self.ratio_known:
            sigma = self.sigma.quantile(rng.random(size))
        else:
            sigma = np.exp(self._given_ratio(x).draw(rng))
        if self.scale_known:
            return sigma, np.full(size, self._scale)
        return sigma, np.exp(x) * (1.0 if self.relative else sigma)


class NoiseFree:
    """The limit σ → 0 of an exact fit. Nothing is learned of τ, and there is no evidence."""

    closed_form = True
    log_evidence = math.nan
    sigma = PointMass(0.0)

    def __init__(self, scale: float) -> None:
        self.scale = PointMass(scale)
        self.nodes = Nodes(np.zeros(1), np.zeros(1), np.array([np.nan_to_num(scale, nan=1.0)]))

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return np.zeros(size), np.full(size, self.scale.value)

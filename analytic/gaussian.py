"""The Gaussian prior, by algebra.

    β ~ N(μ, κ²Σ)        y | β ~ N(Hβ, σ²)

Given σ and κ the posterior is Gaussian, with C = (Σ⁻¹/κ² + HᵀH/σ²)⁻¹ and mean
C(Hᵀy/σ² + Σ⁻¹μ/κ²). In the coordinates of `Spectrum` that is one line per direction, `shrink`.
Where σ or the scale is unknown, the posterior is a mixture of these over their values.
"""

import math
from functools import cached_property

import numpy as np

from twinreg.common.types import Array
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.problem import Problem

from .exact.conditionals import Conditionals, InBlocks
from .exact.gauss_rules import thinned
from .exact.mixture import Mixture, second_moments
from .exact.scale_posterior import Nodes, NoiseFree, ScalePosterior
from .exact.svd_form import SVDForm
from .marginals import Marginal
from .solution import Draws, Solution

_CACHED_CELLS = 1 << 14


def solve(problem: Problem, seed: int = 0) -> "GaussianSolution":
    """The exact posterior. Nothing in it is random, so the seed is not used."""
    return GaussianSolution(problem)


def shrink(spectrum: SVDForm, sigma: Array, kappa: Array) -> tuple[Array, Array]:
    """The posterior mean and variance of each seen direction, one row for each (σ, κ).

    With λ = σ²/κ², they are d·u/(d² + λ), which is ridge, and σ²/(d² + λ).
    """
    d, u, lam = spectrum.d, spectrum.u, (sigma / kappa)[:, None] ** 2
    inverse = 1 / (d**2 + lam)
    return d * u * inverse, sigma[:, None] ** 2 * inverse


class GaussianSolution(Solution):
    """A mixture of Gaussians, or of Student t, over the nodes of a `Hyperposterior`."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.spectrum = problem, SVDForm(problem)
        scale = problem.prior.scale
        self.hyper: ScalePosterior | NoiseFree
        if problem.noise_free:
            self.hyper = NoiseFree(math.nan if isinstance(scale, ScalePrior) else scale)
        else:
            self.hyper = ScalePosterior(self.spectrum, scale)

    @property
    def method(self) -> str:
        return "closed form" if self.hyper.closed_form else "quadrature"

    @property
    def sigma(self) -> Marginal:
        return self.hyper.sigma

    @property
    def scale(self) -> Marginal:
        return self.hyper.scale

    @property
    def log_evidence(self) -> float:
        return self.hyper.log_evidence

    @cached_property
    def _given(self) -> Conditionals:
        return self._at(self.hyper.nodes)

    def _at(self, nodes: Nodes) -> Conditionals:
        means, variances = shrink(self.spectrum, nodes.sigma, nodes.kappa)
        return Conditionals(nodes, means, variances, self.problem.tails, self.spectrum.any_unseen)

    @cached_property
    def coefficients(self) -> InBlocks:
        return InBlocks(self._given, self.spectrum.coefficients)

    @cached_property
    def _given_for_rows(self) -> Conditionals:
        if isinstance(self.hyper, NoiseFree):
            return self._given
        return self._at(thinned(self.hyper, lambda nodes: self._given.matches(self._at(nodes))))

    def predict(self, H: Array, weights: Array) -> tuple[Mixture, Mixture]:
        line = self.spectrum.combinations(H)
        without_noise, with_noise = self._given_for_rows.mixtures(line, 0.0, 1 / weights)
        return without_noise, with_noise

    @cached_property
    def cov(self) -> Array:
        """E[C] + Cov[mean] over the nodes."""
        nodes, loadings = self.hyper.nodes, self.spectrum.coefficients.loadings
        weights, spread = second_moments(nodes.weights, nodes.stretch, nodes.df)
        means, variances = self._given.means, self._given.variances
        within = loadings * np.sqrt(spread @ variances)
        between = loadings @ ((means - weights @ means).T * np.sqrt(weights))
        cov = self.spectrum.loose_cov(*(float(spread @ x**2) for x in (nodes.sigma, nodes.kappa)))
        cov += within @ within.T + between @ between.T
        endless = np.flatnonzero(np.isinf(self.coefficients.sd))
        cov[endless, :] = cov[:, endless] = np.nan
        cov[endless, endless] = np.inf
        return cov

    def _kappa(self, sigma: Array, scale: Array) -> Array:
        if self.problem.noise_free:
            return np.broadcast_to(self.hyper.nodes.kappa, sigma.shape)
        return self.problem.prior.multiplier(sigma, scale)

    def mode(self, sigma: float, scale: float) -> Array:
        at = np.array([sigma])
        means, _ = shrink(self.spectrum, at, self._kappa(at, np.array([scale])))
        return self.spectrum.coefficients.offset + self.spectrum.coefficients.loadings @ means[0]

    def draw(self, chains: int, draws: int, seed: int) -> Draws:
        """Independent draws: σ and τ first, then the coefficients given them."""
        rng = np.random.default_rng(seed)
        sigma, scale = self.hyper.draw(chains * draws, rng)
        kappa = self._kappa(sigma, scale)
        gamma = rng.standard_normal((len(sigma), len(self.spectrum.d)))
        size = 1 + _CACHED_CELLS // (1 + gamma.shape[1])
        for some in (slice(start, start + size) for start in range(0, len(sigma), size)):
            means, variances = shrink(self.spectrum, sigma[some], kappa[some])
            gamma[some] = means + np.sqrt(variances) * gamma[some]
        beta = self.spectrum.draw(gamma, sigma, kappa, rng)
        shape = (chains, draws)
        return Draws(beta.reshape(*shape, -1), sigma.reshape(shape), scale.reshape(shape))

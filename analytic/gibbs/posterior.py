"""The posterior as the Gibbs sampler gives it, with Rao-Blackwellised moments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, special

from twinreg.common.linear_algebra import compress
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA

from ..marginals import Marginal, PointMass, Sampled
from ..solution import Draws
from .chains import Trace
from .converge import Run
from .effective_size import effective_size
from .reduced import Reduced
from .solution import Empirical, ReducedSolution

# With more columns, inverting a q × q matrix for each draw would cost more than the sampling.
_MAX_INVERTED = 64
_MAX_COMPRESSED = 1000
_BAND_DRAWS = 4096
_MAX_THINNING = 200
# Over-relaxed draws that are closer than this are correlated.
_MIN_STRIDE = 3
# Of importance weights: their effective size per draw, and their upper bound over their mean.
_MIN_WEIGHT_EFFICIENCY, _MAX_WEIGHT = 0.5, 20.0
# Values of log τ beyond those of any float.
_LOG_LIMITS = np.array([-1e3, 1e3])
_BLOCK_CELLS = 1 << 20
_BLOCK_COMBINATIONS = 64


@dataclass(frozen=True, eq=False)
class Gibbs(ReducedSolution):
    """With m = E[x | v, σ, τ], the mean is E m and the covariance is Cov m + E Cov[x | v, σ, τ].

    Each family's subclass adds the mode and the evidence.
    """

    reduced: Reduced
    run: Run
    seed: int
    method = "conjugate Gibbs"

    @cached_property
    def centre(self) -> Array:
        means = self.run.trace.means
        return means[0, 0] + (means - means[0, 0]).mean(axis=(0, 1))

    @cached_property
    def noise_variance(self) -> float:
        return float(np.mean(self._scales(self.run.trace)[SIGMA] ** 2))

    @cached_property
    def _root(self) -> Array:
        """S, with the covariance of x as SᵀS."""
        draws = self.run.trace.points[..., 0].size
        x, means, points, v = (part.reshape(draws, -1) for part in self.run.trace)
        if len(self.centre) > _MAX_INVERTED:
            return np.vstack([means - self.centre, x - means]) / math.sqrt(len(x))
        # A quarter of the conditional covariances already has less noise than all the draws.
        some = Trace(x[::4], means[::4], points[::4], v[::4])
        within = _conditional_root(self.reduced, some.points, self.variances(some))
        return np.vstack([compress(means - self.centre) / math.sqrt(len(x)), within])

    def variances(self, trace: Trace) -> Array:
        """The v that go with these draws. A family that does not keep them draws them here."""
        return trace.v

    @cached_property
    def _compressed_root(self) -> Array:
        return compress(self._root) if len(self.centre) <= _MAX_COMPRESSED else self._root

    def covariance_root(self, loadings: Array) -> Array:
        root, shared = self._compressed_root, (loadings == loadings[:1]).all(axis=0)
        if len(loadings) < 2 or shared.mean() < 0.9:
            return loadings @ root.T
        # The points of a curve differ in only a few columns.
        return root @ (loadings[0] * shared) + loadings[:, ~shared] @ root[:, ~shared].T

    @cached_property
    def coefficients(self) -> Empirical:
        reduced, root = self.reduced, self._root
        noise = np.linalg.norm(reduced.noise, axis=1)
        free = np.sum((root @ reduced.coupling.T) ** 2, axis=0) + self.noise_variance * noise**2
        sd = reduced.join(np.linalg.norm(reduced.shape.apply(root), axis=0), np.sqrt(free))
        mean = reduced.coefficients(self.centre)

        def standardised(some: slice) -> Array:
            beta = self.chains.beta.reshape(-1, len(mean))[:, some]
            return np.ascontiguousarray(((beta - mean[some]) / sd[some]).T)

        tail = reduced.join(self.tail(), self.tail(reduced.coupling, noise))
        return Empirical(mean, sd, tail, standardised, self.run.trace.points[..., 0].size)

    def combinations(self, C: Array) -> Empirical:
        """With quantiles from all the draws, where predictions use a subsample."""
        (moments,) = self._combinations(C, [np.zeros(len(C))])
        units = np.where(moments.width > 0, moments.width, 1.0)[:, None]

        def standardised(some: slice) -> Array:
            beta = self.chains.beta.reshape(-1, C.shape[1])
            return (C[some] @ beta.T - moments.centre[some, None]) / units[some]

        return replace(moments, standardised=standardised, draws=self.chains.sigma.size)

    def quantiles_if_wider(self, factor: float, levels: Sequence[float]) -> Array | None:
        """Where that changes only τ's prior, by resampling the draws with importance weights.

        The weights must be bounded over every τ, or a mode that has no draws could take over.
        The density of log τ is log-concave, so they are largest at one of its limits.
        """
        prior, blocks = self.problem.scale, self.problem.proper_blocks
        if prior.known or any(block.slab or SCALE not in block.scale_names for block in blocks):
            return None
        logs = self.reduced.log_scales(self.run.trace.points)[..., 1].ravel()
        log_weights, at_limits = (
            prior.log_density_of_log(t - math.log(factor)) - prior.log_density_of_log(t)
            for t in (logs, _LOG_LIMITS)
        )
        weights, now = special.softmax(log_weights), self.coefficients
        bounded = at_limits.max() < special.logsumexp(log_weights, b=_MAX_WEIGHT / now.draws)
        if not (bounded and 1 / np.sum(weights**2) > _MIN_WEIGHT_EFFICIENCY * now.draws):
            return None
        kept = np.searchsorted(np.cumsum(weights), (np.arange(now.draws) + 0.5) / now.draws)
        wider = replace(now, standardised=lambda some: now.standardised(some).take(kept, axis=1))
        return wider.quantiles(levels)

    @cached_property
    def mcse(self) -> Array:
        changes = self.reduced.change(self.run.trace.means - self.centre)
        return np.where(np.isfinite(self.coefficients.sd), self._error_of_mean(changes), np.inf)

    def combinations_mcse(self, C: Array) -> Array:
        loadings, changes = self.reduced.combination_terms(C)[1], self.run.trace.means - self.centre
        blocks = np.array_split(loadings, 1 + len(C) // _BLOCK_COMBINATIONS)
        errors = np.concatenate([self._error_of_mean(changes @ block.T) for block in blocks])
        return np.where(np.isfinite(self.combinations(C).sd), errors, np.inf)

    def _error_of_mean(self, deviations: Array) -> Array:
        variance = np.einsum("cdj,cdj->j", deviations, deviations) / self.coefficients.draws
        relative = 1 / effective_size(deviations) + self.run.sampler.weight_error**2
        return np.sqrt(variance * relative)

    def marginal(self, scale: str) -> Marginal:
        if (prior := self.problem.scale_priors[scale]).known:
            return PointMass(prior.typical)
        draws = self._scales(self.run.trace)[scale]
        return Sampled(draws.ravel(), getattr(self.problem.tails, scale))

    @cached_property
    def chains(self) -> Draws:
        rng = np.random.default_rng([self.seed, 2])
        return self._draws(self.run.trace, rng, self.run.sampler.target.relaxation)

    def draw(self, chains: int, draws: int, seed: int) -> Draws:
        """Chains thinned until their draws are nearly independent: the fit's own, if they serve."""
        run, rng = self.run, np.random.default_rng([seed, 3])
        count, length = run.trace.x.shape[:2]
        stride = length // draws
        if seed == self.seed and chains <= count <= run.ess / draws and stride >= _MIN_STRIDE:
            kept = np.s_[:chains, : stride * draws : stride]
            return self._draws(Trace(*(part[kept] for part in run.trace)), rng)
        thin = min(math.ceil(run.sweeps / run.ess), _MAX_THINNING)
        sampler = run.sampler.fork(chains, seed)
        if thin < _MIN_STRIDE:  # With none, the slowest coefficients would need more thinning.
            sampler.retarget(relaxation=sampler.target.relaxation / 2)
        sampler.sample(1, 10 * thin)
        return self._draws(sampler.sample(draws, thin), rng)

    @cached_property
    def sample(self) -> tuple[Array, Array]:
        """Evenly spaced draws of x and σ."""
        x, sigma = self.run.trace.x, self._scales(self.run.trace)[SIGMA].ravel()
        some = np.linspace(0, len(sigma) - 1, min(len(sigma), _BAND_DRAWS)).astype(int)
        return x.reshape(len(sigma), -1)[some], sigma[some]

    def _scales(self, trace: Trace) -> dict[str, Array]:
        """Draws of σ and τ, with a known one exactly as it was given."""
        logs = np.moveaxis(self.reduced.log_scales(trace.points), -1, 0)
        return {
            name: np.full(log.shape, prior.typical) if prior.known else np.exp(log)
            for (name, prior), log in zip(self.problem.scale_priors.items(), logs, strict=False)
        }

    def _draws(self, trace: Trace, rng: np.random.Generator, relaxation: float = 0.0) -> Draws:
        scales = self._scales(trace)
        beta = self.reduced.draw_coefficients(trace.x, scales[SIGMA], rng, relaxation)
        return Draws(beta, scales)


def _conditional_root(reduced: Reduced, points: Array, v: Array) -> Array:
    """S, with SᵀS the mean of (AᵀA/σ² + diag(1/sds²))⁻¹, for the prior sds given each v.

    For accuracy, the matrices are inverted in a basis where a typical one is the identity.
    """
    sigma, prior, q = np.exp(points[:, :1]), 1 / reduced.prior_sds(points, v), v.shape[1]
    typical = np.vstack([reduced.A / np.median(sigma), np.diag(np.median(prior, axis=0))])
    basis, triangle = np.linalg.qr(typical)
    whiten = linalg.solve_triangular(triangle, np.eye(q))
    gram = basis[:-q].T @ basis[:-q]
    noise_precision, size = (np.median(sigma) / sigma) ** 2, _BLOCK_CELLS // q**2

    def total(start: int) -> Array:
        rows = prior[start : start + size, :, None] * whiten
        precision = rows.mT @ rows + noise_precision[start : start + size, None] * gram
        return np.linalg.inv(precision).sum(axis=0)

    mean = np.sum(in_parallel(total, range(0, len(v), size)), axis=0) / len(v)
    return np.linalg.cholesky(mean).T @ whiten.T

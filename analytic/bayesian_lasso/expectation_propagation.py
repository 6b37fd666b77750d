"""p(y | σ, κ) by expectation propagation (EP), and unbiased estimates that use EP as a proposal.

Everything is in units of σ and the multipliers, for a batch of points (log σ, log κ) at once. Each
Laplace prior is replaced by a Gaussian site, chosen to match the mean and variance of the tilted
distribution. A slab counts as part of the likelihood.
"""

import math
from dataclasses import dataclass

import numpy as np

from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.threads import stop_if_abandoned
from twinreg.common.types import Array
from twinreg.problem.priors.elastic_net import log_normaliser

from ..gibbs.reduced import FLAT_WIDTH, Reduced
from .two_piece import TwoPiece, latent_variance

_DAMPING = 0.7
_MAX_PASSES = 60
# This many sd from zero, the Laplace density's kink has no effect on a coefficient.
_FAR_SDS = 3.0


class _Gaussian:
    """The model z = Bx + e with x_j ~ N(mean_j, variance_j), for each point of a batch.

    A slab's factor exp(−ρx²/2)/Z multiplies that mean and variance by `kept`.
    """

    def __init__(self, reduced: Reduced, points: Array, mean: Array, variance: Array) -> None:
        self.B = reduced.A * (reduced.multipliers(points) * np.exp(-points[:, :1]))[:, None]
        self.rho = rho = reduced.slab_precisions(points)
        self.kept = kept = 1 / (1 + rho * variance)
        slab: Array | float = 0.0
        if reduced.inverse_slabs.any():
            slab = np.sum((np.log(kept) - rho * kept * mean**2) / 2 - log_normaliser(rho), axis=1)
        mean, variance = kept * mean, kept * variance
        scaled = self.B * np.sqrt(variance)[:, None]
        M = scaled @ scaled.mT
        diagonal = np.einsum("jii->ji", M)
        diagonal += 1 + diagonal * 1e-15 * len(reduced.z)  # Jitter, so that Cholesky succeeds.
        lower = np.linalg.cholesky(M)
        self.whiten = np.array([triangular_inverse(one.T).T for one in lower])
        self.z = reduced.z * np.exp(-points[:, :1])
        self.residual = np.matvec(self.whiten, self.z - np.matvec(self.B, mean))
        misfit = np.sum(self.residual**2, axis=1) + reduced.rss * np.exp(-2 * points[:, 0])
        log_det = np.log(np.einsum("jii->ji", lower)).sum(axis=1) + reduced.df * points[:, 0]
        self.log_likelihood = reduced.log_constant - log_det - misfit / 2 + slab


@dataclass(frozen=True, eq=False)
class EPApproximation:
    """For each point, the sites N(mean, variance) and the cavities N(centre, width²)."""

    reduced: Reduced
    points: Array
    mean: Array
    variance: Array
    centre: Array
    width: Array
    log_likelihood: Array

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.points, self.mean, self.variance, self.centre, self.width, self.log_likelihood

    def __getitem__(self, which: np.ndarray) -> "EPApproximation":
        return EPApproximation(self.reduced, *(part[which] for part in self.arrays))

    @staticmethod
    def join(batches: list["EPApproximation"]) -> "EPApproximation":
        parts = zip(*(batch.arrays for batch in batches), strict=True)
        return EPApproximation(batches[0].reduced, *map(np.concatenate, parts))

    def log_estimates(self, rng: np.random.Generator) -> Array:
        """For each point, the log of one unbiased estimate of p(y | σ, κ).

        Near the kink, v_j is drawn from the approximation and x_j is integrated out exactly.
        Far from it, the site is nearly exact, so x_j is drawn and weighted by prior/site.
        """
        shape, tilted = self.mean.shape, TwoPiece(self.centre, self.width)
        size = np.abs(tilted.quantile(rng.uniform(np.finfo(float).tiny, 1, shape)))
        v = latent_variance(size, rng.standard_normal(shape), rng.random(shape))
        near = tilted.mean**2 < _FAR_SDS**2 * tilted.variance
        near[:, : self.reduced.n_gaussian] = False
        mean, variance = np.where(near, 0.0, self.mean), np.where(near, v, self.variance)
        model = _Gaussian(self.reduced, self.points, mean, variance)

        step = np.sqrt(model.kept * variance) * rng.standard_normal(shape)
        noise = np.matvec(model.B, step) + rng.standard_normal(model.z.shape)
        solved = np.vecmat(model.residual - np.matvec(model.whiten, noise), model.whiten)
        step += model.kept * variance * (np.vecmat(solved, model.B) - model.rho * mean)
        far = step**2 / variance / 2 - np.abs(mean + step) + np.log(math.pi / 2 * variance) / 2
        terms = np.where(near, _log_normaliser_ratio(tilted, 0.0, v), far)
        return model.log_likelihood + terms[:, self.reduced.n_gaussian :].sum(axis=1)


def propagate(reduced: Reduced, points: Array, guess: Array, tolerance: float) -> EPApproximation:
    """Run EP from a guess at x until no mean or sd moves by `tolerance` sd, or _MAX_PASSES."""
    fixed, variance = reduced.n_gaussian, 1 + np.abs(guess) / reduced.multipliers(points)
    variance[:, :fixed] = 1.0
    mean, active = np.zeros_like(variance), np.arange(len(points))
    found = [*np.empty((4, *mean.shape)), np.empty(len(points))]
    for iteration in range(_MAX_PASSES):
        stop_if_abandoned()
        model = _Gaussian(reduced, points[active], mean, variance)
        whitened = model.whiten @ model.B
        information = model.rho + model.kept * np.einsum("jkq,jkq->jq", whitened, whitened)
        information = np.maximum(model.kept * information, FLAT_WIDTH**-2)
        score = model.kept * (np.vecmat(model.residual, whitened) - model.rho * mean)
        # The floor acts only where the data are so precise that the width no longer matters.
        width = np.sqrt(np.maximum(1 / information - variance, 1e-12 * variance))
        tilted = TwoPiece(mean + score / information, width)
        corrections = _log_normaliser_ratio(tilted, mean, variance)[:, fixed:]
        total = model.log_likelihood + corrections.sum(axis=1)
        for whole, part in zip(found, (mean, variance, tilted.centre, width, total), strict=True):
            whole[active] = part

        # Bound each site's variance: near the prior's, or no larger than still has an effect.
        min_precision = 1 / np.maximum(1e4 * tilted.variance, 1)
        precision = np.clip(1 / tilted.variance - 1 / width**2, min_precision, 1e3)
        linear = precision * tilted.mean - (tilted.above - tilted.below)
        change = (mean + variance * score - tilted.mean) / np.sqrt(tilted.variance)
        change = np.abs(change) + np.abs(precision - 1 / variance) * tilted.variance / 2
        damping = np.where(np.arange(mean.shape[1]) < fixed, 0.0, _DAMPING / (1 + iteration // 15))
        precision = damping * precision + (1 - damping) / variance
        linear = damping * linear + (1 - damping) * mean / variance
        mean, variance = linear / precision, 1 / precision
        moving = change[:, fixed:].max(axis=1) > tolerance
        active, mean, variance = active[moving], mean[moving], variance[moving]
        if not len(active):
            break
    return EPApproximation(reduced, points, *found)


def _log_normaliser_ratio(tilted: TwoPiece, mean: Array | float, variance: Array) -> Array:
    """log(∫ cavity × Laplace prior / ∫ cavity × N(mean, variance)), for each x_j."""
    total = tilted.width**2 + variance
    gaussian = np.log(tilted.width**2 / total) / 2 - (tilted.centre - mean) ** 2 / total / 2
    return tilted.log_mass - gaussian


def batch_size(reduced: Reduced) -> int:
    """How many points to take at once."""
    return int(np.clip((1 << 18) // reduced.A.size, 1, 256))

"""The evidence by importance sampling: σ and τ are proposed near Gibbs draws, and x from EP."""

import math

import numpy as np
from scipy import special

from twinreg.common.errors import warn
from twinreg.common.progress import progress
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array

from ..gibbs.reduced import Reduced
from .expectation_propagation import batch_size, propagate

_TARGET_ERROR = 0.005
_MIN_SAMPLES, _MAX_SAMPLES = 512, 16_384
_MAX_WORK = 1e10
_KERNELS = 256
_KERNEL_DF = 4.0
_MIN_ESS = 25


def estimate_log_evidence(
    reduced: Reduced, x: Array, points: Array, seed: int
) -> tuple[float, float]:
    """log p(y) and its standard error, from Gibbs draws of x and (log σ, log κ)."""
    log_weights = importance_sample(reduced, x, points, seed)[1]
    error = _relative_error(log_weights)
    if not error < _MIN_ESS**-0.5:
        warn(
            "The log evidence rests on a few importance weights, so it may be too low by more "
            "than its standard error."
        )
    return float(special.logsumexp(log_weights)) - math.log(len(log_weights)), error


def _relative_error(log_weights: Array) -> float:
    """The standard error of the log of the weights' mean."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.std(ddof=1) / weights.mean() / math.sqrt(len(weights)))


def max_samples(reduced: Reduced, passes: float) -> int:
    """The most samples that the work limit allows, if each factorises `passes` matrices."""
    k, q = reduced.A.shape
    cost = passes * (k * k * q + 4000 * q)
    return int(np.clip(_MAX_WORK / cost, _MIN_SAMPLES, _MAX_SAMPLES))


def importance_sample(reduced: Reduced, x: Array, points: Array, seed: int) -> tuple[Array, Array]:
    """Independent points (log σ, log κ), and the logs of weights whose mean is p(y).

    Args:
        x, points: posterior draws, by chain. They shape the proposal and do not bias the result.
    """
    rng, size = np.random.default_rng([seed, 5]), batch_size(reduced)
    proposal = _Proposal(reduced, x, points) if reduced.unknown.any() else None
    if proposal is None:
        fixed_fit = propagate(reduced, points[0, :1], np.abs(x).mean(axis=(0, 1)), 1e-3)

    def batch(rng: np.random.Generator) -> tuple[Array, Array]:
        if proposal is None:
            fit, log_ratio = fixed_fit[np.zeros(size, int)], np.zeros(size)
        else:
            drawn, guess, log_ratio = proposal.draw(size, rng)
            fit = propagate(reduced, drawn, guess, 0.05)
        log_weights = fit.log_estimates(rng) + log_ratio
        done(size)
        return fit.points, log_weights

    limit = max_samples(reduced, 1 if proposal is None else 5)
    batches: list[tuple[Array, Array]] = []
    with progress("Estimating the evidence", limit) as done:
        while True:
            batches += in_parallel(batch, rng.spawn(len(batches) or -(-_MIN_SAMPLES // size)))
            drawn, log_weights = map(np.concatenate, zip(*batches, strict=True))
            if len(drawn) >= limit or _relative_error(log_weights) <= _TARGET_ERROR:
                return drawn, log_weights


class _Proposal:
    """A Student t kernel density for the unknown ones of (log σ, log τ), from posterior draws."""

    def __init__(self, reduced: Reduced, x: Array, points: Array) -> None:
        self.reduced, self.unknown = reduced, reduced.unknown
        logs = reduced.log_scales(points)
        some = np.linspace(0, logs.shape[1] - 1, _KERNELS // len(logs)).astype(int)
        self.centres, self.guesses = np.concatenate(logs[:, some]), np.concatenate(x[:, some])
        # Each chain sets the width of its own kernels, since chains may sit on different modes.
        roots = [np.linalg.cholesky(np.atleast_2d(np.cov(c[:, self.unknown].T))) for c in logs]
        self.roots = np.repeat(roots, len(some), axis=0) * 0.4

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Points (log σ, log κ), a starting x for each, and log(prior/proposal)."""
        kernels, shape = rng.integers(len(self.centres), size=count), (count, self.unknown.sum())
        logs = self.centres[kernels]
        logs[:, self.unknown] += np.matvec(self.roots[kernels], rng.standard_t(_KERNEL_DF, shape))
        gaps = (logs[:, None] - self.centres)[..., self.unknown]
        t = np.einsum("kij,nkj->nki", np.linalg.inv(self.roots), gaps)
        constant = special.betaln(0.5, _KERNEL_DF / 2) + math.log(_KERNEL_DF) / 2
        log_kernels = -np.sum(constant + (_KERNEL_DF + 1) / 2 * np.log1p(t**2 / _KERNEL_DF), axis=2)
        log_kernels -= np.linalg.slogdet(self.roots)[1] + math.log(len(self.centres))
        log_ratio = self.reduced.log_prior(logs) - special.logsumexp(log_kernels, axis=1)
        # This far from a draw there is no mass, and the arithmetic might overflow.
        stray = np.abs(logs - self.centres[kernels]).max(axis=1) > 30
        logs[stray], log_ratio[stray] = self.centres[kernels[stray]], -np.inf
        return self.reduced.points(logs), self.guesses[kernels], log_ratio

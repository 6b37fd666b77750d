"""Starting the Gibbs sampler: apart, so that it finds every mode of σ and τ."""

from dataclasses import replace

import numpy as np

from twinreg.common.progress import progress
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA
from twinreg.problem.stats.accumulate import inflation

from ..bayesian_lasso.reduced import Reduced
from .chains import Record, Sampler, Walker, each_chain
from .effective_size import effective_size
from .scale_modes import by_region
from .scale_moves import ScalePriors
from .slow_directions import find_ridges
from .target import Target

CHAINS = 4
_SWEEPS = 150
# A Gram matrix then keeps seven digits, far more than Monte Carlo can use.
_MAX_INFLATION = 1e9


def warm_up(reduced: Reduced, seed: int) -> Sampler:
    """Chains start from trusting the data to trusting the prior, since either may be a mode."""
    relative, (learn_sigma, learn_scale) = reduced.relative, reduced.unknown.tolist()
    k, q = reduced.A.shape
    target = Target(
        columns=np.ascontiguousarray(reduced.A.T),
        z=reduced.z,
        rss=float(reduced.rss),
        rows=float(reduced.rows),
        gaussians=reduced.gaussians,
        gram=_gram(reduced),
        least_squares=reduced.least_squares,
        learn_sigma=False,
        learn_scale=False,
        bracket=0.0,
        ridges=find_ridges(reduced, np.empty((0, q)), np.empty(0)),
    )
    forms = np.array([prior.form for prior in reduced.priors])
    priors = ScalePriors(forms, np.array([[-np.inf, np.inf]] * 2), relative)
    fits = np.outer(np.linspace(1, 0, CHAINS), reduced.least_squares)
    starts = zip(fits, _starts(reduced), np.random.default_rng(seed).spawn(CHAINS), strict=True)
    walkers = [Walker(target, priors, (x, point), rng) for x, point, rng in starts]
    free_ratio = learn_scale or (learn_sigma and not relative)
    # With few rows to spare, x pins σ and τ, so they must move with x integrated out.
    pinned = free_ratio and (k < q or reduced.rows < 2 * q)
    target = target._replace(learn_sigma=learn_sigma, learn_scale=learn_scale, bracket=2.0 * pinned)

    def warm(walker: Walker) -> Record:
        walker.walk(10)
        walker.target = target
        return walker.walk(_SWEEPS, done=done)

    # Compiling on this thread, not in a chain, leaves it open to Ctrl-C.
    replace(walkers[0], rng=np.random.default_rng(0)).walk(1)
    with progress("Warming up", CHAINS * _SWEEPS) as done:
        record = each_chain(warm, walkers)
    ratios = np.diff(record.points[:, _SWEEPS // 2 :])
    if pinned or (free_ratio and effective_size(ratios)[0] < ratios.size / 8):
        for walker in walkers:
            walker.target = target._replace(bracket=7 * float(ratios.std(axis=1).mean()))
    return by_region(reduced, walkers, record, seed)


def _gram(reduced: Reduced) -> Array:
    if reduced.A.shape[0] == reduced.A.shape[1] and reduced.A.any():
        triangle = np.linalg.qr(reduced.A / reduced.lengths, mode="r")
        if inflation(triangle).sum() <= _MAX_INFLATION:
            return reduced.A.T @ reduced.A
    return np.empty((0, 0))


def _starts(reduced: Reduced) -> Array:
    """(log σ, log κ), from where least squares is right to where every x_j is near zero."""
    scale, sigmas = reduced.priors[1], reduced.extreme_sigmas
    kappas = np.ones(2) * reduced.problem.slopes.multiplier({SIGMA: sigmas, SCALE: scale.typical})
    if not scale.known and reduced.least_squares.any():
        fitted = np.abs(reduced.least_squares).mean()
        kappas = np.array([fitted, min(kappas[1], fitted, sigmas[1] / reduced.lengths.min())])
    first, last = np.log([sigmas, kappas]).T
    return np.ascontiguousarray(np.linspace(first, last, CHAINS))

"""Warm-up of the Gibbs sampler, from dispersed starts so that it finds every mode of (σ, τ)."""

from dataclasses import replace

import numpy as np

from twinreg.common.progress import progress
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import SCALE, SIGMA
from twinreg.problem.stats.gram import well_conditioned

from ..bayesian_lasso.reduced import Reduced
from .chains import Chain, Sampler, Trace, each_chain
from .effective_size import effective_size
from .scale_modes import stratify_by_mode
from .scale_moves import ScalePriors
from .slow_directions import find_slow_directions
from .target import Target

CHAINS = 4
_SWEEPS = 150
# A Gram matrix then keeps seven digits, far more than Monte Carlo can use.
_MAX_INFLATION = 1e9


def warm_up(reduced: Reduced, seed: int) -> Sampler:
    """Starts range from least squares to the prior mean, since either may be near a mode."""
    relative, (learn_sigma, learn_scale) = reduced.relative, reduced.unknown.tolist()
    k, q = reduced.A.shape
    target = Target(
        columns=np.ascontiguousarray(reduced.A.T),
        z=reduced.z,
        rss=float(reduced.rss),
        df=float(reduced.df),
        n_gaussian=reduced.n_gaussian,
        gram=_gram(reduced),
        least_squares=reduced.least_squares,
        learn_sigma=False,
        learn_scale=False,
        ratio_slice_width=0.0,
        slow_directions=find_slow_directions(reduced, np.empty((0, q)), np.empty(0)),
    )
    forms = np.array([prior.form for prior in reduced.priors])
    priors = ScalePriors(forms, np.array([[-np.inf, np.inf]] * 2), relative)
    fits = np.outer(np.linspace(1, 0, CHAINS), reduced.least_squares)
    starts = zip(fits, _starts(reduced), np.random.default_rng(seed).spawn(CHAINS), strict=True)
    chains = [Chain(target, priors, (x, point), rng) for x, point, rng in starts]
    free_ratio = learn_scale or (learn_sigma and not relative)
    # With few residual degrees of freedom x nearly determines σ and τ, so x is integrated out.
    collapse = free_ratio and (k < q or reduced.df < 2 * q)
    target = target._replace(
        learn_sigma=learn_sigma, learn_scale=learn_scale, ratio_slice_width=2.0 * collapse
    )

    def warm(chain: Chain) -> Trace:
        chain.sample(10)
        chain.target = target
        return chain.sample(_SWEEPS, done=done)

    # Compile on this thread, where Ctrl-C can interrupt it.
    replace(chains[0], rng=np.random.default_rng(0)).sample(1)
    with progress("Warming up", CHAINS * _SWEEPS) as done:
        trace = each_chain(warm, chains)
    ratios = np.diff(trace.points[:, _SWEEPS // 2 :])
    if collapse or (free_ratio and effective_size(ratios)[0] < ratios.size / 8):
        for chain in chains:
            chain.target = target._replace(ratio_slice_width=7 * float(ratios.std(axis=1).mean()))
    return stratify_by_mode(reduced, chains, trace, seed)


def _gram(reduced: Reduced) -> Array:
    if reduced.A.shape[0] == reduced.A.shape[1] and reduced.A.any():
        triangle = np.linalg.qr(reduced.A / reduced.lengths, mode="r")
        if well_conditioned(triangle, _MAX_INFLATION):
            return reduced.A.T @ reduced.A
    return np.empty((0, 0))


def _starts(reduced: Reduced) -> Array:
    """(log σ, log κ) for each chain, from those that suit least squares to those for x ≈ 0."""
    scale, sigmas = reduced.priors[1], reduced.extreme_sigmas
    kappas = np.ones(2) * reduced.problem.slopes.multiplier({SIGMA: sigmas, SCALE: scale.typical})
    if not scale.known and reduced.least_squares.any():
        fitted = np.abs(reduced.least_squares).mean()
        kappas = np.array([fitted, min(kappas[1], fitted, sigmas[1] / reduced.lengths.min())])
    first, last = np.log([sigmas, kappas]).T
    return np.ascontiguousarray(np.linspace(first, last, CHAINS))

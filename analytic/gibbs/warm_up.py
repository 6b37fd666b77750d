"""Warm-up of the Gibbs sampler, from dispersed starts so that it finds every mode of (σ, τ)."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from twinreg.common.progress import progress
from twinreg.common.types import Array
from twinreg.problem.stats.gram import well_conditioned

from .chains import Chain, Sampler, Trace, each_chain
from .effective_size import effective_size
from .mixing import Mixing
from .overrelaxation import RELAXATION, fit_reference
from .reduced import Reduced
from .rivals import find_rivals
from .scale_moves import ScalePriors
from .slow_directions import find_slow_directions
from .target import State, Target, Widths

CHAINS = 4
_SWEEPS, _SETTLED = 150, 30
_NEGLIGIBLE = 20.0
_MIN_VARIANCE_GIVEN_X = 0.3
# A Gram matrix then keeps seven digits, far more than Monte Carlo can use.
_MAX_INFLATION = 1e9
# Moving between a spike and its tails is the slow part, and a pass is cheap beside a factorisation.
_MIN_PASSES, _MAX_PASSES = 3, 8
# Passes undo over-relaxation, but a few are kept for what its references miss.
_RELAXED_PASS_CHANCE = 0.1

# From the warmed chains, their trace and a seed, to a sampler for each mode if there are several.
type Stratify = Callable[[Reduced, list[Chain], Trace, int], Sampler | None]


def warm_up(reduced: Reduced, mixing: Mixing, seed: int, stratify: Stratify | None) -> Sampler:
    """Starts range from least squares to the prior mean, since either may be near a mode."""
    learn_sigma, learn_scale = reduced.unknown.tolist()
    (k, q), settling = reduced.A.shape, _with_fixed_scales(reduced, mixing)
    widths = Widths(reduced.n_gaussian, reduced.powers, reduced.inverse_slabs, reduced.slab_power)
    forms = np.array([prior.form for prior in reduced.priors])
    priors = ScalePriors(forms, np.array([[-np.inf, np.inf]] * 2), reduced.relative)
    fits = np.outer(np.linspace(1, 0, CHAINS), reduced.least_squares)
    starts = zip(fits, _starts(reduced), np.random.default_rng(seed).spawn(CHAINS), strict=True)
    chains = [
        Chain(settling, mixing, widths, priors, _state(reduced, x, point), rng)
        for x, point, rng in starts
    ]
    # With few residual degrees of freedom x nearly determines σ and τ, so x is integrated out.
    few_df = k < q or reduced.df < 2 * q
    moves, collapse = _collapsed_moves(reduced, few_df), few_df or mixing.keeps_variances
    target = settling._replace(
        learn_sigma=learn_sigma,
        learn_scale=learn_scale,
        collapsed_moves=moves if collapse else moves[:0],
    )

    def warm(chain: Chain) -> Trace:
        chain.sample(10)
        chain.target = target
        return chain.sample(_SWEEPS, done=done)

    _compile(chains[0], settling, target)
    with progress("Warming up", CHAINS * _SWEEPS) as done:
        trace = each_chain(warm, chains)
    sampler, late = Sampler([[chain] for chain in chains]), trace.points[:, _SWEEPS // 2 :]
    if len(moves):
        moved = np.diff(late) if reduced.proportional else late[..., 1 - moves[:, 0].astype(int)]
        if collapse or effective_size(moved).min() < moved[..., 0].size / 8:
            sds = 7 if reduced.proportional else 3  # Fewer where each value tried is costly.
            moves = np.column_stack([moves[:, :2], sds * moved.std(axis=1).mean(axis=0)])
            sampler.retarget(collapsed_moves=moves)
            _compile(chains[0], sampler.target)
    if mixing.keeps_variances:
        _leave_negligible_modes(reduced, chains, trace)
    if stratify and (stratified := stratify(reduced, chains, trace, seed)):
        return stratified
    if not mixing.log_concave:
        return sampler
    settled = Trace(*(part[:, _SETTLED:] for part in trace))
    if not (len(sampler.target.collapsed_moves) or _pins_scale(reduced, settled)):
        overrelax(reduced, sampler, settled)
    elif few_df and reduced.proportional:
        overrelax(reduced, sampler, sampler.sample(_SWEEPS))  # Now that its slices are tuned.
    return sampler


def _with_fixed_scales(reduced: Reduced, mixing: Mixing) -> Target:
    """For the first sweeps, in which x settles and σ and τ stay where they started."""
    q = reduced.A.shape[1]
    return Target(
        columns=np.ascontiguousarray(reduced.A.T),
        z=reduced.z,
        rss=float(reduced.rss),
        df=float(reduced.df),
        gram=_gram(reduced),
        least_squares=reduced.least_squares,
        learn_sigma=False,
        learn_scale=False,
        proportional=reduced.proportional,
        collapsed_moves=np.empty((0, 3)),
        collapsed_variances=False,
        slow_directions=find_slow_directions(reduced, np.empty((0, q)), np.empty((0, 2))),
        rivals=np.empty((0, 2), np.intp) if mixing.log_concave else find_rivals(reduced),
        passes=1 if mixing.log_concave else int(np.clip(q // 12, _MIN_PASSES, _MAX_PASSES)),
        pass_chance=1.0,
        references=np.empty((0, 3)),
        relaxation=0.0,
    )


def _collapsed_moves(reduced: Reduced, few_df: bool) -> Array:
    """Those that could be made, as `Target` takes them, with slices that are not yet tuned."""
    relative, (learn_sigma, learn_scale) = reduced.relative, reduced.unknown.tolist()
    if reduced.proportional:
        directions = [(0, 1)] * (learn_scale or (learn_sigma and not relative))
    else:
        directions = [(0, 1)] * learn_scale
        directions += [(1, relative and not learn_scale)] * (learn_sigma and few_df)
    return np.array([(*direction, 2.0) for direction in directions]).reshape(-1, 3)


def _compile(chain: Chain, *targets: Target) -> None:
    """Make a sweep on this thread, where Ctrl-C can interrupt its compilation."""
    for target in targets:
        replace(chain, target=target, rng=np.random.default_rng(0)).sample(1)


def _scale_pivot(reduced: Reduced, trace: Trace) -> Array:
    """log(κ/‖x‖₁), which under a Laplace prior is nearly independent of x."""
    return trace.points[..., 1] - np.log(np.abs(trace.x[..., reduced.n_gaussian :]).sum(axis=-1))


def _pins_scale(reduced: Reduced, trace: Trace) -> bool:
    """Whether x leaves κ little of its variance, as weak effects do. It needs the passes."""
    given_x, whole = _scale_pivot(reduced, trace).var(), trace.points[..., 1].var()
    return bool(reduced.unknown[1] and given_x < _MIN_VARIANCE_GIVEN_X * whole)


def overrelax(reduced: Reduced, sampler: Sampler, trace: Trace) -> None:
    """Switch to the over-relaxed moves, with references that are fitted to these draws."""
    target, x, points, pivots = sampler.target, trace.x, trace.points, []
    with np.errstate(all="ignore"):  # A reference that is not finite proposes nothing.
        if len(target.collapsed_moves):
            pivots = [np.diff(points)]
        elif reduced.unknown.any():
            rss = reduced.rss + np.sum((reduced.z - x @ target.columns) ** 2, axis=-1)
            pivots = [points[..., 0] - np.log(rss) / 2, _scale_pivot(reduced, trace)]
        references = np.array(list(map(fit_reference, pivots))).reshape(-1, 3)
    sampler.retarget(pass_chance=_RELAXED_PASS_CHANCE, references=references, relaxation=RELAXATION)


def _leave_negligible_modes(reduced: Reduced, chains: list[Chain], trace: Trace) -> None:
    """Restart, from the best chain, any whose density of (log σ, log τ, log v) is far below it.

    A chain that starts at x = 0 is slow to find effects that show only together.
    """
    mixing, late = chains[0].mixing, slice(_SWEEPS // 2, None, _SWEEPS // 10)

    def log_density(point: Array, v: Array) -> float:
        B = reduced.A * (reduced.prior_sds(point, v) * np.exp(-point[0]))
        T = np.linalg.qr(np.vstack([B.T, np.eye(len(B))]), mode="r")
        whitened = linalg.solve_triangular(T, reduced.z, trans="T", check_finite=False)
        total = -(whitened @ whitened + reduced.rss) * np.exp(-2 * point[0]) / 2
        total -= np.log(np.abs(np.diag(T))).sum() + reduced.df * point[0]
        # At ξ = 0 the Gaussian's density is 1/√v.
        total += sum(
            mixing.log_kernel(0.0, x, 0.0) + math.log(x) / 2 for x in v[reduced.n_gaussian :]
        )
        return float(total + reduced.log_prior(reduced.log_scales(point)))

    pairs = zip(trace.points[:, late], trace.v[:, late], strict=True)
    means = np.array([np.mean(list(map(log_density, *pair))) for pair in pairs])
    # Within one mode, the log density has an sd of about √q.
    for i in np.flatnonzero(means < means.max() - _NEGLIGIBLE - 3 * reduced.A.shape[1] ** 0.5):
        chains[i].state = chains[means.argmax()].state
        chains[i].sample(_SWEEPS // 2)


def _state(reduced: Reduced, x: Array, point: Array) -> State:
    """With latent variances that suit x."""
    return State(x, 1 + (x * np.exp(-reduced.powers @ point)) ** 2, point)


def _gram(reduced: Reduced) -> Array:
    if reduced.A.shape[0] == reduced.A.shape[1] and reduced.A.any():
        triangle = np.linalg.qr(reduced.A / reduced.lengths, mode="r")
        if well_conditioned(triangle, _MAX_INFLATION):
            return reduced.A.T @ reduced.A
    return np.empty((0, 0))


def _starts(reduced: Reduced) -> Array:
    """(log σ, log κ) for each chain, from those that suit least squares to those for x ≈ 0."""
    scale, sigmas = reduced.priors[1], reduced.extreme_sigmas
    kappas = scale.typical * sigmas**reduced.relative
    if not scale.known and reduced.least_squares.any():
        fitted = np.abs(reduced.least_squares).mean()
        kappas = np.array([fitted, min(kappas[1], fitted, sigmas[1] / reduced.lengths.min())])
    first, last = np.log([sigmas, kappas]).T
    return np.ascontiguousarray(np.linspace(first, last, CHAINS))

"""Running the Gibbs sampler: its starts, its warm-up and when it stops."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from twinreg.analytic.bayesian_lasso import sweeps
from twinreg.analytic.bayesian_lasso.effective import effective_size
from twinreg.analytic.bayesian_lasso.reduced import Reduced
from twinreg.analytic.bayesian_lasso.scale_moves import ScalePriors, shape_of
from twinreg.problem.errors import warn
from twinreg.problem.progress import progress
from twinreg.problem.rows import Array
from twinreg.problem.scales import ScalePrior
from twinreg.problem.threads import all_cores, in_parallel, stop_if_abandoned

CHAINS = 4
ENOUGH = 4000
# Estimators of the effective size differ, and others' should pass ENOUGH too.
_MARGIN = 1.1
_WARM_UP = 150
_MOST_CELLS = 1 << 26
# Work is counted in multiply-adds, not seconds, so that a seed gives the same draws anywhere.
_CALL_WORK, _MOST_WORK = 5e8, 5e11


class Record(NamedTuple):
    """x, its mean given v, σ and τ, and (log σ, log κ), each as (..., draw, entry)."""

    x: Array
    means: Array
    points: Array


@dataclass(eq=False)
class Walker:
    """One chain's state, and the part of the posterior that it may explore."""

    target: sweeps.Target
    priors: ScalePriors
    x: Array
    point: Array
    rng: np.random.Generator

    def walk(self, draws: int, thin: int = 1, done: Callable[[float], None] = float) -> Record:
        """Keep every `thin`th sweep, returning to Python often."""
        widths = (len(self.x), len(self.x), 2)
        most = int(max(1, min(_CALL_WORK / work(self.target), (1 << 20) // len(self.x))))
        kept = Record(*(np.empty((draws, width)) for width in widths))
        for start in range(0, draws * thin, most):
            stop_if_abandoned()
            count = min(most, draws * thin - start)
            rows = kept if thin == 1 else Record(*(np.empty((count, width)) for width in widths))
            some = [part[start : start + count] if thin == 1 else part for part in rows]
            sweeps.run(self.target, self.priors, self.x, self.point, self.rng, *some)
            if thin > 1:
                for whole, part in zip(kept, rows, strict=True):
                    whole[start // thin : (start + count) // thin] = part[
                        (-start - 1) % thin :: thin
                    ]
            done(count)
        return kept

    def fork(self, rng: np.random.Generator) -> "Walker":
        return replace(self, x=self.x.copy(), point=self.point.copy(), rng=rng)


@dataclass(frozen=True, eq=False)
class Sampler:
    """Chains, each with one walker in every region of (σ, τ). As a rule there is one region.

    Attributes:
        shares: each region's posterior probability.
        share_error: the standard error of those, as the reciprocal root of a sample size.
    """

    chains: Sequence[Sequence[Walker]]
    shares: Sequence[float] = (1.0,)
    share_error: float = 0.0

    def walk(self, draws: int, thin: int = 1) -> Record:
        def of_chain(walkers: Sequence[Walker]) -> Record:
            first, *others = [walker.walk(draws, thin, done) for walker in walkers]
            if others:
                regions = walkers[0].rng.choice(len(walkers), draws, p=self.shares)
                for region, other in enumerate(others, 1):
                    for whole, part in zip(first, other, strict=True):
                        whole[regions == region] = part[regions == region]
            return first

        total = draws * thin * len(self.chains) * len(self.shares)
        with progress("Gibbs sampling", total) as done:
            return Record(*map(np.stack, zip(*_each(of_chain, self.chains), strict=True)))

    def fork(self, chains: int, seed: int) -> "Sampler":
        """Any number of new chains, from where these stand."""
        forks = [
            [walker.fork(rng) for walker in self.chains[i % len(self.chains)]]
            for i, rng in enumerate(np.random.default_rng([seed, 1]).spawn(chains))
        ]
        return replace(self, chains=forks)


@dataclass(frozen=True, eq=False)
class Run:
    """A finished run. `effective` is its smallest effective size, from `sweeps` in all chains."""

    sampler: Sampler
    record: Record
    effective: float
    sweeps: int


def work(target: sweeps.Target) -> float:
    """The cost of one sweep, roughly."""
    q, k = target.columns.shape
    return k * k * (q + k) / 2 + (20 * k + 2000) * q + 2e4


def converge(reduced: Reduced, seed: int) -> Run:
    """Sample until the smallest effective size passes ENOUGH, thinning to stay within memory."""
    sampler = _warmed_up(reduced, seed)
    cost, q = work(sampler.chains[0][0].target), reduced.A.shape[1]
    room = int(np.clip(_MOST_CELLS // (CHAINS * q), 100, 16_000))
    enough = min(ENOUGH, CHAINS * room // 3)
    most_sweeps = int(np.clip(_MOST_WORK / cost / CHAINS, 25_000, 500_000))
    record, thin = sampler.walk(min(room, 2500 if cost < 1e5 else 1300)), 1
    while True:
        effective, length = _smallest_size(reduced, record), record.x.shape[1]
        if effective >= enough * _MARGIN or length * thin >= most_sweeps:
            break
        growth = np.clip(1.05 * enough * _MARGIN / effective, 1.1, 8)
        wanted = min(math.ceil(growth * length), most_sweeps // thin + 1)
        skip = math.ceil(wanted / room)
        record, thin = Record(*(part[:, skip - 1 :: skip] for part in record)), thin * skip
        more = sampler.walk(max(1, math.ceil(wanted / skip) - record.x.shape[1]), thin)
        record = Record(*(np.hstack(parts) for parts in zip(record, more, strict=True)))
    if not effective >= enough:
        warn(
            f"The Gibbs sampler did not converge: {CHAINS * length * thin:,} sweeps are worth only "
            f"{effective:,.0f} independent draws, short of {enough:,}, so the results are rough. "
            "The prior may be far too narrow for these data: try Laplace.learned()."
        )
    return Run(sampler, record, effective, CHAINS * length * thin)


def _smallest_size(reduced: Reduced, record: Record) -> float:
    tails = reduced.problem.tails
    heavy = (
        min(tails.sigma, tails.seen, tails.unseen if reduced.A.shape[0] < reduced.A.shape[1] else 9)
        <= 8
    )
    pulled = (record.x - record.x[0, 0]) @ reduced.pull.T
    watched = [pulled, reduced.log_scales(record.points)[..., reduced.unknown]]
    return float(effective_size(np.concatenate([record.x, *watched], axis=2), heavy).min())


def _each[T, U](job: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """`in_parallel`, with BLAS on one thread even for one item, so that the rounding is the same."""
    if len(items) > 1:
        return in_parallel(job, items)
    with all_cores():
        return [job(item) for item in items]


def _warmed_up(reduced: Reduced, seed: int) -> Sampler:
    """Chains start apart, from trusting the data to trusting the prior: either may be a mode."""
    relative, (learn_sigma, learn_scale) = reduced.problem.prior.relative, reduced.unknown.tolist()
    free_ratio = learn_scale or (learn_sigma and not relative)
    columns = np.ascontiguousarray(reduced.A.T)
    numbers = float(reduced.rss), float(reduced.rows), reduced.gaussians
    held = sweeps.Target(columns, reduced.z, *numbers, False, False, 0.0)
    target = held._replace(learn_sigma=learn_sigma, learn_scale=learn_scale)
    shapes = np.array([shape_of(prior) for prior in reduced.priors])
    priors = ScalePriors(shapes, np.array([[-np.inf, np.inf]] * 2), relative)
    # With few rows to spare, x pins σ and τ, so they must move with x integrated out.
    pinned = free_ratio and (len(reduced.z) < len(columns) or reduced.rows < 2 * len(columns))
    starts = np.linspace(*_extreme_points(reduced), CHAINS)
    fits = np.outer(np.linspace(1, 0, CHAINS), reduced.least_squares)
    rngs = np.random.default_rng(seed).spawn(CHAINS)
    walkers = [Walker(held, priors, *state) for state in zip(fits, starts, rngs, strict=True)]

    def warm(walker: Walker) -> Record:
        walker.walk(10)
        walker.target = target._replace(bracket=2.0 * pinned)
        walker.walk(_WARM_UP // 2, done=done)
        return walker.walk(_WARM_UP // 2, done=done)

    with progress("Warming up", CHAINS * _WARM_UP) as done:
        record = Record(*map(np.stack, zip(*_each(warm, walkers), strict=True)))
    if free_ratio:
        ratios = np.diff(record.points)
        if pinned or effective_size(ratios)[0] < ratios.size / 8:
            for walker in walkers:
                walker.target = target._replace(bracket=7 * float(ratios.std(axis=1).mean()))
    return _by_region(reduced, walkers, record, seed)


def _extreme_points(reduced: Reduced) -> tuple[Array, Array]:
    """(log σ, log κ) where least squares is right, and where every x_j is near zero."""
    scale, relative = reduced.priors[1], reduced.problem.prior.relative
    sigmas = reduced.extreme_sigmas
    kappas = getattr(scale, "typical", scale) * (sigmas if relative else np.ones(2))
    if isinstance(scale, ScalePrior) and reduced.least_squares.any():
        fitted = np.abs(reduced.least_squares).mean()
        kappas = np.array([fitted, min(kappas[1], fitted, sigmas[1] / reduced.lengths.min())])
    return np.log([sigmas[0], kappas[0]]), np.log([sigmas[1], kappas[1]])


def _by_region(reduced: Reduced, walkers: list[Walker], record: Record, seed: int) -> Sampler:
    """Where chains settled on different modes, fence those off and weigh them by their evidence."""
    logs = reduced.log_scales(record.points)
    for axis in np.flatnonzero(reduced.unknown):
        low, high = logs[..., axis].min(axis=1), logs[..., axis].max(axis=1)
        order = np.argsort(low)
        low, reached = low[order][1:], np.maximum.accumulate(high[order])[:-1]
        if len(cuts := ((low + reached) / 2)[low > reached]):
            break
    else:
        return Sampler([[walker] for walker in walkers])
    from twinreg.analytic.bayesian_lasso.evidence import weighted_points

    points, log_weights = weighted_points(reduced, record.x, record.points, seed)
    weights = np.exp(log_weights - log_weights.max())
    regions = np.searchsorted(cuts, reduced.log_scales(points)[:, axis])
    shares = np.bincount(regions, weights / weights.sum(), len(cuts) + 1)
    kept, fences = np.flatnonzero(shares > 1e-6), np.r_[-np.inf, cuts, np.inf]
    homes, fenced = np.searchsorted(cuts, logs[:, -1, axis]), []
    for region in kept:
        walker = walkers[np.argmax(homes == region)]
        bounds = walker.priors.bounds.copy()
        bounds[axis] = fences[region : region + 2]
        fenced.append(
            replace(
                walker,
                priors=walker.priors._replace(bounds=bounds),
                **_last(record, np.argmax(homes == region)),
            )
        )
    shares = shares[kept] / shares[kept].sum()
    error = np.linalg.norm(weights) / weights.sum() if len(kept) > 1 else 0.0
    chains = [[walker.fork(each.rng) for walker in fenced] for each in walkers]
    sampler = Sampler(chains, shares.tolist(), error)
    sampler.walk(_WARM_UP)
    return sampler


def _last(record: Record, chain: int) -> dict[str, Array]:
    return {"x": record.x[chain, -1], "point": record.points[chain, -1]}

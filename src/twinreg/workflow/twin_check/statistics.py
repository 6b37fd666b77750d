"""What the twin check compares: each statistic of some draws, beside its analytic value."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from twinreg.analytic.solution import Draws, Solution
from twinreg.common.types import Array
from twinreg.problem.problem import Problem
from twinreg.workflow.twin_check.batch_means import (
    Batches,
    Estimate,
    effective_sizes,
    fisher,
    ranks,
)
from twinreg.workflow.twin_check.chosen_effects import ChosenEffects

if TYPE_CHECKING:
    from twinreg.analytic.multilevel.posterior import Multilevel

LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
# Tail probability: the ratio of that central interval to the 50% one above which tails are heavy.
# A Gaussian gives 4.9 and 7, t₈ gives 7.1 and 17, and a Laplace 10 and 19. The second detects a
# distant mode of little mass, which dominates the variance though it may get no draws.
_HEAVY_RATIOS = {5e-4: 11.0, 1e-6: 21.0}
# The relative accuracy of an analytic result that has no Monte Carlo error.
_ACCURACY = 1e-8
_REFERENCE_SEED = 0x7717


class Comparison(NamedTuple):
    """One statistic for some quantities, on a scale where its error is nearly Gaussian.

    Attributes:
        first, second: the index of each quantity, and of its partner in a correlation.
        untransform: maps back to the statistic's own scale.
    """

    statistic: str
    first: np.ndarray
    second: np.ndarray | None
    analytic: Estimate
    sampled: Estimate
    untransform: Callable[[Array], Array]


class Sample(NamedTuple):
    """Draws as (draw, quantity), chain after chain."""

    values: Array
    batches: Batches
    ess: float

    @staticmethod
    def of(chains: Array) -> "Sample":
        location, scale = effective_sizes(chains)
        values = chains.reshape(-1, chains.shape[-1])
        autocorrelation_time = len(values) / max(min(location, scale), 1.0)
        # NUTS is antithetic for location, so its ESS for scale is usually 2 or 3 times lower.
        return Sample(values, Batches(len(values), autocorrelation_time), min(location, 3 * scale))


@dataclass(frozen=True, eq=False)
class Analytic:
    """The analytic side. Its quantities are the coefficients, `scales`, and then `effects`."""

    problem: Problem
    solution: Solution
    scales: tuple[str, ...]
    effects: tuple[ChosenEffects, ...] = ()

    @property
    def names(self) -> list[str]:
        effects = (name for chosen in self.effects for name in chosen.names)
        return [*self.problem.coef_names, *self.scales, *effects]

    @cached_property
    def chains(self) -> Sample | None:
        """The Gibbs sampler's own draws, from which its errors are found."""
        chains = self.solution.chains
        return None if chains is None else Sample.of(self.stack(chains))

    def stack(self, draws: Draws) -> Array:
        return np.dstack([draws.beta, *(draws.scales[name] for name in self.scales)])

    @cached_property
    def _reference(self) -> Sample:
        if self.chains is not None:
            return self.chains
        values = self.solution.draw(1, 16_000, _REFERENCE_SEED).beta[0]
        return Sample(values, Batches(len(values), 1.0), len(values))

    @cached_property
    def heavy_tailed(self) -> bool:
        """Whether the coefficients have no eighth moment, or tails as long as if they had none.

        The error of a variance rests on the fourth moment, and that error's own on the eighth.
        """
        tails = self.problem.tails
        unidentified = np.inf if self.problem.system.full_rank else tails.unidentified
        # A coefficient's spread grows with the sd of the effects of its column.
        sds = (name for block in self.problem.groups for name in block.grouping.sd_names)
        of_sds = [self.solution.marginal(name).tail for name in sds]
        if min(tails.sigma, tails.identified, unidentified, *of_sds) <= 8:
            return True
        levels = np.array([0.25, *_HEAVY_RATIOS])
        lower, upper = np.split(self.solution.coefficients.quantiles([*levels, *1 - levels]), 2)
        ratios = np.outer((upper - lower)[0], [*_HEAVY_RATIOS.values()]) < (upper - lower)[1:].T
        return bool(ratios.any())

    @cached_property
    def _quantiles(self) -> Array:
        """(levels, the last few quantities): the coefficients too only if tails are heavy."""
        parts = [self.solution.coefficients.quantiles(LEVELS)] if self.heavy_tailed else []
        parts += [self.solution.marginal(name).quantile(np.array(LEVELS)) for name in self.scales]
        for chosen in self.effects:
            mixture = cast("Multilevel", self.solution).mixture_of(chosen.combinations)
            parts.append(mixture.quantiles(LEVELS))
        return np.column_stack(parts) if parts else np.zeros((len(LEVELS), 0))

    def _own_variance(self, sample: Sample, statistic: Callable[[Sample], Estimate]) -> Any:
        """The variance of the Monte Carlo error in the analytic value of a statistic.

        Importance sampling errs at most as `effective_size` independent draws would.
        """
        if self.chains is not None:
            return statistic(self.chains).variance
        if (size := self.solution.effective_size) == np.inf:
            return 0.0
        shuffled = np.random.default_rng(_REFERENCE_SEED).permutation(sample.values)
        independent = Sample(shuffled, Batches(len(shuffled), 1.0), len(shuffled))
        return statistic(independent).variance * len(shuffled) / size

    def compare(self, sample: Sample) -> Iterator[Comparison]:
        p = len(self.problem.coef_names)
        if self.heavy_tailed:
            yield self._rank_correlations(sample, p)
        else:
            yield from self._moments(sample, p)
        if self._quantiles.size:
            yield from self._shares(sample)

    def _moments(self, sample: Sample, p: int) -> Iterator[Comparison]:
        marginals, each, pairs = self.solution.coefficients, np.arange(p), np.triu_indices(p, 1)
        rho, jacobian = fisher((self.solution.cov / marginals.sd / marginals.sd[:, None])[pairs])
        # Rounding error, in sd. It matters for a coefficient known to nearly machine precision.
        rounding = _ACCURACY + 8 * np.finfo(float).eps * np.abs(marginals.mean) / marginals.sd

        def both(
            value: Array, min_error: Array, statistic: Callable[..., Estimate], *more: Any
        ) -> tuple[Estimate, Estimate]:
            def of(side: Sample) -> Estimate:
                return statistic(side.batches, side.values[:, :p], *more)

            return Estimate(value, self._own_variance(sample, of) + min_error**2), of(sample)

        means = Estimate(marginals.mean, self.solution.mcse**2 + (rounding * marginals.sd) ** 2)
        yield Comparison(
            "mean", each, None, means, sample.batches.mean(sample.values[:, :p]), np.array
        )
        yield Comparison(
            "sd", each, None, *both(np.log(marginals.sd), rounding, Batches.log_sd), np.exp
        )
        min_error = (_ACCURACY + rounding[pairs[0]] ** 2 + rounding[pairs[1]] ** 2) / jacobian
        yield Comparison(
            "correlation", *pairs, *both(rho, min_error, Batches.correlation, pairs), np.tanh
        )

    def _rank_correlations(self, sample: Sample, p: int) -> Comparison:
        """Both sides are ranked together, so that the ranks' own noise is the same for each."""
        reference, pairs = self._reference, np.triu_indices(p, 1)
        scores = ranks(np.vstack([reference.values[:, :p], sample.values[:, :p]]))
        analytic = reference.batches.correlation(scores[: len(reference.values)], pairs)
        sampled = sample.batches.correlation(scores[len(reference.values) :], pairs)
        # Ranks are whole numbers, which limits the precision of a correlation near ±1.
        discreteness = (100 / len(scores) ** 2 * np.cosh(analytic.value) ** 2) ** 2
        analytic = Estimate(analytic.value, analytic.variance + discreteness + _ACCURACY**2)
        return Comparison("rank correlation", *pairs, analytic, sampled, np.tanh)

    def _shares(self, sample: Sample) -> Iterator[Comparison]:
        """The share of draws below each analytic quantile, and between the outer two."""
        quantiles, total = self._quantiles, sample.values.shape[1]
        which = np.arange(total - quantiles.shape[1], total)
        regions = [
            (f"share below the {level:.0%} quantile", level, -np.inf, upper)
            for level, upper in zip(LEVELS, quantiles, strict=True)
        ]
        inner = LEVELS[-1] - LEVELS[0]
        regions.append((f"share in the {inner:.0%} interval", inner, quantiles[0], quantiles[-1]))
        for statistic, level, lower, upper in regions:
            share = partial(_share, which=which, lower=lower, upper=upper)
            sampled, variance = share(sample), self._own_variance(sample, share)
            analytic = Estimate(np.full(len(which), np.arcsin(level**0.5)), variance)
            yield Comparison(statistic, which, None, analytic, sampled, lambda x: np.sin(x) ** 2)


def _share(side: Sample, which: np.ndarray, lower: Any, upper: Array) -> Estimate:
    """arcsin √share, whose variance does not depend on the share."""
    values = side.values[:, which]
    share, variance = side.batches.mean(((lower < values) & (values <= upper)).astype(float))
    jacobian = 4 * share * (1 - share)
    independent = np.full(len(which), 1 / (4 * len(values)))
    return Estimate(
        np.arcsin(share**0.5), np.divide(variance, jacobian, independent, where=jacobian > 0)
    )

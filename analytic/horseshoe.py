"""The horseshoe prior, by Gibbs sampling.

    λ_j ~ HalfCauchy(1)        β_j | λ_j ~ N(0, 1/(1/τ²λ_j² + 1/c²))        y | β ~ N(Hβ, σ²)

Given the local scales λ, the posterior is Gaussian. On orthogonal columns its mean is least squares
times 1 − k_j, for the shrinkage factor k_j = 1/(1 + h_jᵀh_j·Var[β_j | λ_j]/σ²). The prior puts k_j
near 0 or 1, in the shape of a horseshoe.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from twinreg.common.errors import warn
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import LOCAL_SCALE, Scales
from twinreg.problem.priors.horseshoe import no_mode
from twinreg.problem.problem import Problem

from .gibbs.chains import Trace
from .gibbs.converge import converge
from .gibbs.posterior import Gibbs
from .gibbs.reduced import reduce
from .solution import Draws, Solution


class HorseshoeMixing(NamedTuple):
    """v = λ², so that p(log v) ∝ √v/(1 + v)."""

    keeps_variances: bool = True
    log_concave: bool = False

    def draw_variance(self, xi: float, v: float, alpha: float, rng: np.random.Generator) -> float:
        """It stays, since `draw_coefficient` moves it further than a step given ξ could."""
        return v

    def draw_coefficient(
        self, centre: float, width: float, v: float, rho: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        """An independence Metropolis step for v with ξ integrated out, and then ξ given v.

        The proposal for λ is an even mixture of its prior and a half-Cauchy at the size that the
        data suggest, so one step can cross between the spike and the tails.
        """
        noise, size = width**2, centre**2 + min(width**2, max(1.0, centre**2))
        proposed = (rng.standard_normal() / rng.standard_normal()) ** 2
        if rng.random() < 0.5:
            proposed *= size
        old, new = v / (1 + rho * v), proposed / (1 + rho * proposed)
        # The proposal's density over the prior's, at each.
        back = 1 + np.sqrt(size) * (1 + v) / (size + v)
        forth = 1 + np.sqrt(size) * (1 + proposed) / (size + proposed)
        gain = centre**2 / (noise + old) * (new - old) / (noise + new) / 2
        ratio = back / forth * np.sqrt((noise + old) / (noise + new))
        if rng.random() < ratio * np.exp(gain) and 0 < proposed < math.inf:
            v, old = proposed, new
        kept = old / (noise + old)
        return kept * centre + width * np.sqrt(kept) * rng.standard_normal(), v

    def log_kernel(self, xi: float, v: float, rho: float) -> float:
        return (np.log((1 + rho * v) / (1 + v) ** 2) - xi * xi * (1 / v + rho)) / 2

    def log_tilt(self, v: float, rho: float) -> float:
        return 0.0

    def log_normaliser(self, rho: float) -> float:
        return 0.0


class HorseshoeGibbs(Gibbs):
    """With the local scales among its draws."""

    log_evidence = log_evidence_se = math.nan
    no_evidence = (
        "the horseshoe's evidence is not computed, since its posterior has a mode for each choice "
        "of columns, which makes estimates unreliable. Compare by elpd"
    )

    def mode(self, scales: Scales) -> Array:
        no_mode()

    @cached_property
    def shrinkage(self) -> Array:
        reduced, trace = self.reduced, self.run.trace
        signal = reduced.prior_sds(trace.points, trace.v) * np.linalg.norm(reduced.A, axis=0)
        factors = 1 / (1 + (signal * np.exp(-trace.points[..., :1])) ** 2)
        return factors.mean(axis=(0, 1))[reduced.n_gaussian :]

    def _draws(self, trace: Trace, rng: np.random.Generator, relaxation: float = 0.0) -> Draws:
        draws = super()._draws(trace, rng, relaxation)
        local = np.sqrt(trace.v[..., self.reduced.n_gaussian :])
        return replace(draws, scales={**draws.scales, LOCAL_SCALE: local})


def solve(problem: Problem, seed: int) -> Solution:
    """By the sampler for scale mixtures, with these steps for the local scales."""
    reduced = reduce(problem)
    solution = HorseshoeGibbs(reduced, converge(reduced, HorseshoeMixing(), seed), seed)
    # With no residual degrees of freedom, only sampling can find that a few columns fit exactly.
    if not problem.sigma.known and solution.sigma.median() < 100 * problem.system.rounding[-1]:
        warn(
            "The fit is exact: the response is a linear function of a few of the columns. σ has "
            "fallen to rounding error, so the intervals mean nothing."
        )
    return solution

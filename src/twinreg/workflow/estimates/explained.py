"""How much of the response the line explains."""

from dataclasses import dataclass

import numpy as np

from twinreg.analytic.gibbs.effective_size import effective_size
from twinreg.analytic.marginals import Sampled
from twinreg.common.errors import InputError
from twinreg.workflow.fitting.solved import SolvedModel


@dataclass(frozen=True, eq=False, repr=False)
class RSquared(Sampled):
    """Draws of R². `mcse` is the Monte Carlo error of their mean."""

    mcse: float = 0.0

    def __repr__(self) -> str:
        return f"{super().__repr__()}, Monte Carlo error {self.mcse:.1g}"


def r_squared(fit: SolvedModel) -> RSquared:
    """V/(V + σ²), where V = Σ w(μ − μ̄)²/(n − 1) is the variance of the line over the rows.

    μ leaves out any offset, so this is the share of the variance of y − offset. Group effects add
    their prior's Σ w zᵀΣz/n to V, which makes this Nakagawa's conditional R². Under a noise model,
    σ² is the noise's mean variance.
    """
    stats, draws = fit.problem.stats, fit.reference_draws
    if fit.problem.noise_free and stats.constant(centred=True)[-1]:
        raise InputError("The response is constant, so it has no variance to explain.")
    slopes = draws.beta[..., fit.problem.has_intercept :]
    variance = stats.line_squares(slopes) / max(1, stats.n - 1)
    for g, (block, root) in enumerate(zip(fit.problem.groups, draws.group_roots, strict=True)):
        moments = stats.groups.factors[g].moments(block.shape) / stats.n  # type: ignore[union-attr]
        variance += np.sum(root * (moments @ root), axis=(-2, -1))
    noise = fit.problem.noise.variance(draws.scales)[..., 0] if fit.problem.noise else 1.0
    values = variance / (variance + draws.sigma**2 * noise)
    mcse = values.std() / np.sqrt(effective_size(values[..., None])[0])
    return RSquared(values.ravel(), mcse=float(mcse))

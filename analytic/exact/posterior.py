"""The posterior under flat and Gaussian priors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from twinreg.common.rows import Rows
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.problem.priors.blocks import Scales
from twinreg.problem.problem import Problem

from ..marginals import Marginal
from ..solution import Draws, LeftOut, Marginals, Solution, without_missing_moments
from .absorbed_form import AbsorbedForm
from .conditional import Conditional, FixedScales, Integrator, Nodes
from .leave_one_out import exact_leave_one_out
from .mixture import Mixture, second_moments
from .nested_quadrature import NestedQuadrature
from .qr_form import QRForm
from .scale_quadrature import ScaleQuadrature
from .svd_form import SVDForm

_BLOCK = 1024


class GaussianMixture(Solution):
    """The conditional Gaussians, or Student t distributions, mixed over the integrator's nodes."""

    def __init__(self, problem: Problem, left_out: Rows | None = None) -> None:
        """A refit that is told which row was `left_out` may predict that row only."""
        self._conditional: Conditional
        self._integrator: Integrator
        fixed = problem.noise_free or not problem.unknown_scales
        if problem.shares_multiplier:
            self._conditional = svd = AbsorbedForm.of(problem, left_out) or SVDForm(problem)
            self._integrator = FixedScales(svd) if fixed else ScaleQuadrature(svd, problem.scale)
        else:
            self._conditional = qr = QRForm(problem)
            self._integrator = FixedScales(qr) if fixed else NestedQuadrature(qr, problem.scale)

    @property
    def problem(self) -> Problem:
        return self._conditional.problem

    @property
    def method(self) -> str:
        return "closed form" if self._integrator.closed_form else "quadrature"

    @property
    def elliptical(self) -> bool:
        return self._integrator.closed_form

    @property
    def sparse_cells(self) -> int:
        return self._conditional.sparse_cells

    @property
    def log_evidence(self) -> float:
        return self._integrator.log_evidence

    def marginal(self, scale: str) -> Marginal:
        return self._integrator.marginal(scale)

    @cached_property
    def coefficients(self) -> Marginals:
        if isinstance(self._conditional, AbsorbedForm):  # Quantiles would cost as much as the fit.
            return _Coefficients(self._conditional, self._integrator.prediction_nodes)
        return _Coefficients(self._conditional, self._integrator.nodes)

    @cached_property
    def cov(self) -> Array:
        """Cov E[β | θ] + E Cov[β | θ]."""
        nodes = self._integrator.nodes
        weights = second_moments(nodes.weights, nodes.stretch, nodes.df)
        cov = self._conditional.covariance(nodes.theta, *weights)
        return without_missing_moments(cov, self.coefficients.sd)

    def _combinations(self, C: Array, noises: Sequence[Array]) -> list[Mixture]:
        nodes, tail = self._integrator.prediction_nodes, self.problem.tails.sigma
        given = self._conditional.moments(nodes.theta, C)
        return [nodes.mix(given.plus_noise(noise, nodes.sigma, tail)) for noise in noises]

    def mode(self, scales: Scales) -> Array:
        theta = {name: np.array([value]) for name, value in scales.items()}
        return self._conditional.coefficient_moments(theta, slice(None)).mean[0]

    def leave_one_out(
        self, chunks: Callable[[], Iterable[Rows]], seed: int = 0, pit: bool = False
    ) -> LeftOut:
        if self.problem.noise_free:
            return LeftOut(*np.full((4, self.problem.stats.n), np.nan))
        return exact_leave_one_out(self._conditional, self._integrator, chunks, GaussianMixture)

    def draw(self, chains: int, draws: int, seed: int) -> Draws:
        """Independent draws: θ first, then the coefficients given it."""
        rng = np.random.default_rng(seed)
        theta = self._integrator.draw(chains * draws, rng)
        beta = self._conditional.draw(theta, rng).reshape(chains, draws, -1)
        return Draws(beta, {name: values.reshape(chains, draws) for name, values in theta.items()})


@dataclass(frozen=True, eq=False)
class _Coefficients:
    """Their marginals, with the mixtures of only one block of them in memory at a time."""

    conditional: Conditional
    nodes: Nodes

    def _each(self, measure: Callable[[Mixture], Array]) -> Array:
        def of_block(start: int) -> Array:
            which = slice(start, start + _BLOCK)
            return measure(
                self.nodes.mix(self.conditional.coefficient_moments(self.nodes.theta, which))
            )

        if (count := len(self.conditional.problem.coef_names)) > _BLOCK:
            # An empty block fills the conditional's caches, which the threads then share.
            self.conditional.coefficient_moments(self.nodes.theta, slice(0))
        return np.hstack(in_parallel(of_block, range(0, count, _BLOCK)))

    @cached_property
    def _moments(self) -> Array:
        return self._each(lambda mixture: np.array([mixture.mean, mixture.sd]))

    @property
    def mean(self) -> Array:
        return self._moments[0]

    @property
    def sd(self) -> Array:
        return self._moments[1]

    def quantiles(self, levels: Sequence[float]) -> Array:
        return self._each(lambda mixture: mixture.quantiles(levels))

    def above_zero(self) -> Array:
        return self._each(Mixture.above_zero)

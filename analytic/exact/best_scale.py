"""The scale of a Gaussian prior that maximises the evidence, with σ integrated out."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize

from twinreg.common.types import Array
from twinreg.problem.priors.gaussian import Normal
from twinreg.problem.priors.scales import Known
from twinreg.problem.problem import Problem

from ..solution import no_best_scale
from .nested_quadrature import NestedQuadrature
from .qr_form import QRForm
from .scale_quadrature import ScaleQuadrature, log_sigma_estimates
from .svd_form import SVDForm

# This far outside the data's bracket for log τ, the evidence is within e⁻²⁴ of its limit.
_MARGIN = 12.0


def _of_all_blocks(problem: Problem) -> tuple[Callable[[float], float], Array]:
    """The log evidence at log τ and the data's bracket for it, where one SVD serves every τ."""
    svd = SVDForm(problem)
    if not svd.directions.u.any():
        raise no_best_scale("0", Normal)
    at_one = ScaleQuadrature(svd, Known(1.0))
    sigmas = [0.0] if at_one.relative else log_sigma_estimates(problem, svd.directions)
    bracket = np.add.outer(at_one.data_bracket(), sigmas)
    return lambda t: ScaleQuadrature(svd, Known(math.exp(t))).log_evidence, bracket


def _of_one_block(problem: Problem) -> tuple[Callable[[float], float], Array]:
    """The same, where τ leaves some blocks as they are."""
    qr = QRForm(problem)
    sigmas = np.exp(log_sigma_estimates(problem, qr.directions))
    bracket = np.ravel([qr.log_scale_estimates(sigma) for sigma in sigmas])
    if not bracket.size:
        raise no_best_scale("0", Normal)
    return lambda t: NestedQuadrature(qr, Known(math.exp(t))).log_evidence, bracket


def maximise_evidence(problem: Problem) -> float:
    """argmax over τ of p(y | τ). Every local maximum of a coarse scan is refined."""
    evidence = _of_all_blocks if problem.scale_multiplies_all else _of_one_block
    log_evidence, bracket = evidence(problem)
    grid = np.arange(bracket.min() - _MARGIN, bracket.max() + _MARGIN, 0.5)
    values = np.array([log_evidence(point) for point in grid])
    best, maximum = None, max(values[0], values[-1]) + 1e-8 + 1e-14 * abs(values.max())
    rise, fall = values[1:-1] - values[:-2], values[1:-1] - values[2:]
    for i in 1 + np.flatnonzero((rise >= 0) & (fall >= 0) & (rise + fall > 1e-9)):
        top = optimize.minimize_scalar(
            lambda step, i=i: -log_evidence(grid[i] + step),
            bounds=(-0.5, 0.5),
            options={"xatol": 1e-6},
        )
        if -top.fun > maximum:
            best, maximum = grid[i] + top.x, -top.fun
    if best is None:
        raise no_best_scale("0" if values[0] >= values[-1] else "∞", Normal)
    # Within 1e-7 of the maximum the evidence is flat to rounding, so fit a wider parabola.
    left, middle, right = (log_evidence(best + step) for step in (-1e-4, 0, 1e-4))
    curvature = 2 * middle - left - right
    return math.exp(
        best + (1e-4 * (right - left) / (2 * curvature) if curvature > abs(right - left) else 0)
    )

"""Leave-one-out predictions of a Posterior, and their form for ArviZ."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from twinreg.analytic.gaussian import GaussianSolution
from twinreg.analytic.lattice import log_sum_exp
from twinreg.analytic.leave_one_out import LeftOut, leave_one_out
from twinreg.problem.data.dataset import Dataset
from twinreg.problem.errors import listing, warn
from twinreg.problem.progress import progress
from twinreg.problem.rows import Array

if TYPE_CHECKING:
    from arviz_stats import ELPDDataLOO

    from twinreg.workflow.posterior import Posterior

_CHAINS, _DRAWS = 4, 1000
GOOD_K = min(0.7, 1 - 1 / math.log10(_CHAINS * _DRAWS))


def left_out(post: "Posterior", data: Dataset) -> tuple[LeftOut, Array | None]:
    """Each row as predicted from the others, and its Pareto k where that is not exact."""
    if isinstance(post.solution, GaussianSolution):
        return leave_one_out(post.solution, data.chunks), None
    return _by_importance_sampling(post, data)


def _by_importance_sampling(post: "Posterior", data: Dataset) -> tuple[LeftOut, Array]:
    from arviz_stats.base import array_stats
    from scipy import special

    draws = post.solution.draw(_CHAINS, _DRAWS, post.seed)
    beta, sigma = draws.beta.reshape(_CHAINS * _DRAWS, -1), draws.sigma.ravel()
    first = int(post.problem.has_intercept)
    parts = []
    with progress("Leaving out each row", post.problem.summary.n) as advance:
        for rows in (block for chunk in data.chunks() for block in chunk.blocks(128)):
            line = rows.H @ beta[:, first:].T + first * beta[:, 0]
            noise = sigma / np.sqrt(rows.w)[:, None]
            z = (rows.y[:, None] - line) / noise
            log_likelihood = -0.5 * z**2 - np.log(noise * math.sqrt(2 * math.pi))
            log_weights, k = array_stats.psislw(log_likelihood)
            log_weights = log_weights - log_sum_exp(log_weights)[:, None]
            weights = np.exp(log_weights)
            parts.append(
                [
                    log_sum_exp(log_weights + log_likelihood),
                    log_sum_exp(log_likelihood) - math.log(len(sigma)),
                    (weights * line).sum(axis=1),
                    (weights * special.ndtr(z)).sum(axis=1),
                    k,
                ]
            )
            advance(len(rows))
    *found, pareto_k = np.concatenate(parts, axis=1)
    return LeftOut(*found), pareto_k


def row_labels(data: Dataset) -> Any:
    return data.labels(np.concatenate([chunk.source_positions for chunk in data.chunks()]))


def warn_of_doubtful_rows(
    data: Dataset, found: LeftOut, pareto_k: Array | None, of: str = ""
) -> bool:
    """Name the rows that have no value, or an unreliable one."""
    undefined = np.isnan(found.log_density)
    unreliable = np.zeros_like(undefined) if pareto_k is None else ~(pareto_k <= GOOD_K)

    def named(mask: np.ndarray) -> str:
        return listing(row_labels(data)[mask].tolist())

    if undefined.any():
        warn(
            f"Leave-one-out{of} is NaN at rows {named(undefined)}: "
            "without such a row (one of leverage 1 under a flat prior, or any in an exact fit) "
            "the posterior is improper."
        )
    if unreliable.any():
        warn(
            f"Leave-one-out{of} is unreliable at rows "
            f"{named(unreliable)}, whose Pareto k is above "
            f"{GOOD_K:.2g}. A Normal prior gives exact values."
        )
    return bool(undefined.any() or unreliable.any())


def standard_error(pointwise: Array) -> float:
    """Of a sum over rows, as ArviZ has it."""
    return float(np.sqrt(len(pointwise) * pointwise.var()))


def loo(post: "Posterior", data: Any) -> "ELPDDataLOO":
    import xarray as xr
    from arviz_stats import ELPDDataLOO

    rows = post.dataset(data)
    found, pareto_k = left_out(post, rows)
    coords = {"obs": np.asarray(row_labels(rows))}
    sampling: dict[str, Any] = {"n_samples": 0, "good_k": None}
    if pareto_k is not None:
        k = xr.DataArray(pareto_k, coords, "obs", "pareto_k")
        sampling = {"n_samples": _CHAINS * _DRAWS, "good_k": GOOD_K, "pareto_k": k}
    return ELPDDataLOO(
        elpd=float(found.log_density.sum()),
        se=standard_error(found.log_density),
        p=float((found.fitted_log_density - found.log_density).sum()),
        n_data_points=len(found.log_density),
        scale="log",
        warning=warn_of_doubtful_rows(rows, found, pareto_k),
        elpd_i=xr.DataArray(found.log_density, coords, "obs", "elpd_i"),
        **sampling,
    )

"""Leave-one-out predictions of a Posterior, and their form for ArviZ."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from twinreg.analytic.exact.leave_one_out import LeftOut, leave_one_out
from twinreg.analytic.gaussian import GaussianSolution
from twinreg.analytic.psis import reweigh
from twinreg.common.errors import listing, warn
from twinreg.common.progress import progress
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.workflow.data.dataset import Dataset

if TYPE_CHECKING:
    from arviz_stats import ELPDDataLOO

    from twinreg.posterior import Posterior

_CHAINS, _DRAWS = 4, 1000
GOOD_K = min(0.7, 1 - 1 / math.log10(_CHAINS * _DRAWS))


def left_out(
    post: "Posterior", data: Dataset, calibration: bool = False
) -> tuple[LeftOut, Array | None]:
    """Each row as predicted from the others, and its Pareto k where that is not exact.

    From draws, the PIT is worked out only for `calibration`.
    """
    if isinstance(post.solution, GaussianSolution):
        return leave_one_out(post.solution, data.chunks), None
    draws = post.solution.draw(_CHAINS, _DRAWS, post.seed)
    beta = draws.beta.reshape(_CHAINS * _DRAWS, -1).T
    beta = np.pad(beta, [(int(not post.problem.has_intercept), 0), (0, 0)])
    work = partial(
        reweigh, np.ascontiguousarray(beta), draws.sigma.ravel(), calibration=calibration
    )
    parts = []
    with progress("Leaving out each row", post.problem.stats.n) as advance:
        for batch in (batch for chunk in data.chunks() for batch in chunk.blocks(2048)):
            parts += in_parallel(work, batch.blocks(32))
            advance(len(batch))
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


def standard_error(pointwise: Array, ddof: int = 0) -> float:
    """Of a sum over rows. ArviZ has `ddof` 1 for an elpd, and 0 for a difference."""
    return float(np.sqrt(len(pointwise) * pointwise.var(ddof=min(ddof, len(pointwise) - 1))))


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
        se=standard_error(found.log_density, ddof=1),
        p=float((found.fitted_log_density - found.log_density).sum()),
        n_data_points=len(found.log_density),
        scale="log",
        warning=warn_of_doubtful_rows(rows, found, pareto_k),
        elpd_i=xr.DataArray(found.log_density, coords, "obs", "elpd_i"),
        **sampling,
    )

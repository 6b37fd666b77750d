"""Leave-one-out predictions of a Posterior, and their form for ArviZ."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from twinreg.analytic.solution import LOO_DRAWS, LeftOut
from twinreg.common.errors import listing, warn
from twinreg.common.types import Array
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.data.fitted_rows import obs_labels
from twinreg.workflow.estimates.groups import factor_named
from twinreg.workflow.fitting.solved import SolvedModel

if TYPE_CHECKING:
    from arviz_stats import ELPDDataLOO


GOOD_K = min(0.7, 1 - 1 / math.log10(LOO_DRAWS))


def _positions(data: Dataset) -> NDArray[np.int64]:
    return np.concatenate([chunk.source_positions for chunk in data.chunks(sparse=True)])


def warn_of_doubtful_rows(data: Dataset, found: LeftOut, of: str = "") -> bool:
    """Warn of rows whose value is NaN or unreliable. Returns whether there are any."""
    undefined, pareto_k = np.isnan(found.log_density), found.pareto_k
    unreliable = np.zeros_like(undefined) if pareto_k is None else ~(pareto_k <= GOOD_K)

    def named(mask: np.ndarray) -> str:
        return listing(data.labels(_positions(data)[mask]).tolist())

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
    """The standard error of a sum over rows. ArviZ uses `ddof` 1 for elpd, 0 for a difference."""
    return float(np.sqrt(len(pointwise) * pointwise.var(ddof=min(ddof, len(pointwise) - 1))))


def _by_level(post: SolvedModel, data: Dataset, by: str) -> tuple[LeftOut, Array, bool]:
    """Each level as predicted from the others, their labels, and whether any is undefined."""
    grouping, rows = post.design.groupings[g := factor_named(post, by)], data.rows
    found = post.multilevel.leave_out_levels(rows, rows.groups[g].codes)
    labels = np.array(grouping.levels, object)
    if (undefined := np.isnan(found.log_density)).any():
        warn(
            f"Leaving out is NaN where {by!r} is {listing(labels[undefined])}: without such a "
            "level the posterior is improper."
        )
    return found, labels, bool(undefined.any())


def loo(post: SolvedModel, data: Any, by: str | None = None) -> "ELPDDataLOO":
    import xarray as xr
    from arviz_stats import ELPDDataLOO

    rows = post.model.rows(data)
    if by is None:
        found = post.left_out(rows)
        coords = {"obs": obs_labels(rows, _positions(rows)).to_numpy()}
        doubtful = warn_of_doubtful_rows(rows, found)
    else:
        found, labels, doubtful = _by_level(post, rows, by)
        coords = {by: labels}
    sampling: dict[str, Any] = {"n_samples": 0, "good_k": None}
    if found.pareto_k is not None:
        k = xr.DataArray(found.pareto_k, coords, "obs", "pareto_k")
        sampling = {"n_samples": LOO_DRAWS, "good_k": GOOD_K, "pareto_k": k}
    return ELPDDataLOO(
        elpd=float(found.log_density.sum()),
        se=standard_error(found.log_density, ddof=1),
        p=float((found.fitted_log_density - found.log_density).sum()),
        n_data_points=len(found.log_density),
        scale="log",
        warning=doubtful,
        elpd_i=xr.DataArray(found.log_density, coords, [*coords], "elpd_i"),
        **sampling,
    )

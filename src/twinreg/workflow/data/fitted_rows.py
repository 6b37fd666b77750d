"""Retrieving the rows of a fit, and checking that they are the ones that were fitted."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twinreg.common.errors import InputError
from twinreg.formula.design import Design
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.workflow.data.dataset import Dataset


def fitted_rows(
    design: Design, stats: SufficientStats, source: Dataset | None, data: Any
) -> Dataset:
    """`data` under the fit's design, or else its own source, which may have changed since."""
    remedy = "Pass the fitted table, or the pair (X, y), as data=."
    if data is not None:
        source = Dataset.under(design, data)
        if not source.repeatable:
            raise InputError("data= is read more than once: pass a list, a frame or a path.")
        found, cause = source.stats, "data= does not hold the rows and weights that were fitted"
    elif source is None or not source.repeatable:
        raise InputError(f"This needs the rows, which this fit does not hold. {remedy}")
    else:
        cause = "The data have changed since they were fitted"
        try:
            found = SufficientStats.merge(
                compute_stats(x, design.absorbed) for x in source.chunks(sparse=True)
            )
        except InputError as error:
            raise InputError(f"{cause}: {error} {remedy}") from None
    if found.n != stats.n:
        raise InputError(f"{cause}: there are {found.n:,} rows, not {stats.n:,}. {remedy}")
    if not _same(found, stats):
        raise InputError(f"{cause}: the values differ. {remedy}")
    return source


def _same(a: SufficientStats, b: SufficientStats) -> bool:
    """Whether the weights, means, sums of squares and products with y agree, up to rounding."""
    lengths = np.sqrt(b.sums_of_squares(centred=True))
    tolerance = 1e-8 * lengths + b.rounding(centred=True)
    with_y = a.products_with_response() - b.products_with_response()
    return bool(
        np.isclose(a.total_weight, b.total_weight, rtol=1e-9, atol=0)
        and abs(a.sum_log_weights - b.sum_log_weights) <= 1e-9 * b.n
        and (
            np.abs((a.shift - b.shift) + (a.offset - b.offset)) * b.total_weight**0.5 <= tolerance
        ).all()
        and (np.abs(np.sqrt(a.sums_of_squares(centred=True)) - lengths) <= tolerance).all()
        and (np.abs(with_y) <= tolerance * lengths[-1] + tolerance[-1] * lengths).all()
        and (b.groups is None or _same_by_level(a, b))
    )


def _same_by_level(a: SufficientStats, b: SufficientStats) -> bool:
    """Whether each level has the same count of rows, and the same Σ w z (y − ȳ)."""
    assert a.groups is not None and b.groups is not None
    moved = a.groups.like(b.groups)
    length = np.sqrt(b.sums_of_squares(centred=True)[-1])
    tolerance = 1e-8 * length + b.rounding(centred=True)[-1]
    return all(
        np.array_equal(one.counts, two.counts)
        and (
            np.abs(one.za - two.za)[..., -1] <= tolerance * np.sqrt(np.einsum("laa->a", two.zz))
        ).all()
        for one, two in zip(moved.factors, b.groups.factors, strict=True)
    )


def obs_labels(data: Dataset, positions: NDArray[np.int64]) -> pd.Index:
    """The user's own row labels where ArviZ and netCDF can take them, and else the positions."""
    labels = pd.Index(data.labels(positions))
    if labels.is_unique and not isinstance(labels, pd.MultiIndex) and not labels.hasnans:
        if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM":
            return labels
        if labels.inferred_type == "string":
            return labels.astype(object)
    return pd.Index(positions)

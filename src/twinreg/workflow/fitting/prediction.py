"""Predictions with both bands, a chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from twinreg.common.errors import equal_tails, warn
from twinreg.common.progress import progress
from twinreg.common.threads import in_parallel
from twinreg.common.types import Array
from twinreg.workflow.fitting.solved import SolvedModel

COLUMNS = ["mean", "mean_sd", "mean_lower", "mean_upper", "sd", "lower", "upper"]


def block_rows(columns: int) -> int:
    """How many rows to predict at once: enough for BLAS, and few enough for the cache."""
    return max(64, min(4096, (1 << 18) // (columns + 1)))


def predictions(
    post: SolvedModel, new: Any, prob: float, weights: Any = None, **read_options: Any
) -> Iterator[pd.DataFrame]:
    """The rows of `Posterior.predict`, in pieces that need not all be in memory at once."""
    levels, solution, leverage_limit = equal_tails(prob), post.solution, post.model.leverage_limit
    size = block_rows(post.problem.stats.p)
    limit_known = not np.isnan(leverage_limit.largest)
    unweighted = 0

    def bands(block: tuple[np.ndarray, ...]) -> Array:
        H, w, complete = block
        has_weight = w > 0
        found = np.full((len(H), len(COLUMNS) + 1), np.nan)
        if complete.any():
            H = H if complete.all() else H[complete]
            line, observation = solution.predict(H, np.where(has_weight, w, 1.0)[complete])
            of_line = [line.mean, line.sd, *line.quantiles(levels)]
            of_observation = [observation.sd, *observation.quantiles(levels)]
            found[complete] = np.column_stack(
                [*of_line, *of_observation, leverage_limit.exceeded_by(H)]
            )
            found[~has_weight, 4:7] = np.nan
        return found

    with progress("Predicting") as advance:
        for rows in post.design.encode(new, weights, **read_options):
            w = rows.weights
            if w is None:
                w = np.full(len(rows.H), np.nan if post.design.weighted else 1.0)
            starts = range(0, max(1, len(w)), size)
            blocks = [tuple(a[i : i + size] for a in (rows.H, w, rows.complete)) for i in starts]
            # The first block fills the solution's caches, which the threads then share.
            parts = [bands(blocks[0])]
            for batch in range(1, len(blocks), 32):
                parts += in_parallel(bands, blocks[batch : batch + 32])
                advance(32 * size)
            found = np.concatenate(parts)
            table = pd.DataFrame(found[:, :-1], rows.index, COLUMNS)
            unknown = pd.array([None] * len(found), dtype="boolean") if not limit_known else None
            table["extrapolated"] = found[:, -1] == 1 if limit_known else unknown
            unweighted += int((rows.complete & ~(w > 0)).sum())
            yield table
    if unweighted:
        warn(
            f"A new observation's band needs its weight, so sd, lower and upper are NaN in "
            f"{unweighted:,} rows that have no positive one. Pass weights=, or the fitted column."
        )

"""Least trimmed squares, which finds rows that mask each other from every one-row diagnostic."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from twinreg.common.types import Array
from twinreg.workflow.diagnosis.sample import ranks
from twinreg.workflow.diagnosis.verdicts import FALSE_ALARM_RATE
from twinreg.workflow.diagnosis.working_model import MAD_TO_SD, WorkingModel

# The share of the rows that a trimmed fit keeps, and its number of concentration steps.
_KEPT, _STEPS = 0.75, 10
# A row is suspect from this many robust sds. Sets of the worst are tested, at a few sizes.
_SUSPECT, _MAX_SIZES = 2.5, 12
_MAX_COLUMNS = 30


class MaskedRows(NamedTuple):
    """Rows that lie off the line of the others together.

    Attributes:
        p: the chance of such a set, allowing for all the sets that could have been chosen.
        shift: the estimates of β with them, less those without them.
        separation: their least robust residual, over the largest of any other row.
    """

    rows: np.ndarray
    p: float
    shift: Array
    separation: float = 0.0


class RobustFit(NamedTuple):
    """The fit to the rows that are not suspect.

    Attributes:
        p: each row's two-sided p-value under it.
        masked: of the sets of suspects that are beyond chance, the one that stands apart most.
    """

    p: Array
    masked: MaskedRows | None


@np.errstate(divide="ignore", invalid="ignore")
def robust_fit(model: WorkingModel) -> RobustFit | None:
    """None where rows are tied by group effects or smooths, or are too few for the columns."""
    X, e, (n, p) = model.basis, model.residual, model.basis.shape
    if n > len(model) or not 0 < p <= min(_MAX_COLUMNS, n / 4):
        return None
    keep, distances = max(int(_KEPT * n), p + 2), _distances(X)
    starts = (np.abs(e), distances, np.abs(model.y - np.median(model.y)))
    errors = min(
        (_trimmed(X, e, x, keep) for x in starts), key=lambda r: np.sort(r**2)[:keep].sum()
    )
    order = np.argsort(-np.abs(errors), kind="stable")
    count = int(np.sum(np.abs(errors) > _SUSPECT * MAD_TO_SD * np.median(np.abs(errors))))
    suspects, far = order[: min(count, n - keep)], ranks(-distances)
    inverse = np.linalg.pinv((clean := np.delete(X, suspects, axis=0)).T @ clean, 1e-10)
    errors = e - X @ (inverse @ (clean.T @ np.delete(e, suspects)))
    df = len(clean) - p
    variance = max(np.sum(np.delete(errors, suspects) ** 2) / df, 1e-300)
    t = errors / np.sqrt(variance * (1 + np.sum(X @ inverse * X, axis=1)))
    sizes = np.unique(np.geomspace(2, max(2, len(suspects)), _MAX_SIZES).round().astype(int))
    if len(gaps := np.abs(errors[suspects][:-1] / errors[suspects][1:])) > 1:
        sizes = np.append(sizes, 2 + gaps[1:].argmax())
    orders = suspects, suspects[np.argsort(far[suspects], kind="stable")]
    sets = [_masked(model, x[:k], far) for x in orders for k in sizes if k <= len(suspects)]
    found = [
        x._replace(separation=abs(errors[x.rows]).min() / abs(np.delete(errors, x.rows)).max())
        for x in sets
        if x.p < FALSE_ALARM_RATE
    ]
    masked = max(found, key=lambda x: x.separation, default=None)
    return RobustFit(2 * special.stdtr(df, -np.abs(t)), masked)


def _trimmed(X: Array, y: Array, scores: Array, keep: int) -> Array:
    """Residuals after concentration steps (Rousseeuw and Van Driessen), from the lowest scores."""
    for _ in range(_STEPS):
        some = np.argpartition(scores, keep - 1)[:keep]
        errors = y - X @ np.linalg.lstsq(X[some].T @ X[some], y[some] @ X[some], 1e-10)[0]
        scores = np.abs(errors)
    return errors


def _distances(X: Array) -> Array:
    """Each row's leverage against the central rows, which are found by the same steps."""
    distances, keep = np.sum(X**2, axis=1), int(_KEPT * len(X))
    for _ in range(_STEPS):
        central = X[distances <= np.sort(distances)[keep] * (1 + 1e-9)]
        # The ridge keeps the rows of a rare level at a finite distance.
        inverse = np.linalg.inv(central.T @ central + 0.01 * np.eye(X.shape[1]))
        distances = np.sum(X @ inverse * X, axis=1)
    return distances.round(9)


def _masked(model: WorkingModel, rows: np.ndarray, far: Array) -> MaskedRows:
    """An F test of a shift in each row's mean, with a weighted Bonferroni correction.

    `far` ranks all the rows by their distance in X, from 1 for the furthest.
    A set of k rows whose least extreme is the m-th furthest in X has the weight
    1/((1 + log n)·m²·C(m − 1, k − 1)). These sum to at most 1 over all sets, and do not depend
    on y. So a group that lies apart in X needs less evidence than scattered rows do.
    """
    X, e = np.delete(model.basis, rows, axis=0), np.delete(model.residual, rows)
    b, _, rank, _ = np.linalg.lstsq(X.T @ X, e @ X, 1e-10)
    rest, k, df = e - X @ b, len(rows), len(X) - rank
    shift = -model.loadings.T @ (model.basis @ b)
    if rank < X.shape[1]:
        return MaskedRows(rows, 1.0, shift)
    p = special.betainc(df / 2, k / 2, min(1.0, rest @ rest / model.rss))
    m = int(np.sum(far <= far[rows].max()))
    log_sets = math.log((1 + math.log(len(far))) * m**2) + math.log(math.comb(m - 1, k - 1))
    return MaskedRows(np.sort(rows), math.exp(min(0.0, math.log(max(p, 1e-300)) + log_sets)), shift)

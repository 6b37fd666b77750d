import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twinreg as tr
from twinreg.common.rows import Rows
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.sufficient import SufficientStats


def rows_of(n, p, order="C"):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(size=(n, p)) * rng.uniform(1, 9, p) + 100, order=order)
    return Rows(X, X.sum(axis=1) + rng.normal(size=n), rng.uniform(0.1, 3, n))


@pytest.mark.parametrize(
    "shape", [(1, 2), (2, 0), (7, 12), (60, 4), (300_000, 14), (300_000, 14, "F")]
)
@pytest.mark.parametrize("pieces", [1, 5])
def test_a_summary_holds_the_weighted_means_and_scatter(shape, pieces):
    rows = rows_of(*shape)
    summary = SufficientStats.merge(map(compute_stats, rows.blocks(-(-len(rows) // pieces))))
    A = np.column_stack([rows.H, rows.y])
    mean = np.average(A, axis=0, weights=rows.w)
    scatter = ((A - mean).T * rows.w) @ (A - mean)
    assert_allclose([*summary.x_mean, summary.y_mean], mean, rtol=1e-12)
    assert_allclose(summary.factor.T @ summary.factor, scatter, atol=1e-12 * scatter.max() + 1e-20)
    assert summary.factor.shape == (min(len(rows) - 1, A.shape[1]), A.shape[1])
    assert summary.sum_log_weights == pytest.approx(np.log(rows.w).sum())


def test_a_nearly_exact_fit_keeps_its_residual_on_the_large_path():
    rows = rows_of(50_000, 5)
    noise = 1e-7 * np.random.default_rng(1).normal(size=len(rows))
    summary = compute_stats(Rows(rows.H, rows.H.sum(axis=1) + noise))
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows.H]), noise)[1][0]
    assert summary.system(True).rss == pytest.approx(expected, rel=1e-6, abs=0)


def test_dummies_that_sum_to_one_are_collinear_in_many_rows():
    dummies = np.eye(7)[np.random.default_rng(0).integers(7, size=400_000)]
    system = compute_stats(Rows(dummies, dummies[:, 0] + np.arange(400_000) % 3)).system(True)
    assert (system.rank, system.collinear().all()) == (6, True)


def test_a_fit_makes_no_copy_of_x():
    rows = rows_of(200_000, 40)
    tr.Regression(rows.H[:100], rows.y[:100]).solve().summary()
    tracemalloc.start()
    tr.Regression(rows.H, rows.y).solve().summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.H.nbytes / 10


@pytest.mark.parametrize(("factor", "message"), [(1e200, "too large"), (1e-200, "too small")])
def test_values_whose_squares_leave_the_floats_are_refused(factor, message):
    rows = rows_of(20, 2)
    with pytest.raises(tr.InputError, match=message):
        tr.Regression(rows.H * factor, rows.y)

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import twinreg as tr
from twinreg.common.linear_algebra import triangular_inverse
from twinreg.common.rows import Rows
from twinreg.problem.stats.accumulate import compute_stats
from twinreg.problem.stats.gram import gram_factor, variance_inflation, well_conditioned
from twinreg.problem.stats.sufficient import SufficientStats


def rows_of(n, p, order="C"):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(size=(n, p)) * rng.uniform(1, 9, p) + 100, order=order)
    return Rows(X, X.sum(axis=1) + rng.normal(size=n), rng.uniform(0.1, 3, n))


@pytest.mark.parametrize(
    "shape", [(1, 2), (2, 0), (7, 12), (60, 4), (300_000, 14), (300_000, 14, "F")]
)
@pytest.mark.parametrize("pieces", [1, 5])
def test_the_statistics_hold_the_weighted_means_and_scatter(shape, pieces):
    rows = rows_of(*shape)
    stats = SufficientStats.merge(map(compute_stats, rows.blocks(-(-len(rows) // pieces))))
    A = np.column_stack([rows.H, rows.y])
    mean = np.average(A, axis=0, weights=rows.w)
    scatter = ((A - mean).T * rows.w) @ (A - mean)
    assert_allclose([*stats.x_mean, stats.y_mean], mean, rtol=1e-12)
    assert_allclose(stats.factor.T @ stats.factor, scatter, atol=1e-12 * scatter.max() + 1e-20)
    assert stats.factor.shape == (min(len(rows) - 1, A.shape[1]), A.shape[1])
    assert stats.sum_log_weights == pytest.approx(np.log(rows.w).sum())


def test_a_nearly_exact_fit_keeps_its_residual_on_the_large_path():
    rows = rows_of(50_000, 5)
    noise = 1e-7 * np.random.default_rng(1).normal(size=len(rows))
    stats = compute_stats(Rows(rows.H, rows.H.sum(axis=1) + noise))
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows.H]), noise)[1][0]
    assert stats.system(True).rss == pytest.approx(expected, rel=1e-6, abs=0)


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


def test_variance_inflation_is_the_diagonal_of_the_inverse_correlation_matrix():
    A = rows_of(30, 4).H * [1e-9, 1, 1e9, 1]
    unit, R = A / np.linalg.norm(A, axis=0), np.linalg.qr(A, mode="r")
    expected = np.diag(np.linalg.inv(unit.T @ unit))
    assert_allclose(variance_inflation(R), expected, rtol=1e-9)
    assert well_conditioned(R, limit=1.01 * expected.sum())
    assert not well_conditioned(R, limit=0.99 * expected.sum())
    assert not well_conditioned(np.diag([1.0, 0.0]))


@pytest.mark.parametrize("used", [[1, 1, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]])
def test_a_gram_factor_allows_columns_of_zeros(used):
    A = rows_of(30, 4).H * used
    for squares in (None, 2 * np.sum(A**2, axis=0)):
        R = gram_factor(A.T @ A, squares)
        assert_allclose(np.triu(R).T @ np.triu(R), A.T @ A, rtol=1e-13)


def test_an_inaccurate_gram_matrix_has_no_factor():
    assert gram_factor(np.ones((2, 2))) is None
    assert gram_factor(np.ones((2, 2)) + 1e-9 * np.eye(2)) is None
    assert gram_factor(np.eye(2), squares=np.array([1, 1e9])) is None


def test_triangular_inverse_of_empty_and_singular_matrices():
    assert triangular_inverse(np.zeros((0, 0))).shape == (0, 0)
    with pytest.raises(np.linalg.LinAlgError):
        triangular_inverse(np.diag([1.0, 0.0]))

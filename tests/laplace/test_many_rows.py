"""The shortcuts that leave-one-out and quantiles take for many rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from twinreg.analytic import psis
from twinreg.analytic.order_statistics import places_of_ranks
from twinreg.common.rows import Rows


@pytest.mark.parametrize("ranks", [[0], [24, 25, 499, 974], range(900, 1000)])
def test_order_statistics_are_those_of_a_sort(ranks):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((8, 1000))
    values[1], values[2], values[3] = values[1].round(1), 3.0, values[3] ** -9
    values[4, 7], values[5, 9], values[6] = np.nan, np.inf, values[6] * 1e-320
    places = places_of_ranks(values, np.array(ranks))
    assert_array_equal(np.take_along_axis(values, places, 1), np.sort(values)[:, ranks])
    assert all(len(set(row)) == len(ranks) for row in places)


def test_two_stages_keep_all_the_draws_for_an_influential_row():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((60, 2)), rng.standard_normal(60)
    X[5], y[5] = 100.0, 2.0
    beta, sigma = 0.003 * rng.standard_normal((4000, 3)), 1 + 0.002 * rng.standard_normal(4000)
    draws, rows = psis.scaled_draws(beta, sigma), Rows(X, y, None)
    found, whole = psis.reweigh_in_two_stages(draws, rows, True), psis.reweigh(draws, rows, True)
    assert found[:, 5] == pytest.approx(whole[:, 5], rel=1e-9)
    z = (y - beta[:, :1] - beta[:, 1:] @ X.T) / sigma[:, None]
    ratios = sigma[:, None] * np.sqrt(2 * np.pi) * np.exp(z**2 / 2)
    errors = ratios.std(axis=0) / ratios.mean(axis=0) / np.sqrt(1000)
    assert np.abs((found[0] + np.log(ratios.mean(axis=0))) / errors).max() < 4.5

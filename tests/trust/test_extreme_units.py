"""A change of units rescales a fit, or is refused."""

import numpy as np
import pytest
from dense import sample_data
from numpy.testing import assert_allclose

import twinreg as tr

X, Y, W = sample_data(n=40)
PRIORS = {
    "weak": lambda slope, y: {},
    "flat": lambda slope, y: {"prior": tr.Flat()},
    "learned": lambda slope, y: {"prior": tr.Normal.learned()},
    "normal": lambda slope, y: {"prior": tr.Normal(sd=slope), "intercept": tr.Normal(0, 5 * y)},
    "laplace": lambda slope, y: {"prior": tr.Laplace(slope)},
}
# Powers of ten for x, y and the weights.
WITHIN = [(59, -59, 0), (-59, 59, 0), (110, 110, 0), (-110, -110, 0), (100, 100, -200), (0, 0, 200)]
BEYOND = [(85, -85, 0), (-85, 85, 0), (-170, -170, 200), (0, -170, 200), (140, 140, -100)]


def in_original_units(prior, powers):
    x, y, w = 10.0 ** np.array(powers)
    post = tr.Regression(X * x, Y * y, weights=W * w, **PRIORS[prior](y / x, y)).solve()
    summary = post.summary()[["mean", "sd", "lower"]] / np.array([[y], *[[y / x]] * 3])
    bands = post.predict(X[:4] * x, weights=w)[["mean", "mean_sd", "upper"]] / y
    return np.vstack([summary, bands])


@pytest.mark.parametrize("powers", WITHIN)
@pytest.mark.parametrize("prior", PRIORS)
def test_within_the_limits_the_fit_is_rescaled(prior, powers):
    expected = in_original_units(prior, (0, 0, 0))
    error = 1e-6 if prior != "laplace" else 4 * np.sqrt(2 * 8 / 4000)  # Of a 2.5% quantile, in sds.
    assert (abs(in_original_units(prior, powers) - expected) < error * expected[:, [1]]).all()


@pytest.mark.parametrize("powers", WITHIN)
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_within_the_limits_a_penalised_fit_is_rescaled(penalty, powers):
    x, y, w = 10.0 ** np.array(powers)
    expected = tr.cross_validate(X, Y, penalty, weights=W).fit.coef
    found = tr.cross_validate(X * x, Y * y, penalty, weights=W * w).fit.coef
    assert_allclose(found / [y, *[y / x] * 3], expected, rtol=1e-6)


@pytest.mark.parametrize("powers", BEYOND)
@pytest.mark.parametrize("fit", [tr.Regression, tr.cross_validate])
def test_beyond_the_limits_the_data_are_refused(fit, powers):
    x, y, w = 10.0 ** np.array(powers)
    with pytest.raises(tr.InputError, match="change units"):
        fit(X * x, Y * y, weights=W * w)


@pytest.mark.parametrize(
    ("x", "priors"),
    [
        (1e100, {"prior": tr.Normal(sd=1e-170)}),
        (1e100, {"prior": tr.Laplace(1e-170)}),
        (1e100, {"prior": tr.Flat(), "sigma": 1e-70}),
        (1e-100, {"prior": tr.Flat(), "sigma": 1e70}),
    ],
)
def test_priors_that_put_a_variance_out_of_range_are_refused(x, priors):
    with pytest.raises(tr.InputError, match="change units"):
        tr.Regression(X * x, Y, **priors)

"""Six rows with known answers, each a kind of fault that other tools have."""

import numpy as np
import pandas as pd
import pytest
from dense import sample_data, with_ones
from numpy.testing import assert_allclose
from statsmodels.api import WLS

import twinreg as tr

D = pd.DataFrame({"x": np.arange(6.0), "y": [1.1, 2.9, 5.2, 6.8, 9.1, 10.9]})
MIDDLE = pd.DataFrame({"x": [2.5]})


def fit(formula="y ~ x", table=D, **arguments):
    return tr.Regression(formula, table, **arguments).solve()


def near(value):
    return pytest.approx(value, abs=6e-7)


def slope(post):
    return tuple(post.summary().loc["x", ["mean", "sd"]])


def test_the_band_holds_every_uncertainty():
    post = fit(prior=tr.Flat())
    assert slope(post)[0] == near(1.977143)
    assert tuple(post.predict(MIDDLE).loc[0, ["lower", "upper"]]) == near((5.500754, 6.499246))


def test_sigma_and_the_scale_are_integrated_over():
    post = fit()
    assert (*slope(post), post.log_evidence) == near((1.975552, 0.056229, -3.011155))
    assert post.scale is None
    post = fit(prior=tr.Normal.learned())
    assert (*slope(post), post.log_evidence) == near((1.971747, 0.076905, -5.758663))


def test_the_default_ignores_units():
    assert slope(fit(table=D.assign(y=D.y * 1e6)))[0] / 1e6 == near(1.975552)


def test_evidence_has_all_its_constants():
    unit = {"prior": tr.Normal(sd=1), "sigma": 1}
    assert fit([1, 2], [1, 2], intercept=None, **unit).log_evidence == near(-3.150423)
    assert fit(**unit).log_evidence - fit("y ~ 1", **unit).log_evidence == near(30.896790)


def test_known_errors_are_not_rescaled_and_weights_reach_prediction():
    post = fit(prior=tr.Flat(), sigma=1)
    assert slope(post)[1] == near(0.239046)
    assert [post.predict(MIDDLE, weights=[w])["sd"][0] for w in (1, 100)] == near(
        [1.080123, 0.420317]
    )


def test_ridge_has_intervals():
    post = fit(prior=tr.Normal(sd=1), sigma=1)
    assert slope(post) == near((1.870270, 0.232495))
    assert post.penalty == tr.L2(1)


def test_the_intercept_prior_is_on_the_intercept_as_reported():
    post = fit(intercept=tr.Normal(1, 0.1), prior=tr.Normal(sd=10), sigma=1)
    assert [*post.mean.values, *post.sd.values] == near([1.001124, 1.992059, 0.099059, 0.137507])


def test_the_default_is_wide_enough_when_sigma_is_known():
    assert slope(fit(table=D.assign(y=[3, 3.1, 2.9, 3, 3.1, 2.9]), sigma=1))[1] == near(0.221418)


def test_an_incomplete_row_is_predicted_in_place():
    found = fit().predict(pd.DataFrame({"x": [1, np.nan, 30]}, index=list("abc")))
    assert list(found.index) == list("abc")
    assert found.drop(columns="extrapolated").isna().sum(axis=1).tolist() == [0, 7, 0]
    assert found["extrapolated"].tolist() == [False, False, True]


def test_extrapolation_starts_beyond_the_fitted_rows():
    found = fit().predict(pd.DataFrame({"x": [-0.01, 0, 5, 5.01]}))
    assert found["extrapolated"].tolist() == [True, False, False, True]


def test_a_weighted_fit_needs_new_weights():
    post = fit(table=D.assign(w=[1, 2, 1, 2, 1, 2]), weights="w")
    with pytest.warns(tr.TwinregWarning, match="needs its weight"):
        found = post.predict(MIDDLE)
    assert list(found.columns[found.isna().any()]) == ["sd", "lower", "upper"]
    assert post.predict(MIDDLE.assign(w=2)).equals(post.predict(MIDDLE, weights=[2]))


def test_flat_intervals_are_the_classical_ones():
    X, y, w = sample_data()
    post, peer = fit(X, y, weights=w, prior=tr.Flat()), WLS(y, with_ones(X), weights=w).fit()
    assert_allclose(post.summary()[["lower", "upper"]], peer.conf_int(), rtol=1e-10)
    bands = peer.get_prediction(with_ones(X), weights=w).summary_frame().iloc[:, 2:]
    found = post.predict(X, weights=w)[["mean_lower", "mean_upper", "lower", "upper"]]
    assert_allclose(found, bands, rtol=1e-10)


def test_a_widening_prior_becomes_least_squares():
    X, y, _ = sample_data()
    least_squares = np.linalg.lstsq(with_ones(X), y)[0]
    modes = [fit(X, y, prior=tr.Normal(var=var), sigma=1).mode for var in (1, 1e4, 1e8, 1e40)]
    gaps = [np.abs(mode - least_squares).max() for mode in modes]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[0] > 1e-3
    assert gaps[-1] < 1e-13


@pytest.mark.parametrize(
    ("rows", "mean", "sd"), [(3, False, False), (4, True, False), (5, True, True)]
)
def test_a_moment_that_does_not_exist_is_not_a_number(rows, mean, sd):
    for prior in (tr.Flat(), tr.Normal(sd=[np.inf])):
        post = fit(table=D[:rows], prior=prior)
        assert np.isfinite(post.mean).values.tolist() == [mean] * 2
        assert np.isfinite(post.cov).values.tolist() == [[sd] * 2] * 2
        assert (np.isfinite(post.sigma.mean()), np.isfinite(post.sigma.std())) == (mean, sd)
        assert np.isfinite(post.summary()[["median", "lower", "upper"]]).all(axis=None)


def test_a_proper_prior_gives_a_slope_the_moments_that_the_intercept_lacks():
    post = fit(table=D[:3])
    assert np.isfinite(post.sd).values.tolist() == [False, True]
    assert np.isinf(fit(prior=tr.Normal.learned()).scale.std())

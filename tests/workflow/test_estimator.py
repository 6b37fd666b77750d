import pickle

import numpy as np
import pandas as pd
import pytest
from dense import sample_data
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import twinreg as tr
from twinreg.sklearn import BayesianRegressor

X, Y, W = sample_data(n=60)


@pytest.mark.filterwarnings("ignore::twinreg.TwinregWarning", "ignore:.*array_api")
@pytest.mark.parametrize("prior", [None, tr.Normal(sd=2, relative=True)])
def test_it_passes_the_estimator_checks(prior):
    results = check_estimator(BayesianRegressor(prior))
    assert sum(result["status"] == "passed" for result in results) > 40


def test_it_is_ridge_inside_a_grid_search():
    variances = [1e-3, 0.1, 10]
    ours = GridSearchCV(
        make_pipeline(StandardScaler(), BayesianRegressor(sigma=2)),
        {"bayesianregressor__prior": [tr.Normal(var=var) for var in variances]},
    ).fit(X, Y)
    peer = GridSearchCV(
        make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [4 / var for var in variances]}
    ).fit(X, Y)
    assert_allclose(ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"])
    assert_allclose(ours.predict(X), peer.predict(X))


@pytest.mark.parametrize("prior", [None, tr.Laplace(1)])
def test_partial_fits_equal_one_regression(prior):
    frame = pd.DataFrame(X, columns=["a", "b c", "d"])
    model = BayesianRegressor(prior).partial_fit(frame[:25], Y[:25], W[:25])
    model.partial_fit(frame[25:], Y[25:], W[25:])
    post = tr.Regression(frame, Y, prior=prior, weights=W).solve()
    expected = post.predict(frame, weights=np.ones(60))[["mean", "sd"]].T
    error = 0 if prior is None else 4 * np.sqrt(2 / 4000) * expected.loc["sd"].max()
    assert_allclose(model.predict(frame, return_std=True), expected, atol=error)
    assert list(model.posterior_.mean.coef) == ["Intercept", *model.feature_names_in_]


def test_a_pickled_estimator_does_not_carry_the_rows():
    tall, y, _ = sample_data(n=5000)
    model = BayesianRegressor().fit(tall, y)
    pickled = pickle.dumps(model)
    assert len(pickled) < y.nbytes / 4
    assert pickle.loads(pickled).posterior_.predict(X).equals(model.posterior_.predict(X))

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dense import sample_data
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import twinreg as tr
from twinreg.sklearn import BayesianRegressor, RidgeRegressor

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


def least_squares(H, y, w=None):
    peer = LinearRegression().fit(H, y, sample_weight=w)
    return [peer.intercept_, *peer.coef_]


def coefficients(model):
    return [model.intercept_, *model.coef_]


@pytest.mark.parametrize("form", ["pandas", "polars", "array", "objects"])
def test_dates_count_days(form):
    days = 19_000 + np.arange(60) ** 2 % 97
    dates = pd.DataFrame({"day": pd.to_datetime(days, unit="D")})
    given = {
        "pandas": dates,
        "polars": pl.from_pandas(dates),
        "array": dates.to_numpy(),
        "objects": dates.astype(object).to_numpy(),
    }[form]
    model = BayesianRegressor(tr.Flat()).fit(given[:30], Y[:30]).partial_fit(given[30:], Y[30:])
    slope, intercept = np.polyfit(days, Y, 1)
    assert_allclose(coefficients(model), [intercept, slope])
    assert_allclose(model.predict(given), intercept + slope * days)


@pytest.mark.parametrize(
    "holed", [np.ma.masked_equal(X, X[4, 1]), pd.DataFrame(X).replace(X[4, 1], np.nan)]
)
def test_a_masked_or_missing_value_is_refused(holed):
    model = BayesianRegressor().fit(np.ma.array(X), Y)
    with pytest.raises(tr.InputError, match="missing value in row 4"):
        model.predict(holed)
    with pytest.raises(tr.InputError, match="missing"):
        model.fit(holed, Y)
    with pytest.raises(tr.InputError, match="missing"):
        model.fit(X, np.ma.masked_equal(Y, Y[4]))


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.dok_array])
def test_sparse_input_is_its_dense_form(kind):
    model = BayesianRegressor(tr.Flat()).fit(kind(X), Y)
    assert_allclose(model.predict(kind(X)), LinearRegression().fit(X, Y).predict(X))


@pytest.mark.parametrize("columns", [["a", "b", "c"], [7, 0, 3]])
def test_a_series_of_weights_follows_its_rows(columns):
    parts = pd.DataFrame(X, columns=columns), pd.Series(Y), pd.Series(W)
    H, _, y, _, w, _ = train_test_split(*parts, random_state=0)
    for given in (H, H.reset_index(drop=True), H.to_numpy()):
        model = BayesianRegressor(tr.Flat()).fit(given, y, weights=w)
        assert_allclose(coefficients(model), least_squares(H, y, w))
        with pytest.raises(tr.InputError, match="index of weights"):
            model.fit(given, y, weights=w.sort_index())


@pytest.mark.parametrize("by_name", [False, True])
def test_a_weighted_grid_search_is_weighted_ridge(by_name):
    index, variances = np.arange(60)[::-1], [1e-3, 0.1, 10]
    frame, y, w = pd.DataFrame(X, index, [*"abc"]), pd.Series(Y, index), pd.Series(W, index)
    grid = {"prior": [tr.Normal(var=var) for var in variances]}
    ours = GridSearchCV(BayesianRegressor(sigma=2), grid, error_score="raise")
    ours.fit(frame.assign(w=w) if by_name else frame, y, weights="w" if by_name else w)
    scores = [
        [Ridge(4 / var).fit(X[a], Y[a], W[a]).score(X[b], Y[b]) for a, b in KFold().split(X)]
        for var in variances
    ]
    assert_allclose(ours.cv_results_["mean_test_score"], np.mean(scores, axis=1))
    assert list(ours.feature_names_in_) == [*"abc"]


def test_a_column_of_weights_is_not_a_feature():
    frame = pd.DataFrame({"a": X[:, 0], "w": W, "b": X[:, 1], "c": X[:, 2]})
    model = (
        BayesianRegressor(tr.Flat()).fit(frame[:30], Y[:30], "w").partial_fit(frame[30:], Y[30:])
    )
    assert_allclose(coefficients(model), least_squares(X, Y, W))
    assert_allclose(model.predict(frame, True), model.predict(frame.drop(columns="w"), True))


def test_a_random_state_seeds_the_sampler():
    first, again, other = (
        BayesianRegressor(tr.Laplace(1), random_state=np.random.RandomState(seed)).fit(X, Y).coef_
        for seed in (1, 1, 2)
    )
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_numpy_integer_gives_no_more_folds_than_rows():
    assert RidgeRegressor(cv=np.int64(10)).fit(X[:8], Y[:8]).cv_.scheme == "8 folds"


def test_a_masked_weight_is_refused_and_not_unmasked():
    with pytest.raises(tr.InputError, match="masked"):
        RidgeRegressor(1.0).fit(X, Y, np.ma.masked_array(W, np.arange(len(W)) == 3))

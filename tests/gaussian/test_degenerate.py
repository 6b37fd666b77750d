"""Collinear, exact and wide designs: the right answer, or the reason why there is none."""

import numpy as np
import pandas as pd
import pytest
from dense import Dense, sample_data, with_ones
from numpy.testing import assert_allclose

import twinreg as tr

X, Y, _ = sample_data()
WIDE_X, WIDE_Y, _ = sample_data(20, 50)
TABLE = pd.DataFrame(X, columns=["x", "u", "v"]).assign(y=Y, z=2 * X[:, 0], c=7.0)


def test_collinear_columns_are_named_under_a_flat_prior():
    with pytest.raises(tr.InputError, match="'x' and 'z' are exactly collinear"):
        tr.Regression("y ~ x + u + z", TABLE, prior=tr.Flat())
    with pytest.raises(tr.InputError, match="'c' is constant"):
        tr.Regression("y ~ x + c", TABLE, prior=tr.Flat())
    with pytest.raises(tr.InputError, match="'x' and 'z'"):
        tr.Regression("y ~ u + x + z", TABLE, prior=tr.Normal(sd=[1, np.inf, np.inf]))


@pytest.mark.parametrize("extra", ["z", "c", "I(0 * x)", "I(x + 1e6)"])
def test_collinear_columns_leave_the_others_unharmed(extra):
    with pytest.warns(tr.TwinregWarning, match="cannot separate"):
        post = tr.Regression(f"y ~ u + v + x + {extra}", TABLE).solve()
    plain = tr.Regression("y ~ u + v + x", TABLE).solve()
    assert_allclose(post.summary().loc[["u", "v"]], plain.summary().loc[["u", "v"]], rtol=1e-7)
    assert post.log_evidence == pytest.approx(plain.log_evidence)
    assert_allclose(
        post.predict(TABLE).astype(float), plain.predict(TABLE).astype(float), rtol=1e-6
    )
    assert_allclose(post.loo().elpd_i, plain.loo().elpd_i, rtol=1e-7)


def test_the_unseen_direction_has_the_stated_variance():
    with pytest.warns(tr.TwinregWarning, match="'x' and 'z'"):
        post = tr.Regression("y ~ x + z", TABLE).solve()
    unseen = np.array([0, TABLE.x.std(ddof=0), -TABLE.z.std(ddof=0)]) / np.sqrt(2)
    assert unseen @ post.cov.values @ unseen == pytest.approx(Y.var())
    assert post.predict(TABLE.assign(z=0))["extrapolated"].all()


def test_collinear_columns_under_a_stated_prior():
    H = with_ones(TABLE[["x", "u", "z"]].to_numpy())
    dense = Dense(H, Y, np.ones(len(Y)), np.zeros(4), np.diag([0, 1, 1, 1.0]), tr.Jeffreys())
    post = tr.Regression("y ~ x + u + z", TABLE, prior=tr.Normal(sd=1)).solve()
    assert_allclose(post.cov, dense.cov, rtol=1e-8)


@pytest.mark.parametrize(
    "prior",
    [
        None,
        tr.Flat(),
        tr.Normal(sd=1),
        tr.Normal.learned(),
        tr.Normal(sd="evidence"),
        tr.Laplace(1),
    ],
)
def test_an_exact_fit_is_the_limit_of_no_noise(prior):
    with pytest.warns(tr.TwinregWarning, match="The fit is exact"):
        post = tr.Regression(X, 2 + X @ [1, -3, 0.5], prior=prior).solve()
    for found in (
        post.mean,
        post.mode,
        post.summary()["upper"],
        post.solution.draw(1, 1, 0).beta[0, 0],
    ):
        assert_allclose(found, [2, 1, -3, 0.5], rtol=1e-12)
    assert not post.cov.any()
    assert post.sigma.median() == 0
    assert np.isnan(post.log_evidence)
    assert post.predict([[1, 1, 2]])["lower"][0] == pytest.approx(1)
    assert "exact" in repr(post)


def test_a_constant_response_is_an_exact_fit():
    with pytest.warns(tr.TwinregWarning, match="The fit is exact"):
        post = tr.Regression(X, np.full(len(X), 0.1)).solve()
    assert_allclose(post.mean, [0.1, 0, 0, 0], atol=1e-16)


def test_wide_data_need_something_to_hold_sigma():
    with pytest.raises(tr.InputError, match=r"improper.*relative=True.*proper prior on sigma"):
        tr.Regression(WIDE_X, WIDE_Y, prior=tr.Normal(sd=1))
    with pytest.raises(tr.InputError, match="51 coefficients have a flat prior"):
        tr.Regression(WIDE_X, WIDE_Y, prior=tr.Flat())
    for remedy in (
        {"prior": tr.Normal(sd=1, relative=True)},
        {"prior": tr.Normal(sd=1), "sigma": tr.HalfNormal(1)},
    ):
        assert np.isfinite(tr.Regression(WIDE_X, WIDE_Y, **remedy).solve().log_evidence)


@pytest.mark.parametrize("p", [19, 20, 50])
def test_without_residual_degrees_of_freedom_the_default_is_learned(p):
    with pytest.warns(tr.TwinregWarning, match=r"Normal\.learned"):
        post = tr.Regression(WIDE_X[:, :p], WIDE_Y).solve()
    learned = tr.Regression(WIDE_X[:, :p], WIDE_Y, prior=tr.Normal.learned()).solve()
    assert post.summary().equals(learned.summary())


def test_with_few_residual_degrees_of_freedom_the_fit_suggests_learned():
    assert "learned() will predict better" in repr(tr.Regression(WIDE_X[:, :18], WIDE_Y).solve())
    assert "learned" not in repr(tr.Regression(WIDE_X[:, :9], WIDE_Y).solve())


def test_a_repeated_row_of_wide_data_is_named():
    rows = [*range(20), 3]
    with pytest.raises(tr.InputError, match="rows 3 and 20 repeat"):
        tr.Regression(WIDE_X[rows], WIDE_Y[rows], prior=tr.Normal.learned())


@pytest.mark.parametrize("sigma", [tr.Jeffreys(), tr.Flat()])
def test_too_few_rows_to_estimate_sigma(sigma):
    with pytest.raises(tr.InputError, match="too few rows"):
        tr.Regression(X[:4], Y[:4], prior=tr.Flat(), sigma=sigma)


def test_an_evidence_with_no_maximum_is_refused():
    residual = Y - with_ones(X) @ np.linalg.lstsq(with_ones(X), Y)[0]
    with pytest.raises(tr.InputError, match=r"scale of 0.*learned\(\)"):
        tr.Regression(X, residual + 0.01 * X[:, 0], prior=tr.Normal(sd="evidence"))
    leading = np.linalg.svd(WIDE_X - WIDE_X.mean(axis=0))[0][:, 0]
    with pytest.raises(tr.InputError, match=r"scale of ∞.*learned\(\)"):
        tr.Regression(WIDE_X, leading, prior=tr.Normal(sd="evidence", relative=True))


def test_a_row_of_leverage_one_has_no_leave_one_out():
    table = TABLE.assign(only=np.arange(len(Y)) == 5).rename(index="row {}".format)
    with pytest.warns(tr.TwinregWarning, match="NaN at rows 'row 5'"):
        found = tr.Regression("y ~ x + only", table, prior=tr.Flat()).solve().loo()
    assert np.flatnonzero(np.isnan(found.elpd_i)).tolist() == [5]
    assert np.isfinite(tr.Regression("y ~ x + only", table).solve().loo().elpd)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": tr.Normal(sd={"xx": 1, "u": 1})}, "'xx'.*Did you mean 'x'"),
        ({"prior": tr.Normal(cov={"x": {"x": 1}})}, "must name every column: add 'u'"),
        ({"prior": tr.Normal(sd=[1, 2, 3])}, "3 values.*2 columns"),
        ({"prior": tr.Normal(cov=[[1, 2], [2, 1]])}, "positive definite"),
        ({"prior": tr.Normal(cov=[[1, 0.5], [0, 1]])}, "symmetric"),
        ({"prior": tr.HalfNormal(1)}, "prior must be"),
        ({"intercept": tr.Laplace(1)}, "intercept must be"),
        ({"sigma": 0}, "sigma must be a positive"),
        ({"sigma": tr.Normal(sd=1)}, "sigma must be"),
    ],
)
def test_what_cannot_work_is_refused_by_name(arguments, message):
    with pytest.raises(tr.InputError, match=message):
        tr.Regression("y ~ x + u", TABLE, **arguments)


def test_a_constant_column_cannot_be_standardised():
    with pytest.raises(tr.InputError, match=r"constant column.*'c'"):
        tr.Regression("y ~ x + c", TABLE, prior=tr.Normal.learned())

"""The ways in which people spell a call, and feed one result to the next."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import twinreg as tr

TABLE = pd.DataFrame({"x": np.arange(6.0), "y": [1.1, 2.9, 5.2, 6.8, 9.1, 10.9]})
X, Y = TABLE[["x"]], TABLE["y"]
SLOPES = [
    (lambda *a, **k: tr.Regression(*a, **k).solve().mean, 1.975552),
    (lambda *a, **k: tr.least_squares(*a, **k).coef, 34.6 / 17.5),
    (lambda *a, **k: tr.ridge(*a, lam=1, **k).coef, 34.6 / 18.5),
    (lambda *a, **k: tr.lasso(*a, lam=4, **k).coef, 32.6 / 17.5),
    (lambda *a, **k: tr.cross_validate(*a, cv=3, lams=[1], **k).fit.coef, 34.6 / 18.5),
]


@pytest.mark.parametrize(("fit", "slope"), SLOPES)
def test_every_entry_point_takes_its_data_by_either_name(fit, slope):
    for found in fit(X=X, y=Y), fit("y ~ x", table=TABLE), fit(formula="y ~ x", data=TABLE):
        assert_allclose(found[1], slope, rtol=1e-6)
    with pytest.raises(tr.InputError, match="exactly one of"):
        fit("y ~ x", TABLE, table=TABLE)
    with pytest.raises(tr.InputError, match="exactly one of"):
        fit("y ~ x")


def test_a_number_computed_from_a_result_is_a_number():
    ridge, lasso = tr.ridge(X, Y, lam=1).coef, tr.lasso(X, Y, lam=4).coef
    assert tr.ridge(X, Y, budget=(ridge[1:] ** 2).sum()).lam == pytest.approx(1)
    assert tr.lasso(X, Y, budget=abs(lasso[1:]).sum()).lam == pytest.approx(4)
    one = ridge[1] / ridge[1]
    post = tr.Regression(X, Y, prior=tr.Flat(), sigma=one).solve()
    assert post.sd[1] == pytest.approx(17.5**-0.5)
    assert post.summary(one / 2).equals(post.summary(0.5))
    assert tr.risk(X, [2], one, one).variance == pytest.approx(55 / 56**2)
    assert tr.L1.from_tool("sklearn", one, n=6) == tr.L1(12)


def test_a_translation_that_comes_out_whole_is_exact():
    assert tr.L1(2652).to_tool("sklearn", n=442) == 3
    assert tr.L1.from_tool("sklearn", 3, n=442) == tr.L1(2652)
    assert tr.L2(49).to_tool("statsmodels", n=49) == 1


def test_risk_takes_a_dict_of_columns_and_a_column_of_coefficients():
    risk = tr.risk({"x": TABLE["x"]}, np.array([[2.0]]), sigma=1, lam=1)
    assert risk.bias2 == pytest.approx(4 / 56**2)


def test_one_row_of_a_frame_updates_a_fit():
    post = tr.Regression("y ~ x", TABLE[:5]).solve().update(TABLE.iloc[5])
    assert_allclose(post.mean[1], 1.975552, rtol=1e-6)


def test_a_penalised_fit_predicts_from_a_file_with_its_options(tmp_path):
    (path := tmp_path / "new.csv").write_text("x\n1\n-999\n")
    found = tr.least_squares("y ~ x", TABLE).predict(path, na_values=["-999"])
    assert_allclose(found, [6 - 1.5 * 34.6 / 17.5, np.nan])


def test_draws_may_be_the_posterior_group_alone():
    post = tr.Regression(X, Y, sigma=1).solve()
    draws = post.to_datatree(groups=())
    for group in draws["posterior"], draws["posterior"].to_dataset():
        assert tr.agree(post, group).table.equals(tr.agree(post, draws).table)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tr.Regression(X, Y, sample_weight=Y), "no option 'sample_weight'. Its help"),
        (lambda: tr.Regression("y ~ x", io.StringIO("x,y")), "Pass its path"),
        (lambda: tr.Regression("y ~ C(x, contr.SAS)", TABLE), "The contrasts are 'contr.treat"),
        (lambda: tr.Regression("y ~ x", TABLE, priors={}), r"Write prior=\{'x': tr.Normal"),
        (lambda: tr.ridge(X.to_numpy(), Y, lam=1).predict(X), "had no column names"),
        (lambda: tr.risk(X, np.ones((2, 2)), 1), r"\[1., 1.\], \[1., 1.\]"),
    ],
)
def test_a_refusal_names_its_cause_in_one_line(call, words):
    with pytest.raises(tr.InputError, match=words):
        call()

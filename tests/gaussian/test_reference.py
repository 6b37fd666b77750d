"""Published results: NIST's certified values and posteriordb's reference draws."""

import warnings

import numpy as np
import pytest

import twinreg as tr
from verification.published import digits, nist_sets, posteriordb

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]


@pytest.mark.parametrize("ones_in_x", [False, True])
@pytest.mark.parametrize("name", NIST)
def test_nist_digits(reference, name, ones_in_x):
    X, y, truth = nist_sets(reference / "nist")[name]
    intercept = truth["intercept"]
    if intercept and ones_in_x:
        X, intercept = np.column_stack([np.ones(len(X)), X]), False
    exact = float(truth["residual_sd"]) == 0
    with pytest.warns(tr.TwinregWarning, match="exact") if exact else warnings.catch_warnings():
        post = tr.Regression(X, y, prior=tr.Flat(), intercept=intercept).solve()
    assert digits(post.mean.values, truth["estimates"]) >= (7 if name == "Filip" else 12)
    if exact:
        assert not post.sd.any()
        assert np.isnan(post.log_evidence)
    else:
        df = len(X) - len(post.mean)
        if df > 2:
            assert digits(post.sd.values * np.sqrt((df - 2) / df), truth["sd"]) >= 7


def test_every_posteriordb_posterior(reference):
    gaps = posteriordb(reference / "posteriordb")
    assert gaps.index.nunique() == 33
    assert (gaps.abs() < 4).all(axis=None)

"""A fit predicts and saves at once, whatever has become of its rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import twinreg as tr
from twinreg.tables.sources import delimited
from twinreg.workflow.data import extremes
from twinreg.workflow.fitting import extrapolation


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(extremes, "_KEPT_CELLS", 1)
    rng = np.random.default_rng(0)
    x, z, e = rng.standard_t(5, (3, 6000))
    g = rng.choice([*"abc"], 6000, p=[0.6, 0.39, 0.01])
    return pd.DataFrame({"x": x, "z": x + 0.01 * z, "g": g, "y": x + e})


def largest_leverage(table):
    X = np.column_stack([np.ones(len(table)), table.x, table.z, table.g == "b", table.g == "c"])
    return np.sum(np.linalg.qr(X.astype(float))[0] ** 2, axis=1).max()


@pytest.mark.parametrize("order", [[], ["x"], ["g", "z"]])
def test_a_stream_finds_its_largest_leverage_in_any_order(table, order):
    table = table.sort_values(order)
    post = tr.Regression("y ~ x + z + g", [table[i : i + 500] for i in range(0, 6000, 500)]).solve()
    assert post.model.leverage_limit.largest == pytest.approx(largest_leverage(table), rel=1e-9)


def test_a_deleted_file_is_not_needed(table, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "SMALL_BYTES", 1 << 14)
    monkeypatch.setattr(delimited, "SEGMENT_CHARACTERS", 1 << 15)
    table.to_csv(path := tmp_path / "rows.csv", index=False)
    post = tr.Regression("y ~ x + z + g", path).solve()
    assert not post.model.data.in_memory
    path.unlink()
    post.save(tmp_path / "fit.nc")
    new = pd.concat([table, table[:1].assign(z=50)])
    for fit in (post, tr.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(post))):
        assert fit.predict(new)["extrapolated"].tolist() == [False] * 6000 + [True]
    with pytest.raises(tr.InputError, match="data="):
        post.loo()


def test_an_ordinary_row_needs_no_pass_over_a_large_array(monkeypatch):
    X = np.random.default_rng(0).normal(size=(60_000, 5))
    post = tr.Regression(X[:, 1:], X[:, 0]).solve()
    with monkeypatch.context() as patch:
        patch.delattr(extrapolation, "fitted_rows")
        assert post.predict(X[:3, 1:])["extrapolated"].tolist() == [False] * 3
    assert post.predict(X[:, 1:])["extrapolated"].sum() == 0
    assert post.predict(np.full((1, 4), 9.0))["extrapolated"].item()


def test_one_row_may_be_tiny_where_all_the_rows_are_not():
    x = np.linspace(0, 1, 200)
    table = pd.DataFrame({"x": x, "y": np.sin(40 * x**2)})
    post = tr.Regression("y ~ rbf(x, centers=30)", table).solve().update(table[:1])
    whole = tr.Regression("y ~ rbf(x, centers=30)", pd.concat([table, table[:1]])).solve()
    assert_allclose(post.mean, whole.mean, rtol=1e-7)

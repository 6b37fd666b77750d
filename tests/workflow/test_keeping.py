"""Saving, loading and updating."""

import json
import subprocess
import sys
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
from dense import sample_data
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import twinreg as tr
from twinreg.common.files import replacing

SAVED = Path(__file__).parent / "saved"
X, Y, W = sample_data(n=40)
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y, w=W, g=list("pqrr") * 10)
FORMULA = "y ~ a * g + polynomial(b, degree=2) + rbf(c, centers=3)"


@pytest.fixture
def path(tmp_path):
    tr.Regression(FORMULA, TABLE, weights="w").solve().save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_new_process_predicts_the_same_numbers(path):
    TABLE.to_parquet(new := path.with_name("new.parquet"))
    script = (
        "import sys, twinreg; _, a, b = sys.argv; twinreg.load(a).predict(b).to_parquet(b + '2')"
    )
    subprocess.run([sys.executable, "-c", script, path, new], check=True)
    expected = tr.Regression(FORMULA, TABLE, weights="w").solve().predict(TABLE)
    assert_frame_equal(pd.read_parquet(f"{new}2"), expected, rtol=1e-12)


@pytest.mark.parametrize("name", json.loads((SAVED / "expected.json").read_text()))
def test_a_fit_saved_in_format_1_opens_whole(name):
    """These files are never regenerated. A new format adds files beside them."""
    expected = json.loads((SAVED / "expected.json").read_text())[name]
    post = tr.load(SAVED / f"{name}.nc")
    # Two Gibbs runs with 4,000 effective draws each differ by √(2/4000) sd.
    slack = 1e-8 if post.method != "conjugate Gibbs" else 4.5 * np.sqrt(2 / 4000)
    assert post.method == expected["method"]
    stated = post.model.stated
    priors = f"prior={stated.prior!r}, intercept={stated.intercept!r}, sigma={stated.sigma!r})"
    assert priors == expected["stated"].partition("(")[2]
    assert list(post.mean.coef.values) == expected["names"]
    assert np.abs((post.mean - expected["mean"]) / expected["sd"]).max() < slack
    assert_allclose(post.sd, expected["sd"], rtol=slack)
    found = post.predict(pd.DataFrame(expected["new"]))
    assert np.abs((found["mean"] - expected["predicted"]) / found["mean_sd"]).max() < slack
    assert found["extrapolated"].tolist() == expected["extrapolated"]
    assert post.model.dropped.incomplete == expected["incomplete"]


def test_a_fit_saved_in_format_1_is_saved_again_in_the_newest(tmp_path):
    old = tr.load(SAVED / "flat.nc")
    old.save(tmp_path / "fit.nc")
    with h5netcdf.File(SAVED / "flat.nc") as first, h5netcdf.File(tmp_path / "fit.nc") as second:
        assert (first.attrs["format_version"], second.attrs["format_version"]) == (1, 3)
    assert tr.load(tmp_path / "fit.nc").design.kinds["day"] == "date"
    assert_frame_equal(tr.load(tmp_path / "fit.nc").summary(), old.summary())


def test_a_fit_saved_in_format_2_keeps_its_reading(tmp_path):
    """It is y = 0.15 + 1.94 x, from a file with decimal commas and na_values=["-999"]."""
    (tmp_path / "new.csv").write_text("x\n1.000\n-999\n")
    post = tr.load(SAVED / "format_2_decimal_commas.nc")
    assert_allclose(post.predict(tmp_path / "new.csv")["mean"], [1940.15, np.nan])
    assert post.design.legacy_encoding == "Windows-1252"


def test_a_fit_saved_in_format_2_keeps_its_time_zone_and_precision():
    """It is 2 before June in Berlin and 10 more after, with no effect of a float32 `a`."""
    post = tr.load(SAVED / "format_2_time_zone.nc")
    new = {"t": ["2024-05-31 23:59", "2024-06-01 00:00", "2024-05-31 22:00Z"], "a": [0, 0, 0]}
    assert_allclose(post.predict(new)["mean"], [2, 12, 12])
    assert post.problem.stats.precision.tolist() == [0, 2.0**-23, 0]


@pytest.mark.parametrize(
    ("name", "new", "mean", "sd"),
    [
        ("groups_ar1", {"age": [0]}, 16.845066, 0.945654),  # From nlme
        ("crossed", {"plate": ["a"]}, 22.972222, 0.808595),  # From lme4
        ("smooth", {"times": [21]}, -117.412385, 6.913319),  # From mgcv
        ("sigma_by", {"arm": ["b"]}, 7.5, 1.721710),  # Student's t
        ("absorbed", {"g": [41]}, 41, 2**0.5),  # Two rows, with σ = 2
    ],
)
def test_a_fit_saved_in_format_3_opens_whole(name, new, mean, sd):
    found = tr.load(SAVED / f"format_3_{name}.nc").predict(new, population=True)
    assert_allclose(found[["mean", "mean_sd"]], [[mean, sd]], atol=1e-5)


def test_a_loaded_fit_takes_its_rows_as_data(path):
    loaded = tr.load(path)
    with pytest.raises(tr.InputError, match="data="):
        loaded.loo()
    with pytest.raises(tr.InputError, match="39 rows, not 40"):
        loaded.loo(data=TABLE[1:])
    with pytest.raises(tr.InputError, match="values differ"):
        loaded.loo(data=TABLE.assign(y=Y[::-1]))
    expected = tr.Regression(FORMULA, TABLE, weights="w").solve().loo().elpd
    assert loaded.loo(data=TABLE).elpd == pytest.approx(expected)


def test_rows_that_changed_after_the_fit_are_not_used():
    mine = X.copy()
    post = tr.Regression(mine, Y).solve()
    mine[0] = 99
    assert post.predict(X).equals(tr.Regression(X, Y).solve().predict(X))
    with pytest.raises(tr.InputError, match="changed since"):
        post.loo()
    assert post.loo(data=(X, Y)).elpd == tr.Regression(X, Y).solve().loo().elpd


def test_damage_anywhere_is_refused_or_harmless(path):
    whole, expected = path.read_bytes(), tr.load(path).summary()
    for cut in (0, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:cut])
        with pytest.raises(tr.InputError, match=r"fit\.nc.*damaged"):
            tr.load(path)
    for value in (
        tr.Regression(FORMULA, TABLE, weights="w").problem.stats.shift.tobytes(),
        b"Jeffreys",
    ):
        at = whole.index(value)
        path.write_bytes(whole[:at] + b"K" + whole[at + 1 :])
        with pytest.raises(tr.InputError, match="damaged"):
            tr.load(path)
    path.write_bytes(whole)
    assert tr.load(path).summary().equals(expected)


def test_a_newer_format_is_refused(path):
    with h5netcdf.File(path, "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(tr.InputError, match="version 4 is newer"):
        tr.load(path)


def test_an_interrupted_write_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_a_fit_is_never_saved_over_its_input(tmp_path):
    for name in ("first.csv", "second.csv"):
        TABLE.to_csv(tmp_path / name, index=False)
    (tmp_path / "link").symlink_to(tmp_path / "first.csv")
    post = tr.Regression("y ~ a", tmp_path / "first.csv").solve().update(tmp_path / "second.csv")
    for name in ("first.csv", "second.csv", "link"):
        with pytest.raises(tr.InputError, match="is an input"):
            post.save(tmp_path / name)


@pytest.mark.parametrize("prior", [None, tr.Normal.learned(), tr.Normal(sd="evidence")])
@pytest.mark.parametrize("loaded", [False, True])
def test_update_equals_one_fit(tmp_path, prior, loaded):
    def fit(table):
        return tr.Regression("y ~ a * g + b", table, weights="w", prior=prior).solve()

    post, whole = fit(TABLE[:20]), fit(TABLE)
    if loaded:
        post.save(tmp_path / "fit.nc")
        post = tr.load(tmp_path / "fit.nc")
    post = post.update(TABLE[20:21]).update(TABLE[21:])
    assert_frame_equal(post.summary(), whole.summary(), rtol=1e-7)
    assert post.log_evidence == pytest.approx(whole.log_evidence, abs=1e-8)
    assert post.loo(data=TABLE if loaded else None).elpd == pytest.approx(whole.loo().elpd)
    new = pd.concat([TABLE, TABLE.assign(b=50)])
    assert_frame_equal(post.predict(new), whole.predict(new), rtol=1e-7)


def test_update_refuses_a_new_level():
    post = tr.Regression("y ~ g", TABLE).solve()
    with pytest.raises(tr.InputError, match="'s'"):
        post.update(TABLE.assign(g="s"))


def test_a_source_read_once_knows_where_extrapolation_starts():
    tall, y, _ = sample_data(n=90_000)
    table = pd.DataFrame(tall, columns=["a", "b", "c"]).assign(y=y).sort_values("a")
    chunks = (table[start : start + 10_000] for start in range(0, len(table), 10_000))
    post, whole = (tr.Regression("y ~ a + b + c", rows).solve() for rows in (chunks, table))
    new = pd.concat([table[:500], 1.3 * table[:500]])
    assert 0 < whole.predict(new)["extrapolated"].sum() < 500
    assert_frame_equal(post.predict(new), whole.predict(new), rtol=1e-8)


def test_a_long_chain_of_updates_lets_go_of_its_rows():
    tall, y, _ = sample_data(n=400_000, p=4)
    post = tr.Regression(tall[:20_000], y[:20_000]).solve()
    for start in range(20_000, len(y), 20_000):
        post = post.update(tall[start : start + 20_000], y[start : start + 20_000])
    assert_frame_equal(post.summary(), tr.Regression(tall, y).solve().summary(), rtol=1e-8)
    with pytest.raises(tr.InputError, match="data="):
        post.dataset()

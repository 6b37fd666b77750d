"""One random table gives one fit or one refusal, in every form and in any order of its rows."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import twinreg as tr
from twinreg.tables.sources import delimited, parquet

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")
N = 36
FORMS = ["frame", "polars", "csv", "blocks", "parquet", "folder", "xlsx", "chunks", "dask"]
FAULTS = [None, None, None, "not a number", "tells the day from the month", "decimal mark is"]


def random_table(rng, fault):
    """Cells as people write them, with the design and response that they stand for.

    What settles a column's reading is in one or two rows, which may then come anywhere.
    """
    mark, order = rng.choice([".", ","]), rng.choice(["%d/%m/%Y", "%m/%d/%Y", "%Y-%m-%d"])
    x = rng.integers(1000, 9999, N) / 1000
    x[:2] = 0.25, 0.5
    day = rng.integers(1, 13, N)
    if fault == "tells the day from the month":
        order = "%d/%m/%Y"
    else:
        day[2] = 25
    t = pd.to_datetime({"year": 2024, "month": rng.integers(1, 13, N), "day": day})
    g = rng.choice(["Bern", "Na"], N).astype(object)
    g[3] = "Zürich"
    y = rng.integers(-50, 50, N)
    x_cells = np.array([f"{value:.3f}".replace(".", mark) for value in x], object)
    absent = (np.arange(N) > 7) & (rng.random(N) < rng.choice([0.1, 0.6]))
    x_cells[absent] = rng.choice(["unknown", "-999", "NA", None], absent.sum())
    if fault == "not a number":
        x_cells[4] = "oops"
    if fault == "decimal mark is":
        x_cells[4] = "0,5" if mark == "." else "0.5"
    cells = pd.DataFrame({"x": x_cells, "t": t.dt.strftime(str(order)), "g": g, "y": y})
    days = (t - pd.Timestamp("1970-01-01")).dt.days
    X = np.column_stack([np.ones(N), np.where(absent, np.nan, x), days, g == "Na", g == "Zürich"])
    return cells.astype({"x": "str", "g": "str"}), X, y


def in_form(form, table, path, rng, patch):
    table = table.reset_index(drop=True)
    parts = [table[j : j + 5] for j in range(0, len(table), 5)]
    patch.setattr(delimited, "SMALL_BYTES", 16 if form == "blocks" else 1 << 20)
    patch.setattr(delimited, "SEGMENT_CHARACTERS", 60)
    patch.setattr(parquet, "SMALL_CELLS", 0 if form == "folder" else 1 << 20)
    match form:
        case "frame":
            return table
        case "polars":
            return pl.from_pandas(table)
        case "chunks":
            return parts
        case "dask":
            return dd.from_pandas(table, npartitions=4)
        case "csv" | "blocks":
            encoding = str(rng.choice(["utf-8", "cp1252"]))
            table.to_csv(path, sep=rng.choice([*";\t"]), encoding=encoding, index=False)
        case "parquet":
            table.to_parquet(path := path.with_suffix(".parquet"), row_group_size=7)
        case "xlsx":
            table.to_excel(path := path.with_suffix(".xlsx"), index=False)
        case "folder":
            path.mkdir()
            for j, part in enumerate(parts):
                part.to_parquet(path / f"{j}.parquet")
    return path


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(12))
def test_every_form_gives_one_fit_or_one_refusal(seed, form, tmp_path, monkeypatch):
    fault = FAULTS[seed % len(FAULTS)]
    table, X, y = random_table(np.random.default_rng(seed), fault)
    rng, complete = np.random.default_rng([seed, FORMS.index(form)]), ~np.isnan(X[:, 1])

    def given(rows, name):
        return in_form(form, table.iloc[rows], tmp_path / name, rng, monkeypatch)

    def fit(rows, name):
        formula, source = "y ~ x + t + g", given(rows, name)
        return tr.Regression(formula, source, prior=tr.Flat(), na_values=[-999]).solve()

    with dask.config.set(scheduler="synchronous"):
        if fault:
            with pytest.raises(tr.InputError, match=fault):
                fit(rng.permutation(N), "all")
            return
        expected = np.linalg.lstsq(X[complete], y[complete])[0]
        assert_allclose(fit(rng.permutation(N), "all").mean, expected, rtol=1e-6)

        # The later rows prove neither the decimal mark nor the order of the dates.
        fit(rng.permutation(20), "early").save(tmp_path / "fit.nc")
        late = 20 + rng.permutation(N - 20)
        post = tr.load(tmp_path / "fit.nc").update(given(late, "late"))
        assert_allclose(post.mean, expected, rtol=1e-6)
        assert_allclose(post.predict(given(late, "new"))["mean"], X[late] @ expected, rtol=1e-6)

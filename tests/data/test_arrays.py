import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from twinreg.common.errors import InputError, TwinregWarning
from twinreg.formula.new_rows import encode
from twinreg.tables.dropped import Dropped
from twinreg.workflow.data.dataset import Dataset

X = np.array([[1.0, 0], [2, 1], [4, 1], [7, 0], [8, 1]])
Y = np.array([2.0, 3, 5, 4, 9])


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.uint8),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
        np.ma.array,
        sparse.csr_array,
        pd.DataFrame,
        lambda a: pd.DataFrame(a).convert_dtypes(),
        lambda a: pd.DataFrame(a).astype("double[pyarrow]"),
        lambda a: pl.DataFrame(a, schema=[f"x{j}" for j in range(a.shape[1])], orient="row"),
    ],
)
def test_every_form_of_array_gives_the_same_rows(form, assert_stats_match):
    data = Dataset.open(form(X), form(Y[:, None]))
    assert data.design.names == ("x0", "x1")
    assert_stats_match(data.stats, X, Y)
    assert_allclose(next(encode(data.design, form(X))).H, X)


def test_one_dimensional_x_is_one_column():
    assert Dataset.open(X[:, 1] > 0, Y).rows.H.tolist() == X[:, 1:].tolist()
    for series in (pd.Series(X[:, 0], name="age"), pl.Series("age", X[:, 0])):
        design = Dataset.open(series, Y).design
        assert design.names == ("age",)
        assert next(encode(design, [3, 4])).H.tolist() == [[3], [4]]
        assert next(encode(design, 2.5)).H.tolist() == [[2.5]]


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_tall_x_is_not_copied(as_frame):
    A = np.random.default_rng(0).random((100_000, 40))
    table = pd.DataFrame(A).add_prefix("c")
    tracemalloc.start()
    data = Dataset.open("c0 ~ .", table) if as_frame else Dataset.open(A, A[:, 0] ** 2)
    assert data.stats.n == len(data.rows) == 100_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A.nbytes / 3


def test_later_edits_reach_no_frame_response_or_weights():
    table, y, w = pd.DataFrame(X, columns=["a", "b"]), Y.copy(), np.ones(5)
    data = Dataset.open(table, y, weights=w)
    table.iloc[0, 0] = y[0] = w[0] = 99
    assert (data.rows.H[0, 0], data.rows.y[0], data.rows.weights[0]) == (1, 2, 1)


def test_incomplete_and_weightless_rows_are_dropped_and_counted(assert_stats_match):
    table = pd.DataFrame(X, columns=["a", "b"], index=[*"pqrst"])
    table.loc["q"], table.loc["p", "a"] = np.nan, np.inf
    data = Dataset.open(table, Y, weights=[0, 1, 2, 3, 4])
    with pytest.warns(TwinregWarning, match="Dropped 1 of 5 rows .* 'a' is missing in 1, 'b' in 1"):
        assert_stats_match(data.stats, X[2:], Y[2:], [2, 3, 4])
    assert data.dropped == Dropped.from_json(Dropped(1, {"a": 1, "b": 1}, 1).to_json())
    assert data.labels(data.rows.positions).tolist() == [*"rst"]
    assert data.sample_frame(2).a.to_dict() == {2: 4, 4: 8}


def test_a_masked_value_is_missing():
    with pytest.warns(TwinregWarning, match="'x0' is missing in 1"):
        assert Dataset.open(np.ma.masked_equal(X, 7), Y).stats.n == 4


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[:4]), {}, "y has 4 values for 5 rows"),
        ((X, X), {}, r"shape \(n,\) or \(n, 1\)"),
        ((X, None), {}, "exactly one of"),
        ((X[None], Y), {}, "one or two dimensions"),
        ((X[:0], Y[:0]), {}, "no rows"),
        (([[1, 2], [3]], [1, 2]), {}, "rows of one length"),
        ((X + 1j, Y), {}, "real number"),
        ((pd.DataFrame({"g": [*"ababa"]}), Y), {}, "'g' of X holds categories"),
        ((pd.DataFrame(X, columns=["a", "a"]), Y), {}, "2 columns called 'a'"),
        ((pd.DataFrame(X), pd.Series(Y)[::-1]), {}, "index of y differs"),
        ((X, pd.Series(Y)), {"weights": pd.Series(Y)[::-1]}, "index of weights differs"),
        ((X, Y), {"weights": [1, 2]}, "weights has 2 values"),
        ((X, Y), {"weights": [1, 1, -1, 1, 1]}, "weight in row 2 is -1"),
        ((X, Y), {"weights": np.zeros(5)}, "all have weight 0"),
        ((np.where(X == 7, np.inf, X), Y), {}, "'x0' is infinite in row 3"),
        ((X, [1, 2, None, 4, 5]), {"missing": "raise"}, "'y' is missing in row 2"),
        ((X, Y), {"missing": "skip"}, "'drop' or 'raise'"),
        ((X, Y), {"decimals": ","}, "Did you mean 'decimal'"),
    ],
)
def test_bad_arrays_are_refused_by_name(arguments, options, message):
    with pytest.raises(InputError, match=message):
        _ = Dataset.open(*arguments, **options).stats


def test_new_frames_are_matched_by_name_and_arrays_by_position():
    table = pd.DataFrame(X, columns=["a", "b"])
    design = Dataset.open(table, Y).design
    for new in (table[["b", "a"]].assign(c="text"), pl.from_pandas(table[["b", "a"]]), X):
        assert_allclose(next(encode(design, new)).H, X)
    for row in (X[1], table.iloc[1][::-1], {"b": 1, "a": 2}):
        assert next(encode(design, row)).H.tolist() == [[2, 1]]
    with pytest.raises(InputError, match="no column 'b'"):
        next(encode(design, table.rename(columns={"b": "c"})))
    with pytest.raises(InputError, match="X has 1 column"):
        next(encode(design, X[:, :1]))


def test_columns_labelled_by_numbers_are_matched_by_them():
    design = Dataset.open(pd.DataFrame(X), Y).design
    assert_allclose(next(encode(design, pd.DataFrame(X)[[1, 0]])).H, X)


def test_datasets_add_up(assert_stats_match):
    first = Dataset.open(X[:3], Y[:3], weights=[1, 0, 2])
    with pytest.raises(InputError, match="need weights too"):
        Dataset.under(first.design, X[3:], Y[3:])
    both = first + Dataset.under(first.design, (X[3:], Y[3:]), weights=[3, 4])
    used = [0, 2, 3, 4]
    assert_stats_match(both.stats, X[used], Y[used], [1, 2, 3, 4])
    assert both.rows.positions.tolist() == both.sample_frame().index.tolist() == used
    assert both.dropped == Dropped(zero_weight=1)
    assert both.raw_response()[0].tolist() == Y[used].tolist()


@pytest.mark.parametrize(
    ("shape", "message"), [((13_000, 13_000), "at most 12,000"), ((100, 300_000), "200,000")]
)
def test_a_sparse_x_is_refused_before_it_is_made_dense(shape, message):
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        Dataset.open(sparse.csr_array(shape), np.ones(shape[0]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6

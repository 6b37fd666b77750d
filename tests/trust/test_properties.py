"""What must not matter: units, origins, order, chunks, storage, and how the design is written."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import twinreg as tr

pytestmark = pytest.mark.filterwarnings("ignore:.*the default prior is Normal.learned")
quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)

# These read the same in any units of x and y.
TALL = [None, tr.Flat(), tr.Normal.learned()]
WIDE = [None, tr.Normal(sd=0.5, relative=True, standardize=True)]


@dataclass(frozen=True)
class Model:
    X: np.ndarray
    y: np.ndarray
    w: np.ndarray
    prior: object

    def solve(self, **options):
        return tr.Regression(self.X, self.y, weights=self.w, prior=self.prior, **options).solve()

    def rows(self, which):
        return replace(self, X=self.X[which], y=self.y[which], w=self.w[which])

    @property
    def table(self):
        return pd.DataFrame(self.X).add_prefix("x").assign(y=self.y, w=self.w)

    @property
    def formula(self):
        return "y ~ " + " + ".join(self.table.columns[:-2])


@st.composite
def models(draw, wide=None):
    wide = draw(st.booleans()) if wide is None else wide
    p = draw(st.integers(9, 14) if wide else st.integers(1, 5))
    n = draw(st.integers(6, 10) if wide else st.integers(14, 40))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    X, w = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 1, rng.uniform(0.2, 5, n)
    y = 2 + X @ rng.normal(size=p) + rng.normal(size=n)
    return Model(X, y, w, draw(st.sampled_from(WIDE if wide else TALL)))


def powers(least=-12, most=12):
    return st.floats(least, most).map(lambda power: 10.0**power)


def figures(post):
    """Every slope's moments and quantiles, each as a row."""
    return post.summary().to_numpy()[1:, :5]


def assert_same(found, expected, tolerance=1e-7):
    assert np.abs((found - expected) / expected[:, 1:2]).max() < tolerance


def assert_same_fit(post, expected):
    assert_same(post.summary().to_numpy()[:, :5], expected.summary().to_numpy()[:, :5])
    assert post.log_evidence == pytest.approx(expected.log_evidence, abs=1e-8)


@quick
@given(models(), powers(), powers(), st.data())
def test_units_do_not_matter(model, of_y, of_w, data):
    of_x = np.array([data.draw(powers()) for _ in model.X.T])
    scaled = replace(model, X=model.X * of_x, y=model.y * of_y, w=model.w * of_w)
    post, expected = scaled.solve(), model.solve()
    assert_same(figures(post) * of_x[:, None] / of_y, figures(expected))
    assert post.sigma.median() / of_y / of_w**0.5 == pytest.approx(expected.sigma.median(), 1e-7)
    assert_allclose(post.loo().elpd_i + np.log(of_y), expected.loo().elpd_i, atol=1e-6)
    found = post.predict(scaled.X + of_x, weights=scaled.w)
    bands = expected.predict(model.X + 1, weights=model.w)
    assert_allclose(found[["lower", "upper"]] / of_y, bands[["lower", "upper"]], 1e-6, 1e-6)
    assert found["extrapolated"].equals(bands["extrapolated"])


@settings(quick, max_examples=8)
@given(models(wide=False), powers(), powers(), st.sampled_from([tr.Normal, tr.Laplace]))
def test_a_stated_prior_moves_with_the_units(model, of_x, of_y, kind):
    def solve(of_x, of_y):
        prior = tr.Laplace(of_y / of_x) if kind is tr.Laplace else tr.Normal(sd=of_y / of_x)
        scaled = replace(model, X=model.X[:, :2] * of_x, y=model.y * of_y, prior=prior)
        post = scaled.solve(sigma=of_y)
        return figures(post) * of_x / of_y, post.log_evidence + (len(model.y) - 1) * np.log(of_y)

    (found, evidence), (expected, expected_evidence) = solve(of_x, of_y), solve(1.0, 1.0)
    assert_same(found, expected)
    assert evidence == pytest.approx(expected_evidence, abs=1e-7)


@quick
@given(models(), powers(), powers())
def test_origins_do_not_matter(model, of_x, of_y):
    """The comparison is with the data as the shift has rounded them."""
    moved = replace(model, X=model.X + of_x, y=model.y - of_y)
    back = replace(model, X=moved.X - of_x, y=moved.y + of_y)
    post, expected = moved.solve(), back.solve()
    assert_same(figures(post), figures(expected))
    assert post.log_evidence == pytest.approx(expected.log_evidence, abs=1e-7)


@quick
@given(models(), st.data())
def test_the_order_of_rows_and_columns_does_not_matter(model, data):
    rows, columns = (np.array(data.draw(st.permutations(range(size)))) for size in model.X.shape)
    post, expected = replace(model, X=model.X[:, columns]).rows(rows).solve(), model.solve()
    assert_same(figures(post), figures(expected)[columns])
    assert_allclose(post.loo().elpd_i, expected.loo().elpd_i[rows], atol=1e-7)


@quick
@given(models(), st.data())
def test_formulas_and_chunks_in_any_order_equal_arrays(model, data):
    cuts = data.draw(st.sets(st.integers(1, len(model.y) - 1), max_size=3))
    pieces = data.draw(st.permutations(np.split(np.arange(len(model.y)), sorted(cuts))))
    chunks = [model.table.iloc[piece] for piece in pieces] if cuts else model.table
    post = tr.Regression(model.formula, chunks, weights="w", prior=model.prior).solve()
    assert_same_fit(post, model.solve())


@quick
@given(models(), st.integers(1, 3), st.booleans())
def test_save_load_and_update_equal_one_fit(model, later, through_a_file):
    post, more = model.rows(slice(-later)).solve(), model.rows(slice(-later, None))
    if through_a_file:
        with tempfile.TemporaryDirectory() as folder:
            post.save(Path(folder) / "fit.nc")
            loaded = tr.load(Path(folder) / "fit.nc")
        assert_same_fit(loaded, post)
        post = loaded
    assert_same_fit(post.update(more.X, more.y, weights=more.w), model.solve())


@quick
@given(models(wide=True), powers(-2, 2))
def test_the_wide_form_equals_the_tall_form(model, sd):
    """A Normal prior is a flat one and an extra row for each slope, which makes any design tall."""
    p = model.X.shape[1]
    wide = replace(model, prior=tr.Normal(sd=sd)).solve(sigma=1.0, intercept=None)
    X, y = np.vstack([model.X, np.eye(p)]), np.append(model.y, np.zeros(p))
    tall = Model(X, y, np.append(model.w, np.full(p, sd**-2)), tr.Flat())
    assert_same_fit(wide, expected := tall.solve(sigma=1.0, intercept=None))
    assert_allclose(wide.cov, expected.cov, atol=1e-9 * sd**2)

"""Priors on some terms, against the dense formula."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import twinreg as tr

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": rng.normal(5, 2, 40), "treat": rng.integers(2, size=40), "g": [*"abcd"] * 10}
)
TABLE["y"] = 1 + TABLE.x + 2 * TABLE.treat + (TABLE.g == "c") + rng.normal(size=40)
FORMULA, SIGMA = "y ~ x + g + treat + I(x ** 2)", 0.9
H = np.column_stack(
    [TABLE.x, *(TABLE.g == level for level in "bcd"), TABLE.treat, TABLE.x**2]
).astype(float)
X, y = np.column_stack([np.ones(40), H]), TABLE.y.to_numpy()
WEAK = (40 * y.var() + 40 * SIGMA**2) * np.linalg.inv(40 * np.cov(H.T, ddof=0))


def dense(named, rest_is_flat=False):
    """The mean, covariance and prior precision, with `named` as {column: (mean, sd)}."""
    rest = [j for j in range(6) if j not in named]
    precision, mean = np.zeros((6, 6)), np.zeros(6)
    if not rest_is_flat:
        precision[np.ix_(rest, rest)] = np.linalg.inv(WEAK[np.ix_(rest, rest)])
    for j, (centre, sd) in named.items():
        mean[j], precision[j, j] = centre, sd**-2.0
    cov = np.linalg.inv(np.pad(precision, (1, 0)) + X.T @ X / SIGMA**2)
    return cov @ (np.append(0, precision @ mean) + X.T @ y / SIGMA**2), cov, precision


def fit(prior, **options):
    return tr.Regression(FORMULA, TABLE, prior=prior, **{"sigma": SIGMA} | options).solve()


LEVELS = dict.fromkeys([1, 2, 3], (0, 0.3))
CASES = [
    ({"treat": tr.Normal(0.5, sd=0.2)}, dense({4: (0.5, 0.2)})),
    (tr.Normal({"treat": 0.5}, sd={"treat": 0.2}), dense({4: (0.5, 0.2)})),
    (tr.Normal(var={"g": 0.09}), dense(LEVELS)),
    ({"I(x**2)": tr.Normal(1, 0.01), "g": tr.Normal(sd=0.3)}, dense({5: (1, 0.01)} | LEVELS)),
    ({"g[T.c]": tr.Normal(sd=0.1), "x": tr.Flat()}, dense({2: (0, 0.1), 0: (0, np.inf)})),
    ({".": tr.Flat(), "g": tr.Normal(sd=0.3)}, dense(LEVELS, rest_is_flat=True)),
    (tr.Normal({"x": 1}, sd=0.5), dense({0: (1, 0.5)})),
    (tr.Normal({"g": 0}, var=0.09), dense(LEVELS)),
    (tr.Normal({"x": 1}, sd=[0.5] * 6), dense({j: (j == 0, 0.5) for j in range(6)})),
    ({"treat": tr.Normal(sd=0.1, standardize=True)}, dense({4: (0, 0.1 / H[:, 4].std())})),
    ({}, dense({})),
]


@pytest.mark.parametrize(("prior", "expected"), CASES)
def test_it_is_the_dense_posterior_and_survives_saving(prior, expected, tmp_path):
    (mean, cov, precision), post = expected, fit(prior)
    post.save(tmp_path / "fit.nc")
    for found in (post, tr.load(tmp_path / "fit.nc")):
        assert_allclose(found.mean, mean, rtol=1e-8)
        assert_allclose(found.cov, cov, rtol=1e-8)
    lam = np.asarray(post.penalty.lam) * (1 if np.ndim(post.penalty.lam) == 2 else np.eye(6))
    assert_allclose(lam, SIGMA**2 * precision, rtol=1e-8, atol=1e-10)


def test_one_learned_term_beside_flat_ones_is_the_model_of_the_residuals():
    prior = tr.Normal(sd=tr.HalfNormal(2))
    post, flat = fit({"g": prior, ".": tr.Flat()}, sigma=None), X[:, [0, 1, 5, 6]]
    complement = linalg.null_space(flat.T).T
    alone = tr.Regression(
        complement @ H[:, 1:4], complement @ y, prior=prior, intercept=None
    ).solve()
    assert_allclose(post.mean[2:5], alone.mean, rtol=1e-8)
    assert post.scale.median() == pytest.approx(alone.scale.median(), rel=1e-7)


def test_a_laplace_term_beside_the_default_has_the_one_coefficient_posterior():
    """With the other coefficients integrated out, the likelihood of treat's is Gaussian."""
    post, (mean, cov, _) = fit({"treat": tr.Laplace(0.2)}), dense({4: (0, np.inf)})
    grid = np.linspace(-3, 5, 80_001)
    weights = special.softmax(-((grid - mean[5]) ** 2) / cov[5, 5] / 2 - np.abs(grid) / 0.2)
    assert_allclose(post.mean, mean + cov[5] / cov[5, 5] * (weights @ grid - mean[5]), rtol=1e-6)
    with pytest.raises(tr.InputError, match="different families"):
        _ = post.penalty


def test_the_printed_fit_names_each_prior():
    assert "treat: N(0, 1000²); the rest: weak" in repr(fit(tr.Normal(sd={"treat": 1000})))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"treet": tr.Flat()}, "Did you mean 'treat'"),
        ({"Intercept": tr.Flat()}, "intercept="),
        ({"g": tr.Flat(), "g[T.b]": tr.Flat()}, "two priors"),
        ({"treat": 3}, "must be Flat"),
        ({"treat": tr.HalfNormal(1)}, "must be Flat"),
        (tr.Normal({"x": 1}, sd={"treat": 1}), "a mean, but no sd"),
        ({"treat": tr.Laplace(1, relative=True), "x": tr.Laplace(1)}, "same relative="),
        ({"x": tr.Normal(sd="evidence"), ".": tr.Normal.learned()}, "several learned scales"),
        ({"treat": tr.Laplace(1), "x": tr.Horseshoe(1)}, "Laplace and horseshoe"),
        ({"treat": tr.Laplace(1), "x": tr.Normal(sd="evidence")}, "cannot be .evidence"),
        (tr.ElasticNet({"x": 1, "treat": 1}, {"x": 1}), "a scale, but no sd"),
        (tr.Horseshoe.learned(1, slab={"x": 3}), "a learned scale, but no slab"),
        (dict.fromkeys(["x", "treat"], tr.Horseshoe.learned(1)), "share one learned scale"),
        ({"g": tr.Laplace(tr.HalfNormal(1)), "x": tr.Laplace(1)}, "one learned scale"),
    ],
)
def test_refusals(prior, message):
    with pytest.raises(tr.InputError, match=message):
        fit(prior, sigma=None)


@pytest.mark.parametrize("prior", [None, tr.Flat(), tr.Normal(sd=0.4), {"treat": tr.Laplace(0.2)}])
def test_an_intercept_at_the_means_is_the_intercept_of_centred_columns(prior, tmp_path):
    w, names = np.linspace(0.5, 2, 40), ["x", "b", "c", "d", "treat", "square"]
    means, stated = np.average(H, axis=0, weights=w), {"prior": prior, "sigma": SIGMA, "weights": w}
    columns = pd.DataFrame(H, columns=names)
    reg = tr.Regression(columns, y, intercept=tr.Normal(6, 0.1, at_means=True), **stated)
    centred = tr.Regression(columns - means, y, intercept=tr.Normal(6, 0.1), **stated).solve()
    reg.solve().save(tmp_path / "fit.nc")
    post, back = (
        tr.load(tmp_path / "fit.nc"),
        np.eye(7) - np.outer(np.eye(7)[0], np.append(0, means)),
    )
    assert_allclose(post.mean, back @ centred.mean.values, rtol=1e-8)
    assert_allclose(post.cov, back @ centred.cov.values @ back.T, rtol=1e-8)
    assert_allclose(post.sd**2, np.diag(post.cov), rtol=1e-8)
    assert_allclose(reg.find_map(), back @ centred.mode.values, rtol=1e-7)
    assert_allclose(post.mode, back @ centred.mode.values, rtol=1e-7)
    assert post.log_evidence == pytest.approx(centred.log_evidence, rel=1e-9)
    if not isinstance(prior, dict):  # Under a Laplace prior, the two come from different draws.
        assert reg.solve().loo().elpd == pytest.approx(centred.loo().elpd, rel=1e-6)
    found, expected = post.predict(columns, weights=1), centred.predict(columns - means, weights=1)
    assert_allclose(found[["mean", "sd"]], expected[["mean", "sd"]], rtol=1e-8)


def test_prior_draws_put_the_line_at_the_means_under_that_prior():
    tree = fit(tr.Normal(sd=3), intercept=tr.Normal(6, 0.1, at_means=True)).to_datatree()
    line = (tree.prior["beta"].values @ X.mean(axis=0)).ravel()
    assert stats.kstest(line, stats.norm(6, 0.1).cdf).pvalue > 1e-4
    beta = tree.posterior["beta"].values
    expected = stats.norm(6, 0.1).logpdf(beta @ X.mean(axis=0)) + stats.norm(0, 3).logpdf(
        beta[..., 1:]
    ).sum(-1)
    assert_allclose(tree.log_prior["beta"], expected)


@pytest.mark.parametrize("g", [tr.Normal(sd=tr.HalfNormal(2)), tr.Laplace(0.3)])
def test_the_report_names_each_prior(g, tmp_path):
    fit({"g": g, "treat": tr.Normal(0, 1000)}, sigma=None).report(tmp_path / "report.html")
    assert "treat: N(0, 1000²); the rest: weak" in (tmp_path / "report.html").read_text()

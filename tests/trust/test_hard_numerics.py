"""Each hard problem gives the answer of 150-digit algebra, or says why there is none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import twinreg as tr
from verification.exact import Exact
from verification.numerics import CASES, errors, simulated


@pytest.mark.parametrize(
    ("name", "label"), [(name, label) for name, case in CASES.items() for label in case.priors]
)
def test_a_hard_problem_is_solved_or_refused(name, label):
    case = CASES[name]
    if label in case.refused:
        with pytest.raises(tr.InputError, match=case.refused[label]):
            errors(case, case.priors[label])
    else:
        found = errors(case, case.priors[label])
        assert np.max(list(found.values())) < 1e-7 + 100 * case.sensitivity, found


def test_a_proper_prior_is_as_accurate_on_cancelling_columns_as_on_any():
    case = CASES["condition number 1e12"]
    for label in ("learned", "fixed", "relative"):
        assert max(errors(case, case.priors[label]).values()) < 1e-8


def left_out(X, y, **priors):
    w = np.ones(len(y))
    rest = Exact(X[1:], y[1:], w[1:], **priors, held=(X, y, w))
    found = tr.Regression(X, y, **priors).solve().loo().elpd_i[0]
    return float(found), Exact(X, y, **priors).log_evidence - rest.log_evidence


@pytest.mark.parametrize("size", [1, 3, 10, 30])
def test_leaving_out_the_last_spare_row_frees_sigma_to_fall(size):
    X, y = np.array([[0.0], [1], [2]]), size * np.array([0.0, 1, 0])
    found, expected = left_out(X, y, prior=tr.Flat(), sigma=tr.HalfNormal(1))
    assert found == pytest.approx(expected, abs=1e-8)


def test_leaving_out_an_outlier_finds_a_distant_mode():
    """With the outlier, the prior wins and σ is near 40. Without it, the data win."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1))
    y = 40 * X[:, 0] + 1e-3 * rng.normal(size=200) + 60 * np.eye(200)[0]
    found, expected = left_out(X, y, prior=tr.Normal(sd=1))
    assert found == pytest.approx(expected, rel=1e-9)


def test_a_moment_that_barely_exists_is_not_cut_off():
    """One row and a flat intercept leave σ with its prior, whose variance is mostly far out."""
    post = tr.Regression(np.ones((1, 0)), [5.0], sigma=tr.HalfStudentT(2.01, 1)).solve()
    mean = 2 * integrate.quad(lambda x: x * stats.t.pdf(x, 2.01), 0, np.inf)[0]
    assert_allclose(post.sd, np.sqrt(2.01 / 0.01), rtol=1e-8)
    assert_allclose([post.sigma.mean(), post.sigma.std()], [mean, np.sqrt(201 - mean**2)], 1e-7)


def test_a_vague_inverse_gamma_keeps_its_whole_tail():
    """A column of zeros leaves σ² inverse gamma, of shape 0.001 + 2/2."""
    X, y = np.zeros((3, 1)), np.array([0.0, 1, 5])
    sigma = tr.SqrtInverseGamma(0.001, 0.001)
    post = tr.Regression(X, y, prior=tr.Normal(sd=1), sigma=sigma).solve()
    assert post.method == "quadrature"
    assert post.sd[0] == pytest.approx(np.sqrt((0.001 + 14 / 2) / 0.001 / 3), rel=1e-7)


def test_heavy_rows_at_the_origin_do_not_hide_collinearity():
    rng = np.random.default_rng(0)
    X, w = rng.normal(3, 1, (1000, 2)), np.ones(1000)
    X[501:503], w[501:503] = 0, [1e12, 3e11]
    X = X @ [[1, 0, 0.3], [0, 1, 0.7]]
    with pytest.raises(tr.InputError, match="collinear"):
        tr.Regression(X, rng.normal(size=1000), weights=w, prior=tr.Flat())


@pytest.mark.parametrize("size", [1e-300, 1e-100, 1e100, 1e300])
@pytest.mark.parametrize(
    "priors",
    [
        lambda size: {"prior": tr.Normal(sd=size)},
        lambda size: {"prior": tr.Normal(sd=[size, 1, 1], relative=True)},
        lambda size: {"prior": tr.Normal(sd=tr.HalfCauchy(size))},
        lambda size: {"prior": tr.Normal(size, size)},
        lambda size: {"intercept": tr.Normal(0, size)},
        lambda size: {"sigma": size},
        lambda size: {"sigma": tr.HalfNormal(size)},
    ],
)
def test_an_absurd_scale_is_solved_or_refused_without_overflow(priors, size):
    case = simulated()
    if 1e-120 < size < 1e120:
        post = tr.Regression(case.X, case.y, **priors(size)).solve()
        assert np.isfinite([*post.summary().to_numpy().ravel(), post.log_evidence]).all()
    else:
        with pytest.raises(tr.InputError, match="orders of magnitude"):
            tr.Regression(case.X, case.y, **priors(size))


def test_empty_cells_with_rows_to_spare_keep_the_weak_prior():
    """More columns than rows, but a third of the rows are replicates."""
    rng = np.random.default_rng(0)
    X = np.eye(35)[np.arange(30) % 20]
    with pytest.warns(tr.TwinregWarning, match="collinear"):
        model = tr.Regression(X, rng.normal(size=30))
    assert model.model.prior == tr.Normal.weak()


def test_the_remedy_for_a_constant_response_on_wide_data_works():
    case = simulated(5, 8)
    with pytest.raises(tr.InputError, match=r"prior mean fits.*SqrtInverseGamma"):
        tr.Regression(case.X, np.ones(5))
    with pytest.warns(tr.TwinregWarning, match="learned"):
        post = tr.Regression(case.X, np.ones(5), sigma=tr.SqrtInverseGamma(2, 1)).solve()
    assert np.isfinite(post.log_evidence)


@pytest.mark.parametrize("noise", [0.0, 1e-3])
def test_a_loaded_polynomial_fit_updates_to_the_whole_fit(tmp_path, noise):
    x = np.arange(30.0)
    X = x[:, None] ** np.arange(1, 6)
    y = 1 + X.sum(axis=1) + noise * np.random.default_rng(0).normal(size=30)
    with pytest.warns(match="exact") if not noise else np.errstate():
        tr.Regression(X[:15], y[:15], prior=tr.Flat()).solve().save(tmp_path / "fit.nc")
        post = tr.load(tmp_path / "fit.nc").update(X[15:], y[15:])
    if noise:
        mean, sd = Exact(X, y).coefficients
        assert np.abs((post.mean - mean) / sd).max() < 1e-15 * y.max() / noise
    else:
        assert post.sigma.median() == 0
        assert_allclose(post.mean, 1, atol=1e-15 * y.max())

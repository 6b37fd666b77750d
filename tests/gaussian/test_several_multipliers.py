"""Gaussian blocks that differ in multiplier, against brute force."""

import numpy as np
import pytest
from dense import Dense, sample_data, with_ones
from numpy.testing import assert_allclose
from scipy import optimize, stats

import twinreg as tr

H, Y, W = sample_data(p=4)
X = with_ones(H)
FIXED, RELATIVE = tr.Normal(0.3, 0.5), tr.Normal(-0.2, 0.7, relative=True)
LEARNED = tr.Normal(0.1, tr.HalfNormal(2))
BOTH = tr.Normal(sd=tr.HalfStudentT(4, 1), relative=True)
FLAT, JEFFREYS = tr.Flat(), tr.Jeffreys()
# The prior of the intercept, x0 and x1, then that of x2 and x3, then σ's.
VARIANTS = {
    "learned beside fixed": (FLAT, FIXED, FLAT, LEARNED, JEFFREYS),
    "learned, Normal intercept": (FIXED, FLAT, FLAT, BOTH, tr.HalfCauchy(1)),
    "three multipliers": (RELATIVE, FIXED, RELATIVE, LEARNED, FLAT),
    "learned, known sigma": (FLAT, FIXED, RELATIVE, BOTH, 0.8),
    "relative beside fixed": (FLAT, FIXED, FIXED, RELATIVE, JEFFREYS),
    "all known": (FIXED, FLAT, FIXED, RELATIVE, 0.8),
}


def solve(priors, H=H, y=Y, w=W):
    intercept, x0, x1, rest, sigma = priors
    prior = {"x0": x0, "x1": x1, ".": rest}
    return tr.Regression(H, y, weights=w, prior=prior, intercept=intercept, sigma=sigma).solve()


def brute_force(priors, X=X, y=Y, w=W, scale=None, **grids):
    *first, rest, sigma = priors
    each = first + [rest] * (X.shape[1] - 3)
    sds = [getattr(prior, "sd", np.inf) for prior in each]
    learned = np.array([not isinstance(sd, float) for sd in sds])
    precision = np.diag([sd**-2 if isinstance(sd, float) else 1.0 for sd in sds])
    mean = np.array([getattr(prior, "mean", 0.0) for prior in each])
    relative, scale = np.array([x.relative for x in each]), scale or (rest.sd if learned[-1] else 1)
    return Dense(X, y, w, mean, precision, sigma, scale, relative, learned=learned, **grids)


@pytest.fixture(scope="module", params=VARIANTS)
def pair(request):
    return solve(VARIANTS[request.param]), brute_force(VARIANTS[request.param])


def assert_same_moments(post, dense, units=1.0):
    sd = np.sqrt(np.diag(dense.cov))
    assert_allclose((post.mean * units - dense.mean) / sd, 0, atol=1e-7)
    assert_allclose(post.sd * units, sd, rtol=1e-7)
    assert_allclose(
        (post.cov * np.outer(units, units) - dense.cov) / np.outer(sd, sd), 0, atol=1e-7
    )


def test_moments_evidence_and_quantiles(pair):
    post, dense = pair
    assert_same_moments(post, dense)
    assert post.log_evidence == pytest.approx(dense.log_evidence, abs=1e-8)
    for row, found in zip(np.eye(5), post.summary(0.9).itertuples(), strict=True):
        levels = [dense.cdf(row, value) for value in (found.lower, found.median, found.upper, 0)]
        assert_allclose(levels, [0.05, 0.5, 0.95, 1 - found.p_positive], atol=1e-8)
    for name in post.problem.unknown_scales:
        marginal = getattr(post, name)
        assert marginal.mean() == pytest.approx(dense.weights @ getattr(dense, name), rel=1e-7)
        expected = [dense.quantile_of(name, level) for level in (0.025, 0.975)]
        assert_allclose(marginal.interval(), expected, rtol=1e-6)


def test_prediction_has_both_bands(pair):
    post, dense = pair
    new, weights = np.array([[0.5, -1, 2, 0], [30, 4, -8, 9]]), [4, 0.25]
    table = post.predict(new, weights=weights)
    for row, w, found in zip(with_ones(new), weights, table.itertuples(), strict=True):
        assert found.mean_sd == pytest.approx((row @ dense.cov @ row) ** 0.5, rel=1e-6)
        levels = dense.cdf(row, found.mean_lower), dense.cdf(row, found.upper, 1 / w)
        assert_allclose(levels, [0.025, 0.975], atol=5e-8)


def test_the_mode_minimises_the_penalty_and_survives_saving(pair, tmp_path):
    post, _ = pair
    post.save(tmp_path / "fit.nc")
    first, penalty = int(post.problem.flat_intercept), post.penalty
    lam = np.pad(penalty.lam, (first, 0))
    centre = np.pad(np.broadcast_to(penalty.center, 5 - first), (first, 0))
    expected = np.linalg.solve((X.T * W) @ X + np.diag(lam), X.T @ (W * Y) + lam * centre)
    assert_allclose(tr.load(tmp_path / "fit.nc").mode, expected, rtol=1e-9)


def test_draws_have_the_joint_moments(pair):
    post, dense = pair
    draws = post.solution.draw(1, 8000, seed=0)
    logs = {name: np.log(draws.scales[name][0]) for name in post.problem.unknown_scales}
    found = np.column_stack([draws.beta[0], *logs.values()])
    given = np.column_stack([dense.means, *(np.log(getattr(dense, name)) for name in logs)])
    away = given - dense.weights @ given
    cov = (away.T * dense.weights) @ away
    cov[:5, :5] = dense.cov
    found -= dense.weights @ given
    for terms in (found, found[:, :, None] * found[:, None] - cov):
        assert (np.abs(terms.mean(axis=0)) < 4.5 * stats.sem(terms)).all()


@pytest.mark.parametrize("name", ["learned beside fixed", "learned, known sigma", "all known"])
def test_leaving_one_out_is_refitting(name):
    priors, y = VARIANTS[name], Y + 25 * np.eye(len(Y))[3]
    post = solve(priors, y=y)
    found = post.solution.leave_one_out(post.model.rows().chunks)
    grids = {"sigmas": (-2, 5, 0.05), "scales": (-24, 8, 0.1)}
    whole = brute_force(priors, y=y, **grids).log_evidence
    for i in (0, 3):
        rest = brute_force(priors, *(np.delete(x, i, axis=0) for x in (X, y, W)), **grids)
        assert found.log_density[i] == pytest.approx(whole - rest.log_evidence, abs=1e-6)
        assert found.mean[i] == pytest.approx(X[i] @ rest.mean, abs=1e-6)
        assert found.pit[i] == pytest.approx(rest.cdf(X[i], y[i], 1 / W[i]), abs=1e-7)


@pytest.mark.parametrize("fixed", [{}, {"x0": tr.Normal(sd=2)}])
def test_leaving_one_of_many_rows_out_is_a_ratio_of_evidences(fixed):
    """Most rows take only the prediction nodes. The first two move θ, so they take them all."""
    rng = np.random.default_rng(0)
    H = rng.normal(size=(8000, 4))
    H[1] *= 60
    y = H @ [1, 0.03, 0, -0.02] + rng.normal(size=len(H)) + 12 * np.eye(1, len(H))[0]
    prior = fixed | {".": tr.Normal(sd=tr.HalfNormal(1))}
    post = tr.Regression(H, y, prior=prior).solve()
    found = post.loo().elpd_i
    for i in (0, 1, 2):
        rest = tr.Regression(np.delete(H, i, axis=0), np.delete(y, i), prior=prior).solve()
        assert found[i] == pytest.approx(post.log_evidence - rest.log_evidence, abs=1e-6)


@pytest.mark.parametrize("x0", [FIXED, RELATIVE])
def test_an_evidence_scale_moves_only_its_own_block(x0):
    priors = (FIXED, x0, FLAT, tr.Normal(sd="evidence"), JEFFREYS)
    best = optimize.minimize_scalar(
        lambda t: -brute_force(priors, scale=float(np.exp(t))).log_evidence, bracket=(-2, 0)
    )
    post = solve(priors)
    assert post.scale.median() == pytest.approx(np.exp(best.x), rel=1e-6)
    assert_same_moments(post, brute_force(priors, scale=post.scale.median()))


def test_columns_of_the_learned_block_in_very_different_units():
    priors, columns = VARIANTS["learned beside fixed"], H * [1e-7, 1e9, 1e8, 1e-3]
    priors = (*priors[:3], tr.Normal(sd=LEARNED.sd), JEFFREYS)
    dense = brute_force(priors, with_ones(columns), scales=(-45, 4, 0.1))
    assert_same_moments(solve(priors, columns), dense)


def test_more_columns_than_rows():
    wide, y, w = sample_data(6, 8)
    priors = (FLAT, FIXED, RELATIVE, LEARNED, tr.SqrtInverseGamma(3, 2))
    grids = {"sigmas": (-3, 5, 0.08), "scales": (-24, 4, 0.1)}
    assert_same_moments(
        solve(priors, wide, y, w), brute_force(priors, with_ones(wide), y, w, **grids)
    )


def test_a_term_that_the_flat_ones_absorb_keeps_its_prior():
    """Its scale stays half Cauchy, so it and the column that it repeats have no mean."""
    columns = H[:, [0, 1, 1]]
    post = solve((FLAT, FIXED, FLAT, tr.Normal(sd=tr.HalfCauchy(2)), JEFFREYS), columns)
    assert_allclose(post.scale.interval(0.5), stats.halfcauchy(scale=2).interval(0.5), rtol=1e-6)
    assert np.isnan(post.mean.values[2:]).all()
    assert np.isinf(post.sd.values[2:]).all()
    without = Dense(X[:, :3], Y, W, np.array([0, 0.3, 0]), np.diag([0, 4.0, 0]), JEFFREYS)
    assert_allclose(post.sd[:2], np.sqrt(np.diag(without.cov))[:2], rtol=1e-7)
    line = post.predict(columns[:1], weights=1)["mean_sd"]
    assert_allclose(line**2, X[0, :3] @ without.cov @ X[0, :3], rtol=1e-6)


def test_with_few_rows_only_some_coefficients_have_a_variance():
    """σ has moments below 1.5, as have flat and relative priors. Other priors bound theirs."""
    priors = (FLAT, FIXED, RELATIVE, LEARNED, tr.SqrtInverseGamma(0.25, 1))
    post = solve(priors, H[:2], Y[:2], W[:2])
    assert np.isfinite(post.mean).all()
    assert np.isinf(post.sd.values).tolist() == [True, False, True, False, False]


def test_updating_is_fitting_all_the_rows():
    priors = VARIANTS["three multipliers"]
    post = solve(priors, H[:12], Y[:12], W[:12]).update(H[12:], Y[12:], weights=W[12:])
    assert_same_moments(post, brute_force(priors))


def test_refusals():
    priors = VARIANTS["learned beside fixed"]
    with pytest.raises(tr.InputError, match="fit is exact"):
        solve(priors, y=H @ [1, 2, 3, 4])
    with pytest.raises(tr.InputError, match="ten digits"):
        solve(priors, y=H @ [1, 2, 3, 4] + 1e-10 * np.sin(Y))
    with pytest.raises(tr.InputError, match="improper"):
        solve(priors, H[:5], Y[:5], W[:5])
    with pytest.raises(tr.InputError, match="at most 500 columns"):
        solve(priors, *sample_data(5, 501))

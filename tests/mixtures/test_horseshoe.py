"""The horseshoe against direct integration, and on the problems that it is for."""

import mpmath
import numpy as np
import pytest
from laplace_truth import correlated, problem_of, z_scores
from numpy.testing import assert_allclose
from scipy import special, stats

import twinreg as tr
from twinreg.analytic.bayesian_lasso.sampled import LaplaceMixing
from twinreg.analytic.gibbs import converge, warm_up
from twinreg.analytic.gibbs.reduced import reduce
from twinreg.analytic.horseshoe import HorseshoeMixing
from twinreg.problem.priors.horseshoe import HORSESHOE

D = np.arange(6.0)[:, None], [1.1, 2.9, 5.2, 6.8, 9.1, 10.9]


def test_one_slope_has_its_integrated_moments():
    post = tr.Regression(*D, prior=tr.Horseshoe(scale=0.1, slab=2), sigma=3).solve()
    assert abs(post.mean[1] - 0.667939) < 4.5 * post.mcse[1]
    squares = (post.solution.chains.beta[..., 1:] - 0.667939) ** 2
    assert np.abs(z_scores(squares, 0.787588**2)).max() < 4.5


@pytest.mark.parametrize("relative", [False, True])
def test_orthogonal_columns_match_direct_integration(relative):
    """Given σ and τ each slope has its own integral over λ. Those are then summed on a grid."""
    rng, n, slab, lengths = np.random.default_rng(0), 12, 1.5, np.array([2.0, 3, 5, 9])
    X = np.linalg.qr(rng.normal(size=(n, 4)))[0] * lengths
    y = X @ [2.5, 0.6, 0, 0.1] + rng.normal(size=n)
    fit = y @ X / lengths**2
    sigma, scale, local = np.ix_(
        *(np.exp(np.arange(*x)) for x in [(-2, 3, 0.08), (-12, 9, 0.3), (-16, 24, 0.3)])
    )
    unbounded = scale * local * sigma**relative
    variance = (slab**2 * unbounded**2 / (slab**2 + unbounded**2))[..., None]
    noise = (sigma[..., None] / lengths) ** 2
    cells = stats.norm.pdf(fit, 0, np.sqrt(variance + noise)) * (local / (1 + local**2))[..., None]
    evidence = cells.sum(axis=2) + 1e-300
    shrinkage = (cells * noise / (variance + noise)).sum(axis=2) / evidence
    sigma, scale = sigma[..., 0], scale[..., 0]
    log = np.log(evidence).sum(axis=2) + np.log(scale / (1 + (scale / 0.3) ** 2))
    weights = special.softmax(
        log - (n - 4) * np.log(sigma) - np.sum((y - X @ fit) ** 2) / 2 / sigma**2
    )
    shrinkage = np.einsum("st,stj->j", weights, shrinkage)

    prior = tr.Horseshoe(tr.HalfCauchy(0.3), slab, relative=relative)
    post = tr.Regression(X, y, prior=prior, intercept=None).solve()
    assert (abs(post.mean - (1 - shrinkage) * fit) < 4.5 * post.mcse).all()
    # The two are the same average here, so they have the same error.
    assert (abs(post.shrinkage - shrinkage) < 4.5 * post.mcse / abs(fit)).all()
    scales = post.solution.chains.scales
    logs = np.log(np.dstack([scales["sigma"], scales["scale"]]))
    expected = [np.sum(weights * np.log(x)) for x in (sigma, scale)]
    assert np.abs(z_scores(logs, expected)).max() < 4.5


@pytest.mark.parametrize("n", [2, 9])
def test_the_collapsed_step_for_local_scales_alone_matches_direct_integration(n):
    (X, y), grid = correlated(n, 3, 0.9), np.exp(np.arange(-12, 14, 0.5))
    local = np.stack(np.meshgrid(grid, grid, grid), axis=-1).reshape(-1, 3)
    variances = 1 / ((0.2 * local) ** -2 + 3.0**-2)
    cov = (X * variances[:, None]) @ X.T + 0.3**2 * np.eye(n)
    solved = np.linalg.solve(cov, y)
    log = np.log(local / (1 + local**2)).sum(axis=1) - (np.linalg.slogdet(cov)[1] + solved @ y) / 2
    expected = special.softmax(log) @ np.hstack([variances * (solved @ X), np.log(local)])

    problem = tr.Regression(X, y, prior=tr.Horseshoe(0.2, 3), sigma=0.3, intercept=None).problem
    sampler = warm_up.warm_up(reduce(problem), HorseshoeMixing(), 0, None)
    for (chain,) in sampler.chains:
        chain.target = chain.target._replace(collapsed_variances=True, passes=0)
    trace = sampler.sample(10_000)
    assert np.abs(z_scores(np.dstack([trace.means, np.log(trace.v) / 2]), expected)).max() < 4.5


@pytest.mark.parametrize(("xi", "rho"), [(1e-6, 0.3), (0.7, 1e-8), (40.0, 1e-3), (0.2, 50.0)])
def test_the_density_is_the_integral_over_the_local_scale(xi, rho):
    def integrand(lam):
        return (
            2 / mpmath.pi / (1 + lam**2) * mpmath.npdf(xi, 0, lam / mpmath.sqrt(1 + rho * lam**2))
        )

    expected = mpmath.log(mpmath.quad(integrand, [0, *np.geomspace(1e-7, 1e6, 14), mpmath.inf]))
    assert HORSESHOE.log_density(np.array([xi]), rho)[0] == pytest.approx(float(expected), abs=1e-6)


def test_five_effects_among_500_columns_are_found_far_better_than_by_the_bayesian_lasso():
    rng, beta = np.random.default_rng(0), np.pad([3.0, -3, 2, -2, 4], (0, 495))
    X = rng.normal(size=(100, 500))
    y = X @ beta + rng.normal(size=100)

    def error(prior, mixing):
        """From a short run, whose Monte Carlo error can only add to it."""
        reduced = reduce(problem_of(X, y, prior))
        means = warm_up.warm_up(reduced, mixing, 0, None).sample(100).means
        return np.linalg.norm(reduced.coefficients(means.mean(axis=(0, 1)))[1:] - beta)

    lasso = error(tr.Laplace.learned(), LaplaceMixing())
    assert error(tr.Horseshoe.learned(nonzero=5), HorseshoeMixing()) < lasso / 5


def duplicates():
    X, y = correlated(60, 4, 0.3)
    return np.column_stack([X, -3 * X[:, 0]]), y + 100 * X[:, 0]


def test_every_chain_gives_each_of_two_duplicates_half_the_time():
    prior = tr.Horseshoe(1e-4, 1000, standardize=True)
    beta = tr.Regression(*duplicates(), prior=prior).solve().solution.chains.beta
    first = beta[..., 1:2] > 50
    assert np.abs(z_scores(first, 0.5)).max() < 4.5
    assert (first.mean(axis=1) > 0.4).all()


def test_chains_that_keep_to_one_duplicate_say_so(monkeypatch):
    monkeypatch.setattr(warm_up, "find_rivals", lambda _: np.empty((0, 2), np.intp))
    monkeypatch.setattr(converge, "MAX_SWEEPS", 10_000)
    prior = tr.Horseshoe(1e-4, 1000, standardize=True)
    with pytest.warns(tr.TwinregWarning, match="same effect"):
        _ = tr.Regression(*duplicates(), prior=prior).solve().mean


def test_the_learned_prior_has_the_published_scale_and_no_units():
    X, y = correlated(50, 8)
    units, prior = np.geomspace(1e-6, 1e6, 8), tr.Horseshoe.learned(nonzero=2)
    plain = tr.Regression(X, y, prior=prior)
    assert plain.problem.scale.s == pytest.approx(2 / 6 / np.sqrt(50))
    plain, moved = plain.solve(), tr.Regression((X + 9) * units, 1e5 * y, prior=prior).solve()
    gap = moved.mean[1:] * units / 1e5 - plain.mean[1:]
    assert (abs(gap) < 4.5 * np.sqrt(2) * plain.mcse[1:]).all()


def test_the_default_slab_holds_the_large_slopes_of_nearly_collinear_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 1)) + 1e-3 * rng.normal(size=(50, 2))
    y = X @ [1000, -1000] + 0.1 * rng.normal(size=50)
    post = tr.Regression(X, y, prior=tr.Horseshoe.learned(nonzero=1)).solve()
    assert (abs(post.mean[1:] - [1000, -1000]) < 4 * post.sd[1:]).all()
    assert_allclose(post.sigma.median(), 0.1, rtol=4 / np.sqrt(2 * 47))


def test_an_exact_fit_by_a_few_of_many_columns_is_warned_of():
    X = np.random.default_rng(0).normal(size=(12, 14))
    with pytest.warns(tr.TwinregWarning, match="exact"):
        mean = tr.Regression(X, 3 * X[:, 0], prior=tr.Horseshoe.learned(1)).solve().mean
    assert_allclose(mean, 3 * np.eye(15)[1], atol=1e-9)


def test_heavy_tails_let_sigma_reach_zero_where_a_laplace_prior_does_not():
    X = correlated(30, 3)[0]
    assert not problem_of(X, X @ [1, 2, 3], tr.Laplace(1, relative=True)).noise_free
    assert problem_of(X, X @ [1, 2, 3], tr.Horseshoe(1, 10, relative=True)).noise_free


def test_what_it_lacks_says_why():
    reg = tr.Regression(*D, prior=tr.Horseshoe(0.1, 2), sigma=3)
    post = reg.solve()
    for ask in (
        lambda: post.mode,
        lambda: post.penalty,
        reg.find_map,
        lambda: tr.Horseshoe(1).penalty(1),
    ):
        with pytest.raises(tr.InputError, match="infinite at 0"):
            ask()
    with pytest.raises(tr.InputError, match="Compare by elpd"):
        _ = post.log_evidence
    with pytest.warns(tr.TwinregWarning, match="horseshoe's evidence"):
        table = tr.compare({"a": post, "b": tr.Regression(*D, sigma=3).solve()})
    assert table["probability"].isna().all()
    assert table["elpd"].notna().all()
    with pytest.raises(tr.InputError, match="for the horseshoe"):
        _ = tr.Regression(*D).solve().shrinkage


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (tr.Horseshoe, "Give Horseshoe a scale"),
        (lambda: tr.Horseshoe(1, nonzero=3), "not both"),
        (lambda: tr.Horseshoe(nonzero=3), "Horseshoe.learned"),
        (lambda: tr.Horseshoe.learned(nonzero=0), "nonzero"),
        (lambda: tr.Horseshoe("evidence"), "numbers or a scale prior"),
        (lambda: tr.Horseshoe(1, np.inf), "finite"),
        (lambda: tr.Horseshoe(1, tr.HalfNormal(1)), "slab must be numbers"),
        (lambda: tr.Regression(D[0], np.ones(6), prior=tr.Horseshoe(1)), "constant"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(tr.InputError, match=message):
        make()

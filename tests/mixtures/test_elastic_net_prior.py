"""The elastic net's posterior against direct integration, and its mode against every other."""

import mpmath
import numpy as np
import pytest
from laplace_truth import correlated, gauss_rule, z_scores
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import linear_model

import twinreg as tr
from twinreg.analytic import elastic_net
from twinreg.analytic.bayesian_lasso.sampled import LaplaceMixing
from twinreg.problem.priors.elastic_net import ELASTIC_NET, log_normaliser

D = np.arange(6.0)[:, None], np.array([1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
SIDE = np.r_[np.geomspace(1e-4, 0.1, 6), np.linspace(0.2, 3, 15), 4, 6, 9]
NODES, CELLS = gauss_rule(np.r_[-SIDE[::-1], 0, SIDE], 6)


def log_density(beta, b, s):
    log_mass = np.log(2 * s * np.sqrt(np.pi / 2) * special.erfcx(s / b / np.sqrt(2)))
    return -np.abs(beta) / b - (beta / s) ** 2 / 2 - log_mass


def test_one_slope_is_exact():
    reg = tr.Regression(*D, prior=tr.ElasticNet(scale=0.1, sd=0.5), sigma=1)
    post, centred = reg.solve(), (D[0][:, 0] - 2.5, D[1] - 6, 1.0, 0.1, 0.5)
    mean, variance = elastic_net.posterior(*centred)
    found = [post.mode[1], reg.find_map()[1], post.mean[1], mean, elastic_net.mode(*centred)]
    assert_allclose(found, 1.144186, atol=1e-6)
    assert_allclose([post.sd[1], variance**0.5], 0.215665, atol=1e-6)
    assert post.method == "closed form"
    assert_allclose([post.penalty.lam1, post.penalty.lam2], [20, 4])


def test_two_correlated_slopes_have_the_integrated_mean_and_evidence():
    X, y = correlated(10, 2)
    grid = np.stack(np.meshgrid(NODES, NODES), axis=-1)
    log = stats.norm.logpdf(y, grid @ X.T, 1.5).sum(axis=-1) + np.log(np.outer(CELLS, CELLS))
    log += log_density(grid, 0.4, np.array([0.3, 2])).sum(axis=-1)
    prior = tr.ElasticNet(0.4, [0.3, 2])
    post = tr.Regression(X, y, prior=prior, sigma=1.5, intercept=None).solve()
    assert_allclose(post.mean, np.tensordot(special.softmax(log), grid), rtol=1e-7)
    assert post.log_evidence == pytest.approx(special.logsumexp(log), abs=1e-7)


@pytest.mark.parametrize("relative", [False, True])
def test_gibbs_matches_direct_integration_on_orthogonal_columns(relative):
    rng, n, lengths = np.random.default_rng(0), 7, np.array([1.0, 2, 3, 4])
    X = np.linalg.qr(rng.normal(size=(n, 4)))[0] * lengths
    y = X @ [1.5, 0.6, 0, -0.4] + rng.normal(size=n)
    fit, steps = y @ X / lengths**2, (0.1, 0.25)
    sigma, scale = np.ix_(
        np.exp(np.arange(-2.5, 2.5, steps[0])), np.exp(np.arange(-8, 3, steps[1]))
    )
    widths = (scale * sigma**relative)[..., None], 0.6 * sigma[..., None] ** relative
    prior = np.exp(log_density(NODES, *widths)) * CELLS
    likelihood = np.exp(-(((NODES[:, None] - fit) * lengths / sigma[..., None]) ** 2) / 2)
    evidence = prior @ likelihood + 1e-300
    means = prior * NODES @ likelihood / evidence
    log = np.log(evidence).sum(axis=2) - np.sum((y - X @ fit) ** 2) / 2 / sigma**2
    log += -n * np.log(sigma * np.sqrt(2 * np.pi)) + np.log(np.prod(steps))
    log += stats.invgamma.logpdf(sigma**2, 3, scale=2) + np.log(2 * sigma**2)
    log += stats.halfnorm.logpdf(scale, scale=2) + np.log(scale)
    weights = special.softmax(log)

    prior = tr.ElasticNet(tr.HalfNormal(2), 0.6, relative=relative)
    post = tr.Regression(X, y, prior=prior, sigma=tr.SqrtInverseGamma(3, 2), intercept=None).solve()
    assert (abs(post.mean - np.tensordot(weights, means)) < 4.5 * post.mcse).all()
    assert abs(post.log_evidence - special.logsumexp(log)) < 4.5 * post.log_evidence_se
    scales = post.solution.chains.scales
    expected = [np.sum(weights * x) for x in (sigma, scale)]
    assert np.abs(z_scores(np.dstack([scales["sigma"], scales["scale"]]), expected)).max() < 4.5


@pytest.mark.parametrize("rho", [1e-12, 9.9e-4, 1.1e-3, 1.0, 1e6])
def test_the_normaliser_is_its_integral(rho):
    ends = [0, min(1, rho**-0.5), mpmath.inf]
    expected = float(mpmath.log(mpmath.quad(lambda x: mpmath.exp(-x - rho * x**2 / 2), ends)))
    assert_allclose(
        [log_normaliser(rho), LaplaceMixing().log_normaliser(rho)], expected, atol=1e-11
    )


@pytest.mark.parametrize("rho", [0.3, 4.0])
def test_prior_draws_are_a_truncated_normal_on_each_side(rho):
    xi = ELASTIC_NET.draw(np.random.default_rng(0), (5000,), rho)
    sizes = stats.truncnorm(rho**-0.5, np.inf, -1 / rho, rho**-0.5)
    assert stats.kstest(xi, lambda x: (1 + np.sign(x) * sizes.cdf(abs(x))) / 2).pvalue > 1e-3


@pytest.mark.parametrize(("n", "p"), [(40, 10), (15, 25)])
def test_the_mode_is_one_point_with_the_same_zeros(n, p):
    (X, y), sigma, prior = correlated(n, p), 0.8, tr.ElasticNet(0.2, 0.5)
    lam1, lam2 = 2 * sigma**2 / 0.2, sigma**2 / 0.5**2
    alpha = lam1 / (2 * n) + lam2 / n
    peer = linear_model.ElasticNet(
        alpha, l1_ratio=lam1 / (2 * n) / alpha, tol=1e-14, max_iter=10**6
    )
    expected = np.append(peer.fit(X, y).intercept_, peer.coef_)
    assert 0 < (expected == 0).sum() < p
    reg = tr.Regression(X, y, prior=prior, sigma=sigma)
    fits = tr.elastic_net(X, y, lam1, lam2), tr.elastic_net(X, y, prior.penalty(sigma))
    for found in (reg.find_map(), reg.solve().mode, *(fit.coef for fit in fits)):
        assert_allclose(found, expected, rtol=1e-7, atol=0)
    back = tr.L1L2(lam1, lam2).prior(sigma)
    assert_allclose([back.scale, back.sd], [0.2, 0.5])


def test_the_mode_of_any_form_agrees_in_both_twins_and_with_its_penalty():
    (X, y), weights = correlated(30, 5), np.linspace(0.5, 2, 30)
    X *= [1e-3, 1, 1, 1e4, 1]
    net = tr.ElasticNet(0.2, [0.3, 1, 2, 0.5], relative=True, standardize=True)
    stated = {"sigma": 0.8, "weights": weights}
    reg = tr.Regression(X, y, prior={"x4": tr.Flat(), ".": net}, **stated)
    post = reg.solve()
    assert_allclose(reg.find_map(), post.mode, rtol=1e-7)
    assert_allclose(tr.elastic_net(X, y, post.penalty, weights=weights).coef, post.mode, rtol=1e-7)
    reg = tr.Regression(X, y, prior={"x4": tr.Normal(1, 0.1), ".": net}, **stated)
    assert_allclose(reg.find_map(), reg.solve().mode, rtol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 1), "positive"),
        ((1, np.inf), "Laplace"),
        (([1, np.inf], 1), "Normal"),
        (("evidence", 1), "scale prior"),
        ((1, tr.HalfNormal(1)), "sd must be numbers"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(tr.InputError, match=message):
        tr.ElasticNet(*arguments)

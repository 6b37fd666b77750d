"""Which posteriors and moments exist, against the measured decay of the density."""

import itertools

import numpy as np
import pytest
from dense import log_prior
from scipy import special

import twinreg as tr
from twinreg.common.rows import Rows
from twinreg.problem.formulate import apply_priors
from twinreg.problem.propriety import impropriety
from twinreg.problem.stated import StatedPriors
from twinreg.problem.stats.accumulate import compute_stats
from verification.exact import Exact

X = np.array([[0.0, 1], [1, 3], [2, 2], [4, 1], [3, 7]])
DESIGNS = {
    "noisy": (X[:4], np.array([1.0, 0, 4, 2])),
    "no spare row": (X[:3], np.array([1.0, 0, 4])),
    "wide": (X[:2], np.array([1.0, 0])),
    "one row": (X[:1], np.array([1.0])),
    "exact, one spare row": (X[:4], X[:4] @ [1, 2]),
    "exact, two spare rows": (X, X @ [1, 2]),
    "constant": (X[:3], np.ones(3)),
}
SIGMAS = [tr.Jeffreys(), tr.Flat(), tr.HalfCauchy(1), tr.SqrtInverseGamma(0.75, 1), 1.0]
SCALES = [1.0, tr.HalfCauchy(1), tr.HalfNormal(1), tr.SqrtInverseGamma(1.25, 1)]
PRIORS = [tr.Normal(sd=sd, relative=relative) for sd in SCALES for relative in (False, True)]
FASTER_THAN_ANY_POWER = 20


def decay(log_mass, log_quantity):
    """The power with which the mass falls between e^30 and e^45."""
    near, far = (special.logsumexp(log_mass[np.abs(log_quantity - at) < 1]) for at in (30, 45))
    return FASTER_THAN_ANY_POWER if far < -1e4 else (near - far) / 15


@pytest.mark.parametrize("design", DESIGNS)
def test_propriety_and_tails_follow_the_density(design):
    H, y = DESIGNS[design]
    summary = compute_stats(Rows(H, y))
    for sigma, prior in itertools.product(SIGMAS, PRIORS):
        stated = StatedPriors.of(prior, True, sigma)
        problem = apply_priors(stated, stated.columns(summary, "ab"))
        axes = [[0.0] if given == 1 else np.arange(-80.0, 81) for given in (sigma, prior.sd)]
        s, t = np.meshgrid(*axes, indexing="ij")
        with np.errstate(over="ignore"):
            mass = Exact(H, y, prior=prior, sigma=sigma).log_joint(s, t)[0]
        assert problem.noise_free == (decay(mass, -s) < 0.1), (sigma, prior)
        if problem.noise_free:
            continue
        assert (impropriety(problem) is not None) == (decay(mass, s) < 0.1), (sigma, prior)
        if impropriety(problem) is None:
            kappa, tails = t + prior.relative * s, problem.tails
            found = [tails.sigma, tails.scale, tails.unidentified, tails.identified]
            measured = [decay(mass, of) for of in (s, t, kappa, np.minimum(s, kappa))]
            # A factor of log x moves a measured power by log(45/30)/15.
            assert np.minimum(found, FASTER_THAN_ANY_POWER) == pytest.approx(measured, abs=0.06), (
                sigma,
                prior,
            )


def mixed_log_mass(H, y, priors, sigma, s, t):
    """The log density of (log σ, log τ), by Cauchy–Binet sums, in which nothing cancels.

    The covariance of y is Σ v_j a_j a_jᵀ, over the columns a_j of [X, I]. Its determinant, and that
    times yᵀΣ⁻¹y, are sums of squared minors. A flat column is in every minor.
    """
    n, columns = len(y), np.column_stack([np.ones(len(y)), H, np.eye(len(y))])
    flat = [j for j, prior in enumerate(priors) if prior == tr.Flat()]
    learned = [prior.sd for prior in priors if prior.learns_scale]
    logs = {j: t * x.learns_scale + s * x.relative for j, x in enumerate(priors) if j not in flat}
    logs |= {len(priors) + i: s for i in range(n)}

    def log_sum_of_minors(*more):
        total = np.full(s.shape, -np.inf)
        for chosen in itertools.combinations(logs, max(0, n - len(flat) - len(more))):
            square = np.column_stack([columns[:, [*flat, *chosen]], *more])
            if square.shape[1] == n and (minor := round(abs(np.linalg.det(square)))):
                total = np.logaddexp(total, 2 * (np.log(minor) + sum(logs[j] for j in chosen)))
        return total

    log_det = log_sum_of_minors()
    mass = -(log_det + np.exp(np.minimum(log_sum_of_minors(y) - log_det, 600))) / 2
    for prior, log in ((sigma, s), *((sd, t) for sd in learned)):
        mass += 0 if prior == 1 else log_prior(prior, np.exp(log)) + log
    return mass


FIXED, RELATIVE = PRIORS[:2]
MIXES = [(tr.Flat(), FIXED, RELATIVE)] + [
    (*others, learned)
    for others in ((tr.Flat(), FIXED), (tr.Flat(), RELATIVE), (FIXED, RELATIVE), (FIXED, tr.Flat()))
    for learned in (*PRIORS[2:4], *PRIORS[6:])
]


@pytest.mark.parametrize("design", [*DESIGNS, "collinear", "one column fits"])
def test_so_they_do_where_blocks_differ_in_multiplier(design):
    more = {"collinear": (X[:3, [0, 0]], X[:3, 1]), "one column fits": (X[:3], X[:3, 0])}
    H, y = (DESIGNS | more)[design]
    summary = compute_stats(Rows(H, y))
    for sigma, priors in itertools.product(SIGMAS, MIXES):
        if priors[1] == tr.Flat() and not H[:, 0].any():
            continue  # A flat prior on a column of zeros has no density to measure.
        stated = StatedPriors.of(dict(zip("ab", priors[1:], strict=True)), priors[0], sigma)
        problem = apply_priors(stated, stated.columns(summary, "ab"))
        axes = [[0.0] if given == 1 else np.arange(-100.0, 101) for given in (sigma, priors[2].sd)]
        s, t = np.meshgrid(*axes, indexing="ij")
        mass = mixed_log_mass(H, y, priors, sigma, s, t)
        improper = min(decay(mass, s), decay(mass, -s)) < 0.1
        assert (impropriety(problem) is not None) == improper, (sigma, priors)
        if not improper:
            kappas = [t * x.learns_scale + s * x.relative for x in priors if x != tr.Flat()]
            tails, widest = problem.tails, np.max(kappas, axis=0)
            found = [tails.sigma, tails.scale, tails.unidentified, tails.identified]
            measured = [decay(mass, of) for of in (s, t, widest, np.minimum(s, widest))]
            expected = pytest.approx(measured, abs=0.06)
            assert np.minimum(found, FASTER_THAN_ANY_POWER) == expected, (sigma, priors)

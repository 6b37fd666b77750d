"""Which posteriors and moments exist, against the measured decay of the density."""

import itertools

import numpy as np
import pytest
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

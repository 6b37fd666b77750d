import pickle

import numpy as np
import pandas as pd
import pytest
from dense import log_prior, sample_data
from numpy.testing import assert_allclose
from scipy import integrate, stats

import twinreg as tr

SCALES = [
    tr.HalfNormal(2),
    tr.HalfCauchy(0.5),
    tr.HalfStudentT(3, 2),
    tr.Exponential(4),
    tr.SqrtInverseGamma(2, 3),
]


@pytest.mark.parametrize("prior", SCALES, ids=repr)
def test_a_scale_prior_has_its_density_and_draws(prior):
    t = np.linspace(-14, 14, 4001)
    expected = log_prior(prior, np.exp(t)) + t
    assert_allclose(prior.log_density_of_log(t), expected, rtol=1e-10, atol=1e-12)
    cdf = integrate.cumulative_trapezoid(np.exp(expected), t, initial=0)
    draws = np.log(prior.draw(np.random.default_rng(0), 5000))
    assert stats.kstest(draws, lambda at: np.interp(at, t, cdf)).pvalue > 1e-3


def test_priors_are_frozen_values():
    widths = np.array([1.0, 2.0])
    prior = tr.Normal({"a": 1, "b": 2}, widths)
    widths[0] = 9
    assert prior == tr.Normal({"b": 2.0, "a": 1.0}, [1, 2]) == pickle.loads(pickle.dumps(prior))
    assert len({prior, tr.Normal({"a": 1, "b": 2}, (1, 2)), tr.Normal.weak()}) == 2
    with pytest.raises(AttributeError):
        prior.sd = 1


@pytest.mark.parametrize(
    ("prior", "text"),
    [
        (tr.Normal(1, 2), "N(1, 2²)"),
        (tr.Normal(var=4, relative=True), "N(0, 4·σ²)"),
        (tr.Normal.learned(), "N(0, (τ·σ/sⱼ)²), τ ~ HalfCauchy(1)"),
        (tr.Laplace({"a": 0.5}), "Laplace(0, [a: 0.5])"),
    ],
)
def test_priors_print_as_mathematics(prior, text):
    assert str(prior) == text
    assert (
        eval(repr(prior), {name: getattr(tr, name) for name in tr.__all__ if name != "plots"})
        == prior
    )


def test_named_values_are_matched_to_columns_in_any_order():
    X, y, _ = sample_data()
    cov = pd.DataFrame([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]], *[["x0", "x1", "x2"]] * 2)
    by_name = tr.Normal(pd.Series({"x2": 3, "x0": 1, "x1": 2}), cov=cov.iloc[::-1, [1, 0, 2]])
    fits = [
        tr.Regression(X, y, prior=p).solve()
        for p in (by_name, tr.Normal([1, 2, 3], cov=cov.values))
    ]
    assert fits[0].cov.equals(fits[1].cov)
    assert fits[0].mean.equals(fits[1].mean)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tr.Normal(), "exactly one"),
        (lambda: tr.Normal(sd=1, var=1), "sd and var"),
        (lambda: tr.Normal(sd=0), "positive"),
        (lambda: tr.Normal(sd=[1, np.nan]), "numbers"),
        (lambda: tr.Normal(sd="big"), "evidence"),
        (lambda: tr.Normal(np.inf, 1), "finite"),
        (lambda: tr.Normal(var=tr.HalfCauchy(1)), "sd, not var"),
        (lambda: tr.Normal(cov=[1, 2]), "square"),
        (lambda: tr.Normal(sd=1, relative="yes"), "True or False"),
        (lambda: tr.Laplace(tr.Jeffreys()), "for σ only"),
        (lambda: tr.HalfStudentT(-1, 1), "nu must be a positive"),
    ],
)
def test_a_bad_prior_is_refused_when_it_is_made(make, message):
    with pytest.raises(tr.InputError, match=message):
        make()

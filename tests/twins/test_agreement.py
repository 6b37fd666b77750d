"""The twin check passes exact draws, and fails wrong ones."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import signal
from twins.variants import X, Y, regression

import twinreg as tr
from verification import twin_check


def tree_of(beta, **more):
    variables = {name: (("chain", "draw"), values) for name, values in more.items()}
    posterior = xr.Dataset({"beta": (("chain", "draw", "anything"), beta)} | variables)
    return xr.DataTree.from_dict({"posterior": posterior})


@pytest.fixture(scope="module")
def post():
    return regression("weak").solve()


@pytest.fixture
def tree(post):
    return post.to_datatree(seed=3)


@pytest.mark.parametrize("fault", twin_check.FAULTS)
@pytest.mark.parametrize("name", ["weak", "flat, heavy tails", "laplace, learned"])
def test_wrong_draws_are_caught(name, fault):
    reg = regression(name)
    draws = reg.sample()
    assert tr.agree(reg.solve(), draws).ok
    fault(draws.posterior["beta"].values, np.random.default_rng(0))
    result = tr.agree(reg.solve(), draws)
    assert not result.ok
    assert result.worst_z > result.threshold
    assert "disagree" in result.verdict


def test_false_alarms_are_rare_and_faults_are_caught():
    total = twin_check.measure(400).sum()
    assert total["false alarms"] <= 2  # At 1 in 1,000, three would come once in 130 runs.
    for fault in twin_check.FAULTS:
        assert total[fault.__name__] >= 0.9 * total["faulty sets"]


@pytest.mark.parametrize("name", ["sigma", "scale"])
def test_a_wrong_sigma_or_scale_is_named(name):
    post = regression("normal, learned").solve()
    draws = post.to_datatree()
    draws.posterior[name].values[...] *= 1.2
    assert f"for '{name}'" in tr.agree(post, draws).verdict


def test_errors_are_those_of_independent_gaussian_draws():
    post = regression("normal, known sigma").solve()
    beta = np.random.default_rng(0).multivariate_normal(post.mean, post.cov, size=(4, 1000))
    table = tr.agree(post, tree_of(beta)).table.set_index("statistic")
    rho = table.loc["correlation", "analytic"]
    expected = np.concatenate([post.sd, post.sd / 2**0.5, 1 - rho**2]) / 4000**0.5
    assert len(table) == 4 + 4 * 5 // 2
    np.testing.assert_allclose(table["mcse"], expected, rtol=4 / (2 * 159) ** 0.5)
    np.testing.assert_allclose(table.loc["mean", "sampled"], beta.mean(axis=(0, 1)))


def test_the_gibbs_samplers_own_error_is_counted():
    reg = regression("laplace, weights")
    post = reg.solve()
    result = tr.agree(post, reg.sample(draws=25_000, groups=()))
    assert result.ok, result
    assert (result.table.query("statistic == 'mean'")["mcse"] > post.mcse.values).all()


def test_heavy_tails_are_compared_without_moments():
    post = regression("flat, heavy tails").solve()
    statistics = set(tr.agree(post, post.to_datatree()).table["statistic"])
    assert "rank correlation" in statistics
    assert not statistics & {"mean", "sd", "correlation"}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda beta: beta[:, :40],
        lambda beta: beta[:, :1],
        lambda beta: beta[:, :0],
        lambda beta: np.repeat(beta[:, :20], 50, axis=1),
        lambda beta: beta + np.arange(4)[:, None, None] * beta.std(axis=(0, 1)),
        lambda beta: np.zeros_like(beta),
        lambda beta: np.where(np.arange(1000)[:, None] == 5, np.nan, beta),
        lambda beta: signal.lfilter([0.01], [1, -0.99], beta, axis=1),
    ],
    ids=["short", "one draw", "none", "sticky", "unmixed", "constant", "nan", "drifting"],
)
def test_a_poor_sampler_is_not_ok(post, tree, spoil):
    result = tr.agree(post, tree_of(spoil(tree.posterior["beta"].values)))
    assert not result.ok
    assert "too poor" in repr(result)
    json.dumps(result.to_json(), allow_nan=False)


def test_many_divergences_are_not_ok(post, tree):
    diverging = np.arange(4000).reshape(4, 1000) % 20 == 0
    tree["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), diverging)})
    assert "200 of its 4,000 draws diverged" in tr.agree(post, tree).verdict


def test_coefficients_are_matched_by_name_in_any_order(post, tree):
    turned = tree.posterior.to_dataset().isel(coef=[2, 0, 3, 1]).transpose("coef", "draw", "chain")
    result = tr.agree(post, xr.DataTree.from_dict({"posterior": turned}))
    assert result.ok
    assert result.worst_z == pytest.approx(tr.agree(post, tree).worst_z)


def test_draws_that_do_not_fit_the_posterior_are_refused(post, tree):
    beta = tree.posterior["beta"]
    renamed = tree.posterior.to_dataset().assign_coords(coef=list("abcd"))
    for draws in (
        beta,
        tree_of(beta.values[..., 1:]),
        xr.DataTree.from_dict({"posterior": renamed}),
    ):
        with pytest.raises(tr.InputError, match="beta"):
            tr.agree(post, draws)
    with pytest.raises(tr.InputError, match="first"):
        tr.agree(tree, post)


def test_it_prints_and_keeps_names_as_text():
    post = tr.Regression(pd.DataFrame({"<i>": X[:, 0]}), Y).solve()
    result = tr.agree(post, post.to_datatree())
    assert repr(result).startswith("The twins agree")
    assert "\n" not in result.verdict
    assert "&lt;i&gt;" in result._repr_html_()
    assert "<i>" not in result._repr_html_()
    assert json.loads(json.dumps(result.to_json()))["ok"] is True


def test_it_needs_no_pymc_and_drawing_needs_no_arviz():
    code = """
import sys, twinreg as tr
post = tr.Regression([[float(i)] for i in range(12)], [float(i % 5) for i in range(12)]).solve()
tree = post.to_datatree().load()
assert not any(name.startswith("arviz") for name in sys.modules)
assert tr.agree(post, tree).ok and "pymc" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)

"""The textbook model, and the coordinates that lead to it."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from twins.variants import WEIGHTS, X, Y, regression

import twinreg as tr
from twinreg.models.log_density import INTERPRETED


@pytest.mark.parametrize(
    ("prior", "slopes"),
    [
        (tr.Normal(0.5, tr.HalfCauchy(2), relative=True), lambda kappa: stats.norm(0.5, kappa)),
        (tr.Laplace(tr.HalfCauchy(2), relative=True), lambda kappa: stats.laplace(0, kappa)),
    ],
)
def test_the_log_density_is_the_textbooks(prior, slopes):
    model = tr.Regression(X, Y, prior=prior, sigma=tr.HalfNormal(3), weights=WEIGHTS).to_pymc()
    beta, sigma, scale = np.array([1.0, -0.5, 0.25]), 0.9, 1.7
    point = {
        "beta": np.append(2.0, beta),
        "sigma_log__": np.log(sigma),
        "scale_log__": np.log(scale),
    }
    expected = (
        stats.norm(2 + X @ beta, sigma / np.sqrt(WEIGHTS)).logpdf(Y).sum()
        + slopes(sigma * scale).logpdf(beta).sum()
        + stats.halfnorm(scale=3).logpdf(sigma)
        + stats.halfcauchy(scale=2).logpdf(scale)
    )
    found = model.compile_logp(jacobian=False, mode=INTERPRETED)(point)
    assert found == pytest.approx(expected, rel=1e-9)


def test_variables_have_the_names_and_dims_of_the_draws():
    model = regression("laplace, learned").to_pymc()
    assert model.named_vars_to_dims["beta"] == ("coef",)
    assert model.named_vars_to_dims["y"] == ("obs",)
    assert model.coords["coef"] == ("Intercept", "x0", "x1", "x2")
    assert {variable.name for variable in model.free_RVs} == {"beta", "sigma", "scale"}
    assert "scale" not in regression("weak").to_pymc().named_vars


def test_a_printed_model_reads_like_its_formula():
    def printed(**priors):
        lines = tr.Regression(X, Y, sigma=tr.HalfCauchy(2), **priors).to_pymc().str_repr()
        return {line.strip() for line in lines.splitlines()}

    assert printed(prior=tr.Laplace(tr.HalfCauchy(1))) >= {
        "sigma ~ HalfCauchy(2)",
        "scale ~ HalfCauchy(1)",
        "beta ~ Joint(Flat(), Laplace(0, scale))",
        "y ~ Normal(f(X, beta), sigma)",
    }
    assert "beta ~ Normal(0.5, 3)" in printed(prior=tr.Normal(0.5, 3), intercept=None)
    joint = printed(prior=tr.Laplace(3), intercept=tr.Normal(1, 9))
    assert "beta ~ Joint(Normal(1, 9), Laplace(0, 3))" in joint


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_default_model_predicts_from_a_new_design_alone():
    reg = tr.Regression(X, Y)
    post = reg.solve()
    draws = post.to_datatree(200, 1, groups=())
    with reg.to_pymc():
        pm.set_data({"X": np.ones((2, 4))}, coords={"obs": ["a", "b"]})
        line = pm.sample_posterior_predictive(
            draws,
            freeze_vars=["beta"],
            predictions=True,
            random_seed=0,
            progressbar=False,
            compile_kwargs={"mode": INTERPRETED},
        )
    y, expected = line["predictions"]["y"].to_numpy()[0], post.predict(np.ones((1, 3))).iloc[0]
    assert y.shape == (200, 2)
    assert (abs(y.mean(axis=0) - expected["mean"]) < 4.5 * expected["sd"] / np.sqrt(200)).all()


@pytest.mark.parametrize(
    "priors",
    [
        {
            "prior": tr.Normal(sd=9),
            "intercept": tr.Normal(1, 9),
            "sigma": tr.SqrtInverseGamma(2, 90),
        },
        {"prior": tr.Normal(sd=tr.SqrtInverseGamma(2, 90)), "intercept": None},
        {"intercept": tr.Normal(1, 9)},
        {"prior": tr.Laplace(9), "intercept": None, "sigma": 1},
        {"prior": tr.Laplace(9), "intercept": tr.Normal(1, 9), "sigma": tr.HalfNormal(9)},
    ],
)
def test_pymc_predicts_from_our_draws_and_not_from_the_prior(priors):
    reg = tr.Regression(X, Y, **priors)
    post, size = reg.solve(), 200
    options = {"random_seed": 0, "progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}
    draws = pm.sample_posterior_predictive(post.to_datatree(size, 1), reg.to_pymc(), **options)
    y, expected = (
        draws["posterior_predictive"]["y"].to_numpy()[0, :, 0],
        post.predict(X[:1]).iloc[0],
    )
    for terms in (z := (y - expected["mean"]) / expected["sd"], z**2 - 1):
        assert abs(terms.mean()) < 4.5 * stats.sem(terms)


@pytest.mark.parametrize("freeze", [{}, {"freeze_vars": ["beta"]}])
@pytest.mark.parametrize(
    "name",
    ["flat", "weak", "normal, a flat column", "normal, learned", "laplace, normal intercept"],
)
def test_pymc_reads_every_part_of_beta_from_our_draws(name, freeze):
    reg = regression(name)
    tree, model = reg.solve().to_datatree(20, 1, groups="log_likelihood"), reg.to_pymc()
    beta, flat = tree.posterior["beta"].to_numpy(), reg.problem.flat[1:]
    parts = {"intercept": beta[..., 0], "slopes": beta[..., 1:][..., ~flat], "beta": beta}
    parts["flat_slopes"] = beta[..., 1:][..., flat]
    parts = {part: values for part, values in parts.items() if part in model.named_vars}
    options = {"progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}
    with model:
        added = [pm.Deterministic(f"twice_{part}", 2 * model[part]).name for part in parts]
        found = pm.sample_posterior_predictive(tree, var_names=added, **freeze, **options)
        pointwise = pm.compute_log_likelihood(tree, extend_inferencedata=False, **options)
    assert len(parts) > 2 or not reg.problem.flat.any()
    for part, values in parts.items():
        np.testing.assert_allclose(found["posterior_predictive"][f"twice_{part}"], 2 * values)
    np.testing.assert_allclose(pointwise["y"], tree.log_likelihood["y"], rtol=1e-7)


def test_another_likelihood_counts_the_data_once():
    reg = tr.Regression(X, Y, prior=tr.Normal(sd=2), sigma=tr.HalfNormal(3))
    with reg.to_pymc(likelihood=False) as model:
        assert not model.observed_RVs
        pm.StudentT("y", nu=4, mu=model["mu"], sigma=model["sigma"], observed=model["response"])
    beta, sigma = np.array([2.0, 1.0, -0.5, 0.25]), 0.9
    expected = (
        stats.t(4, 2 + X @ beta[1:], sigma).logpdf(Y).sum()
        + stats.norm(0, 2).logpdf(beta[1:]).sum()
        + stats.halfnorm(scale=3).logpdf(sigma)
    )
    logp = model.compile_logp(jacobian=False, mode=INTERPRETED)
    assert logp({"beta": beta, "sigma_log__": np.log(sigma)}) == pytest.approx(expected, rel=1e-9)


def test_a_joint_prior_has_its_density_and_its_draws():
    cov = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.5]])
    beta, stated = np.array([2.0, 1.0, -0.5, 0.25]), {"intercept": tr.Normal(1, 3), "sigma": 1}
    for prior, slopes, variances in [
        (tr.Normal(cov=cov), stats.multivariate_normal(cov=cov), np.diag(cov)),
        (tr.Laplace(2), stats.laplace(0, 2), [8, 8, 8]),
    ]:
        variable = tr.Regression(X, Y, prior=prior, **stated).to_pymc()["beta"]
        expected = stats.norm(1, 3).logpdf(2) + slopes.logpdf(beta[1:]).sum()
        assert pm.logp(variable, beta).eval(mode=INTERPRETED) == pytest.approx(expected)
        squares = (pm.draw(variable, 1000, random_seed=0, mode=INTERPRETED) - [1, 0, 0, 0]) ** 2
        assert (abs(squares.mean(axis=0) - [9, *variances]) < 4.5 * stats.sem(squares)).all()


def test_the_model_can_be_extended_and_given_new_rows():
    model = regression("normal, inverse gamma").to_pymc()
    with model:
        contrast = pm.Deterministic("contrast", model["beta"][1] - model["beta"][2])
        new = {"X": np.ones((2, 4)), "response": np.zeros(2)}
        pm.set_data(new, coords={"obs": ["a", "b"]})
    beta, gap, y = pm.draw([model["beta"], contrast, model["y"]], random_seed=0, mode=INTERPRETED)
    assert gap == beta[1] - beta[2]
    assert y.shape == (2,)


@pytest.mark.parametrize(
    "name", ["normal, learned, not relative", "normal, wide, learned", "laplace, wide, learned"]
)
def test_the_correction_is_the_jacobian_of_the_coordinates(name):
    problem = regression(name).problem
    coordinates = problem.family.module_in("twinreg.models").fast_form.coordinates(problem)

    def parameters(u):
        point = coordinates.point(u)
        return np.column_stack([point.beta, *np.log([*point.scales.values()])])

    steps = 1e-6 * np.delete(np.eye(coordinates.size), 2, axis=0)  # u[2] only chooses a peak.
    gaps = [
        np.linalg.slogdet(parameters(u + steps) - parameters(u - steps)).logabsdet
        - coordinates.point(u).correction
        - u[2] ** 2 / 2
        for u in np.random.default_rng(0).normal(size=(5, coordinates.size))
    ]
    assert np.ptp(gaps) < 1e-5

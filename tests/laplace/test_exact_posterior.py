import mpmath
import numpy as np
import pytest
from laplace_truth import brute_force, correlated, problem_of, z_scores
from numpy.testing import assert_allclose
from scipy import linalg, stats

from twinreg.analytic.bayesian_lasso.two_piece import TwoPiece
from twinreg.analytic.laplace import solve
from twinreg.problem.priors.gaussian import Normal
from twinreg.problem.priors.laplace import Laplace

LINE = np.arange(6.0), np.array([1.1, 2.9, 5.2, 6.8, 9.1, 10.9])
X, Y = correlated(15, 3)
RIGHT_ANGLES = linalg.hadamard(16)[:, 1:3] * [1.0, 0.6] + [0.3, -0.8], correlated(16, 1)[1]
WEIGHTS = np.linspace(0.3, 2, 15)
FORMS = {
    "one column": (X[:, :1], Y, Laplace(0.2), 1.0),
    "orthogonal": (*RIGHT_ANGLES, Laplace([0.2, 0.5]), 0.9),
    "correlated": (X[:, :2], Y, Laplace(0.3), 1.2),
    "relative": (X[:, :2], Y, Laplace(0.3, relative=True, standardize=True), 0.8, True, WEIGHTS),
    "one flat": (X, Y, Laplace([0.3, np.inf, 1.0]), 1.0),
    "no intercept": (X[:, :2], Y, Laplace(0.5), 1.0, None),
    "Normal intercept": (X[:, :2], Y, Laplace(0.5), 1.3, Normal(0.5, 0.3)),
}


def test_a_wide_prior_moves_the_mode_by_its_slope():
    solution = solve(problem_of(*LINE, Laplace(0.5), 1.0), 0)
    assert solution.method == "closed form"
    assert solution.mode({"sigma": 1.0, "scale": 0.5})[1] == pytest.approx(1.862857, abs=5e-7)
    assert solution.log_evidence == pytest.approx(-9.898163, abs=5e-7)
    assert not solution.mcse.any() and not solution.log_evidence_se


def test_a_narrow_prior_zeroes_the_mode_but_not_the_mean():
    solution = solve(problem_of(*LINE, Laplace(0.02), 1.0), 0)
    assert solution.mode({"sigma": 1.0, "scale": 0.02})[1] == 0
    found = solution.coefficients.mean[1], solution.coefficients.sd[1], solution.log_evidence
    assert found == pytest.approx((0.046451, 0.056657, -39.152698), abs=5e-7)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_it_matches_brute_force(form):
    solution, truth = solve(problem_of(*form), 0), brute_force(*form, order=12)
    found = solution.coefficients
    assert solution.chains is None
    assert_allclose(found.mean, truth.mean, atol=1e-9)
    assert_allclose(solution.cov, truth.cov, atol=1e-9)
    assert_allclose(found.sd**2, np.diag(truth.cov), rtol=1e-8)
    assert solution.log_evidence == pytest.approx(truth.log_evidence, abs=1e-9)
    shrunk, levels = solution.reduced.shrunk, [0.001, 0.3, 0.975]
    assert_allclose(found.above_zero()[shrunk], truth.above_zero, atol=1e-9)
    for j in solution.reduced.free:
        row = np.eye(len(found.mean))[j]
        assert_allclose(
            [truth.cdf(row, at) for at in found.quantiles(levels)[:, j]], levels, 0, 1e-9
        )
        assert found.above_zero()[j] == pytest.approx(1 - truth.cdf(row, 0.0), abs=1e-9)
    for j in shrunk:
        assert abs(found.quantiles([1 - found.above_zero()[j]])[0, j]) < 1e-8


def test_a_nearly_collinear_pair_keeps_its_intercept():
    first = X[:, 0] + 3
    columns = np.column_stack([first, first + 1e-11 * X[:, 1]])
    apart = np.column_stack([np.ones(15), first, 1e11 * (columns[:, 1] - first)])
    found = solve(problem_of(columns, Y, Laplace(1e20), 1.0), 0).coefficients
    assert abs(found.mean[0] - np.linalg.lstsq(apart, Y)[0][0]) < 1e-2 * found.sd[0]


@pytest.mark.parametrize("name", ["orthogonal", "correlated"])
def test_predictions_match_brute_force(name):
    form = FORMS[name]
    solution, truth = solve(problem_of(*form), 0), brute_force(*form)
    row, levels = np.array([1.0, 2.0, -1.0]), [0.025, 0.5, 0.975]
    spreads = solution.predict(row[None, 1:], np.array([4.0]))
    for spread, noise in zip(spreads, (0.0, form[3] / 2), strict=True):
        assert_allclose(spread.mean, row @ truth.mean, rtol=1e-6)
        assert_allclose(spread.sd**2, row @ truth.cov @ row + noise**2, rtol=1e-6)
        reached = [truth.cdf(row, at, noise) for at in spread.quantiles(levels)[:, 0]]
        assert_allclose(reached, levels, atol=2e-3)


@pytest.mark.parametrize("name", ["orthogonal", "correlated", "one flat"])
def test_draws_are_independent_and_follow_the_posterior(name):
    solution = solve(problem_of(*FORMS[name]), 0)
    beta = solution.draw(4, 2500, 1).beta
    moved = beta - solution.coefficients.mean
    assert np.abs(z_scores(moved[..., None] * moved[..., None, :], solution.cov)).max() < 4.5
    assert np.abs(z_scores(moved[:, 1:] * moved[:, :-1], 0)).max() < 4.5
    for level in (0.05, 0.5, 0.9):
        assert np.abs(z_scores(beta < solution.coefficients.quantiles([level]), level)).max() < 4.5


@pytest.mark.parametrize(
    ("centre", "width"),
    [(0.3, 1), (40, 7), (50, 7), (-1e6, 1e3), (3e7, 1e4), (1e12, 1e9), (1e-9, 1e-10), (-1e5, 2)],
)
def test_one_coefficient_keeps_its_digits_far_into_the_tails(centre, width):
    piece = TwoPiece(np.array([centre], float), np.array([width], float))
    with mpmath.workdps(120):
        m, s = mpmath.mpf(centre), mpmath.mpf(width)

        def mass(tilt, beyond=0):
            """∫ of the density times exp(tilt·x), above `beyond` and below −`beyond`."""
            peaks = [(sign * (m + tilt * s**2) - s**2) / s for sign in (1, -1)]
            return [
                mpmath.exp((c**2 - (m / s) ** 2) / 2) * mpmath.ncdf(c - beyond / s) for c in peaks
            ]

        def log_total(tilt):
            return mpmath.log(sum(mass(tilt)) * s * mpmath.sqrt(mpmath.pi / 2))

        log_mass, mean, variance = map(float, mpmath.diffs(log_total, 0, 2))
        for level in (1e-9, 0.4, 0.999):
            at = piece.quantile(np.array([level]))[0]
            above, below = (part / sum(mass(0)) for part in mass(0, abs(mpmath.mpf(at))))
            assert float(below if at < 0 else 1 - above) == pytest.approx(level, rel=1e-8)
    assert piece.log_mass[0] == pytest.approx(log_mass, rel=1e-12)
    assert abs(piece.mean[0] - mean) < 1e-9 * variance**0.5
    assert piece.variance[0] == pytest.approx(variance, rel=1e-9)


@pytest.mark.parametrize("correlation", [0.7, 0.9999])
def test_a_pair_far_from_the_kinks_is_a_shifted_gaussian(correlation):
    X, y = correlated(30, 2, correlation)
    y = y + X @ [1e6, -2e6]
    solution = solve(problem_of(X, y, Laplace(0.01), 1.0, None), 0)
    cov = np.linalg.inv(X.T @ X)
    sd, mean = np.sqrt(np.diag(cov)), np.linalg.lstsq(X, y)[0] - cov @ [100, -100]
    assert solution.method == "quadrature"
    assert_allclose(solution.coefficients.mean, mean, rtol=1e-11)
    assert_allclose(solution.cov, cov, rtol=1e-8)
    assert_allclose(
        solution.coefficients.quantiles([0.01])[0], stats.norm.ppf(0.01, mean, sd), 1e-11
    )


def test_a_pair_that_the_data_cannot_move_keeps_its_prior():
    found = solve(problem_of(X[:, :2], Y, Laplace([1e-12, 1e-13]), 1.0), 0).coefficients
    assert_allclose(found.sd[1:], np.sqrt(2) * np.array([1e-12, 1e-13]), rtol=1e-9)
    assert_allclose(
        found.quantiles([0.01])[0, 1:], stats.laplace.ppf(0.01, 0, [1e-12, 1e-13]), 1e-8
    )


@pytest.mark.parametrize("name", ["orthogonal", "correlated"])
def test_units_change_nothing(name):
    X, y, prior, sigma = FORMS[name]
    units = np.array([1e-12, 1e12])
    one = solve(problem_of(X, y, prior, sigma), 0).coefficients
    scaled = Laplace(np.array(prior.scale) * 1e9 / units)
    other = solve(problem_of(X * units, y * 1e9, scaled, sigma * 1e9), 0).coefficients
    assert_allclose(other.quantiles([0.1]) * np.r_[1, units] / 1e9, one.quantiles([0.1]), 1e-9)


def test_many_orthogonal_columns_and_an_empty_one_are_exact():
    X = np.column_stack([linalg.hadamard(256)[:, 1:200], np.zeros(256)])
    y = np.random.default_rng(0).standard_normal(256) + X[:, 0]
    solution = solve(problem_of(X, y, Laplace(0.1), 1.0), 0)
    alone = solve(problem_of(X[:, 7], y, Laplace(0.1), 1.0), 0).coefficients
    assert solution.method == "closed form"
    assert_allclose(solution.coefficients.quantiles([0.9])[0, [0, 8]], alone.quantiles([0.9])[0])
    assert solution.coefficients.sd[-1] == pytest.approx(0.1 * np.sqrt(2), rel=1e-12)

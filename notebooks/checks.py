"""The checks of the exercises. Each tries a student's function on data that it has not seen."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import twinreg as tr

type Answer = Callable[..., Any]

CHECKS: dict[str, Callable[[Answer], None]] = {}


class WrongAnswer(Exception):
    """Its message is a hint."""


def check(number: str, answer: Answer) -> None:
    """Print whether a function answers an exercise, and a hint if it does not."""
    if number not in CHECKS:
        raise ValueError(f"There is no exercise {number!r}. They are {', '.join(CHECKS)}.")
    try:
        CHECKS[number](answer)
    except WrongAnswer as hint:
        print(f"Exercise {number}: not yet. {hint}")
    else:
        print(f"Exercise {number}: correct.")


def exercise(number: str) -> Callable[[Callable[[Answer], None]], None]:
    return lambda function: CHECKS.update({number: function})


def given(found: Any) -> Any:
    if found is None or found is ...:
        raise WrongAnswer("The function returns nothing.")
    return found


def expect(found: Any, wanted: Any, hint: str, rtol: float = 1e-6) -> None:
    found, wanted = np.asarray(given(found), float), np.asarray(wanted, float)
    if found.shape != wanted.shape:
        raise WrongAnswer(
            f"The result has the shape {found.shape}, and should have {wanted.shape}."
        )
    if not np.allclose(found, wanted, rtol=rtol, atol=1e-9):
        raise WrongAnswer(hint)


def problem(n: int = 14) -> tuple[np.ndarray, np.ndarray]:
    """A design of three correlated columns of unequal size, and a response."""
    rng = np.random.default_rng(0)
    H = rng.normal(0.4, 1, (n, 3)) @ [[1, 0.8, 0], [0, 2, 0.3], [0, 0, 0.5]]
    return H, H @ [0.7, -1.3, 0.2] + rng.normal(0, 0.7, n)


def solved(H: Any, y: Any, prior: Any, sigma: float) -> tr.Posterior:
    return tr.Regression(H, y, prior=prior, sigma=sigma, intercept=None).solve()


def sensitivities(H: np.ndarray, lam: float) -> list[float]:
    """How far each fitted value moves when its own response moves by one."""
    fits = [tr.ridge(H, unit, lam=lam, intercept=False) for unit in np.eye(len(H))]
    return [row @ fit.coef.values for row, fit in zip(H, fits, strict=True)]


@exercise("1.1")
def _(leverages: Answer) -> None:
    H, _ = problem()
    expect(leverages(H), sensitivities(H, 0), "They should add up to the number of columns.")


@exercise("1.2")
def _(noise_variance: Answer) -> None:
    for H, y in (problem(6), problem(14)):
        total = tr.least_squares(H, y, intercept=False).rss
        hint = "In how many dimensions is the residual free to lie?"
        expect(noise_variance(H, y), total / (len(y) - np.linalg.matrix_rank(H)), hint)


@exercise("1.3")
def _(bumps: Answer) -> None:
    points, centres = problem()[0][:, :2], np.array([[0, 0], [1, -1], [0.5, 2]])
    hint = "One width away from its centre, a bump has the height exp(−1/2)."
    expect(bumps(points, centres, 0.8), tr.GaussianBasis(centres, 0.8)(points), hint)


@exercise("2.1")
def _(degrees_of_freedom: Answer) -> None:
    H, _ = problem()
    for lam in (0.0, 2.3, 40.0):
        hint = "Each direction counts for the share of it that ridge keeps."
        expect(degrees_of_freedom(H, lam), sum(sensitivities(H, lam)), hint)


@exercise("2.2")
def _(average_error: Answer) -> None:
    H, _ = problem()
    for lam in (0.4, 9.0):
        # The error is quadratic in β, so any few points with the right covariance average it.
        errors = [tr.risk(H, beta, 0.7, lam).mse for beta in np.sqrt(3 * 0.3) * np.eye(3)]
        hint = "Only the bias depends on β. What is the average of (vᵀβ)²?"
        expect(average_error(H, 0.7, 0.3, lam), np.mean(errors), hint)


@exercise("2.3")
def _(unit_free_ridge: Answer) -> None:
    H, y = problem()
    wanted = tr.ridge(H, y, lam=6, intercept=False, standardize=True).coef
    expect(unit_free_ridge(H, y, 6.0), wanted, "Are the coefficients back in the columns' units?")


@exercise("3.1")
def _(prior_sd: Answer) -> None:
    for lam, sigma in ((7.0, 0.6), (0.3, 2.0)):
        hint = "α is a variance, and λ depends on the noise as well."
        expect(prior_sd(lam, sigma), tr.L2(lam).prior(sigma).sd, hint)


@exercise("3.2")
def _(ridge_towards: Answer) -> None:
    (H, y), mu = problem(), np.array([1.5, -0.4, 2.0])
    wanted = solved(H, y, tr.Normal(mean=mu, var=1 / 5), 1).mean
    expect(ridge_towards(H, y, 5.0, mu), wanted, "As λ grows, the result should tend to μ.")


@exercise("3.3")
def _(with_prior_rows: Answer) -> None:
    H, y = problem()
    more_H, more_y = given(with_prior_rows(H, y, 0.7, 0.2))
    expect(len(more_y), len(y) + 3, "Add one row for each coefficient.")
    wanted = solved(H, y, tr.Normal(var=0.2), 0.7).mean
    expect(np.linalg.lstsq(more_H, more_y)[0], wanted, "A new row's residual gets squared.")


@exercise("4.1")
def _(first_lambda: Answer) -> None:
    H, y = problem()
    for response in (y, -y):
        wanted = tr.lasso(H, response, budget=1e-9, intercept=False).lam
        expect(first_lambda(H, response), wanted, "Find the strongest pull at β = 0, either way.")


@exercise("4.2")
def _(is_lasso: Answer) -> None:
    H, y = problem()
    best = tr.lasso(H, y, lam=9, intercept=False).coef.values
    free = tr.least_squares(H, y, intercept=False).coef.values
    # The pulls have the size λ, and the sign that is opposite to their coefficients'.
    outwards = free + np.linalg.solve(H.T @ H, np.sign(free)) * 0.01 / 2
    for lam, beta, wanted, hint in (
        (9.0, best, True, "It rejects the lasso's own solution."),
        (9.0, 1.05 * best, False, "A nonzero coefficient needs a pull of exactly λ."),
        (9.0, np.zeros(3), False, "A zero needs a pull of at most λ."),
        (0.01, outwards, False, "The sign of the pull matters."),
    ):
        expect(is_lasso(H, y, lam, beta), wanted, hint)


@exercise("4.3")
def _(laplace_mean: Answer) -> None:
    for z, b in ((0.8, 0.6), (-2.0, 0.3), (10.0, 1.5)):
        wanted = solved([1.0], [z], tr.Laplace(b), 1).mean.item()
        hint = f"It is wrong at z = {z} and b = {b}. Does the grid cover the posterior?"
        expect(laplace_mean(z, b), wanted, hint, rtol=2e-3)


@exercise("5.1")
def _(probabilities: Answer) -> None:
    wanted = np.array([0.2, 0.7, 0.1])
    expect(probabilities(np.log(wanted) + 3), wanted, "They are proportional to the evidence.")
    with np.errstate(all="ignore"):
        found = probabilities(np.log(wanted) - 5000)
    expect(found, wanted, "It fails for log evidences near −5,000, whose exponentials round to 0.")


@exercise("5.2")
def _(best_sd: Answer) -> None:
    H, y = problem()
    wanted = solved(H, 3 * y, tr.Normal(sd="evidence"), 2).scale.mean()
    expect(best_sd(H, 3 * y, 2.0), wanted, "Return the sd, and not α, to within 2%.", rtol=0.02)


@exercise("5.3")
def _(difference_se: Answer) -> None:
    H, y = problem(200)
    fits = {k: solved(H[:, :k], y, tr.Normal(sd=1), 0.7) for k in (2, 3)}
    scores = [fit.loo().elpd_i.values for fit in fits.values()]
    hint = "Both models scored the same points, so subtract first. The elpd is a sum, not a mean."
    expect(difference_se(*scores), tr.compare(fits)["dse"].max(), hint, rtol=0.01)


@exercise("6.1")
def _(elastic_mode: Answer) -> None:
    for z in (-3.0, 0.4, 1.1):
        wanted = tr.elastic_net([1.0], [z], lam1=1.4, lam2=0.6, intercept=False).coef.item()
        expect(elastic_mode(z, 1.4, 0.6), wanted, "Threshold as the lasso does, and then shrink.")


@exercise("6.2")
def _(pooled: Answer) -> None:
    y = problem()[1]
    for count in (2, 14):
        wanted = solved(np.ones(count), y[:count], tr.Normal(0.9, sd=0.4), 1.5).mean.item()
        hint = "The population's mean counts as σ²/τ² further rows."
        expect(pooled(y[:count], 0.9, 1.5, 0.4), wanted, hint)


def colony() -> pd.DataFrame:
    """Simulated birds, with the columns of the penguins."""
    rng = np.random.default_rng(0)
    birds = pd.DataFrame({"species": ["Adelie", "Chinstrap", "Gentoo"] * 20})
    birds["sex"], birds["flipper"] = ["female", "male"] * 30, rng.normal(size=60)
    birds["mass"] = 4 + 0.2 * birds["flipper"] + rng.normal(0, 0.3, 60)
    return birds.set_axis(range(100, 160))


@exercise("7.1")
def _(wider_gap: Answer) -> None:
    post = tr.Regression("mass ~ flipper + species * sex", colony()).solve()
    contrast = {"species[T.Gentoo]:sex[T.male]": 1, "species[T.Chinstrap]:sex[T.male]": -1}
    wanted = post.combine(contrast).probability(above=0).item()
    found = given(wider_gap(post))
    expect(abs(found - wanted) < 0.03, True, "Compare the Gentoos' gap with the Chinstraps'.")


@exercise("7.2")
def _(most_surprising: Answer) -> None:
    birds, slips = colony(), [107, 131, 152]
    birds.loc[slips, "mass"] *= [2.2, 0.1, 2.2]
    found = given(most_surprising(tr.Regression("mass ~ flipper", birds).solve(), 3))
    expect(sorted(found), slips, "Give the labels of the rows with the lowest scores.")


@exercise("8.1")
def _(independent_rows: Answer) -> None:
    for subjects, each, sigma, tau in ((6, 4, 0.7, 1.3), (3, 9, 2.0, 0.5)):
        cov = np.kron(np.eye(subjects), tau**2 + sigma**2 * np.eye(each))
        hint = "Find the variance of the mean of all the rows. Only σ² is divided by their number."
        expect(independent_rows(subjects, each, sigma, tau), cov[0, 0] / cov.mean(), hint)


@exercise("8.2")
def _(share_slowed: Answer) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"Subject": np.arange(12).repeat(5), "Days": np.tile(np.arange(5), 12)})
    table["Reaction"] = rng.normal(3, 4, 12).repeat(5) * table["Days"] + rng.normal(250, 3, 60)
    post = tr.Regression("Reaction ~ Days + (0 + Days | Subject)", table).solve()
    spread = post.hyperparameters().loc["sd(Days | Subject)", "median"]
    wanted = stats.norm.sf(0, post.mean.sel(coef="Days"), spread)
    hint = "Use the spread of the subjects' slopes, and not the uncertainty of their average."
    expect(share_slowed(post), wanted, hint, rtol=0.005)


@exercise("9.1")
def _(streamed_ridge: Answer) -> None:
    H, y = problem()
    pieces = ((H[rows], y[rows]) for rows in (slice(2), slice(2, 9), slice(9, None)))
    wanted = tr.ridge(H, y, lam=4, intercept=False).coef
    expect(streamed_ridge(pieces, 4.0), wanted, "The penalty is added once, not for each piece.")


@exercise("9.2")
def _(merge: Answer) -> None:
    def summary(x: np.ndarray) -> tuple[int, float, float]:
        return len(x), x.mean(), len(x) * x.var()

    for shift, hint in (
        (0, "The gap between the two means adds to the sum of squares."),
        (1e9, "It loses its digits near 10⁹. Square only differences."),
    ):
        x = problem()[1] + shift
        expect(merge(summary(x[:4]), summary(x[4:])), summary(x), hint, rtol=1e-5)

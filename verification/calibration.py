"""Simulation-based calibration: `python -m verification.calibration`.

Draw the parameters from the prior, simulate a response, and solve. If the posterior is right, the
truth's rank among its draws is uniform, and each 95% interval holds the truth 95% of the time.

A flat coefficient, and Jeffreys' σ beside a relative prior, have no draws. But the posterior then
moves with the origin and the units of y, so any fixed value gives uniform ranks too.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import twinreg as tr
from twinreg.analytic import solve
from twinreg.common.progress import progress
from twinreg.common.types import Array
from twinreg.problem.problem import Problem

DRAWS = 100
TAILS = (0.025, 0.975)
FLAT, JEFFREYS = tr.Flat(), tr.Jeffreys()

type Fault = Callable[[Problem], Problem]


@dataclass(frozen=True)
class Family:
    """A model, and the shape of its weighted, correlated design."""

    rows: int
    columns: int
    prior: Any
    sigma: Any = JEFFREYS
    intercept: Any = FLAT


FAMILIES = {
    "flat": Family(8, 3, FLAT),
    "Normal, σ known": Family(8, 3, tr.Normal(0.5, 0.7), 1.5, tr.Normal(1, 2)),
    "Normal-inverse-gamma": Family(
        8, 3, tr.Normal(0.5, 0.7, relative=True), tr.SqrtInverseGamma(3, 2)
    ),
    "Normal, σ unknown": Family(8, 3, tr.Normal(0.5, 0.7), tr.HalfCauchy(1)),
    "Normal, σ unknown, wide": Family(8, 20, tr.Normal(sd=0.3), tr.Exponential(1)),
    "Normal.learned()": Family(15, 4, tr.Normal.learned()),
    "Normal.learned(), wide": Family(8, 20, tr.Normal.learned()),
    "Normal, absolute learned scale": Family(
        15, 4, tr.Normal(sd=tr.HalfNormal(1)), tr.HalfStudentT(4, 1)
    ),
    "Laplace, exact": Family(8, 2, tr.Laplace(0.4), 1.5),
    "Laplace, σ unknown": Family(15, 4, tr.Laplace(0.4), tr.HalfNormal(1)),
    "Laplace.learned()": Family(15, 4, tr.Laplace.learned()),
    "Laplace, learned scale, wide": Family(
        8, 12, tr.Laplace(tr.HalfNormal(0.5), relative=True), tr.SqrtInverseGamma(3, 2)
    ),
    "elastic net, learned scale": Family(
        10, 4, tr.ElasticNet(tr.HalfNormal(1), 0.7, relative=True, standardize=True)
    ),
    "elastic net, wide": Family(8, 12, tr.ElasticNet(0.5, 0.4), tr.SqrtInverseGamma(3, 2)),
    "horseshoe, learned scale": Family(
        15, 4, tr.Horseshoe(tr.HalfCauchy(0.3), 2, relative=True), tr.HalfNormal(1)
    ),
    "horseshoe, wide": Family(
        8, 12, tr.Horseshoe(tr.HalfNormal(0.2), 3, standardize=True), tr.SqrtInverseGamma(3, 2)
    ),
}


def lose_a_degree_of_freedom(problem: Problem) -> Problem:
    return replace(problem, stats=replace(problem.stats, n=problem.stats.n - 1))


def double_the_scale(problem: Problem) -> Problem:
    return problem.given(scale=2 * problem.scale.typical)


PLANTED: dict[str, tuple[str, Fault]] = {
    "a lost degree of freedom": ("flat", lose_a_degree_of_freedom),
    "a factor of 2 in the Laplace scale": ("Laplace, exact", double_the_scale),
}


def _value(stated: Any, rng: np.random.Generator) -> float:
    if not isinstance(stated, tr.ScalePrior):
        return stated
    return stated.draw(rng, None) if stated.proper else 2.0


def _truth(family: Family, X: Array, w: Array, rng: np.random.Generator) -> tuple[Any, ...]:
    """The coefficients, σ and τ, from the documented meaning of the priors."""
    prior, sigma, p = family.prior, _value(family.sigma, rng), family.columns
    intercept = family.intercept
    level = rng.normal(intercept.mean, intercept.sd) if isinstance(intercept, tr.Normal) else 3.0
    if prior == FLAT:
        return np.append(level, np.ones(p)), sigma, 1.0
    scale = _value(prior.sd if isinstance(prior, tr.Normal) else prior.scale, rng)
    noise = sigma if prior.relative else 1.0
    spreads = np.sqrt(w @ (X - np.average(X, 0, w)) ** 2 / len(X)) if prior.standardize else 1.0
    width = scale * noise / spreads
    match prior:
        case tr.Normal():
            slopes = rng.normal(prior.mean, width, p)
        case tr.Laplace():
            slopes = rng.laplace(0, width, p)
        case tr.ElasticNet():  # |β| is N(−s²/b, s²), cut at 0.
            sd = prior.sd * noise / spreads
            sizes = stats.truncnorm(sd / width, np.inf, -(sd**2) / width, sd).rvs(p, rng)
            slopes = rng.choice([-1, 1], p) * sizes
        case tr.Horseshoe():
            unbounded, slab = width * np.abs(rng.standard_cauchy(p)), prior.slab / spreads
            slopes = rng.normal(0, slab * unbounded / np.hypot(slab, unbounded))
    return np.append(level, slopes), sigma, scale


def replicate(family: Family, seed: int, fault: Fault | None) -> dict[tuple[str, str], float]:
    """One simulation's ranks, spread over (0, 1), and whether its intervals cover."""
    rng, n = np.random.default_rng(seed), family.rows
    X = rng.normal(size=(n + 1, family.columns)) + rng.normal(size=(n + 1, 1)) + 1
    w = rng.uniform(0.3, 3, n + 1)
    beta, sigma, scale = _truth(family, X[:n], w[:n], rng)
    y = beta[0] + X @ beta[1:] + sigma * rng.normal(size=n + 1) / np.sqrt(w)
    priors = {"prior": family.prior, "sigma": family.sigma, "intercept": family.intercept}
    problem = tr.Regression(X[:n], y[:n], weights=w[:n], **priors).problem
    solution = solve(fault(problem) if fault else problem, seed)

    # The truth comes first. The misfit shows errors in the joint distribution.
    draws = solution.draw(1, DRAWS, int(rng.integers(1 << 62)))
    betas, sigmas = np.vstack([beta, draws.beta[0]]), np.append(sigma, draws.sigma)
    misfit = (y[:n] - betas[:, :1] - betas[:, 1:] @ X[:n].T) ** 2 @ w[:n] / sigmas**2
    ranked = {"intercept": betas[:, 0], "slope": betas[:, 1], "misfit": misfit}
    intervals = {
        "slope": (beta[1], solution.coefficients.quantiles(TAILS)[:, 1]),
        "new y": (y[n], solution.predict(X[n:], w[n:])[1].quantiles(TAILS)[:, 0]),
    }
    if not problem.sigma.known:
        ranked["σ"] = sigmas
    if not problem.scale.known:
        ranked["scale"] = np.append(scale, draws.scales["scale"])
    if problem.family.proper:  # The others barely notice a prior of the wrong width.
        sizes = np.abs(betas[:, 1:] - problem.prior_mean[1:]).sum(axis=1)
        ranked["size"] = sizes / sigmas if problem.slopes.relative else sizes
    return {
        ("rank", name): (np.sum(values < values[0]) + rng.random()) / len(values)
        for name, values in ranked.items()
    } | {("covers", name): float(low < at < high) for name, (at, (low, high)) in intervals.items()}


def uniformity(ranks: Array) -> float:
    """The p-value of Neyman's smooth test, which sees shift, width, skew and tails."""
    orders = np.arange(1, 5)[:, None]
    means = special.eval_legendre(orders, 2 * ranks - 1).mean(axis=1)
    return float(stats.chi2.sf(len(ranks) * (2 * orders.ravel() + 1) @ means**2, len(orders)))


def calibrate(family: Family, replications: int, fault: Fault | None = None) -> dict[str, float]:
    """Each interval's coverage, and Bonferroni-corrected p-values of ranks and coverage."""
    runs = []
    with progress("Simulating", replications) as advance:
        for seed in range(replications):
            runs.append(replicate(family, seed, fault))
            advance(1)
    table = pd.DataFrame(runs, columns=pd.MultiIndex.from_tuples(runs[0]))
    p_values = table["rank"].apply(lambda ranks: uniformity(ranks.to_numpy()))
    of_ranks = p_values.drop("size", errors="ignore")
    of_cover = [stats.binomtest(int(k), replications, 0.95).pvalue for k in table["covers"].sum()]
    return table["covers"].mean().to_dict() | {
        "p of ranks": min(1.0, min(of_ranks) * len(of_ranks)),
        "p of size": p_values.get("size", np.nan),
        "p of coverage": min(1.0, min(of_cover) * len(of_cover)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*FAMILIES, *PLANTED])
    parser.add_argument("--replications", type=int, default=2000)
    options = parser.parse_args()
    for name in options.names or [*FAMILIES, *PLANTED]:
        family, fault = PLANTED.get(name, (name, None))
        found = calibrate(FAMILIES[family], options.replications, fault)
        print(
            f"{name}:", ", ".join(f"{key} {value:.3g}" for key, value in found.items()), flush=True
        )


if __name__ == "__main__":
    main()

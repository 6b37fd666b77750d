"""The twin check's false alarms and power, on sets of exact draws.

Run `python -m verification.twin_check`. Each set is 4 chains of 1,000 draws.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, stats

import twinreg as tr
from twinreg.common.progress import progress
from twinreg.common.types import Array
from twinreg.workflow.twin_check.agreement import agree_on_array
from twinreg.workflow.twin_check.statistics import Analytic

CHAINS, DRAWS = 4, 1000
# Each fault is planted in one set out of this many.
FAULT_EVERY = 10


@dataclass(frozen=True)
class Scenario:
    """A posterior with exact draws.

    Attributes:
        share: of all the sets.
        autocorrelation: between one draw and the next, for a Gaussian posterior only.
    """

    name: str
    share: float
    rows: int
    columns: int
    prior: tr.Flat | tr.Normal | tr.Laplace
    sigma: float | tr.Jeffreys = tr.Jeffreys()  # noqa: RUF009
    autocorrelation: float = 0.0

    def posterior(self) -> tr.Posterior:
        rng = np.random.default_rng(0)
        X = rng.normal(size=(self.rows, self.columns)) + rng.normal(size=(self.rows, 1)) + 1
        y = X[:, 0] + rng.normal(size=self.rows)
        return tr.Regression(X, y, prior=self.prior, sigma=self.sigma).solve()

    def draw(self, analytic: Analytic, seed: int) -> Array:
        chains = analytic.stack(analytic.solution.draw(CHAINS, DRAWS, seed))
        if not self.autocorrelation:
            return chains
        # An autoregression that starts from an exact draw keeps the Gaussian posterior exactly.
        mean = analytic.solution.coefficients.mean
        shocks = chains - mean
        shocks[:, 1:] *= np.sqrt(1 - self.autocorrelation**2)
        return mean + signal.lfilter([1.0], [1.0, -self.autocorrelation], shocks, axis=1)


SCENARIOS = (
    Scenario("default prior", 0.2, 100, 4, tr.Normal.weak()),
    Scenario("Student t, 9 degrees of freedom", 0.15, 13, 3, tr.Flat()),
    Scenario("Student t, 3 degrees of freedom", 0.15, 6, 2, tr.Flat()),
    Scenario("learned scale", 0.15, 40, 4, tr.Normal.learned()),
    Scenario("Laplace, at the kink", 0.15, 20, 2, tr.Laplace(0.05), sigma=1.0),
    Scenario("autocorrelated draws", 0.15, 100, 4, tr.Normal(sd=1), sigma=1.0, autocorrelation=0.6),
    Scenario("30 columns", 0.05, 100, 30, tr.Normal.weak()),
)


def shifted(beta: Array, rng: np.random.Generator) -> None:
    """One coefficient moves by a quarter of its sd."""
    j = rng.integers(beta.shape[-1])
    beta[..., j] += 0.25 * beta[..., j].std()


def widened(beta: Array, rng: np.random.Generator) -> None:
    """Every coefficient is 20% too wide."""
    beta += 0.2 * (beta - np.median(beta, axis=(0, 1)))


def decorrelated(beta: Array, rng: np.random.Generator) -> None:
    """Each coefficient keeps its own chain, but starts it at another place."""
    for j, start in enumerate(rng.choice(beta.shape[1], beta.shape[2], replace=False)):
        beta[..., j] = np.roll(beta[..., j], start, axis=1)


FAULTS: tuple[Callable[[Array, np.random.Generator], None], ...] = (shifted, widened, decorrelated)


def measure(sets: int) -> pd.DataFrame:
    """By scenario: how many exact sets raise an alarm, and how many faulty ones are caught."""
    rows, rng = {}, np.random.default_rng(0)
    with progress("Checking", sets) as advance:
        for scenario in SCENARIOS:
            post = scenario.posterior()
            analytic = Analytic(post.problem, post.solution, post.problem.unknown_scales)
            row = dict.fromkeys(["sets", "false alarms", "faulty sets"], 0)
            row |= {fault.__name__: 0 for fault in FAULTS}
            for seed in range(round(sets * scenario.share)):
                chains = scenario.draw(analytic, seed)
                row["sets"] += 1
                row["false alarms"] += not agree_on_array(analytic, chains).ok
                if seed % FAULT_EVERY == 0:
                    row["faulty sets"] += 1
                    for fault in FAULTS:
                        faulty = chains.copy()
                        fault(faulty[..., : len(post.problem.coef_names)], rng)
                        row[fault.__name__] += not agree_on_array(analytic, faulty).ok
                advance(1)
            rows[scenario.name] = row
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=20_000)
    table = measure(parser.parse_args().sets)
    total = table.loc["all"] = table.sum()
    interval = stats.binomtest(total["false alarms"], total["sets"]).proportion_ci()
    print(table.to_string())
    print(f"False alarms in 1,000: {1000 * interval.low:.2f} to {1000 * interval.high:.2f} (95%).")


if __name__ == "__main__":
    main()

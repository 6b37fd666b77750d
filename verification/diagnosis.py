"""How often the checks are right: `python -m verification.diagnosis`.

On data that follow the model, it counts the fits with any bad verdict. With a planted fault, it
counts those that the fault's own check flags, and those whose suggested fit has no bad verdict.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import twinreg as tr
from verification.multilevel import autoregression


class Case(NamedTuple):
    """y is the line in x, z and arm, plus `noise`. `check` is the one that should fail, if any."""

    rows: int
    noise: Callable[[pd.DataFrame, np.random.Generator], Any]
    formula: str = "y ~ x + z + arm"
    options: dict[str, Any] | None = None
    check: str | None = None


def table(case: Case, seed: int) -> pd.DataFrame:
    """`time`, `subject`, `pair` and `site` are there to be searched, used or not."""
    rng, n = np.random.default_rng([seed, case.rows]), case.rows
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.normal(size=n),
            "arm": rng.permutation(np.where(np.arange(n) % 4, "control", "treated")),
            "time": np.arange(n),
            "subject": [f"s{k}" for k in rng.permutation(n) // 6],
            "pair": rng.permutation(n) // 2,
            "site": rng.choice(list("abcdefgh"), n),
        }
    )
    noise = case.noise(data, rng)
    return data.assign(y=3 + data.x - data.z / 2 + (data.arm == "treated") + noise)


def normal(data: pd.DataFrame, rng: np.random.Generator) -> Any:
    return rng.normal(size=len(data))


def plus(extra: Callable[[pd.DataFrame], Any]) -> Callable[..., Any]:
    return lambda data, rng: normal(data, rng) + extra(data)


def times(factor: Callable[[pd.DataFrame], Any]) -> Callable[..., Any]:
    return lambda data, rng: normal(data, rng) * factor(data)


def shared(column: str, slope: str | None = None) -> Callable[..., Any]:
    def noise(data: pd.DataFrame, rng: np.random.Generator) -> Any:
        a, b = rng.normal(size=(2, len(data)))[:, pd.factorize(data[column])[0]]
        return normal(data, rng) + a + (0 if slope is None else b * data[slope])

    return noise


def serial(rho: float) -> Callable[..., Any]:
    return lambda data, rng: autoregression(len(data), rho, rng)


def masked(data: pd.DataFrame, rng: np.random.Generator) -> Any:
    """Six rows far out in x, where y does not follow."""
    far = data.index < 6
    data.loc[rng.permutation(far), "x"] = rng.normal(9, 0.1, 6)
    return normal(data, rng) - 12 * (data.x > 8)


by_arm = times(lambda data: np.where(data.arm == "treated", 2.5, 1))
GOOD = {
    "20 rows": Case(20, normal),
    "50 rows": Case(50, normal),
    "200 rows": Case(200, normal),
    "6,000 rows": Case(6000, normal),
    "interactions, 80 rows": Case(80, normal, "y ~ x * arm + z + site"),
    "known σ, 30 rows": Case(30, normal, options={"sigma": 1}),
    "group effects, 20 levels of 6": Case(
        120, shared("subject"), "y ~ x + z + arm + (1 | subject)"
    ),
    "group effects, 50 pairs": Case(100, shared("pair"), "y ~ x + z + arm + (1 | pair)"),
    "a smooth, 150 rows": Case(150, plus(lambda d: np.sin(2 * d.x)), "y ~ s(x) + z + arm"),
    "AR1, 100 rows": Case(100, serial(0.7), "y ~ x + z + arm + time", {"noise": tr.AR1("time")}),
    "SigmaBy, 100 rows": Case(100, by_arm, options={"noise": tr.SigmaBy("arm")}),
}
FAULTS = {
    "a curve": Case(200, plus(lambda d: 0.7 * d.x**2), check="shape"),
    "a curve in time": Case(
        200, plus(lambda d: 2 * np.sin(d.time / 25)), "y ~ x + z + arm + time", check="shape"
    ),
    "an interaction": Case(200, plus(lambda d: d.x * d.z), check="shape"),
    "autocorrelation": Case(200, serial(0.6), "y ~ x + z + arm + time", check="autocorrelation"),
    "clusters": Case(180, shared("subject"), check="clustering"),
    "slopes by subject": Case(
        180, shared("subject", "x"), "y ~ x + z + arm + (1 | subject)", check="clustering"
    ),
    "spread by arm": Case(200, by_arm, check="spread"),
    "spread along x": Case(200, times(lambda d: np.exp(d.x / 2)), check="spread"),
    "σ given too small": Case(30, times(lambda d: 2), options={"sigma": 1}, check="known_sigma"),
    "rows that mask each other": Case(100, masked, check="influence"),
}


def faults(post: tr.Posterior) -> pd.Series:
    """The remedy of each check whose verdict is bad."""
    verdicts = post.diagnose()
    return verdicts.remedy[verdicts.verdict == "bad"]


def run(case: Case, seed: int) -> tuple[pd.Series, pd.Series | None]:
    """The faults of the fit, and those of the fit that the planted fault's check suggests."""
    data = table(case, seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "χ²")
        post = tr.Regression(case.formula, data, **case.options or {}).solve()
    if case.check not in (found := faults(post)):
        return found, None
    names = {"tr": tr, "np": np, "pd": pd, "data": data, "post": post}
    return found, faults(eval(found[case.check], names).solve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--good", type=int, default=1000, help="runs of each good case")
    parser.add_argument("--faulty", type=int, default=200, help="runs of each fault")
    parser.add_argument("--only", default="", help="a part of the cases' names")
    given = parser.parse_args()
    for name, case in (GOOD | FAULTS).items():
        count = given.faulty if case.check else given.good
        if given.only not in name or not count:
            continue
        runs = [run(case, seed) for seed in range(count)]
        if case.check is None:
            causes = Counter(key for found, _ in runs for key in found.index)
            print(
                f"{name}: bad in {np.mean([len(x) > 0 for x, _ in runs]):.1%}",
                dict(causes),
                flush=True,
            )
            continue
        after = [mended for _, mended in runs if mended is not None]
        others = Counter(key for found, _ in runs for key in found.index if key != case.check)
        quiet = sum(x.empty for x in after) / max(len(after), 1)
        print(
            f"{name}: flagged in {len(after) / count:.0%}, then quiet in {quiet:.0%}",
            dict(others),
            flush=True,
        )


if __name__ == "__main__":
    main()

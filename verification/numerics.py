"""Hard problems against 150-digit algebra: `python -m verification.numerics`.

An error is in posterior sds for a mean, relative for an sd, and absolute for a log density.
"""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import twinreg as tr
from twinreg.analytic import solve
from twinreg.analytic.marginals import PointMass
from twinreg.common.types import Array
from twinreg.problem.formulate import formulate
from verification.exact import Exact

PRIORS: dict[str, dict[str, Any]] = {
    "flat": {"prior": tr.Flat()},
    "weak": {"prior": tr.Normal.weak()},
    "learned": {"prior": tr.Normal.learned()},
    "fixed": {"prior": tr.Normal(sd=1), "sigma": tr.HalfNormal(1)},
    "known σ": {"prior": tr.Normal(0.5, 1), "sigma": 1.0, "intercept": tr.Normal(1, 2)},
    "relative": {"prior": tr.Normal(sd=3, relative=True), "intercept": None},
    "two unknowns": {"prior": tr.Normal(sd=tr.HalfNormal(1)), "sigma": tr.SqrtInverseGamma(3, 2)},
}


@dataclass(frozen=True, eq=False)
class Case:
    """Rows, each repeated 2^doublings times, and the priors that they are solved under.

    Attributes:
        sensitivity: the error that rounding the data in their last digit can cause.
        refused: for each prior that has no posterior here, part of the reason given.
    """

    X: Array
    y: Array
    weights: Array | None = None
    sensitivity: float = 0.0
    doublings: int = 0
    refused: dict[str, str] = field(default_factory=dict)
    priors: dict[str, dict[str, Any]] = field(default_factory=lambda: PRIORS)


def simulated(n: int = 16, p: int = 3, noise: float = 1.0, **fields: Any) -> Case:
    rng = np.random.default_rng(100 * n + p)
    X = rng.normal(size=(n, p)) + rng.normal(size=p)
    errors = noise * rng.normal(size=n) / np.sqrt(fields.get("weights", 1.0))
    return Case(X, 1 + X @ rng.normal(size=p) + errors, **fields)


def _conditioned(number: float, noise: float = 1.0) -> Case:
    case = simulated(noise=0.0, sensitivity=1e-16 * number)
    X = case.X @ [[1, 1, 0], [0, 1 / number, 0], [0, 0, 1]]
    return replace(case, X=X, y=1 + X @ [1, 1, -1] + simulated(noise=noise).y - case.y)


def _graded(n: int, p: int, **fields: Any) -> Case:
    """The prior mean of 0.5 predicts responses of 1e9, which are rounded to 1e-7."""
    case = simulated(n, p, sensitivity=1e-7, **fields)
    return replace(case, X=case.X * np.random.default_rng(0).permutation(np.logspace(-9, 9, p)))


def _under(case: Case, **priors: dict[str, Any]) -> Case:
    return replace(case, priors=priors)


def _cases() -> dict[str, Case]:
    base, wide_rows = simulated(), simulated(5, 8)
    X, y, tight = base.X, base.y, tr.SqrtInverseGamma(1e8, 4e8)
    without_weak = {name: priors for name, priors in PRIORS.items() if name != "weak"}
    square = {"flat": "too few rows", "weak": "fit all"}
    wide = {"flat": "only . rows", "weak": "fit all"}
    return {
        "condition number 1e4": _conditioned(1e4),
        "condition number 1e8": _conditioned(1e8),
        "condition number 1e12": _conditioned(1e12),
        "condition number 1e8, noise 1e-6": _conditioned(1e8, noise=1e-6),
        "noise 1e-6": simulated(noise=1e-6, sensitivity=1e-9),
        "noise 1e-10": simulated(noise=1e-10, sensitivity=1e-5),
        "columns 18 orders apart": _graded(16, 4),
        "columns 18 orders apart, n = p": _graded(5, 4, refused=square),
        "columns 18 orders apart, wide": _graded(5, 8, refused=wide),
        "one column 1e15 times the others, wide": _under(
            replace(wide_rows, X=wide_rows.X * np.append(1e15, np.ones(7))),
            **{name: PRIORS[name] for name in ("fixed", "relative", "two unknowns")},
        ),
        "x 1e7 from the origin": replace(base, X=X + 1e7, sensitivity=1e-8),
        "weights across 12 orders": simulated(weights=np.logspace(-6, 6, 16)),
        "n = p + 1": simulated(6, 4),
        "n = p": simulated(5, 4, refused=square),
        "n = p − 1": simulated(4, 4, refused=wide),
        "two rows": simulated(2, 1, refused=square),
        "one row": simulated(
            1, 1, refused={"flat": "only 1 row", "weak": "constant", "learned": "constant"}
        ),
        "a duplicate column": replace(
            base,
            X=X[:, [0, 1, 1]],
            refused={"flat": "collinear"},
            priors=without_weak,
        ),
        "a constant column": replace(
            base,
            X=X * [1, 0, 1] + 3,
            refused={"flat": "constant", "learned": "constant"},
            priors=without_weak,
        ),
        "a constant response": _under(
            replace(base, y=np.full(16, 3.0)),
            weak={"prior": tr.Normal.weak(), "sigma": 1.0},
            learned={"prior": tr.Normal.learned(), "sigma": tr.SqrtInverseGamma(3, 2)},
            absolute=PRIORS["two unknowns"],
        ),
        "an outlier of 1e6 σ": replace(base, y=y + 1e6 * np.eye(16)[0]),
        "a prior in violent conflict": _under(
            base,
            mean={"prior": tr.Normal(1e4, 1e-3)},
            known={"prior": tr.Normal(1e4, 1e-3), "sigma": 1.0},
            noise={"prior": tr.Normal.learned(), "sigma": tr.HalfNormal(1e-4)},
            scale={"prior": tr.Normal(100, tr.HalfNormal(1e-2))},
        ),
        "a very tight prior on σ or the scale": _under(
            base,
            noise={"prior": tr.Normal(sd=tr.HalfCauchy(1)), "sigma": tight},
            scale={"prior": tr.Normal(sd=tight)},
            both={"prior": tr.Normal(sd=tight, relative=True), "sigma": tight},
        ),
        "a billion rows": replace(base, doublings=26, sensitivity=1e-7),
    }


CASES = _cases()


def _gap(found: Any, expected: Any) -> float:
    """Between two pairs (mean, sd), wherever the sd exists."""
    (mean, sd), (true_mean, true_sd) = np.reshape(found, (2, -1)), np.reshape(expected, (2, -1))
    exists = np.isfinite(sd) & (sd > 0)
    gaps = np.maximum(np.abs(mean - true_mean), np.abs(sd - true_sd))[exists] / true_sd[exists]
    return float(gaps.max(initial=0.0))


def _log_gap(found: float, expected: float, size: float) -> float:
    """Beyond the rounding of a log evidence of this size."""
    return max(abs(found - expected) - 1e-13 * abs(size), 0.0)


def errors(case: Case, priors: dict[str, Any]) -> dict[str, float]:
    X, y, w = case.X, case.y, np.ones(len(case.y)) if case.weights is None else case.weights
    with warnings.catch_warnings(action="ignore", category=tr.TwinregWarning):
        model = tr.Regression(X, y, weights=w, **priors)
    stats = model.problem.stats
    for _ in range(case.doublings):
        stats += stats
    solution = solve(formulate(model.model.stated, stats, model.design.names), 0)
    exact = Exact(X, y, w, **priors, copies=2**case.doublings)
    new = np.vstack([X, X[0] * np.linspace(0.5, 2, X.shape[1])])
    line, evidence = solution.predict(new, np.ones(len(new)))[0], exact.log_evidence
    scale = solution.marginal("scale") if "scale" in model.problem.scale_priors else PointMass(1.0)
    found = {
        "coefficients": _gap(
            (solution.coefficients.mean, solution.coefficients.sd), exact.coefficients
        ),
        "line": _gap((line.mean, line.sd), exact.line(new)),
        "σ": _gap((solution.sigma.mean(), solution.sigma.std()), exact.sigma),
        "scale": _gap((scale.mean(), scale.std()), exact.scale),
        "evidence": _log_gap(solution.log_evidence, evidence, evidence),
    }
    if len(y) > 1 and not case.doublings:
        left_out = solution.leave_one_out(model.data.chunks).log_density[0]
        if not np.isnan(left_out):
            rest = Exact(X[1:], y[1:], w[1:], **priors, held=(X, y, w))
            found["leave-one-out"] = _log_gap(left_out, evidence - rest.log_evidence, evidence)
    return found


def main() -> None:
    for name, case in CASES.items():
        worst = max(
            (error, part, label)
            for label, priors in case.priors.items()
            if label not in case.refused
            for part, error in errors(case, priors).items()
        )
        print("{}: {:.0e} ({}, {})".format(name, *worst), *(f"{x} refused;" for x in case.refused))


if __name__ == "__main__":
    main()

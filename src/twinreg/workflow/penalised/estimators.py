"""Least squares, ridge, the lasso and the elastic net, from a formula or from arrays."""

import math
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np

from twinreg.analytic.penalised.elastic_net import solve_elastic_net
from twinreg.analytic.penalised.lasso import (
    MAX_GAP,
    LassoPath,
    checked_gap,
    duality_gap,
    solve_lasso,
)
from twinreg.analytic.penalised.procedure import Kind, Procedure
from twinreg.analytic.penalised.ridge import RidgePath, solve_ridge
from twinreg.analytic.penalised.subgradient import descend
from twinreg.common.errors import InputError, is_number, warn, whole
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.problem.priors.elastic_net import L1L2
from twinreg.problem.priors.gaussian import L2
from twinreg.problem.priors.laplace import L1
from twinreg.problem.priors.prior import column_spreads
from twinreg.problem.priors.values import in_column_order
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.problem.stats.system import LeastSquaresSystem, collinearity_message
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.penalised.fit import Fit


def least_squares(
    X: Any = None,
    y: Any = None,
    *,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    **reading: Any,
) -> Fit:
    """Minimise RSS = Σ w(y − ŷ)². If that is not unique, the slopes have minimum norm.

    Args:
        X: the columns, or a formula (also as `formula=`).
        y: the response, or that formula's table (also as `data=` or `table=`).
        weights: precisions, as values or a column's name.
        intercept: whether to fit one. It is never penalised.
        standardize: measure each slope in standard deviations s_j of its column, in the norm and
            in any penalty. Results stay in the data's units.
        reading: `missing=`, and the options for reading a file.
    """
    options = {"weights": weights, "intercept": intercept, "standardize": standardize}
    return ridge(X, y, lam=0.0, **options, **reading)


def ridge(
    X: Any = None,
    y: Any = None,
    lam: Any = None,
    *,
    budget: float | None = None,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    **reading: Any,
) -> Fit:
    """Minimise RSS + λ‖β‖₂², the mode under `Normal(var=σ²/λ)`. See `least_squares` for the rest.

    Args:
        lam: λ, in any form that `L2` takes, or an `L2`.
        budget: θ, in place of `lam`: minimise RSS subject to ‖β‖₂² ≤ θ, and find the matching λ.
    """
    penalty = _checked_penalty(L2, lam, budget)
    data, procedure = open_data("ridge", X, y, weights, intercept, standardize, reading)
    stats, names = data.refined_stats(always=True), data.design.names
    spreads = penalty_scales(procedure, stats, data.design)
    if budget is not None:
        lam, slopes = cast(RidgePath, procedure.path(stats)).constrained(float(budget))
        if lam > 0:
            return make_fit(data, procedure, stats, slopes, L2(lam) if lam < math.inf else None)
        penalty = L2(0.0)
    system = stats.system(procedure.intercept)
    lams = in_column_order("lam", penalty.lam, names)
    center = in_column_order("center", penalty.center, names)
    if system.full_rank and not lams.any():
        fit = make_fit(data, procedure, stats, system.solution, penalty)
        return replace(fit, coef_values=stats.refinement.coef) if stats.refinement else fit
    R = system.R / spreads if standardize else system.R
    rounding = system.rounding / np.append(spreads, 1.0)
    scaled = LeastSquaresSystem(R, system.z - R @ center, system.rss, rounding)
    offsets, unique = solve_ridge(scaled, lams)
    if not unique:
        _warn_not_unique(stats, data.design, "norm")
    return make_fit(data, procedure, stats, (center + offsets) / spreads, penalty)


def lasso(
    X: Any = None,
    y: Any = None,
    lam: Any = None,
    *,
    budget: float | None = None,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    method: Literal["active set", "subgradient"] = "active set",
    steps: int = 200_000,
    **reading: Any,
) -> Fit:
    """Minimise RSS + λ‖β‖₁, the mode under `Laplace(2σ²/λ)`. See `least_squares` for the rest.

    Args:
        lam: λ, in any form that `L1` takes, or an `L1`.
        budget: θ, in place of `lam`: minimise RSS subject to ‖β‖₁ ≤ θ, and find the matching λ.
        method: "active set" is exact. "subgradient" is for teaching, and keeps its `.history`.
        steps: the subgradient solver's limit on iterations.
    """
    penalty = _checked_penalty(L1, lam, budget)
    if method not in ("active set", "subgradient"):
        raise InputError(f"method must be 'active set' or 'subgradient', not {method!r}.")
    steps = whole("steps", steps)
    data, procedure = open_data("lasso", X, y, weights, intercept, standardize, reading)
    stats = data.refined_stats(always=False)
    spreads = penalty_scales(procedure, stats, data.design)
    if budget is not None:
        lam, slopes = cast(LassoPath, procedure.path(stats)).constrained(float(budget))
        penalty = L1(lam)
    lams = _strengths(penalty, data.design, spreads)[0]
    if not lams.any() and not stats.system(procedure.intercept).full_rank:
        _warn_not_unique(stats, data.design, "‖β‖₁")
    if method == "subgradient":
        return _by_subgradient(data, procedure, stats, penalty, lams, steps)
    if budget is not None:
        return make_fit(data, procedure, stats, slopes, penalty)
    R, z = procedure.lasso_system(stats)
    solution = solve_lasso(R, z, lams, procedure.gram(stats, R), norm_weights=spreads)
    return make_fit(data, procedure, stats, solution.coef, penalty, solution.gap)


def elastic_net(
    X: Any = None,
    y: Any = None,
    lam1: Any = None,
    lam2: Any = None,
    *,
    weights: Any = None,
    intercept: bool = True,
    standardize: bool = False,
    **reading: Any,
) -> Fit:
    """Minimise RSS + λ₁‖β‖₁ + λ₂‖β‖₂², the mode under `ElasticNet(2σ²/λ₁, σ/√λ₂)`.

    See `least_squares` for the other arguments.

    Args:
        lam1, lam2: λ₁ and λ₂, in any form that `L1L2` takes. Or give an `L1L2` as `lam1`.
    """
    if lam1 is None or isinstance(lam1, L1L2) != (lam2 is None):
        raise InputError("Give both lam1 and lam2, or one L1L2. cross_validate can choose them.")
    penalty = lam1 if isinstance(lam1, L1L2) else L1L2(lam1, lam2)
    if penalty.intercept is not None:
        raise InputError("The elastic net never penalises the intercept: pass lam1 and lam2.")
    data, procedure = open_data("elastic_net", X, y, weights, intercept, standardize, reading)
    return fit_elastic_net(data, procedure, data.refined_stats(always=False), penalty)


def fit_elastic_net(
    data: Dataset, procedure: Procedure, stats: SufficientStats, penalty: L1L2
) -> Fit:
    spreads = penalty_scales(procedure, stats, data.design)
    l1, l2 = _strengths(penalty, data.design, spreads)
    if not l1.any():  # Every column is then active, which ridge's solver takes in one step.
        slopes, unique = solve_ridge(stats.system(procedure.intercept), l2)
        if not unique:
            _warn_not_unique(stats, data.design, "norm")
        return make_fit(data, procedure, stats, slopes, penalty)
    R, z = procedure.lasso_system(stats)
    solution = solve_elastic_net(R, z, l1, l2, procedure.gram(stats, R))
    return make_fit(data, procedure, stats, solution.coef, penalty, solution.gap)


def _strengths(penalty: L1 | L1L2, design: Design, spreads: Array) -> tuple[Array, Array]:
    """λ₁ and λ₂ for each slope, in the data's units."""
    if isinstance(penalty, L1):
        return in_column_order("lam", penalty.lam, design.names) * spreads, 0 * spreads
    lam1 = in_column_order("lam1", penalty.lam1, design.names)
    return lam1 * spreads, in_column_order("lam2", penalty.lam2, design.names) * spreads**2


def _by_subgradient(
    data: Dataset, procedure: Procedure, stats: SufficientStats, penalty: L1, lam: Array, steps: int
) -> Fit:
    system = stats.system(procedure.intercept)
    descent = descend(system.R, system.z, lam, steps)
    gap = duality_gap(system.R, system.z, lam, descent.coef)
    if gap > MAX_GAP:
        warn(
            f"Subgradient descent is at a relative duality gap of {gap:.2g} after {steps:,} steps. "
            "Raise steps=, or leave out method= for the exact solution."
        )
    history = descent.objectives + system.rss
    return make_fit(data, procedure, stats, descent.coef, penalty, gap, history)


def open_data(
    kind: Kind, X: Any, y: Any, weights: Any, intercept: Any, standardize: Any, reading: Any
) -> tuple[Dataset, Procedure]:
    """Check the options that every estimator shares, and open the data."""
    if not isinstance(intercept, bool | np.bool_ | None):
        raise InputError(
            f"intercept must be True or False, not {intercept!r:.60}. "
            "To penalise it, pass intercept=False and put a column of ones in X."
        )
    if not isinstance(standardize, bool | np.bool_):
        raise InputError(f"standardize must be True or False, not {standardize!r:.60}.")
    if "noise" in reading:
        raise InputError("A penalised fit takes no noise model. Use Regression.")
    data = Dataset.open(X, y, weights=weights, intercept=bool(intercept), **reading)
    if data.design.groupings or data.design.smooths:
        raise InputError(
            "A penalised fit takes no group effects or smooths. Use Regression, whose mode is "
            "ridge on them."
        )
    return data, Procedure(kind, data.design.intercept, bool(standardize))


def penalty_scales(procedure: Procedure, stats: SufficientStats, design: Design) -> Array:
    """The s_j that multiply the slopes in the penalty. Refuses to standardise a constant."""
    if procedure.standardize:
        return column_spreads(stats, design.names, design.intercept)
    return np.ones(stats.p)


def make_fit(
    data: Dataset,
    procedure: Procedure,
    stats: SufficientStats,
    slopes: Array,
    penalty: L1 | L2 | L1L2 | None,
    gap: float | None = None,
    history: Array | None = None,
) -> Fit:
    """The Fit with these slopes. A duality gap is computed unless it is given or this is ridge."""
    if isinstance(penalty, L1 | L1L2) and gap is None:
        lam1, lam2 = _strengths(penalty, data.design, procedure.spreads(stats))
        if isinstance(penalty, L1) or lam1.any():
            gap = checked_gap(*procedure.lasso_system(stats), lam1, slopes, lam2)
    values = procedure.coefficients(stats, slopes)
    return Fit(data.design, data.dropped, procedure, stats, values, penalty, gap, history)


def _checked_penalty(kind: type[L1] | type[L2], lam: Any, budget: Any) -> Any:
    """The penalty that `lam` gives, or None if there is a budget instead."""
    if (lam is None) == (budget is None):
        raise InputError("Give exactly one of lam and budget. cross_validate can choose lam.")
    if budget is not None:
        if not (is_number(budget) and budget >= 0):
            raise InputError(f"budget must be a number, 0 or more, not {budget!r:.60}.")
        return None
    penalty = lam if isinstance(lam, kind) else kind(lam)
    if isinstance(penalty, L1) and penalty.intercept is not None:
        raise InputError("The lasso never penalises the intercept: pass penalty.lam as lam.")
    return penalty


def _warn_not_unique(stats: SufficientStats, design: Design, norm: str) -> None:
    if stats.p + design.intercept > stats.n:
        cause = f"There are {stats.p + design.intercept:,} coefficients and {stats.n:,} rows"
    else:
        collinear = stats.system(design.intercept).collinear()
        cause = collinearity_message(design.names, collinear, design.intercept).removesuffix(".")
    warn(f"{cause}, so there are many solutions. This is the one of minimum {norm}.")

"""Ridge, the lasso and the elastic net as scikit-learn estimators, which can choose λ."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from twinreg.analytic.penalised.procedure import Kind
from twinreg.common.errors import InputError, is_number
from twinreg.common.types import Array
from twinreg.problem.priors.elastic_net import L1L2, checked_ratio
from twinreg.problem.priors.penalties import checked_strength
from twinreg.workflow.penalised.cross_validation import CrossValidation, cross_validate
from twinreg.workflow.penalised.estimators import fit_elastic_net, lasso, open_data, ridge
from twinreg.workflow.penalised.fit import Fit


class LinearRegressor(RegressorMixin, BaseEstimator):
    """What twinreg's estimators share."""

    random_state: int | np.random.RandomState | None

    def _seed(self) -> int:
        state = self.random_state or 0
        return state.randint(2**31 - 1) if isinstance(state, np.random.RandomState) else state

    def _with_coefficients(self, values: Array, intercept: bool) -> Self:
        self.intercept_ = float(values[0]) if intercept else 0.0
        self.coef_ = values[int(intercept) :].copy()
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _PenalisedRegressor(LinearRegressor):
    _kind: ClassVar[Kind]
    _solver: ClassVar[Callable[..., Fit]]
    cv_: CrossValidation | None

    def __init__(
        self,
        lam: Any = None,
        *,
        cv: Any = 10,
        standardize: bool = False,
        intercept: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.lam = lam
        self.cv = cv
        self.standardize = standardize
        self.intercept = intercept
        self.random_state = random_state

    def fit(self, X: Any, y: Any, weights: Any = None) -> Self:
        """`weights` multiply each row's squared error. Rows are paired by position."""
        if any(map(np.ma.is_masked, (X, y, weights))):
            raise InputError("X, y and weights must have no masked values.")
        searching = not is_number(self.lam)
        X, y = validate_data(
            self, X, y, accept_sparse="csr", y_numeric=True, ensure_min_samples=1 + searching
        )
        options: dict[str, Any] = {
            "intercept": self.intercept,
            "standardize": self.standardize,
            "missing": "raise",
        }
        if weights is not None:
            options["weights"] = np.asarray(weights)
        if searching:
            seed, cv = self._seed(), self.cv
            if not isinstance(cv, str) and hasattr(cv, "split"):
                cv = list(cv.split(X, y))
            elif isinstance(cv, int | np.integer):
                cv = min(int(cv), len(y))
            options |= {"cv": cv, "lams": self.lam, "seed": seed, **self._path_options()}
            self.cv_ = cross_validate(X, y, self._kind, **options)
            self.fit_ = self.cv_.fit
        else:
            self.cv_, self.fit_ = None, self._fit_at(X, y, checked_strength(self.lam, 0), options)
        self.lam_ = self.fit_.lam
        return self._with_coefficients(self.fit_.coef_values, self.fit_.design.intercept)

    def predict(self, X: Any) -> Array:
        """The fitted line."""
        check_is_fitted(self)
        if np.ma.is_masked(X):
            raise InputError("X must have no masked values.")
        return (
            validate_data(self, X, accept_sparse="csr", reset=False) @ self.coef_ + self.intercept_
        )

    def _fit_at(self, X: Any, y: Array, lam: float, options: dict[str, Any]) -> Fit:
        return type(self)._solver(X, y, lam, **options)

    def _path_options(self) -> dict[str, Any]:
        return {}


class RidgeRegressor(_PenalisedRegressor):
    """Minimise RSS + λ‖β‖₂², with λ given or cross-validated. X must be numbers.

    Args:
        lam: λ; or several values to choose among; or None, to choose from the default grid.
        cv: as for `cross_validate`, or a scikit-learn splitter. There are no more folds than rows.
        standardize, intercept: as for `least_squares`.
        random_state: an int or a `RandomState`, for assigning rows to folds.

    Attributes:
        coef_, intercept_: in the data's units.
        lam_: the λ used.
        fit_: the whole `Fit`.
        cv_: the whole `CrossValidation`, or None if `lam` is a number.
    """

    _kind, _solver = "ridge", ridge


class LassoRegressor(_PenalisedRegressor):
    """Minimise RSS + λ‖β‖₁. The arguments and attributes are those of `RidgeRegressor`."""

    _kind, _solver = "lasso", lasso


class ElasticNetRegressor(_PenalisedRegressor):
    """Minimise RSS + λ(r‖β‖₁ + (1 − r)‖β‖₂²/2). See `RidgeRegressor` for the rest.

    Args:
        l1_ratio: r. The default is an even mix in any units, as for `cross_validate`.
    """

    _kind = "elastic_net"

    def __init__(
        self,
        lam: Any = None,
        *,
        l1_ratio: float | None = None,
        cv: Any = 10,
        standardize: bool = False,
        intercept: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        super().__init__(
            lam, cv=cv, standardize=standardize, intercept=intercept, random_state=random_state
        )
        self.l1_ratio = l1_ratio

    def _fit_at(self, X: Any, y: Array, lam: float, options: dict[str, Any]) -> Fit:
        ratio = None if self.l1_ratio is None else checked_ratio("l1_ratio", self.l1_ratio)
        shared = options.get("weights"), self.intercept, self.standardize
        data, procedure = open_data(self._kind, X, y, *shared, {"missing": "raise"})
        stats = data.refined_stats(always=False)
        penalty = cast(L1L2, procedure.with_ratio(ratio, stats).penalty(lam))
        return fit_elastic_net(data, procedure, stats, penalty)

    def _path_options(self) -> dict[str, Any]:
        return {"l1_ratio": self.l1_ratio}

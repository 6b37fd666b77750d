"""`Regression` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from twinreg.common.types import Array
from twinreg.problem.priors.prior import Prior
from twinreg.regression import Regression
from twinreg.workflow.fitting.prediction import block_rows


class BayesianRegressor(RegressorMixin, BaseEstimator):
    """Bayesian linear regression under any of twinreg's priors.

    `fit` takes `weights`, which are precisions. They are not called `sample_weight`, by which
    scikit-learn means repeated rows: a weight of 2 halves a row's noise variance instead.

    Args:
        prior: as for `Regression`, like `sigma` and `intercept`. None is the default of each.
        random_state: an int, which matters only where the method is Gibbs sampling.

    Attributes:
        posterior_: the whole `Posterior`.
        coef_: the posterior mean of the slopes, or their median where there is no mean.
        intercept_: likewise.
    """

    def __init__(
        self,
        prior: Prior | None = None,
        *,
        sigma: Any = None,
        intercept: Any = True,
        random_state: int | None = 0,
    ) -> None:
        self.prior = prior
        self.sigma = sigma
        self.intercept = intercept
        self.random_state = random_state

    def fit(self, X: Any, y: Any, weights: Any = None) -> Self:
        X, y = self._validated(X, y, first=True)
        regression = Regression(
            X,
            y,
            prior=self.prior,
            sigma=self.sigma,
            intercept=self.intercept,
            weights=weights,
            missing="raise",
        )
        self.posterior_ = regression.solve(self.random_state or 0)
        return self._with_coefficients()

    def partial_fit(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add rows. The result equals one fit to all the rows so far."""
        if not hasattr(self, "posterior_"):
            return self.fit(X, y, weights)
        X, y = self._validated(X, y, first=False)
        if weights is None and self.posterior_.design.weighted:
            weights = np.ones(len(y))
        self.posterior_ = self.posterior_.update(X, y, weights=weights, missing="raise")
        return self._with_coefficients()

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The posterior mean, and if asked, the sd of a new observation of weight 1."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64)
        mean = X @ self.coef_ + self.intercept_
        if not return_std:
            return mean
        solution, size = self.posterior_.solution, block_rows(X.shape[1])
        blocks = np.split(X, range(size, len(X), size))
        return mean, np.concatenate([solution.predict(H, np.ones(len(H)))[1].sd for H in blocks])

    def _validated(self, X: Any, y: Any, first: bool) -> tuple[Any, Array]:
        least = 2 if first and self.sigma is None else 1  # One row says nothing of σ.
        X, y = validate_data(
            self, X, y, reset=first, y_numeric=True, dtype=np.float64, ensure_min_samples=least
        )
        if hasattr(self, "feature_names_in_"):
            X = pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
        return X, y

    def _with_coefficients(self) -> Self:
        spread = self.posterior_.solution.coefficients
        centre = spread.mean if np.isfinite(spread.mean).all() else spread.quantiles([0.5])[0]
        first = int(self.posterior_.problem.has_intercept)
        self.intercept_, self.coef_ = float(centre[0]) if first else 0.0, centre[first:].copy()
        return self

"""`Regression` and the penalised fits as scikit-learn estimators."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from twinreg.common.errors import InputError
from twinreg.common.types import Array
from twinreg.formula.new_rows import encode
from twinreg.posterior import Posterior
from twinreg.problem.priors.prior import Prior
from twinreg.regression import Regression
from twinreg.tables.sources.frames import as_frame
from twinreg.workflow.fitting.prediction import block_rows
from twinreg.workflow.penalised.sklearn import ElasticNetRegressor as ElasticNetRegressor
from twinreg.workflow.penalised.sklearn import LassoRegressor as LassoRegressor
from twinreg.workflow.penalised.sklearn import LinearRegressor
from twinreg.workflow.penalised.sklearn import RidgeRegressor as RidgeRegressor


class BayesianRegressor(LinearRegressor):
    """Bayesian linear regression under any of twinreg's priors.

    `fit` takes `weights`, which are precisions. They are not called `sample_weight`, by which
    scikit-learn means repeated rows: a weight of 2 halves a row's noise variance instead.
    They may be the name of a column of X, which is then not a feature.

    X is read as `Regression` reads it, so dates count days. A missing or masked value is refused.
    The rows of X and y are paired by position, and a Series of weights must have the index of y,
    or of X if y has none.

    Args:
        prior: as for `Regression`, like `sigma` and `intercept`. None is the default of each.
        random_state: an int or a `RandomState`, which matters only for Gibbs sampling.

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
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.prior = prior
        self.sigma = sigma
        self.intercept = intercept
        self.random_state = random_state

    def fit(self, X: Any, y: Any, weights: Any = None) -> Self:
        X, y = self._rows(X, y, weights, first=True)
        regression = Regression(
            X,
            y,
            prior=self.prior,
            sigma=self.sigma,
            intercept=self.intercept,
            weights=weights,
            missing="raise",
        )
        return self._with_posterior(regression.solve(self._seed()))

    def partial_fit(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add rows. The result equals one fit to all the rows so far."""
        if not hasattr(self, "posterior_"):
            return self.fit(X, y, weights)
        if weights is None:
            weights = self.posterior_.design.weights_column
        X, y = self._rows(X, y, weights, first=False)
        if weights is None and self.posterior_.design.weighted:
            weights = np.ones(len(y))
        return self._with_posterior(self.posterior_.update(X, y, weights=weights, missing="raise"))

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The posterior mean, and if asked, the sd of a new observation of weight 1."""
        check_is_fitted(self)
        design, solution = self.posterior_.design, self.posterior_.solution
        X = self._checked(X, design.weights_column, first=False)
        means, sds, size = [], [], block_rows(len(self.coef_))
        for rows in encode(design, X, 1.0):
            if not rows.complete.all():
                raise InputError(f"X has a missing value in row {rows.index[~rows.complete][0]}.")
            means.append(rows.H @ self.coef_ + self.intercept_)
            if return_std:
                blocks = np.split(rows.H, range(size, len(rows.H), size))
                sds += [solution.predict(H, np.ones(len(H)))[1].sd for H in blocks]
        mean = np.concatenate(means)
        return (mean, np.concatenate(sds)) if return_std else mean

    def _rows(self, X: Any, y: Any, weights: Any, first: bool) -> tuple[Any, Any]:
        X = self._checked(X, weights, first)
        if getattr(y, "ndim", None) != 1 and not np.ma.isMA(y):
            y = column_or_1d(y, warn=True)
        if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series) and len(X) == len(y):
            X = X.set_axis(y.index)
        return X, y

    def _checked(self, X: Any, weights: Any, first: bool) -> Any:
        """X after scikit-learn's checks of its shape and names, with its values unconverted."""
        frame = X if isinstance(X, pd.DataFrame) else None if issparse(X) else as_frame(X)
        if frame is None:
            least = 2 if first and self.sigma is None else 1  # One row says nothing of σ.
            array = check_array(X, accept_sparse="csr", dtype=None, ensure_min_samples=least)
            if array.dtype == object:  # scikit-learn expects a TypeError for a cell such as a dict.
                array[~np.vectorize(pd.api.types.is_scalar)(array)].astype(float)
            validate_data(self, array, reset=first, skip_check_array=True)
            return X if np.ma.isMA(X) else array
        features = frame
        if isinstance(weights, str):
            features = frame.drop(columns=weights, errors="ignore")
        validate_data(self, features, reset=first, skip_check_array=True)
        named = hasattr(self, "feature_names_in_") and frame.columns.inferred_type == "string"
        if named or features.shape != frame.shape:
            return frame
        return frame.set_axis(range(frame.shape[1]), axis=1)  # scikit-learn goes by position.

    def _with_posterior(self, post: Posterior) -> Self:
        self.posterior_, found = post, post.solution.coefficients
        centre = found.mean if np.isfinite(found.mean).all() else found.quantiles([0.5])[0]
        return self._with_coefficients(centre, post.problem.has_intercept)

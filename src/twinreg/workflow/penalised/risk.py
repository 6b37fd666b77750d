"""The expected squared error of least squares and ridge, for a known β."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from twinreg.analytic.penalised.risk import ridge_risk
from twinreg.common.errors import InputError, is_number
from twinreg.problem.priors.penalties import lam_values
from twinreg.problem.priors.values import freeze, in_column_order
from twinreg.problem.stats.accumulate import require_workable_sizes
from twinreg.tables.sources.frames import as_frame
from twinreg.workflow.data.dataset import Dataset
from twinreg.workflow.display.facts import Facts
from twinreg.workflow.display.printed import Printed


@dataclass(frozen=True, eq=False, repr=False)
class Risk(Printed):
    """The error of ridge's coefficients. Each is a number, or an array if `lam` is one.

    Attributes:
        bias2: ‖E β̂ − β‖² = λ²Σ (v_iᵀβ)²/(d_i + λ)², with d_i, v_i the eigenpairs of XᵀX.
        variance: E‖β̂ − E β̂‖² = σ²Σ d_i/(d_i + λ)².
        bayes_risk: σ²Σ 1/(d_i + λ): `mse` averaged over the matching prior, β ~ N(0, σ²/λ).
    """

    lam: Any
    bias2: Any
    variance: Any
    bayes_risk: Any

    @property
    def mse(self) -> Any:
        """E‖β̂ − β‖²."""
        return self.bias2 + self.variance

    def _shown(self) -> tuple[str, Facts, pd.DataFrame]:
        columns = ("bias2", "variance", "mse", "bayes_risk")
        index = pd.Index([f"{lam:.6g}" for lam in np.atleast_1d(self.lam)], name="lam")
        table = pd.DataFrame({name: getattr(self, name) for name in columns}, index=index)
        facts = [("least mse", f"{table['mse'].min():.6g}, at λ = {table['mse'].idxmin()}")]
        return "Risk of ridge: the expected squared error of its coefficients", facts, table


def risk(X: Any, beta: Any, sigma: float, lam: Any = 0.0, *, weights: Any = None) -> Risk:
    """The bias and variance of ridge without an intercept, when y = Xβ + N(0, σ²/w).

    Args:
        X: an array or a frame of numbers.
        beta: the true coefficients, in order or by name.
        lam: one λ, or many. 0 is least squares, of minimum norm if X is rank deficient.
    """
    lam = lam_values("lam", lam)
    if not (is_number(sigma) and 0 <= sigma < np.inf):
        raise InputError(f"sigma must be a finite number, 0 or more, not {sigma!r:.60}.")
    if isinstance(X, str) or not hasattr(X, "__len__"):
        raise InputError(f"X must be an array or a frame of numbers, not {X!r:.60}.")
    if isinstance(X, Mapping):
        X = as_frame(X)
    data = Dataset.open(X, np.zeros(len(X)), weights=weights, intercept=False, missing="raise")
    if getattr(beta, "shape", ())[1:] == (1,):
        beta = beta.squeeze(1)
    truth = in_column_order("beta", freeze("beta", beta), data.design.names)
    if not np.isfinite(truth).all():
        raise InputError("beta must be finite.")
    require_workable_sizes(data.stats)
    parts = ridge_risk(data.stats.system(False).R, truth, float(sigma), np.atleast_1d(lam))
    return Risk(lam, *(float(part[0]) if isinstance(lam, float) else part for part in parts))

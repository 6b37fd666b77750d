"""The result of least squares, ridge, the lasso or the elastic net."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from twinreg.analytic.penalised.procedure import Procedure
from twinreg.common.types import Array
from twinreg.formula.design import Design
from twinreg.formula.new_rows import encode
from twinreg.problem.priors.elastic_net import L1L2
from twinreg.problem.priors.gaussian import L2
from twinreg.problem.priors.laplace import L1
from twinreg.problem.problem import INTERCEPT
from twinreg.problem.stats.sufficient import SufficientStats
from twinreg.tables.dropped import Dropped
from twinreg.workflow.display.facts import MAX_ROWS_SHOWN, Facts, rows_text, title
from twinreg.workflow.display.labels import over_coef
from twinreg.workflow.display.printed import Printed

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Printed):
    """The minimiser of RSS + penalty.

    Attributes:
        stats: the sufficient statistics of the fitted rows.
        coef_values: `coef` as a plain array.
        penalty: as stated, or as found from a budget. If `standardize`, it acts on s_jβ_j.
            None where a budget of 0 needs an infinite λ.
        gap: for the lasso and the elastic net, the duality gap: a bound on how far the objective
            is above its minimum, as a fraction of its value with every slope at 0.
        history: for the subgradient solver, the objective at the start and after every step.
    """

    design: Design
    dropped: Dropped
    procedure: Procedure
    stats: SufficientStats
    coef_values: Array
    penalty: L1 | L2 | L1L2 | None
    gap: float | None = None
    history: Array | None = None

    @property
    def lam(self) -> Any:
        """λ, in RSS + λ‖β‖₂² or RSS + λ‖β‖₁. For the elastic net, λ₁ + 2λ₂."""
        return math.inf if self.penalty is None else self.penalty.lam

    @property
    def names(self) -> list[str]:
        return [INTERCEPT] * self.design.intercept + list(self.design.names)

    @cached_property
    def coef(self) -> "xr.DataArray":
        """The intercept, then the slopes, in the data's units."""
        return over_coef(self.coef_values, self.names, "estimate")

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.stats.n

    @property
    def rss(self) -> float:
        """Σ w(y − ŷ)²."""
        system = self.stats.system(self.design.intercept)
        return float(np.sum((system.z - system.R @ self._slopes) ** 2) + system.rss)

    @property
    def _slopes(self) -> Array:
        return self.coef_values[int(self.design.intercept) :]

    def predict(self, new: Any, **read_options: Any) -> pd.Series:
        """The fitted value for each row of `new`, with its index. An incomplete row gives NaN."""
        intercept = self.coef_values[0] if self.design.intercept else 0.0
        parts = [
            pd.Series(intercept + rows.H @ self._slopes + rows.offset, rows.index)
            for rows in encode(self.design, new, **read_options)
        ]
        return (pd.concat(parts) if parts else pd.Series([], dtype=float)).rename("mean")

    def _shown(self) -> tuple[str, Facts, pd.DataFrame]:
        name, facts = "Least squares", [("rows", rows_text(self.n, self.design, self.dropped))]
        if self.penalty != L2(0.0):
            name = self.procedure.title.capitalize()
            clause = ", on standardised columns" * self.procedure.standardize
            facts.append(("penalty", f"{self.penalty or 'infinite'}{clause}"))
        facts.append(("RSS", f"{self.rss:.6g}"))
        table = pd.DataFrame({"coef": self.coef_values}, index=self.names)
        if self.gap is not None:
            nonzero = f"{np.count_nonzero(self._slopes):,} of {len(self._slopes):,} slopes"
            if len(table) > MAX_ROWS_SHOWN:
                table, nonzero = table[self.coef_values != 0], f"{nonzero}; zeros are not shown"
            facts += [("nonzero", nonzero), ("gap", f"{self.gap:.1g}")]
        return f"{name}: {title(self.design)}", facts, table

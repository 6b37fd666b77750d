"""The penalty whose minimiser is the mode, where there are group effects or smooths."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twinreg.common.errors import InputError
from twinreg.problem.priors.blocks import SIGMA
from twinreg.problem.priors.gaussian import L2
from twinreg.problem.priors.penalties import shortest
from twinreg.problem.priors.values import show
from twinreg.workflow.fitting.solved import SolvedModel


@dataclass(frozen=True, eq=False, repr=False)
class MultilevelL2(L2):
    """An `L2` on the slopes, with what it means for smooths and what group effects add to it.

    Attributes:
        groups: by grouping factor, the `L2` on each level's effects, with Λ = σ²Σ⁻¹.
        smooths: by smooth, the λ of λ·∫ f″(x)² dx, which is the part of `lam` on its columns.
    """

    groups: dict[str, L2] = field(default_factory=dict)
    smooths: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = [super().__str__()] * bool(np.any(self.lam))
        for name, penalty in self.groups.items():
            parts.append(f"{str(penalty).replace('β', 'b')} for each level of {name}")
        curves = [f"{show(lam)}·∫f″² for {name}" for name, lam in self.smooths.items()]
        text = " + ".join(parts)
        return f"{text}, where the penalty on β includes {', '.join(curves)}" if curves else text

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, groups={self.groups!r}, smooths={self.smooths!r})"

    def _key(self) -> tuple[Any, ...]:
        return L2(self.lam, self.center), *self.groups.items(), *self.smooths.items()


def multilevel_penalty(fit: SolvedModel) -> MultilevelL2:
    """The penalty at the hyperparameters' posterior medians, which `mode` uses too."""
    problem, scales, groups, smooths = fit.problem, fit.solution.median_scales, {}, {}
    for block, (root,) in zip(problem.groups, fit.multilevel.median_theta.roots, strict=True):
        name = block.grouping.name
        try:
            half = scales[SIGMA] * np.linalg.inv(block.shape @ root)
        except np.linalg.LinAlgError:
            raise InputError(f"The cov of {name!r} is singular: its penalty is infinite.") from None
        lam = half.T @ half
        groups[name] = L2(lam if block.grouping.pairs else shortest(np.diag(lam)))
    for name, curve in fit.curves.items():
        smooths[name] = float(curve.strength(scales)[0] / fit.design.states[name]["roughness"])
    own = problem.penalty(scales)
    return MultilevelL2(own.lam, own.center, groups, smooths)

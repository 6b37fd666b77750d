"""Group effects that are stated as b ~ N(0, Σ), and sampled as ξ ~ N(0, I) with b = Σ^½ ξ.

As a transform, this spares `pm.sample` the funnel at a small sd and leaves b the free variable.
So draws of b are all that `pm.sample_posterior_predictive` needs.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from twinreg.common.types import Array


class BySd(Transform):
    """b = sd·ξ, for a `pm.Normal`, whose last input is its sd."""

    name = "standard"

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / inputs[-1]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value * inputs[-1]

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(inputs[-1]) + pt.zeros_like(value)


class ByRoot(Transform):
    """b = T·root·ξ for each row, for `normal_rows`, whose only matrix input is the root."""

    name = "standard"

    def __init__(self, T: Array) -> None:
        self.T = T

    @staticmethod
    def _root(inputs: tuple[Any, ...]) -> Any:
        return next(x for x in inputs if getattr(x, "ndim", 0) == 2)

    def forward(self, value: Any, *inputs: Any) -> Any:
        standardised = np.linalg.inv(self.T) @ value.T
        return pt.linalg.solve_triangular(self._root(inputs), standardised, lower=True).T

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value @ (self.T @ self._root(inputs)).T

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        log_det = pt.log(pt.diagonal(self._root(inputs))).sum() + np.linalg.slogdet(self.T)[1]
        return value.shape[0] * log_det


def normal_rows(count: int, T: Array, root: Any) -> Any:
    """MvNormal(root) is `count` rows of T·root·ξ, for a lower triangular root.

    `pm.MvNormal` would form Σ, which is nearly singular for a slope whose x is far from 0.
    """
    link, shape = ByRoot(T), (count, len(T))

    def logp(b: Any, root: Any) -> Any:
        return pm.logp(pm.Normal.dist(), link.forward(b, root)).sum() - link.log_jac_det(b, root)

    return pm.CustomDist.dist(
        root,
        dist=lambda root, _: link.backward(pm.Normal.dist(shape=shape), root),
        logp=logp,
        support_point=lambda *_: pt.zeros(shape),
        signature="(q,q)->(l,q)",
        class_name="MvNormal",
    )

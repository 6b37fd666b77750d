"""The prior in numbers: independent blocks of coefficients, each from one family."""

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from twinreg.common.types import Array
from twinreg.problem.priors.shapes import Shape, block_diagonal

SIGMA, SCALE = "sigma", "scale"

# θ: values of σ and τ by name. Each is a number, an array or a PyTensor symbol.
type Scales = Mapping[str, Any]


@dataclass(frozen=True)
class Family(ABC):
    """The distribution of a standard coefficient ξ, and the penalty that it stands for.

    A family with parameters of its own is a frozen dataclass of them.

    Attributes:
        name: that of its module in each twin, `analytic/NAME.py` and `models/NAME.py`.
        variance: of ξ.
    """

    name: ClassVar[str]
    variance: ClassVar[float]
    proper: ClassVar[bool] = True

    @abstractmethod
    def log_density(self, xi: Array) -> Array:
        """log p(ξ), elementwise and with all constants."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        """Independent draws of ξ."""

    @abstractmethod
    def strength(self, sigma: float, kappa: float, shape: Shape) -> Array:
        """λ, such that the penalty is −2σ² log p(β) up to a constant."""

    @abstractmethod
    def penalty(self, lam: Array, center: Array, intercept: Any = None) -> Any:
        """The penalty of that strength on the slopes, with an `L2` on the intercept if given."""

    def module_in(self, twin: str) -> ModuleType:
        """This family's module in a twin, imported on first use."""
        if importlib.util.find_spec(module := f"{twin}.{self.name}") is None:
            raise NotImplementedError(f"The {self.name!r} family has no module {module}.")
        return importlib.import_module(module)


@dataclass(frozen=True, eq=False)
class Block:
    """β[columns] = mean + κ·Lξ, where the ξ_j are independent draws of the family.

    Attributes:
        columns: positions among all the coefficients, where the intercept is 0.
        shape: L.
        scale_names: those of the scales whose product is κ.
    """

    columns: NDArray[np.intp]
    family: Family
    mean: Array
    shape: Shape
    scale_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def relative(self) -> bool:
        """Whether the prior's width is a multiple of σ."""
        return SIGMA in self.scale_names

    def given(self, name: str, value: float) -> "Block":
        """The same block, with one of its scales known and taken into its shape."""
        names = tuple(other for other in self.scale_names if other != name)
        return replace(self, shape=self.shape.scaled(value), scale_names=names)

    def renamed(self, old: str, new: str) -> "Block":
        """The same block, with another name for one of its scales."""
        return replace(self, scale_names=tuple(new if x == old else x for x in self.scale_names))

    def multiplier(self, scales: Scales) -> Any:
        """κ."""
        return reduce(mul, (scales[name] for name in self.scale_names)) if self.scale_names else 1.0

    def log_density(self, beta: Array, scales: Scales) -> Array:
        """log p(β[columns] | θ), with all the coefficients along the last axis of β."""
        kappa = np.asarray(self.multiplier(scales))
        xi = self.shape.solve(beta[..., self.columns] - self.mean) / kappa[..., None]
        log_jacobian = self.shape.log_det + len(self) * np.log(kappa)
        return self.family.log_density(xi).sum(axis=-1) - log_jacobian

    def draw(self, scales: Scales, rng: np.random.Generator) -> Array:
        """One draw of β[columns] for each value of θ."""
        xi = self.family.draw(rng, (*np.shape(scales[SIGMA]), len(self)))
        return self.mean + np.asarray(self.multiplier(scales))[..., None] * self.shape.apply(xi)

    def strength(self, scales: Scales) -> Array:
        """The λ of this block's penalty."""
        return self.family.strength(scales[SIGMA], self.multiplier(scales), self.shape)


def join_blocks(blocks: Sequence[Block]) -> Block:
    """Blocks with one multiplier as one, of the first's family, in the order of the columns."""
    columns = np.concatenate([block.columns for block in blocks])
    order, mean = np.argsort(columns), np.concatenate([block.mean for block in blocks])
    shape = block_diagonal([block.shape for block in blocks], order)
    return replace(blocks[0], columns=columns[order], mean=mean[order], shape=shape)

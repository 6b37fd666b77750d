"""The prior in numbers: independent blocks of coefficients, each from one family."""

import importlib.util
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twinreg.common.types import Array
from twinreg.problem.priors.shapes import Shape, block_diagonal

SIGMA, SCALE = "sigma", "scale"
# In draws, the λ_j of a family whose model has them as variables: one for each of its slopes.
LOCAL_SCALE = "local_scale"

# θ: values of σ and τ by name. Each is a number, an array or a PyTensor symbol.
type Scales = Mapping[str, Any]


@dataclass(frozen=True)
class Family(ABC):
    """The distribution of a standard coefficient ξ, and the penalty that it stands for.

    A family with parameters of its own is a frozen dataclass of them. One whose blocks have a
    `Slab` depends on ρ, the slab's precision in the units of ξ.

    Attributes:
        name: that of its module in each twin, `analytic/NAME.py` and `models/NAME.py`.
        title: its name in a sentence.
        variance: of ξ, without a slab.
        tail_index: the order from which ξ has no moments, without a slab.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    variance: ClassVar[float]
    tail_index: ClassVar[float] = math.inf
    proper: ClassVar[bool] = True

    @abstractmethod
    def log_density(self, xi: Array, rho: Any = 0.0) -> Array:
        """log p(ξ), elementwise and with all constants."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: tuple[int, ...], rho: Any = 0.0) -> Array:
        """Independent draws of ξ."""

    @abstractmethod
    def strength(self, sigma: float, kappa: float, shape: Shape) -> Array:
        """λ, such that the penalty is −2σ² log p(β) up to a constant."""

    @abstractmethod
    def penalty(self, lam: Array, center: Array, intercept: Any = None) -> Any:
        """The penalty of that strength on the slopes, with an `L2` on the intercept if given."""

    def require_mode(self) -> None:
        """Refuse, if the density has no maximum."""
        return

    def with_slab(self, penalty: Any, lam2: Array) -> Any:
        """That penalty, with Σ λ₂ⱼβ_j² for a slab."""
        raise NotImplementedError(f"The {self.title} family has no penalty for a slab.")

    def module_in(self, twin: str) -> ModuleType:
        """This family's module in a twin, imported on first use."""
        if importlib.util.find_spec(module := f"{twin}.{self.name}") is None:
            raise NotImplementedError(f"The {self.name!r} family has no module {module}.")
        return importlib.import_module(module)


class Slab(NamedTuple):
    """A Gaussian bound on a block: given any latent scales, it adds 1/c_j² to β_j's precision.

    Each c_j is a width, in the units of β_j, times the named scales.
    """

    widths: Array
    scale_names: tuple[str, ...] = ()

    def at(self, scales: Scales) -> Any:
        """The c_j, along a last axis."""
        return np.asarray(_product(self.scale_names, scales))[..., None] * self.widths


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
    slab: Slab | None = None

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
        return _product(self.scale_names, scales)

    @property
    def bounds(self) -> list[tuple[str, ...]]:
        """Products of scales, the least of which sets the prior's width."""
        return [self.scale_names] + ([self.slab.scale_names] if self.slab else [])

    def slab_precision(self, scales: Scales) -> Any:
        """ρ_j = (κL_jj/c_j)² along a last axis, or 0 without a slab."""
        if self.slab is None:
            return 0.0
        kappa = np.asarray(self.multiplier(scales))[..., None]
        return (kappa * self.shape.widths / self.slab.at(scales)) ** 2

    def log_density(self, beta: Array, scales: Scales) -> Array:
        """log p(β[columns] | θ), with all the coefficients along the last axis of β."""
        kappa = np.asarray(self.multiplier(scales))
        xi = self.shape.solve(beta[..., self.columns] - self.mean) / kappa[..., None]
        log_jacobian = self.shape.log_det + len(self) * np.log(kappa)
        return self.family.log_density(xi, self.slab_precision(scales)).sum(axis=-1) - log_jacobian

    def draw(self, scales: Scales, rng: np.random.Generator) -> Array:
        """One draw of β[columns] for each value of θ."""
        xi = self.family.draw(
            rng, (*np.shape(scales[SIGMA]), len(self)), self.slab_precision(scales)
        )
        return self.mean + np.asarray(self.multiplier(scales))[..., None] * self.shape.apply(xi)

    def strength(self, scales: Scales) -> Array:
        """The λ of this block's penalty."""
        return self.family.strength(scales[SIGMA], self.multiplier(scales), self.shape)


def join_blocks(blocks: Sequence[Block]) -> Block:
    """Blocks with one multiplier as one, of the first's family, in the order of the columns."""
    columns = np.concatenate([block.columns for block in blocks])
    order, mean = np.argsort(columns), np.concatenate([block.mean for block in blocks])
    shape = block_diagonal([block.shape for block in blocks], order)
    slab = next((block.slab for block in blocks if block.slab), None)
    if slab:
        widths = [b.slab.widths if b.slab else np.full(len(b), np.inf) for b in blocks]
        slab = slab._replace(widths=np.concatenate(widths)[order])
    return replace(blocks[0], columns=columns[order], mean=mean[order], shape=shape, slab=slab)


def _product(names: Sequence[str], scales: Scales) -> Any:
    return reduce(mul, (scales[name] for name in names)) if names else 1.0

"""What the penalties share: their checks, and the translation of λ for other tools."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from scipy import linalg

from twinreg.common.errors import InputError, is_number, suggestion
from twinreg.common.types import Array
from twinreg.problem.priors.values import ByName, freeze, in_column_order, numbers_in, show

TOOLS = ("sklearn", "statsmodels", "glmnet")


@dataclass(frozen=True, eq=False, repr=False)
class Penalty:
    """A term that is added to the residual sum of squares."""

    title: ClassVar[str]

    def cost(self, beta: Array, names: Sequence[str]) -> Array:
        """The penalty at each β along the last axis, for columns with these names."""
        raise NotImplementedError

    def _key(self) -> tuple[Any, ...]:
        values = (getattr(self, field.name) for field in fields(self))
        return tuple((v.shape, v.tobytes()) if isinstance(v, np.ndarray) else v for v in values)

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other._key() == self._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True, eq=False, repr=False)
class SimplePenalty(Penalty):
    """A penalty with one strength, `lam`."""

    lam: Any

    def to_tool(self, name: str, n: int | None = None, y_sd: float | None = None) -> float:
        """The value that gives the same fit in "sklearn", "statsmodels" or "glmnet".

        The columns must not be standardised there. `n` is the number of rows, and `y_sd` is the
        standard deviation of y with divisor n.
        """
        if not isinstance(self.lam, float) or self != type(self)(self.lam):
            raise InputError(f"Only a single λ, centred at 0, can be translated, not {self!r:.60}.")
        times, over = self._tool_ratio(name, n, y_sd)
        return self.lam * times / over

    @classmethod
    def from_tool(
        cls, name: str, value: float, n: int | None = None, y_sd: float | None = None
    ) -> Self:
        """The penalty that another tool's `alpha` or `lambda` stands for."""
        if not is_number(value):
            raise InputError(f"value must be a single number, not {value!r:.60}.")
        times, over = cls._tool_ratio(name, n, y_sd)
        return cls(float(value) * over / times)

    @staticmethod
    def _tool_ratio(name: str, n: int | None, y_sd: float | None) -> tuple[float, int]:
        """The tool's value over λ, as a fraction: 1/n would be rounded before it is used."""
        raise NotImplementedError

    def __repr__(self) -> str:
        name = fields(self)[1].name
        extra = getattr(self, name)
        clause = "" if extra is None or is_zero(extra) else f", {name}={extra!r}"
        return f"{type(self).__name__}({self.lam!r}{clause})"


def lam_values(name: str, values: Any) -> Any:
    """Values of λ to try: a float, or an array of at least one."""
    lams = finite_values(name, values, ndim=1)
    if isinstance(lams, ByName) or np.size(lams) == 0 or np.min(lams) < 0:
        raise InputError(f"{name} must be one or more numbers, each 0 or more, not {show(lams)}.")
    return lams


def known_tool(name: str) -> str:
    if name not in TOOLS:
        raise InputError(f"{name!r} is no known tool. {suggestion(str(name), TOOLS)}")
    return name


def finite_values(name: str, value: Any, ndim: int) -> Any:
    """A float, a ByName or a read-only array: a tuple of tuples would be slow for a large Λ."""
    if not (isinstance(value, np.ndarray) and value.dtype == float and 0 < value.ndim <= ndim):
        value = freeze(name, value, ndim)
    if isinstance(value, tuple | np.ndarray):
        value = np.array(value)
        value.flags.writeable = False
    if not np.isfinite(_table(name, value)).all():
        raise InputError(f"{name} must be finite, not {show(value)}.")
    return value


def checked_strength(lam: Any, ndim: int, name: str = "lam") -> Any:
    lam = finite_values(name, lam, ndim)
    table = _table(name, lam)
    if ((table if table.ndim == 1 else np.diag(table)) < 0).any():
        raise InputError(f"{name} must be 0 or more, not {show(lam)}.")
    if table.ndim == 2:
        require_symmetric("A matrix lam", table)
    return lam


def require_symmetric(name: str, table: Array) -> None:
    sizes = np.sqrt(np.abs(np.diag(table)))
    if len(table) != len(table.T) or (abs(table - table.T) > 1e-8 * np.outer(sizes, sizes)).any():
        raise InputError(f"{name} must be square and symmetric.")


def _table(name: str, value: Any) -> Array:
    """The numbers of a value, in its own order of columns."""
    if not isinstance(value, ByName):
        return np.atleast_1d(value)
    if len({type(entry) for entry in value.values()}) > 1:
        raise InputError(f"{name} must give every column a number, or every column a row.")
    return in_column_order(name, value, list(value))


def is_matrix(lam: Any) -> bool:
    return _table("lam", lam).ndim == 2


def is_zero(value: Any) -> bool:
    return not isinstance(value, Penalty) and not _table("lam", value).any()


def shortest(values: Array) -> float | Array:
    """The values, or one number if they are a vector whose entries are all equal."""
    if values.size == 0:
        return 0.0
    same = values.size == 1 or (values.ndim == 1 and (values == values[0]).all())
    return float(values.flat[0]) if same else values


def map_values(value: Any, function: Any) -> Any:
    """`function` of each number, in the form of `value`."""
    with np.errstate(divide="ignore"):
        results = function(numbers_in(value))
    if isinstance(value, ByName):
        return dict(zip(value, results, strict=True))
    return float(results[0]) if isinstance(value, float) else results


def scaled_inverse(name: str, matrix: Any, factor: float) -> Any:
    """factor · matrix⁻¹, keeping any column names."""
    table = _table(name, matrix)
    require_symmetric(name, table)
    try:
        half = np.linalg.inv(linalg.cholesky(table, lower=True))
    except ValueError:
        raise InputError(f"{name} must be finite and positive definite.") from None
    inverse = factor * (half.T @ half)
    if not isinstance(matrix, ByName):
        return inverse
    return {a: dict(zip(matrix, row, strict=True)) for a, row in zip(matrix, inverse, strict=True)}

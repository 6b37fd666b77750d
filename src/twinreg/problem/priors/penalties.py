"""Penalties, and the dictionary between them, priors and other tools."""

from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import linalg

from twinreg.common.errors import InputError, is_number, positive, suggestion, whole
from twinreg.common.types import Array
from twinreg.problem.priors.coefficients import EVIDENCE, WEAK, Flat, Laplace, Normal, Prior
from twinreg.problem.priors.scales import ScalePrior
from twinreg.problem.priors.values import ByName, freeze, in_column_order, numbers_in, show

if TYPE_CHECKING:
    from twinreg.problem.problem import Problem

TOOLS = ("sklearn", "statsmodels", "glmnet")


@dataclass(frozen=True, eq=False, repr=False)
class _Penalty:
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

    def _key(self) -> tuple[Any, ...]:
        values = (getattr(self, field.name) for field in fields(self))
        return tuple((v.shape, v.tobytes()) if isinstance(v, np.ndarray) else v for v in values)

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other._key() == self._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        name = fields(self)[1].name
        extra = getattr(self, name)
        clause = "" if extra is None or _is_zero(extra) else f", {name}={extra!r}"
        return f"{type(self).__name__}({self.lam!r}{clause})"


@dataclass(frozen=True, eq=False, repr=False)
class L2(_Penalty):
    """(β − c)ᵀΛ(β − c), added to the residual sum of squares.

    Attributes:
        lam: Λ. A number, one value per column, a dict that names every column, or a matrix.
        center: c, in any of the first three forms.
    """

    center: Any = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "lam", _strength(self.lam, ndim=2))
        object.__setattr__(self, "center", _finite("center", self.center, ndim=1))

    def prior(self, sigma: float) -> Normal | Flat:
        """The prior with the same mode: N(c, σ²Λ⁻¹)."""
        sigma = positive("sigma", sigma)
        if _is_zero(self.lam):
            return Flat()
        if not _is_matrix(self.lam):
            return Normal(self.center, sd=_each(self.lam, lambda lam: sigma / np.sqrt(lam)))
        return Normal(self.center, cov=_inverse("To give a prior, lam", self.lam, sigma**2))

    @staticmethod
    def _tool_ratio(name: str, n: int | None, y_sd: float | None) -> tuple[float, int]:
        if _tool(name) == "sklearn":
            return 1.0, 1
        return positive("y_sd", y_sd) if name == "glmnet" else 1.0, whole("n", n)

    def __str__(self) -> str:
        beta = "β" if _is_zero(self.center) else "β − c"
        clause = "" if _is_zero(self.center) else f", c = {show(self.center)}"
        if isinstance(self.lam, float):
            return f"{show(self.lam)}·‖{beta}‖₂²{clause}"
        if _is_matrix(self.lam):
            factor = f"({beta})" if clause else beta
            return f"{factor}ᵀΛ{factor}, Λ a {len(self.lam)} × {len(self.lam)} matrix{clause}"
        return f"Σ λⱼ{'(βⱼ − cⱼ)' if clause else 'βⱼ'}², λ = {show(self.lam)}{clause}"


@dataclass(frozen=True, eq=False, repr=False)
class L1(_Penalty):
    """Σ λ_j |β_j|, added to the residual sum of squares.

    Attributes:
        lam: λ. A number, one value per column, or a dict that names every column.
        intercept: the penalty on the intercept, which a Normal prior on it amounts to.
    """

    _: KW_ONLY
    intercept: L2 | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "lam", _strength(self.lam, ndim=1))

    def prior(self, sigma: float) -> Laplace | Flat:
        """The prior on the slopes with the same mode: Laplace with b = 2σ²/λ."""
        sigma = positive("sigma", sigma)
        if _is_zero(self.lam):
            return Flat()
        return Laplace(_each(self.lam, lambda lam: 2 * sigma**2 / lam))

    @staticmethod
    def _tool_ratio(name: str, n: int | None, y_sd: float | None) -> tuple[float, int]:
        _tool(name)
        return 1.0, 2 * whole("n", n)

    def __str__(self) -> str:
        clause = "" if self.intercept is None else f", and on the intercept {self.intercept}"
        if isinstance(self.lam, float):
            return f"{show(self.lam)}·‖β‖₁{clause}"
        return f"Σ λⱼ|βⱼ|, λ = {show(self.lam)}{clause}"


def penalty_of(prior: Prior, sigma: float) -> Any:
    """The L1 or L2 whose minimiser is the mode under a prior that needs no data."""
    if isinstance(prior, Flat):
        return L2(0.0)
    sigma = positive("sigma", sigma)
    widths = [prior.scale] if isinstance(prior, Laplace) else [prior.sd, prior.var, prior.cov]
    if prior.standardize or any(isinstance(w, ScalePrior) or w in (EVIDENCE, WEAK) for w in widths):
        raise InputError(
            f"The penalty of {prior!r:.80} depends on the data: read it from the Posterior, "
            "as post.penalty."
        )
    ratio = 1.0 if prior.relative else sigma
    if isinstance(prior, Laplace):
        return L1(_each(prior.scale, lambda b: 2 * sigma * ratio / b))
    if prior.sd is not None:
        return L2(_each(prior.sd, lambda sd: (ratio / sd) ** 2), prior.mean)
    if prior.var is not None:
        return L2(_each(prior.var, lambda var: ratio**2 / var), prior.mean)
    return L2(_inverse("The prior's cov", prior.cov, ratio**2), prior.mean)


def applied_penalty(problem: "Problem", sigma: float, scale: float) -> L1 | L2:
    """The penalty whose minimiser is the mode given σ and τ, in the data's units.

    It covers the slopes. With a Normal intercept, an L2 covers all the coefficients in their
    order, and an L1 holds the intercept's part in `.intercept`.
    """
    prior, intercept = problem.prior, problem.intercept
    ratio = 1.0 if prior.relative else sigma
    first = None
    if isinstance(intercept, Normal):
        first = L2((ratio / intercept.sd) ** 2, intercept.mean)
    if prior.family == "laplace":
        return L1(_shortest(2 * sigma * ratio / scale / prior.root), intercept=first)
    if prior.root.ndim == 1:
        lam = (ratio / scale / prior.root) ** 2
    else:
        half = np.linalg.inv(prior.root) * (ratio / scale)
        lam = half.T @ half
    if first is None:
        return L2(_shortest(lam), _shortest(prior.mean))
    lam = np.append(first.lam, lam) if lam.ndim == 1 else linalg.block_diag(first.lam, lam)
    return L2(lam, _shortest(np.append(first.center, prior.mean)))


def lam_values(name: str, values: Any) -> Any:
    """Values of λ to try: a float, or an array of at least one."""
    lams = _finite(name, values, ndim=1)
    if isinstance(lams, ByName) or np.size(lams) == 0 or np.min(lams) < 0:
        raise InputError(f"{name} must be one or more numbers, each 0 or more, not {show(lams)}.")
    return lams


def _tool(name: str) -> str:
    if name not in TOOLS:
        raise InputError(f"{name!r} is no known tool. {suggestion(str(name), TOOLS)}")
    return name


def _finite(name: str, value: Any, ndim: int) -> Any:
    """A float, a ByName or a read-only array: a tuple of tuples would be slow for a large Λ."""
    if not (isinstance(value, np.ndarray) and value.dtype == float and 0 < value.ndim <= ndim):
        value = freeze(name, value, ndim)
    if isinstance(value, tuple | np.ndarray):
        value = np.array(value)
        value.flags.writeable = False
    if not np.isfinite(_table(name, value)).all():
        raise InputError(f"{name} must be finite, not {show(value)}.")
    return value


def _strength(lam: Any, ndim: int) -> Any:
    lam = _finite("lam", lam, ndim)
    table = _table("lam", lam)
    if ((table if table.ndim == 1 else np.diag(table)) < 0).any():
        raise InputError(f"lam must be 0 or more, not {show(lam)}.")
    if table.ndim == 2:
        _require_symmetric("A matrix lam", table)
    return lam


def _require_symmetric(name: str, table: Array) -> None:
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


def _is_matrix(lam: Any) -> bool:
    return _table("lam", lam).ndim == 2


def _is_zero(value: Any) -> bool:
    return not isinstance(value, L2) and not _table("lam", value).any()


def _shortest(values: Array) -> float | Array:
    """One number, if that says it all."""
    if values.size == 0:
        return 0.0
    same = values.size == 1 or (values.ndim == 1 and (values == values[0]).all())
    return float(values.flat[0]) if same else values


def _each(value: Any, function: Any) -> Any:
    """`function` of each number, in the form of `value`."""
    with np.errstate(divide="ignore"):
        results = function(numbers_in(value))
    if isinstance(value, ByName):
        return dict(zip(value, results, strict=True))
    return float(results[0]) if isinstance(value, float) else results


def _inverse(name: str, matrix: Any, factor: float) -> Any:
    """factor · matrix⁻¹, keeping any column names."""
    table = _table(name, matrix)
    _require_symmetric(name, table)
    try:
        half = np.linalg.inv(linalg.cholesky(table, lower=True))
    except ValueError:
        raise InputError(f"{name} must be finite and positive definite.") from None
    inverse = factor * (half.T @ half)
    if not isinstance(matrix, ByName):
        return inverse
    return {a: dict(zip(matrix, row, strict=True)) for a, row in zip(matrix, inverse, strict=True)}

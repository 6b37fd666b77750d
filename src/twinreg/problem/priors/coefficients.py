"""Priors for the coefficients, as the user states them."""

from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from twinreg.common.errors import InputError
from twinreg.problem.priors import scales
from twinreg.problem.priors.scales import HalfCauchy, ScalePrior
from twinreg.problem.priors.values import ByName, freeze, numbers_in, show

if TYPE_CHECKING:
    from twinreg.problem.priors.penalties import L1, L2

EVIDENCE = "evidence"
WEAK = "weak"


@dataclass(frozen=True)
class Flat(ScalePrior):
    """Density 1, for the slopes, the intercept or σ. Improper."""

    proper = False
    upper_index = -1.0
    conjugate = (-0.5, 0.0)

    def log_density_of_log(self, t: Any) -> Any:
        return t

    def penalty(self, sigma: float = 1.0) -> "L2":
        """`L2(0)`: the mode is least squares."""
        from twinreg.problem.priors.penalties import penalty_of

        return penalty_of(self, sigma)

    def __str__(self) -> str:
        return "flat"


@dataclass(frozen=True, repr=False)
class Normal:
    """β ~ N(μ, Σ). Give exactly one of `sd`, `var` and `cov`.

    Attributes:
        mean: μ. A number, one value per column, or a dict that names every column.
        sd: Σ = diag(sd²), in the same forms; `inf` leaves a column flat. A scale prior is
            integrated over, and `"evidence"` takes the maximiser of the marginal likelihood.
        var: Σ = diag(α). The mode is ridge at λ = σ²/α.
        cov: Σ itself.
        relative: multiply the standard deviations by σ.
        standardize: divide the standard deviation of column j by that column's own, s_j.
    """

    mean: Any = 0.0
    sd: Any = None
    _: KW_ONLY
    var: Any = None
    cov: Any = None
    relative: bool = False
    standardize: bool = False

    def __post_init__(self) -> None:
        given = [name for name in ("sd", "var", "cov") if getattr(self, name) is not None]
        if len(given) != 1:
            raise InputError(
                "Normal takes exactly one of sd, var and cov, as in Normal(sd=2); "
                f"it was given {' and '.join(given) or 'none'}."
            )
        mean = freeze("Normal's mean", self.mean)
        if not np.isfinite(numbers_in(mean)).all():
            raise InputError("Normal's mean must be finite.")
        if isinstance(self.var, ScalePrior):
            raise InputError(f"A scale prior describes sd, not var: use Normal(sd={self.var!r}).")
        name, value = given[0], getattr(self, given[0])
        width = _covariance(value) if name == "cov" else _width(f"Normal's {name}", value)
        _settle(self, mean=mean, **{name: width})
        if self.cov == WEAK and (self.relative or self.standardize or self.mean != 0):
            raise InputError("Normal.weak() takes no mean, relative or standardize.")

    @classmethod
    def weak(cls) -> "Normal":
        """N(0, S_yy (HᵀWH)⁻¹), the default: worth less than one observation, in any units."""
        return cls(cov=WEAK)

    @classmethod
    def learned(cls) -> "Normal":
        """β_j ~ N(0, (στ/s_j)²) with τ ~ HalfCauchy(1): shrinkage learned from the data."""
        return cls(sd=HalfCauchy(1), relative=True, standardize=True)

    def penalty(self, sigma: float) -> "L2":
        """The ridge penalty with the same mode: λ = σ²/α."""
        from twinreg.problem.priors.penalties import penalty_of

        return penalty_of(self, sigma)

    def __repr__(self) -> str:
        return "Normal.weak()" if self.cov == WEAK else _as_call(self)

    def __str__(self) -> str:
        if self.cov == WEAK:
            return "N(0, S_yy (HᵀWH)⁻¹)"
        if self.cov is not None:
            cov = "S⁻¹ΣS⁻¹" if self.standardize else "Σ"
            return f"N({show(self.mean)}, {'σ²·' * self.relative}{cov}), Σ = {show(self.cov)}"
        if self.sd is None and self.var != EVIDENCE:
            var = f"{show(self.var)}{'·σ²' * self.relative}{'/sⱼ²' * self.standardize}"
            return f"N({show(self.mean)}, {var})"
        sd, clause = _show_width(self, self.var if self.sd is None else self.sd)
        square = f"({sd})²" if self.relative or self.standardize else f"{sd}²"
        return f"N({show(self.mean)}, {square}){clause}"


@dataclass(frozen=True, repr=False)
class Laplace:
    """p(β_j) = exp(−|β_j|/b)/2b, independently. The mode is the lasso at λ = 2σ²/b.

    Attributes:
        scale: b, in any of the forms of `Normal`'s sd.
        relative: multiply b by σ, which gives Park and Casella's Bayesian lasso.
        standardize: divide b for column j by that column's standard deviation, s_j.
    """

    scale: Any
    _: KW_ONLY
    relative: bool = False
    standardize: bool = False

    def __post_init__(self) -> None:
        _settle(self, scale=_width("Laplace's scale", self.scale))

    @classmethod
    def learned(cls) -> "Laplace":
        """b_j = στ/s_j with τ ~ HalfCauchy(1): shrinkage learned from the data."""
        return cls(HalfCauchy(1), relative=True, standardize=True)

    def penalty(self, sigma: float) -> "L1":
        """The lasso penalty with the same mode: λ = 2σ²/b."""
        from twinreg.problem.priors.penalties import penalty_of

        return penalty_of(self, sigma)

    def __repr__(self) -> str:
        return _as_call(self)

    def __str__(self) -> str:
        scale, clause = _show_width(self, self.scale)
        return f"Laplace(0, {scale}){clause}"


type Prior = Flat | Normal | Laplace

# Every prior by name, for reading one from text.
KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Flat, Normal, Laplace, scales.Jeffreys, scales.Exponential),
        *(scales.HalfNormal, scales.HalfCauchy, scales.HalfStudentT, scales.SqrtInverseGamma),
    )
}


def _settle(prior: Normal | Laplace, **values: Any) -> None:
    for flag in ("relative", "standardize"):
        if not isinstance(value := getattr(prior, flag), bool | np.bool_):
            raise InputError(f"{flag} must be True or False, not {value!r}.")
        values[flag] = bool(value)
    for name, value in values.items():
        object.__setattr__(prior, name, value)


def _width(name: str, value: Any) -> Any:
    if isinstance(value, ScalePrior):
        if not value.proper:
            raise InputError(
                f"{value!r} is for σ only: as {name} it makes the posterior improper. "
                "Use a proper scale prior, such as HalfCauchy(1)."
            )
        return value
    if isinstance(value, str):
        if value != EVIDENCE:
            raise InputError(f"{name} must be numbers, a scale prior or 'evidence', not {value!r}.")
        return value
    width = freeze(name, value)
    if not (numbers_in(width) > 0).all():
        raise InputError(f"{name} must be positive, not {show(width)}.")
    return width


def _covariance(value: Any) -> Any:
    if isinstance(value, str) and value == WEAK:
        return value
    cov = freeze("Normal's cov", value, ndim=2)
    rows = list(cov.values()) if isinstance(cov, ByName) else cov
    if isinstance(cov, float) or any(isinstance(r, float) or len(r) != len(cov) for r in rows):
        raise InputError("Normal's cov must be a square matrix. For variances alone, use var=.")
    return cov


def _show_width(prior: Normal | Laplace, width: Any) -> tuple[str, str]:
    if isinstance(width, ScalePrior):
        text, clause = "τ", f", τ ~ {width}"
    elif width == EVIDENCE:
        text, clause = "τ", ", τ maximising the evidence"
    else:
        text, clause = show(width), ""
    return f"{text}{'·σ' * prior.relative}{'/sⱼ' * prior.standardize}", clause


def _as_call(prior: Normal | Laplace) -> str:
    stated = [f for f in fields(prior) if getattr(prior, f.name) != f.default]
    arguments = ", ".join(f"{f.name}={getattr(prior, f.name)!r}" for f in stated)
    return f"{type(prior).__name__}({arguments})"
